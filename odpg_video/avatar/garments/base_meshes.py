"""Garment base meshes that follow a body, and operations that reshape their torso and limbs."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from odpg_video.avatar.analysis.silhouette_fitting import compute_smoothed_normals
from odpg_video.avatar.geometry.mesh import Mesh, build_neighbor_mean_matrix, load_template, smooth_laplacian
from odpg_video.avatar.geometry.skinning import COLLAR_BONES, UPPER_ARM_BONES
from odpg_video.avatar.geometry.symmetry import merge_symmetric_values, symmetrize_offsets
from odpg_video.avatar.geometry.template_landmarks import ARMPIT_Y_METERS, WAISTBAND_Y_METERS
from odpg_video.avatar.geometry.uv_charts import ARM_CHARTS, CHART_CYLINDERS, LEG_CHARTS, Chart, mirror_to_left
from odpg_video.utils.numeric import smoothstep

PROFILE_STEP_METERS = 0.02
PROFILE_HEIGHTS_METERS = np.arange(-0.56, 0.84, PROFILE_STEP_METERS)  # template y
LIMB_OFFSETS_METERS = np.arange(0, 0.84, PROFILE_STEP_METERS)  # axial distances from a limb's root joint


def build_upper_base_mesh(body: Mesh) -> Mesh:
    """Return the template's `garment_base`, displaced by the offsets of `body` from the template body."""
    template = load_template()
    nearest_indices = KDTree(template.body.vertices).query(template.garment_base.vertices)[1]
    displacement, neighbor_mean_matrix = (
        (body.vertices - template.body.vertices)[nearest_indices],
        build_neighbor_mean_matrix(template.garment_base.faces, len(nearest_indices)),
    )
    displacement = smooth_laplacian(displacement, neighbor_mean_matrix, 8)
    # Cloth rests on the shoulders, without ease.
    shoulder_weight = smoothstep(-0.38, -0.46, template.garment_base.template_vertices[:, 1:2])
    mesh = template.garment_base.displace_vertices(
        displacement - 0.007 * shoulder_weight * template.garment_base.compute_normals()
    )
    normals = mesh.compute_normals()
    penetration_depth = ((body.vertices[nearest_indices] - mesh.vertices) * normals).sum(1, keepdims=True) + 0.003
    mesh = mesh.displace_vertices(shoulder_weight * (neighbor_mean_matrix @ np.maximum(penetration_depth, 0)) * normals)
    # A raised arm must deform the armhole, but not a print on the chest.
    return reduce_arm_skinning_weights(
        mesh, smoothstep(0.175, 0.115, np.abs(mesh.template_vertices[:, :1])) * (1 - shoulder_weight)
    )


def build_skirt_base_mesh(body: Mesh) -> Mesh:
    """Return the upper base mesh below the armpits, narrowed to `body` at the waistband."""
    mesh = build_upper_base_mesh(body)
    waistband_weight = smoothstep(0.02, WAISTBAND_Y_METERS, mesh.template_vertices[:, 1:2])
    return _select_lower_body_faces(
        mesh.displace_vertices(waistband_weight * (shrinkwrap_vertices(body, mesh, 0.007) - mesh.vertices))
    )


def shrinkwrap_vertices(body: Mesh, cloth: Mesh, clearance: float) -> np.ndarray:
    """Return the (vertex, 3) vertices of `cloth`, moved along their normals to `clearance` meters from `body`."""
    nearest_indices, normals = KDTree(body.vertices).query(cloth.vertices, 6)[1], cloth.compute_normals()
    gaps = ((cloth.vertices - body.vertices[nearest_indices].mean(1)) * normals).sum(1, keepdims=True)
    return cloth.vertices - (gaps - clearance) * normals


def build_trousers_base_mesh(body: Mesh) -> Mesh:
    """Return the lower part of `body`, offset outward and smoothed so that it spans concave regions."""
    normals, neighbor_mean_matrix = (
        compute_smoothed_normals(body),
        build_neighbor_mean_matrix(body.faces, len(body.vertices)),
    )
    vertices = body.vertices + 0.004 * normals
    for _ in range(24):
        vertices += (
            np.maximum(((neighbor_mean_matrix @ vertices - vertices) * normals).sum(1, keepdims=True), 0) * normals
        )
    return _select_lower_body_faces(body.displace_vertices(vertices - body.vertices))


