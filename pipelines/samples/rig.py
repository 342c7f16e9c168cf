"""Posing and linear blend skinning: forward kinematics for the upper body, inverse kinematics for the legs."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from pipelines.samples import blender_meshes
from pipelines.samples.blender_meshes import BlenderObject
from pipelines.samples.body import MakeHumanBody
from pipelines.samples.scalar_fields import normalize_vectors

X_AXIS = np.array([1.0, 0, 0])

CLAVICLE_LIFT_RATIO = 0.18  # per degree of arm abduction
CLAVICLE_REST_ABDUCTION_DEGREES = 55
HAND_TWIST_DEGREES = 20
FINGER_CURL_RADIANS = 0.2  # per joint of the index finger
FINGER_CURL_INCREMENT_RADIANS = 0.04  # per finger toward the little finger
# Approximate fractions of the angle to the hand direction by which the digits are rotated toward it.
FINGER_ADDUCTION_FRACTION = 0.6
THUMB_ADDUCTION_FRACTION = 0.5
KNEE_YAW_FRACTION = 0.25  # of the foot's yaw

SKIN_NEIGHBOR_COUNT = 5
GARMENT_NEIGHBOR_COUNT = 24


@dataclass(frozen=True)
class CharacterPose:
    """A pose in meters and degrees. Triples refer to the world's x, y and z axes; pairs are left, then right."""

    pelvis_offset: ArrayLike  # from the rest position
    hip_angles: ArrayLike
    chest_angles: ArrayLike
    head_angles: ArrayLike
    arm_angles: np.ndarray  # (2, 5): shoulder abduction, flexion and external rotation, elbow flexion, wrist flexion
    foot_targets: np.ndarray  # (2, 5): the ball joint's x, its y and z offsets from rest, heel lift angle, yaw


def _convert_euler_to_matrix(angles_degrees: ArrayLike, order: str = "xyz") -> np.ndarray:
    return Rotation.from_euler(order, angles_degrees, degrees=True).as_matrix()


def _build_orthonormal_basis(direction: np.ndarray, hinge_axis: np.ndarray) -> np.ndarray:
    normal = normalize_vectors(np.cross(direction, hinge_axis))
    return np.column_stack([normalize_vectors(direction), normal, np.cross(normalize_vectors(direction), normal)])


