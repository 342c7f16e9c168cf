"""The waistband of a lower garment. Above its front edge, an image may show the inside of the back."""

import cv2
import numpy as np
from scipy import ndimage

from odpg_video.avatar.garments.sewing.cut import ProductImage
from odpg_video.avatar.garments.sewing.outline import SAMPLE_COUNT, Edge, find_edge
from odpg_video.avatar.garments.sewing.rings import Sections
from odpg_video.imaging.filters import sample_image
from odpg_video.utils.numeric import smoothstep

WAISTBAND_HEIGHT_METERS = 0.035
EASE_RAMP_METERS = (0.02, 0.08)  # below the top edge
EDGE_INSET_METERS = 0.002
LINING_DEPTHS_METERS = np.linspace(0.008, 0.1, 24)
END_SAMPLE_COUNT = 6  # at each end of the waist, where the front is never lower than the back
MIN_LINING_LAB_DISTANCE = 28
LINING_WINDOW_SAMPLES = 9
MIN_LINING_WIDTH_FRACTION = 0.35  # of the waist; a buckle or a button is narrower
SAG_SIGMA_SAMPLES = 3


def fit_waistband(perimeters: np.ndarray, sections: Sections, ys: np.ndarray) -> np.ndarray:
    """Return the (row,) `perimeters` of the rings at `ys`, with the first ones lying on the body whatever the cut."""
    body_perimeters = sections.measure_perimeters(ys)
    return body_perimeters + smoothstep(*EASE_RAMP_METERS, ys - ys[0]) * (perimeters - body_perimeters)


def find_waist_edge(product: ProductImage, scale: float) -> np.ndarray:
    """Return the (sample, 2) pixels of the front's top edge. `scale` is in meters per pixel."""
    start, end = product.get_points("waist")
    edge = find_edge(product.masks.silhouette, start, end, (0, -1))
    # Where the back rises above the corners, the front sags below them.
    offsets = np.minimum(edge.offsets - _measure_lining_depths(product, edge, scale), -edge.offsets / 2)
    return edge._replace(offsets=np.minimum(offsets, edge.offsets) - EDGE_INSET_METERS / scale).points


def _measure_lining_depths(product: ProductImage, edge: Edge, scale: float) -> np.ndarray:
    """Return the (sample,) pixels below `edge` whose color contrasts with both ends of the waistband."""
    depths = LINING_DEPTHS_METERS / scale
    coordinates = (edge.points - depths[:, None, None] * edge.normal).astype(np.float32)
    lab = cv2.cvtColor(sample_image(product.garment.image, coordinates) / np.float32(255), cv2.COLOR_RGB2Lab)
    end_colors = np.median(np.hstack([lab[:, 1:END_SAMPLE_COUNT], lab[:, -END_SAMPLE_COUNT:-1]]), 1, keepdims=True)
    contrast_mask = ndimage.median_filter(np.linalg.norm(lab - end_colors, axis=-1), 3) > MIN_LINING_LAB_DISTANCE
    row_counts = ndimage.median_filter(contrast_mask.cumprod(0).sum(0), LINING_WINDOW_SAMPLES)
    # A contrast that does not end is a pattern or a panel.
    if (row_counts > 0).mean() < MIN_LINING_WIDTH_FRACTION or row_counts.max() == len(depths):
        return np.zeros(SAMPLE_COUNT)
    lining_depths = ndimage.maximum_filter1d(np.r_[0, depths[1:]][row_counts], 2 * LINING_WINDOW_SAMPLES + 1)
    return ndimage.gaussian_filter1d(lining_depths, SAG_SIGMA_SAMPLES)
