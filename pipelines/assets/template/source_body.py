"""The body model of `anny` (CC0 assets), in the template's rest pose and coordinate system."""

from copy import deepcopy

import anny
import numpy as np
import trimesh
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from odpg_video.avatar.geometry.uv_charts import CHART_CYLINDERS, Chart
from odpg_video.motion.skeleton.pose import Bone

ANNY_TO_CAMERA_ROTATION = np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]])  # anny has z up and faces -y
# Name prefixes of anny's bones -> weight of each `Bone`, where {} is replaced by LEFT or RIGHT.
BONE_WEIGHTS_BY_PREFIX = {
    ("root", "pelvis", "spine05", "spine04"): {"PELVIS": 1},
    ("spine03",): {"PELVIS": 0.5, "CHEST": 0.5},
    ("spine02", "spine01"): {"CHEST": 1},
    ("neck01",): {"CHEST": 0.4, "NECK": 0.6},
    ("neck02",): {"NECK": 1},
    ("neck03",): {"NECK": 0.4, "HEAD": 0.6},
    ("head", "eye"): {"HEAD": 1},
    ("clavicle",): {"{}_COLLAR": 1},
    ("shoulder",): {"{}_COLLAR": 0.7, "{}_UPPER_ARM": 0.3},
    ("upperarm",): {"{}_UPPER_ARM": 1},
    ("lowerarm",): {"{}_FOREARM": 1},
    ("wrist", "finger", "metacarpal"): {"{}_HAND": 1},
    ("upperleg",): {"{}_THIGH": 1},
    ("lowerleg",): {"{}_SHIN": 1},
    ("foot", "toe"): {"{}_FOOT": 1},
}
GENDER_PHENOTYPE = 0.45  # anny's continuous parameter, from 0 to 1
# Offsets of bone directions from the unit axis of the arm.
ELBOW_BEND_Z_OFFSET = 0.08
THUMB_INWARD_OFFSET = 0.25
THUMB_FORWARD_OFFSET = 0.3
FINGER_SPREAD_WEIGHT = 0.7  # of a finger's original direction, added to the middle finger's direction
BINDING_NEIGHBOR_COUNT = 3
PHONG_SHAPE_FACTOR = 0.6  # Phong tessellation: 0 keeps the triangles flat, 1 is the full projection


