"""Regularization of the parser's hair mask, whose outline is noisy where hair lies on clothing."""

import cv2
import numpy as np
from scipy import ndimage

from odpg_video.avatar.geometry.template_landmarks import CHIN_Y_METERS, NAPE_Y_METERS
from odpg_video.imaging.filters import dilate_mask, erode_mask
from odpg_video.utils.numeric import smoothstep

HANGING_RAMP_Y_METERS = (NAPE_Y_METERS - 0.02, NAPE_Y_METERS + 0.03)
HANGING_SIGMAS_METERS = (0.006, 0.018)  # (x, y); hanging hair is elongated vertically
# The throat, as a half width at each y. Pixels labeled as hair there are a scarf, a collar or the jaw's shadow.
THROAT_Y_METERS = (CHIN_Y_METERS - 0.05, CHIN_Y_METERS - 0.03, CHIN_Y_METERS + 0.04, CHIN_Y_METERS + 0.16)
THROAT_HALF_WIDTHS_METERS = (0, 0.056, 0.054, 0)
OPENING_RADIUS_METERS = 0.006  # of hanging hair; removes thinner connections
MAX_ROOT_Y_METERS = NAPE_Y_METERS - 0.04  # a component that does not reach this height is not attached to the scalp
MAX_ROOT_X_METERS = 0.13


def clean_hair_mask(hair_mask: np.ndarray, template_positions: np.ndarray, pixels_per_meter: float) -> np.ndarray:
    """Return (H, W) `hair_mask` with a smooth outline below the head, clear of the throat and attached to the scalp.

    (H, W, 3) `template_positions` are the positions of the pixels in template space.
    """
    x, y = template_positions[..., 0], template_positions[..., 1]
    hanging_weight = smoothstep(*HANGING_RAMP_Y_METERS, y)
    sigma_x, sigma_y = (sigma * pixels_per_meter for sigma in HANGING_SIGMAS_METERS)
    throat_mask = np.abs(x) < np.interp(y, THROAT_Y_METERS, THROAT_HALF_WIDTHS_METERS)
    coverage = (hair_mask & ~throat_mask).astype(np.float32)
    coverage += hanging_weight * (cv2.GaussianBlur(coverage, (0, 0), sigma_x, sigmaY=sigma_y) - coverage)
    smooth_mask = coverage > 0.5
    radius = OPENING_RADIUS_METERS * pixels_per_meter
    smooth_mask &= (hanging_weight == 0) | dilate_mask(erode_mask(smooth_mask, radius), radius)
    component_map, _ = ndimage.label(smooth_mask)
    root_mask = smooth_mask & (y < MAX_ROOT_Y_METERS) & (np.abs(x) < MAX_ROOT_X_METERS)
    return np.isin(component_map, component_map[root_mask])
