"""Addition of a layer of cloth to a `DressForm`."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from odpg_video.avatar.cloth.dress_form import DressForm
from odpg_video.avatar.cloth.materials import Material
from odpg_video.avatar.cloth.particles import CONTACT_SLOT_COUNT, ParticleProperties, ParticleSystem
from odpg_video.avatar.cloth.simulator import ClothSimulator
from odpg_video.avatar.cloth.springs import build_springs
from odpg_video.avatar.geometry.mesh import build_neighbor_mean_matrix, load_template, smooth_laplacian
from odpg_video.avatar.geometry.skinning import COLLAR_BONES, UPPER_ARM_BONES
from odpg_video.avatar.geometry.subdivision import triangulate_quads
from odpg_video.avatar.geometry.template_landmarks import ARMPIT_Y_METERS, CROTCH_Y_METERS, SHOULDER_HALF_WIDTH_METERS
from odpg_video.avatar.geometry.uv_charts import ARM_CHARTS, LEG_CHARTS, Chart
from odpg_video.motion.skeleton.pose import Bone
from odpg_video.utils.numeric import smoothstep

SKIN_CLEARANCE_METERS = 0.006
INFLATION_ITERATION_COUNT = 8
MAX_INFLATION_STEP_METERS = 0.01
MAX_EDGE_DISTANCE_METERS = 0.02  # by which the distance to the nearest particle may exceed the depth below it
MAX_LAYER_SEED_DISTANCE_METERS = 0.12  # beyond the tether radius
MIN_PRESSED_DEPTH_METERS = 0.05  # below the armpit
DRAPING_PHASES = ((0.9, 5.0), (0.2, 40.0))  # see `SETTLING_PHASES`
SHAPE_GAINS_BY_HEM_Y_METERS = (0.2, 0.35), (2.8, 1.3)
BUCKLING_NOISE_METERS = 0.012  # before smoothing; perfectly symmetric cloth would not fold
BUCKLING_SMOOTHING_ITERATION_COUNT = 4
WEIGHT_SMOOTHING_ITERATION_COUNT = 6
CHEST_RAMP_X_METERS = (0.175, 0.115)  # where a raised arm stops moving the torso's anchors
SKIRT_TETHER_SLOPE = 0.45  # of the radius, by the height below the hips
SKIRT_RAMP_Y_METERS = (0.0, 0.25)
SKIRT_PELVIS_WEIGHT = 0.4  # a skirt hangs from the hips, and follows the legs mostly by collision


@dataclass(frozen=True)
class ClothLayer:
    """A garment's particles at their rest lengths. Arrays are indexed by particle, unless noted."""

    points: np.ndarray  # (particle, 3) in form space
    polygons: np.ndarray  # (polygon, 3 or 4), facing outward
    charts: np.ndarray  # `Chart`
    pinned_mask: np.ndarray  # where the garment rests on the body
    tether_radii: np.ndarray  # meters
    lofts: np.ndarray  # meters that gathers or padding keep the cloth away from the skin
    material: Material

    @property
    def faces(self) -> np.ndarray:
        return (triangulate_quads(self.polygons) if self.polygons.shape[1] == 4 else self.polygons).astype(np.int32)

    @property
    def has_legs(self) -> bool:
        return bool(np.isin(self.charts, LEG_CHARTS).any())


