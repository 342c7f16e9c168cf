"""Texture charts: each limb of the template is unwrapped as a cylinder with a rounded cap.

In a chart, u goes once around the limb with the front at 0.5, and v goes along it; both range from 0 to 1. A right
limb's chart is the mirror image of the left limb's. A hem is therefore one texture row, the front maps to the back by a
horizontal flip, and the textures of a pair of limbs are interchangeable.
Template space is in meters, with the camera's axes and the origin between the hips.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from odpg_video.avatar.geometry.template_landmarks import CHEST_Y_METERS


class Chart(IntEnum):
    """The body parts that have separate textures."""

    TORSO = 0
    HEAD = 1
    LEFT_ARM = 2
    RIGHT_ARM = 3
    LEFT_LEG = 4
    RIGHT_LEG = 5
    LEFT_FOOT = 6
    RIGHT_FOOT = 7


ARM_CHARTS = (Chart.LEFT_ARM, Chart.RIGHT_ARM)
LEG_CHARTS = (Chart.LEFT_LEG, Chart.RIGHT_LEG)
FOOT_CHARTS = (Chart.LEFT_FOOT, Chart.RIGHT_FOOT)
MIRROR_CHARTS = {
    chart: opposite for pair in (ARM_CHARTS, LEG_CHARTS, FOOT_CHARTS) for chart, opposite in (pair, pair[::-1])
}
# The limb of each chart, for occlusion tests: the head belongs to the torso and each foot to its leg.
CHART_TO_LIMB = np.array([Chart.TORSO, Chart.TORSO, *ARM_CHARTS, *LEG_CHARTS, *LEG_CHARTS], np.uint8)


@dataclass(frozen=True)
class Cylinder:
    """A projection cylinder in template space, with a hemispherical cap at `origin`."""

    origin: tuple[float, float, float]  # the center of the cap
    axis: tuple[float, float, float]
    front: tuple[float, float, float]
    radius: float
    length: float
    aspect_ratio: float = 1.0  # width divided by depth

    @property
    def size(self) -> tuple[float, float]:
        """The chart's (width, height) in meters: the circumference, and the length including the cap."""
        return 2 * np.pi * self.radius, self.cap_arc_length + self.length

    @property
    def cap_arc_length(self) -> float:
        return np.pi / 2 * self.radius

    def to_local_coordinates(self, points: np.ndarray) -> np.ndarray:
        """Return (..., 3) template `points` as (lateral, axial, forward) offsets from `origin`."""
        axis = np.divide(self.axis, np.linalg.norm(self.axis))
        front = self.front - np.dot(self.front, axis) * axis
        front /= np.linalg.norm(front)
        return (points - self.origin) @ np.stack([np.cross(front, axis), axis, front], 1)

    def compute_uv(self, points: np.ndarray) -> np.ndarray:
        """Return the (..., 2) chart coordinates of (..., 3) template `points`."""
        lateral, axial, forward = np.moveaxis(self.to_local_coordinates(points), -1, 0)
        lateral = lateral / self.aspect_ratio
        cap_distance = self.radius * np.arctan2(axial, np.hypot(lateral, forward))
        u = 0.5 + np.arctan2(lateral, forward) / (2 * np.pi)
        v = (self.cap_arc_length + np.where(axial < 0, cap_distance, axial)) / self.size[1]
        return np.stack([u, v], -1)


_FORWARD_AXIS = (0.0, 0.0, -1.0)
CHART_CYLINDERS = {
    Chart.TORSO: Cylinder((0, CHEST_Y_METERS, -0.03), (0, 1, 0), _FORWARD_AXIS, 0.16, 1.18, aspect_ratio=1.3),
    Chart.HEAD: Cylinder((0, -0.67, -0.035), (0, 1, 0.2), _FORWARD_AXIS, 0.11, 0.24),
    **dict.fromkeys(ARM_CHARTS, Cylinder((0.165, -0.427, -0.013), (0.668, 0.743, -0.05), _FORWARD_AXIS, 0.052, 0.68)),
    **dict.fromkeys(LEG_CHARTS, Cylinder((0.095, 0.0, -0.02), (0.075, 0.8, 0.015), _FORWARD_AXIS, 0.075, 0.82)),
    **dict.fromkeys(FOOT_CHARTS, Cylinder((0.17, 0.82, 0.0), (0.05, 0.14, -1), (0, -1, 0), 0.05, 0.23)),
}


def mirror_to_left(points: np.ndarray, chart: Chart) -> np.ndarray:
    """Return (..., 3) `points` mirrored in x if `chart` is a right limb, and unchanged otherwise."""
    is_right = chart in MIRROR_CHARTS and MIRROR_CHARTS[chart] < chart
    return points * (-1, 1, 1) if is_right else points


def compute_face_uv(corners: np.ndarray, charts: np.ndarray) -> np.ndarray:
    """Return (face, 3, 2) chart coordinates of (face, 3, 3) `corners`; u is outside [0, 1] across the seam."""
    uv = np.zeros((*corners.shape[:2], 2), np.float32)
    for chart, cylinder in CHART_CYLINDERS.items():
        uv[charts == chart] = cylinder.compute_uv(mirror_to_left(corners[charts == chart], chart))
    uv[..., 0] -= np.round(uv[..., 0] - uv[:, :1, 0])
    return uv
