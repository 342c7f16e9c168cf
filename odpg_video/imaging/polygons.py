"""Rasterization of polygons."""

from collections.abc import Sequence

import cv2
import numpy as np

SUBPIXEL_BIT_COUNT = 4


def rasterize_polygons(
    polygons: Sequence[Sequence[tuple[float, float]]], transform: np.ndarray, shape: tuple[int, ...]
) -> np.ndarray:
    """Return the (H, W) mask of `polygons` after the (2, 3) affine `transform`, by the even-odd rule."""
    contours = [
        np.rint((np.array(polygon) @ transform[:, :2].T + transform[:, 2]) * 2**SUBPIXEL_BIT_COUNT).astype(np.int32)
        for polygon in polygons
    ]
    return cv2.fillPoly(np.zeros(shape[:2], np.uint8), contours, [1], shift=SUBPIXEL_BIT_COUNT) > 0
