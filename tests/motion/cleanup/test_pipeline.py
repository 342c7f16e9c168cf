"""Tests of `clean_track` on synthetic landmarks with injected tracker errors."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from odpg_video.motion.cleanup.depth_estimation import DEPTH_BIAS_SLOPES
from odpg_video.motion.skeleton import landmarks as lm
from odpg_video.motion.skeleton.kinematic_tree import Segment, compute_segments
from odpg_video.motion.skeleton.time_series import smooth_series
from odpg_video.motion.skeleton.vector_math import compute_norm, normalize_vectors
from tests.support.synthetic_tracks import (
    FPS,
    add_noise,
    compute_max_joint_errors,
    compute_wave_angles,
    compute_yaw_errors,
    make_clean_track,
    make_dancer_landmarks,
    make_frame_times,
)

LEG_LANDMARKS = lm.KNEES + lm.ANKLES + lm.HEELS + lm.TOES
LEFT_WRIST = lm.WRISTS[0]


def compute_jitter(points):
    """Return the mean joint displacement in pixels per frame."""
    return compute_norm(np.diff(points[:, lm.JOINTS, :2], axis=0)).mean()


def test_clean_track_removes_jitter_from_standing_pose():
    raw_points = add_noise(make_dancer_landmarks(make_frame_times(3)))
    assert compute_jitter(make_clean_track(raw_points).points) < 0.1 * compute_jitter(raw_points)


def test_clean_track_keeps_slow_sway_of_noiseless_track():
    times = make_frame_times(6)
    points = make_dancer_landmarks(times, x=320 + np.sin(2 * times))
    assert np.ptp(make_clean_track(points).points[30:-30, lm.HIPS[0], 0]) == pytest.approx(2, abs=0.25)


def test_clean_track_holds_static_landmarks_constant():
    track = make_clean_track(add_noise(make_dancer_landmarks(make_frame_times(2))), is_static=True)
    assert np.ptp(track.points, axis=0).max() < 0.02


def test_clean_track_keeps_resting_legs_still_during_arm_motion():
    times = make_frame_times(3)
    raw_points = add_noise(make_dancer_landmarks(times, arm_abduction=compute_wave_angles(times)), 1)
    leg_points = make_clean_track(raw_points).points[:, lm.KNEES + lm.ANKLES, :2]
    assert compute_norm(np.diff(leg_points, axis=0)).mean() < 0.06


@pytest.mark.parametrize("frequency_hz", [0.3, 1, 2.5])
def test_clean_track_preserves_phase_and_amplitude(frequency_hz):
    times = make_frame_times(10)
    expected_points = make_dancer_landmarks(times, arm_abduction=compute_wave_angles(times, frequency_hz))
    fourier_basis = np.exp(-2j * np.pi * frequency_hz * times)
    response = (make_clean_track(add_noise(expected_points)).points[:, LEFT_WRIST, 1] @ fourier_basis) / (
        expected_points[:, LEFT_WRIST, 1] @ fourier_basis
    )
    assert abs(np.angle(response)) / (2 * np.pi * frequency_hz) < 0.1 / FPS
    assert 0.95 < abs(response) < 1.02


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.floats(0.005, 0.5), min_size=3, max_size=30), st.floats(-100, 100), st.floats(0, 0.3))
def test_smooth_series_preserves_constant_velocity_with_uneven_time_steps(time_steps, velocity, acceleration_tau):
    times = np.cumsum(time_steps)
    assert np.allclose(
        smooth_series(velocity * times, times, acceleration_tau=acceleration_tau), velocity * times, atol=1e-3
    )


def test_clean_track_does_not_drift_in_long_clip():
    times = make_frame_times(100)
    expected_points = make_dancer_landmarks(
        times, x=320 + 60 * np.sin(np.pi * times / 2), arm_abduction=compute_wave_angles(times)
    )
    track = make_clean_track(add_noise(expected_points))
    assert np.abs((track.points - expected_points)[-4 * FPS :, lm.JOINTS, :2].mean(0)).max() < 1.5
    assert np.abs(track.torso_lengths / 100 - 1).max() < 0.04


@pytest.mark.parametrize("seconds", [0.4, 0.7, 4])
def test_clean_track_preserves_full_turn(seconds):
    times = make_frame_times(seconds + 1)
    yaw = 360 * np.clip((times - 0.5) / seconds, 0, 1)
    assert compute_yaw_errors(make_clean_track(add_noise(make_dancer_landmarks(times, yaw=yaw))).points, yaw).max() < 25


@pytest.mark.parametrize("yaw", [0, 180])
@pytest.mark.parametrize("flipped_frames", [[30], range(30, 45), range(12), [20, 22, 23, 26, 30, 31]])
def test_clean_track_fixes_front_back_flips(yaw, flipped_frames):
    times = make_frame_times(3)
    expected_points = make_dancer_landmarks(times, yaw=yaw, arm_abduction=compute_wave_angles(times))
    raw_points = add_noise(expected_points)
    raw_points[flipped_frames] = raw_points[flipped_frames][:, lm.MIRROR_INDICES] * (1, 1, -1)
    points = make_clean_track(raw_points).points
    assert compute_max_joint_errors(points, expected_points).max() < 8 and compute_yaw_errors(points, yaw).max() < 20


def test_clean_track_fixes_left_right_leg_swaps():
    expected_points = make_dancer_landmarks(make_frame_times(2))
    raw_points = add_noise(expected_points)
    raw_points[20:26, LEG_LANDMARKS] = raw_points[20:26, lm.MIRROR_INDICES[LEG_LANDMARKS]]
    assert compute_max_joint_errors(make_clean_track(raw_points).points, expected_points).max() < 4


@pytest.mark.parametrize("landmark_indices", [lm.HIPS + LEG_LANDMARKS, list(range(11, 33))])
def test_clean_track_separates_collapsed_pairs(landmark_indices):
    expected_points = make_dancer_landmarks(make_frame_times(2), yaw=180)
    raw_points = add_noise(expected_points)
    raw_points[20:32, landmark_indices] = (
        0.6 * raw_points[20:32, landmark_indices] + 0.4 * raw_points[20:32, lm.MIRROR_INDICES[landmark_indices]]
    )
    assert compute_max_joint_errors(make_clean_track(raw_points).points, expected_points).max() < 6


def test_clean_track_removes_single_frame_spike():
    expected_points = make_dancer_landmarks(make_frame_times(2))
    raw_points = add_noise(expected_points)
    raw_points[30, LEFT_WRIST, :2] += 80
    assert compute_max_joint_errors(make_clean_track(raw_points).points, expected_points).max() < 4


def test_clean_track_removes_scale_outliers_in_first_frames():
    expected_points = make_dancer_landmarks(make_frame_times(2))
    raw_points = add_noise(expected_points)
    raw_points[:3] = make_dancer_landmarks(make_frame_times(0.1), torso_length=40, ground_y=230, squat=90)
    assert compute_max_joint_errors(make_clean_track(raw_points).points, expected_points).max() < 5


def test_clean_track_removes_depth_bias_and_preserves_squat():
    times = make_frame_times(4)
    raw_points = make_dancer_landmarks(times, squat=70 * np.exp(-(((times - 2) / 0.4) ** 2)))
    y_offsets = raw_points[..., 1] - lm.compute_centroid(raw_points, lm.HIPS)[:, None, 1]
    raw_points[..., 2] += sum(DEPTH_BIAS_SLOPES[Segment.SPINE]) * np.minimum(y_offsets, 0)
    raw_points[:, lm.ANKLES + lm.HEELS + lm.TOES, 2] += 25
    directions = normalize_vectors(compute_segments(make_clean_track(add_noise(raw_points)).points))
    depth_angles = np.degrees(np.arcsin(directions[..., 2]))
    assert np.abs(depth_angles[10, [Segment.SPINE, Segment.THIGH, Segment.SHIN]]).max() < 6
    assert depth_angles[60, Segment.THIGH] == pytest.approx(-70, abs=8)


@pytest.mark.parametrize("missing_frames", [slice(0, 6), slice(25, 37), slice(54, 60)])
def test_clean_track_interpolates_missing_frames(missing_frames):
    times = make_frame_times(2)
    expected_points = make_dancer_landmarks(times, x=250 + 30 * times, arm_abduction=80)
    raw_points = expected_points.copy()
    raw_points[missing_frames] = np.nan
    track = make_clean_track(raw_points)
    assert compute_max_joint_errors(track.points, expected_points).max() < 7
    assert not track.visible_mask[missing_frames].any() and track.visible_mask[10].all()


def test_clean_track_blends_arms_to_rest_pose_in_long_gap():
    raw_points = make_dancer_landmarks(make_frame_times(5), arm_abduction=120)
    raw_points[30:120] = np.nan
    points = make_clean_track(raw_points).points
    assert normalize_vectors(compute_segments(points)[75, Segment.UPPER_ARM])[1] > 0.95
    assert compute_max_joint_errors(points[1:], points[:-1]).max() < 25


def test_clean_track_straightens_legs_outside_frame():
    raw_points = make_dancer_landmarks(make_frame_times(2), torso_length=200, ground_y=830)
    raw_points[:, LEG_LANDMARKS, 0] += np.random.default_rng(0).normal(0, 60, (len(raw_points), len(LEG_LANDMARKS)))
    track = make_clean_track(raw_points)
    assert normalize_vectors(compute_segments(track.points))[:, Segment.THIGH : Segment.FOOT, 1].min() > 0.99
    assert not track.visible_mask[:, LEG_LANDMARKS].any()


def test_clean_track_aligns_head_outside_frame_with_chest():
    raw_points = make_dancer_landmarks(make_frame_times(1), ground_y=285)
    raw_points[:, lm.FACE] = make_dancer_landmarks(make_frame_times(1), ground_y=285, yaw=70)[:, lm.FACE]
    points = make_clean_track(raw_points).points
    assert np.abs(points[:, lm.NOSE, 0] - lm.compute_centroid(points, lm.EARS)[:, 0]).max() < 1


def test_clean_track_does_not_smooth_across_cut():
    expected_points = np.concatenate(
        [
            make_dancer_landmarks(make_frame_times(1), arm_abduction=20),
            make_dancer_landmarks(make_frame_times(1), x=335, arm_abduction=110),
        ]
    )
    track = make_clean_track(add_noise(expected_points), cuts=[30])
    assert compute_max_joint_errors(track.points, expected_points).max() < 4 and np.flatnonzero(
        track.cuts
    ).tolist() == [30]


def test_clean_track_detects_unmarked_jump_cut():
    expected_points = np.concatenate(
        [make_dancer_landmarks(make_frame_times(1), x=200), make_dancer_landmarks(make_frame_times(1), x=420)]
    )
    track = make_clean_track(add_noise(expected_points))
    assert compute_max_joint_errors(track.points, expected_points).max() < 4 and np.flatnonzero(
        track.cuts
    ).tolist() == [30]


@pytest.mark.parametrize(("x", "expected_cuts"), [(330, []), (500, [60])])
def test_clean_track_holds_position_through_empty_shot(x, expected_cuts):
    raw_points = np.concatenate(
        [make_dancer_landmarks(make_frame_times(2)), make_dancer_landmarks(make_frame_times(1), x=x)]
    )
    raw_points[:10] = raw_points[30:60] = np.nan
    track = make_clean_track(raw_points, cuts=[10, 30, 60])
    assert np.flatnonzero(track.cuts).tolist() == expected_cuts
    assert np.abs(lm.compute_centroid(track.points[:60], lm.HIPS)[:, 0] - 320).max() < 11


def test_depth_lifting_points_foreshortened_forearm_at_camera():
    times = make_frame_times(4)
    expected_points = make_dancer_landmarks(times, elbow_flexion=35 - 35 * np.cos(np.pi * times))
    directions = normalize_vectors(compute_segments(make_clean_track(expected_points * (1, 1, np.nan)).points))
    assert np.degrees(np.arcsin(-directions[[0, 30], Segment.FOREARM, 2])) == pytest.approx([0, 70], abs=12)


@pytest.mark.parametrize("direction", [1, -1])
def test_depth_lifting_recovers_turn_direction(direction):
    times = make_frame_times(5)
    yaw = direction * 360 * np.clip((times - 0.5) / 4, 0, 1)
    raw_points = add_noise(make_dancer_landmarks(times, yaw=yaw)) * (1, 1, np.nan)
    assert compute_yaw_errors(make_clean_track(raw_points).points, yaw).max() < 30
