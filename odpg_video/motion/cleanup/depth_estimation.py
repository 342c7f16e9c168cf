"""Estimation of depth and body scale from a tracker's approximate depth and from foreshortening.

`segments` arrays are (frame, segment, 3), with NaN where unknown.
"""

import numpy as np

from odpg_video.motion.skeleton import landmarks as lm
from odpg_video.motion.skeleton.kinematic_tree import (
    DEFAULT_LENGTHS_TORSOS,
    Segment,
    build_segment_table,
    compute_body_rolls,
    compute_chest_axes,
    compute_upright_weights,
)
from odpg_video.motion.skeleton.time_series import compute_interquartile_mean, smooth_series
from odpg_video.motion.skeleton.vector_math import EPSILON, compute_norm, normalize_vectors, transpose_matrices
from odpg_video.utils.numeric import smoothstep

# BlazePose's dz/dy on upright people: the slope in a side view, and the additional slope in a frontal view.
DEPTH_BIAS_SLOPES = {
    Segment.SPINE: (0.10, 0.06),
    Segment.NECK: (0.08, 0.12),
    Segment.THIGH: (0.01, -0.04),
    Segment.SHIN: (0.19, 0.13),
}
HAND_DEPTH_GAIN = 0.3  # BlazePose tilts a hand about 25 degrees toward the camera, even if it is not foreshortened
RESIDUAL_BIAS_SLOPE_RANGE = (0.65, 0.35)  # a mean slope above the first is kept; one below the second is removed

SCALE_WEIGHTS = build_segment_table(
    {
        Segment.SPINE: 3,
        Segment.THIGH: 1,
        Segment.SHIN: 1,
        Segment.SHOULDER_LINE: 0.7,
        Segment.UPPER_ARM: 0.5,
        Segment.FOREARM: 0.3,
    }
)
SCALE_TAU_SECONDS = 0.3
UNOBSERVED_SEGMENT_WEIGHT = 1e-3
MAX_LOG_PROPORTION = 0.3  # log ratio of a person's segment length to the default

SEGMENT_LENGTH_QUANTILE = 0.8
# Fractions of `DEFAULT_LENGTHS_TORSOS`.
MIN_LENGTH_FRACTION = 0.75
MAX_LENGTH_FRACTION = 1.2
MAX_3D_LENGTH_FRACTION = 0.95  # for a length that depends on the tracker's depth

# Fractions of the segment length. Hip and shoulder landmarks are imprecise, and the spine shortens as it bends.
LENGTH_STD_FRACTIONS = build_segment_table(
    {
        Segment.SPINE: 0.1,
        Segment.THIGH: 0.1,
        Segment.SHIN: 0.12,
        Segment.HIP_LINE: 0.15,
        Segment.SHOULDER_LINE: 0.12,
        Segment.NECK: 0.25,
        Segment.KNUCKLE_LINE: 0.5,
    },
    0.07,
)
DEPTH_STD_FRACTION = 0.25
CANDIDATE_DEPTH_FRACTIONS = np.linspace(-1.1, 1.1, 45)
SHOULDER_NARROWING_FRACTION = 0.25  # raised arms narrow the shoulders, which would otherwise be interpreted as yaw
RAISED_ARM_Y_RANGE = (0.3, -0.8)  # y of the upper arm's direction at no narrowing and at full narrowing

FACE_FIT_ITERATIONS = 3
FACE_FIT_REGULARIZATION = 0.001
MIN_FACE_SCALE = 0.7  # relative to the torso length
MAX_FACE_SCALE = 1.6


def remove_depth_bias(segments: np.ndarray) -> np.ndarray:
    """Return `segments` without the lean, knee flexion and hand tilt that BlazePose reports for upright people."""
    segments = segments.copy()
    segments[:, Segment.HAND.indices, 2] *= HAND_DEPTH_GAIN
    upright_segments = _rotate_upright(segments)
    yaw_cosines = np.nan_to_num(normalize_vectors(upright_segments[:, Segment.SHOULDER_LINE])[:, :1])
    for segment, (side_view_slope, frontal_slope) in DEPTH_BIAS_SLOPES.items():
        heights, depths = upright_segments[:, segment.indices, 1], segments[:, segment.indices, 2]
        depths -= (side_view_slope + frontal_slope * yaw_cosines) * heights
        # The residual bias depends on camera tilt and clothing, so a small mean slope is treated as bias too.
        slopes = depths.mean(1) / np.where(np.abs(heights.mean(1)) > EPSILON, heights.mean(1), np.nan)
        if np.isfinite(slopes).any():
            mean_slope = compute_interquartile_mean(slopes[np.isfinite(slopes)])
            bias_weight = smoothstep(*RESIDUAL_BIAS_SLOPE_RANGE, np.abs(mean_slope))
            depths -= mean_slope * bias_weight * heights
    return segments


def _rotate_upright(segments: np.ndarray) -> np.ndarray:
    """Return `segments` with horizontal and inverted bodies rotated upright in the image plane, as their ROIs are."""
    angles = (compute_body_rolls(segments) * (1 - compute_upright_weights(segments)))[:, None]
    x, y, z = np.moveaxis(segments, -1, 0)
    return np.stack([x * np.cos(angles) + y * np.sin(angles), y * np.cos(angles) - x * np.sin(angles), z], -1)


