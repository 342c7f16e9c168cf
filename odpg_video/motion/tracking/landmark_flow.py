"""Fusion of per-frame landmarks with their optical flow.

A landmark network's error is nearly independent between frames, whereas flow measures a displacement precisely but
drifts. Together they average the error over several frames without attenuating the motion.
"""

from typing import NamedTuple

import cv2
import numpy as np

from odpg_video.motion.skeleton import landmarks as lm
from odpg_video.motion.skeleton.time_series import smooth_series
from odpg_video.motion.skeleton.vector_math import compute_norm
from odpg_video.motion.tracking.association import estimate_torso_length
from odpg_video.motion.tracking.torso_yaw import TORSO_POINT_WEIGHTS, append_torso_points, correct_torso_yaw

FLOW_POINT_COUNT = lm.LANDMARK_COUNT + len(TORSO_POINT_WEIGHTS)
FLOW_TORSO_PIXELS = 80  # images are halved until the torso has about this length
WINDOW_SIZE_PIXELS = (25, 25)
MAX_PYRAMID_LEVEL = 1  # the landmarks supply the initial estimate

MAX_FLOW_WEIGHT = 30  # relative to a landmark
FLOW_WEIGHT_EXPONENT = 1.5
# Each of these alone multiplies the weight by 2**-FLOW_WEIGHT_EXPONENT.
DISAGREEMENT_SCALE_TORSOS = 0.04  # between the flow and the displacement of the landmark
ROUND_TRIP_SCALE_TORSOS = 0.004  # between a point and the backward flow of its forward flow
DISPLACEMENT_SCALE_TORSOS = 0.05
PATCH_ERROR_SCALE_LEVELS = 12  # of 255


class LandmarkFlow(NamedTuple):
    """The motion of the image around each point of `append_torso_points`, from the previous frame."""

    displacements: np.ndarray  # (point, 2) in pixels
    weights: np.ndarray  # (point,) 0 where the displacement is unknown


class LandmarkFlowEstimator:
    """A stateful estimator; call `estimate_flow` with each frame of a clip, in order."""

    def __init__(self) -> None:
        self._previous_image: np.ndarray = np.empty(0)
        self._previous_landmarks: np.ndarray | None = None

    def estimate_flow(self, image: np.ndarray, landmarks: np.ndarray | None, is_cut: bool) -> LandmarkFlow:
        """Return the flow to an (H, W, 3) RGB `image` with (33, 4) `landmarks`, which are None if it has no dancer."""
        previous_image, previous_landmarks = self._previous_image, self._previous_landmarks
        self._previous_image = gray_image = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
        self._previous_landmarks = landmarks
        if is_cut or landmarks is None or previous_landmarks is None or previous_image.shape != gray_image.shape:
            return LandmarkFlow(np.zeros((FLOW_POINT_COUNT, 2)), np.zeros(FLOW_POINT_COUNT))
        torso_length = estimate_torso_length(landmarks)
        level = max(round(np.log2(torso_length / FLOW_TORSO_PIXELS)), 0)
        for _ in range(level):
            previous_image, gray_image = cv2.pyrDown(previous_image), cv2.pyrDown(gray_image)
        previous_points, points = (append_torso_points(array[:, :2]) for array in (previous_landmarks, landmarks))
        start, end = np.nan_to_num([previous_points, points]) / 2**level
        forward, forward_mask, patch_errors = _track_points(previous_image, gray_image, start, end)
        backward, backward_mask, _ = _track_points(gray_image, previous_image, forward, forward - (end - start))
        distances = compute_norm(np.array([forward - end, backward - start, forward - start])) * 2**level / torso_length
        scales = np.array([[DISAGREEMENT_SCALE_TORSOS], [ROUND_TRIP_SCALE_TORSOS], [DISPLACEMENT_SCALE_TORSOS]])
        costs = ((distances / scales) ** 2).sum(0) + (patch_errors / PATCH_ERROR_SCALE_LEVELS) ** 2
        valid_mask = forward_mask & backward_mask & np.isfinite(previous_points[:, 0] + points[:, 0])
        weights = valid_mask * MAX_FLOW_WEIGHT / (1 + costs) ** FLOW_WEIGHT_EXPONENT
        return LandmarkFlow(valid_mask[:, None] * (forward - start) * 2**level, weights)


def _track_points(
    image: np.ndarray, next_image: np.ndarray, points: np.ndarray, initial_points: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the (n, 2) `points` in `next_image`, an (n,) success mask and (n,) mean errors, by Lucas-Kanade."""
    next_points, statuses, errors = cv2.calcOpticalFlowPyrLK(
        image,
        next_image,
        points.astype(np.float32),
        initial_points.astype(np.float32),
        winSize=WINDOW_SIZE_PIXELS,
        maxLevel=MAX_PYRAMID_LEVEL,
        flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
    )
    success_mask = statuses.ravel() == 1
    return next_points, success_mask, np.where(success_mask, errors.ravel(), 0)


def fuse_landmarks_with_flow(points: np.ndarray, flows: list[LandmarkFlow]) -> np.ndarray:
    """Return the least-squares fit to (frame, 33, 3) `points` and each frame's flow. NaN is unchanged."""
    displacements, weights = (np.array(values) for values in zip(*flows, strict=True))
    paths = displacements[:, : lm.LANDMARK_COUNT].cumsum(0)
    frame_indices = np.arange(len(points), dtype=float)
    residuals = np.nan_to_num(points[..., :2] - paths)
    fused_points = points.copy()
    for index in range(lm.LANDMARK_COUNT):
        smoothed = smooth_series(residuals[:, index], frame_indices, velocity_tau=np.sqrt(weights[1:, index]))
        fused_points[:, index, :2] += smoothed - residuals[:, index]
    return correct_torso_yaw(fused_points, displacements[:, lm.LANDMARK_COUNT :], weights[:, lm.LANDMARK_COUNT :])
