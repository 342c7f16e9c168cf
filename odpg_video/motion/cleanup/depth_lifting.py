"""Initial depth estimate for trackers that report only 2D landmarks.

Foreshortening gives the magnitude of a segment's depth. The sign follows from joint priors (elbows and thighs bend
forward, shins backward) and from continuity: it changes only while the segment is parallel to the image plane.
"""

import numpy as np
from scipy.ndimage import maximum_filter1d

from odpg_video.motion.cleanup.depth_estimation import estimate_segment_lengths, fit_face_landmarks
from odpg_video.motion.cleanup.outlier_correction import YAW_BINS_RADIANS, decode_yaw_bins, estimate_torso_length_2d
from odpg_video.motion.skeleton import landmarks as lm
from odpg_video.motion.skeleton.kinematic_tree import LONG_SEGMENTS, Segment, assemble_landmarks, compute_segments
from odpg_video.motion.skeleton.time_series import (
    compute_time_steps,
    compute_window_size,
    decode_viterbi,
    interpolate_gaps,
    smooth_series,
)
from odpg_video.motion.skeleton.vector_math import compute_norm
from odpg_video.utils.numeric import smoothstep

# Prior direction of each segment, as (forward, outward) weights in the body's axes.
DIRECTION_PRIORS = {
    Segment.SPINE: (0.5, 0.0),
    Segment.UPPER_ARM: (0.3, 1.0),
    Segment.FOREARM: (1.0, 0.2),
    Segment.THIGH: (1.0, 0.5),
    Segment.SHIN: (-1.0, 0.2),
    Segment.FOOT: (2.0, 0.5),
}
SIGN_CHANGE_COST = 0.01
LAST_FRAME_DURATION_SECONDS = 0.03
# Length fractions at depth weight 0 and 1. Noise alone shortens a segment by a few percent, which implies a wide angle.
FORESHORTENING_FRACTION_RANGE = (1.0, 0.88)
NECK_SPINE_DEPTH_FRACTION = 0.4
NECK_FORWARD_OFFSET_TORSOS = 0.03
MIN_FACE_POINT_COUNT = 2

BODY_SCALE_QUANTILE = 0.7
BODY_SCALE_WINDOW_SECONDS = 0.2
BODY_SCALE_TAU_SECONDS = 0.3
MIN_BODY_SCALE = 0.05

# Fractions of the length of the shoulder line or hip line.
MAX_LINE_TILT_FRACTION = 0.7
FRONTAL_WIDTH_FRACTION = 0.95
LINE_WIDTH_WEIGHTS = [[1.0], [0.4]]  # shoulder line, hip line
NOSE_SPINE_LEAN_FRACTION = 0.3  # x offset of the nose that a leaning spine causes, relative to the spine's x
# Costs per second.
WIDTH_ERROR_COST = 30
FACING_ERROR_COST = 4
YAW_TAU_SECONDS = 0.08


