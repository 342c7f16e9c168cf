"""A scanline z-buffer rasterizer. The center of pixel (row, column) is the point (column + 0.5, row + 0.5)."""

import math
from typing import NamedTuple

import numpy as np

from odpg_video.utils.jit import compile_inline, compile_kernel

FAR_DEPTH = np.float32(1e9)
TEXEL_FIXED_POINT_SCALE = 4096  # the texel value of white; removing the lighting from a shaded color can exceed it

# A z-buffer key is an int64 with the fixed-point depth in its high 32 bits and the face index in its low 32 bits.
_DEPTH_BIT_MASK = -(2**32)
_EMPTY_KEY = 2**63 - 1
_MAX_FIXED_POINT_DEPTH = 2.0**61
_MAX_FIXED_POINT_STEP = 2.0**62

# Rows are rasterized in bands, because the z-buffer of a whole image does not fit in the CPU cache.
_BAND_PIXELS = 32_000
_MIN_BAND_ROWS = 16
_FACE_OVERLAP_PIXELS = 1e-6  # prevents cracks between adjacent faces due to rounding
_LAST_ROW_MARGIN_TEXELS = 1.001  # keeps the lower two bilinear taps inside the tile
# The alpha test uses a 2x2 ordered dither, with thresholds of 1, 2, 3 and 4 times this step.
_DITHER_STEP = 0.2
_DITHER_DOUBLE_STEP = 0.4


class TextureAtlas(NamedTuple):
    """The textures (tiles) of an avatar, flattened in row-major order and concatenated."""

    texels: np.ndarray  # (texel, 4) uint16 RGBA, scaled by `TEXEL_FIXED_POINT_SCALE`
    texel_attributes: np.ndarray  # (texel, 2) uint8: the `SemanticLabel`, and 255 if observed in a source image
    face_tiles: np.ndarray  # (face, 3) int32: the first texel index, width and height of the face's tile
    uv: np.ndarray  # (face, 3, 2) float32, in texels
    needs_alpha_test: np.ndarray  # (face,) bool, whether a cloth or hair boundary may cross the face


_EMPTY_ATLAS = TextureAtlas(
    np.zeros((0, 4), np.uint16),
    np.zeros((0, 2), np.uint8),
    np.zeros((0, 3), np.int32),
    np.zeros((0, 3, 2), np.float32),
    np.zeros(0, bool),
)


@compile_inline
def compute_barycentric(
    points: np.ndarray, faces: np.ndarray, face: int, x: float, y: float
) -> tuple[float, float, float]:
    """Return the barycentric coordinates of the screen point (`x`, `y`) in the triangle `faces[face]`."""
    a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
    bx, by = points[b, 0] - points[a, 0], points[b, 1] - points[a, 1]
    cx, cy = points[c, 0] - points[a, 0], points[c, 1] - points[a, 1]
    x, y = x - points[a, 0], y - points[a, 1]
    inverse_determinant = 1 / (bx * cy - cx * by)
    b_weight = (x * cy - cx * y) * inverse_determinant
    c_weight = (bx * y - x * by) * inverse_determinant
    return 1 - b_weight - c_weight, b_weight, c_weight


@compile_inline
def interpolate_attribute(
    attributes: np.ndarray, faces: np.ndarray, face: int, weights: tuple[float, float, float], channel: int
) -> float:
    """Return one `channel` of (vertex, channel) `attributes` at the barycentric `weights` in `face`."""
    a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
    return (
        weights[0] * attributes[a, channel] + weights[1] * attributes[b, channel] + weights[2] * attributes[c, channel]
    )


