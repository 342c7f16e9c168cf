"""Analytic inverse kinematics from landmarks to bones, by swing-twist decomposition.

Landmarks determine the direction of a bone but barely constrain its twist. Each limb therefore starts from its parent's
axes and swings to its direction via the middle of its joint's range. This keeps the swing's singularity outside the
range, and yields the twist of a relaxed limb. Measured twist (from the bend of an elbow or knee, or from the knuckle
line) is added, weighted by its confidence and clamped to the joint's limit.

Column 2 of a rotation points forward when the body stands with its arms down and its thumbs forward.
`side` is 0 for left and 1 for right.
"""

from collections.abc import Callable

import numpy as np

from odpg_video.motion.skeleton import landmarks as lm
from odpg_video.motion.skeleton.pose import Bone, Pose, PoseSequence
from odpg_video.motion.skeleton.time_series import smooth_series
from odpg_video.motion.skeleton.track import Timeline
from odpg_video.motion.skeleton.vector_math import (
    EPSILON,
    apply_swing,
    apply_twist,
    axis_angle_to_matrix,
    build_orthonormal_basis,
    compute_nearest_rotation,
    compute_norm,
    dot,
    limit_joint_angle,
    normalize_vectors,
    project_onto_plane,
    rotate_vectors,
    transpose_matrices,
    wrap_angles,
)
from odpg_video.utils.numeric import smoothstep

ARM_BONES = (
    (Bone.LEFT_COLLAR, Bone.LEFT_UPPER_ARM, Bone.LEFT_FOREARM, Bone.LEFT_HAND),
    (Bone.RIGHT_COLLAR, Bone.RIGHT_UPPER_ARM, Bone.RIGHT_FOREARM, Bone.RIGHT_HAND),
)
LEG_BONES = (
    (Bone.LEFT_THIGH, Bone.LEFT_SHIN, Bone.LEFT_FOOT),
    (Bone.RIGHT_THIGH, Bone.RIGHT_SHIN, Bone.RIGHT_FOOT),
)
FOOT_BONES = [Bone.LEFT_FOOT, Bone.RIGHT_FOOT]

WAIST_HEIGHT_TORSOS = 0.4  # above the hips
CROWN_HEIGHT_TORSOS = 0.27  # above the ears, at the scale of `MEAN_FACE_SHAPE`
LIMB_REST_ROTATION = np.diag([-1.0, -1.0, 1.0])  # a limb that points down and faces forward, in its parent's axes
KNUCKLE_WIDTH_FRACTION = 0.7  # of the palm's length

# Bone direction in the middle of each joint's range, in the axes of the unbent joint.
SHOULDER_MIDRANGE_DIRECTIONS = ((-0.75, 0.25, 0.6), (0.75, 0.25, 0.6))  # left, right
ELBOW_MIDRANGE_DIRECTION = (0, 0.8, 0.6)
HIP_MIDRANGE_DIRECTION = (0, 0.8, 0.6)
KNEE_MIDRANGE_DIRECTION = (0, 0.8, -0.6)
ANKLE_MIDRANGE_DIRECTION = (0, 0.65, 0.75)

MAX_WAIST_TWIST_RADIANS = np.radians(50)
MAX_SHOULDER_TWIST_RADIANS = np.radians(65)
MAX_FOREARM_TWIST_RADIANS = np.radians(55)
MAX_HIP_TWIST_RADIANS = np.radians(45)
MAX_WRIST_BEND_RADIANS = np.radians(50)
MAX_ANKLE_BEND_RADIANS = np.radians(55)
MAX_HEAD_YAW_RADIANS = np.radians(75)
MAX_HEAD_PITCH_RADIANS = np.radians(40)
MAX_HEAD_ROLL_RADIANS = np.radians(40)

TWIST_TAU_SECONDS = 0.06
FOOT_TURNOUT_RADIANS = np.radians(15)
KNEECAP_FOOT_WEIGHT = 0.7  # of the foot direction, relative to the knee bend
REAR_VIEW_FOOT_CONFIDENCE_REDUCTION = 0.75

# Smoothstep ranges: the inputs at weight 0 and at weight 1.
TWIST_CONFIDENCE_LENGTH_RANGE = (0.05, 0.7)  # length of the twist reference perpendicular to the bone
FOOT_TWIST_CONFIDENCE_RANGE_RADIANS = (np.radians(125), np.radians(70))  # deviation from `FOOT_TURNOUT_RADIANS`
REAR_VIEW_FORWARD_Z_RANGE = (0.2, 0.6)  # z of the pelvis's forward axis
RAISED_FOREARM_COSINE_RANGE = (-0.4, 1.0)  # between the forearm and the chest's up axis
CONTACT_HEIGHT_RANGE_TORSOS = (0.3, 0.08)  # toe height above the ground

