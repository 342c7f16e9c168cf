"""Keyframes of the built-in motions. Lengths are in torsos and angles in degrees; the camera looks along +z."""

import os
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

import numpy as np

LEFT, RIGHT = 0, 1
KeyframeCurve = dict[float, float]  # seconds into the loop -> value
STANCE_HALF_WIDTH_TORSOS = 0.16


class BuiltIn(StrEnum):
    """The name of a built-in motion."""

    TURNTABLE = "turntable"
    CATWALK = "catwalk"
    SWAY = "sway"


def parse_built_in_motion(source: object) -> BuiltIn | None:
    """Return the built-in motion named by `source`; None if there is none, or if `source` is an existing path."""
    if isinstance(source, BuiltIn):
        return source
    if isinstance(source, str | os.PathLike) and not os.path.lexists(source):
        return next((motion for motion in BuiltIn if motion == str(source).lower()), None)
    return None


class Footstep(NamedTuple):
    """One swing of one foot, and its position and heading after landing."""

    side: int  # LEFT or RIGHT
    lift_time: float  # seconds
    land_time: float
    x: float  # of the ankle
    z: float
    heading: float  # 0 faces the camera, and 90 faces the right of the image


@dataclass(frozen=True)
class MotionKeyframes:
    """One loop of a motion. Each foot starts at the landing position of its last footstep."""

    period_seconds: float
    footsteps: list[Footstep]
    start_seconds: float = 0.0  # loop time of the first frame
    weight_shift: KeyframeCurve = field(default_factory=dict)  # 1 is on the left leg, -1 on the right
    hip_drop: KeyframeCurve = field(default_factory=dict)  # downward offset of the hips, by knee flexion
    body_twist: KeyframeCurve = field(default_factory=dict)  # yaw relative to the feet, positive to the left
    head_yaw: KeyframeCurve = field(default_factory=dict)  # positive to the left
    arm_swing: KeyframeCurve = field(default_factory=dict)  # positive: left arm forward, right arm back
    arm_abduction_degrees: float = 10  # of the hanging arms
    elbow_flexion: KeyframeCurve = field(default_factory=dict)  # added to the rest flexion
    hand_on_hip: KeyframeCurve = field(default_factory=dict)  # blend weight of the right hand, 0 to 1


def _create_stance_footstep(side: int, lift_time: float, land_time: float, heading: float, z: float = 0.0) -> Footstep:
    """Return the footstep that lands on the given `side` of a body standing at (0, `z`) with `heading`."""
    offset = STANCE_HALF_WIDTH_TORSOS * (1 - 2 * side)
    angle = np.radians(heading)
    return Footstep(side, lift_time, land_time, offset * np.cos(angle), z + offset * np.sin(angle), heading)


def _build_turntable_keyframes() -> MotionKeyframes:
    """Return a 360-degree turn in small steps, with a pause in the frontal view."""
    headings = [42, 78, 128, 165, 200, 240, 290, 328, 360, 360]
    footsteps = [
        _create_stance_footstep(index % 2, 0.5 + 0.5 * index, 0.92 + 0.5 * index, heading)
        for index, heading in enumerate(headings)
    ]
    return MotionKeyframes(
        6,
        footsteps,
        weight_shift={0.1: -1.1, 1.0: 0, 4.9: 0},
        arm_swing={0: 0, 0.9: -5, 2.0: 3, 3.0: -4, 4.2: 4, 5.2: -2},
        elbow_flexion={0: 0, 1.5: 7, 3.0: 3, 4.5: 8},
    )


def _build_catwalk_keyframes() -> MotionKeyframes:
    """Return a narrow walk toward the camera, a hand-on-hip pose, a turn, and a walk back."""
    foot_offset = 0.085  # from the center line
    footsteps = [
        Footstep(LEFT, 0.00, 0.46, foot_offset, 2.55, -4),
        Footstep(RIGHT, 0.56, 1.02, -foot_offset, 1.50, 4),
        Footstep(LEFT, 1.12, 1.58, foot_offset, 0.45, -4),
        Footstep(RIGHT, 1.68, 2.14, -0.17, 0.05, 0),
        Footstep(LEFT, 2.26, 2.66, 0.33, -0.11, 14),
        _create_stance_footstep(LEFT, 3.60, 4.00, 70, z=0.05),
        _create_stance_footstep(RIGHT, 4.08, 4.52, 135, z=0.15),
        Footstep(LEFT, 4.60, 5.06, -foot_offset, 0.95, 176),
        Footstep(RIGHT, 5.16, 5.62, foot_offset, 2.00, 184),
        Footstep(LEFT, 5.72, 6.18, -foot_offset, 3.00, 195),
        _create_stance_footstep(RIGHT, 6.28, 6.74, 235, z=3.45),
        _create_stance_footstep(LEFT, 6.84, 7.30, 310, z=3.50),
        Footstep(RIGHT, 7.42, 7.88, -0.13, 3.35, 355),
    ]
    return MotionKeyframes(
        8,
        footsteps,
        start_seconds=1.0,
        weight_shift={2.1: 0, 2.7: -1.15, 3.3: -1.0, 3.9: 0},
        body_twist={2.1: 0, 2.8: -12, 3.3: -8, 3.9: 0},
        head_yaw={3.2: 0, 4.0: -28, 4.9: 0},
        hand_on_hip={1.9: 0, 2.65: 1, 3.5: 1, 4.4: 0},
    )


def _build_sway_keyframes() -> MotionKeyframes:
    """Return a slow side-to-side weight shift, with a larger twist in the second half of the loop."""
    footsteps = [Footstep(LEFT, 0.2, 0.75, 0.3, 0, 5), Footstep(RIGHT, 1.2, 1.75, -0.3, 0, -5)]
    footsteps += [Footstep(LEFT, 2.2, 2.75, 0.24, -0.14, 0), Footstep(RIGHT, 3.2, 3.75, -0.25, 0.04, -10)]
    return MotionKeyframes(
        4,
        footsteps,
        start_seconds=0.4,
        weight_shift={0.45: -0.9, 1.45: 0.9, 2.45: -1.2, 3.45: 1.1},
        hip_drop={beat / 2 + 0.45: 0.045 * (beat % 2) for beat in range(8)},
        body_twist={0.55: -12, 1.55: 14, 2.55: -24, 3.55: 21},
        arm_swing={0.6: 12, 1.6: -13, 2.6: 20, 3.6: -18},
        elbow_flexion={0.7: 18, 2.9: 36},
    )


BUILT_IN_KEYFRAMES = {
    BuiltIn.TURNTABLE: _build_turntable_keyframes(),
    BuiltIn.CATWALK: _build_catwalk_keyframes(),
    BuiltIn.SWAY: _build_sway_keyframes(),
}
