"""Tests that the lowest part of a retargeted body, and of its mesh, rests on the ground."""

from dataclasses import replace

import numpy as np
import pytest

from odpg_video.avatar.rendering.renderer import AvatarRenderer
from odpg_video.motion.retargeting.ground_contact import GROUND_NORMAL, estimate_jump_heights
from odpg_video.motion.retargeting.pose_transfer import retarget_track
from odpg_video.motion.skeleton import landmarks as lm
from odpg_video.motion.skeleton.inverse_kinematics import FOOT_BONES
from odpg_video.motion.skeleton.kinematic_tree import compute_segments
from odpg_video.motion.skeleton.pose import Bone
from odpg_video.motion.skeleton.vector_math import axis_angle_to_matrix
from tests.support.synthetic_garments import make_avatar_renderer
from tests.support.synthetic_tracks import (
    FPS,
    make_clean_track,
    make_dancer_landmarks,
    make_frame_times,
    make_person_detection,
)

DETECTION = make_person_detection()
WHITE = 255


def make_rolled_track(roll_degrees, **body_options):
    """Return the track of a still dancer who is rotated about the hips in the image plane."""
    points = make_dancer_landmarks(make_frame_times(0.2), **body_options)
    rotation = axis_angle_to_matrix(np.array([0, 0, 1.0]), np.radians(roll_degrees))
    return make_clean_track((points - lm.compute_centroid(points, lm.HIPS)[:, None]) @ rotation.T + (320, 240, 0))


@pytest.fixture(scope="module")
def avatar():
    return make_avatar_renderer().avatar


def create_renderer(avatar, motion):
    width, height = size = avatar.parsed_person.detection.size
    return AvatarRenderer(avatar, motion.view_box, size, np.full((height, width, 3), WHITE, np.uint8))


@pytest.mark.parametrize("roll_degrees", [90, -90, 135, 180])
def test_lowest_joint_of_rolled_dancer_is_near_ground(roll_degrees):
    motion = retarget_track(make_rolled_track(roll_degrees), DETECTION)
    ground_y = DETECTION.pose.ground_y
    assert abs(motion.poses.tails[..., 1].max() - ground_y) < 0.15 * DETECTION.torso_length
    _, top, _, bottom = motion.view_box
    assert (ground_y - top) / (bottom - top) == pytest.approx(ground_y / DETECTION.size[1], abs=0.01)


def test_inverted_dancer_keeps_size():
    assert retarget_track(make_rolled_track(180), DETECTION).view_box == (0, 0, *DETECTION.size)


@pytest.mark.parametrize("roll_degrees", [90, 180])
def test_depth_does_not_depend_on_roll(roll_degrees):
    upright_depths, rolled_depths = (
        compute_segments(make_rolled_track(roll, yaw=30).points)[..., 2] for roll in (0, roll_degrees)
    )
    assert rolled_depths == pytest.approx(upright_depths, abs=0.5)


def compute_jump_heights(points):
    return estimate_jump_heights(points, np.full(len(points), 100.0), np.arange(len(points)) / FPS)


def test_rise_with_planted_far_foot_is_not_jump():
    times = make_frame_times(2)
    points = make_dancer_landmarks(times, ground_y=440 - np.maximum(25 - 900 * (times - 1) ** 2, 0))
    assert compute_jump_heights(points).max() == pytest.approx(0.25)
    points[:, lm.TOES[0], 1] = 415
    assert not compute_jump_heights(points).any()


def test_rise_over_briefly_planted_far_foot_is_not_jump():
    times = make_frame_times(2)
    points = make_dancer_landmarks(times, ground_y=440 - np.maximum(25 - 900 * (times - 1) ** 2, 0))
    points[np.abs(times - 1) < 0.25, lm.TOES[0], 1] = 415
    assert not compute_jump_heights(points).any()


@pytest.mark.parametrize("frames", [slice(0, 3), slice(30, 31)])
def test_tracking_error_is_not_jump(frames):
    points = make_dancer_landmarks(make_frame_times(2))
    points[frames, :, 1] -= 25
    assert not compute_jump_heights(points).any()


def test_step_back_and_forth_is_not_jump():
    times = make_frame_times(2)
    points = make_dancer_landmarks(times, ground_y=440 - np.maximum(15 - 150 * (times - 1) ** 2, 0))
    assert not compute_jump_heights(points).any()


@pytest.mark.parametrize("error_pixels", [-6, 6])
def test_foot_tracking_error_does_not_move_hips(error_pixels):
    points = make_dancer_landmarks(make_frame_times(2))
    track = make_clean_track(points)
    track.points[30, lm.ANKLES + lm.HEELS + lm.TOES, 1] += error_pixels
    poses = retarget_track(track, DETECTION).poses
    assert np.ptp(poses.heads[:, Bone.PELVIS, 1]) < 0.01 * DETECTION.torso_length
    assert poses.tails[:, FOOT_BONES, 1].max(1) == pytest.approx(poses.ground_ys, abs=0.01)


def test_planted_sole_is_level_under_tilted_shin():
    poses = retarget_track(make_rolled_track(15), DETECTION).poses
    lateral_axes = poses.rotations[:, FOOT_BONES][poses.contacts > 0.99][..., 0]
    assert len(lateral_axes) and np.abs(lateral_axes @ GROUND_NORMAL).max() < 0.02


@pytest.mark.parametrize(("roll_degrees", "yaw"), [(0, 0), (0, 180), (90, 0), (180, 0)])
def test_lowest_vertex_is_on_floor_of_person_image_above_contact_shadow(avatar, roll_degrees, yaw):
    detection = avatar.parsed_person.detection
    motion = retarget_track(make_rolled_track(roll_degrees, yaw=yaw), detection)
    renderer = create_renderer(avatar, motion)
    floor_y = renderer.place_avatar(detection.pose)[1][:, 1].max()
    _, vertices = renderer.place_avatar(motion.poses[0])
    x, y, _ = vertices[vertices[:, 1].argmax()]
    assert y == pytest.approx(floor_y, abs=0.01)
    background = renderer.render_background(motion.poses[0])
    assert background[round(y) - 1, round(x)].max() < 0.7 * WHITE
    assert background[: len(background) * 2 // 3].min() == WHITE


def test_jump_raises_mesh_by_its_elevation(avatar):
    detection = avatar.parsed_person.detection
    times = make_frame_times(3)
    points = make_dancer_landmarks(times, ground_y=440 - np.maximum(45 - 720 * (times - 1.5) ** 2, 0))
    motion = retarget_track(make_clean_track(points), detection)
    source_leg_length = np.linalg.norm(points[0, lm.ANKLES[0]] - points[0, lm.HIPS[0]])
    leg_length = np.linalg.norm(motion.poses[0].tails[Bone.LEFT_SHIN] - motion.poses[0].heads[Bone.LEFT_THIGH])
    assert motion.poses.elevations[[0, 45]] * source_leg_length / leg_length == pytest.approx([0, 45], abs=4)
    renderer = create_renderer(avatar, replace(motion, view_box=(0, 0, *detection.size)))
    standing_y, jumping_y = (renderer.place_avatar(motion.poses[index])[1][:, 1].max() for index in (0, 45))
    assert standing_y - jumping_y == pytest.approx(motion.poses.elevations[45], abs=1)
