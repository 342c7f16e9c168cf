"""Tests of pose upsampling, and of foot alignment in retargeted poses."""

from dataclasses import replace
from fractions import Fraction
from itertools import accumulate, pairwise

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from odpg_video.motion.retargeting.pose_transfer import retarget_track
from odpg_video.motion.retargeting.resampling import upsample_poses
from odpg_video.motion.skeleton.inverse_kinematics import FOOT_BONES, solve_poses
from tests.support.synthetic_tracks import (
    compute_wave_angles,
    make_clean_track,
    make_dancer_landmarks,
    make_frame_times,
    make_person_detection,
)


@settings(derandomize=True, deadline=None, max_examples=15)
@given(st.lists(st.integers(1, 300), min_size=6, max_size=6), st.integers(1, 8), st.integers(1, 5))
def test_upsample_poses_preserves_duration_without_overshooting_or_crossing_cuts(
    durations_centiseconds, factor, cut_index
):
    durations = tuple(Fraction(centiseconds, 100) for centiseconds in durations_centiseconds)
    points = make_dancer_landmarks(make_frame_times(1), arm_abduction=compute_wave_angles(make_frame_times(1)))[::5]
    timing = {"times": tuple(accumulate(durations[:-1], initial=Fraction(0))), "durations": durations}
    track = replace(make_clean_track(points, cuts=[cut_index]), **timing)
    poses = solve_poses(points)
    timed_poses = list(upsample_poses(poses, track, factor))
    assert [index for index, timed_pose in enumerate(timed_poses) if timed_pose.cut] == [cut_index * factor]
    assert all(previous.time + previous.duration == current.time for previous, current in pairwise(timed_poses))
    assert sum(timed_pose.duration for timed_pose in timed_poses) == sum(durations)
    for index, timed_pose in enumerate(timed_poses):
        frame_index = index // factor
        endpoint_heads = poses.heads[frame_index : frame_index + (1 if frame_index + 1 == cut_index else 2)]
        assert (timed_pose.pose.heads > endpoint_heads.min(0) - 1e-6).all()
        assert (timed_pose.pose.heads < endpoint_heads.max(0) + 1e-6).all()
        assert np.allclose(np.linalg.det(timed_pose.pose.rotations), 1)


def test_upsample_poses_reconstructs_dropped_frames():
    points = make_dancer_landmarks(make_frame_times(2), arm_abduction=compute_wave_angles(make_frame_times(2)))
    poses = solve_poses(points)
    track = make_clean_track(points)
    half_rate_track = replace(
        track, times=track.times[::2], durations=(2 * track.durations[0],) * 30, cuts=track.cuts[::2]
    )
    upsampled_tails = np.array([timed_pose.pose.tails for timed_pose in upsample_poses(poses[::2], half_rate_track, 2)])
    frame_repeat_error = np.abs(poses.tails[1:-2:2] - poses.tails[:-2:2]).mean()
    assert np.abs(upsampled_tails - poses.tails)[1:-2:2].mean() < 0.1 * frame_repeat_error


def test_retarget_track_flattens_feet_of_dancer_in_heels():
    points = make_dancer_landmarks(make_frame_times(1), yaw=90)
    points[:, [31, 32]] = points[:, [27, 28]] + (points[:, [31, 32]] - points[:, [27, 28]]) * (0.5, 1.3, 0.5)
    poses = retarget_track(make_clean_track(points), make_person_detection()).poses
    assert np.degrees(np.arcsin(poses.rotations[:, FOOT_BONES, 1, 1])).max() < 33
