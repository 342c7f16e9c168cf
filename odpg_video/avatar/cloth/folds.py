"""The height of the simulated folds, for shading."""

import numpy as np
from scipy import sparse

from odpg_video.avatar.cloth.particles import ParticleSystem
from odpg_video.avatar.geometry.mesh import build_neighbor_mean_matrix, compute_vertex_normals, smooth_laplacian

SMOOTHING_ITERATION_COUNT = 4


class FoldFilter:
    """A high-pass filter on the simulated surfaces of `system`."""

    def __init__(self, system: ParticleSystem) -> None:
        self._dynamic_mask = system.dynamic_mask
        face_mask = self._dynamic_mask[system.faces].any(1)
        self._indices, faces = np.unique(system.faces[face_mask], return_inverse=True)
        self._faces = faces.reshape(-1, 3).astype(np.int32)
        self._mean_matrix = sparse.csr_array(
            build_neighbor_mean_matrix(self._faces, len(self._indices)), dtype=np.float32
        )

    def measure_heights(self, positions: np.ndarray) -> np.ndarray:
        """Return the (particle,) meters by which (particle, 3) `positions` stand out of the smoothed surface."""
        points = positions[self._indices]
        smoothed_points = smooth_laplacian(points, self._mean_matrix, SMOOTHING_ITERATION_COUNT)
        heights = np.einsum("ij,ij->i", points - smoothed_points, compute_vertex_normals(smoothed_points, self._faces))
        # Smoothing also shrinks a sleeve as a whole, which is not a fold.
        heights -= smooth_laplacian(heights, self._mean_matrix, 2 * SMOOTHING_ITERATION_COUNT)
        particle_heights = np.zeros(len(positions), np.float32)
        particle_heights[self._indices] = heights
        return particle_heights * self._dynamic_mask
