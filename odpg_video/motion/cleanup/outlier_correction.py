"""Correction of gross tracker errors: scale outliers, front-back flips, collapsed or swapped sides, and spikes.

`points` is (frame, 33, 3) with NaN where unknown. `torso_length` is an approximate length in pixels.
"""

import numpy as np
from scipy.ndimage import binary_propagation, median_filter

from odpg_video.motion.skeleton import landmarks as lm
from odpg_video.motion.skeleton.kinematic_tree import DEFAULT_LENGTHS_TORSOS, LONG_SEGMENTS, Segment, compute_segments
from odpg_video.motion.skeleton.time_series import (
    compute_time_steps,
    compute_time_to_nearest_known,
    compute_window_size,
    decode_viterbi,
    interpolate_gaps,
)
from odpg_video.motion.skeleton.vector_math import compute_norm, dot, wrap_angles

LIMB_GROUPS = (
    lm.KNEES + lm.ANKLES + lm.HEELS + lm.TOES,
    lm.ELBOWS + lm.WRISTS + lm.LITTLE_KNUCKLES + lm.INDEX_KNUCKLES + lm.THUMBS,
)

TORSO_LENGTH_QUANTILE = 0.7
MIN_TORSO_LENGTH_PIXELS = 1e-3

MAX_BODY_SPEED_TORSOS_PER_SECOND = 8.0
MIN_DISCONTINUITY_TORSOS = 0.25  # in addition to the displacement at the maximum speed
MIN_DISCONTINUITY_RATIO = 4  # relative to the displacement in the adjacent frames

MAX_SCALE_RATIO = 1.35  # relative to the median body scale in the window
SCALE_WINDOW_SECONDS = 0.7

YAW_BINS_RADIANS = np.radians(np.arange(0, 360, 10))  # 0 faces the camera
# Costs per second, tuned to preserve a pirouette and to correct a flip that lasts up to a few seconds.
YAW_OUTLIER_COST = 12.0
FLIP_COST = 1.0
YAW_TRANSITION_COST = 0.03
YAW_TOLERANCE_RADIANS = np.radians(45)
MAX_YAW_STEP_RADIANS = np.radians(60)  # between consecutive frames
MAX_YAW_TIME_STEP_SECONDS = 0.2
# Fractions of the default shoulder width.
FRONTAL_WIDTH_FRACTION = 0.9
MAX_SHOULDER_TILT_FRACTION = 0.6

REFERENCE_WIDTH_QUANTILE = 0.7
# Fractions of the reference width of the shoulders or hips.
COLLAPSED_WIDTH_FRACTION = 0.55
SUSPECT_WIDTH_FRACTION = 0.8
MIN_INTACT_WIDTH_FRACTION = 0.9  # of the width interpolated from the valid frames
MAX_COLLAPSE_SECONDS = 0.6  # from the nearest valid frame
MIN_FRAME_SCALE_FRACTION = 0.01  # of `torso_length`

MAX_LIMB_SPEED_TORSOS_PER_SECOND = 5.0
SWAP_TRANSITION_COST = 0.02
SWAPPED_STATE_COST_PER_SECOND = 0.2
FIRST_FRAME_DURATION_SECONDS = 0.1

MIN_SPIKE_SPEED_TORSOS_PER_SECOND = 7.0
MIN_SPIKE_TIME_STEP_SECONDS = 1 / 40


def estimate_torso_length_2d(points: np.ndarray) -> float:
    """Return one torso length in pixels for all frames, from the segments that are least foreshortened."""
    estimates = (compute_norm(compute_segments(points[..., :2])) / DEFAULT_LENGTHS_TORSOS)[:, LONG_SEGMENTS]
    estimates = np.sort(estimates[np.isfinite(estimates)])
    return max(float(estimates[int(TORSO_LENGTH_QUANTILE * len(estimates))]), MIN_TORSO_LENGTH_PIXELS)


