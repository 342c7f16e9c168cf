"""Flow-warp error: the difference between consecutive frames after motion compensation."""

from collections.abc import Iterable
from itertools import pairwise

import cv2
import numpy as np

from odpg_video.media.optical_flow import warp_backward

# Forward-backward consistency: the squared round-trip error may be this fraction of the squared flow magnitudes,
# plus a constant.
_CONSISTENCY_RELATIVE_TOLERANCE = 0.01
_CONSISTENCY_TOLERANCE_SQUARE_PIXELS = 0.5


def compute_flow_warp_error(image_pairs: Iterable[tuple[np.ndarray, np.ndarray]]) -> float | None:
    """Return the mean squared error, in [0, 1], over pixels that are visible in two consecutive frames.

    Each of `image_pairs` is the image to score and the guide on which the flow is estimated, both (H, W, 3) uint8.
    Returns None if there are no such pixels, as for a single frame.
    """
    flow_estimator = cv2.DISOpticalFlow.create(cv2.DISOpticalFlow_PRESET_MEDIUM)
    flow_estimator.setFinestScale(0)
    errors = []
    for (image, guide), (next_image, next_guide) in pairwise(image_pairs):
        gray_guides = [cv2.cvtColor(rgb_guide, cv2.COLOR_RGB2GRAY) for rgb_guide in (guide, next_guide)]
        forward_flow, backward_flow = (
            flow_estimator.calc(*pair, None)  # type: ignore[call-overload]
            for pair in (gray_guides, gray_guides[::-1])
        )
        if (visible_mask := _compute_non_occluded_mask(forward_flow, backward_flow)).any():
            difference = (image - warp_backward(next_image.astype(np.float32), forward_flow)) / 255
            errors.append(np.square(difference[visible_mask]).mean())
    return float(np.mean(errors)) if errors else None


def _compute_non_occluded_mask(forward_flow: np.ndarray, backward_flow: np.ndarray) -> np.ndarray:
    """Return (H, W) bool: where the (H, W, 2) `forward_flow` stays in the frame and `backward_flow` reverses it."""
    return_flow = warp_backward(backward_flow, forward_flow)
    squared_round_trip, squared_forward, squared_return = (
        np.square(flow).sum(2) for flow in (forward_flow + return_flow, forward_flow, return_flow)
    )
    shape = squared_round_trip.shape
    destinations = np.indices(shape)[::-1].transpose(1, 2, 0) + forward_flow
    in_frame_mask = ((destinations > -0.5) & (destinations < np.subtract(shape[::-1], 0.5))).all(2)
    relative_tolerance = _CONSISTENCY_RELATIVE_TOLERANCE * (squared_forward + squared_return)
    return in_frame_mask & (squared_round_trip < relative_tolerance + _CONSISTENCY_TOLERANCE_SQUARE_PIXELS)
