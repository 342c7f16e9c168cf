"""Isosurface extraction with surface nets, and texture baking by orthographic projection along several axes."""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

from odpg_video.avatar.geometry.mesh import build_neighbor_mean_matrix, compute_vertex_normals
from odpg_video.avatar.geometry.rasterizer import interpolate_vertex_attributes, rasterize_mesh
from odpg_video.imaging.filters import fill_nearest

# Each relaxation iteration is a Newton step toward the isosurface, followed by Laplacian smoothing.
RELAXATION_ITERATIONS = 2
MAX_NEWTON_STEP_VOXELS = 0.6
SMOOTHING_VERTEX_WEIGHT = 0.6
SMOOTHING_NEIGHBOR_WEIGHT = 0.4

# For each view: its (horizontal, vertical, depth) axes, the sign of its depth, and its relative texel density.
# The first view is the camera's.
PROJECTION_VIEWS = (
    ((0, 1, 2), 1, 1.0),
    ((0, 1, 2), -1, 0.7),
    ((2, 1, 0), 1, 0.7),
    ((2, 1, 0), -1, 0.7),
    ((0, 2, 1), 1, 0.6),
)
VIEW_SELECTION_BIASES = (0.45, 0, 0, 0, 0)  # added to the facing cosine of each view
GUTTER_TEXELS = 2  # around each view

TexelShader = Callable[[np.ndarray, np.ndarray], np.ndarray]  # (H, W, 3) points and normals to (H, W, channel)


def extract_isosurface(field: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the closed surface of the 3D region `field < 0`: (vertex, 3) grid coordinates and (face, 3) indices."""
    field = np.pad(field, 1, constant_values=np.abs(field).max())
    inside_mask = field < 0
    unit_steps = np.eye(3, dtype=int)
    # Each grid edge that crosses the surface gives one quad, which joins the four cells around the edge.
    quads_by_axis = []
    for axis in range(3):
        crossing_edges = np.argwhere(np.diff(inside_mask, axis=axis))
        u, v = unit_steps[(axis + 1) % 3], unit_steps[(axis + 2) % 3]
        cell_coordinates = crossing_edges[:, None] - [u + v, v, 0 * u, u]
        cells = np.ravel_multi_index(tuple(np.moveaxis(cell_coordinates, -1, 0)), field.shape)
        quads_by_axis.append(np.where(inside_mask[tuple(crossing_edges.T)][:, None], cells, cells[:, ::-1]))
    surface_cells, quads = np.unique(np.concatenate(quads_by_axis), return_inverse=True)
    quads = quads.reshape(-1, 4)
    vertices = np.column_stack(np.unravel_index(surface_cells, field.shape)) + 0.5
    neighbor_mean = build_neighbor_mean_matrix(quads, len(surface_cells))
    gradient_fields = np.gradient(field)
    for _ in range(RELAXATION_ITERATIONS):
        values, *gradient = (ndimage.map_coordinates(grid, vertices.T, order=1) for grid in (field, *gradient_fields))
        newton_steps = (values * np.array(gradient) / (np.square(gradient).sum(0) + 1e-12)).T
        vertices -= newton_steps.clip(-MAX_NEWTON_STEP_VOXELS, MAX_NEWTON_STEP_VOXELS)
        vertices = SMOOTHING_VERTEX_WEIGHT * vertices + SMOOTHING_NEIGHBOR_WEIGHT * (neighbor_mean @ vertices)
    return (vertices - 1).astype(np.float32), quads[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3).astype(np.int32)


def bake_multiview_texture(
    points: np.ndarray, faces: np.ndarray, texels_per_unit: float, shader: TexelShader
) -> tuple[np.ndarray, np.ndarray]:
    """Return an (H, W, channel) texture of `shader` values on the mesh, and its (face, 3, 2) normalized uv.

    Each face is projected along the best-aligned of `PROJECTION_VIEWS`, which limits texture stretching.
    The views that have faces are concatenated horizontally.
    """
    normals = compute_vertex_normals(points, faces)
    facing_cosines = np.stack([-sign * normals[faces, axes[2]].mean(1) for axes, sign, _ in PROJECTION_VIEWS], 1)
    face_views = (facing_cosines + VIEW_SELECTION_BIASES).argmax(1)
    attributes = np.hstack([points, normals])
    uv = np.zeros((*faces.shape, 2), np.float32)
    tiles = []
    total_width = 0
    for view_index in np.unique(face_views):
        axes, sign, relative_density = PROJECTION_VIEWS[view_index]
        view_faces = faces[face_views == view_index]
        density = relative_density * texels_per_unit
        view_points = points[:, axes] * np.array([density, density, sign], np.float32)
        view_points[:, :2] += GUTTER_TEXELS - view_points[view_faces, :2].min((0, 1))
        width, height = view_points[view_faces, :2].max((0, 1)).astype(int) + GUTTER_TEXELS + 1
        pix_to_face = rasterize_mesh(np.ascontiguousarray(view_points), view_faces, width, height).pix_to_face
        maps = interpolate_vertex_attributes(pix_to_face, np.ascontiguousarray(view_points), view_faces, attributes)
        maps = fill_nearest(maps, pix_to_face >= 0) if pix_to_face.max() >= 0 else maps
        tiles.append(shader(maps[..., :3], maps[..., 3:]))
        uv[face_views == view_index] = view_points[view_faces, :2] + (total_width, 0)
        total_width = total_width + width
    max_height = max(map(len, tiles))
    texture = np.hstack([np.pad(tile, ((0, max_height - len(tile)), (0, 0), (0, 0)), "edge") for tile in tiles])
    return texture, uv / np.array([total_width, max_height], np.float32)
