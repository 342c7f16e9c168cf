"""Ground contact: the ground level, jumps, perspective scale, foot pitch, and legs for a clip that shows none.

Each function processes one shot. `segments` is (frame, segment, 3), and lengths are in torsos unless stated otherwise.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import grey_closing, grey_dilation, grey_opening, morphological_gradient

from odpg_video.motion.skeleton import landmarks as lm
from odpg_video.motion.skeleton.inverse_kinematics import FOOT_BONES
from odpg_video.motion.skeleton.kinematic_tree import (
    CAMERA_HEIGHT_TORSOS,
    FLAT_FOOT_PITCH_RADIANS,
    SIDE_OFFSETS,
    Segment,
    compute_upright_weights,
)
from odpg_video.motion.skeleton.pose import Bone, PoseSequence
from odpg_video.motion.skeleton.time_series import (
    compute_interquartile_mean,
    compute_time_steps,
    compute_time_to_nearest_known,
    compute_window_size,
    smooth_series,
)
from odpg_video.motion.skeleton.vector_math import (
    DOWN,
    EPSILON,
    apply_twist,
    axis_angle_to_matrix,
    compute_norm,
    lerp,
    limit_joint_angle,
    normalize_vectors,
    project_onto_plane,
    rotate_vectors,
    solve_two_bone_ik,
)
from odpg_video.utils.numeric import smoothstep

SOFT_CLAMP_LINEAR_FRACTION = 0.6  # of the limit
SOFT_CLAMP_SATURATING_FRACTION = 0.4  # the remainder
DRIFT_TAU_SECONDS = 0.25  # for slow signals: excess travel, the ground level and the scale
VISIBILITY_FADE_RANGE_SECONDS = (0.8, 0.25)  # time from the nearest observation at weight 0 and 1

# The landmarks that can support the body, each with the approximate distance from it to the surface.
SUPPORT_RADII_TORSOS = (
    (lm.TOES, 0.0),
    (lm.KNEES, 0.08),
    (lm.HIPS, 0.15),
    (lm.SHOULDERS, 0.1),
    (lm.ELBOWS, 0.05),
    (lm.WRISTS, 0.03),
    (lm.INDEX_KNUCKLES, 0.1),
    (lm.EARS, 0.22),
)

MAX_JUMP_SECONDS = 0.8
JUMP_HEIGHT_RANGE_TORSOS = (0.07, 0.2)  # at jump weight 0 and 1; a toe's tracking error reaches the first
GRAVITY_TORSOS_PER_SECOND_SQUARED = 20.0
FLIGHT_ACCELERATION_RANGE_GRAVITIES = (0.25, 2.0)  # wide, to allow for slow motion and for legs that are drawn up
BALLISTIC_FRACTION_RANGE = (0.05, 0.35)  # of a rise, at jump weight 0 and 1
PLANTED_WINDOW_SECONDS = 0.27
PLANTED_TRAVEL_RANGE_TORSOS = (0.08, 0.04)  # within the window, at weight 0 and 1; free fall gives at least 0.15
MAX_SCALE_CHANGE_FRACTION = 0.1
# A pitch above the first value is kept, and one below the second is removed.
LEG_PITCH_BIAS_RANGE_RADIANS = (np.radians(60), np.radians(45))

FOOT_LIFT_RANGE_TORSOS = (0.06, 0.3)  # height above the lower ankle at lift weight 0 and 1
PLANTED_PITCH_QUANTILE = 0.35
PLANTED_PITCH_GAIN = 0.1  # fraction of the measured pitch variation that is kept
LIFTED_PITCH_GAIN = 0.7  # added at lift weight 1
STANDING_SHIN_Y_RANGE = (0.1, 0.5)  # y of the shin's direction at which a foot's pitch is corrected with weight 0 and 1
# Emulates the downward view of the feet, which orthographic projection lacks.
GROUND_VIEW_ANGLE_RADIANS = np.radians(17)
GROUND_NORMAL = np.array([0, -np.cos(GROUND_VIEW_ANGLE_RADIANS), -np.sin(GROUND_VIEW_ANGLE_RADIANS)])
MAX_FOOT_ROLL_CORRECTION_RADIANS = np.radians(40)

MAX_HIP_SWAY_TORSOS = 0.4  # relative to synthesized feet; beyond it, the feet move too


@dataclass(frozen=True)
class StanceConfig:
    """Parameters of the standing legs that replace unobserved legs."""

    max_yaw_offset_radians: float = np.radians(50)  # of the hips relative to the feet; beyond it, the feet rotate too
    ankle_to_hip_width_ratio: float = 1.15
    max_leg_extension_fraction: float = 0.998
    max_horizontal_offset_fraction: float = 0.7  # from hip to ankle, relative to the thigh length
    standing_height_window_seconds: float = 4
    standing_height_tau_seconds: float = 0.5
    max_hip_drop_torsos: float = 0.4
    min_shin_y_torsos: float = 0.3
    # Weights of the vectors that sum to the directions of the knees and feet.
    turnout_weight: float = 0.3
    foot_down_weight: float = 0.7
    foot_forward_weight: float = 0.7


STANCE = StanceConfig()


def soft_clamp(values: np.ndarray, limit: float) -> np.ndarray:
    """Clamp `values` smoothly to [-limit, limit]. Values within `SOFT_CLAMP_LINEAR_FRACTION` of it are unchanged."""
    linear_limit = SOFT_CLAMP_LINEAR_FRACTION * limit
    soft_range = SOFT_CLAMP_SATURATING_FRACTION * limit
    linear_values = np.clip(values, -linear_limit, linear_limit)
    return linear_values + soft_range * np.tanh((values - linear_values) / soft_range)


def compute_smoothed_excess(values: np.ndarray, limit: float, times: np.ndarray) -> np.ndarray:
    """Return the low-frequency part of what `soft_clamp` removes from (frame,) `values`."""
    return smooth_series(values - soft_clamp(values, limit), times, acceleration_tau=DRIFT_TAU_SECONDS)


def compute_visibility_weights(visible_mask: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return (frame,) weights that are 1 in `visible_mask` and in short gaps, and fade to 0 in long gaps."""
    return smoothstep(*VISIBILITY_FADE_RANGE_SECONDS, compute_time_to_nearest_known(visible_mask, times))


