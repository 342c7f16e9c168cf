"""Displacement of a mesh along its normals to match, in the detected pose, a silhouette in the person image."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from odpg_video.avatar.analysis.parsed_person import ParsedPerson
from odpg_video.avatar.geometry.mesh import (
    Mesh,
    build_adjacency_matrix,
    build_neighbor_mean_matrix,
    compute_vertex_normals,
    smooth_laplacian,
)
from odpg_video.avatar.geometry.uv_charts import ARM_CHARTS, CHART_TO_LIMB, LEG_CHARTS, Chart
from odpg_video.labels import SemanticLabel

PROBE_STEP_METERS = 0.003
PROBE_OFFSETS_METERS = np.arange(-0.06, 0.2, PROBE_STEP_METERS)  # sample positions along a contour vertex's normal
MAX_CONTOUR_NORMAL_Z = 0.35
MAX_ARM_OFFSET_METERS = 0.07
DATA_TERM_WEIGHT = 4  # relative to the smoothness term of one edge
DECAY_TERM_WEIGHT = 1.5  # at a radius of one edge
NORMAL_SMOOTHING_ITERATION_COUNT = 6
OFFSET_RADIUS_EDGES = 14
TORSO_DEPTH_OFFSET_SCALE = 0.7
ITERATION_COUNT = 2


def measure_silhouette_offsets(
    parsed_person: ParsedPerson,
    mesh: Mesh,
    region_mask: np.ndarray,
    exterior_labels: tuple[SemanticLabel, ...] = (SemanticLabel.BACKGROUND,),
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (vertex,) offsets in meters from the contour of `mesh` to that of `region_mask`, and confidences.

    A confidence is 1 where the offset was measured and 0 elsewhere. Only boundaries with `exterior_labels` are
    measured, as any other may belong to an occluder.
    """
    points = parsed_person.skin_mesh(mesh)
    normals = compute_vertex_normals(points, mesh.faces)
    contour_indices = np.flatnonzero(np.abs(normals[:, 2]) < MAX_CONTOUR_NORMAL_Z)
    contour_normals = normals[contour_indices, :2]
    directions = contour_normals / (np.linalg.norm(contour_normals, axis=1, keepdims=True) + 1e-9)
    probe_vectors = directions[:, None] * parsed_person.to_pixels(1) * PROBE_OFFSETS_METERS[:, None]
    probes = points[contour_indices, None, :2] + probe_vectors  # (contour vertex, step, 2)
    in_frame_mask = ((probes >= 0) & (probes < parsed_person.detection.size)).all(-1)
    x, y = np.moveaxis(np.clip(probes, 0, np.subtract(parsed_person.detection.size, 1)).astype(int), -1, 0)
    interior_mask = region_mask[y, x] & in_frame_mask
    exterior_mask = np.isin(parsed_person.labels[y, x], exterior_labels) & in_frame_mask
    crossing_mask = interior_mask[:, :-2] & ~interior_mask[:, 1:-1] & exterior_mask[:, 2:]
    step_indices = np.where(crossing_mask, np.abs(PROBE_OFFSETS_METERS[:-2]), np.inf).argmin(1)

    rows = np.arange(len(contour_indices))
    vertex_limbs = CHART_TO_LIMB[mesh.compute_vertex_charts()[contour_indices]]
    boundary_limbs = parsed_person.limb_map[y[rows, step_indices], x[rows, step_indices]]
    same_limb_mask = (boundary_limbs == vertex_limbs) | (
        (vertex_limbs == Chart.TORSO) & (np.isin(boundary_limbs, LEG_CHARTS) | (SemanticLabel.SKIN in exterior_labels))
    )
    # An arm in front of the torso has no silhouette there, so a distant boundary is the torso's.
    same_limb_mask &= ~np.isin(vertex_limbs, ARM_CHARTS) | (PROBE_OFFSETS_METERS[step_indices] < MAX_ARM_OFFSET_METERS)
    # Every probe between the vertex and the boundary must be inside the region.
    contiguous_mask = (
        interior_mask | (PROBE_OFFSETS_METERS < 0) | (PROBE_OFFSETS_METERS[step_indices, None] < PROBE_OFFSETS_METERS)
    ).all(1)
    offsets = np.zeros(len(points))
    confidence = np.zeros(len(points))
    offsets[contour_indices] = PROBE_OFFSETS_METERS[step_indices] + PROBE_STEP_METERS / 2
    confidence[contour_indices] = crossing_mask[rows, step_indices] & same_limb_mask & contiguous_mask
    return offsets, confidence


def interpolate_vertex_field(mesh: Mesh, values: np.ndarray, confidence: np.ndarray, radius_edges: float) -> np.ndarray:
    """Interpolate (vertex,) `values` between vertices with `confidence`, decaying to 0 over about `radius_edges`."""
    adjacency = build_adjacency_matrix(mesh.faces, len(values))
    diagonal = adjacency.sum(1) + DATA_TERM_WEIGHT * confidence + DECAY_TERM_WEIGHT / radius_edges**2
    system = sparse.diags_array(diagonal) - adjacency
    factorization = splu(system.tocsc(), permc_spec="MMD_AT_PLUS_A", options={"SymmetricMode": True})
    return factorization.solve(DATA_TERM_WEIGHT * confidence * values)


def compute_smoothed_normals(mesh: Mesh) -> np.ndarray:
    """Return (vertex, 3) unit normals, smoothed so that displacements along them do not intersect in creases."""
    normals = mesh.compute_normals()
    neighbor_mean_matrix = build_neighbor_mean_matrix(mesh.faces, len(mesh.vertices))
    normals = smooth_laplacian(normals, neighbor_mean_matrix, NORMAL_SMOOTHING_ITERATION_COUNT)
    return normals / (np.linalg.norm(normals, axis=1, keepdims=True) + 1e-9)


def fit_silhouette(
    parsed_person: ParsedPerson,
    mesh: Mesh,
    region_mask: np.ndarray,
    min_offset: np.ndarray | float,
    max_offset: np.ndarray | float,
) -> Mesh:
    """Return `mesh` fitted to the (H, W) `region_mask`, each vertex moved by `min_offset` to `max_offset` meters."""
    normals = compute_smoothed_normals(mesh)
    offsets = np.zeros(len(mesh.vertices))
    fitted_mesh = mesh
    # Loose cloth extends less in depth, which cannot be measured, than sideways.
    normals[:, 2] *= np.where(mesh.compute_vertex_charts() == Chart.TORSO, TORSO_DEPTH_OFFSET_SCALE, 1)
    for _ in range(ITERATION_COUNT):
        residuals, confidence = measure_silhouette_offsets(parsed_person, fitted_mesh, region_mask)
        target_offsets = np.clip(offsets + residuals, min_offset, max_offset)
        offsets = interpolate_vertex_field(mesh, target_offsets, confidence, radius_edges=OFFSET_RADIUS_EDGES)
        offsets = np.clip(offsets, min_offset, max_offset)
        fitted_mesh = mesh.displace_vertices(offsets[:, None] * normals)
    return fitted_mesh
