"""Tests of the built-in motions on bodies with different proportions."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from odpg_video import InputError
from odpg_video.media.time_range import TimeRange
from odpg_video.motion.procedural.body_synthesis import synthesize_landmarks
from odpg_video.motion.procedural.keyframes import BUILT_IN_KEYFRAMES, BuiltIn
from odpg_video.motion.procedural.periodic_curves import compute_sample_times
from odpg_video.motion.procedural.procedural_track import CANVAS_SIZE_PIXELS, build_procedural_track
from odpg_video.motion.retargeting.pose_transfer import retarget_track
from odpg_video.motion.retargeting.resampling import append_loop_frame, upsample_poses
from odpg_video.motion.skeleton import landmarks as lm
from odpg_video.motion.skeleton.inverse_kinematics import solve_pose
from odpg_video.motion.skeleton.kinematic_tree import DEFAULT_LENGTHS_TORSOS, Segment, compute_segments
from odpg_video.motion.skeleton.pose import Bone
from odpg_video.motion.skeleton.vector_math import compute_norm
from odpg_video.motion.sources import open_motion
from odpg_video.motion.tracking.person_detection import PersonDetection


def make_detection(is_full_body=True):
    points = build_procedural_track(BuiltIn.TURNTABLE, TimeRange()).points[0]
    return PersonDetection(
        points,
        np.ones(33),
        solve_pose(points),
        CANVAS_SIZE_PIXELS,
        is_full_body,
        np.zeros(CANVAS_SIZE_PIXELS[::-1], np.float32),
    )


@pytest.mark.parametrize("motion", BuiltIn)
@pytest.mark.parametrize("is_full_body", [True, False])
def test_procedural_track_is_continuous_at_loop_boundary(motion, is_full_body):
    time_ranges = [TimeRange(end=loop_count * BUILT_IN_KEYFRAMES[motion].period_seconds) for loop_count in (1, 2)]
    one_loop, two_loops = (
        retarget_track(build_procedural_track(motion, time_range), make_detection(is_full_body)).poses
        for time_range in time_ranges
    )
    assert np.abs(np.concatenate([one_loop.tails] * 2) - two_loops.tails).max() < 1  # pixels
    accelerations = compute_norm(np.diff(two_loops.tails, 2, axis=0)) / make_detection().torso_length
    assert accelerations.max() < 0.17 and np.abs(np.diff(two_loops.rotations, axis=0)).max() < 0.4


@pytest.mark.parametrize("fps", [Fraction(10), Fraction(30000, 1001)])
def test_append_loop_frame_interpolates_to_first_frame(fps):
    track = build_procedural_track(BuiltIn.CATWALK, TimeRange(fps=fps))
    poses = retarget_track(track, make_detection()).poses
    timed_poses = list(upsample_poses(*append_loop_frame(poses, track), 2))
    last_tails, interpolated_tails, first_tails = (
        timed_pose.pose.tails for timed_pose in timed_poses[2 * len(track) - 2 : 2 * len(track) + 1]
    )
    assert np.array_equal(first_tails, poses[0].tails) and set(track.durations) == {1 / fps}
    assert (
        np.abs(interpolated_tails - (last_tails + first_tails) / 2).max() < 0.2 * np.abs(last_tails - first_tails).max()
    )


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.sampled_from(BuiltIn), st.floats(0.7, 1.3), st.floats(0.7, 1.3), st.floats(0.5, 1.4))
def test_synthesize_landmarks_preserves_lengths_and_planted_feet(motion, leg_scale, arm_scale, foot_scale):
    lengths = DEFAULT_LENGTHS_TORSOS.copy()
    keyframes = BUILT_IN_KEYFRAMES[motion]
    lengths[Segment.THIGH : Segment.FOOT] *= leg_scale
    lengths[Segment.UPPER_ARM : Segment.HAND] *= arm_scale
    lengths[Segment.FOOT.indices] *= foot_scale
    points = synthesize_landmarks(keyframes, lengths, 1.0)
    times = compute_sample_times(keyframes.period_seconds)
    assert np.abs(compute_norm(compute_segments(points)) / lengths - 1).max() < 0.03
    assert points[:, lm.TOES, 1].max() < 1e-9
    for side, toe_index in enumerate(lm.TOES):
        swing_masks = [
            (times - footstep.lift_time + 0.02) % keyframes.period_seconds
            < footstep.land_time - footstep.lift_time + 0.17
            for footstep in keyframes.footsteps
            if footstep.side == side
        ]
        assert compute_norm(np.diff(points[:, toe_index], axis=0))[~np.any(swing_masks, 0)[:-1]].max() < 1e-6


def test_built_in_motions_turn_walk_and_sway():
    turntable, catwalk, sway = (
        retarget_track(open_motion(motion.title()).load_track(None), make_detection()).poses for motion in BuiltIn
    )
    left_axis = turntable.rotations[:, Bone.CHEST, :, 0]
    assert np.ptp(np.unwrap(np.arctan2(left_axis[:, 2], left_axis[:, 0]))) == pytest.approx(2 * np.pi, abs=0.2)
    assert np.ptp(catwalk.scales) > 0.15
    assert np.ptp(sway.heads[:, Bone.PELVIS, 0]) > 0.2 * make_detection().torso_length
    assert sway.rotations[:, 1, 2, 2].max() < -0.8


def test_open_motion_prefers_directory_to_built_in_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sway").mkdir()
    with pytest.raises(InputError, match="no .json files"):
        open_motion("sway")
