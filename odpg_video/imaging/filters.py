"""Blurring, sampling, mask morphology, and extrapolation of images into unknown regions."""

import cv2
import numpy as np
from scipy import ndimage

MIN_SIGMA_PIXELS = 0.1

MIN_GRID_SIDE_CELLS = 4
SCALE_WEIGHT_DECAY = 0.05  # the weight of each extrapolation scale, relative to the next finer one

# Mirror axes as chart u: the front center, the two limits of a frontal view, and the sides.
MIRROR_AXES_TURNS = (0.5, 0.32, 0.68, 0.25)
SHIFT_WIDTH_DIVISORS = (12, 5, 3, 2)
MIN_SOURCE_ROW_FILLED_FRACTION = 0.6
SOURCE_BAND_HEIGHT_CELLS = 5

HISTOGRAM_BINS_PER_CHANNEL = 12
HISTOGRAM_SIGMA_BINS = 0.6

# Gaussian sigmas of the extrapolation scales, finest first: (vertical, horizontal), both in cells.
LOCAL_SIGMAS_CELLS = ((0.6, 0.6), (0.6, 2), (0.6, 6))
# The coarser scales: (vertical sigma in cells, grid width over horizontal sigma).
ROW_WIDE_SIGMAS = ((0.8, 3), (3, 4), (10, 3))


def blur_image(image: np.ndarray, sigma: float) -> np.ndarray:
    """Return `image` as float32, blurred with a Gaussian of `sigma` pixels."""
    return cv2.GaussianBlur(image.astype(np.float32, copy=False), (0, 0), max(sigma, MIN_SIGMA_PIXELS))


def blur_masked(values: np.ndarray, mask: np.ndarray, sigma: float) -> np.ndarray:
    """Return the Gaussian-weighted mean of (H, W) or (H, W, C) `values` over the pixels of the (H, W) `mask`."""
    weights = mask.reshape(mask.shape + (1,) * (values.ndim - 2))
    weighted_sum = blur_image(values * weights, sigma).reshape(values.shape)
    return weighted_sum / (blur_image(mask, sigma).reshape(weights.shape) + 1e-6)


def sample_image(
    image: np.ndarray,
    coordinates: np.ndarray,
    interpolation: int = cv2.INTER_LINEAR,
    border_mode: int = cv2.BORDER_CONSTANT,
) -> np.ndarray:
    """Return the values of `image` at (H, W, 2) float32 `coordinates`, ordered as column and row."""
    return cv2.remap(image, coordinates, None, interpolation, borderMode=border_mode)  # type: ignore[call-overload]


def dilate_mask(mask: np.ndarray, radius: float) -> np.ndarray:
    """Dilate `mask` by `radius` pixels."""
    return cv2.distanceTransform((~mask).astype(np.uint8), cv2.DIST_L2, 3) <= radius


def erode_mask(mask: np.ndarray, radius: float) -> np.ndarray:
    """Erode `mask` by `radius` pixels."""
    return ~dilate_mask(~mask, radius)


def compute_component_areas(mask: np.ndarray, *, connect_diagonals: bool = False) -> np.ndarray:
    """Return the (H, W) area in pixels of the connected component of each pixel of `mask`, and 0 outside `mask`."""
    component_map, _ = ndimage.label(mask, np.ones((3, 3)) if connect_diagonals else None)
    return np.bincount(component_map.ravel())[component_map] * mask


