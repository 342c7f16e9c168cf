"""Skeleton poses: the output of retargeting and the input of avatar skinning.

Coordinates are in orthographic camera space, in pixels: x right, y down, z away from the viewer.
Left and right are the subject's.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import overload

import numpy as np


class Bone(IntEnum):
    """Bone index. A bone extends from its head to its tail; parents precede their children."""

    PELVIS = 0  # hip center to waist
    CHEST = 1  # waist to shoulder center
    NECK = 2  # shoulder center to ear center
    HEAD = 3  # ear center to crown
    LEFT_COLLAR = 4  # shoulder center to shoulder
    LEFT_UPPER_ARM = 5
    LEFT_FOREARM = 6
    LEFT_HAND = 7  # wrist to the midpoint of the index and little knuckles
    RIGHT_COLLAR = 8
    RIGHT_UPPER_ARM = 9
    RIGHT_FOREARM = 10
    RIGHT_HAND = 11
    LEFT_THIGH = 12
    LEFT_SHIN = 13
    LEFT_FOOT = 14  # ankle to toe
    RIGHT_THIGH = 15
    RIGHT_SHIN = 16
    RIGHT_FOOT = 17


@dataclass(frozen=True)
class Pose:
    """The bone transforms of one frame."""

    heads: np.ndarray  # (bone, 3)
    tails: np.ndarray  # (bone, 3)
    rotations: np.ndarray  # (bone, 3, 3) each bone's axes in camera space; column 1 points from head to tail
    contacts: np.ndarray  # (2,) ground contact weight of the left and right foot, 0 to 1
    scale: float = 1.0  # body size relative to its size in the person image
    ground_y: float = 0.0  # y of the ground under the body, at the level of a planted foot's toe landmark
    # At `grounding_weight` 1, the renderer moves the body vertically until its mesh is `elevation` above the ground.
    grounding_weight: float = 0.0
    elevation: float = 0.0
    hidden_hands: tuple[bool, bool] = (False, False)  # left and right; only a pose from a person image has any
    # (particle, 4) meters: each cloth particle's offset from its skinned position, and its fold height.
    cloth_state: np.ndarray | None = None


@dataclass(frozen=True)
class PoseSequence(Sequence[Pose]):
    """Poses stored as arrays: each field is the corresponding `Pose` field with a leading frame axis."""

    heads: np.ndarray
    tails: np.ndarray
    rotations: np.ndarray
    contacts: np.ndarray
    scales: np.ndarray
    ground_ys: np.ndarray
    grounding_weights: np.ndarray
    elevations: np.ndarray

    def __len__(self) -> int:
        return len(self.heads)

    @overload
    def __getitem__(self, index: int) -> Pose: ...
    @overload
    def __getitem__(self, index: slice) -> PoseSequence: ...
    def __getitem__(self, index: int | slice) -> Pose | PoseSequence:
        if isinstance(index, slice):
            return PoseSequence(*(values[index] for values in vars(self).values()))
        return Pose(
            self.heads[index],
            self.tails[index],
            self.rotations[index],
            self.contacts[index],
            float(self.scales[index]),
            float(self.ground_ys[index]),
            float(self.grounding_weights[index]),
            float(self.elevations[index]),
        )
