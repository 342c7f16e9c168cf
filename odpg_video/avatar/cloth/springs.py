"""Distance constraints between the particles of a cloth mesh."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from odpg_video.avatar.cloth.materials import Material
from odpg_video.utils.jit import compile_kernel

SUPPORT_SPAN_EDGES = 8
SUPPORT_STIFFNESS = (1.0, 0.0)
MIN_REST_LENGTH_METERS = 1e-4


class Springs(NamedTuple):
    indices: np.ndarray  # (spring, 2) int32 particles
    rest_lengths: np.ndarray  # (spring,) float32 meters
    stiffnesses: np.ndarray  # (spring, 2) float32, in tension and in compression
    edge_mask: np.ndarray  # (spring,) bool, whether the spring is an edge of the mesh

    @classmethod
    def create_empty(cls) -> Springs:
        return cls(np.zeros((0, 2), np.int32), np.zeros(0, np.float32), np.zeros((0, 2), np.float32), np.zeros(0, bool))

    def select_springs(self, selection: np.ndarray) -> Springs:
        return Springs(*(values[selection] for values in self))


def build_springs(points: np.ndarray, polygons: np.ndarray, pinned_mask: np.ndarray, material: Material) -> Springs:
    """Return the springs of (polygon, 3 or 4) `polygons`, at rest at the (particle, 3) `points`.

    The cloth hangs from the particles in `pinned_mask`.
    """
    edges = list_edges(polygons)
    diagonals = np.vstack([polygons[:, ::2], polygons[:, 1::2]]) if polygons.shape[1] == 4 else edges[:0]
    groups = [
        (*_list_supports(points, edges, pinned_mask), SUPPORT_STIFFNESS),
        *(
            (pairs, measure_lengths(points, pairs), stiffness)
            for pairs, stiffness in (
                (_list_bending_pairs(polygons), material.bending_stiffness),
                (diagonals, material.shear_stiffness),
                (edges, material.stretch_stiffness),
            )
        ),
    ]
    ordered_groups = [
        Springs(
            pairs.astype(np.int32),
            np.maximum(lengths, MIN_REST_LENGTH_METERS).astype(np.float32),
            np.full((len(pairs), 2), stiffness, np.float32),
            np.full(len(pairs), pairs is edges),
        ).select_springs(np.argsort(_compute_pair_colors(pairs.astype(np.int32), len(points)), kind="stable"))
        for pairs, lengths, stiffness in groups
    ]
    return Springs(*map(np.concatenate, zip(*ordered_groups, strict=True)))


def list_edges(polygons: np.ndarray) -> np.ndarray:
    """Return the (edge, 2) distinct edges of (polygon, corner) `polygons`."""
    return np.unique(np.sort(np.column_stack([polygons.ravel(), np.roll(polygons, -1, 1).ravel()]), 1), axis=0)


def measure_lengths(points: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    return np.linalg.norm(points[pairs[:, 0]] - points[pairs[:, 1]], axis=1)


def compute_geodesics(points: np.ndarray, edges: np.ndarray, source_mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each point's distance along `edges` from `source_mask`, and its predecessor, negative if it has none."""
    lengths = np.maximum(measure_lengths(points, edges), MIN_REST_LENGTH_METERS)
    graph = sparse.csr_array((lengths, edges.T.astype(np.int32)), shape=(len(points), len(points)))
    return dijkstra(graph, False, np.flatnonzero(source_mask), return_predecessors=True, min_only=True)[:2]


def _list_bending_pairs(polygons: np.ndarray) -> np.ndarray:
    """Return the (pair, 2) vertices that face each other across each edge that two polygons share."""
    previous, start, end, following = (np.roll(polygons, shift, 1).ravel() for shift in (1, 0, -1, -2))
    is_reversed = start > end
    keys = np.minimum(start, end).astype(np.int64) << 32 | np.maximum(start, end)
    # The neighbors of the edge's lower and of its higher vertex; in a triangle, both are the opposite vertex.
    neighbors = np.where(is_reversed[:, None], np.c_[following, previous], np.c_[previous, following])
    order = np.argsort(keys, kind="stable")
    shared = np.flatnonzero(np.diff(keys[order]) == 0)
    pairs = np.column_stack([neighbors[order[shared]].ravel(), neighbors[order[shared + 1]].ravel()])
    return np.unique(np.sort(pairs[pairs[:, 0] != pairs[:, 1]], 1), axis=0)


def _list_supports(points: np.ndarray, edges: np.ndarray, pinned_mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return (pair, 2) long springs toward `pinned_mask`, and their lengths along the cloth.

    One pass over the edges carries a load only a short distance, so long cloth would sag without these.
    """
    distances, predecessors = compute_geodesics(points, edges, pinned_mask)
    indices = np.flatnonzero(predecessors >= 0)
    supports = indices
    for _ in range(SUPPORT_SPAN_EDGES):
        supports = np.where(predecessors[supports] >= 0, predecessors[supports], supports)
    return np.column_stack([indices, supports]), distances[indices] - distances[supports]


@compile_kernel
def _compute_pair_colors(pairs: np.ndarray, particle_count: int) -> np.ndarray:
    """Return (pair,) colors that differ between pairs with a common particle, which lets the CPU pipeline a color."""
    used_colors = np.zeros(particle_count, np.int64)
    colors = np.zeros(len(pairs), np.int64)
    for pair in range(len(pairs)):
        a, b = pairs[pair, 0], pairs[pair, 1]
        while colors[pair] < 62 and (used_colors[a] | used_colors[b]) >> colors[pair] & 1:
            colors[pair] += 1
        used_colors[a] |= 1 << colors[pair]
        used_colors[b] |= 1 << colors[pair]
    return colors
