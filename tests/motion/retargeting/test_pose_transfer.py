"""Tests of retargeting synthetic tracks onto a person with different proportions and image size."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from odpg_video.motion.retargeting.pose_transfer import retarget_track
from odpg_video.motion.skeleton import landmarks as lm
from odpg_video.motion.skeleton.inverse_kinematics import ARM_BONES, FOOT_BONES, LEG_BONES, solve_poses
from odpg_video.motion.skeleton.pose import Bone
from odpg_video.motion.skeleton.vector_math import (
    axis_angle_to_matrix,
    compute_angle_between,
    compute_norm,
    dot,
    rotate_vectors,
    transpose_matrices,
)
from tests.support.synthetic_tracks import (
    add_noise,
    compute_limb_angle_errors,
    compute_wave_angles,
    make_clean_track,
    make_dancer_landmarks,
    make_frame_times,
    make_person_detection,
)

LIMB_BONES = [
    limb[index] for limbs, indices in ((ARM_BONES, (1, 2)), (LEG_BONES, (0, 1))) for index in indices for limb in limbs
]
DETECTION = make_person_detection()


def compute_bone_vectors(poses):
    return poses.tails - poses.heads


def make_wave_and_squat_landmarks(times, **body_options):
    return make_dancer_landmarks(
        times, arm_abduction=compute_wave_angles(times), squat=20 - 20 * np.cos(np.pi * times), **body_options
    )


@pytest.mark.parametrize(
    ("frame_size", "body_options"),
    [
        ((640, 480), {}),
        ((1920, 1080), {"x": 1500, "ground_y": 700, "torso_length": 60, "leg_scale": 0.8}),
        ((1080, 1920), {"x": 540, "ground_y": 1850, "torso_length": 420, "leg_scale": 1.15}),
    ],
)
def test_retarget_track_copies_angles_and_keeps_target_lengths_and_position(frame_size, body_options):
    source_points = make_wave_and_squat_landmarks(make_frame_times(3), **body_options)
    poses = retarget_track(make_clean_track(source_points, frame_size), DETECTION).poses
    assert compute_limb_angle_errors(compute_bone_vectors(poses)[:, LIMB_BONES], source_points).mean() < 1.5
    target_lengths = compute_norm(compute_bone_vectors(DETECTION.pose)[LIMB_BONES])
    assert np.abs(compute_norm(compute_bone_vectors(poses)[:, LIMB_BONES]) / target_lengths - 1).max() < 0.1
    assert np.abs(poses.heads[:, Bone.PELVIS, 0] - 200).max() < 5


@pytest.mark.parametrize("aspect_ratio", [None, 16 / 9, 9 / 16])
def test_view_box_contains_all_bones_with_limited_enlargement(aspect_ratio):
    times = make_frame_times(4)
    source_points = make_dancer_landmarks(times, x=150 + 400 * times, arm_abduction=compute_wave_angles(times) + 60)
    motion = retarget_track(make_clean_track(source_points, (1920, 480)), DETECTION, aspect_ratio)
    x0, y0, x1, y1 = motion.view_box
    tails = motion.poses.tails[..., :2]
    assert (tails > (x0, y0)).all() and (tails < (x1, y1)).all()
    assert (x1 - x0) / (y1 - y0) == pytest.approx(aspect_ratio or 400 / 600)
    assert min((x1 - x0) / 400, (y1 - y0) / 600) < 1.3


@pytest.mark.parametrize("leg_scale", [0.85, 1.15])
def test_retarget_track_keeps_planted_feet_fixed_on_ground(leg_scale):
    times = make_frame_times(4)
    source_points = make_dancer_landmarks(times, yaw=60, squat=30 - 30 * np.cos(np.pi * times), leg_scale=leg_scale)
    source_points[..., 0] += 320 - lm.compute_centroid(source_points, lm.ANKLES)[:, :1]
    poses = retarget_track(make_clean_track(add_noise(source_points, 0.5)), DETECTION).poses
    assert np.ptp(poses.heads[:, Bone.PELVIS, 1]) > 0.3 * DETECTION.torso_length
    assert np.ptp(poses.tails[:, FOOT_BONES, :2], axis=0).max() < 0.06 * DETECTION.torso_length
    assert np.abs(poses.tails[:, FOOT_BONES, 1] - DETECTION.pose.ground_y).max() < 0.06 * DETECTION.torso_length
    assert poses.contacts.min() > 0.95


def test_retarget_track_preserves_jump_height():
    times = make_frame_times(3)
    source_points = make_dancer_landmarks(times, ground_y=440 - np.maximum(45 - 720 * (times - 1.5) ** 2, 0))
    poses = retarget_track(make_clean_track(source_points), DETECTION).poses
    heights = (poses.ground_ys - poses.tails[:, FOOT_BONES, 1].max(1)) / DETECTION.torso_length
    assert heights[[0, 45, -1]] == pytest.approx([0, 0.45, 0], abs=0.07)
    assert poses.contacts[45].max() == 0


def test_retarget_track_synthesizes_planted_legs_for_half_body_clip():
    times = make_frame_times(3)
    source_points = make_dancer_landmarks(
        times, x=320 + 40 * np.sin(3 * times), torso_length=200, ground_y=830, arm_abduction=compute_wave_angles(times)
    )
    poses = retarget_track(make_clean_track(source_points), DETECTION).poses
    assert np.ptp(poses.heads[:, Bone.PELVIS, 0]) > 0.3 * DETECTION.torso_length
    assert np.ptp(poses.tails[:, FOOT_BONES, :2], axis=0).max() < 0.04 * DETECTION.torso_length


def test_retarget_track_ignores_hip_height_errors_in_half_body_clip():
    times = make_frame_times(2)
    track = make_clean_track(make_dancer_landmarks(times, torso_length=200, ground_y=830))
    track.points[:, lm.HIPS[0] :, 1] += 10 * np.sin(6 * times)[:, None]
    assert np.ptp(retarget_track(track, DETECTION).poses.heads[:, Bone.HEAD, 1]) < 0.005 * DETECTION.torso_length


def test_retarget_track_keeps_framing_and_head_of_cropped_image():
    detection = make_person_detection(ground_y=1070, torso_length=300, yaw=20)
    times = make_frame_times(4)
    source_points = make_dancer_landmarks(times, x=100 + 110 * times, ground_y=440 - 30 * np.sin(3 * times) ** 2)
    motion = retarget_track(make_clean_track(source_points), detection)
    assert not detection.is_full_body and motion.view_box == (0, 0, 400, 600)
    ear_centers = motion.poses.heads[:, Bone.HEAD]
    assert np.abs(ear_centers[:, 0] - 200).max() < 0.31 * detection.torso_length
    assert ear_centers[:, 1].min() > detection.pose.heads[Bone.HEAD, 1] - 0.03 * detection.torso_length


def test_retarget_track_removes_leg_pitch_bias():
    source_points = make_dancer_landmarks(make_frame_times(1), yaw=180)
    hip_centers = lm.compute_centroid(source_points, lm.HIPS)[:, None]
    source_points[:, 25:] = hip_centers + rotate_vectors(
        axis_angle_to_matrix(np.array([1.0, 0, 0]), np.radians(42)), source_points[:, 25:] - hip_centers
    )
    poses = retarget_track(make_clean_track(source_points), DETECTION).poses
    assert np.abs(poses.heads[:, FOOT_BONES, 2] - poses.heads[:, [Bone.PELVIS], 2]).max() < 0.3 * DETECTION.torso_length


def test_retarget_track_keeps_positions_if_image_is_frame_of_clip():
    times = make_frame_times(2)
    source_points = make_dancer_landmarks(
        times, x=100 + 20 * times, ground_y=280, torso_length=70, arm_abduction=20 + 60 * times
    )
    motion = retarget_track(make_clean_track(source_points, (200, 300)), DETECTION)
    assert motion.view_box == (0, 0, 400, 600) and not motion.is_source_pose
    assert np.abs(motion.poses.heads[:, Bone.LEFT_HAND, :2] - 2 * source_points[:, lm.WRISTS[0], :2]).max() < 4


def test_retarget_track_aligns_first_frame_if_later_frame_matches_only_slightly_better():
    times = make_frame_times(1)
    track = make_clean_track(make_dancer_landmarks(times, x=200, ground_y=560, torso_length=140), (400, 600))
    track.points[..., 0] += np.linspace(9, 8, len(times))[:, None]
    poses = retarget_track(track, DETECTION).poses
    assert poses.heads[0] == pytest.approx(DETECTION.pose.heads, abs=1e-6)


def test_retarget_track_returns_detected_pose_if_motion_is_person_image():
    source_points = make_dancer_landmarks(np.zeros(1), x=200, ground_y=560, torso_length=140)
    motion = retarget_track(make_clean_track(source_points, (400, 600)), DETECTION)
    assert motion.is_source_pose and motion.poses[0] is DETECTION.pose


def test_retarget_track_points_head_and_feet_away_in_rear_view():
    raw_points = make_dancer_landmarks(make_frame_times(1), yaw=180)
    # A typical tracker estimate for occluded toes.
    raw_points[:, lm.TOES] = raw_points[:, lm.ANKLES] + [(15, 25, -15), (-15, 25, -15)]
    poses = retarget_track(make_clean_track(raw_points), DETECTION).poses
    assert poses.rotations[:, [Bone.PELVIS, Bone.CHEST, Bone.HEAD], 2, 2].min() > 0.9
    feet = compute_bone_vectors(poses)[:, FOOT_BONES]
    assert (feet[..., 2] > np.abs(feet[..., 0])).all()


@pytest.mark.parametrize(("arm_abduction", "elbow_flexion"), [(170, 0), (0, 150)])
def test_solve_poses_turns_palm_of_raised_hand_forward(arm_abduction, elbow_flexion):
    raw_points = make_dancer_landmarks(np.zeros(1), arm_abduction=arm_abduction, elbow_flexion=elbow_flexion)
    raw_points[:, [lm.INDEX_KNUCKLES[0], lm.LITTLE_KNUCKLES[0]]] = lm.compute_centroid(raw_points, [17, 19])
    thumb_direction = solve_poses(raw_points).rotations[0, Bone.LEFT_HAND, :, 2]
    assert thumb_direction[0] < -0.7  # toward the head


def test_retarget_track_keeps_twist_continuous_in_noisy_turn():
    times = make_frame_times(4)
    source_points = make_dancer_landmarks(times, yaw=90 * times, arm_abduction=compute_wave_angles(times, 0.5) + 50)
    poses = retarget_track(make_clean_track(add_noise(source_points)), DETECTION).poses
    forward_axes = poses.rotations[..., 2]
    assert np.degrees(compute_angle_between(forward_axes[1:], forward_axes[:-1])).max() < 15


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(0, 2**32 - 1), st.sampled_from([0, 1, 100]))
def test_solve_poses_returns_proper_rotations_aligned_with_bones(seed, std):
    poses = solve_poses(np.random.default_rng(seed).normal(0, std, (2, lm.LANDMARK_COUNT, 3)))
    assert np.allclose(transpose_matrices(poses.rotations) @ poses.rotations, np.eye(3), atol=1e-6)
    assert np.allclose(np.linalg.det(poses.rotations), 1)
    assert np.allclose(
        dot(compute_bone_vectors(poses), poses.rotations[..., 1]), compute_norm(compute_bone_vectors(poses)), atol=1e-6
    )


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(0, 2**32 - 1), st.integers(1, 12), st.sampled_from([0, 30, 300]), st.floats(0, 0.9), st.booleans())
@example(seed=5, frame_count=5, noise_std=300, missing_fraction=0.25, is_2d=False)  # a flip beside a missing landmark
def test_retarget_track_returns_finite_poses_for_any_track_with_shoulders(
    seed, frame_count, noise_std, missing_fraction, is_2d
):
    rng = np.random.default_rng(seed)
    raw_points = make_dancer_landmarks(np.zeros(frame_count)) + rng.normal(
        0, noise_std, (frame_count, lm.LANDMARK_COUNT, 3)
    )
    missing_mask = rng.random(raw_points.shape[:2]) < missing_fraction
    missing_mask[rng.integers(frame_count), lm.SHOULDERS] = False
    raw_points[missing_mask] = np.nan
    motion = retarget_track(make_clean_track(raw_points * (1, 1, np.nan if is_2d else 1)), DETECTION)
    assert all(np.isfinite(values).all() for values in (*vars(motion.poses).values(), motion.view_box))