def estimate_torso_lengths(segments: np.ndarray, visibility: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return the (frame,) unforeshortened torso length in pixels, weighting by (frame, segment) `visibility`."""
    segments = np.nan_to_num(segments)
    lengths = compute_norm(segments) + EPSILON
    in_plane_fractions = compute_norm(segments[..., :2]) / lengths
    weights = SCALE_WEIGHTS * (visibility + UNOBSERVED_SEGMENT_WEIGHT) * in_plane_fractions**4 + EPSILON**2
    log_ratios = np.log(lengths / DEFAULT_LENGTHS_TORSOS)
    log_scales = np.average(log_ratios, 1, weights)
    # Subtract this person's proportions, so that the scale does not depend on which segments are visible.
    log_proportions = np.average(log_ratios - log_scales[:, None], 0, weights)
    log_scales = np.average(log_ratios - np.clip(log_proportions, -MAX_LOG_PROPORTION, MAX_LOG_PROPORTION), 1, weights)
    frame_weights = weights.sum(1) / weights.sum(1).max() + 1e-6
    return np.exp(smooth_series(log_scales, times, velocity_tau=SCALE_TAU_SECONDS, weights=frame_weights))


def estimate_segment_lengths(segments: np.ndarray, visible_mask: np.ndarray) -> np.ndarray:
    """Return this person's (segment,) lengths, equal on both sides, from 2D or 3D `segments` in torsos.

    Each length is an upper quantile over the frames in the (frame, segment) `visible_mask`.
    """
    lengths = DEFAULT_LENGTHS_TORSOS.copy()
    for segment in Segment:
        visible_vectors = segments[:, segment.indices][visible_mask[:, segment.indices]]
        default_length = DEFAULT_LENGTHS_TORSOS[segment]
        if len(visible_vectors):
            length_2d, length_3d = (
                np.quantile(compute_norm(vectors), SEGMENT_LENGTH_QUANTILE, method="higher")
                for vectors in (visible_vectors[:, :2], visible_vectors)
            )
            length = max(length_2d, min(length_3d, MAX_3D_LENGTH_FRACTION * default_length))
            lengths[segment.indices] = np.clip(
                length, MIN_LENGTH_FRACTION * default_length, MAX_LENGTH_FRACTION * default_length
            )
    return lengths


def estimate_segment_depths(segments: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return `segments`, in torsos, with depths that combine the tracker's depth and the foreshortening of `lengths`.

    The depth is the posterior mean, not the mode, so it is continuous when its sign changes.
    """
    result = segments.copy()
    expected_lengths = np.tile(lengths[:, None], len(segments))
    upper_arm_y = normalize_vectors(_rotate_upright(segments)[:, Segment.UPPER_ARM.indices])[..., 1]
    raised_weights = smoothstep(*RAISED_ARM_Y_RANGE, upper_arm_y).mean(1)
    expected_lengths[Segment.SHOULDER_LINE] *= 1 - SHOULDER_NARROWING_FRACTION * raised_weights
    for index, vectors in enumerate(segments.swapaxes(0, 1) / expected_lengths[..., None]):
        in_plane_fractions = np.minimum(compute_norm(vectors[:, :2]), 1)[:, None]
        length_errors = (np.hypot(in_plane_fractions, CANDIDATE_DEPTH_FRACTIONS) - 1) / LENGTH_STD_FRACTIONS[index]
        depth_errors = (CANDIDATE_DEPTH_FRACTIONS - vectors[:, 2:]) / DEPTH_STD_FRACTION
        costs = length_errors**2 + depth_errors**2
        likelihoods = np.exp((costs.min(1, keepdims=True) - costs) / 2)
        result[:, index, 2] = expected_lengths[index] * (likelihoods @ CANDIDATE_DEPTH_FRACTIONS) / likelihoods.sum(1)
    return result


def fit_face_landmarks(
    face_points: np.ndarray, visible_mask: np.ndarray, segments: np.ndarray, torso_lengths: np.ndarray
) -> np.ndarray:
    """Return `MEAN_FACE_SHAPE` as (frame, 11, 3), fitted to the (frame, 11, 2) `face_points` in `visible_mask`.

    The face is not planar, so image positions alone determine the rotation. The fit is regularized toward the chest's
    rotation, which dominates when few points are visible. Depth is relative to the ear center.
    """
    face_points = np.nan_to_num(face_points)
    weights = visible_mask[..., None].astype(float)
    visible_count = weights.sum(1, keepdims=True) + EPSILON
    shape_center, face_center = (
        (weights * points).sum(1, keepdims=True) / visible_count for points in (lm.MEAN_FACE_SHAPE, face_points)
    )
    centered_shape = weights * (lm.MEAN_FACE_SHAPE - shape_center)
    regularizer = FACE_FIT_REGULARIZATION * np.eye(3)
    axes = compute_chest_axes(segments)[:, :2]
    scale = torso_lengths[:, None, None]
    for _ in range(FACE_FIT_ITERATIONS):
        prior = regularizer @ transpose_matrices(scale * axes)
        projection = np.linalg.solve(
            transpose_matrices(centered_shape) @ centered_shape + regularizer,
            transpose_matrices(centered_shape) @ (face_points - face_center) + prior,
        )
        u, singular_values, vt = np.linalg.svd(transpose_matrices(projection), full_matrices=False)
        axes = u @ vt
        scale = np.clip(singular_values.mean(1), MIN_FACE_SCALE * torso_lengths, MAX_FACE_SCALE * torso_lengths)
        scale = scale[:, None, None]
    positions = face_center + scale * (lm.MEAN_FACE_SHAPE - shape_center) @ transpose_matrices(axes)
    depths = scale * lm.MEAN_FACE_SHAPE @ np.cross(axes[:, 0], axes[:, 1])[..., None]
    return np.concatenate([positions, depths], -1)