# (axes (frame, 3, 3), reference (frame, 3), max_angle) -> twist angles (frame,)
TwistEstimator = Callable[[np.ndarray, np.ndarray, float], np.ndarray]
BoneTransform = tuple[np.ndarray, np.ndarray, np.ndarray]  # head (frame, 3), tail (frame, 3), rotation (frame, 3, 3)


def solve_pose(landmarks: np.ndarray) -> Pose:
    """Return the pose that fits (33, 3) `landmarks` in camera space."""
    return solve_poses(landmarks[None])[0]


def solve_poses(landmarks: np.ndarray, timeline: Timeline | None = None) -> PoseSequence:
    """Return the poses that fit (frame, 33, 3) `landmarks`, with the ground at each frame's lower toe.

    If `timeline` is given, twist angles are smoothed within each shot: they are far noisier than the landmarks.
    """
    points = landmarks.astype(float)
    shot_times = [(shot, np.array(timeline.times[shot], float)) for shot in timeline.shots] if timeline else []

    def estimate_twist(axes: np.ndarray, reference: np.ndarray, max_angle: float) -> np.ndarray:
        """Return the twist that aligns column 2 of `axes` with `reference`, reduced if it is near the bone axis."""
        lateral = dot(reference, axes[..., 0])
        forward = dot(reference, axes[..., 2])
        confidence = smoothstep(*TWIST_CONFIDENCE_LENGTH_RANGE, np.hypot(lateral, forward))
        angles = limit_joint_angle(np.arctan2(lateral, forward), max_angle) * confidence
        for shot, times in shot_times:
            angles[shot] = smooth_series(
                angles[shot], times, velocity_tau=TWIST_TAU_SECONDS, acceleration_tau=TWIST_TAU_SECONDS
            )
        return angles

    transforms = _solve_trunk(points, estimate_twist)
    pelvis_axes = transforms[Bone.PELVIS][2]
    chest_axes = transforms[Bone.CHEST][2]
    for side in (0, 1):
        transforms.update(zip(ARM_BONES[side], _solve_arm(points, chest_axes, side, estimate_twist), strict=True))
        transforms.update(zip(LEG_BONES[side], _solve_leg(points, pelvis_axes, side, estimate_twist), strict=True))
    heads, tails, rotations = (np.stack(arrays, 1) for arrays in zip(*(transforms[bone] for bone in Bone), strict=True))
    toe_ys = tails[:, FOOT_BONES, 1]
    ground_ys = toe_ys.max(1)
    torso_lengths = compute_norm(tails[:, Bone.CHEST] - heads[:, Bone.PELVIS])
    contacts = compute_contact_weights((ground_ys[:, None] - toe_ys) / (torso_lengths[:, None] + EPSILON))
    scales = np.ones(len(points))
    grounding_weights, elevations = np.zeros((2, len(points)))
    return PoseSequence(heads, tails, rotations, contacts, scales, ground_ys, grounding_weights, elevations)


def compute_contact_weights(toe_heights: np.ndarray) -> np.ndarray:
    """Return ground contact weights, 0 to 1, from `toe_heights` in torsos.

    The range is wide because perspective raises a planted foot that is farther from the camera.
    """
    return smoothstep(*CONTACT_HEIGHT_RANGE_TORSOS, toe_heights)


