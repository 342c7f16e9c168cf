"""Tests of Catmull-Clark subdivision."""

import numpy as np

from odpg_video.avatar.geometry.particle_binding import ParticleBinding
from odpg_video.avatar.geometry.subdivision import subdivide_corner_values, subdivide_quads

CUBE_POINTS = np.array([(x, y, z) for x in (-1, 1) for y in (-1, 1) for z in (-1, 1)], float)
CUBE_QUADS = np.array([(0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3)])


def test_cube_has_catmull_clark_positions():
    matrix, quads = subdivide_quads(CUBE_QUADS, 8)
    coordinates = np.sort(np.abs(matrix @ CUBE_POINTS), 1)
    assert quads.shape == (24, 4)
    np.testing.assert_allclose(coordinates, [(5 / 9,) * 3] * 8 + [(0, 0.75, 0.75)] * 12 + [(0, 0, 1)] * 6, atol=1e-12)


def test_flat_grid_keeps_its_outline_and_agrees_with_corner_values():
    points = np.argwhere(np.ones((4, 5))).astype(float)
    indices = np.arange(20).reshape(4, 5)
    quads = np.stack([indices[:-1, :-1], indices[:-1, 1:], indices[1:, 1:], indices[1:, :-1]], -1).reshape(-1, 4)
    matrix, new_quads = subdivide_quads(quads, len(points))
    np.testing.assert_allclose((matrix @ points)[new_quads], subdivide_corner_values(points[quads]), atol=1e-12)


def test_binding_reproduces_matrix_at_its_particle_offset():
    matrix = subdivide_quads(CUBE_QUADS, 8)[0]
    binding = ParticleBinding.from_matrix(matrix, 3, np.zeros(26))
    np.testing.assert_allclose(
        binding.build_matrix(12).toarray(), np.pad(matrix.toarray(), ((0, 0), (3, 1))), atol=1e-6
    )
