"""Frame interpolation with OpenCV's DIS optical flow, for a moving foreground over a static background."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

MAX_FLOW_SIDE_PIXELS = 384  # Flow is estimated at this frame size; a larger one is slower and no more accurate.
MIN_FLOW_SIDE_PIXELS = 32  # the smallest side that DIS accepts at every aspect ratio
# Relative to the interval length. With a closer neighbor, noise dominates the acceleration estimate.
MIN_NEIGHBOR_DISTANCE_FRACTION = 0.25
FLOW_SMOOTHNESS_WEIGHT = 5  # below the DIS default, so that a limb can move independently of the torso
BACKGROUND_BLUR_KERNEL_SIZE = (15, 15)
# Kernel sides for the morphological closing of change masks: at the working size, and at full resolution.
FLOW_CLOSING_KERNEL_PIXELS = 3
BLEND_CLOSING_KERNEL_PIXELS = 9
# These sizes in pixels are the longer side of the frame divided by the value.
MOTION_CLOSING_KERNEL_DIVISOR = 12
SEARCH_MARGIN_DIVISOR = 24


class NeighborFrames(NamedTuple):
    """The images before and after an interval in the same shot, each with its distance in interval lengths."""

    before: tuple[np.ndarray, float] | None = None
    after: tuple[np.ndarray, float] | None = None


NO_NEIGHBORS = NeighborFrames()


def interpolate_with_flow(
    image_a: np.ndarray, image_b: np.ndarray, fractions: Sequence[float], neighbors: NeighborFrames = NO_NEIGHBORS
) -> Iterator[np.ndarray]:
    """Yield one image per fraction, between `image_a` at 0 and `image_b` at 1. Static regions are copied unchanged.

    All images are (H, W, 3) uint8 RGB, or (H, W, 4) with premultiplied alpha.
    """
    motion_mask = compute_motion_mask(image_a, image_b)
    if not motion_mask.any():
        yield from (image_a for _ in fractions)
        return
    window = _compute_search_window(motion_mask)
    estimator = _WindowFlowEstimator(window, min(1, MAX_FLOW_SIDE_PIXELS / max(image_a.shape)))
    forward_flow = estimator.estimate_flow(image_a, image_b)
    backward_flow = estimator.estimate_flow(image_b, image_a)
    # Limbs accelerate, so each trajectory is a parabola, whose quadratic term is estimated from a neighbor frame.
    quadratic_a = estimator.estimate_quadratic_term(image_a, forward_flow, neighbors.before)
    quadratic_b = estimator.estimate_quadratic_term(image_b, backward_flow, neighbors.after)
    change_mask = _compute_change_mask(image_a[window], image_b[window], BLEND_CLOSING_KERNEL_PIXELS)
    layer_a, layer_b = (np.dstack([image[window], change_mask]) for image in (image_a, image_b))
    for t in fractions:
        linear_flow = (1 - t) * forward_flow - t * backward_flow
        weighted_terms = [
            (weight, warp_backward(term, -distance * flow))
            for weight, term, distance, flow in (
                (1 - t, quadratic_a, t, forward_flow),
                (t, quadratic_b, 1 - t, backward_flow),
            )
            if term is not None
        ]
        total_weight = sum(weight for weight, _ in weighted_terms)
        quadratic_offset = t * (1 - t) * sum(weight * term / total_weight for weight, term in weighted_terms)
        warped_a = warp_backward(layer_a, estimator.upsample_flow(quadratic_offset - t * linear_flow))
        warped_b = warp_backward(layer_b, estimator.upsample_flow(quadratic_offset + (1 - t) * linear_flow))
        blended_window = _blend_warped_layers(warped_a, warped_b, image_a[window], image_b[window], t)
        image = image_a.copy()
        np.copyto(image[window], blended_window, where=motion_mask[window][..., None])
        yield image


def compute_motion_mask(image_a: np.ndarray, image_b: np.ndarray) -> np.ndarray:
    """Return an (H, W) bool mask of changed pixels, closed to include the gaps that a fast limb crosses in between."""
    odd_kernel_side = max(image_a.shape) // MOTION_CLOSING_KERNEL_DIVISOR | 1
    return _compute_change_mask(image_a, image_b, odd_kernel_side) > 0


class _WindowFlowEstimator:
    """Estimates flow inside `window`, as (h, w, 2) float32 fields at the reduced `working_size`."""

    def __init__(self, window: tuple[slice, slice], scale: float) -> None:
        self.window = window
        self.full_size = [axis_slice.stop - axis_slice.start for axis_slice in window[::-1]]
        self.working_size = [max(MIN_FLOW_SIDE_PIXELS, round(side * scale)) for side in self.full_size]
        self.dis_flow = cv2.DISOpticalFlow.create(cv2.DISOpticalFlow_PRESET_MEDIUM)
        self.dis_flow.setVariationalRefinementAlpha(FLOW_SMOOTHNESS_WEIGHT)

    def estimate_flow(self, source_image: np.ndarray, target_image: np.ndarray) -> np.ndarray:
        """Return the (h, w, 2) flow from `source_image` to `target_image`, in working pixels."""
        crops = [
            cv2.resize(image[self.window], self.working_size, interpolation=cv2.INTER_AREA)
            for image in (source_image, target_image)
        ]
        change_mask = _compute_change_mask(crops[0], crops[1], FLOW_CLOSING_KERNEL_PIXELS) > 0
        gray_crops = [_convert_to_grayscale(crop) for crop in crops]
        # Texture in the static background would bias the flow at the foreground's edges toward zero.
        blurred_background = cv2.blur(gray_crops[0], BACKGROUND_BLUR_KERNEL_SIZE)
        source_gray, target_gray = (np.where(change_mask, gray_crop, blurred_background) for gray_crop in gray_crops)
        return self.dis_flow.calc(source_gray, target_gray, None)  # type: ignore[call-overload]

    def estimate_quadratic_term(
        self, image: np.ndarray, interval_flow: np.ndarray, neighbor: tuple[np.ndarray, float] | None
    ) -> np.ndarray | None:
        """Return the (h, w, 2) c for which the trajectory `t * interval_flow + c * t * (t - 1)` passes `neighbor`.

        Return None if `neighbor` is None or closer than `MIN_NEIGHBOR_DISTANCE_FRACTION`.
        """
        if neighbor is None or neighbor[1] < MIN_NEIGHBOR_DISTANCE_FRACTION:
            return None
        neighbor_image, distance = neighbor
        return (self.estimate_flow(image, neighbor_image) + distance * interval_flow) / (distance * (distance + 1))

    def upsample_flow(self, flow: np.ndarray) -> np.ndarray:
        """Resize `flow` from `working_size` to `full_size`, and scale its vectors to full-resolution pixels."""
        return cv2.resize(flow * np.divide(self.full_size, self.working_size, dtype=np.float32), self.full_size)


def _convert_to_grayscale(image: np.ndarray) -> np.ndarray:
    """Return (H, W) uint8 luma. Alpha is composited over mid-gray, which contrasts with both black and white cloth."""
    gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    return cv2.add(gray, (255 - image[..., 3]) // 2) if image.shape[2] == 4 else gray


def _compute_change_mask(image_a: np.ndarray, image_b: np.ndarray, kernel_side: int) -> np.ndarray:
    """Return an (H, W) uint8 mask that is 255 where the images differ and in gaps narrower than `kernel_side`."""
    difference_mask = cv2.bitwise_not(cv2.inRange(image_a, image_b, image_b))
    return cv2.morphologyEx(difference_mask, cv2.MORPH_CLOSE, np.ones((kernel_side, kernel_side), np.uint8))


def _compute_search_window(motion_mask: np.ndarray) -> tuple[slice, slice]:
    """Return the row and column slices of the bounding box of `motion_mask`, with a margin for the flow search."""
    left, top, width, height = cv2.boundingRect(motion_mask.view(np.uint8))
    margin = max(motion_mask.shape) // SEARCH_MARGIN_DIVISOR
    rows = slice(max(0, top - margin), min(motion_mask.shape[0], top + height + margin))
    columns = slice(max(0, left - margin), min(motion_mask.shape[1], left + width + margin))
    return rows, columns


def warp_backward(image: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """Sample `image` bilinearly at each pixel's position plus its (x, y) in the (H, W, 2) float32 `offset`."""
    flags = cv2.INTER_LINEAR | cv2.WARP_RELATIVE_MAP
    return cv2.remap(image, offset, None, flags, borderMode=cv2.BORDER_REPLICATE)  # type: ignore[call-overload]


def _blend_warped_layers(
    warped_a: np.ndarray, warped_b: np.ndarray, image_a: np.ndarray, image_b: np.ndarray, t: float
) -> np.ndarray:
    """Blend two warped (H, W, C + 1) layers, whose last channel is the change mask, into an (H, W, C) image.

    A trajectory that starts on an unchanged pixel in one frame indicates background that the foreground occludes there.
    That background is static and visible in the other frame, so it is read from the other unwarped image.
    """
    foreground = cv2.merge(cv2.split(cv2.addWeighted(warped_a, 1 - t, warped_b, t, 0))[:-1])
    static_a, static_b = (1 - layer[..., -1].astype(np.float32) / 255 for layer in (warped_a, warped_b))
    background_weight = np.maximum(static_a, static_b)
    background = cv2.blendLinear(image_a, image_b, static_b, static_a)
    return cv2.blendLinear(foreground, background, 1 - background_weight, background_weight)
