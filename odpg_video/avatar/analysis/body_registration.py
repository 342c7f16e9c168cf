"""Registration of the skinned template to the parser's labels, which refines the tracker's joints and measures girths.

The tracker's joints miss the medial axes of the limbs by a centimeter or two. Each iteration probes the labels along
the normals of the posed template's contour, and solves for the joint offsets and girths by robust least squares.
Bare skin is a target. Clothing may be loose, so its outline only bounds the girths. It also centers the joints: each
section has an unknown ease, which is equal on all sides, and more precisely so in tight clothing.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from odpg_video.avatar.analysis.girth_estimation import MEAN_GIRTHS, GirthMeasurements, build_girth_covariance
from odpg_video.avatar.geometry.girth import Section, apply_girths, build_girth_basis
from odpg_video.avatar.geometry.mesh import Mesh, compute_vertex_normals, load_template
from odpg_video.avatar.geometry.rasterizer import rasterize_mesh
from odpg_video.avatar.geometry.skinning import HAND_BONES, Rig
from odpg_video.avatar.geometry.template_landmarks import ANKLE_Y_METERS, ARMPIT_Y_METERS
from odpg_video.avatar.geometry.uv_charts import ARM_CHARTS, CHART_TO_LIMB, Chart
from odpg_video.labels import CLOTHING_LABELS, SemanticLabel
from odpg_video.motion.skeleton import landmarks as lm
from odpg_video.motion.skeleton.inverse_kinematics import ARM_BONES, LEG_BONES, solve_pose, solve_poses
from odpg_video.motion.skeleton.kinematic_tree import DEFAULT_LENGTHS_TORSOS, Segment, compute_segments
from odpg_video.motion.skeleton.pose import Bone, Pose
from odpg_video.motion.skeleton.vector_math import normalize_vectors
from odpg_video.motion.tracking.person_detection import PersonDetection


class _Joint(NamedTuple):
    """A joint whose position in the image is refined. Each index pair is (left, right)."""

    landmarks: tuple[list[int], ...]  # the joint's pair, then the pairs that move with it
    neighbor: list[int]  # the other end of the bone that defines the joint's axial direction
    lateral_std_meters: float  # of the tracker's error
    axial_std_meters: float


KNUCKLES = (lm.INDEX_KNUCKLES, lm.LITTLE_KNUCKLES, lm.THUMBS)
JOINTS = (
    _Joint((lm.SHOULDERS,), lm.ELBOWS, 0.01, 0.003),
    _Joint((lm.ELBOWS,), lm.SHOULDERS, 0.02, 0.008),
    _Joint((lm.WRISTS, *KNUCKLES), lm.ELBOWS, 0.02, 0.012),
    _Joint(KNUCKLES, lm.WRISTS, 0.015, 0.001),
    _Joint((lm.HIPS,), lm.KNEES, 0.006, 0.001),
    _Joint((lm.KNEES,), lm.HIPS, 0.02, 0.003),
    _Joint((lm.ANKLES, lm.HEELS, lm.TOES), lm.KNEES, 0.015, 0.003),
)


@dataclass(frozen=True)
class RegistrationParameters:
    """Tuned values of `register_body`."""

    # Per iteration, the largest distance from the template's contour to a matching skin boundary.
    search_radii_meters: tuple[float, ...] = (0.08, 0.06, 0.035, 0.02)
    robust_scale_fraction: float = 0.35  # of the search radius: the scale of the Cauchy loss
    probe_range_meters: tuple[float, float] = (-0.08, 0.16)
    probe_step_meters: float = 0.002
    max_contour_normal_z: float = 0.35
    max_contour_distance_meters: float = 0.005  # from a contour vertex to the rasterized contour
    min_run_meters: float = 0.012  # of skin inside a boundary
    label_margin_meters: float = 0.004  # beyond a boundary, where the exterior label is read
    # Neighboring residuals are correlated, so a vertex's weight is proportional to its area.
    residual_std_meters: float = 0.004
    independent_sample_area_square_meters: float = 0.001
    containment_weight: float = 0.3  # of a clothed vertex outside the person's outline
    centering_weight: float = 0.3  # of a clothed vertex whose ease is 0
    centering_ease_meters: float = 0.025  # an ease that halves `centering_weight`
    ease_std: float = 1.0  # as a girth
    pelvis_std_meters: float = 0.015  # of the lateral error that is common to both hips
    hand_length_meters: float = 0.16
    arm_priority_meters: float = 0.03  # in assigning skin to limbs, because arms are usually in front
    max_leg_y_meters: float = ANKLE_Y_METERS - 0.02  # excludes the feet
    min_section_radius_meters: float = 0.012  # excludes vertices that the girths barely move
    min_section_area_square_meters: float = 0.0006  # of the contour vertices, for a girth to be measured


REGISTRATION = RegistrationParameters()


class _ContourSamples(NamedTuple):
    """Distances in meters along the normals of the template's contour to boundaries in the image."""

    vertex_indices: np.ndarray  # (sample,)
    normals: np.ndarray  # (sample, 2) unit vectors in the image
    distances: np.ndarray  # (sample,) positive if the boundary is outside the template
    bare_mask: np.ndarray  # (sample,) whether the boundary is the skin's, and not the clothing's


