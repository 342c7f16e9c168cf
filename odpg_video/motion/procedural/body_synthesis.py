"""Synthesis of full-body landmarks from foot trajectories and keyframe curves.

The hips follow the weight shift, the shoulders counter-rotate, the arms lag and the head leads. Arrays have one sample
per `1 / SAMPLE_RATE_HZ` seconds of the loop. Lengths are in torsos and angles in radians unless named otherwise.
"""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import minimum_filter1d

from odpg_video.motion.procedural.footsteps import FootTrajectories, compute_foot_trajectories
from odpg_video.motion.procedural.keyframes import LEFT, RIGHT, MotionKeyframes
from odpg_video.motion.procedural.periodic_curves import (
    SAMPLE_RATE_HZ,
    compute_sample_times,
    delay_curve,
    interpolate_keyframes,
    smooth_curve,
)
from odpg_video.motion.skeleton import landmarks as lm
from odpg_video.motion.skeleton.kinematic_tree import SIDE_OFFSETS, Segment, assemble_landmarks
from odpg_video.motion.skeleton.vector_math import (
    DOWN,
    apply_swing,
    axis_angle_to_matrix,
    build_orthonormal_basis,
    compute_norm,
    dot,
    lerp,
    normalize_vectors,
    rotate_vectors,
    solve_two_bone_ik,
    transpose_matrices,
)

LEFT_AXIS, UP_AXIS, FORWARD_AXIS = np.eye(3)  # in body space
BODY_TO_CAMERA_ROTATION = np.diag([1.0, -1, -1])
MAX_LEG_EXTENSION_FRACTION = 0.9995  # of the leg length
BREATH_PERIOD_SECONDS = 3.5

# The hand-on-hip pose of the right arm, in the pelvis's axes.
HAND_ON_HIP_WRIST_OFFSET_TORSOS = np.array([-0.2, 0.27, 0.03])  # from the right hip
HAND_ON_HIP_ELBOW_DIRECTION = np.array([-1, 0, -0.45])
HAND_ON_HIP_HAND_DIRECTION = np.array([0.5, -0.6, 0.6])


@dataclass(frozen=True)
class GaitConfig:
    """Parameters of the hip position and the legs. A `sigma` is that of a Gaussian filter over time."""

    heading_sigma_seconds: float = 0.16
    stride_sigma_seconds: float = 0.07
    weight_shift_sigma_seconds: float = 0.09
    hip_position_sigma_seconds: float = 0.14
    hip_forward_offset_torsos: float = 0.11  # from the midpoint of the ankles
    stance_width_sigma_seconds: float = 0.2
    min_hip_sway_torsos: float = 0.04
    hip_sway_per_stance_width: float = 0.27
    hip_height_window_seconds: float = 0.07
    hip_height_sigma_seconds: float = 0.04
    knee_inward_weight: float = 0.4


@dataclass(frozen=True)
class TrunkConfig:
    """Parameters of the trunk and head. `<output>_per_<input>` is the gain from an input curve to an angle."""

    pelvis_yaw_per_twist: float = 0.6
    pelvis_yaw_per_stride: float = 0.13
    pelvis_roll_per_weight_shift: float = 0.14
    sway_delay_seconds: float = 0.08
    spine_roll_per_sway: float = 0.07
    spine_pitch_radians: float = -0.02
    spine_pitch_per_breath: float = 0.008
    chest_heading_sigma_seconds: float = 0.2
    chest_heading_lead_seconds: float = 0.06
    chest_twist_delay_seconds: float = 0.06
    chest_yaw_per_stride: float = 0.09
    chest_roll_per_sway: float = -0.06
    neck_forward_weight: float = 0.22
    head_heading_sigma_seconds: float = 0.25
    head_heading_lead_seconds: float = 0.14
    head_yaw_per_twist: float = 0.25
    head_camera_bias_radians: float = 0.16
    head_roll_delay_seconds: float = 0.2
    head_roll_sigma_seconds: float = 0.2
    head_roll_per_weight_shift: float = -0.05
    head_pitch_delay_seconds: float = 0.4
    head_pitch_per_breath: float = 0.012