def lift_landmarks_to_3d(points: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return one shot's (frame, 33, 3) `points` with a depth for each known position, and with the face completed."""
    segments_2d = compute_segments(points[..., :2])
    visible_mask = np.isfinite(segments_2d[..., 0])
    shot_torso_length = estimate_torso_length_2d(points)
    torso_lengths = _estimate_body_scales(segments_2d / shot_torso_length, visible_mask, times) * shot_torso_length
    segments_2d /= torso_lengths[:, None, None]
    lengths = estimate_segment_lengths(segments_2d, visible_mask)
    length_fractions = np.nan_to_num(compute_norm(segments_2d) / lengths, nan=1).clip(0, 1)
    depth_weights = smoothstep(*FORESHORTENING_FRACTION_RANGE, length_fractions)
    depth_magnitudes = lengths * np.sqrt(1 - length_fractions**2) * depth_weights

    yaw = _estimate_yaw(points[..., :2] / torso_lengths[:, None, None], segments_2d, lengths, times)
    segments = np.pad(np.nan_to_num(segments_2d), ((0, 0), (0, 0), (0, 1)))
    for line in (Segment.SHOULDER_LINE, Segment.HIP_LINE):
        segments[:, line, 2] = lengths[line] * np.sin(yaw)
    for segment, (forward, outward) in DIRECTION_PRIORS.items():
        for side, index in enumerate(range(segment.indices.start, segment.indices.stop)):
            depth_prior = (1 - 2 * side) * outward * np.sin(yaw) - forward * np.cos(yaw)
            segments[:, index, 2] = _resolve_depth_signs(depth_magnitudes[:, index], depth_prior, times)
    spine_depths = segments[:, Segment.SPINE, 2]
    segments[:, Segment.NECK, 2] = NECK_SPINE_DEPTH_FRACTION * spine_depths - NECK_FORWARD_OFFSET_TORSOS * np.cos(yaw)
    segments *= torso_lengths[:, None, None]

    points = points.copy()
    face_visible_mask = np.isfinite(points[:, lm.FACE, 0])
    face_points = fit_face_landmarks(points[:, lm.FACE, :2], face_visible_mask, segments, torso_lengths)
    has_face = face_visible_mask.sum(1) >= MIN_FACE_POINT_COUNT
    points[has_face, : len(lm.FACE)] = face_points[has_face]
    points[..., 2] = assemble_landmarks(np.zeros((len(points), 3)), segments, face_points)[..., 2]
    return np.where(np.isnan(points[..., :1]), np.nan, points)


def _estimate_body_scales(segments_2d: np.ndarray, visible_mask: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return the (frame,) body scale, assuming that some long segments are always near the image plane."""
    length_ratios = (compute_norm(segments_2d) / estimate_segment_lengths(segments_2d, visible_mask))[:, LONG_SEGMENTS]
    known_mask = np.isfinite(length_ratios).any(1)
    known_scales = np.nanquantile(length_ratios[known_mask], BODY_SCALE_QUANTILE, axis=1)
    scales = interpolate_gaps(known_scales[np.cumsum(known_mask) - 1, None], known_mask, times)[:, 0]
    scales = maximum_filter1d(scales, compute_window_size(BODY_SCALE_WINDOW_SECONDS, times))
    return smooth_series(scales, times, velocity_tau=BODY_SCALE_TAU_SECONDS).clip(MIN_BODY_SCALE)


def _estimate_yaw(points_2d: np.ndarray, segments_2d: np.ndarray, lengths: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return the (frame,) body yaw in radians, from inputs in torsos.

    The shoulder and hip widths give its cosine; the nose, knees and toes give the sign of its sine.
    """
    lines = [Segment.SHOULDER_LINE, Segment.HIP_LINE]
    tilts = np.minimum(np.abs(segments_2d[:, lines, 1]), MAX_LINE_TILT_FRACTION * lengths[lines])
    frontal_widths = np.sqrt((FRONTAL_WIDTH_FRACTION * lengths[lines]) ** 2 - tilts**2)
    cosines = (segments_2d[:, lines, 0] / frontal_widths).clip(-1, 1)
    width_errors = np.nansum(LINE_WIDTH_WEIGHTS * (cosines[..., None] - np.cos(YAW_BINS_RADIANS)) ** 2, 1)

    thighs, shins = segments_2d[:, Segment.THIGH.indices], segments_2d[:, Segment.SHIN.indices]
    knee_bends = thighs[..., 0] * shins[..., 1] - thighs[..., 1] * shins[..., 0]
    nose_x = points_2d[:, lm.NOSE, :1]
    lean_offsets = NOSE_SPINE_LEAN_FRACTION * np.nan_to_num(segments_2d[:, :1, 0])
    nose_shoulder_offsets = nose_x - lm.compute_centroid(points_2d, lm.SHOULDERS)[:, :1] - lean_offsets
    nose_ear_offsets = nose_x - points_2d[:, lm.EARS, 0]
    toe_offsets = segments_2d[:, Segment.FOOT.indices, 0]
    facing_cues = np.hstack([2 * nose_shoulder_offsets, 2 * nose_ear_offsets, 2 * knee_bends, 2 * toe_offsets])
    facing_x = np.nansum(facing_cues, 1)
    facing_errors = np.maximum(-np.tanh(2 * facing_x)[:, None] * np.sin(YAW_BINS_RADIANS), 0)
    bin_indices = decode_yaw_bins(WIDTH_ERROR_COST * width_errors + FACING_ERROR_COST * facing_errors, times)
    return smooth_series(np.unwrap(YAW_BINS_RADIANS[bin_indices]), times, acceleration_tau=YAW_TAU_SECONDS)


def _resolve_depth_signs(magnitudes: np.ndarray, depth_prior: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return (frame,) `magnitudes` with the signs that best match `depth_prior` while keeping the depth continuous."""
    candidates = magnitudes[:, None] * [-1, 1]
    time_steps = compute_time_steps(times)
    depth_changes = candidates[:-1, :, None] - candidates[1:, None]
    transition_costs = SIGN_CHANGE_COST * depth_changes**2 / time_steps[:, None, None]
    state_costs = -candidates * (depth_prior * np.r_[time_steps, LAST_FRAME_DURATION_SECONDS])[:, None]
    return candidates[np.arange(len(candidates)), decode_viterbi(state_costs, transition_costs.__getitem__)]
