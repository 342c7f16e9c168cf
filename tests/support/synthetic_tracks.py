"""Synthetic landmark sequences with known ground truth, simulated tracker output, and error metrics."""

from fractions import Fraction

import numpy as np

from odpg_video.motion.cleanup.pipeline import clean_track
from odpg_video.motion.skeleton import landmarks as lm
from odpg_video.motion.skeleton.coco_keypoints import BODY_25_LANDMARKS, COCO_18_LANDMARKS
from odpg_video.motion.skeleton.kinematic_tree import (
    DEFAULT_LENGTHS_TORSOS,
    Segment,
    assemble_landmarks,
    compute_segments,
)
from odpg_video.motion.skeleton.track import RawTrack
from odpg_video.motion.skeleton.vector_math import DOWN, axis_angle_to_matrix, normalize_vectors
from odpg_video.motion.tracking.person_detection import build_person_detection

FPS = 30
FRAME_SIZE = (640, 480)
LIMB_SEGMENTS = np.r_[Segment.UPPER_ARM : Segment.HAND, Segment.THIGH : Segment.FOOT]


def make_frame_times(seconds):
    return np.arange(round(seconds * FPS)) / FPS


def make_dancer_landmarks(
    times, *, x=320, ground_y=440, torso_length=100, yaw=0, arm_abduction=20, elbow_flexion=0, squat=0, leg_scale=1
):
    """Return (frame, 33, 3) landmarks in pixels. Options are scalars or (frame,) arrays; angles are in degrees.

    `arm_abduction` and `elbow_flexion` apply to the left arm. `leg_scale`, a scalar, multiplies the leg length.
    """
    x, ground_y, torso_length, yaw, arm_abduction, elbow_flexion, squat = np.broadcast_arrays(
        x, ground_y, torso_length, yaw, arm_abduction, elbow_flexion, squat, times
    )[:-1]
    yaw, arm_abduction, elbow_flexion, squat = np.radians([yaw, arm_abduction, elbow_flexion, squat])
    zeros = np.zeros(len(times))
    segments = np.zeros((len(times), len(DEFAULT_LENGTHS_TORSOS), 3))
    segments[:, [Segment.SPINE, Segment.NECK]] = -DOWN
    segments[:, [Segment.HIP_LINE, Segment.SHOULDER_LINE]] = (1, 0, 0)
    segments[:, Segment.UPPER_ARM] = upper_arm = np.stack([np.sin(arm_abduction), np.cos(arm_abduction), zeros], 1)
    segments[:, Segment.FOREARM] = upper_arm * np.cos(elbow_flexion)[:, None] - np.outer(
        np.sin(elbow_flexion), (0, 0, 1)
    )
    segments[:, [Segment.UPPER_ARM + 1, Segment.FOREARM + 1]] = (-0.2, 1, 0)
    segments[:, Segment.HAND.indices] = segments[:, Segment.FOREARM.indices]
    segments[:, Segment.KNUCKLE_LINE.indices] = (0, 0, -1)
    stance_offsets = np.array([(0.08, 0, 0), (-0.08, 0, 0)])
    segments[:, Segment.THIGH.indices] = np.stack([zeros, np.cos(squat), -np.sin(squat)], 1)[:, None] + stance_offsets
    segments[:, Segment.SHIN.indices] = (
        np.stack([zeros, np.cos(squat / 2), np.sin(squat / 2)], 1)[:, None] + stance_offsets
    )
    segments[:, Segment.FOOT.indices] = (0, 0.7, -0.7) + 2 * stance_offsets
    segments = normalize_vectors(segments) * DEFAULT_LENGTHS_TORSOS[:, None]
    segments[:, Segment.THIGH : Segment.FOOT] *= leg_scale
    points = assemble_landmarks(segments[:, Segment.SPINE], segments, lm.MEAN_FACE_SHAPE * (1, -1, -1))
    points = torso_length[:, None, None] * points @ axis_angle_to_matrix(DOWN, yaw)
    return points + np.stack([x, ground_y - points[:, lm.TOES, 1].max(1), zeros], 1)[:, None]


def compute_wave_angles(times, frequency_hz=1.0):
    """Return (frame,) sinusoidal `arm_abduction` angles in degrees."""
    return 70 + 50 * np.sin(2 * np.pi * frequency_hz * times)


def add_noise(points, std_pixels=1.5):
    """Return `points` with seeded Gaussian noise, which is three times as large in z."""
    return points + np.random.default_rng(0).normal(0, std_pixels, points.shape) * (1, 1, 3)


def make_clean_track(points, size=FRAME_SIZE, cuts=(), is_static=False):
    """Return the result of `clean_track` for raw (frame, 33, 3) `points`. `cuts` contains frame indices."""
    frame_count = len(points)
    times = tuple(Fraction(index, FPS) for index in range(frame_count))
    durations = (Fraction(1, FPS),) * frame_count
    cut_mask = tuple(index in cuts for index in range(frame_count))
    return clean_track(RawTrack(times, durations, cut_mask, size, points, np.full(points.shape[:2], is_static)))


def make_person_detection(size=(400, 600), x=200, ground_y=560, torso_length=140, **pose_options):
    """Return the `PersonDetection` of a standing person in an image of (width, height) `size`."""
    points = make_dancer_landmarks(np.zeros(1), x=x, ground_y=ground_y, torso_length=torso_length, **pose_options)[0]
    return build_person_detection(append_visibility(points), size, np.zeros(size[::-1], np.float32))


def append_visibility(points):
    """Return (..., 33, 4) landmarks with visibility 1."""
    return np.concatenate([points, np.ones_like(points[..., :1])], -1)


def to_openpose_keypoints(points, keypoint_count=18):
    """Return (33, 3) `points` as a flat COCO-18 or BODY_25 list of x, y and confidence."""
    fallback_indices = {1: lm.SHOULDERS, 8: lm.HIPS, 20: lm.TOES[:1], 23: lm.TOES[1:]}
    landmark_indices = COCO_18_LANDMARKS if keypoint_count == 18 else BODY_25_LANDMARKS
    positions = [
        lm.compute_centroid(points, fallback_indices[keypoint_index] if landmark_index is None else [landmark_index])
        for keypoint_index, landmark_index in enumerate(landmark_indices)
    ]
    return [round(float(value), 2) for x, y, _ in positions for value in (x, y, 0.9)]


def compute_max_joint_errors(points, expected_points):
    """Return the (frame,) maximum joint distance in the image plane, in pixels."""
    return np.linalg.norm((points - expected_points)[:, lm.JOINTS, :2], axis=-1).max(1)


def compute_limb_angle_errors(limb_vectors, expected_points):
    """Return the (frame, 8) image-plane angles in degrees between `limb_vectors` and the limbs of `expected_points`."""
    expected_vectors = compute_segments(expected_points)[:, LIMB_SEGMENTS, :2]
    return np.abs(np.angle((limb_vectors[..., :2] @ [1, 1j]) / (expected_vectors @ [1, 1j]), deg=True))


def compute_yaw_errors(points, expected_yaw):
    """Return the (frame,) angle in degrees between the yaw of the shoulder line and `expected_yaw`."""
    shoulder_line = compute_segments(points)[:, Segment.SHOULDER_LINE]
    return np.abs(np.angle((shoulder_line[:, ::2] @ [1, 1j]) * np.exp(-1j * np.radians(expected_yaw)), deg=True))