class AnnyBody:
    """anny's average adult, with the arms aligned to the axes of their chart cylinders."""

    def __init__(self) -> None:
        model = anny.Anny()
        output = model(phenotype_kwargs={"gender": GENDER_PHENOTYPE})
        self.bone_names = model.bone_labels
        self.parent_indices = model.bone_parents
        self.faces = model.faces.numpy()
        self.uv = model.texture_coordinates.numpy()[model.face_texture_coordinate_indices.numpy()]
        self.vertices = output["vertices"][0].numpy() @ ANNY_TO_CAMERA_ROTATION.T
        self.joint_positions = output["bone_poses"][0, :, :3, 3].numpy() @ ANNY_TO_CAMERA_ROTATION.T
        self.skinning_weights = np.zeros((len(self.vertices), len(self.bone_names)))
        vertex_indices = np.arange(len(self.vertices))[:, None]
        bone_indices = model.vertex_bone_indices.numpy()
        np.add.at(self.skinning_weights, (vertex_indices, bone_indices), model.vertex_bone_weights.numpy())
        regressor = anny.KeypointsRegressor.coco(model, ["nose", "left_ear"])
        self.nose_position, self.left_ear_position = regressor(output)[0].numpy() @ ANNY_TO_CAMERA_ROTATION.T
        for side, x_sign in (("L", 1), ("R", -1)):
            arm_axis = np.multiply(CHART_CYLINDERS[Chart.LEFT_ARM].axis, (x_sign, 1, 1))
            self.align_bone(f"upperarm01.{side}", f"lowerarm01.{side}", arm_axis + (0, 0, ELBOW_BEND_Z_OFFSET))
            self.align_bone(f"lowerarm01.{side}", f"wrist.{side}", arm_axis - (0, 0, ELBOW_BEND_Z_OFFSET))
            self.align_bone(f"wrist.{side}", f"finger3-1.{side}", arm_axis)
            middle_finger_direction = self.get_joint_position(f"finger3-2.{side}") - self.get_joint_position(
                f"finger3-1.{side}"
            )
            for finger in (2, 4, 5):
                bone_name = f"finger{finger}-1.{side}"
                child_name = f"finger{finger}-2.{side}"
                finger_direction = self.get_joint_position(child_name) - self.get_joint_position(bone_name)
                self.align_bone(
                    bone_name, child_name, middle_finger_direction + FINGER_SPREAD_WEIGHT * finger_direction
                )
            thumb_direction = arm_axis - (THUMB_INWARD_OFFSET * x_sign, 0, THUMB_FORWARD_OFFSET)
            self.align_bone(f"finger1-2.{side}", f"finger1-3.{side}", thumb_direction)

    def get_joint_position(self, bone_name: str) -> np.ndarray:
        return self.joint_positions[self.bone_names.index(bone_name)].copy()

    def align_bone(self, bone_name: str, child_name: str, target_direction: np.ndarray) -> None:
        """Rotate a bone so that the vector from its joint to the joint of `child_name` has `target_direction`."""
        direction = self.get_joint_position(child_name) - self.get_joint_position(bone_name)
        self.rotate_bone(bone_name, Rotation.align_vectors(target_direction, direction)[0])

    def rotate_bone(self, bone_name: str, rotation: Rotation) -> None:
        """Rotate a bone and its descendants about its joint, in place, with linear blend skinning."""
        pivot = self.get_joint_position(bone_name)
        subtree_indices = [self.bone_names.index(bone_name)]
        for bone_index, parent_index in enumerate(self.parent_indices):
            if parent_index in subtree_indices:
                subtree_indices.append(bone_index)
        subtree_weight = self.skinning_weights[:, subtree_indices].sum(1, keepdims=True)
        self.vertices += subtree_weight * (rotation.apply(self.vertices - pivot) + pivot - self.vertices)
        self.joint_positions[subtree_indices] = rotation.apply(self.joint_positions[subtree_indices] - pivot) + pivot

    def pose_fingers(self, angles: dict[str, tuple[float, float]]) -> AnnyBody:
        """Return a copy with both hands posed.

        `angles` maps "<finger>-<joint>" to the flexion toward the palm and the abduction toward the thumb, in degrees.
        """
        posed_body = deepcopy(self)
        cylinder = CHART_CYLINDERS[Chart.LEFT_ARM]
        lateral_axis, arm_axis, forward_axis = cylinder.to_local_coordinates(np.eye(3) + cylinder.origin).T
        for side, mirror_signs in (("L", (1, 1, 1)), ("R", (1, -1, -1))):
            for bone_id, (flexion, abduction) in reversed(angles.items()):
                rotation_vector = np.cross(arm_axis, abduction * forward_axis - flexion * lateral_axis) * mirror_signs
                posed_body.rotate_bone(f"finger{bone_id}.{side}", Rotation.from_rotvec(rotation_vector, degrees=True))
        return posed_body

    def bind_vertices(self, vertices: np.ndarray) -> AnnyBody:
        """Return a copy with new (vertex, 3) `vertices`, whose weights are averaged from the nearest old vertices."""
        bound_body = deepcopy(self)
        neighbor_indices = KDTree(self.vertices).query(vertices, BINDING_NEIGHBOR_COUNT)[1]
        bound_body.vertices = vertices.copy()
        bound_body.skinning_weights = self.skinning_weights[neighbor_indices].mean(1)
        return bound_body

    def sample_surface(self, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return (count, 3) uniform samples of the smoothed surface, their normals, and anny's (count, 2) UVs."""
        mesh = trimesh.Trimesh(self.vertices, self.faces, process=False)
        flat_points, face_indices = trimesh.sample.sample_surface(mesh, count, seed=0)
        barycentric = trimesh.triangles.points_to_barycentric(mesh.triangles[face_indices], flat_points)[..., None]
        corner_normals = mesh.vertex_normals[self.faces[face_indices]]
        plane_distances = ((flat_points[:, None] - mesh.triangles[face_indices]) * corner_normals).sum(
            -1, keepdims=True
        )
        points = flat_points - PHONG_SHAPE_FACTOR * (barycentric * plane_distances * corner_normals).sum(1)
        normals = trimesh.util.unitize((barycentric * corner_normals).sum(1))
        return points, normals, (barycentric * self.uv[face_indices]).sum(1)

    def compute_template_weights(self) -> np.ndarray:
        """Return the (vertex, `Bone`) skinning weights for the template's skeleton."""
        transfer_matrix = np.zeros((len(self.bone_names), len(Bone)))
        for row, bone_name in zip(transfer_matrix, self.bone_names, strict=True):
            side = "LEFT" if bone_name.endswith(".L") else "RIGHT"
            target_weights = next(
                weights for prefixes, weights in BONE_WEIGHTS_BY_PREFIX.items() if bone_name.startswith(prefixes)
            )
            for name_pattern, weight in target_weights.items():
                row[Bone[name_pattern.format(side)]] = weight
        return self.skinning_weights @ transfer_matrix

    def compute_pose_landmarks(self) -> np.ndarray:
        """Return the (33, 3) positions of the BlazePose landmarks on this body, in meters."""
        eye = self.get_joint_position("eye.L") - (0, 0, 0.01)
        ankle = self.get_joint_position("foot.L")
        # (left landmark index, right landmark index) -> position of the left landmark.
        left_positions = {
            (1, 4): eye - (0.013, 0, 0),
            (2, 5): eye,
            (3, 6): eye + (0.013, 0, 0.004),
            (7, 8): self.left_ear_position,
            (9, 10): self.nose_position + (0.023, 0.036, 0.022),
            (11, 12): self.get_joint_position("upperarm01.L") - (0, 0.008, 0),
            (13, 14): self.get_joint_position("lowerarm01.L"),
            (15, 16): self.get_joint_position("wrist.L"),
            (17, 18): self.get_joint_position("finger5-1.L"),
            (19, 20): self.get_joint_position("finger2-1.L"),
            (21, 22): self.get_joint_position("finger1-2.L"),
            (23, 24): self.get_joint_position("upperleg01.L") + (-0.01, 0.01, -0.015),
            (25, 26): self.get_joint_position("lowerleg01.L"),
            (27, 28): ankle - (0, 0.015, 0),
            (29, 30): ankle + (0, 0.04, 0.04),
            (31, 32): ankle + (0.005, 0.058, -0.16),
        }
        landmarks = np.tile(self.nose_position * (0, 1, 1), (33, 1))
        for (left_index, right_index), position in left_positions.items():
            landmarks[left_index] = position
            landmarks[right_index] = position * (-1, 1, 1)
        return landmarks
