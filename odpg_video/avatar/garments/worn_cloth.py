"""Simulation of a garment that was reconstructed from a wearer, and so is already draped."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from odpg_video.avatar.cloth.draping import SKIRT_TETHER_SLOPE, ClothLayer, add_layer, inflate_cloth
from odpg_video.avatar.cloth.dress_form import DressForm
from odpg_video.avatar.cloth.materials import MATERIALS
from odpg_video.avatar.cloth.springs import compute_geodesics, list_edges
from odpg_video.avatar.geometry.mesh import build_neighbor_mean_matrix, smooth_laplacian
from odpg_video.avatar.geometry.particle_binding import ParticleBinding
from odpg_video.avatar.geometry.template_landmarks import ARMPIT_Y_METERS, CROTCH_Y_METERS, KNEE_Y_METERS
from odpg_video.avatar.geometry.texture_projection import TexturedMesh
from odpg_video.avatar.geometry.uv_charts import ARM_CHARTS, LEG_CHARTS, Chart
from odpg_video.labels import ClothType
from odpg_video.utils.numeric import smoothstep

MIN_VISIBLE_ALPHA = 0.05
SHAPE_FREQUENCY_GAIN = 2.5  # the shape already includes gravity, and must not sag again
# A wearer's outline does not show the cloth that is gathered in a skirt's folds. It is added as slack, which must not
# push outward, so the springs hardly resist compression.
FOLDED_EASE_PER_METER = 0.9  # relative, by the height below the hips
STRETCH_STIFFNESS = (0.6, 0.002)
BENDING_STIFFNESS = (0.1, 0.0005)
WAISTBAND_HEIGHT_METERS = 0.08
LOOSE_GAP_RAMP_METERS = (0.016, 0.035)  # from the skin; closer cloth only follows the body
GAP_SMOOTHING_ITERATION_COUNT = 8
MAX_LOOSE_TETHER_METERS = 0.06
TETHER_SLOPE = 0.3  # of the radius, by the distance along the cloth from where it is pinned
MIN_TETHER_METERS = 0.004


def add_worn_cloth(
    surface: TexturedMesh, form: DressForm, cloth_type: ClothType = ClothType.WOVEN
) -> tuple[TexturedMesh, DressForm]:
    """Return `surface` bound to its particles, and `form` wearing it. Only its loose parts are simulated."""
    mesh = surface.mesh
    visible_faces = mesh.faces[surface.compute_corner_alpha().max(1) > MIN_VISIBLE_ALPHA]
    if not len(visible_faces):
        return surface, form
    indices, faces = np.unique(visible_faces, return_inverse=True)
    faces, charts = faces.reshape(-1, 3), mesh.compute_vertex_charts()[indices]
    points = form.rig.skin_points(mesh.vertices[indices], mesh.weights[indices], form.pose).astype(float)
    if not form.skin_mask.all():
        points = inflate_cloth(form, points, faces, charts)
        vertices = mesh.vertices.copy()
        vertices[indices] = form.rig.unskin_points(points, mesh.weights[indices], form.pose)
        surface = replace(surface, mesh=replace(mesh, vertices=vertices))
    y = mesh.template_vertices[indices, 1]
    has_legs = np.isin(charts, LEG_CHARTS).any()
    support_y = CROTCH_Y_METERS + (KNEE_Y_METERS - CROTCH_Y_METERS) / 4 if has_legs else ARMPIT_Y_METERS
    pinned_mask = (y < max(support_y, y.min() + WAISTBAND_HEIGHT_METERS)) | np.isin(charts, ARM_CHARTS)

    gaps = form.find_nearest(points, form.skin_mask)[0]
    gaps = smooth_laplacian(gaps, build_neighbor_mean_matrix(faces, len(points)), GAP_SMOOTHING_ITERATION_COUNT)
    radii = MAX_LOOSE_TETHER_METERS * smoothstep(*LOOSE_GAP_RAMP_METERS, gaps)
    skirt_drops = np.maximum(y, 0) * ((charts == Chart.TORSO) & ~has_legs)
    radii += SKIRT_TETHER_SLOPE * skirt_drops
    distances = compute_geodesics(points, list_edges(faces), pinned_mask)[0]
    radii = np.minimum(
        radii, np.where(np.isfinite(distances), TETHER_SLOPE + SKIRT_TETHER_SLOPE, 0) * np.nan_to_num(distances)
    )
    radii *= radii > MIN_TETHER_METERS

    material = replace(
        MATERIALS[cloth_type],
        stretch_stiffness=STRETCH_STIFFNESS,
        bending_stiffness=BENDING_STIFFNESS,
        shape_frequency_hertz=SHAPE_FREQUENCY_GAIN * MATERIALS[cloth_type].shape_frequency_hertz,
    )
    unfolded_points = points * (1 + np.outer(FOLDED_EASE_PER_METER * skirt_drops, (1, 0, 1)))
    layer = ClothLayer(unfolded_points, faces, charts, radii == 0, radii, np.zeros(len(points)), material)
    shape = len(mesh.vertices), len(indices)
    matrix = sparse.csr_array((np.ones(len(indices)), (indices, np.arange(len(indices)))), shape)
    binding = ParticleBinding.from_matrix(matrix, len(form.points), matrix @ radii)
    return replace(surface, binding=binding), add_layer(form, layer, points, mesh.weights[indices])
