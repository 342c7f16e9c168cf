"""The lining that is visible between the front panels of an open jacket, which the segmenter labels as front."""

import cv2
import numpy as np
from scipy import ndimage

from odpg_video.imaging.filters import blur_image, erode_mask

# Lengths are fractions of the square root of the garment's area.
SHELL_OFFSET_RANGE = 0.16, 0.34  # from the center of the neckline, of the columns that sample the shell's colors
MIN_OPENING_WIDTH = 0.03  # wider than a zipper
MIN_OPENING_LENGTH = 0.12  # below the neckline
PROBABILITY_SIGMA = 0.008
EDGE_SIGMA = 0.04
HISTOGRAM_BIN_COUNT = 32  # per CIELAB channel
HISTOGRAM_SIGMA_BINS = 1.5, 0.6, 0.6  # Shading varies the lightness more than the chroma.
MIN_LINING_PROBABILITY = 0.7


def find_lining(image: np.ndarray, silhouette: np.ndarray, neck_mask: np.ndarray) -> np.ndarray:
    """Return the (H, W) float32 alpha of the strip that continues the nonempty `neck_mask` downward, unlike the shell.

    It is empty for a closed jacket, and for one whose lining has the shell's color.
    """
    size = np.sqrt(silhouette.sum())
    neck_rows, neck_columns = np.nonzero(neck_mask)
    rows, columns = np.ogrid[: len(image), : image.shape[1]]
    start_row = int(np.median(neck_rows))  # The rows above show the collar or hood, in the shell's cloth.
    offsets = np.abs(columns - neck_columns.mean()) / size
    is_below = silhouette & (rows >= start_row)
    shell_mask = is_below & ~neck_mask & (offsets > SHELL_OFFSET_RANGE[0]) & (offsets < SHELL_OFFSET_RANGE[1])
    probability = _compute_color_probability(image, is_below & (offsets < MIN_OPENING_WIDTH), shell_mask)
    is_lining = blur_image(np.maximum(probability, neck_mask), PROBABILITY_SIGMA * size) > MIN_LINING_PROBABILITY
    is_lining = ndimage.binary_fill_holes(is_lining & is_below & (offsets < np.ptp(neck_columns) / 2 / size))
    radius = MIN_OPENING_WIDTH * size / 2
    core_mask = ndimage.binary_propagation(neck_mask & is_lining, mask=erode_mask(is_lining, radius)) & is_below
    strip_rows = np.flatnonzero(core_mask.any(1))
    if not len(strip_rows) or strip_rows[-1] < neck_rows.max() + MIN_OPENING_LENGTH * size:
        return np.zeros(silhouette.shape, np.float32)

    left_edge, right_edge = (
        ndimage.gaussian_filter1d(edge.astype(float), EDGE_SIGMA * size, mode="nearest")
        for edge in (
            core_mask[strip_rows].argmax(1) - radius,
            image.shape[1] - core_mask[strip_rows, ::-1].argmax(1) + radius,
        )
    )
    edge_rows = np.linspace(strip_rows[0], strip_rows[-1] + 2 * radius, len(strip_rows))
    polygon = np.r_[np.c_[left_edge, edge_rows], np.c_[right_edge, edge_rows][::-1]].round().astype(np.int32)
    return blur_image(cv2.fillPoly(np.zeros(silhouette.shape, np.uint8), [polygon], [1]), 1)


def _compute_color_probability(image: np.ndarray, positive_mask: np.ndarray, negative_mask: np.ndarray) -> np.ndarray:
    """Return the (H, W) probability that each pixel's color is from `positive_mask` and not from `negative_mask`."""
    shape = (HISTOGRAM_BIN_COUNT,) * 3
    channel_bins = cv2.cvtColor(image, cv2.COLOR_RGB2LAB) // (256 // HISTOGRAM_BIN_COUNT)
    bins = channel_bins @ np.array([HISTOGRAM_BIN_COUNT**2, HISTOGRAM_BIN_COUNT, 1])
    positive, negative = (
        ndimage.gaussian_filter(
            np.bincount(bins[mask], minlength=np.prod(shape)).reshape(shape) / max(mask.sum(), 1), HISTOGRAM_SIGMA_BINS
        ).ravel()
        for mask in (positive_mask, negative_mask)
    )
    # A color that neither sample has is as likely a shaded lining as a detail of the shell.
    prior = 1 / np.prod(shape)
    return ((positive + prior) / (positive + negative + 2 * prior))[bins]
