"""Harmonic inpainting for smooth regions, and exemplar-based inpainting that preserves texture."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from odpg_video.imaging.filters import blur_image, fill_nearest

DATA_TERM_WEIGHT = 1000  # of a known cell, relative to the smoothness term between two cells
DEFAULT_ROW_ANISOTROPY = 4  # the hole left by a person is tall and narrow
MAX_ROW_ANISOTROPY = 200
ANISOTROPY_EXPONENT = 5
MIN_KNOWN_CELL_FRACTION = 0.99
GRADIENT_SIGMA_CELLS = 5
GRADIENT_NOISE_GRAY_LEVELS = 2


@dataclass(frozen=True)
class _PatchInpaintingConfig:
    """Parameters of `inpaint_with_patches`. A divisor gives a length in pixels as `patch_side / divisor`."""

    match_side_cells: int = 14  # patches are downsampled to about this size for matching
    min_side_cells: int = 4
    search_radius_patches: int = 2  # vertical
    initial_fill_confidence: float = 0.12
    patched_confidence: float = 0.6
    window_exponent: int = 4
    harmonic_cell_divisor: int = 8
    color_sigma_divisor: int = 3
    contrast_sigma_divisors: tuple[int, int] = (30, 10)
    target_contrast_fraction: float = 0.9  # of the contrast around the hole
    seam_decay_divisor: int = 6
    seam_sigma_divisor: int = 24


_PATCH_INPAINTING = _PatchInpaintingConfig()


def blur_downsampled(values: np.ndarray, sigma: float) -> np.ndarray:
    """Approximate `blur_image` for a large `sigma`, by blurring at the resolution where it is 2 pixels."""
    height, width = values.shape[:2]
    reduced_size = max(round(2 * width / sigma), 2), max(round(2 * height / sigma), 2)
    downsampled = cv2.resize(values.astype(np.float32), reduced_size, interpolation=cv2.INTER_AREA)
    return cv2.resize(blur_image(downsampled, 2), (width, height))


def inpaint_harmonic(
    image: np.ndarray, known_mask: np.ndarray, cell_size: float, row_anisotropy: float | None = None
) -> np.ndarray:
    """Return the (H, W, 3) float32 harmonic interpolation of `image` from `known_mask`, on cells of `cell_size` pixels.

    `row_anisotropy` is the ratio of horizontal to vertical diffusion; a high one continues curbs, walls and horizons.
    By default it is estimated locally, which also continues vertical structures such as curtains and doors.
    """
    height, width = known_mask.shape
    column_count = max(round(width / cell_size), 2)
    row_count = max(round(height / cell_size), 2)
    weights = known_mask.astype(np.float32)[..., None]
    cell_sums = cv2.resize(
        np.dstack([image * weights, weights]), (column_count, row_count), interpolation=cv2.INTER_AREA
    ).reshape(-1, 4)
    x_conductance = np.sqrt(
        np.full((row_count, column_count), row_anisotropy)
        if row_anisotropy
        else _estimate_row_anisotropy(cell_sums.reshape(row_count, column_count, 4))
    )
    x_difference, y_difference = (
        sparse.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(side - 1, side)) for side in (column_count, row_count)
    )
    x_gradient = sparse.kron(sparse.eye_array(row_count), x_difference)
    y_gradient = sparse.kron(y_difference, sparse.eye_array(column_count))
    x_laplacian = x_gradient.T * x_conductance[:, 1:].ravel() @ x_gradient
    y_laplacian = y_gradient.T * (1 / x_conductance[1:]).ravel() @ y_gradient
    system = x_laplacian + y_laplacian
    system += sparse.diags_array(DATA_TERM_WEIGHT * cell_sums[:, 3])
    cell_colors = spsolve(system.tocsc(), DATA_TERM_WEIGHT * cell_sums[:, :3].astype(float), "MMD_AT_PLUS_A")
    return cv2.resize(cell_colors.reshape(row_count, column_count, 3).astype(np.float32), (width, height))


def _estimate_row_anisotropy(cell_sums: np.ndarray) -> np.ndarray:
    """Return the (h, w) ratio of horizontal to vertical diffusion, from the local color gradients.

    `cell_sums` is (h, w, 4): each cell's color premultiplied by its known fraction, and that fraction.
    """
    known_cells = (cell_sums[..., 3] > MIN_KNOWN_CELL_FRACTION).astype(np.float32)
    color = cell_sums[..., :3]
    gradient_weights = (known_cells * np.roll(known_cells, 1, 0) * np.roll(known_cells, 1, 1))[1:, 1:]
    differences = (np.abs(np.diff(color, axis=axis)).sum(-1) for axis in (0, 1))
    common_region = np.s_[1 - len(known_cells) :, 1 - known_cells.shape[1] :]
    y_gradient, x_gradient = (
        blur_image(np.pad(difference[common_region] * gradient_weights, (1, 0)), GRADIENT_SIGMA_CELLS)
        for difference in differences
    )
    noise_floor = GRADIENT_NOISE_GRAY_LEVELS * blur_image(np.pad(gradient_weights, (1, 0)), GRADIENT_SIGMA_CELLS) + 1e-6
    gradient_ratio = (y_gradient + noise_floor) / (x_gradient + noise_floor)
    anisotropy = DEFAULT_ROW_ANISOTROPY * gradient_ratio**ANISOTROPY_EXPONENT
    return anisotropy.clip(1 / MAX_ROW_ANISOTROPY, MAX_ROW_ANISOTROPY)


def inpaint_with_patches(image: np.ndarray, hole_mask: np.ndarray, patch_side: int) -> np.ndarray:
    """Return the (H, W, 3) float32 `image` with `hole_mask` filled by known patches of about `patch_side` pixels.

    The best-matching patches are inserted from the hole's boundary inward. Their low frequencies are then replaced by
    those of a harmonic fill, and the seam at the boundary is blended.
    """
    config = _PATCH_INPAINTING
    if hole_mask.all() or not hole_mask.any():
        return image.copy()
    cell_size = max(round(patch_side / config.match_side_cells), 1)
    side_cells = max(patch_side // cell_size // 2 * 2, config.min_side_cells)
    patch_side = side_cells * cell_size
    height, width = hole_mask.shape
    harmonic_fill = inpaint_harmonic(image, ~hole_mask, patch_side / config.harmonic_cell_divisor)
    initial_fill = np.where(hole_mask[..., None], harmonic_fill, image)

    # Patches are matched on a grid of cells and copied at full resolution.
    padded_image, padded_hole = (
        cv2.copyMakeBorder(array, 0, -height % cell_size, 0, -width % cell_size, cv2.BORDER_REPLICATE)
        for array in (initial_fill, hole_mask.astype(np.float32))
    )
    grid_size = padded_image.shape[1] // cell_size, len(padded_image) // cell_size
    target_cells, hole_fractions = (
        cv2.resize(array, grid_size, interpolation=cv2.INTER_AREA) for array in (padded_image, padded_hole)
    )
    hole_cell_mask = hole_fractions > 0
    source_cells = target_cells.copy()
    hole_overlap = cv2.dilate(hole_cell_mask.astype(np.uint8), np.ones((side_cells, side_cells)), anchor=(0, 0))
    invalid_origin_mask = hole_overlap[: 1 - side_cells, : 1 - side_cells] > 0
    if invalid_origin_mask.all():
        return initial_fill
    confidence = np.where(hole_cell_mask, config.initial_fill_confidence, 1).astype(np.float32)
    cell_distances = cv2.distanceTransform(hole_cell_mask.astype(np.uint8), cv2.DIST_L2, 3)
    origin_rows, origin_columns = (
        sorted({*range(0, length - side_cells, side_cells // 2), length - side_cells}) for length in grid_size[::-1]
    )
    regions = [np.s_[y : y + side_cells, x : x + side_cells] for y in origin_rows for x in origin_columns]
    hole_regions = (region for region in regions if hole_cell_mask[region].any())
    hann_window = np.hanning(patch_side + 2)[1:-1]
    window = (np.outer(hann_window, hann_window)[..., None] ** config.window_exponent).astype(np.float32) + 1e-20
    color_sum = np.float32(1e-25) * padded_image
    weight_sum = np.full((*padded_hole.shape, 1), 1e-25, np.float32)
    for region in sorted(hole_regions, key=lambda region: cell_distances[region].mean()):
        y, x = region[0].start, region[1].start
        match = _find_best_patch(source_cells, invalid_origin_mask, target_cells[region], confidence[region], y)
        patch = source_cells[match[0] : match[0] + side_cells, match[1] : match[1] + side_cells]
        color_offset = np.average((target_cells[region] - patch).reshape(-1, 3), 0, confidence[region].ravel())
        unfilled_mask = confidence[region] < 0.5
        target_cells[region] = np.where(unfilled_mask[..., None], patch + color_offset, target_cells[region])
        confidence[region] = np.maximum(confidence[region], config.patched_confidence)
        target_slices, source_slices = (
            np.s_[row * cell_size : row * cell_size + patch_side, column * cell_size : column * cell_size + patch_side]
            for row, column in ((y, x), match)
        )
        color_sum[target_slices] += window * (padded_image[source_slices] + color_offset)
        weight_sum[target_slices] += window
    inpainted = (color_sum / weight_sum)[:height, :width]
    inpainted += blur_downsampled(initial_fill - inpainted, patch_side / config.color_sigma_divisor)

    # Seams between patches are conspicuous in a defocused background, so limit the contrast to that around the hole.
    for divisor in config.contrast_sigma_divisors:
        sigma = patch_side / divisor
        known_contrast, hole_contrast = (
            _compute_local_contrast(array, mask, sigma, patch_side)
            for array, mask in ((initial_fill, ~hole_mask), (inpainted, hole_mask))
        )
        blur_weight = 1 - np.minimum(config.target_contrast_fraction * known_contrast / hole_contrast, 1) ** 2
        inpainted += blur_weight[..., None] * (blur_image(inpainted, sigma) - inpainted)

    boundary_distance = cv2.distanceTransform(hole_mask.astype(np.uint8), cv2.DIST_L2, 3)[..., None]
    seam_weight = np.exp(-boundary_distance / (patch_side / config.seam_decay_divisor))
    seam_residual = blur_image(fill_nearest(image - inpainted, ~hole_mask), patch_side / config.seam_sigma_divisor)
    inpainted += seam_weight * seam_residual
    return np.where(hole_mask[..., None], inpainted, image)


def _compute_local_contrast(image: np.ndarray, mask: np.ndarray, sigma: float, radius: float) -> np.ndarray:
    """Return the (H, W) mean magnitude of detail finer than `sigma`, over the `mask` pixels within about `radius`."""
    gray = image.mean(-1)
    detail_magnitude = np.abs(gray - blur_image(gray, sigma))
    return (blur_downsampled(detail_magnitude * mask, radius) + 1e-4) / (blur_downsampled(mask, radius) + 1e-4)


def _find_best_patch(
    source: np.ndarray, invalid_origin_mask: np.ndarray, patch: np.ndarray, confidence: np.ndarray, row: int
) -> tuple[int, int]:
    """Return the row and column in `source` with the least `confidence`-weighted squared difference from `patch`.

    Only rows near `row` are searched if any has a valid origin, as curbs, walls and horizons are horizontal.
    """
    side = len(patch)
    search_radius = _PATCH_INPAINTING.search_radius_patches * side
    top, bottom = max(row - search_radius, 0), row + search_radius + 1
    if invalid_origin_mask[top:bottom].all():
        top, bottom = 0, len(invalid_origin_mask)
    cost = cv2.matchTemplate(source[top : bottom + side - 1], patch, cv2.TM_SQDIFF, mask=confidence)
    y, x = np.unravel_index(np.where(invalid_origin_mask[top:bottom], np.inf, cost).argmin(), cost.shape)
    return top + int(y), int(x)
