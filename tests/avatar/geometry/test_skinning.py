"""Tests of dual quaternion skinning and of the template's mesh."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components

from odpg_video.avatar.geometry.mesh import build_adjacency_matrix, load_template
from odpg_video.avatar.geometry.skinning import Rig, get_rest_pose
from odpg_video.motion.skeleton.inverse_kinematics import solve_pose
from odpg_video.motion.skeleton.pose import Bone
from tests.support.synthetic_tracks import make_dancer_landmarks

deterministic_settings = settings(derandomize=True, deadline=None, max_examples=15)


def make_pose(**options):
    return solve_pose(make_dancer_landmarks(np.zeros(1), **options)[0])


pose_strategy = st.builds(
    make_pose,
    yaw=st.floats(-180, 180),
    arm_abduction=st.floats(0, 175),
    elbow_flexion=st.floats(0, 140),
    squat=st.floats(0, 90),
    leg_scale=st.floats(0.8, 1.2),
)


@deterministic_settings
@given(pose_strategy)
def test_unskin_points_inverts_skin_mesh(pose):
    body, rig = load_template().body, Rig.from_pose(pose)
    vertices = rig.unskin_points(rig.skin_mesh(body, pose), body.weights, pose)
    np.testing.assert_allclose(vertices, body.vertices, atol=1e-4)


@deterministic_settings
@given(pose_strategy)
def test_blend_bone_matrices_returns_bone_matrix_for_single_bone(pose):
    rig = Rig.from_pose(pose)
    matrices = rig.blend_bone_matrices(np.eye(len(Bone)), pose)
    np.testing.assert_allclose(matrices, rig.compute_bone_matrices(pose), atol=0.01)


@pytest.mark.parametrize("yaw", [0, 90, 180])
def test_bent_knee_keeps_its_radius(yaw):
    pose, rest_pose = make_pose(squat=85, yaw=yaw), get_rest_pose()
    rig = Rig.from_pose(pose)
    weights = np.zeros((1, len(Bone)))
    weights[:, [Bone.LEFT_THIGH, Bone.LEFT_SHIN]] = 0.5
    kneecap = rest_pose.heads[[Bone.LEFT_SHIN]] - (0, 0, 0.05)
    point = rig.skin_mesh(replace(load_template().body, vertices=kneecap, weights=weights), pose)[0]
    radius = np.linalg.norm(point - pose.heads[Bone.LEFT_SHIN]) / rig.pixels_per_meter
    assert radius == pytest.approx(0.05, rel=0.02)  # linear blending gives 0.022


def test_skin_mesh_is_finite_for_collapsed_pose():
    pose = make_pose()
    collapsed_pose = replace(pose, tails=pose.heads)
    assert np.isfinite(Rig.from_pose(pose).skin_mesh(load_template().body, collapsed_pose)).all()


def test_template_body_is_watertight_with_short_edges():
    body = load_template().body
    edges = np.column_stack([body.faces.ravel(), np.roll(body.faces, -1, 1).ravel()])
    np.testing.assert_array_equal(np.unique(edges, axis=0), np.unique(edges[:, ::-1], axis=0))
    assert np.linalg.norm(np.subtract(*body.vertices[edges.T]), axis=1).max() < 0.05


@pytest.mark.parametrize("hand_bone", [Bone.LEFT_HAND, Bone.RIGHT_HAND])
def test_template_hand_has_adult_length_and_four_full_fingers(hand_bone):
    body, rest_pose = load_template().body, get_rest_pose()
    distances = (body.vertices - rest_pose.heads[hand_bone]) @ rest_pose.rotations[hand_bone, :, 1]
    distances *= body.weights[:, hand_bone] > 0.9
    assert distances.max() / np.ptp(body.vertices[:, 1]) == pytest.approx(0.105, abs=0.007)
    finger_indices = np.flatnonzero(distances > 0.125)
    adjacency = build_adjacency_matrix(body.faces, len(distances))[finger_indices][:, finger_indices]
    assert connected_components(adjacency)[0] == 4