def add_draped_layer(form: DressForm, layer: ClothLayer) -> DressForm:
    """Return `form` wearing `layer`, after the cloth has settled under gravity."""
    neighbor_mean_matrix = build_neighbor_mean_matrix(layer.polygons, len(layer.points))
    noise = np.random.default_rng(0).normal(0, BUCKLING_NOISE_METERS, layer.points.shape) * (1, 0, 1)
    noise = smooth_laplacian(noise, neighbor_mean_matrix, BUCKLING_SMOOTHING_ITERATION_COUNT)
    start_points = layer.points + noise * ~layer.pinned_mask[:, None]
    # Flared cloth falls from its sewn shape by up to its distance from the skin.
    slack = form.find_nearest(layer.points, form.skin_mask)[0]
    # Cloth that hangs far below the hips is pulled straight by its own weight; shorter cloth keeps more of its shape.
    shape_gain = np.interp(layer.points[:, 1].max(), *SHAPE_GAINS_BY_HEM_Y_METERS)
    shape_frequency = shape_gain * layer.material.shape_frequency_hertz
    layer = replace(layer, material=replace(layer.material, shape_frequency_hertz=shape_frequency))
    falling_layer = replace(layer, tether_radii=layer.tether_radii + 2 * slack * ~layer.pinned_mask)
    unweighted = np.zeros((len(layer.points), len(Bone)), np.float32)
    system = form.system.create_kinematic_copy().append_layer(
        _build_system(form, falling_layer, start_points, unweighted)
    )
    anchors = np.vstack([form.points, start_points]).astype(np.float32)
    simulator = ClothSimulator(system, anchors)
    simulator.simulate_until_rest(anchors, DRAPING_PHASES)
    draped_points = start_points + simulator.offsets[len(form.points) :]
    weights = smooth_laplacian(
        _transfer_weights(form, layer, draped_points), neighbor_mean_matrix, WEIGHT_SMOOTHING_ITERATION_COUNT
    )
    return add_layer(form, layer, draped_points, weights.astype(np.float32))


def add_layer(form: DressForm, layer: ClothLayer, draped_points: np.ndarray, weights: np.ndarray) -> DressForm:
    """Return `form` wearing `layer`, which hangs at (particle, 3) `draped_points` and has these skinning `weights`."""
    system = _build_system(form, layer, draped_points, weights)
    system = replace(system, anchors=form.rig.unskin_points(draped_points, weights, form.pose))
    return replace(
        form,
        system=form.system.append_layer(system),
        points=np.vstack([form.points, draped_points]),
        charts=np.r_[form.charts, layer.charts],
    )


def inflate_cloth(form: DressForm, points: np.ndarray, polygons: np.ndarray, charts: np.ndarray) -> np.ndarray:
    """Return (particle, 3) `points`, moved smoothly out of the skin and of the inner layers."""
    has_legs = bool(np.isin(charts, LEG_CHARTS).any())
    neighbor_mean_matrix = build_neighbor_mean_matrix(polygons, len(points))
    # Around the shoulder, the yoke and the sleeve both lie on the torso and the arm.
    shoulder_mask = form.points[:, 1] < form.to_form_space((SHOULDER_HALF_WIDTH_METERS, ARMPIT_Y_METERS, 0))[1]
    shoulder_mask &= form.select_particles(Chart.TORSO, *ARM_CHARTS)
    groups = []
    for chart in np.unique(charts):
        support_mask = form.select_particles(*list_supporting_charts(chart, has_legs)) | shoulder_mask
        for layer_mask in (form.skin_mask, ~form.skin_mask):
            if len(colliders := np.flatnonzero(support_mask & layer_mask)):
                groups.append((np.flatnonzero(charts == chart), colliders, KDTree(form.points[colliders])))
    for _ in range(INFLATION_ITERATION_COUNT):
        pushes = np.zeros_like(points)
        for indices, colliders, tree in groups:
            distances, nearest = tree.query(points[indices])
            normals = form.normals[colliders[nearest]]
            heights = ((points[indices] - form.points[colliders[nearest]]) * normals).sum(1)
            depths = (SKIN_CLEARANCE_METERS - heights).clip(0, MAX_INFLATION_STEP_METERS)
            # Beside the edge of an inner layer, the offset is mostly tangential.
            depths *= distances < np.abs(heights) + MAX_EDGE_DISTANCE_METERS
            pushes[indices] += depths[:, None] * normals
        points = points + smooth_laplacian(pushes, neighbor_mean_matrix, 2)
    return points


def _build_system(form: DressForm, layer: ClothLayer, points: np.ndarray, weights: np.ndarray) -> ParticleSystem:
    """Return the particles of `layer` at `points`, with their anchors still in form space."""
    material = layer.material
    springs = build_springs(layer.points, layer.polygons, layer.pinned_mask, material)
    template_y = form.to_template_space(points)[:, 1]
    radii, clearances, frequencies, drags, dampings = (
        np.full(len(points), values, np.float32)
        for values in (
            layer.tether_radii,
            SKIN_CLEARANCE_METERS + layer.lofts,
            material.shape_frequency_hertz,
            material.drag_per_second,
            material.damping_per_second,
        )
    )
    pressed_mask = (layer.charts == Chart.TORSO) & (template_y > ARMPIT_Y_METERS + MIN_PRESSED_DEPTH_METERS)
    seeds = _find_contact_seeds(form, layer, points, template_y)
    return ParticleSystem(
        points.astype(np.float32),
        weights,
        layer.faces,
        ParticleProperties(radii, clearances, frequencies, drags, dampings, seeds, pressed_mask),
        springs.select_springs((radii[springs.indices] > 0).any(1)),
        form.system.arm_indices,
    )


