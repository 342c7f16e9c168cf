"""Timestamped poses, and temporal upsampling of pose sequences."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import chain
from typing import NamedTuple

import numpy as np
import scipy

from odpg_video.motion.procedural.procedural_track import ProceduralTrack
from odpg_video.motion.skeleton.pose import Pose, PoseSequence
from odpg_video.motion.skeleton.track import Timeline
from odpg_video.motion.skeleton.vector_math import compute_nearest_rotation


class TimedPose(NamedTuple):
    """A pose with its timestamp and duration in seconds."""

    pose: Pose
    time: Fraction
    duration: Fraction
    cut: bool  # True on the first pose after a cut


def upsample_poses(poses: Sequence[Pose], timeline: Timeline, factor: int = 1) -> Iterator[TimedPose]:
    """Yield `factor` poses per frame, preserving the total duration. The last pose of each shot is repeated."""
    times = timeline.times_seconds
    fractions = np.arange(1, factor) / factor
    for shot in timeline.shots:
        for index in range(shot.start, shot.stop):
            frame_pose = poses[index]
            frame_time = timeline.times[index]
            duration = timeline.durations[index] / factor
            intermediate_poses: Sequence[Pose] = [frame_pose] * (factor - 1)
            if intermediate_poses and isinstance(poses, PoseSequence) and index + 1 < shot.stop:
                window = slice(max(index - 1, shot.start), min(index + 3, shot.stop))
                target_times = times[index] + fractions * (times[index + 1] - times[index])
                intermediate_poses = _interpolate_poses(poses[window], times[window], target_times)
            for subframe_index, pose in enumerate(chain([frame_pose], intermediate_poses)):
                is_cut = timeline.cuts[index] and not subframe_index
                yield TimedPose(pose, frame_time + subframe_index * duration, duration, is_cut)


def append_loop_frame(poses: Sequence[Pose], timeline: Timeline) -> tuple[Sequence[Pose], Timeline]:
    """Append the first frame to a looping motion, as the end point of interpolation. Other motions are unchanged."""
    if not (isinstance(timeline, ProceduralTrack) and timeline.is_looping and isinstance(poses, PoseSequence)):
        return poses, timeline
    frame_indices = np.r_[: len(poses), 0]
    times = (*timeline.times, timeline.times[-1] + timeline.durations[-1])
    durations = (*timeline.durations, timeline.durations[0])
    extended_timeline = Timeline(times, durations, (*timeline.cuts, False), timeline.size)
    return PoseSequence(*(values[frame_indices] for values in vars(poses).values())), extended_timeline


def _interpolate_poses(poses: PoseSequence, times: np.ndarray, target_times: np.ndarray) -> PoseSequence:
    """Interpolate `poses` at `target_times` with PCHIP: a cubic spline would overshoot across a long frame."""
    fields = {
        name: scipy.interpolate.PchipInterpolator(times, values)(target_times) for name, values in vars(poses).items()
    }
    return PoseSequence(**fields | {"rotations": compute_nearest_rotation(fields["rotations"])})