class SkinnedCharacter:
    """A body with its garments and hair. `bindings` pairs each object with its (N, bones) skinning weights."""

    def __init__(self, body: MakeHumanBody, bindings: list[tuple[BlenderObject, np.ndarray]]) -> None:
        self._body = body
        self._rest_joints = body.joint_positions
        self._skinned_objects = [
            (scene_object, blender_meshes.get_positions(scene_object), weights) for scene_object, weights in bindings
        ]

    def apply_pose(self, pose: CharacterPose) -> None:
        rest_joints = self._rest_joints
        parent_bones = self._body.parent_bones
        hip_angles, chest_angles, head_angles = (
            np.asarray(angles, float) for angles in (pose.hip_angles, pose.chest_angles, pose.head_angles)
        )
        spine_angles = {
            "pelvis": hip_angles,
            "spine_01": 0.65 * hip_angles + 0.35 * chest_angles,
            "spine_02": 0.3 * hip_angles + 0.7 * chest_angles,
            "spine_03": chest_angles,
            "neck_01": (chest_angles + head_angles) / 2,
            "head": head_angles,
        }
        rotations = {bone: _convert_euler_to_matrix(angles) for bone, angles in spine_angles.items()}

        def get_rotation(bone: str) -> np.ndarray:
            return rotations[bone] if bone in rotations else get_rotation(parent_bones[bone])

        def compute_position(bone: str) -> np.ndarray:
            if bone == "pelvis":
                return rest_joints[bone] + pose.pelvis_offset
            parent = parent_bones[bone]
            return compute_position(parent) + get_rotation(parent) @ (rest_joints[bone] - rest_joints[parent])

        def compute_transform(bone: str) -> np.ndarray:
            rotation = get_rotation(bone)
            return np.column_stack([rotation, compute_position(bone) - rotation @ rest_joints[bone]])

        for side, arm_angles, foot_target in zip("lr", pose.arm_angles, pose.foot_targets, strict=True):
            rotations |= self._compute_arm_rotations(side, rotations["spine_03"], arm_angles)
            rotations |= self._solve_leg_ik(side, compute_position(f"thigh_{side}"), foot_target)
        bone_transforms = np.array([compute_transform(bone) for bone in rest_joints])
        for scene_object, rest_points, weights in self._skinned_objects:
            transforms = (weights @ bone_transforms.reshape(-1, 12).astype(np.float32)).reshape(-1, 3, 4)
            posed_points = (transforms[..., :3] * rest_points[:, None]).sum(2) + transforms[..., 3]
            blender_meshes.set_positions(scene_object, posed_points)

    def _compute_arm_rotations(
        self, side: str, chest_rotation: np.ndarray, arm_angles: np.ndarray
    ) -> dict[str, np.ndarray]:
        sign = 1 if side == "l" else -1
        abduction, shoulder_flexion, twist, elbow_flexion, wrist_flexion = arm_angles
        shoulder, elbow, wrist, middle_knuckle, index_knuckle, pinky_knuckle = (
            self._rest_joints[f"{bone}_{side}"]
            for bone in ("upperarm", "lowerarm", "hand", "middle_01", "index_01", "pinky_01")
        )
        elbow_axis = np.cross(wrist - elbow, elbow - shoulder)
        hand_vector = middle_knuckle - wrist
        knuckle_axis = index_knuckle - pinky_knuckle
        hanging_basis = _build_orthonormal_basis(np.array([0, 0, -1.0]), X_AXIS)
        palm_basis = _build_orthonormal_basis(hand_vector, np.cross(knuckle_axis, hand_vector))

        shoulder_angles = [sign * twist, -shoulder_flexion, -sign * abduction]
        upper_arm_rotation = chest_rotation @ _convert_euler_to_matrix(shoulder_angles, "zxy")
        forearm_rotation = upper_arm_rotation @ _convert_euler_to_matrix([-elbow_flexion, 0, 0])
        wrist_rotation = _convert_euler_to_matrix([0, sign * wrist_flexion, -sign * HAND_TWIST_DEGREES])
        clavicle_angle = -sign * CLAVICLE_LIFT_RATIO * (abduction - CLAVICLE_REST_ABDUCTION_DEGREES)
        rotations = {
            "clavicle": chest_rotation @ _convert_euler_to_matrix([0, clavicle_angle, 0]),
            "upperarm": upper_arm_rotation @ hanging_basis @ _build_orthonormal_basis(elbow - shoulder, elbow_axis).T,
            "lowerarm": forearm_rotation @ hanging_basis @ _build_orthonormal_basis(wrist - elbow, elbow_axis).T,
            "hand": forearm_rotation @ wrist_rotation @ hanging_basis @ palm_basis.T,
        }

        def compute_adduction(digit_vector: np.ndarray, fraction: float) -> np.ndarray:
            rotation_vector = fraction * np.cross(normalize_vectors(digit_vector), normalize_vectors(hand_vector))
            return Rotation.from_rotvec(rotation_vector).as_matrix()

        for finger_index, finger in enumerate(("index", "middle", "ring", "pinky")):
            finger_vector = self._rest_joints[f"{finger}_02_{side}"] - self._rest_joints[f"{finger}_01_{side}"]
            adduction = compute_adduction(finger_vector, FINGER_ADDUCTION_FRACTION)
            curl_radians = FINGER_CURL_RADIANS + FINGER_CURL_INCREMENT_RADIANS * finger_index
            for joint in (1, 2, 3):
                curl = Rotation.from_rotvec(-sign * normalize_vectors(knuckle_axis) * curl_radians * joint).as_matrix()
                rotations[f"{finger}_0{joint}"] = rotations["hand"] @ curl @ adduction
        thumb_vector = self._rest_joints[f"thumb_03_{side}"] - self._rest_joints[f"thumb_01_{side}"]
        rotations["thumb_01"] = rotations["hand"] @ compute_adduction(thumb_vector, THUMB_ADDUCTION_FRACTION)
        return {f"{bone}_{side}": rotation for bone, rotation in rotations.items()}

    def _solve_leg_ik(self, side: str, posed_hip: np.ndarray, foot_target: np.ndarray) -> dict[str, np.ndarray]:
        hip, knee, ankle, ball = (self._rest_joints[f"{bone}_{side}"] for bone in ("thigh", "calf", "foot", "ball"))
        heel_lift, yaw = foot_target[3:]
        toe_rotation = _convert_euler_to_matrix([0, 0, yaw])
        foot_rotation = _convert_euler_to_matrix([heel_lift, 0, yaw])
        hip_to_ankle = ball * [0, 1, 1] + foot_target[:3] + foot_rotation @ (ankle - ball) - posed_hip
        thigh_length, shin_length, distance = (
            np.linalg.norm(vector) for vector in (knee - hip, ankle - knee, hip_to_ankle)
        )
        knee_axis = _convert_euler_to_matrix([0, 0, KNEE_YAW_FRACTION * yaw]) @ X_AXIS
        axial_offset = min((thigh_length**2 - shin_length**2 + distance**2) / (2 * distance), thigh_length)
        bend_offset = np.sqrt(thigh_length**2 - axial_offset**2)
        bend_direction = normalize_vectors(np.cross(hip_to_ankle, knee_axis))
        hip_to_knee = axial_offset * normalize_vectors(hip_to_ankle) + bend_offset * bend_direction
        thigh_basis = _build_orthonormal_basis(hip_to_knee, knee_axis)
        shin_basis = _build_orthonormal_basis(hip_to_ankle - hip_to_knee, knee_axis)
        return {
            f"thigh_{side}": thigh_basis @ _build_orthonormal_basis(knee - hip, X_AXIS).T,
            f"calf_{side}": shin_basis @ _build_orthonormal_basis(ankle - knee, X_AXIS).T,
            f"foot_{side}": foot_rotation,
            f"ball_{side}": toe_rotation,
        }


def build_skinned_character(
    body: MakeHumanBody, skin: BlenderObject, garments: list[BlenderObject], head_objects: list[BlenderObject]
) -> SkinnedCharacter:
    """Bind `skin` with the body's weights, `garments` with smoother ones, and `head_objects` to the head bone only."""
    head_weights = np.array([[bone == "head" for bone in body.joint_positions]], np.float32)
    bindings = [(skin, body.interpolate_skinning_weights(blender_meshes.get_positions(skin), SKIN_NEIGHBOR_COUNT))]
    bindings += [
        (garment, body.interpolate_skinning_weights(blender_meshes.get_positions(garment), GARMENT_NEIGHBOR_COUNT))
        for garment in garments
    ]
    bindings += [(head_object, head_weights) for head_object in head_objects]
    return SkinnedCharacter(body, bindings)
