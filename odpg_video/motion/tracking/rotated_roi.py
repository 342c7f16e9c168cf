"""Rotated square regions of interest (ROIs) for the landmark networks, and the detector that initializes them."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from scipy.special import expit

from odpg_video.motion.tracking.onnx_network import run_network

NMS_IOU_THRESHOLD = 0.3  # boxes with a higher intersection over union with the top-scoring box are merged into it

# The steps of `RotatedRoi.quantize`. Half a step is within the landmark network's tolerance of misalignment.
ANGLE_STEP_RADIANS = np.radians(10)
LOG_SIDE_STEP = 0.07
CENTER_STEP_FRACTION = 1 / 32  # of the side


@dataclass(frozen=True)
class RotatedRoi:
    """A rotated square in an image."""

    center: np.ndarray  # (2,) in image pixels
    up_vector: np.ndarray  # (2,) from the center to the midpoint of the top edge

    @property
    def side_length(self) -> float:
        return 2 * float(np.hypot(*self.up_vector))

    @property
    def _axes(self) -> np.ndarray:
        """The (2, 2) matrix whose columns are the top edge and the left edge, as vectors in image pixels."""
        return 2 * np.array([[-self.up_vector[1], -self.up_vector[0]], [self.up_vector[0], -self.up_vector[1]]])

    def quantize(self) -> RotatedRoi:
        """Return the nearest ROI on a lattice of angles, sizes and centers, so that nearly equal ROIs become equal."""
        side_length = np.exp(LOG_SIDE_STEP * np.round(np.log(self.side_length) / LOG_SIDE_STEP))
        angle = ANGLE_STEP_RADIANS * np.round(np.arctan2(self.up_vector[0], -self.up_vector[1]) / ANGLE_STEP_RADIANS)
        axes = np.array([[np.cos(angle), np.sin(angle)], [np.sin(angle), -np.cos(angle)]])  # right, up
        center_step = CENTER_STEP_FRACTION * side_length
        return RotatedRoi(center_step * np.round(axes @ self.center / center_step) @ axes, side_length / 2 * axes[1])

    def to_image_coordinates(self, points: np.ndarray) -> np.ndarray:
        """Convert (..., 2) `points` from normalized ROI coordinates (0 to 1) to image pixels."""
        return (points - 0.5) @ self._axes.T + self.center

    def compute_affine_matrix(self, patch_side: int) -> np.ndarray:
        """Return the (2, 3) transform from a patch of `patch_side` x `patch_side` pixels to the image."""
        return np.column_stack([self._axes / patch_side, self.to_image_coordinates(np.zeros(2))])

    def extract_patch(self, image: np.ndarray, patch_side: int, border_mode: int = cv2.BORDER_REPLICATE) -> np.ndarray:
        """Resample the ROI of an (H, W, 3) uint8 `image` to (3, patch_side, patch_side) float32 in [0, 1]."""
        return _to_network_input(self._resample_image(image, patch_side, border_mode))

    def extract_antialiased_patch(self, image: np.ndarray, patch_side: int) -> np.ndarray:
        """Return `extract_patch`'s result, supersampled and low-pass filtered to attenuate noise and aliasing."""
        return _to_network_input(cv2.pyrDown(self._resample_image(image, 2 * patch_side, cv2.BORDER_REPLICATE)))

    def _resample_image(self, image: np.ndarray, patch_side: int, border_mode: int) -> np.ndarray:
        matrix = self.compute_affine_matrix(patch_side)
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(image, matrix, (patch_side, patch_side), flags=flags, borderMode=border_mode)


def _to_network_input(patch: np.ndarray) -> np.ndarray:
    return np.array(cv2.split(patch)) / np.float32(255)


@dataclass(frozen=True)
class SingleShotDetector:
    """An SSD network that regresses boxes and keypoints as offsets from anchors at the centers of grid cells."""

    network_name: str
    input_side: int  # pixels
    anchor_grids: tuple[tuple[int, int], ...]  # (cells per side, anchors per cell) of each feature map

    def detect_top_object(self, image: np.ndarray, roi: RotatedRoi) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the top-scoring detection in `roi`, after weighted non-maximum suppression, or None.

        The result is the (2,) box size and the (point, 2) box center followed by the keypoints, in image pixels.
        """
        patch = roi.extract_patch(image, self.input_side, cv2.BORDER_CONSTANT)
        offsets, logits = run_network(self.network_name, 2 * patch - 1)
        positive_mask = logits[:, 0] > 0
        if not positive_mask.any():
            return None
        offsets = offsets[positive_mask].reshape(positive_mask.sum(), -1, 2) / self.input_side
        logits = logits[positive_mask, 0]
        box_sizes = offsets[:, 1]
        points = np.delete(offsets, 1, 1) + self._anchors[positive_mask, None]
        box_min = points[:, 0] - box_sizes / 2
        box_max = points[:, 0] + box_sizes / 2
        top_index = logits.argmax()
        overlap_sizes = np.minimum(box_max, box_max[top_index]) - np.maximum(box_min, box_min[top_index])
        intersections = overlap_sizes.clip(0).prod(1)
        unions = box_sizes.prod(1) + box_sizes[top_index].prod() - intersections
        weights = expit(logits) * (intersections > NMS_IOU_THRESHOLD * unions)
        if not weights.any():
            return None
        box_size = roi.side_length * np.average(box_sizes, 0, weights)
        return box_size, roi.to_image_coordinates(np.average(points, 0, weights))

    @cached_property
    def _anchors(self) -> np.ndarray:
        """The (anchor, 2) anchor centers in normalized ROI coordinates."""
        cell_centers = [
            (np.indices((grid_side, grid_side)).T.reshape(-1, 2).repeat(anchor_count, 0) + 0.5) / grid_side
            for grid_side, anchor_count in self.anchor_grids
        ]
        return np.concatenate(cell_centers)
