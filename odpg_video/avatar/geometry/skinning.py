"""Skinning from template space to the pixel coordinates of a pose, with one person's proportions."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from odpg_video.avatar.geometry.dual_quaternions import factor_bone_matrices, skin_vertices
from odpg_video.avatar.geometry.mesh import Mesh, load_template
from odpg_video.motion.skeleton.inverse_kinematics import solve_pose
from odpg_video.motion.skeleton.pose import Bone, Pose
from odpg_video.utils.numeric import smoothstep

FOREARM_BONES = [Bone.LEFT_FOREARM, Bone.RIGHT_FOREARM]
HAND_BONES = [Bone.LEFT_HAND, Bone.RIGHT_HAND]
UPPER_ARM_BONES = [Bone.LEFT_UPPER_ARM, Bone.RIGHT_UPPER_ARM]
COLLAR_BONES = [Bone.LEFT_COLLAR, Bone.RIGHT_COLLAR]
THIGH_BONES = [Bone.LEFT_THIGH, Bone.RIGHT_THIGH]
FOOT_BONES = [Bone.LEFT_FOOT, Bone.RIGHT_FOOT]
RIGID_BONES = [Bone.HEAD, *HAND_BONES, *FOOT_BONES]  # not stretched, because their tracked lengths are too noisy
ARM_RADIUS_METERS = 0.045

# Weights of the two estimates of `Rig.pixels_per_meter`.
SPINE_LENGTH_WEIGHT = 0.65
COLLAR_LENGTH_WEIGHT = 0.35
# Bone scales relative to the template.
CHEST_WIDTH_SCALE_RANGE = (0.85, 1.2)
PELVIS_WIDTH_SCALE_RANGE = (0.9, 1.15)
HAND_SCALE = 0.96
HIDDEN_HAND_SCALE = 0.1  # retracts the hand into its wrist
FOOT_SCALE = 0.92
CAMERA_DISTANCE_METERS = 2.0
HAND_DEPTH_RANGE_METERS = (-0.5, 0.3)  # behind the hips


@dataclass(frozen=True)
class ArmCollisionParameters:
    """Tuned values of `Rig._resolve_arm_collisions`. A `*_ramp` holds the edges of a `smoothstep`."""

    min_spine_length_meters: float = 0.2  # projected onto the screen
    min_half_width_meters: float = 1e-3
    elbow_margin_meters: float = 0.08  # added to the torso's half width
    wrist_margin_meters: float = 0.07
    elbow_clearance_scale: float = 1.15
    front_ramp: tuple[float, float] = (0.6, 0.3)  # joint depth behind the spine, in torso half depths
    wrist_coupling_ramp: tuple[float, float] = (0.2, 0.7)  # the wrist's overlap with the torso
    elbow_coupling_ramp: tuple[float, float] = (0.5, 0.9)  # the elbow's overlap with the torso
    overlap_ramp: tuple[float, float] = (0, 0.4)
    height_ramp: tuple[float, float] = (1.7, 1.3)  # joint height above the hips, in spine lengths
    shoulder_shift_fraction: float = 0.3  # of the elbow's shift


ARM_COLLISION = ArmCollisionParameters()


@cache
def get_rest_pose() -> Pose:
    """Return the pose of the template, in template space."""
    return solve_pose(load_template().landmarks)


def compute_bone_lengths(pose: Pose) -> np.ndarray:
    return np.linalg.norm(pose.tails - pose.heads, axis=1)


@dataclass(frozen=True)
class Rig:
    """The scale and proportions of one person, relative to the template."""

    pixels_per_meter: float  # in the person image
    bone_scales: np.ndarray  # (bone, 3) along each bone's axes
    torso_half_extents: tuple[float, float] = (0.17, 0.14)  # half the clothed torso's width and depth, in meters

    @classmethod
    def from_pose(cls, pose: Pose) -> Rig:
        """Estimate the rig from the bone lengths of `pose`, the pose in the person image."""
        rest_pose = get_rest_pose()
        length_ratios = compute_bone_lengths(pose) / compute_bone_lengths(rest_pose)
        # The torso determines the scale, because it is always in the image and is only slightly foreshortened.
        spine_ratio = length_ratios[[Bone.PELVIS, Bone.CHEST]].mean()
        collar_ratio = length_ratios[COLLAR_BONES].mean()
        pixels_per_meter = SPINE_LENGTH_WEIGHT * spine_ratio + COLLAR_LENGTH_WEIGHT * collar_ratio
        hip_width = np.linalg.norm(np.diff(pose.heads[THIGH_BONES], axis=0))
        hip_ratio = hip_width / np.linalg.norm(np.diff(rest_pose.heads[THIGH_BONES], axis=0))
        bone_scales = np.ones((len(Bone), 3))
        bone_scales[Bone.CHEST, 0] = np.clip(collar_ratio / pixels_per_meter, *CHEST_WIDTH_SCALE_RANGE)
        bone_scales[Bone.PELVIS, 0] = np.clip(np.sqrt(hip_ratio / pixels_per_meter), *PELVIS_WIDTH_SCALE_RANGE)
        # Narrow shoulders correlate with a thin neck and arms, and with small hands and feet.
        limb_scale = min(bone_scales[Bone.CHEST, 0], 1)
        bone_scales[np.ix_([Bone.NECK, *COLLAR_BONES, *UPPER_ARM_BONES, *FOREARM_BONES], (0, 2))] = limb_scale
        bone_scales[HAND_BONES] = HAND_SCALE * np.sqrt(limb_scale)
        bone_scales[FOOT_BONES] = FOOT_SCALE * np.sqrt(limb_scale)
        return cls(float(pixels_per_meter), bone_scales)

    def compute_bone_matrices(self, pose: Pose) -> np.ndarray:
        """Return the (bone, 3, 4) affine matrices from template space to the pixel coordinates of `pose`."""
        rest_pose = get_rest_pose()
        pixels_per_meter = self.pixels_per_meter * pose.scale
        heads, tails = self._resolve_arm_collisions(pose, pixels_per_meter)
        axes = pose.rotations * (pixels_per_meter * self.bone_scales[:, None, :])
        length_axes = (tails - heads) / compute_bone_lengths(rest_pose)[:, None]
        length_axes[RIGID_BONES] = axes[RIGID_BONES, :, 1]
        axes[:, :, 1] = length_axes
        # The camera is orthographic, but a hand that reaches toward the viewer needs perspective to be recognizable.
        hand_depths = (pose.heads[HAND_BONES, 2] - pose.heads[Bone.PELVIS, 2]) / pixels_per_meter
        hand_scales = 1 / (1 + hand_depths.clip(*HAND_DEPTH_RANGE_METERS) / CAMERA_DISTANCE_METERS)
        axes[HAND_BONES] *= np.where(pose.hidden_hands, HIDDEN_HAND_SCALE, hand_scales)[:, None, None]
        linear = axes @ rest_pose.rotations.transpose(0, 2, 1)
        translation = heads[..., None] - linear @ rest_pose.heads[..., None]
        return np.concatenate([linear, translation], 2).astype(np.float32)

    def blend_bone_matrices(self, weights: np.ndarray, pose: Pose) -> np.ndarray:
        """Return the (vertex, 3, 4) matrices by which `skin_mesh` moves vertices with (vertex, bone) `weights`."""
        # For fixed weights skinning is affine, so the images of the unit vectors and of the origin determine it.
        basis_points = np.tile(np.eye(4, 3), (len(weights), 1))
        matrices = self.skin_points(basis_points, weights.repeat(4, 0), pose).reshape(-1, 4, 3).transpose(0, 2, 1)
        matrices[..., :3] -= matrices[..., 3:]
        return matrices

    def skin_mesh(self, mesh: Mesh, pose: Pose) -> np.ndarray:
        """Return the (vertex, 3) pixel coordinates of `mesh` in `pose`."""
        return self.skin_points(mesh.vertices, mesh.weights, pose)

    def skin_points(self, points: np.ndarray, weights: np.ndarray, pose: Pose) -> np.ndarray:
        """Return (vertex, 3) template `points` with (vertex, bone) `weights` in the coordinates of `pose`."""
        transforms = factor_bone_matrices(self.compute_bone_matrices(pose), get_rest_pose().heads)
        return skin_vertices(
            np.ascontiguousarray(points, np.float32), np.ascontiguousarray(weights, np.float32), transforms
        )

    def unskin_points(self, points: np.ndarray, weights: np.ndarray, pose: Pose) -> np.ndarray:
        """Return the (vertex, 3) rest positions that (vertex, bone) `weights` skin to `points` in `pose`."""
        matrices = self.blend_bone_matrices(weights, pose)
        return np.linalg.solve(matrices[..., :3], (points - matrices[..., 3])[..., None])[..., 0].astype(np.float32)

    def _resolve_arm_collisions(self, pose: Pose, pixels_per_meter: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the (bone, 3) heads and tails of `pose`, with arms that intersect the torso moved out of it.

        The torso is modeled as an elliptic cylinder. Only z changes, so no joint moves on the screen.
        """
        params = ARM_COLLISION
        heads, tails = pose.heads.copy(), pose.tails.copy()
        hips = heads[Bone.PELVIS]
        spine = tails[Bone.CHEST] - hips
        spine_length = max(float(np.hypot(*spine[:2])), params.min_spine_length_meters * pixels_per_meter)
        up_axis = spine[:2] / spine_length
        lateral_axis = np.array([-up_axis[1], up_axis[0]])

        # The torso's half extents in meters, in the camera's view.
        chest_x_axis, _, chest_z_axis = pose.rotations[Bone.CHEST].T
        x_extent, z_extent = self.torso_half_extents
        half_width = (
            np.hypot(x_extent * chest_x_axis[:2] @ lateral_axis, z_extent * chest_z_axis[:2] @ lateral_axis)
            + params.min_half_width_meters
        )
        half_depth = min(x_extent * z_extent / half_width, x_extent)

        # The arrays below are indexed by (joint, side), where joint 0 is the elbow and joint 1 is the wrist.
        arm_bones = np.array([UPPER_ARM_BONES, FOREARM_BONES])
        margins = np.array([[params.elbow_margin_meters], [params.wrist_margin_meters]])
        hip_offsets = tails[arm_bones, :2] - hips[:2]
        height_fraction = hip_offsets @ up_axis / spine_length
        lateral_fraction = hip_offsets @ lateral_axis / pixels_per_meter / (half_width + margins)
        overlap = np.sqrt(np.maximum(1 - lateral_fraction**2, 0))  # the torso's depth there, in half depths
        joint_depth = (tails[arm_bones, 2] - hips[2] - np.clip(height_fraction, 0, 1) * spine[2]) / pixels_per_meter
        front_weight = smoothstep(*params.front_ramp, joint_depth / half_depth)
        # Keep the elbow and the wrist on the same side of the torso, so that the forearm does not pass through it.
        front_weight[0] += (1 - front_weight[0]) * front_weight[1] * smoothstep(*params.wrist_coupling_ramp, overlap[1])
        front_weight[1] *= 1 - (1 - front_weight[0]) * smoothstep(*params.elbow_coupling_ramp, overlap[0])
        clearance = (half_depth + ARM_RADIUS_METERS) * overlap * ((params.elbow_clearance_scale,), (1,))
        forward_shift = front_weight * np.maximum(joint_depth + clearance, 0)
        backward_shift = (1 - front_weight) * np.maximum(clearance - joint_depth, 0)
        overlap_weight = smoothstep(*params.overlap_ramp, overlap)
        height_weight = smoothstep(*params.height_ramp, height_fraction)
        shift = forward_shift - backward_shift
        shift *= pixels_per_meter * overlap_weight * height_weight
        tails[arm_bones, 2] -= shift
        heads[arm_bones + 1, 2] -= shift
        # Move the shoulder partly with the elbow, which keeps the upper arm out of the chest.
        heads[UPPER_ARM_BONES, 2] -= params.shoulder_shift_fraction * shift[0]
        tails[COLLAR_BONES, 2] -= params.shoulder_shift_fraction * shift[0]
        return heads, tails
