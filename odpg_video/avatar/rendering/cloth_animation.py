"""The sequential stage that adds the cloth's state to each pose."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import chain, islice

import numpy as np
from more_itertools import stagger

from odpg_video.avatar.assembly.builder import Avatar
from odpg_video.avatar.cloth.folds import FoldFilter
from odpg_video.avatar.cloth.simulator import ClothSimulator
from odpg_video.motion.retargeting.resampling import TimedPose
from odpg_video.motion.skeleton.pose import Bone, Pose
from odpg_video.utils.numeric import smoothstep

TRAVEL_FRACTION = 0.7  # of the hips' motion that is applied to the cloth; some of it is the camera's
MAX_TRAVEL_METERS_PER_SECOND = 3
MAX_ANCHOR_SPEED_METERS_PER_SECOND = 5  # the mean around the hips; a faster change of pose is a tracking jump
MIN_JUMP_SECONDS = 0.04  # over which that speed is measured
LOOP_WARMUP_SECONDS = 1.5
LOOP_BLEND_SECONDS = 0.6


class ClothAnimator:
    """Simulates the cloth of `avatar` through consecutive poses."""

    def __init__(self, avatar: Avatar) -> None:
        self._rig, self._system = avatar.rig, avatar.particle_system
        self._fold_filter = FoldFilter(self._system)
        self._simulator: ClothSimulator | None = None
        self._previous: tuple[Pose, np.ndarray] | None = None
        self._travel = np.zeros(3, np.float32)

    def simulate_pose(self, pose: Pose, seconds: float = 0, is_cut: bool = False) -> Pose:
        """Return `pose` with its `cloth_state`, `seconds` after the previous pose. The cloth is at rest after a cut."""
        system = self._system
        if not system.dynamic_mask.any():
            return pose
        anchors = self._skin_anchors(pose, system.weights)
        if self._simulator and self._previous and not is_cut and not self._is_jump(self._previous[1], anchors, seconds):
            hip_step = (pose.heads - self._previous[0].heads)[Bone.PELVIS] / (self._rig.pixels_per_meter * pose.scale)
            travel = TRAVEL_FRACTION * hip_step
            self._travel += travel * min(1, MAX_TRAVEL_METERS_PER_SECOND * seconds / (np.linalg.norm(travel) + 1e-9))
            self._simulator.simulate_step(anchors + self._travel, seconds)
        else:
            # The legs start straight and move into the pose, as they would otherwise start outside a skirt.
            standing_weights = system.weights.copy()
            standing_weights[:, Bone.PELVIS] += standing_weights[:, Bone.LEFT_THIGH :].sum(1)
            standing_weights[:, Bone.LEFT_THIGH :] = 0
            self._travel[:] = 0
            self._simulator = ClothSimulator(system, self._skin_anchors(pose, standing_weights))
            self._simulator.simulate_until_rest(anchors)
        self._previous = pose, anchors
        offsets = self._simulator.offsets
        return replace(
            pose, cloth_state=np.column_stack([offsets, self._fold_filter.measure_heights(anchors + offsets)])
        )

    def _skin_anchors(self, pose: Pose, weights: np.ndarray) -> np.ndarray:
        """Return the (particle, 3) anchors in `pose`, in meters from the hips."""
        points = self._rig.skin_points(self._system.anchors, weights, pose) - pose.heads[Bone.PELVIS].astype(np.float32)
        return points / np.float32(self._rig.pixels_per_meter * pose.scale)

    def _is_jump(self, previous_anchors: np.ndarray, anchors: np.ndarray, seconds: float) -> bool:
        displacements = (anchors - previous_anchors)[self._system.dynamic_mask]
        return bool(
            np.linalg.norm(displacements, axis=1).mean()
            > MAX_ANCHOR_SPEED_METERS_PER_SECOND * max(seconds, MIN_JUMP_SECONDS)
        )


def simulate_resting_cloth(avatar: Avatar, pose: Pose) -> Pose:
    """Return `pose` with the cloth of `avatar` at rest on it."""
    return ClothAnimator(avatar).simulate_pose(pose)


def simulate_cloth(avatar: Avatar, timed_poses: Iterable[TimedPose]) -> Iterator[TimedPose]:
    """Yield `timed_poses` with the state of the cloth of `avatar`."""
    animator, previous_time = ClothAnimator(avatar), None
    for timed_pose in timed_poses:
        seconds = 0 if previous_time is None else float(timed_pose.time - previous_time)
        yield timed_pose._replace(pose=animator.simulate_pose(timed_pose.pose, seconds, timed_pose.cut))
        previous_time = timed_pose.time


def simulate_cloth_loop(avatar: Avatar, timed_poses: Sequence[TimedPose], period: Fraction) -> Iterator[TimedPose]:
    """Like `simulate_cloth`, for a motion that returns to its first pose after `period` seconds.

    The end of the loop is simulated first. Its cloth leads into the first pose, so the real end fades to it. Poses
    after `period`, which are the end points of interpolation, repeat the first.
    """
    end_time = timed_poses[0].time + period
    loop_poses = [timed_pose for timed_pose in timed_poses if timed_pose.time < end_time]
    warmup_poses = [
        timed_pose._replace(time=timed_pose.time - lap * period)
        for lap in range(math.ceil(LOOP_WARMUP_SECONDS / period), 0, -1)
        for timed_pose in loop_poses
        if end_time - timed_pose.time + (lap - 1) * period <= LOOP_WARMUP_SECONDS
    ]
    simulated_poses = simulate_cloth(avatar, [*warmup_poses, *loop_poses])
    end_states = {
        warmup.time + period: warmup.pose.cloth_state for warmup in islice(simulated_poses, len(warmup_poses))
    }
    first_pose = next(simulated_poses)
    blend_seconds = min(LOOP_BLEND_SECONDS, float(period))
    for timed_pose in chain([first_pose], simulated_poses):
        state, end_state = timed_pose.pose.cloth_state, end_states.get(timed_pose.time)
        if state is not None and end_state is not None:
            weight = smoothstep(-blend_seconds, 0, np.array(float(timed_pose.time - loop_poses[-1].time)))
            state = state + weight.astype(np.float32) * (end_state - state)
        yield timed_pose._replace(pose=replace(timed_pose.pose, cloth_state=state))
    yield from (timed_pose._replace(pose=first_pose.pose) for timed_pose in timed_poses[len(loop_poses) :])


def interpolate_cloth_states(
    simulated_poses: Iterable[TimedPose], upsampled_poses: Iterator[TimedPose], factor: int
) -> Iterator[TimedPose]:
    """Yield `upsampled_poses`, of which there are `factor` for each of `simulated_poses`, with the cloth's state."""
    for current, following in stagger(simulated_poses, (0, 1), longest=True):
        assert current
        state, next_state = (
            current.pose.cloth_state,
            (following if following and not following.cut else current).pose.cloth_state,
        )
        for index, timed_pose in enumerate(islice(upsampled_poses, factor)):
            blended_state = (
                state if state is None or next_state is None else state + index / factor * (next_state - state)
            )
            yield timed_pose._replace(pose=replace(timed_pose.pose, cloth_state=blended_state))
