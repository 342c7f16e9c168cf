"""Removal of the parts of a hanger that the segmenter includes in an upright garment's silhouette."""

import numpy as np
from scipy import ndimage

# Fractions of the square root of the garment's area.
MAX_BACK_COLLAR_HEIGHT_FRACTION = 0.05  # above the ends of the front's neckline
MAX_CLIP_WIDTH_FRACTION = 0.14
MIN_CLIP_HEIGHT_FRACTION = 0.015
WAISTBAND_HEIGHT_FRACTION = 0.25  # below the top of the silhouette


def find_hanger_neck(interior_alpha: np.ndarray, neckline: np.ndarray, garment_area: float) -> np.ndarray:
    """Return the part of (H, W) `interior_alpha` above the ends of (point, 2) `neckline`, if too tall for a collar."""
    (left_x, left_y), (right_x, right_y) = neckline[[0, -1]]
    chord_rows = np.interp(np.arange(interior_alpha.shape[1]), (left_x, right_x), (left_y, right_y))
    heights = chord_rows - np.arange(len(interior_alpha))[:, None]
    is_hanger = (heights * (interior_alpha > 0.5)).max() > MAX_BACK_COLLAR_HEIGHT_FRACTION * np.sqrt(garment_area)
    return (interior_alpha > 0) & (heights > 0) & is_hanger


def find_hanger_clips(silhouette: np.ndarray) -> np.ndarray:
    """Return the (H, W) mask of the narrow protrusions above the waistband of a lower garment's `silhouette`."""
    size = np.sqrt(silhouette.sum())
    top_rows = np.where(silhouette.any(0), silhouette.argmax(0), len(silhouette))
    waistband_rows = ndimage.grey_closing(top_rows, max(round(MAX_CLIP_WIDTH_FRACTION * size), 1))
    is_waistband = waistband_rows < top_rows.min() + WAISTBAND_HEIGHT_FRACTION * size
    is_protruding = is_waistband & (waistband_rows > top_rows)
    is_clip = ndimage.binary_propagation(
        is_protruding & (waistband_rows - top_rows > MIN_CLIP_HEIGHT_FRACTION * size), mask=is_protruding
    )
    is_clip = ndimage.binary_dilation(is_clip)
    return is_clip & is_waistband & (np.arange(len(silhouette))[:, None] < waistband_rows)
