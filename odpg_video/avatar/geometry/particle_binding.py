"""The link from the vertices that are rendered to the particles that are simulated."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

MAX_PARTICLES_PER_VERTEX = 13  # a subdivided vertex of valence 6


class ParticleBinding(NamedTuple):
    """Each vertex moves from its skinned position by a weighted mean of the offsets of some particles."""

    indices: np.ndarray  # (vertex, `MAX_PARTICLES_PER_VERTEX`) int32
    weights: np.ndarray  # the same shape, float32; all 0 for a vertex that is only skinned
    tether_radii: np.ndarray  # (vertex,) float32, the longest offset in meters

    @classmethod
    def create_unbound(cls, vertex_count: int) -> ParticleBinding:
        return cls.from_matrix(sparse.csr_array((vertex_count, 1)), 0, np.zeros(vertex_count))

    @classmethod
    def from_matrix(cls, matrix: sparse.csr_array, first_particle: int, tether_radii: np.ndarray) -> ParticleBinding:
        """Convert a (vertex, particle) `matrix`, whose column 0 is `first_particle`."""
        shape = matrix.shape[0], MAX_PARTICLES_PER_VERTEX
        indices, weights = np.zeros(shape, np.int32), np.zeros(shape, np.float32)
        rows = np.arange(shape[0]).repeat(np.diff(matrix.indptr))
        slots = np.minimum(np.arange(len(rows)) - matrix.indptr[rows], MAX_PARTICLES_PER_VERTEX - 1)
        indices[rows, slots] = first_particle + matrix.indices
        np.add.at(weights, (rows, slots), matrix.data)
        return cls(indices, weights, tether_radii.astype(np.float32))

    def select_vertices(self, selection: np.ndarray) -> ParticleBinding:
        return ParticleBinding(*(values[selection] for values in self))

    def build_matrix(self, particle_count: int) -> sparse.csr_array:
        """Return the (vertex, particle) matrix of the weights."""
        rows, slots = np.nonzero(self.weights)
        shape = len(self.weights), particle_count
        return sparse.csr_array((self.weights[rows, slots], (rows, self.indices[rows, slots])), shape)