def register_body(
    labels: np.ndarray, detection: PersonDetection, rig: Rig
) -> tuple[PersonDetection, GirthMeasurements]:
    """Return `detection` with its limbs centered on those in the (H, W) `labels`, and the girths measured there."""
    params = REGISTRATION
    body = load_template().body
    joint_basis, joint_stds = _build_joint_basis(detection.landmarks, rig.pixels_per_meter)
    matrix_derivatives = _differentiate_bone_matrices(detection, rig, joint_basis)
    section_count = len(Section)
    prior_mean = np.r_[np.zeros(len(joint_stds)), MEAN_GIRTHS, np.zeros(section_count)]
    prior_precision = np.linalg.inv(
        block_diag(np.diag(joint_stds**2), build_girth_covariance(), params.ease_std**2 * np.eye(section_count))
    )
    vertex_areas = _compute_vertex_areas(body)
    vertex_weights = vertex_areas / params.independent_sample_area_square_meters / params.residual_std_meters**2

    parameters = prior_mean.copy()
    joint_offsets, girths, eases = np.split(parameters, [-2 * section_count, -section_count])  # views
    for search_radius in params.search_radii_meters:
        pose = solve_pose(detection.landmarks + joint_basis @ joint_offsets)
        mesh = apply_girths(body, girths)
        samples = _sample_contour(labels, mesh, rig, pose, search_radius)
        body_jacobian = _compute_jacobian(samples, mesh, rig, pose, matrix_derivatives)
        girth_jacobian = body_jacobian[:, -section_count:]
        # Each sample has two rows: one for the body's contour, and one for that of its clothing.
        jacobian = np.block([[body_jacobian, np.zeros_like(girth_jacobian)], [body_jacobian, girth_jacobian]])
        ease_distances = girth_jacobian @ eases
        residuals = np.r_[samples.distances, samples.distances - ease_distances]
        body_weights = np.where(samples.bare_mask, 1, params.containment_weight * (samples.distances < 0))
        clothing_weights = params.centering_weight * ~samples.bare_mask
        clothing_weights /= 1 + np.square(ease_distances / params.centering_ease_meters)
        weights = (vertex_weights[samples.vertex_indices] * [body_weights, clothing_weights]).ravel()
        weights /= 1 + np.square(residuals / (params.robust_scale_fraction * search_radius))
        step = np.linalg.solve(
            jacobian.T @ (weights[:, None] * jacobian) + prior_precision,
            jacobian.T @ (weights * residuals) + prior_precision @ (prior_mean - parameters),
        )
        parameters += step

    samples = samples._replace(distances=samples.distances - body_jacobian @ step[:-section_count])
    hip_width = np.linalg.norm(compute_segments(detection.landmarks)[Segment.HIP_LINE]) / detection.torso_length
    measurements = GirthMeasurements(
        *_measure_girths(samples, girth_jacobian, girths, vertex_areas),
        float(hip_width / DEFAULT_LENGTHS_TORSOS[Segment.HIP_LINE] - 1),
    )
    landmarks = detection.landmarks + joint_basis @ joint_offsets
    return replace(detection, landmarks=landmarks, pose=solve_pose(landmarks)), measurements