def _select_lower_body_faces(mesh: Mesh) -> Mesh:
    return mesh.select_faces(
        np.isin(mesh.charts, (Chart.TORSO, *LEG_CHARTS))
        & (mesh.template_vertices[mesh.faces[:, 0], 1] > ARMPIT_Y_METERS)
    )


def measure_half_widths(mesh: Mesh, reduce_row: Callable[[np.ndarray], float] = np.max) -> np.ndarray:
    """Return the midline distance of the torso and legs, by `reduce_row`, at each of `PROFILE_HEIGHTS_METERS`."""
    vertex_indices = np.unique(mesh.faces[~np.isin(mesh.charts, ARM_CHARTS)])
    x, y = np.abs(mesh.vertices[vertex_indices, 0]), mesh.template_vertices[vertex_indices, 1]
    x_by_height = {
        height: row_x
        for height in PROFILE_HEIGHTS_METERS
        if len(row_x := x[np.abs(y - height) < 0.75 * PROFILE_STEP_METERS])
    }
    return ndimage.gaussian_filter1d(
        np.interp(PROFILE_HEIGHTS_METERS, list(x_by_height), [reduce_row(row_x) for row_x in x_by_height.values()]), 1
    )


def scale_to_half_widths(mesh: Mesh, target_half_widths: np.ndarray) -> Mesh:
    """Return `mesh` with all but its arms scaled to `target_half_widths` at `PROFILE_HEIGHTS_METERS`."""
    relative_change = np.interp(
        mesh.template_vertices[:, 1], PROFILE_HEIGHTS_METERS, target_half_widths / measure_half_widths(mesh) - 1
    )
    relative_change *= ~np.isin(mesh.compute_vertex_charts(), ARM_CHARTS)
    return mesh.displace_vertices(
        relative_change[:, None] * (mesh.vertices - CHART_CYLINDERS[Chart.TORSO].origin) * (1, 0, 0.6)
    )


def reduce_arm_skinning_weights(mesh: Mesh, fraction: np.ndarray | float = 0.6) -> Mesh:
    """Return `mesh` with `fraction` of the upper arms' skinning weights moved to the collar bones.

    `fraction` is a scalar or (vertex, 1). The default keeps a sleeveless top on the shoulders.
    """
    weights, transferred_weights = mesh.weights.copy(), fraction * mesh.weights[:, UPPER_ARM_BONES]
    weights[:, COLLAR_BONES] += transferred_weights
    weights[:, UPPER_ARM_BONES] -= transferred_weights
    return replace(mesh, weights=weights)


def measure_limb_radii(mesh: Mesh, chart: Chart) -> np.ndarray:
    """Return the mean radius of the limb `chart` at each of `LIMB_OFFSETS_METERS`."""
    _, axial_distance, radial_vectors = _compute_limb_coordinates(mesh, chart)
    return _average_along_limb(axial_distance, np.linalg.norm(radial_vectors, axis=1))


def inflate_limbs(mesh: Mesh, limb_charts: tuple[Chart, Chart], radii: np.ndarray) -> Mesh:
    """Return `mesh` with both `limb_charts` expanded to `radii` at `LIMB_OFFSETS_METERS`.

    The larger the slack, the closer a cross section is to a circle rather than to the limb's shape.
    """
    displacement = np.zeros_like(mesh.vertices)
    for chart in limb_charts:
        vertex_indices, axial_distance, radial_vectors = _compute_limb_coordinates(mesh, chart)
        vertex_radii = np.linalg.norm(radial_vectors, axis=1)
        slack = np.interp(
            axial_distance, LIMB_OFFSETS_METERS, radii - _average_along_limb(axial_distance, vertex_radii)
        )
        cylinder_offset = np.interp(axial_distance, LIMB_OFFSETS_METERS, radii) - vertex_radii
        radial_offset = np.maximum(slack + 0.8 * smoothstep(0, 0.012, slack) * (cylinder_offset - slack), 0)
        radial_offset *= (
            smoothstep(0.02, 0.15, axial_distance)
            if limb_charts == ARM_CHARTS
            else smoothstep(0.06, 0.2, axial_distance)
        )
        displacement[vertex_indices] = radial_vectors * (radial_offset / np.maximum(vertex_radii, 1e-6))[:, None]
    return mesh.displace_vertices(displacement)


