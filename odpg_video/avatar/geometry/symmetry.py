"""Left-right symmetrization of per-vertex offsets."""

import numpy as np
from scipy.spatial import KDTree

from odpg_video.avatar.geometry.mesh import Mesh

MAX_ASYMMETRY_METERS = 0.012  # a larger difference is attributed to an object adjacent to the wider side


def symmetrize_offsets(mesh: Mesh, offsets: np.ndarray, max_asymmetry: float = MAX_ASYMMETRY_METERS) -> np.ndarray:
    """Return (vertex,) `offsets`, each merged with that of the vertex nearest to its mirrored template position."""
    used_indices = np.unique(mesh.faces)
    tree = KDTree(mesh.template_vertices[used_indices])
    mirror_indices = used_indices[tree.query(mesh.template_vertices * (-1, 1, 1))[1]]
    return merge_symmetric_values(offsets, offsets[mirror_indices], max_asymmetry)


def merge_symmetric_values(
    values: np.ndarray, mirrored_values: np.ndarray, max_asymmetry: float = MAX_ASYMMETRY_METERS
) -> np.ndarray:
    """Return the elementwise mean of both arrays, limited to `max_asymmetry` above their minimum."""
    return np.minimum((values + mirrored_values) / 2, np.minimum(values, mirrored_values) + max_asymmetry)