def _build_joint_basis(landmarks: np.ndarray, pixels_per_meter: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the (33, 3, offset) landmark displacements per meter of each joint offset, and the offsets' prior stds."""
    displacements, stds = [], []
    for joint in JOINTS:
        for side in (0, 1):
            indices = [pair[side] for pair in joint.landmarks]
            x, y, _ = landmarks[indices[0]] - landmarks[joint.neighbor[side]]
            angle = np.arctan2(y, x)
            for direction, std in ((angle + np.pi / 2, joint.lateral_std_meters), (angle, joint.axial_std_meters)):
                displacement = np.zeros((lm.LANDMARK_COUNT, 3))
                displacement[indices, :2] = np.cos(direction), np.sin(direction)
                displacements.append(pixels_per_meter * displacement)
                stds.append(std)
    pelvis_displacement = np.zeros((lm.LANDMARK_COUNT, 3))
    x, y, _ = normalize_vectors(compute_segments(landmarks)[Segment.SPINE])
    pelvis_displacement[lm.HIPS, :2] = pixels_per_meter * np.array([-y, x])
    return np.stack([*displacements, pelvis_displacement], -1), np.array([*stds, REGISTRATION.pelvis_std_meters])


def _differentiate_bone_matrices(detection: PersonDetection, rig: Rig, joint_basis: np.ndarray) -> np.ndarray:
    """Return the (bone, 2, 4, offset) derivatives of the bone matrices' x and y rows, by finite differences."""
    step_meters = 0.005
    poses = solve_poses(detection.landmarks + step_meters * np.moveaxis(joint_basis, -1, 0))
    matrices = np.stack([rig.compute_bone_matrices(pose) for pose in poses], -1)
    return (matrices - rig.compute_bone_matrices(solve_pose(detection.landmarks))[..., None])[:, :2] / step_meters


def _compute_vertex_areas(mesh: Mesh) -> np.ndarray:
    """Return the (vertex,) areas in square meters: a third of each adjacent face's."""
    corners = mesh.vertices[mesh.faces]
    face_areas = np.linalg.norm(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]), axis=1) / 2
    return np.bincount(mesh.faces.ravel(), face_areas.repeat(3) / 3, len(mesh.vertices))


def _sample_contour(labels: np.ndarray, mesh: Mesh, rig: Rig, pose: Pose, search_radius: float) -> _ContourSamples:
    """Match the visible contour of `mesh` in `pose` to skin within `search_radius` meters, or else to clothing."""
    params = REGISTRATION
    height, width = labels.shape
    points = rig.skin_mesh(mesh, pose)
    normals = compute_vertex_normals(points, mesh.faces)
    vertex_limbs, y = CHART_TO_LIMB[mesh.compute_vertex_charts()], mesh.template_vertices[:, 1]
    region_mask = np.isin(vertex_limbs, ARM_CHARTS) | (y > ARMPIT_Y_METERS) & (y < params.max_leg_y_meters)
    indices = np.flatnonzero(region_mask & (np.abs(normals[:, 2]) < params.max_contour_normal_z))
    directions = normals[indices, :2] / (np.linalg.norm(normals[indices, :2], axis=1, keepdims=True) + 1e-9)
    limbs = vertex_limbs[indices]

    # The arrays below are indexed by (contour vertex, probe). A boundary's index is that of the last probe inside it.
    offsets = np.arange(*params.probe_range_meters, params.probe_step_meters)
    probes = points[indices, None, :2] + rig.pixels_per_meter * offsets[:, None] * directions[:, None]
    in_frame_mask = ((probes >= 0) & (probes < (width, height))).all(-1)
    pixels = tuple(np.moveaxis(probes.clip(0, (width - 1, height - 1)).astype(int), -1, 0)[::-1])
    probe_labels = labels[pixels]
    probe_faces = rasterize_mesh(points, mesh.faces, width, height).pix_to_face[pixels]
    own_limb_mask = (probe_faces >= 0) & (CHART_TO_LIMB[mesh.charts[probe_faces]] == limbs[:, None])
    rows = np.arange(len(indices))

    def shift_probes(mask: np.ndarray, meters: float) -> np.ndarray:
        """Return `mask` read `meters` farther out; False beyond the probes or the image."""
        columns = np.arange(len(offsets)) + round(meters / params.probe_step_meters)
        return (mask & in_frame_mask).take(columns, 1, mode="clip") & (columns >= 0) & (columns < len(offsets))

    def find_boundary(inside_mask: np.ndarray, valid_mask: np.ndarray | bool) -> tuple[np.ndarray, np.ndarray]:
        """Return the index of the valid exit from `inside_mask` nearest to each vertex, and its distance or inf."""
        exit_mask = inside_mask & shift_probes(~inside_mask, params.probe_step_meters) & valid_mask
        distances = np.where(exit_mask, np.abs(offsets), np.inf)
        return distances.argmin(1), distances.min(1, initial=np.inf)

    contour_columns, contour_distances = find_boundary(own_limb_mask, True)
    skin_mask = probe_labels == SemanticLabel.SKIN
    # Hair and bags occlude a limb, so their boundaries are not its contour.
    exterior_mask = np.isin(probe_labels, (SemanticLabel.BACKGROUND, *CLOTHING_LABELS))
    skin_columns, skin_distances = find_boundary(
        skin_mask,
        shift_probes(skin_mask, -params.min_run_meters) & shift_probes(exterior_mask, params.label_margin_meters),
    )
    inner_points = probes[rows, skin_columns] - rig.pixels_per_meter * params.min_run_meters * directions
    bare_mask = (skin_distances < search_radius) & (_find_nearest_limbs(inner_points, rig, pose) == limbs)

    background_mask = probe_labels == SemanticLabel.BACKGROUND
    outline_columns, outline_distances = find_boundary(~background_mask, True)
    # The outline must be this limb's clothing, with no other limb or object between it and the vertex.
    between_mask = (offsets > 0) & (offsets < offsets[outline_columns, None] - params.label_margin_meters)
    cloth_mask = np.isin(probe_labels, CLOTHING_LABELS)
    clothed_mask = (
        np.isfinite(outline_distances)
        & shift_probes(cloth_mask, -params.label_margin_meters)[rows, outline_columns]
        & ~(between_mask & (~cloth_mask | (probe_faces >= 0) & ~own_limb_mask)).any(1)
        & (mesh.weights[indices][:, HAND_BONES].sum(1) < 0.5)
    )
    distances = offsets[np.where(bare_mask, skin_columns, outline_columns)] - offsets[contour_columns]
    sample_mask = (contour_distances < params.max_contour_distance_meters) & (bare_mask | clothed_mask)
    return _ContourSamples(*(array[sample_mask] for array in (indices, directions, distances, bare_mask)))