@compile_inline
def compute_bilinear_footprint(
    face_tiles: np.ndarray, uv: np.ndarray, face: int, weights: tuple[float, float, float]
) -> tuple[int, int, int, int, float, float]:
    """Return the four texel indices around the barycentric `weights` in `face`, then the fractions in u and v.

    The indices are top left, top right, bottom left and bottom right. u wraps around and v is clamped.
    """
    first_texel, width, height = face_tiles[face, 0], face_tiles[face, 1], face_tiles[face, 2]
    u = weights[0] * uv[face, 0, 0] + weights[1] * uv[face, 1, 0] + weights[2] * uv[face, 2, 0] - 0.5
    v = weights[0] * uv[face, 0, 1] + weights[1] * uv[face, 1, 1] + weights[2] * uv[face, 2, 1] - 0.5
    u = u + width if u < 0 else u - width if u >= width else u
    v = min(max(v, 0.0), height - _LAST_ROW_MARGIN_TEXELS)
    column, row = min(max(int(u), 0), width - 1), int(v)
    top_left = first_texel + row * width + column
    top_right = top_left + 1 if column + 1 < width else top_left + 1 - width
    return top_left, top_right, top_left + width, top_right + width, u - column, v - row


@compile_inline
def sample_bilinear(texels: np.ndarray, footprint: tuple[int, int, int, int, float, float], channel: int) -> np.float32:
    """Return one `channel` of `texels`, with white at 1, for a `footprint` from `compute_bilinear_footprint`."""
    top_left = np.float32(texels[footprint[0], channel])
    top_right = np.float32(texels[footprint[1], channel])
    bottom_left = np.float32(texels[footprint[2], channel])
    bottom_right = np.float32(texels[footprint[3], channel])
    top = top_left + (top_right - top_left) * footprint[4]
    bottom = bottom_left + (bottom_right - bottom_left) * footprint[4]
    return (top + (bottom - top) * footprint[5]) * np.float32(1 / TEXEL_FIXED_POINT_SCALE)


class Fragments(NamedTuple):
    """The nearest face and its depth at each pixel."""

    pix_to_face: np.ndarray  # (H, W) int32 face index, or -1 where there is no face
    depth: np.ndarray  # (H, W) float32, subsampled by `depth_step`; `FAR_DEPTH` where there is no face


