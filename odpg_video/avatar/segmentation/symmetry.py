"""The mirror symmetry of a garment's silhouette."""

from itertools import product

import cv2
import numpy as np
from scipy import ndimage

MASK_SIDE_PIXELS = 160  # the longer side of the downsampled mask
CANVAS_SIDE_PIXELS = 200
CANDIDATE_TILTS_DEGREES = range(-14, 15, 2)
CANDIDATE_SHIFTS_PIXELS = range(-5, 6)  # of the axis from the centroid, in the downsampled mask
TILT_PENALTY_PER_DEGREE = 0.004  # as a fraction of the mask's area


def find_symmetry_axis(mask: np.ndarray) -> tuple[float, tuple[float, float]]:
    """Return the rotation in degrees that makes the (H, W) `mask` upright, and an (x, y) point on its symmetry axis."""
    scale = MASK_SIDE_PIXELS / max(mask.shape)
    small_mask = cv2.resize(mask.astype(np.float32), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    y, x = ndimage.center_of_mass(small_mask)

    def compute_asymmetry(tilt_degrees: float, shift: float) -> float:
        matrix = cv2.getRotationMatrix2D((x + shift, y), tilt_degrees, 1)
        matrix[:, 2] += (CANVAS_SIDE_PIXELS - 1) / 2 - x - shift, CANVAS_SIDE_PIXELS / 2 - y
        rotated_mask = cv2.warpAffine(small_mask, matrix, (CANVAS_SIDE_PIXELS, CANVAS_SIDE_PIXELS))
        mismatch_fraction = np.abs(rotated_mask - rotated_mask[:, ::-1]).sum() / small_mask.sum()
        return float(mismatch_fraction) + TILT_PENALTY_PER_DEGREE * abs(tilt_degrees)

    candidates = product(CANDIDATE_TILTS_DEGREES, CANDIDATE_SHIFTS_PIXELS)
    tilt_degrees, shift = min(candidates, key=lambda candidate: compute_asymmetry(*candidate))
    return tilt_degrees, ((x + shift + 0.5) / scale, (y + 0.5) / scale)