@dataclass(frozen=True)
class ArmConfig:
    """Parameters of the arm swing. `<output>_per_<input>` is the gain from an input curve to an angle."""

    swing_per_stride: float = 0.3
    left_swing_gain: float = 1.08
    right_swing_gain_reduction: float = 0.16
    abduction_per_weight_shift: float = 0.05
    abduction_delay_seconds: float = 0.1
    abduction_per_elbow_flexion: float = 0.35
    upper_arm_delay_seconds: float = 0.03
    upper_arm_flexion_per_swing: float = 0.85
    upper_arm_extension_degrees: float = 4
    left_rest_flexion_degrees: float = 13
    right_extra_flexion_degrees: float = 3
    # A softplus of the swing adds flexion when the arm is forward.
    forward_flexion_radians: float = 0.06
    forward_flexion_scale_radians: float = 0.1
    forearm_delay_seconds: float = 0.09
    forearm_adduction_per_swing: float = 0.15
    hand_delay_seconds: float = 0.15
    hand_adduction_radians: float = 0.16
    thumb_inward_weight: float = 0.45


GAIT = GaitConfig()
TRUNK = TrunkConfig()
ARM = ArmConfig()


def synthesize_landmarks(keyframes: MotionKeyframes, lengths: np.ndarray, face_scale: float) -> np.ndarray:
    """Return (sample, 33, 3) landmarks over one loop, in torsos, for a body with (segment,) `lengths`."""
    period = keyframes.period_seconds
    feet = compute_foot_trajectories(keyframes, lengths[Segment.FOOT])
    heading = _compute_mean_heading(feet, GAIT.heading_sigma_seconds)
    heading_axes = _compute_body_axes(heading)
    left, forward = heading_axes[..., 0], heading_axes[..., 2]
    foot_separation = feet.ground_positions[:, LEFT] - feet.ground_positions[:, RIGHT]
    # `stride` is about 1 when the left foot is one step in front, and `weight_shift` when it supports the body.
    stride = smooth_curve(dot(foot_separation, forward), GAIT.stride_sigma_seconds)
    lift_difference = feet.lift_weights[:, RIGHT] - feet.lift_weights[:, LEFT]
    weight_shift = np.tanh(
        interpolate_keyframes(keyframes.weight_shift, period)
        + smooth_curve(lift_difference, GAIT.weight_shift_sigma_seconds)
    )
    twist = np.radians(interpolate_keyframes(keyframes.body_twist, period))
    breath_count = max(round(period / BREATH_PERIOD_SECONDS), 1)
    breath = np.sin(2 * np.pi * breath_count * compute_sample_times(period) / period)

    pelvis_axes = _compute_body_axes(
        heading + TRUNK.pelvis_yaw_per_twist * twist - TRUNK.pelvis_yaw_per_stride * stride,
        roll=TRUNK.pelvis_roll_per_weight_shift * weight_shift,
    )
    sway = delay_curve(weight_shift, TRUNK.sway_delay_seconds)
    spine_pitch = TRUNK.spine_pitch_radians + TRUNK.spine_pitch_per_breath * breath
    spine_axes = _compute_body_axes(heading, roll=TRUNK.spine_roll_per_sway * sway, pitch=spine_pitch)
    chest_heading = _compute_mean_heading(feet, TRUNK.chest_heading_sigma_seconds, TRUNK.chest_heading_lead_seconds)
    chest_twist = delay_curve(twist + TRUNK.chest_yaw_per_stride * stride, TRUNK.chest_twist_delay_seconds)
    chest_axes = _compute_body_axes(chest_heading + chest_twist, roll=TRUNK.chest_roll_per_sway * sway)
    # The head leads in a turn, and is biased toward the camera.
    head_yaw = _compute_mean_heading(feet, TRUNK.head_heading_sigma_seconds, TRUNK.head_heading_lead_seconds)
    head_yaw += (
        TRUNK.head_yaw_per_twist * twist
        + np.radians(interpolate_keyframes(keyframes.head_yaw, period))
        - TRUNK.head_camera_bias_radians * np.sin(head_yaw) * (1 + np.cos(head_yaw))
    )
    head_sway = smooth_curve(delay_curve(weight_shift, TRUNK.head_roll_delay_seconds), TRUNK.head_roll_sigma_seconds)
    head_pitch = TRUNK.head_pitch_per_breath * delay_curve(breath, TRUNK.head_pitch_delay_seconds)
    head_axes = _compute_body_axes(head_yaw, roll=TRUNK.head_roll_per_weight_shift * head_sway, pitch=head_pitch)

    segments = np.zeros((len(heading), len(lengths), 3))
    segments[:, Segment.SPINE] = spine_axes[..., 1]
    segments[:, Segment.HIP_LINE] = pelvis_axes[..., 0]
    segments[:, Segment.SHOULDER_LINE] = chest_axes[..., 0]
    segments[:, Segment.NECK] = normalize_vectors(
        spine_axes[..., 1] + head_axes[..., 1] + TRUNK.neck_forward_weight * chest_axes[..., 2]
    )
    arm_swing = np.radians(interpolate_keyframes(keyframes.arm_swing, period)) - ARM.swing_per_stride * stride
    elbow_flexion = np.radians(interpolate_keyframes(keyframes.elbow_flexion, period))
    for side in (LEFT, RIGHT):
        _set_arm_directions(
            segments, side, chest_axes, arm_swing, weight_shift, elbow_flexion, keyframes.arm_abduction_degrees
        )
    segments *= lengths[:, None]
    _blend_hand_to_hip(segments, pelvis_axes, interpolate_keyframes(keyframes.hand_on_hip, period))

    foot_centers = smooth_curve(feet.ground_positions.mean(1), GAIT.hip_position_sigma_seconds)
    hip_centers = foot_centers + GAIT.hip_forward_offset_torsos * forward
    stance_width = smooth_curve(np.abs(dot(foot_separation, left)), GAIT.stance_width_sigma_seconds)
    sway_amplitude = GAIT.min_hip_sway_torsos + GAIT.hip_sway_per_stance_width * stance_width
    hip_centers += (weight_shift * sway_amplitude)[:, None] * left
    _solve_hips_and_legs(segments, hip_centers, feet, lengths, interpolate_keyframes(keyframes.hip_drop, period))
    face_offsets = face_scale * lm.MEAN_FACE_SHAPE @ transpose_matrices(head_axes)
    return assemble_landmarks(hip_centers + segments[:, Segment.SPINE], segments, face_offsets)