def regularize_fit(base_mesh: Mesh, fitted_mesh: Mesh) -> Mesh:
    """Return `base_mesh` with the offsets of `fitted_mesh`, made symmetric and smooth.

    This removes the bulges that a bag or a shadow causes in a fit to one image.
    """
    normals = compute_smoothed_normals(base_mesh)
    offset = symmetrize_offsets(base_mesh, ((fitted_mesh.vertices - base_mesh.vertices) * normals).sum(1))
    limb_chart_pairs = [
        limb_charts for limb_charts in (ARM_CHARTS, LEG_CHARTS) if np.isin(base_mesh.charts, limb_charts).any()
    ]
    for limb_charts in limb_chart_pairs:
        for chart in limb_charts:
            vertex_indices, axial_distance, _ = _compute_limb_coordinates(base_mesh, chart)
            offset[vertex_indices] = np.minimum(
                offset[vertex_indices], offset[vertex_indices] * smoothstep(0.22, 0.05, axial_distance)
            )
    neighbor_mean_matrix = build_neighbor_mean_matrix(base_mesh.faces, len(offset))
    offset = smooth_laplacian(offset, neighbor_mean_matrix, 6)
    mesh = base_mesh.displace_vertices(offset[:, None] * normals)
    if LEG_CHARTS not in limb_chart_pairs:  # Keep a skirt wide below its widest row, even if its hem is occluded.
        half_widths, taper = measure_half_widths(mesh), 0.02 * PROFILE_HEIGHTS_METERS
        min_half_widths = np.maximum.accumulate((half_widths + taper) * (PROFILE_HEIGHTS_METERS > 0.1)) - taper
        mesh = scale_to_half_widths(mesh, np.maximum(half_widths, min_half_widths))
    for limb_charts in limb_chart_pairs:
        radii = merge_symmetric_values(
            measure_limb_radii(fitted_mesh, limb_charts[0]), measure_limb_radii(fitted_mesh, limb_charts[1])
        )
        mesh = inflate_limbs(
            mesh, limb_charts, ndimage.gaussian_filter1d(radii, 3 if limb_charts == LEG_CHARTS else 2, mode="nearest")
        )
    return mesh


def _compute_limb_coordinates(mesh: Mesh, chart: Chart) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the vertex indices of `chart`, their axial distances and their (vertex, 3) offsets from the centerline."""
    vertex_indices, cylinder = np.unique(mesh.faces[mesh.charts == chart]), CHART_CYLINDERS[chart]
    axial_distance = cylinder.to_local_coordinates(mirror_to_left(mesh.template_vertices[vertex_indices], chart))[:, 1]
    axis = mirror_to_left(np.divide(cylinder.axis, np.linalg.norm(cylinder.axis)), chart)
    projected_vertices = mesh.vertices[vertex_indices] - np.outer(mesh.vertices[vertex_indices] @ axis, axis)
    centerline = np.column_stack(
        [
            np.interp(axial_distance, LIMB_OFFSETS_METERS, _average_along_limb(axial_distance, values))
            for values in projected_vertices.T
        ]
    )
    return vertex_indices, axial_distance, projected_vertices - centerline


def _average_along_limb(axial_distance: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the Gaussian-weighted mean of `values` at each of `LIMB_OFFSETS_METERS`.

    Vertex rings near the root joint are incomplete, so they have a low weight.
    """
    weights = np.exp(
        -(
            (
                (axial_distance - np.minimum(LIMB_OFFSETS_METERS, axial_distance.max())[:, None])
                / (1.5 * PROFILE_STEP_METERS)
            )
            ** 2
        )
    )
    weights *= 1e-3 + smoothstep(0.08, 0.12, axial_distance)
    return weights @ values / weights.sum(1)
