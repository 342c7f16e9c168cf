"""Tests of the head's pose and geometry, on the sample person."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from odpg_video.avatar.analysis.parsed_person import ParsedPerson
from odpg_video.avatar.body import head_fitting
from odpg_video.avatar.body.head_fitting import fit_head, refine_head_pose
from odpg_video.avatar.geometry.skinning import Rig, compute_bone_lengths
from odpg_video.avatar.geometry.template_landmarks import compute_jawline_distance
from odpg_video.avatar.geometry.template_maps import load_body_mesh
from odpg_video.motion.skeleton import landmarks as lm
from odpg_video.motion.skeleton.inverse_kinematics import solve_pose
from odpg_video.motion.skeleton.pose import Bone
from tests.support.synthetic_garments import load_sample_person


def compute_head_angle_degrees(first_detection, second_detection):
    first, second = (detection.pose.rotations[Bone.HEAD] for detection in (first_detection, second_detection))
    return np.degrees(Rotation.from_matrix(first @ second.T).magnitude())


@pytest.mark.parametrize("axis", "xyz")
def test_refine_head_pose_removes_rotation_error(axis):
    image, detection = load_sample_person()
    landmarks = detection.landmarks.copy()
    center = landmarks[lm.FACE].mean(0)
    landmarks[lm.FACE] = center + Rotation.from_euler(axis, 15, degrees=True).apply(landmarks[lm.FACE] - center)
    perturbed = replace(detection, landmarks=landmarks, pose=solve_pose(landmarks))
    assert compute_head_angle_degrees(detection, perturbed) > 12
    assert compute_head_angle_degrees(refine_head_pose(image, detection), refine_head_pose(image, perturbed)) < 2


def test_refine_head_pose_changes_only_face_landmarks():
    image, detection = load_sample_person()
    refined = refine_head_pose(image, detection)
    np.testing.assert_array_equal(refined.landmarks[len(lm.FACE) :], detection.landmarks[len(lm.FACE) :])
    eye_shift = (refined.landmarks - detection.landmarks)[1:7, :2].mean(0)
    assert np.hypot(*eye_shift) < 0.015 * Rig.from_pose(detection.pose).pixels_per_meter


def test_refine_head_pose_returns_detection_without_face():
    image, detection = load_sample_person()
    assert refine_head_pose(np.full_like(image, 128), detection) is detection


def test_short_neck_leans_forward_by_at_most_the_limit(monkeypatch):
    image, detection = load_sample_person()
    monkeypatch.setattr(head_fitting, "MIN_NECK_LENGTH_METERS", 1.0)
    pose = refine_head_pose(image, detection).pose
    forward_distance = pose.heads[Bone.NECK, 2] - pose.tails[Bone.NECK, 2]
    lean = np.arcsin(forward_distance / compute_bone_lengths(pose)[Bone.NECK])
    assert lean == pytest.approx(head_fitting.MAX_NECK_LEAN_RADIANS, abs=1e-3)


def test_fitted_face_is_rigid_and_centered():
    image, detection = load_sample_person()
    mesh = fit_head(ParsedPerson.from_image(image, refine_head_pose(image, detection)), load_body_mesh())
    head_mask = compute_jawline_distance(mesh.template_vertices)[:, 0] < 0
    np.testing.assert_allclose(mesh.weights[head_mask, Bone.HEAD], 1, atol=1e-6)
    np.testing.assert_allclose(mesh.weights.sum(1), load_body_mesh().weights.sum(1), atol=1e-3)
    midline_mask = head_mask & (np.abs(mesh.template_vertices[:, 0]) < 0.002)
    assert np.abs(mesh.vertices[midline_mask, 0]).max() < 0.007