def _compute_mean_heading(feet: FootTrajectories, sigma_seconds: float, lead_seconds: float = 0.0) -> np.ndarray:
    """Return the (sample,) smoothed mean heading of `feet`, advanced by `lead_seconds`.

    The mean is circular, because the headings at the start and the end of a loop may differ by 2 pi.
    """
    return np.angle(delay_curve(smooth_curve(np.exp(1j * feet.headings).mean(1), sigma_seconds), -lead_seconds))


def _compute_body_axes(
    heading: np.ndarray, roll: np.ndarray | float = 0.0, pitch: np.ndarray | float = 0.0
) -> np.ndarray:
    """Return (sample, 3, 3) rotations whose columns are left, up and forward.

    A positive `roll` raises the left side, and a positive `pitch` leans forward.
    """
    return (
        BODY_TO_CAMERA_ROTATION
        @ axis_angle_to_matrix(UP_AXIS, heading)
        @ axis_angle_to_matrix(FORWARD_AXIS, np.asarray(roll))
        @ axis_angle_to_matrix(LEFT_AXIS, np.asarray(pitch))
    )


def _set_arm_directions(
    segments: np.ndarray,
    side: int,
    chest_axes: np.ndarray,
    arm_swing: np.ndarray,
    weight_shift: np.ndarray,
    elbow_flexion: np.ndarray,
    abduction_degrees: float,
) -> None:
    """Write one arm's unit directions to `segments`. Each segment lags its parent, and the left arm swings farther."""
    side_sign = 1 - 2 * side
    upright_axes = apply_swing(chest_axes, -DOWN)
    swing = side_sign * (ARM.left_swing_gain - ARM.right_swing_gain_reduction * side) * arm_swing
    # The abduction increases on the supporting side, so that the arm does not intersect the hip.
    hip_clearance = ARM.abduction_per_weight_shift * side_sign * delay_curve(weight_shift, ARM.abduction_delay_seconds)
    upper_arm_abduction = np.radians(abduction_degrees) + hip_clearance

    def compute_direction(flexion: np.ndarray, abduction: np.ndarray) -> np.ndarray:
        local_direction = np.stack([side_sign * np.sin(abduction), -np.cos(flexion), np.sin(flexion)], -1)
        return normalize_vectors(rotate_vectors(upright_axes, local_direction))

    def compute_lower_arm_flexion(delay_seconds: float) -> np.ndarray:
        delayed_swing = delay_curve(swing, delay_seconds)
        rest_flexion = np.radians(ARM.left_rest_flexion_degrees + ARM.right_extra_flexion_degrees * side)
        softplus = np.logaddexp(0, delayed_swing / ARM.forward_flexion_scale_radians)
        return rest_flexion + elbow_flexion + delayed_swing + ARM.forward_flexion_radians * softplus

    upper_arm_swing = ARM.upper_arm_flexion_per_swing * delay_curve(swing, ARM.upper_arm_delay_seconds)
    segments[:, Segment.UPPER_ARM + side] = compute_direction(
        upper_arm_swing - np.radians(ARM.upper_arm_extension_degrees), upper_arm_abduction
    )
    lower_arm_abduction = upper_arm_abduction + ARM.abduction_per_elbow_flexion * elbow_flexion
    forearm_adduction = ARM.forearm_adduction_per_swing * delay_curve(swing, ARM.forearm_delay_seconds)
    segments[:, Segment.FOREARM + side] = compute_direction(
        compute_lower_arm_flexion(ARM.forearm_delay_seconds), lower_arm_abduction - forearm_adduction
    )
    segments[:, Segment.HAND + side] = hand_direction = compute_direction(
        compute_lower_arm_flexion(ARM.hand_delay_seconds), lower_arm_abduction - ARM.hand_adduction_radians
    )
    thumb_direction = upright_axes[..., 2] - ARM.thumb_inward_weight * side_sign * upright_axes[..., 0]
    segments[:, Segment.KNUCKLE_LINE + side] = build_orthonormal_basis(thumb_direction, hand_direction)[..., 0]