def fit_face_transform(face_points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rotation (frame, 3, 3) and scale (frame,) that fit `MEAN_FACE_SHAPE` to (frame, 11, 3) points."""
    centered_shape = lm.MEAN_FACE_SHAPE - lm.MEAN_FACE_SHAPE.mean(0)
    covariance = transpose_matrices(face_points - face_points.mean(1, keepdims=True)) @ centered_shape
    rotation = compute_nearest_rotation(covariance)
    return rotation, (rotation * covariance).sum((1, 2)) / (centered_shape**2).sum()


def limit_head_rotation(head_axes: np.ndarray, chest_axes: np.ndarray) -> np.ndarray:
    """Return (frame, 3, 3) `head_axes` with yaw, pitch and roll relative to `chest_axes` clamped to neck limits."""
    local_rotation = transpose_matrices(chest_axes) @ head_axes
    forward = local_rotation[..., 2]
    yaw = np.arctan2(forward[..., 0], forward[..., 2])
    pitch = -np.arcsin(np.clip(forward[..., 1], -1, 1))
    roll = np.arctan2(local_rotation[..., 1, 0], local_rotation[..., 1, 1])
    left_axis, up_axis, forward_axis = np.eye(3)
    yaw_rotation = axis_angle_to_matrix(up_axis, limit_joint_angle(yaw, MAX_HEAD_YAW_RADIANS))
    pitch_rotation = axis_angle_to_matrix(left_axis, limit_joint_angle(pitch, MAX_HEAD_PITCH_RADIANS))
    roll_rotation = axis_angle_to_matrix(forward_axis, limit_joint_angle(roll, MAX_HEAD_ROLL_RADIANS))
    return chest_axes @ yaw_rotation @ pitch_rotation @ roll_rotation


def _solve_trunk(points: np.ndarray, estimate_twist: TwistEstimator) -> dict[Bone, BoneTransform]:
    """Return the transforms of the pelvis, chest, neck and head."""
    hip_center, shoulder_center, ear_center = (
        lm.compute_centroid(points, pair) for pair in (lm.HIPS, lm.SHOULDERS, lm.EARS)
    )
    hip_line, shoulder_line = (points[:, left] - points[:, right] for left, right in (lm.HIPS, lm.SHOULDERS))
    spine = shoulder_center - hip_center
    # A tilted hip line bends the spine laterally.
    waist = hip_center + WAIST_HEIGHT_TORSOS * (spine + project_onto_plane(spine, normalize_vectors(hip_line))) / 2
    chest_axes = build_orthonormal_basis(shoulder_line, shoulder_center - waist)
    pelvis_axes = apply_swing(chest_axes, waist - hip_center)
    pelvis_forward = np.cross(normalize_vectors(hip_line), pelvis_axes[..., 1])
    pelvis_axes = apply_twist(pelvis_axes, estimate_twist(pelvis_axes, pelvis_forward, MAX_WAIST_TWIST_RADIANS))

    face_axes, face_scale = fit_face_transform(points[:, lm.FACE])
    head_axes = limit_head_rotation(face_axes, chest_axes)
    neck_axes = apply_swing(chest_axes, ear_center - shoulder_center)
    neck_axes = apply_twist(neck_axes, estimate_twist(neck_axes, head_axes[..., 2], MAX_HEAD_YAW_RADIANS) / 2)
    crown = ear_center + CROWN_HEIGHT_TORSOS * face_scale[:, None] * head_axes[..., 1]
    return {
        Bone.PELVIS: (hip_center, waist, pelvis_axes),
        Bone.CHEST: (waist, shoulder_center, chest_axes),
        Bone.NECK: (shoulder_center, ear_center, neck_axes),
        Bone.HEAD: (ear_center, crown, head_axes),
    }


def _solve_arm(
    points: np.ndarray, chest_axes: np.ndarray, side: int, estimate_twist: TwistEstimator
) -> list[BoneTransform]:
    """Return the transforms of `ARM_BONES[side]`."""
    pairs = lm.SHOULDERS, lm.ELBOWS, lm.WRISTS, lm.INDEX_KNUCKLES, lm.LITTLE_KNUCKLES
    shoulder, elbow, wrist, index_knuckle, little_knuckle = (points[:, pair[side]] for pair in pairs)
    side_sign = 1 - 2 * side
    shoulder_center = lm.compute_centroid(points, lm.SHOULDERS)
    collar_axes = _apply_swing_via_midrange(chest_axes, (side_sign, 0, 0), shoulder - shoulder_center)

    rest_axes = chest_axes @ LIMB_REST_ROTATION
    upper_arm_axes = _apply_swing_via_midrange(rest_axes, SHOULDER_MIDRANGE_DIRECTIONS[side], elbow - shoulder)
    shoulder_twist = estimate_twist(upper_arm_axes, normalize_vectors(wrist - elbow), MAX_SHOULDER_TWIST_RADIANS)
    upper_arm_axes = apply_twist(upper_arm_axes, shoulder_twist)
    forearm_axes = _apply_swing_via_midrange(upper_arm_axes, ELBOW_MIDRANGE_DIRECTION, wrist - elbow)

    palm = (index_knuckle + little_knuckle) / 2 - wrist
    hand_axes = apply_swing(forearm_axes, palm, MAX_WRIST_BEND_RADIANS)
    # The palm of a raised hand faces forward, so its thumb points inward.
    raised_weight = smoothstep(*RAISED_FOREARM_COSINE_RANGE, dot(forearm_axes[..., 1], chest_axes[..., 1]))
    thumb_reference = -side_sign * raised_weight[:, None] * chest_axes[..., 0]
    rest_twist = estimate_twist(hand_axes, thumb_reference, MAX_FOREARM_TWIST_RADIANS)
    knuckle_line = (index_knuckle - little_knuckle) / (KNUCKLE_WIDTH_FRACTION * compute_norm(palm)[:, None] + EPSILON)
    measured_twist = estimate_twist(apply_twist(hand_axes, rest_twist), knuckle_line, MAX_FOREARM_TWIST_RADIANS)
    hand_twist = rest_twist + measured_twist
    return [
        (shoulder_center, shoulder, collar_axes),
        (shoulder, elbow, upper_arm_axes),
        (elbow, wrist, apply_twist(forearm_axes, hand_twist / 2)),
        (wrist, wrist + compute_norm(palm)[:, None] * hand_axes[..., 1], apply_twist(hand_axes, hand_twist)),
    ]


def _solve_leg(
    points: np.ndarray, pelvis_axes: np.ndarray, side: int, estimate_twist: TwistEstimator
) -> list[BoneTransform]:
    """Return the transforms of `LEG_BONES[side]`."""
    hip, knee, ankle, toe = (points[:, pair[side]] for pair in (lm.HIPS, lm.KNEES, lm.ANKLES, lm.TOES))
    thigh_axes = _apply_swing_via_midrange(pelvis_axes @ LIMB_REST_ROTATION, HIP_MIDRANGE_DIRECTION, knee - hip)
    shin_direction = normalize_vectors(ankle - knee)
    untwisted_shin_axes = _apply_swing_via_midrange(thigh_axes, KNEE_MIDRANGE_DIRECTION, shin_direction)
    toe = ankle + _limit_foot_twist(toe - ankle, untwisted_shin_axes, pelvis_axes, side)
    # The kneecap faces away from the shin if the knee is bent, and in the foot's direction if it is straight.
    foot_forward = project_onto_plane(normalize_vectors(toe - ankle), shin_direction)
    knee_extension = np.maximum(dot(shin_direction, thigh_axes[..., 1]), 0)[:, None]
    kneecap_direction = KNEECAP_FOOT_WEIGHT * foot_forward * knee_extension - shin_direction
    thigh_axes = apply_twist(thigh_axes, estimate_twist(thigh_axes, kneecap_direction, MAX_HIP_TWIST_RADIANS))
    shin_axes = _apply_swing_via_midrange(thigh_axes, KNEE_MIDRANGE_DIRECTION, shin_direction)
    rest_foot_axes = apply_swing(shin_axes, rotate_vectors(shin_axes, np.array(ANKLE_MIDRANGE_DIRECTION)))
    foot_axes = apply_swing(rest_foot_axes, toe - ankle, MAX_ANKLE_BEND_RADIANS)
    return [
        (hip, knee, thigh_axes),
        (knee, ankle, shin_axes),
        (ankle, ankle + compute_norm(toe - ankle)[:, None] * foot_axes[..., 1], foot_axes),
    ]


def _limit_foot_twist(foot: np.ndarray, shin_axes: np.ndarray, pelvis_axes: np.ndarray, side: int) -> np.ndarray:
    """Return the (frame, 3) ankle-to-toe vectors `foot`, with their twist about the shin scaled by its confidence.

    In a rear view the toes are occluded, and trackers report them as pointing sideways or backward.
    """
    rest_twist = FOOT_TURNOUT_RADIANS * (2 * side - 1)
    twist = wrap_angles(np.arctan2(dot(foot, shin_axes[..., 0]), dot(foot, shin_axes[..., 2])) - rest_twist)
    twist_confidence = smoothstep(*FOOT_TWIST_CONFIDENCE_RANGE_RADIANS, np.abs(twist))
    rear_view_weight = smoothstep(*REAR_VIEW_FORWARD_Z_RANGE, pelvis_axes[..., 2, 2])
    confidence = twist_confidence * (1 - REAR_VIEW_FOOT_CONFIDENCE_REDUCTION * rear_view_weight)
    return rotate_vectors(axis_angle_to_matrix(shin_axes[..., 1], (confidence - 1) * twist), foot)


def _apply_swing_via_midrange(
    axes: np.ndarray, midrange_direction: tuple[float, float, float], target_direction: np.ndarray
) -> np.ndarray:
    """Swing `axes` to the local `midrange_direction`, then to the camera-space `target_direction`."""
    midrange_axes = apply_swing(axes, rotate_vectors(axes, np.array(midrange_direction, float)))
    return apply_swing(midrange_axes, target_direction)