def _find_nearest_limbs(points: np.ndarray, rig: Rig, pose: Pose) -> np.ndarray:
    """Return the (point,) limb `Chart` of the bone nearest to each of the (point, 2) `points` in the image."""
    bone_limbs = np.full(len(Bone), Chart.TORSO)
    for side in (0, 1):
        bone_limbs[list(ARM_BONES[side][1:])] = Chart.LEFT_ARM + side
        bone_limbs[list(LEG_BONES[side])] = Chart.LEFT_LEG + side
    vectors = (pose.tails - pose.heads)[:, :2]
    vectors[HAND_BONES] = REGISTRATION.hand_length_meters * rig.pixels_per_meter * pose.rotations[HAND_BONES, :2, 1]
    offsets = points[:, None] - pose.heads[:, :2]
    fractions = ((offsets * vectors).sum(-1) / np.maximum(np.square(vectors).sum(-1), 1)).clip(0, 1)
    distances = np.linalg.norm(offsets - fractions[..., None] * vectors, axis=-1) / rig.pixels_per_meter
    return bone_limbs[(distances - REGISTRATION.arm_priority_meters * np.isin(bone_limbs, ARM_CHARTS)).argmin(1)]


def _compute_jacobian(
    samples: _ContourSamples, mesh: Mesh, rig: Rig, pose: Pose, matrix_derivatives: np.ndarray
) -> np.ndarray:
    """Return the (sample, offset + section) derivatives of the contour along its normals, in meters."""
    indices = samples.vertex_indices
    weights = mesh.weights[indices]
    homogeneous_vertices = np.column_stack([mesh.vertices[indices], np.ones(len(indices))])
    factors = np.einsum("sb,si,sj->sbij", weights, samples.normals, homogeneous_vertices)
    joint_jacobian = np.tensordot(factors, matrix_derivatives, 3)
    template_normals = samples.normals[:, None] @ rig.blend_bone_matrices(weights, pose)[:, :2, :3]
    girth_jacobian = (template_normals @ build_girth_basis()[indices])[:, 0]
    return np.hstack([joint_jacobian, girth_jacobian]) / rig.pixels_per_meter


def _measure_girths(
    samples: _ContourSamples, girth_jacobian: np.ndarray, girths: np.ndarray, vertex_areas: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the arrays of `GirthMeasurements`, from the median of each section's `samples` of a body with `girths`."""
    radii = girth_jacobian.sum(1)
    nearest_sections = girth_jacobian.argmax(1)
    values, areas = np.zeros((2, 2, len(Section)))
    for kind, kind_mask in enumerate((samples.bare_mask, ~samples.bare_mask)):
        for section in Section:
            mask = kind_mask & (nearest_sections == section) & (radii > REGISTRATION.min_section_radius_meters)
            weights = vertex_areas[samples.vertex_indices[mask]]
            if weights.sum() > REGISTRATION.min_section_area_square_meters:
                changes = samples.distances[mask] / radii[mask]
                values[kind, section] = girths[section] + np.quantile(
                    changes, 0.5, weights=weights, method="inverted_cdf"
                )
                areas[kind, section] = weights.sum()
    bare_mask = areas[0] > areas[1]
    return np.where(bare_mask, *values), areas.max(0), bare_mask