def fill_nearest(values: np.ndarray, known_mask: np.ndarray) -> np.ndarray:
    """Return (H, W, ...) `values` with each pixel outside `known_mask` copied from the nearest pixel inside it."""
    _, nearest_labels = cv2.distanceTransformWithLabels(
        (~known_mask).astype(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
    )
    return values[known_mask][nearest_labels - 1]


def fill_reflected(image: np.ndarray, known_mask: np.ndarray) -> np.ndarray:
    """Fill `image` outside `known_mask` by reflection at the mask's boundary, which avoids `fill_nearest`'s streaks."""
    coordinates = np.dstack(np.meshgrid(*(np.arange(side, dtype=np.float32) for side in known_mask.shape[::-1])))
    nearest_coordinates = fill_nearest(coordinates, known_mask)
    reflected_coordinates = 2 * nearest_coordinates - coordinates
    return sample_image(fill_nearest(image, known_mask), reflected_coordinates, cv2.INTER_NEAREST, cv2.BORDER_REFLECT)


def extrapolate_values(values: np.ndarray, known_mask: np.ndarray, cell_size: float) -> np.ndarray:
    """Return (H, W, C) `values` smoothed over `cell_size` pixels and extrapolated outside `known_mask`.

    Extrapolation along rows has priority, as hems are horizontal in a chart. Rows are periodic.
    """
    height, width = known_mask.shape
    grid_size = max(round(width / cell_size), MIN_GRID_SIDE_CELLS), max(round(height / cell_size), MIN_GRID_SIDE_CELLS)
    weights = known_mask.astype(np.float32)[..., None]
    # Normalized convolution: the last channel holds the weights.
    cell_sums = cv2.resize(np.concatenate([values * weights, weights], -1), grid_size, interpolation=cv2.INTER_AREA)
    total = np.zeros(cell_sums.shape)
    scale_weight = 1.0
    row_wide_sigmas = [(sigma_y, grid_size[0] / width_divisor) for sigma_y, width_divisor in ROW_WIDE_SIGMAS]
    for sigma_y, sigma_x in (*LOCAL_SIGMAS_CELLS, *row_wide_sigmas):
        total += scale_weight * ndimage.gaussian_filter(
            cell_sums, (sigma_y, sigma_x, 0), mode=("nearest", "wrap", "nearest")
        )
        scale_weight *= SCALE_WEIGHT_DECAY
    supported_mask = total[..., -1] > 1e-12
    smoothed = fill_nearest(total[..., :-1] / np.maximum(total[..., -1:], 1e-12), supported_mask).astype(np.float32)
    return cv2.resize(smoothed, (width, height)).reshape(height, width, -1)


def extrapolate_texture(color: np.ndarray, known_mask: np.ndarray, cell_size: float) -> np.ndarray:
    """Fill a chart's (H, W, C) `color` outside `known_mask`.

    Frequencies coarser than `cell_size` pixels are extrapolated, and finer detail is copied from other columns.
    """
    base = extrapolate_values(color, known_mask, cell_size)
    detail = (color - base) * known_mask[..., None]
    filled_mask = known_mask.copy()
    width = known_mask.shape[1]
    columns = np.arange(width)
    column_maps = [(round(2 * axis * width) - 1 - columns) % width for axis in MIRROR_AXES_TURNS]
    column_maps += [np.roll(columns, sign * width // divisor) for divisor in SHIFT_WIDTH_DIVISORS for sign in (1, -1)]
    for column_map in column_maps:
        target_rows, target_columns = np.nonzero(filled_mask[:, column_map] & ~filled_mask)
        detail[target_rows, target_columns] = detail[target_rows, column_map[target_columns]]
        filled_mask[target_rows, target_columns] = True
    # The remaining pixels are filled by mirrored repetition of a band of the nearest filled rows.
    filled_rows = np.flatnonzero(filled_mask.mean(1) > MIN_SOURCE_ROW_FILLED_FRACTION)
    if len(filled_rows):
        rows = np.arange(len(filled_mask))
        nearest_indices = np.abs(rows[:, None] - filled_rows).argmin(1)
        row_offsets = filled_rows[nearest_indices] - rows
        band_height = max(round(SOURCE_BAND_HEIGHT_CELLS * cell_size), 1)
        triangle_wave = np.abs(np.abs(row_offsets) % (2 * band_height) - band_height)
        inward_offsets = np.sign(row_offsets) * (cell_size + band_height - triangle_wave)
        source_rows = filled_rows[np.clip(nearest_indices + inward_offsets.astype(int), 0, len(filled_rows) - 1)]
        detail = np.where(filled_mask[..., None], detail, detail[source_rows])
    return base + detail


def find_color_outliers(
    color: np.ndarray, query_mask: np.ndarray, reference_mask: np.ndarray, max_frequency_ratio: float
) -> np.ndarray:
    """Return the (H, W) mask of the `query_mask` pixels whose `color`, (H, W, 3) in [0, 1], is an outlier.

    A color is an outlier if its frequency in `reference_mask` is under `max_frequency_ratio` times that in the query.
    """
    histogram_shape = (HISTOGRAM_BINS_PER_CHANNEL,) * 3
    query_bins, reference_bins = (
        np.ravel_multi_index(tuple((color[mask] * histogram_shape).astype(int).T), histogram_shape, mode="clip")
        for mask in (query_mask, reference_mask)
    )
    query_frequencies, reference_frequencies = (
        ndimage.gaussian_filter(
            np.bincount(bins, minlength=HISTOGRAM_BINS_PER_CHANNEL**3).reshape(histogram_shape) / max(len(bins), 1),
            HISTOGRAM_SIGMA_BINS,
        ).ravel()
        for bins in (query_bins, reference_bins)
    )
    outlier_mask = np.zeros_like(query_mask)
    outlier_mask[query_mask] = (reference_frequencies < max_frequency_ratio * query_frequencies)[query_bins]
    return outlier_mask
