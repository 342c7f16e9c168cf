"""The body on which garments are sewn and draped.

Form space is in meters and has the template's axes and pose, but the person's proportions.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from odpg_video.avatar.cloth.particles import ParticleProperties, ParticleSystem
from odpg_video.avatar.cloth.springs import Springs
from odpg_video.avatar.geometry.mesh import Mesh, compute_vertex_normals, load_template
from odpg_video.avatar.geometry.skinning import FOREARM_BONES, HAND_BONES, UPPER_ARM_BONES, Rig, get_rest_pose
from odpg_video.avatar.geometry.template_landmarks import MOUTH_Y_METERS
from odpg_video.avatar.geometry.uv_charts import LEG_CHARTS, Chart
from odpg_video.motion.skeleton import landmarks as lm
from odpg_video.motion.skeleton.inverse_kinematics import solve_pose
from odpg_video.motion.skeleton.kinematic_tree import Segment, assemble_landmarks, compute_segments
from odpg_video.motion.skeleton.pose import Pose
from odpg_video.motion.skeleton.vector_math import normalize_vectors

MAX_COLLIDER_X_METERS = 0.535  # in template space; the fingers are beyond it
MAPPING_NEIGHBOR_COUNT = 8
LOWER_ARM_DROP_RANGE_METERS = (0.35, 0.62)  # below the shoulder
HAND_CLEARANCE_METERS = 0.05  # from the clothes to the arm's axis
MAX_ARM_ABDUCTION_DEGREES = 18
# The positions along each bone at which an arm presses on cloth, as fractions of its length.
ARM_SAMPLES = ((UPPER_ARM_BONES, (0.7, 1)), (FOREARM_BONES, (0.3, 0.6, 0.9)), (HAND_BONES, (0.4, 1.1)))


@dataclass(frozen=True)
class DressForm:
    """A body in the rest pose, with the garments that it wears so far. The skin's particles come first."""

    rig: Rig
    pose: Pose  # skins template space to form space
    system: ParticleSystem
    points: np.ndarray  # (particle, 3) in form space
    charts: np.ndarray  # (particle,) `Chart`, or -1 for a particle that is on no face
    skin_template_points: np.ndarray  # (skin particle, 3) before any fitting

    @classmethod
    def from_body(cls, body: Mesh, rig: Rig, segment_lengths: np.ndarray) -> DressForm:
        """Return the form of `body`, whose skeleton has the (segment,) `segment_lengths` in meters."""
        template_landmarks = load_template().landmarks
        segments = (normalize_vectors(compute_segments(template_landmarks)) * segment_lengths[:, None])[None]
        face_offsets = template_landmarks[lm.FACE] - template_landmarks[lm.EARS].mean(0)
        pose = solve_pose(assemble_landmarks(segments[:, Segment.SPINE], segments, face_offsets[None])[0])
        pose = Pose(pose.heads, pose.tails, pose.rotations, pose.contacts, 1 / rig.pixels_per_meter)

        x, y, _ = body.template_vertices.T
        face_mask = ((np.abs(x) < MAX_COLLIDER_X_METERS) & (y > MOUTH_Y_METERS))[body.faces].all(1)
        indices, faces = np.unique(body.faces[face_mask], return_inverse=True)
        rest_pose = get_rest_pose()
        bones, fractions = np.array(
            [(bone, fraction) for pair, fractions in ARM_SAMPLES for bone in pair for fraction in fractions]
        ).T
        bones = bones.astype(int)
        arm_points = rest_pose.heads[bones] + fractions[:, None] * (rest_pose.tails - rest_pose.heads)[bones]
        anchors = np.vstack([body.vertices[indices], arm_points], dtype=np.float32)
        weights = np.vstack([body.weights[indices], np.eye(len(rest_pose.heads))[bones]], dtype=np.float32)
        system = ParticleSystem(
            anchors,
            weights,
            faces.reshape(-1, 3).astype(np.int32),
            ParticleProperties.create_kinematic(len(anchors)),
            Springs.create_empty(),
            np.arange(len(indices), len(anchors), dtype=np.int32),
        )
        charts = np.r_[body.compute_vertex_charts()[indices], np.full(len(bones), -1)]
        points = rig.skin_points(anchors, weights, pose).astype(float)
        return cls(rig, pose, system, points, charts, body.template_vertices[indices])

    @cached_property
    def normals(self) -> np.ndarray:
        return compute_vertex_normals(self.points, self.system.faces)

    @property
    def skin_mask(self) -> np.ndarray:
        return np.arange(len(self.points)) < len(self.skin_template_points)

    def select_particles(self, *charts: int) -> np.ndarray:
        """Return the (particle,) mask of the skin and cloth in `charts`."""
        return np.isin(self.charts, charts)

    def find_nearest(self, points: np.ndarray, particle_mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the distance to, and the index of, the nearest particle in `particle_mask` for each of `points`."""
        indices = np.flatnonzero(particle_mask)
        distances, nearest = KDTree(self.points[indices]).query(points)
        return distances, indices[nearest]

    def measure_arm_abduction(self) -> float:
        """Return the degrees from the vertical at which hanging forearms and hands clear the body and its clothes."""
        points = self.points[self.select_particles(Chart.TORSO, *LEG_CHARTS)]
        shoulder_x, shoulder_y, _ = self.pose.heads[UPPER_ARM_BONES[0]]
        drops = points[:, 1] - shoulder_y
        angles = np.arctan2(np.abs(points[:, 0]) + HAND_CLEARANCE_METERS - shoulder_x, drops)
        reach_mask = drops == drops.clip(*LOWER_ARM_DROP_RANGE_METERS)
        return min(float(np.degrees(angles[reach_mask].max(initial=0))), MAX_ARM_ABDUCTION_DEGREES)

    def to_form_space(self, template_points: np.ndarray | tuple) -> np.ndarray:
        """Return (..., 3) `template_points`, moved as the nearest skin moved from the unfitted template."""
        return _transfer_points(np.array(template_points), self.skin_template_points, self.points[self.skin_mask])

    def to_template_space(self, points: np.ndarray) -> np.ndarray:
        """Return the approximate inverse of `to_form_space`."""
        return _transfer_points(points, self.points[self.skin_mask], self.skin_template_points)


def _transfer_points(points: np.ndarray, source_points: np.ndarray, target_points: np.ndarray) -> np.ndarray:
    indices = KDTree(source_points).query(points, MAPPING_NEIGHBOR_COUNT)[1]
    return points + (target_points - source_points)[indices].mean(-2)
