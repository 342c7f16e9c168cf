"""Tests of body registration and girth estimation, on label maps that are rendered from a known body."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from odpg_video.avatar.analysis.body_registration import register_body
from odpg_video.avatar.analysis.girth_estimation import BUILD_SLOPES, MEAN_GIRTHS, GirthMeasurements, estimate_girths
from odpg_video.avatar.analysis.hand_occlusion import hide_occluded_hands
from odpg_video.avatar.geometry.girth import Section, apply_girths
from odpg_video.avatar.geometry.mesh import load_template
from odpg_video.avatar.geometry.rasterizer import rasterize_mesh
from odpg_video.avatar.geometry.skinning import HAND_BONES, Rig
from odpg_video.labels import SemanticLabel
from odpg_video.motion.skeleton import landmarks as lm
from odpg_video.motion.skeleton.inverse_kinematics import solve_pose
from tests.support.synthetic_tracks import make_person_detection

DETECTION = make_person_detection(size=(600, 800), x=300, ground_y=760, torso_length=200, arm_abduction=35)
RIG = Rig.from_pose(DETECTION.pose)
LIMB_JOINTS = [lm.ELBOWS[0], lm.WRISTS[0], *lm.KNEES, *lm.ANKLES]
LIMB_SECTIONS = [Section.ELBOW, Section.FOREARM, Section.KNEE, Section.CALF]
TORSO_SECTIONS = [Section.CHEST, Section.WAIST, Section.HIPS]


def render_labels(girths, label=SemanticLabel.SKIN):
    """Return the label map of a body with `girths` in the pose of `DETECTION`, all with `label`."""
    body = apply_girths(load_template().body, girths)
    pix_to_face = rasterize_mesh(RIG.skin_mesh(body, DETECTION.pose), body.faces, *DETECTION.size).pix_to_face
    return (pix_to_face >= 0) * np.uint8(label)


def make_measurements(girths, bare_sections=(), hip_width_change=0.0):
    bare_mask = np.isin(list(Section), bare_sections)
    return GirthMeasurements(girths, np.full(len(Section), 0.01), bare_mask, hip_width_change)


@settings(derandomize=True, deadline=None, max_examples=6)
@given(st.floats(-0.15, 0.3), st.lists(st.floats(-0.02, 0.02), min_size=6, max_size=6))
def test_register_body_recovers_joints_and_girths(build, errors_meters):
    girths = MEAN_GIRTHS + build * BUILD_SLOPES
    landmarks = DETECTION.landmarks.copy()
    landmarks[LIMB_JOINTS, 0] += RIG.pixels_per_meter * np.array(errors_meters)
    tracked_detection = replace(DETECTION, landmarks=landmarks, pose=solve_pose(landmarks))
    detection, measurements = register_body(render_labels(girths), tracked_detection, RIG)
    remaining_errors = (detection.landmarks - DETECTION.landmarks)[LIMB_JOINTS, 0] / RIG.pixels_per_meter
    assert np.abs(remaining_errors).max() < 0.006
    assert measurements.bare_mask[LIMB_SECTIONS].all()
    assert estimate_girths(measurements)[LIMB_SECTIONS] == pytest.approx(girths[LIMB_SECTIONS], abs=0.05)


def test_register_body_measures_loose_clothing_without_moving_joints():
    labels = render_labels(np.full(len(Section), 0.4), SemanticLabel.UPPER)
    detection, measurements = register_body(labels, DETECTION, RIG)
    assert np.abs(detection.landmarks - DETECTION.landmarks).max() < 0.002 * RIG.pixels_per_meter
    assert not measurements.bare_mask.any()
    assert measurements.girths[Section.CALF] == pytest.approx(0.4, abs=0.05)


def test_register_body_centers_hips_and_knees_in_tight_clothing():
    landmarks = DETECTION.landmarks.copy()
    landmarks[lm.HIPS + lm.KNEES, 0] += 0.015 * RIG.pixels_per_meter
    labels = render_labels(np.full(len(Section), 0.2), SemanticLabel.LOWER)
    detection, _ = register_body(labels, replace(DETECTION, landmarks=landmarks, pose=solve_pose(landmarks)), RIG)
    assert np.abs(detection.landmarks - DETECTION.landmarks)[lm.HIPS + lm.KNEES, 0].max() < 0.004 * RIG.pixels_per_meter


def test_hand_is_hidden_only_where_clothing_covers_it():
    labels = render_labels(MEAN_GIRTHS)
    assert hide_occluded_hands(DETECTION.pose, labels, RIG).hidden_hands == (False, False)
    assert hide_occluded_hands(DETECTION.pose, 0 * labels, RIG).hidden_hands == (False, False)
    labels[:, 300:] = SemanticLabel.LOWER
    pose = hide_occluded_hands(DETECTION.pose, labels, RIG)
    assert pose.hidden_hands == (True, False)
    body = load_template().body
    distances = np.linalg.norm(RIG.skin_mesh(body, pose)[:, None] - pose.heads[HAND_BONES], axis=2)
    hand_lengths = (distances * (body.weights[:, HAND_BONES] > 0.99)).max(0) / RIG.pixels_per_meter
    assert hand_lengths == pytest.approx([0.02, 0.18], abs=0.015)


def test_hand_in_front_of_body_is_enlarged_by_perspective():
    heads = DETECTION.pose.heads.copy()
    heads[HAND_BONES, 2] = heads[0, 2] + RIG.pixels_per_meter * np.array([-0.4, 0])
    near_matrix, far_matrix = RIG.compute_bone_matrices(replace(DETECTION.pose, heads=heads))[HAND_BONES, :, :3]
    assert np.linalg.norm(near_matrix) / np.linalg.norm(far_matrix) == pytest.approx(1.25)


@pytest.mark.parametrize("label", [SemanticLabel.BACKGROUND, SemanticLabel.SKIN])
def test_register_body_keeps_landmarks_without_any_boundary(label):
    detection, measurements = register_body(np.full((800, 600), label, np.uint8), DETECTION, RIG)
    np.testing.assert_allclose(detection.landmarks, DETECTION.landmarks)
    assert not measurements.areas.any()
    assert estimate_girths(measurements) == pytest.approx(MEAN_GIRTHS, abs=0.03)


def test_bulky_coat_over_slim_calves_gives_slim_torso():
    girths = np.full(len(Section), 0.7)
    girths[[Section.CALF, Section.ANKLE]] = -0.15
    measurements = make_measurements(girths, (Section.CALF, Section.ANKLE))
    assert estimate_girths(measurements)[TORSO_SECTIONS].max() < 0.03


def test_heavy_bare_arms_give_heavy_clothed_torso():
    girths = MEAN_GIRTHS + 0.35 * BUILD_SLOPES
    arm_sections = (Section.ELBOW, Section.FOREARM, Section.WRIST)
    outline_girths = girths + 0.1 * ~np.isin(list(Section), arm_sections)
    estimated_girths = estimate_girths(make_measurements(outline_girths, arm_sections))
    assert estimated_girths[TORSO_SECTIONS] == pytest.approx(girths[TORSO_SECTIONS], abs=0.08)


def test_wide_hip_joints_give_heavier_body_in_same_clothing():
    narrow_girths, wide_girths = (
        estimate_girths(make_measurements(np.full(len(Section), 0.5), hip_width_change=change)) for change in (0, 0.2)
    )
    assert wide_girths[Section.WAIST] > narrow_girths[Section.WAIST] + 0.1


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.floats(-0.1, 0.6))
def test_estimated_body_is_inside_its_clothing(build):
    outline_girths = MEAN_GIRTHS + build * BUILD_SLOPES
    assert (estimate_girths(make_measurements(outline_girths)) < outline_girths).all()