def list_supporting_charts(chart: int, has_legs: bool) -> tuple[int, ...]:
    """Return the charts of the skin and the inner layers that cloth in `chart` encloses."""
    if chart in ARM_CHARTS:
        return (chart,)
    if chart in LEG_CHARTS:
        return chart, chart + Chart.LEFT_FOOT - Chart.LEFT_LEG
    return (Chart.TORSO, *LEG_CHARTS) if has_legs else (Chart.TORSO, Chart.HEAD, *LEG_CHARTS)


def _find_contact_seeds(form: DressForm, layer: ClothLayer, points: np.ndarray, template_y: np.ndarray) -> np.ndarray:
    """Return the (particle, slot) seeds: the nearest skin, the other leg under a skirt, and the nearest inner cloth."""
    seeds = np.full((len(points), CONTACT_SLOT_COUNT), -1, np.int32)
    for chart in np.unique(layer.charts):
        indices = np.flatnonzero(layer.charts == chart)
        support_mask = form.select_particles(*list_supporting_charts(chart, layer.has_legs))
        seeds[indices, 0] = form.find_nearest(points[indices], support_mask & form.skin_mask)[1]
        if (support_mask & ~form.skin_mask).any():
            distances, nearest = form.find_nearest(points[indices], support_mask & ~form.skin_mask)
            near_mask = distances < layer.tether_radii[indices] + MAX_LAYER_SEED_DISTANCE_METERS
            seeds[indices, -1] = np.where(near_mask, nearest, -1)
    if not layer.has_legs:
        skirt_mask = (layer.charts == Chart.TORSO) & (template_y > CROTCH_Y_METERS)
        for side_mask, other_leg in zip((points[:, 0] < 0, points[:, 0] >= 0), LEG_CHARTS, strict=True):
            indices = np.flatnonzero(skirt_mask & side_mask)
            seeds[indices, 1] = form.find_nearest(points[indices], form.select_particles(other_leg) & form.skin_mask)[1]
    return seeds


def _transfer_weights(form: DressForm, layer: ClothLayer, points: np.ndarray) -> np.ndarray:
    """Return the (particle, bone) weights of the nearest template vertices: the body's for trousers, else a gown's."""
    template = load_template()
    source = template.body if layer.has_legs else template.garment_base
    source_charts = source.compute_vertex_charts()
    template_points = form.to_template_space(points)
    weights = np.zeros((len(points), len(Bone)))
    for chart in np.unique(layer.charts):
        # Feet are left out, because a hem must not turn with them.
        charts = (chart,) if chart not in (Chart.TORSO, Chart.HEAD) else list_supporting_charts(chart, layer.has_legs)
        indices = np.flatnonzero(np.isin(source_charts, charts))
        nearest = KDTree(source.vertices[indices]).query(template_points[layer.charts == chart])[1]
        weights[layer.charts == chart] = source.weights[indices[nearest]]
    torso_mask = np.isin(layer.charts, (Chart.TORSO, Chart.HEAD))
    has_sleeves = np.isin(layer.charts, ARM_CHARTS).any()
    chest_weights = smoothstep(*CHEST_RAMP_X_METERS, np.abs(template_points[:, 0])) if has_sleeves else 1
    transferred_weights = (torso_mask * chest_weights)[:, None] * weights[:, UPPER_ARM_BONES]
    weights[:, COLLAR_BONES] += transferred_weights
    weights[:, UPPER_ARM_BONES] -= transferred_weights
    if not layer.has_legs:
        pelvis_weights = SKIRT_PELVIS_WEIGHT * smoothstep(*SKIRT_RAMP_Y_METERS, template_points[:, 1]) * torso_mask
        weights *= 1 - pelvis_weights[:, None]
        weights[:, Bone.PELVIS] += pelvis_weights
    return weights
