"""Correction of the yaw of the shoulders and the hips from the optical flow of the torso's surface.

A landmark network barely registers a turn of 20 degrees, which shortens the shoulder line by only 6%. The same turn
moves the visible surface sideways, relative to the spine, by a twelfth of the torso's length.
"""

import numpy as np

from odpg_video.motion.cleanup.outlier_correction import LIMB_GROUPS
from odpg_video.motion.skeleton import landmarks as lm
from odpg_video.motion.skeleton.kinematic_tree import Segment, compute_segments
from odpg_video.motion.skeleton.time_series import smooth_series
from odpg_video.motion.skeleton.vector_math import EPSILON, compute_norm, dot, wrap_angles

# (point, 4) bilinear weights of `lm.TORSO`. The first half of the points is on the chest, and the rest on the pelvis.
TORSO_POINT_WEIGHTS = np.array(
    [
        (u * (1 - v), (1 - u) * (1 - v), u * v, (1 - u) * v)
        for v in (0.2, 0.35, 0.5, 0.7, 0.85, 1.0)
        for u in (0.3, 0.5, 0.7)
    ]
)
SURFACE_DEPTH_TORSOS = 0.25  # from the spine to the visible surface
YAW_FLOW_WEIGHT_GAIN = 100  # the network's yaw errors persist for seconds, unlike its position errors
DISAGREEMENT_SCALE_RADIANS = np.radians(15)  # between the two estimates of one frame's rotation
MAX_CORRECTION_RADIANS = np.radians(35)


def append_torso_points(points: np.ndarray) -> np.ndarray:
    """Return (33, 2) `points` followed by the points of `TORSO_POINT_WEIGHTS`."""
    return np.vstack([points, TORSO_POINT_WEIGHTS @ points[lm.TORSO]])


def correct_torso_yaw(points: np.ndarray, displacements: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return (frame, 33, 3) `points` with the depths of the shoulders and hips, and of their limbs, corrected.

    `displacements` (frame, point, 2) and `weights` (frame, point) are the torso points' flow from the previous frame.
    """
    if len(points) < 2:
        return points
    segments = compute_segments(points)
    spines = segments[:, Segment.SPINE]
    lateral_axes = spines[:, [1, 0]] * (-1, 1) / (compute_norm(spines[:, :2])[:, None] + EPSILON)
    relative_displacements = displacements[1:] - TORSO_POINT_WEIGHTS @ np.diff(points[:, lm.TORSO, :2], axis=0)
    surface_depths = SURFACE_DEPTH_TORSOS * compute_norm(spines[1:, None]) + EPSILON
    point_rotations = dot(relative_displacements, lateral_axes[1:, None]) / surface_depths
    points = points.copy()
    for segment, indices, rotations, point_weights in zip(
        (Segment.SHOULDER_LINE, Segment.HIP_LINE),
        (lm.SHOULDERS + LIMB_GROUPS[1], lm.HIPS + LIMB_GROUPS[0]),
        np.split(point_rotations, 2, 1),
        np.split(weights[1:], 2, 1),
        strict=True,
    ):
        widths = dot(segments[:, segment, :2], lateral_axes)
        tracked_rotations = np.diff(np.arctan2(segments[:, segment, 2], widths))
        corrections = _integrate_rotation_errors(wrap_angles(rotations - tracked_rotations[:, None]), point_weights)
        # The change is proportional to the projected width, so it fades in a side view, where the network is precise.
        side_offsets = np.tile([0.5, -0.5], len(indices) // 2)
        points[:, indices, 2] += np.nan_to_num(corrections * widths)[:, None] * side_offsets
    return points


def _integrate_rotation_errors(errors: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the (frame,) smallest angles whose differences match (frame - 1, point) `errors`, which may be NaN."""
    weights = weights * np.isfinite(errors)
    steps = np.quantile(np.nan_to_num(errors), 0.5, 1, weights=weights + EPSILON, method="inverted_cdf")
    step_weights = YAW_FLOW_WEIGHT_GAIN * weights.mean(1) * np.exp(-np.square(steps / DISAGREEMENT_SCALE_RADIANS))
    path = np.cumulative_sum(steps, include_initial=True)
    corrections = path - smooth_series(path, np.arange(len(path), dtype=float), velocity_tau=np.sqrt(step_weights))
    return MAX_CORRECTION_RADIANS * np.tanh(corrections / MAX_CORRECTION_RADIANS)