def rasterize_mesh(
    points: np.ndarray,
    faces: np.ndarray,
    width: int,
    height: int,
    atlas: TextureAtlas | None = None,
    depth_step: int = 1,
) -> Fragments:
    """Rasterize (face, 3) `faces` of (vertex, 3) screen-space `points`.

    With an `atlas`, texel alpha determines how many pixels of each 2x2 block are covered.
    Depth is stored for the center pixel of each block of `depth_step` x `depth_step` pixels.
    """
    points = np.ascontiguousarray(points, np.float32)
    faces = np.ascontiguousarray(faces, np.int32)
    pix_to_face = np.empty((height, width), np.int32)
    depth = np.empty(pix_to_face[depth_step // 2 :: depth_step, depth_step // 2 :: depth_step].shape, np.float32)
    band_keys = np.empty((max(_BAND_PIXELS // max(width, 1), _MIN_BAND_ROWS), width), np.int64)
    depth_scale = _MAX_FIXED_POINT_DEPTH / float(np.abs(points[:, 2]).max(initial=1e-6))
    corner_y = points[:, 1].take(faces.T)
    min_y, max_y = corner_y.min(0), corner_y.max(0)
    atlas = atlas or _EMPTY_ATLAS._replace(needs_alpha_test=np.zeros(len(faces), bool))
    _rasterize_scanlines(
        points, faces.view(np.uint32), min_y, max_y, depth_scale, atlas, band_keys, pix_to_face, depth, depth_step
    )
    return Fragments(pix_to_face, depth)


@compile_kernel
def _rasterize_scanlines(
    points: np.ndarray,
    faces: np.ndarray,
    face_min_y: np.ndarray,
    face_max_y: np.ndarray,
    depth_scale: float,
    atlas: TextureAtlas,
    band_keys: np.ndarray,
    pix_to_face: np.ndarray,
    depth: np.ndarray,
    depth_step: int,
) -> None:
    """Fill `pix_to_face` and `depth`, using (band row, W) `band_keys` as the z-buffer of one band at a time.

    A key packs the depth times `depth_scale` with the face index, so the depth test is a branchless `min`.
    """
    texels, _, face_tiles, uv, alpha_test_mask = atlas
    height, width = pix_to_face.shape
    for band_start in range(0, height, len(band_keys)):
        band_stop = min(band_start + len(band_keys), height)
        band_keys[:] = _EMPTY_KEY
        for face in range(len(faces)):
            if (face_min_y[face] > band_stop) | (face_max_y[face] < band_start):
                continue
            a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
            # Sort the corners by y.
            a, b = (a, b) if points[a, 1] <= points[b, 1] else (b, a)
            b, c = (b, c) if points[b, 1] <= points[c, 1] else (c, b)
            a, b = (a, b) if points[a, 1] <= points[b, 1] else (b, a)
            ax, ay, az = np.float64(points[a, 0]), np.float64(points[a, 1]), np.float64(points[a, 2])
            bx, by, bz = points[b, 0] - ax, points[b, 1] - ay, (points[b, 2] - az) * depth_scale
            cx, cy, cz = points[c, 0] - ax, points[c, 1] - ay, (points[c, 2] - az) * depth_scale
            determinant = bx * cy - cx * by
            if not abs(determinant) > 1e-6:
                continue
            ax, ay, az = ax - 0.5, ay - 0.5, az * depth_scale
            dz_dx = (bz * cy - cz * by) / determinant
            dz_dy = (cz * bx - bz * cx) / determinant
            # dx/dy along each edge.
            ac_slope = cx / cy
            ab_slope = bx / max(by, 1e-12)
            bc_slope = (cx - bx) / max(cy - by, 1e-12)
            z_step = int(min(max(dz_dx, -_MAX_FIXED_POINT_STEP), _MAX_FIXED_POINT_STEP))
            needs_alpha_test = alpha_test_mask[face]
            for row in range(max(math.ceil(ay), band_start), min(math.ceil(ay + cy), band_stop)):
                y = row - ay
                band_row = np.uint64(row - band_start)
                long_edge_x = y * ac_slope
                short_edge_x = bx + (y - by) * (ab_slope if y < by else bc_slope)
                column = max(math.ceil(ax + min(long_edge_x, short_edge_x) - _FACE_OVERLAP_PIXELS), 0)
                stop_column = min(math.ceil(ax + max(long_edge_x, short_edge_x) + _FACE_OVERLAP_PIXELS), width)
                z = int(az + (column - ax) * dz_dx + y * dz_dy)
                while column < stop_column:
                    key = z & _DEPTH_BIT_MASK | face
                    stored_key = band_keys[band_row, np.uint64(column)]
                    if needs_alpha_test and key < stored_key:
                        weights = compute_barycentric(points, faces, face, column + 0.5, row + 0.5)
                        alpha = sample_bilinear(texels, compute_bilinear_footprint(face_tiles, uv, face, weights), 3)
                        if alpha < _DITHER_STEP + _DITHER_DOUBLE_STEP * ((row ^ column) & 1) + _DITHER_STEP * (row & 1):
                            key = stored_key
                    band_keys[band_row, np.uint64(column)] = min(key, stored_key)
                    column = column + 1
                    z = z + z_step
        for row in range(band_start, band_stop):
            band_row = np.uint64(row - band_start)
            for column in range(width):
                pix_to_face[row, column] = np.int32(band_keys[band_row, column])
            if row % depth_step == depth_step // 2:
                for column in range(depth.shape[1]):
                    key = band_keys[band_row, column * depth_step + depth_step // 2]
                    depth[row // depth_step, column] = (
                        FAR_DEPTH if key == _EMPTY_KEY else (key & _DEPTH_BIT_MASK) / depth_scale
                    )


@compile_kernel
def interpolate_vertex_attributes(
    pix_to_face: np.ndarray, points: np.ndarray, faces: np.ndarray, attributes: np.ndarray
) -> np.ndarray:
    """Return (vertex, channel) `attributes` interpolated to (H, W, channel); 0 where `pix_to_face` is -1."""
    attribute_maps = np.zeros((pix_to_face.shape[0], pix_to_face.shape[1], attributes.shape[1]), np.float32)
    for row in range(pix_to_face.shape[0]):
        for column in range(pix_to_face.shape[1]):
            face = pix_to_face[row, column]
            if face >= 0:
                weights = compute_barycentric(points, faces, face, column + 0.5, row + 0.5)
                for channel in range(attributes.shape[1]):
                    attribute_maps[row, column, channel] = interpolate_attribute(
                        attributes, faces, face, weights, channel
                    )
    return attribute_maps