def _blend_hand_to_hip(segments: np.ndarray, pelvis_axes: np.ndarray, weights: np.ndarray) -> None:
    """Blend the right arm in `segments` to the hand-on-hip pose by (sample,) `weights`, in place."""
    upper_arm, forearm, hand = (
        segments[:, segment + RIGHT] for segment in (Segment.UPPER_ARM, Segment.FOREARM, Segment.HAND)
    )
    shoulder = segments[:, Segment.SPINE] - segments[:, Segment.SHOULDER_LINE] / 2
    target_wrist = rotate_vectors(pelvis_axes, HAND_ON_HIP_WRIST_OFFSET_TORSOS) - segments[:, Segment.HIP_LINE] / 2
    wrist_offset = lerp(upper_arm + forearm, target_wrist - shoulder, weights)
    elbow_direction = normalize_vectors(normalize_vectors(upper_arm) - normalize_vectors(forearm))
    pole_vector = lerp(elbow_direction, rotate_vectors(pelvis_axes, HAND_ON_HIP_ELBOW_DIRECTION), weights)
    forearm_length = compute_norm(forearm)
    upper_arm[:] = solve_two_bone_ik(wrist_offset, compute_norm(upper_arm), forearm_length, pole_vector)
    forearm[:] = forearm_length[:, None] * normalize_vectors(wrist_offset - upper_arm)
    hand_direction = lerp(normalize_vectors(hand), rotate_vectors(pelvis_axes, HAND_ON_HIP_HAND_DIRECTION), weights)
    hand[:] = compute_norm(hand)[:, None] * normalize_vectors(hand_direction)


def _solve_hips_and_legs(
    segments: np.ndarray, hip_centers: np.ndarray, feet: FootTrajectories, lengths: np.ndarray, hip_drop: np.ndarray
) -> None:
    """Raise (sample, 3) `hip_centers` and write the legs to `segments`, both in place.

    The hip height is the maximum at which both legs reach `feet`, minus `hip_drop`.
    """
    thigh_lengths, shin_lengths = lengths[Segment.THIGH.indices], lengths[Segment.SHIN.indices]
    hip_line = segments[:, [Segment.HIP_LINE]]
    ankle_offsets = feet.ankles - hip_centers[:, None] - SIDE_OFFSETS * hip_line
    max_leg_lengths = MAX_LEG_EXTENSION_FRACTION * (thigh_lengths + shin_lengths)
    max_leg_heights = np.sqrt(max_leg_lengths**2 - compute_norm(ankle_offsets[..., ::2]) ** 2)
    max_hip_heights = (max_leg_heights - ankle_offsets[..., 1]).min(1)
    window_size = round(GAIT.hip_height_window_seconds * SAMPLE_RATE_HZ)
    max_hip_heights = minimum_filter1d(max_hip_heights, window_size, mode="wrap")
    hip_heights = smooth_curve(max_hip_heights, GAIT.hip_height_sigma_seconds) - hip_drop
    hip_centers[:, 1] -= hip_heights
    ankle_offsets[..., 1] += hip_heights[:, None]
    segments[:, Segment.FOOT.indices] = feet.toes - feet.ankles
    foot_directions = normalize_vectors(segments[:, Segment.FOOT.indices] * (1, 0, 1))
    pole_vectors = foot_directions - GAIT.knee_inward_weight * SIDE_OFFSETS * normalize_vectors(hip_line)
    segments[:, Segment.THIGH.indices] = solve_two_bone_ik(ankle_offsets, thigh_lengths, shin_lengths, pole_vectors)
    segments[:, Segment.SHIN.indices] = ankle_offsets - segments[:, Segment.THIGH.indices]