def compute_support_ys(points: np.ndarray, torso_lengths: np.ndarray | float) -> np.ndarray:
    """Return the (frame,) y of the lowest part of the body at (frame, 33, 3) `points`: a toe, for a standing body."""
    return np.max([points[:, pair, 1].max(1) + radius * torso_lengths for pair, radius in SUPPORT_RADII_TORSOS], 0)


def estimate_ground_ys(support_ys: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return the (frame,) y of the ground under the dancer: `support_ys` without its brief rises."""
    return smooth_series(support_ys + _measure_rises(support_ys, times), times, acceleration_tau=DRIFT_TAU_SECONDS)


def estimate_jump_heights(points: np.ndarray, torso_lengths: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return the (frame,) jump heights in torsos, from (frame, 33, 3) `points` and `torso_lengths` in pixels.

    In a jump, the lowest part, the hips and each foot all rise briefly, with about the acceleration of gravity. A
    flatter rise is a step away from the camera, and a sharper one is a tracking error.
    """
    window_size = compute_window_size(MAX_JUMP_SECONDS, times)
    time_step = np.median(compute_time_steps(times)) if len(times) > 1 else 0
    free_fall = -GRAVITY_TORSOS_PER_SECOND_SQUARED / 2 * (time_step * (np.arange(window_size) - window_size // 2)) ** 2
    trajectories = compute_support_ys(points, torso_lengths), points[:, lm.HIPS, 1].mean(1), *points[:, lm.TOES, 1].T
    rises = np.min([_measure_rises(ys, times) for ys in trajectories], 0) / torso_lengths
    # An opening by a parabola keeps the part of a peak whose acceleration is at most the parabola's.
    flat_heights, heights = (
        grey_opening(rises, structure=gravities * free_fall, mode="nearest")
        for gravities in FLIGHT_ACCELERATION_RANGE_GRAVITIES
    )
    ballistic_weights = smoothstep(*BALLISTIC_FRACTION_RANGE, (heights - flat_heights) / (heights + EPSILON))
    flight_weights = ballistic_weights * (1 - _detect_planted_foot(points, torso_lengths, times))
    return heights * flight_weights * smoothstep(*JUMP_HEIGHT_RANGE_TORSOS, heights)


def _detect_planted_foot(points: np.ndarray, torso_lengths: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return (frame,) weights that are 1 where a toe's y is constant for longer than is possible in flight."""
    window_shape = max(compute_window_size(PLANTED_WINDOW_SECONDS, times), 3), 1
    travel = morphological_gradient(points[:, lm.TOES, 1], window_shape, mode="nearest") / torso_lengths[:, None]
    return grey_dilation(smoothstep(*PLANTED_TRAVEL_RANGE_TORSOS, travel), window_shape, mode="nearest").max(1)


def _measure_rises(ys: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return the (frame,) height of the rises in `ys` that start and end within the shot and `MAX_JUMP_SECONDS`."""
    window_size = compute_window_size(MAX_JUMP_SECONDS, times)
    return grey_closing(np.pad(ys, window_size, "edge"), window_size)[window_size:-window_size] - ys


def estimate_perspective_scale(ground_ys: np.ndarray, torso_lengths: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return the (frame,) body scale relative to its median, from (frame,) inputs in pixels.

    `ground_ys` and `torso_lengths` each imply a scale change. The smaller is used, or none if their signs differ.
    """
    median_length = np.median(torso_lengths)
    changes_from_ground = (ground_ys - np.median(ground_ys)) / median_length / CAMERA_HEIGHT_TORSOS
    changes = np.median([changes_from_ground, torso_lengths / median_length - 1, np.zeros(len(ground_ys))], 0)
    return 1 + soft_clamp(smooth_series(changes, times, acceleration_tau=DRIFT_TAU_SECONDS), MAX_SCALE_CHANGE_FRACTION)


def remove_leg_pitch_bias(segments: np.ndarray, visible_mask: np.ndarray) -> np.ndarray:
    """Return `segments` without the mean pitch common to thighs and shins in the (frame,) `visible_mask`.

    Such a pitch is caused by a camera above or below the dancer. A large one indicates a seated person, and is kept.
    """
    upright_weights = compute_upright_weights(segments)
    visible_mask = visible_mask & (upright_weights > 0)
    if not visible_mask.any():
        return segments
    mean_vectors = (segments[visible_mask, segment.indices].mean(1) for segment in (Segment.THIGH, Segment.SHIN))
    pitches = [compute_interquartile_mean(np.arctan2(vectors[:, 2], vectors[:, 1])) for vectors in mean_vectors]
    pitch_bias = np.median([*pitches, 0]) * smoothstep(*LEG_PITCH_BIAS_RANGE_RADIANS, np.abs(pitches).min())
    correction = axis_angle_to_matrix(np.array([1.0, 0, 0]), -pitch_bias * upright_weights[:, None])
    segments = segments.copy()
    segments[:, Segment.THIGH :] = rotate_vectors(correction, segments[:, Segment.THIGH :])
    return segments


def align_feet_to_ground(segments: np.ndarray) -> np.ndarray:
    """Return `segments` with planted feet flat on the ground, regardless of heel height and camera position."""
    standing_weights = smoothstep(*STANDING_SHIN_Y_RANGE, normalize_vectors(segments[:, Segment.SHIN.indices])[..., 1])
    if not standing_weights.any():
        return segments
    feet = segments[:, Segment.FOOT.indices]
    segments = segments.copy()
    pitch = np.arctan2(feet[..., 1], compute_norm(feet[..., ::2]))
    ankle_ys = (
        segments[:, Segment.THIGH.indices, 1]
        + segments[:, Segment.SHIN.indices, 1]
        + SIDE_OFFSETS[:, 0] * segments[:, [Segment.HIP_LINE], 1]
    )
    lift_weights = smoothstep(*FOOT_LIFT_RANGE_TORSOS, ankle_ys.max(1, keepdims=True) - ankle_ys)
    pitch_gains = PLANTED_PITCH_GAIN + LIFTED_PITCH_GAIN * lift_weights
    planted_pitch = np.quantile(pitch[standing_weights > 0], PLANTED_PITCH_QUANTILE)
    pitch = FLAT_FOOT_PITCH_RADIANS + pitch_gains * (pitch - planted_pitch)
    headings = normalize_vectors(project_onto_plane(feet, DOWN), np.array([0, 0, -1.0]))
    # The hips give the sign, because toes that point away from the camera are tracked unreliably.
    toward_camera_weights = normalize_vectors(segments[:, Segment.HIP_LINE])[:, :1] * np.abs(headings[..., 2])
    pitch += GROUND_VIEW_ANGLE_RADIANS * toward_camera_weights
    directions = np.cos(pitch)[..., None] * headings + np.sin(pitch)[..., None] * DOWN
    directions = normalize_vectors(lerp(normalize_vectors(feet), directions, standing_weights))
    segments[:, Segment.FOOT.indices] = compute_norm(feet)[..., None] * directions
    return segments


def level_planted_soles(poses: PoseSequence) -> PoseSequence:
    """Return `poses` with each planted foot rolled about its bone onto its sole, instead of tilting with the shin."""
    rotations = poses.rotations.copy()
    foot_axes = rotations[:, FOOT_BONES]
    rolls = np.arctan2(foot_axes[..., 0] @ GROUND_NORMAL, foot_axes[..., 2] @ GROUND_NORMAL)
    standing_weights = smoothstep(*STANDING_SHIN_Y_RANGE, rotations[:, [Bone.LEFT_SHIN, Bone.RIGHT_SHIN], 1, 1])
    corrections = poses.contacts * standing_weights * limit_joint_angle(rolls, MAX_FOOT_ROLL_CORRECTION_RADIANS)
    rotations[:, FOOT_BONES] = apply_twist(foot_axes, corrections)
    return replace(poses, rotations=rotations)


def synthesize_unobserved_legs(
    segments: np.ndarray, hip_positions: np.ndarray, visibility_weights: np.ndarray, times: np.ndarray
) -> np.ndarray:
    """Return `segments` with unobserved legs replaced by legs from (frame, 2) `hip_positions` to planted feet.

    `visibility_weights` (frame, 2) is the weight of the tracked thighs and of the tracked shins.
    """
    thigh_lengths = compute_norm(segments[:, Segment.THIGH.indices])
    shin_lengths = compute_norm(segments[:, Segment.SHIN.indices])
    hip_line = segments[:, Segment.HIP_LINE]
    hip_yaw = np.unwrap(np.arctan2(hip_line[:, 2], hip_line[:, 0]))
    mean_yaw = hip_yaw.mean()
    foot_yaw = mean_yaw + compute_smoothed_excess(hip_yaw - mean_yaw, STANCE.max_yaw_offset_radians, times)
    left = np.stack([np.cos(foot_yaw), np.zeros(len(foot_yaw)), np.sin(foot_yaw)], 1)[:, None]
    forward = np.cross(DOWN, left)

    hip_xs, hip_ys = hip_positions[:, 0], hip_positions[:, 1]
    ankle_line = STANCE.ankle_to_hip_width_ratio * compute_norm(hip_line)[:, None, None] * left
    ankle_offsets = SIDE_OFFSETS * (ankle_line - hip_line[:, None])  # (frame, side, 3) from each hip to its ankle
    ankle_offsets[..., 0] += (compute_smoothed_excess(hip_xs, MAX_HIP_SWAY_TORSOS, times) - hip_xs)[:, None]
    max_leg_lengths = STANCE.max_leg_extension_fraction * (thigh_lengths + shin_lengths)
    horizontal_distances = np.minimum(
        compute_norm(ankle_offsets[..., ::2]), STANCE.max_horizontal_offset_fraction * thigh_lengths
    )
    max_hip_heights = np.sqrt(max_leg_lengths**2 - horizontal_distances**2)
    window_size = compute_window_size(STANCE.standing_height_window_seconds, times)
    standing_hip_ys = smooth_series(
        grey_opening(hip_ys, window_size, mode="nearest"), times, acceleration_tau=STANCE.standing_height_tau_seconds
    )
    hip_drop = soft_clamp(np.maximum(hip_ys - standing_hip_ys, 0), STANCE.max_hip_drop_torsos)
    ankle_offsets[..., 1] += ((max_hip_heights - ankle_offsets[..., 1]).min(1) - hip_drop)[:, None]

    turnout = STANCE.turnout_weight * SIDE_OFFSETS * left
    thighs = solve_two_bone_ik(ankle_offsets, thigh_lengths, shin_lengths, forward + turnout)

    segments = segments.copy()

    def blend_direction(segment: Segment, synthesized_vectors: np.ndarray, tracked_weights: np.ndarray) -> None:
        """Blend the direction of `segment` with `synthesized_vectors` in place, preserving its length."""
        vectors = segments[:, segment.indices]
        directions = lerp(normalize_vectors(synthesized_vectors), normalize_vectors(vectors), tracked_weights[:, None])
        vectors[:] = compute_norm(vectors)[..., None] * normalize_vectors(directions)

    blend_direction(Segment.THIGH, thighs, visibility_weights[:, 0])
    shins = np.maximum(ankle_offsets - segments[:, Segment.THIGH.indices], [-np.inf, STANCE.min_shin_y_torsos, -np.inf])
    blend_direction(Segment.SHIN, shins, visibility_weights[:, 1])
    feet = STANCE.foot_down_weight * DOWN + STANCE.foot_forward_weight * forward + turnout
    blend_direction(Segment.FOOT, feet, visibility_weights[:, 1])
    return segments
