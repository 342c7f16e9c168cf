"""Hiding of what lies beneath a garment. Collisions are approximate, so rendering does not rely on them."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from odpg_video.avatar.geometry.mesh import Mesh, build_adjacency_matrix, build_neighbor_mean_matrix
from odpg_video.avatar.geometry.texture_projection import TexturedMesh
from odpg_video.avatar.geometry.uv_charts import ARM_CHARTS

DEPTH_BIAS_METERS = 0.07  # moves a covered vertex away from the camera, so that it never penetrates an outer layer
ARM_DEPTH_BIAS_METERS = 0.03  # with a larger bias, the chest would occlude an arm in front of it
STACKED_DEPTH_BIAS_METERS = 0.012  # behind an outer layer that has a bias itself
COVERED_INSET_METERS = 0.007
MIN_COVERED_NEIGHBOR_FRACTION = 0.99  # for the full depth bias and inset
BOUNDARY_COVERAGE_WEIGHT = 0.15  # scales both for a covered vertex that has an exposed neighbor
OVERLAP_METERS = 0.05  # of faces that are kept under the edge of an outer layer, beyond the reach of its tethers
MAX_TEMPLATE_DISTANCE_METERS = 0.025  # beyond the edge of an outer layer, within which its bias is inherited


class Coverage(NamedTuple):
    """How the outer layers hide each vertex of a surface."""

    depth_bias: np.ndarray  # meters, added to z for the depth test
    insets: np.ndarray  # meters along the normal, which keep it inside the silhouette of a tighter layer
    hidden_mask: np.ndarray  # covered in every pose


def compute_coverages(surfaces: list[TexturedMesh]) -> list[Coverage]:
    """Return the coverage of each of `surfaces`, which are ordered from the skin outward."""
    coverages: list[Coverage] = []
    for index in reversed(range(len(surfaces))):
        coverages.insert(0, _compute_coverage(surfaces[index].mesh, zip(surfaces[index + 1 :], coverages, strict=True)))
    return coverages


def _compute_coverage(mesh: Mesh, outer_layers: Iterable[tuple[TexturedMesh, Coverage]]) -> Coverage:
    covered_mask, hidden_mask = np.zeros((2, len(mesh.vertices)), bool)
    outer_bias = np.zeros(len(mesh.vertices))
    arm_mask = np.isin(mesh.compute_vertex_charts(), ARM_CHARTS)
    for outer_surface, outer_coverage in outer_layers:
        outer_mesh = outer_surface.mesh
        outer_points = outer_mesh.template_vertices
        sleeve_mask = np.isin(outer_mesh.compute_vertex_charts(), ARM_CHARTS)
        face_counts = np.bincount(outer_mesh.faces.ravel(), minlength=len(outer_points))
        # Beyond an opening of `outer_mesh`, the nearest vertex is on the mesh boundary and covers nothing.
        boundary_mask = face_counts != np.diff(build_adjacency_matrix(outer_mesh.faces, len(outer_points)).indptr)
        opaque_mask = outer_surface.compute_vertex_alpha() > 0.5
        solid_mask = opaque_mask & ~boundary_mask
        # Matching in template space associates loose cloth with the body region that it covers.
        distances, nearest = _find_nearest(mesh.template_vertices, outer_points, face_counts > 0)
        # At the armhole, an arm vertex can be nearer to the garment's torso than to its sleeve.
        if sleeve_mask.any():
            nearest[arm_mask] = _find_nearest(mesh.template_vertices[arm_mask], outer_points, sleeve_mask)[1]
        same_limb_mask = sleeve_mask[nearest] | ~arm_mask
        covered_mask |= solid_mask[nearest] & same_limb_mask
        beneath_mask = solid_mask[nearest] | opaque_mask[nearest] & (distances < MAX_TEMPLATE_DISTANCE_METERS)
        outer_bias = np.maximum(outer_bias, outer_coverage.depth_bias[nearest] * (beneath_mask & same_limb_mask))
        opening_distances = _find_nearest(outer_points[nearest], outer_points, ~solid_mask & (face_counts > 0))[0]
        tether_radii = outer_surface.binding.tether_radii[nearest] if outer_surface.binding else 0
        hidden_mask |= (opening_distances > OVERLAP_METERS + tether_radii) & same_limb_mask

    # The weight is lower beside an exposed vertex, so that partly visible faces do not tilt.
    covered_fractions = build_neighbor_mean_matrix(mesh.faces, len(covered_mask)) @ covered_mask
    weights = covered_mask * np.where(covered_fractions > MIN_COVERED_NEIGHBOR_FRACTION, 1, BOUNDARY_COVERAGE_WEIGHT)
    depth_bias = np.where(arm_mask, ARM_DEPTH_BIAS_METERS, DEPTH_BIAS_METERS) * weights
    depth_bias = np.maximum(depth_bias, outer_bias + STACKED_DEPTH_BIAS_METERS * (outer_bias > 0))
    return Coverage(depth_bias, COVERED_INSET_METERS * weights, hidden_mask)


def _find_nearest(points: np.ndarray, candidates: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distance from each of `points` to the nearest of `candidates` in `mask`, and its index."""
    indices = np.flatnonzero(mask)
    distances, nearest = KDTree(candidates[indices]).query(points)
    return distances, indices[nearest]
