"""Detection of cuts and static regions from the differences between consecutive frames."""

from typing import NamedTuple

import cv2
import numpy as np

THUMBNAIL_SIDE_PIXELS = 160  # small enough that averaging removes sensor noise and compression artifacts
CHANGE_THRESHOLD_LEVELS = 7  # of 255
STATIC_RADIUS_PIXELS = 6  # half-width of the window around a point, in thumbnail pixels
MIN_MOTION_PIXEL_COUNT = 2  # a window with fewer changed pixels is static

DESCRIPTOR_SIZE_PIXELS = (24, 24)
DESCRIPTOR_STD_OFFSET_LEVELS = 2  # keeps the normalization from amplifying the noise of a uniform frame
CUT_DISSIMILARITY_THRESHOLD = 0.3  # dissimilarity is 1 - correlation
CUT_THRESHOLD_ADAPTATION_GAIN = 2  # the threshold rises by this multiple of the mean dissimilarity
DISSIMILARITY_EMA_WEIGHT = 0.3  # of the newest frame in the exponential moving average


class FrameChange(NamedTuple):
    """The difference between a frame and its predecessors."""

    is_cut: bool  # the frame starts a new shot
    changed_pixel_counts: np.ndarray  # (h, w) number of changed pixels in the window around each thumbnail pixel
    thumbnail_scale: float  # thumbnail pixels per image pixel

    def is_static_at(self, points: np.ndarray) -> np.ndarray:
        """Return an (n,) mask of the (n, 2) `points`, in image pixels, around which the frame is unchanged."""
        max_coordinates = np.subtract(self.changed_pixel_counts.shape[::-1], 1)
        x, y = np.clip(points * self.thumbnail_scale, 0, max_coordinates).astype(int).T
        return self.changed_pixel_counts[y, x] < MIN_MOTION_PIXEL_COUNT


class FrameChangeDetector:
    """A stateful detector; call `detect_change` with each frame of a clip, in order."""

    def __init__(self) -> None:
        self._reference_thumbnail = np.empty(0)
        self._previous_descriptor: np.ndarray | None = None
        self._mean_dissimilarity = 0.0

    def detect_change(self, image: np.ndarray) -> FrameChange:
        """Compare an (H, W, 3) uint8 `image` with the preceding frames."""
        scale = THUMBNAIL_SIDE_PIXELS / max(image.shape[:2])
        thumbnail_size = [max(1, round(side * scale)) for side in image.shape[1::-1]]
        # OpenCV's INTER_AREA is fast only for a factor of 2, so resize to 4 times the target and halve twice.
        thumbnail = cv2.resize(image, [4 * side for side in thumbnail_size], interpolation=cv2.INTER_LINEAR)
        for _ in range(2):
            thumbnail = cv2.resize(thumbnail, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        return FrameChange(self._detect_cut(thumbnail), self._count_changed_pixels(thumbnail), scale)

    def _detect_cut(self, thumbnail: np.ndarray) -> bool:
        """Return whether `thumbnail` starts a new shot. Normalized correlation ignores flashes and fades."""
        pixels = cv2.resize(thumbnail, DESCRIPTOR_SIZE_PIXELS, interpolation=cv2.INTER_AREA).astype(np.float32).ravel()
        descriptor = (pixels - pixels.mean()) / (pixels.std() + DESCRIPTOR_STD_OFFSET_LEVELS)
        previous_descriptor = self._previous_descriptor
        self._previous_descriptor = descriptor
        if previous_descriptor is None:
            return False
        dissimilarity = float(np.mean((descriptor - previous_descriptor) ** 2)) / 2
        threshold = CUT_DISSIMILARITY_THRESHOLD + CUT_THRESHOLD_ADAPTATION_GAIN * self._mean_dissimilarity
        self._mean_dissimilarity += DISSIMILARITY_EMA_WEIGHT * (dissimilarity - self._mean_dissimilarity)
        return dissimilarity > threshold

    def _count_changed_pixels(self, thumbnail: np.ndarray) -> np.ndarray:
        """Return the (h, w) number of changed pixels in the window around each pixel of `thumbnail`.

        A pixel is compared with its value at its last change, so slow motion accumulates until it is detected.
        """
        if self._reference_thumbnail.shape != thumbnail.shape:
            self._reference_thumbnail = thumbnail.copy()
        channel_masks = cv2.absdiff(thumbnail, self._reference_thumbnail) > CHANGE_THRESHOLD_LEVELS
        changed_mask = channel_masks[..., 0] | channel_masks[..., 1] | channel_masks[..., 2]
        cv2.copyTo(thumbnail, changed_mask.view(np.uint8), self._reference_thumbnail)
        return cv2.boxFilter(changed_mask.view(np.uint8), -1, (2 * STATIC_RADIUS_PIXELS + 1,) * 2, normalize=False)
