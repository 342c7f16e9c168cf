"""A linear shape model of the body: the girth of a few cross sections, interpolated between them.

A girth is the relative change of a section's radius from the template's, so 0.1 is 10% thicker. Both sides are equal.
"""

from enum import IntEnum
from functools import cache

import numpy as np

from odpg_video.avatar.geometry.mesh import Mesh, load_template
from odpg_video.avatar.geometry.skinning import get_rest_pose
from odpg_video.avatar.geometry.template_landmarks import ANKLE_Y_METERS, KNEE_Y_METERS, WAIST_Y_METERS
from odpg_video.motion.skeleton.inverse_kinematics import ARM_BONES, LEG_BONES


class Section(IntEnum):
    """Index of a cross section in an array of girths."""

    CHEST = 0
    WAIST = 1
    HIPS = 2
    UPPER_ARM = 3
    ELBOW = 4
    FOREARM = 5
    WRIST = 6
    THIGH = 7
    KNEE = 8
    CALF = 9
    ANKLE = 10


# The positions of consecutive sections, between two positions at which the displacement is 0.
TORSO_KNOTS_Y_METERS = (-0.5, -0.3, WAIST_Y_METERS, 0.04, 0.22)
ARM_KNOTS_METERS = (-0.08, 0.11, 0.25, 0.35, 0.47, 0.55)  # from the shoulder joint
LEG_KNOTS_Y_METERS = (0, 0.2, KNEE_Y_METERS, 0.53, 0.73, ANKLE_Y_METERS + 0.04)
TORSO_AXIS_Z_METERS = -0.02


@cache
def build_girth_basis() -> np.ndarray:
    """Return the (vertex, 3, section) displacements of the template's body for a girth of 1 at each section."""
    body, rest_pose = load_template().body, get_rest_pose()
    vertices = body.vertices.astype(float)
    basis = np.zeros((*vertices.shape, len(Section)))

    def add_sections(first: Section, knots: tuple[float, ...], positions: np.ndarray, radii: np.ndarray) -> None:
        for index, knot_values in enumerate(np.eye(len(knots))[1:-1]):
            basis[..., first + index] += np.interp(positions, knots, knot_values)[:, None] * radii

    def compute_radial_vectors(bones: tuple[int, ...]) -> np.ndarray:
        """Return the (vertex, 3) offsets from the axes of `bones`, blended by their skinning weights."""
        offsets = vertices[:, None] - rest_pose.heads[bones, :]
        axes = rest_pose.rotations[bones, :, 1]
        radial_vectors = offsets - (offsets * axes).sum(-1, keepdims=True) * axes
        return (body.weights[:, bones, None] * radial_vectors).sum(1)

    torso_weight = np.ones(len(vertices))
    for (_, upper_arm, forearm, hand), leg_bones in zip(ARM_BONES, LEG_BONES, strict=True):
        arm_distances = (vertices - rest_pose.heads[upper_arm]) @ rest_pose.rotations[upper_arm, :, 1]
        add_sections(
            Section.UPPER_ARM, ARM_KNOTS_METERS, arm_distances, compute_radial_vectors((upper_arm, forearm, hand))
        )
        add_sections(Section.THIGH, LEG_KNOTS_Y_METERS, vertices[:, 1], compute_radial_vectors(leg_bones[:2]))
        torso_weight -= body.weights[:, [upper_arm, forearm, hand]].sum(1)
    torso_radii = torso_weight[:, None] * (vertices - (0, 0, TORSO_AXIS_Z_METERS)) * (1, 0, 1)
    add_sections(Section.CHEST, TORSO_KNOTS_Y_METERS, vertices[:, 1], torso_radii)
    return basis


def apply_girths(body: Mesh, girths: np.ndarray) -> Mesh:
    """Return `body`, which has the template's vertex order, displaced by the (section,) `girths`."""
    return body.displace_vertices(build_girth_basis() @ girths)
