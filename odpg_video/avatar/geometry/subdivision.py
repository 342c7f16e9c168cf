"""One level of Catmull-Clark subdivision, as a linear map of the vertices."""

import numpy as np
from scipy import sparse


def subdivide_quads(quads: np.ndarray, vertex_count: int) -> tuple[sparse.csr_array, np.ndarray]:
    """Return the (new vertex, vertex) subdivision matrix and the (4 * quad, 4) new quads of (quad, 4) `quads`."""
    sides = np.sort(np.stack([quads, np.roll(quads, -1, 1)], -1), -1).reshape(-1, 2)
    edges, side_edges, quad_counts = np.unique(sides, axis=0, return_inverse=True, return_counts=True)
    side_edges = side_edges.reshape(quads.shape)
    quad_vertices = _build_incidence_matrix(quads, vertex_count)
    edge_vertices = _build_incidence_matrix(edges, vertex_count)
    face_points, midpoints = _normalize_rows(quad_vertices), _normalize_rows(edge_vertices)
    identity = sparse.eye_array(vertex_count)

    boundary_edge_mask = quad_counts != 2
    adjacent_face_points = _normalize_rows(_build_incidence_matrix(side_edges, len(edges)).T) @ face_points
    edge_points = midpoints + sparse.diags_array(0.5 * ~boundary_edge_mask) @ (adjacent_face_points - midpoints)

    vertex_boundary_edges = (sparse.diags_array(1.0 * boundary_edge_mask) @ edge_vertices).T
    valences = edge_vertices.sum(0)
    boundary_mask = vertex_boundary_edges.sum(1) > 0
    interior_shifts = (
        _normalize_rows(quad_vertices.T) @ face_points + 2 * _normalize_rows(edge_vertices.T) @ midpoints - 3 * identity
    )
    boundary_shifts = _normalize_rows(vertex_boundary_edges) @ midpoints - identity
    vertex_points = (
        identity
        + sparse.diags_array(~boundary_mask / np.maximum(valences, 1)) @ interior_shifts
        + sparse.diags_array(0.5 * (boundary_mask & (valences > 2))) @ boundary_shifts  # A corner does not move.
    )

    side_indices = vertex_count + side_edges
    center_indices = np.broadcast_to(vertex_count + len(edges) + np.arange(len(quads))[:, None], quads.shape)
    new_quads = np.stack([quads, side_indices, center_indices, np.roll(side_indices, 1, 1)], -1).reshape(-1, 4)
    return sparse.vstack([vertex_points, edge_points, face_points], "csr"), new_quads


def subdivide_corner_values(values: np.ndarray) -> np.ndarray:
    """Interpolate (quad, 4, channel) `values` bilinearly at the corners of the new quads of `subdivide_quads`."""
    side_values = (values + np.roll(values, -1, 1)) / 2
    center_values = np.broadcast_to(values.mean(1, keepdims=True), values.shape)
    corners = np.stack([values, side_values, center_values, np.roll(side_values, 1, 1)], 2)
    return corners.reshape(-1, *values.shape[1:])


def triangulate_quads(values: np.ndarray) -> np.ndarray:
    """Return the (2 * quad, 3, ...) corner values of the two triangles of each quad in (quad, 4, ...) `values`."""
    return values[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3, *values.shape[2:])


def _build_incidence_matrix(indices: np.ndarray, column_count: int) -> sparse.csr_array:
    """Return the matrix that is 1 at the (row, k) column `indices` of each row."""
    rows = np.arange(len(indices)).repeat(indices.shape[1])
    return sparse.csr_array((np.ones(indices.size), (rows, indices.ravel())), shape=(len(indices), column_count))


def _normalize_rows(matrix: sparse.sparray) -> sparse.csr_array:
    return sparse.diags_array(1 / np.maximum(matrix.sum(1), 1)) @ matrix
