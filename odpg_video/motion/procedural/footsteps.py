"""Conversion of footsteps to sampled foot trajectories, in torsos. The ground is at y = 0."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from odpg_video.motion.procedural.keyframes import LEFT, RIGHT, MotionKeyframes
from odpg_video.motion.procedural.periodic_curves import compute_sample_times
from odpg_video.motion.skeleton.kinematic_tree import FLAT_FOOT_PITCH_RADIANS
from odpg_video.motion.skeleton.vector_math import DOWN, compute_norm, lerp, wrap_angles
from odpg_video.utils.numeric import smoothstep

TOE_OUT_RADIANS = np.radians(7)
FULL_STRIDE_TORSOS = 2.0  # distance that a foot moves in one walking stride
FOOT_ROLL_SECONDS = 0.2


@dataclass(frozen=True)
class SwingConfig:
    """Parameters of one foot swing. A `fraction` is of the swing's duration; a `stride` value is for a full stride."""

    toe_off_lead_seconds: float = 1.3 * FOOT_ROLL_SECONDS  # before `lift_time`
    toe_off_peak_fraction: float = 0.15
    toe_off_release_fraction: float = 0.25
    heel_strike_start_fraction: float = 0.6
    heel_strike_peak_fraction: float = 0.95  # also the end of toe-off
    heel_strike_lag_seconds: float = 0.7 * FOOT_ROLL_SECONDS  # after `land_time`
    base_clearance_torsos: float = 0.025
    stride_clearance_torsos: float = 0.035
    base_toe_off_degrees: float = 18
    stride_toe_off_degrees: float = 27
    stride_heel_strike_degrees: float = 13


SWING = SwingConfig()


class FootTrajectories(NamedTuple):
    """The state of both feet at each sample of one loop."""

    ankles: np.ndarray  # (sample, side, 3)
    toes: np.ndarray  # (sample, side, 3)
    ground_positions: np.ndarray  # (sample, side, 3) the point on the ground under the ankle of a flat foot
    headings: np.ndarray  # (sample, side) radians
    lift_weights: np.ndarray  # (sample, side) 0 on the ground, 1 in mid-swing


def compute_forward_direction(heading: np.ndarray) -> np.ndarray:
    """Return the (..., 3) horizontal unit vectors for `heading` in radians; 0 faces the camera."""
    return np.stack([np.sin(heading), np.zeros_like(heading), -np.cos(heading)], -1)


def compute_foot_trajectories(keyframes: MotionKeyframes, foot_length: float) -> FootTrajectories:
    """Sample both feet over one loop of `keyframes`. `foot_length` is from ankle to toe, in torsos."""
    trajectories = (_compute_foot_trajectory(keyframes, side, foot_length) for side in (LEFT, RIGHT))
    return FootTrajectories(*(np.stack(pair, 1) for pair in zip(*trajectories, strict=True)))


def _compute_foot_trajectory(keyframes: MotionKeyframes, side: int, foot_length: float) -> tuple[np.ndarray, ...]:
    """Return the fields of `FootTrajectories` for one `side`.

    Each footstep has a toe-off, a swing and a heel strike, whose amplitudes increase with the stride length.
    """
    period = keyframes.period_seconds
    times = compute_sample_times(period)
    footsteps = [footstep for footstep in keyframes.footsteps if footstep.side == side]
    landing_positions = np.array([(footstep.x, 0, footstep.z) for footstep in footsteps])
    landing_headings = np.radians([footstep.heading for footstep in footsteps])
    ground_positions = np.tile(landing_positions[-1], (len(times), 1))
    headings = np.full(len(times), landing_headings[-1])
    lift_weights, heights, pitches = np.zeros((3, len(times)))
    for index, footstep in enumerate(footsteps):
        duration = footstep.land_time - footstep.lift_time
        progress = smoothstep(footstep.lift_time, footstep.land_time, times)
        ground_positions = lerp(ground_positions, landing_positions[index], progress)
        headings += progress * wrap_angles(landing_headings[index] - landing_headings[index - 1])

        stride_length = compute_norm(landing_positions[index] - landing_positions[index - 1])
        stride_fraction = min(stride_length / FULL_STRIDE_TORSOS, 1)
        elapsed = (times - footstep.lift_time + period / 2) % period - period / 2
        swing_weights = np.sin(np.pi * np.clip(elapsed / duration, 0, 1)) ** 2
        strike_time = SWING.heel_strike_peak_fraction * duration
        toe_off_rise = smoothstep(-SWING.toe_off_lead_seconds, SWING.toe_off_peak_fraction * duration, elapsed)
        toe_off_fall = smoothstep(strike_time, SWING.toe_off_release_fraction * duration, elapsed)
        heel_strike_rise = smoothstep(SWING.heel_strike_start_fraction * duration, strike_time, elapsed)
        heel_strike_fall = smoothstep(duration + SWING.heel_strike_lag_seconds, strike_time, elapsed)
        toe_off_weights = toe_off_rise * toe_off_fall
        heel_strike_weights = heel_strike_rise * heel_strike_fall
        toe_off_degrees = SWING.base_toe_off_degrees + SWING.stride_toe_off_degrees * stride_fraction
        heel_strike_degrees = SWING.stride_heel_strike_degrees * stride_fraction
        lift_weights += swing_weights
        heights += (SWING.base_clearance_torsos + SWING.stride_clearance_torsos * stride_fraction) * swing_weights
        pitches += np.radians(toe_off_degrees * toe_off_weights - heel_strike_degrees * heel_strike_weights)

    forward = compute_forward_direction(headings + (1 - 2 * side) * TOE_OUT_RADIANS)

    def compute_foot_vectors(pitch: np.ndarray) -> np.ndarray:
        return foot_length * (np.cos(pitch)[:, None] * forward + np.sin(pitch)[:, None] * DOWN)

    flat_toes = ground_positions + foot_length * np.cos(FLAT_FOOT_PITCH_RADIANS) * forward - heights[:, None] * DOWN
    ankles = flat_toes - compute_foot_vectors(FLAT_FOOT_PITCH_RADIANS + np.maximum(pitches, 0))
    toes = ankles + compute_foot_vectors(FLAT_FOOT_PITCH_RADIANS + pitches)
    return ankles, toes, ground_positions, headings, lift_weights