def estimate_torso_lengths_3d(points: np.ndarray) -> np.ndarray:
    """Return the (frame,) torso length from the median 3D segment scale; NaN without a body or without depth."""
    estimates = np.sort((compute_norm(compute_segments(points)) / DEFAULT_LENGTHS_TORSOS)[:, LONG_SEGMENTS], 1)
    return estimates[np.arange(len(estimates)), np.isfinite(estimates).sum(1) // 2 % estimates.shape[1]]


def detect_position_discontinuities(points: np.ndarray, times: np.ndarray, torso_length: float) -> np.ndarray:
    """Return the (frame,) mask of step changes in body position: jump cuts that image differences may miss."""
    discontinuity_mask = np.zeros(len(points), bool)
    shoulder_centers = lm.compute_centroid(points, lm.SHOULDERS)[:, :2] / torso_length
    padded_distances = np.pad(compute_norm(np.diff(shoulder_centers, axis=0)), 1)
    distances = padded_distances[1:-1]
    adjacent_distances = np.fmax(padded_distances[:-2], padded_distances[2:])
    max_distances = MIN_DISCONTINUITY_TORSOS + MAX_BODY_SPEED_TORSOS_PER_SECOND * compute_time_steps(times)
    discontinuity_mask[1:] = (distances > max_distances) & (distances > MIN_DISCONTINUITY_RATIO * adjacent_distances)
    return discontinuity_mask


def decode_yaw_bins(yaw_costs: np.ndarray, times: np.ndarray, observed_steps: np.ndarray | None = None) -> np.ndarray:
    """Return the (frame,) indices into `YAW_BINS_RADIANS` of the continuous yaw sequence with the minimum cost.

    `yaw_costs` (frame, bin) are per second. `observed_steps` (frame - 1,) are measured yaw changes, which have no cost.
    """
    time_steps = np.minimum(compute_time_steps(times), MAX_YAW_TIME_STEP_SECONDS)
    yaw_differences = YAW_BINS_RADIANS - YAW_BINS_RADIANS[:, None]

    def compute_transition_costs(frame_index: int) -> np.ndarray:
        observed_step = 0 if observed_steps is None else observed_steps[frame_index]
        return YAW_TRANSITION_COST * wrap_angles(yaw_differences - observed_step) ** 2 / time_steps[frame_index]

    durations = np.r_[time_steps, time_steps[-1:] if len(time_steps) else 1]
    return decode_viterbi(yaw_costs * durations[:, None], compute_transition_costs)


def remove_scale_outliers(points: np.ndarray, times: np.ndarray, torso_length: float) -> np.ndarray:
    """Return `points` with NaN in the frames whose body scale differs from the local median.

    These are false detections, for example in a head that is entering the frame.
    """
    frame_torso_lengths = estimate_torso_lengths_3d(points)
    known_indices = np.flatnonzero(frame_torso_lengths > 0)
    log_scales = np.log(frame_torso_lengths[known_indices] / torso_length)
    median_log_scales = median_filter(log_scales, compute_window_size(SCALE_WINDOW_SECONDS, times), mode="mirror")
    points = points.copy()
    points[known_indices[np.abs(log_scales - median_log_scales) > np.log(MAX_SCALE_RATIO)]] = np.nan
    return points


def fix_front_back_flips(points: np.ndarray, times: np.ndarray, torso_length: float) -> np.ndarray:
    """Return `points` with front-back flips reversed, and with NaN in the frames that fit neither orientation."""
    shoulder_line = compute_segments(points)[:, Segment.SHOULDER_LINE]
    shoulder_width = DEFAULT_LENGTHS_TORSOS[Segment.SHOULDER_LINE] * torso_length

    def compute_yaw_costs(line_x: np.ndarray) -> np.ndarray:
        """Return the (frame, bin) cost of each yaw, for a shoulder line whose x component is `line_x`."""
        errors_3d = wrap_angles(np.arctan2(shoulder_line[:, 2], line_x)[:, None] - YAW_BINS_RADIANS)
        unsigned_yaw = np.arccos(np.clip(line_x / (FRONTAL_WIDTH_FRACTION * shoulder_width), -1, 1))
        errors_2d = unsigned_yaw[:, None] - np.abs(wrap_angles(YAW_BINS_RADIANS))
        errors = np.nan_to_num(np.where(np.isnan(errors_3d), errors_2d, errors_3d))
        return YAW_OUTLIER_COST * np.minimum((errors / YAW_TOLERANCE_RADIANS) ** 2, 1)

    # Yaw is undefined if the shoulder line is near vertical.
    upright_mask = (np.abs(shoulder_line[:, 1]) < MAX_SHOULDER_TILT_FRACTION * shoulder_width)[:, None]
    unflipped_costs = compute_yaw_costs(shoulder_line[:, 0]) * upright_mask
    flipped_costs = compute_yaw_costs(-shoulder_line[:, 0]) * upright_mask + FLIP_COST
    min_costs = np.minimum(unflipped_costs, flipped_costs)
    # A pirouette is a series of small yaw steps of one sign; a flip is a single large step.
    yaw_steps = np.nan_to_num(wrap_angles(np.diff(np.arctan2(shoulder_line[:, 2], shoulder_line[:, 0]))))
    yaw_steps = median_filter(np.where(np.abs(yaw_steps) < MAX_YAW_STEP_RADIANS, yaw_steps, 0), 3, mode="constant")
    path_indices = np.arange(len(points)), decode_yaw_bins(min_costs, times, yaw_steps)
    flipped_mask = flipped_costs[path_indices] < unflipped_costs[path_indices]
    outlier_mask = min_costs[path_indices] >= YAW_OUTLIER_COST
    points = np.where(flipped_mask[:, None, None], points[:, lm.MIRROR_INDICES], points)
    if (valid_mask := ~flipped_mask & ~outlier_mask & np.isfinite(shoulder_line[:, 2])).any():
        depths = interpolate_gaps(points[..., 2], valid_mask, times)
        # A landmark that is missing from the neighboring frames keeps its own depth, reversed.
        points[flipped_mask, :, 2] = np.where(np.isnan(depths), -points[..., 2], depths)[flipped_mask]
    points[outlier_mask] = np.nan
    return points


def fix_collapsed_pairs(points: np.ndarray, times: np.ndarray, torso_length: float) -> np.ndarray:
    """Return `points` with collapsed left-right pairs separated.

    Where left and right are ambiguous, a tracker reports both near their midpoint, in depth too. Each pair keeps its
    midpoint, and its offsets are interpolated from the adjacent valid frames.
    """
    frame_torso_lengths = estimate_torso_lengths_3d(points).clip(MIN_FRAME_SCALE_FRACTION * torso_length)
    segments = compute_segments(points) / frame_torso_lengths[:, None, None]
    shoulder_line, hip_line = segments[:, Segment.SHOULDER_LINE], segments[:, Segment.HIP_LINE]
    hip_widths = compute_norm(hip_line) * (dot(hip_line, shoulder_line) > 0)
    collapsed_mask = _detect_collapsed_frames(compute_norm(shoulder_line)) | _detect_collapsed_frames(hip_widths)
    valid_mask = ~collapsed_mask & np.isfinite(points).all((1, 2))
    if not collapsed_mask.any() or not valid_mask.any():
        return points
    collapsed_mask &= compute_time_to_nearest_known(valid_mask, times) < MAX_COLLAPSE_SECONDS
    offsets = (points - points[:, lm.MIRROR_INDICES]) / 2
    interpolated_offsets = interpolate_gaps(offsets.reshape(len(points), -1), valid_mask, times).reshape(offsets.shape)
    points = points.copy()
    for group in (lm.SHOULDERS + LIMB_GROUPS[1], lm.HIPS + LIMB_GROUPS[0]):
        # The upper and lower body are tested separately, on their first three pairs: one of them may be intact.
        actual, expected = offsets[:, group[:6]], interpolated_offsets[:, group[:6]]
        narrow_mask = dot(actual, expected).sum(1) < MIN_INTACT_WIDTH_FRACTION * dot(expected, expected).sum(1)
        correction_mask = collapsed_mask & narrow_mask
        points[:, group] += np.where(correction_mask[:, None, None], (interpolated_offsets - offsets)[:, group], 0)
    return points


def _detect_collapsed_frames(widths: np.ndarray) -> np.ndarray:
    """Return the (frame,) mask of collapsed `widths`, by hysteresis thresholding."""
    reference_width = np.nanquantile(widths, REFERENCE_WIDTH_QUANTILE) if np.isfinite(widths).any() else 0
    seed_mask = widths < COLLAPSED_WIDTH_FRACTION * reference_width
    return binary_propagation(seed_mask, mask=widths < SUSPECT_WIDTH_FRACTION * reference_width)


def fix_left_right_swaps(points: np.ndarray, times: np.ndarray, torso_length: float) -> np.ndarray:
    """Return `points` with left-right swaps of the legs or arms reversed, where they imply an impossible speed."""
    points = points.copy()
    time_steps = compute_time_steps(times)
    max_distances = MAX_LIMB_SPEED_TORSOS_PER_SECOND * time_steps
    for group in LIMB_GROUPS:
        joints = points[:, group[:4], :2] / torso_length
        keep_costs, swap_costs = (
            np.nan_to_num(np.maximum(compute_norm(next_joints - joints[:-1]).mean(1) - max_distances, 0))
            for next_joints in (joints[1:], joints[1:, [1, 0, 3, 2]])
        )
        swap_costs = swap_costs + SWAP_TRANSITION_COST
        transition_costs = np.array([[keep_costs, swap_costs], [swap_costs, keep_costs]]).transpose(2, 0, 1)
        state_costs = np.outer(np.r_[FIRST_FRAME_DURATION_SECONDS, time_steps], [0, SWAPPED_STATE_COST_PER_SECOND])
        swapped_indices = np.flatnonzero(decode_viterbi(state_costs, transition_costs.__getitem__))
        points[swapped_indices[:, None], group] = points[swapped_indices[:, None], lm.MIRROR_INDICES[group]]
    return points


def remove_spikes(points: np.ndarray, times: np.ndarray, torso_length: float) -> np.ndarray:
    """Return `points` with each single-frame outlier replaced by the mean of the two adjacent frames."""
    previous_points, current_points, next_points = points[:-2], points[1:-1], points[2:]
    deviations = np.minimum(
        compute_norm((current_points - previous_points)[..., :2]), compute_norm((current_points - next_points)[..., :2])
    )
    time_steps = np.maximum(compute_time_steps(times)[1:, None], MIN_SPIKE_TIME_STEP_SECONDS)
    max_deviations = MIN_SPIKE_SPEED_TORSOS_PER_SECOND * torso_length * time_steps
    net_distances = compute_norm((next_points - previous_points)[..., :2])
    spike_mask = (deviations > max_deviations) & (deviations > 2 * net_distances)
    points = points.copy()
    points[1:-1][spike_mask] = ((previous_points + next_points) / 2)[spike_mask]
    return points


CORRECTION_PASSES = (
    remove_scale_outliers,
    fix_front_back_flips,
    fix_collapsed_pairs,
    fix_left_right_swaps,
    remove_spikes,
)
