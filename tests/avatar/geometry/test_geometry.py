"""Tests of the rasterizer, fill functions, garment measurement, label cleanup, skinning and cloth dynamics."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from odpg_video.avatar.analysis.label_cleanup import reconcile_labels
from odpg_video.avatar.geometry.rasterizer import interpolate_vertex_attributes, rasterize_mesh
from odpg_video.avatar.geometry.skinning import Rig, get_rest_pose
from odpg_video.imaging.filters import extrapolate_texture, fill_reflected
from odpg_video.labels import SemanticLabel
from odpg_video.motion.skeleton.pose import Bone
from tests.support import synthetic_garments
from tests.support.synthetic_tracks import (
    make_person_detection,
)

deterministic_settings = settings(derandomize=True, deadline=None, max_examples=20)
seed_strategy = st.integers(0, 2**32 - 1)


@deterministic_settings
@given(seed_strategy)
def test_rasterize_mesh_covers_triangle_fan_without_cracks_and_interpolates_positions(seed):
    x, y = np.random.default_rng(seed).uniform(1, 31, 2)
    points = np.float32([(0, 0, 0), (32, 0, 0), (32, 32, 0), (0, 32, 0), (x, y, 0)])
    faces = np.int32([(corner, (corner + 1) % 4, 4) for corner in range(4)])
    pix_to_face = rasterize_mesh(points, faces, 32, 32).pix_to_face
    assert pix_to_face.min() >= 0
    pixel_centers = np.dstack(np.meshgrid(np.arange(32), np.arange(32))) + 0.5
    np.testing.assert_allclose(
        interpolate_vertex_attributes(pix_to_face, points, faces, points)[..., :2], pixel_centers, atol=1e-3
    )


@deterministic_settings
@given(seed_strategy, st.sampled_from([1e-3, 1, 1e4]))
def test_rasterize_mesh_covers_only_triangle_interior_with_interpolated_depth(seed, depth_scale):
    rng = np.random.default_rng(seed)
    width, height = 400, 300  # large enough for several rasterizer bands
    pixel_centers = np.dstack([*np.meshgrid(np.arange(width) + 0.5, np.arange(height) + 0.5), np.ones((height, width))])
    for _ in range(4):  # Corners on a coarse grid give horizontal and vertical edges.
        points = np.float32(rng.integers(-1, 5, (3, 3)) * (100, 90, depth_scale))
        if abs(np.linalg.det(corners := np.column_stack([points[:, :2], np.ones(3)]))) > 1:
            weights = pixel_centers @ np.linalg.inv(corners)
            pix_to_face, depth = rasterize_mesh(points, np.int32([(0, 1, 2)]), width, height)
            assert (pix_to_face[weights.min(-1) > 1e-5] == 0).all()
            assert (pix_to_face[weights.min(-1) < -1e-5] == -1).all()
            np.testing.assert_allclose(
                depth[pix_to_face == 0], weights[pix_to_face == 0] @ points[:, 2], atol=1e-4 * depth_scale
            )
            subsampled_depth = rasterize_mesh(points, np.int32([(0, 1, 2)]), width, height, depth_step=4).depth
            assert np.array_equal(subsampled_depth, depth[2::4, 2::4])


@deterministic_settings
@given(seed_strategy)
def test_rasterize_mesh_keeps_minimum_depth_for_any_face_order(seed):
    rng = np.random.default_rng(seed)
    points = rng.uniform(-8, 40, (24, 3)).astype(np.float32)
    faces = np.arange(24, dtype=np.int32).reshape(8, 3)
    depths = [rasterize_mesh(points, face[None], 32, 32).depth for face in faces]
    assert np.array_equal(rasterize_mesh(points, rng.permutation(faces), 32, 32).depth, np.min(depths, 0))


@deterministic_settings
@given(seed_strategy)
def test_fill_functions_preserve_known_pixels_and_ignore_unknown_pixels(seed):
    rng = np.random.default_rng(seed)
    image = rng.random((40, 60, 3), np.float32)
    known_mask = np.zeros((40, 60), bool)
    known_mask[rng.integers(10) : rng.integers(20, 40), rng.integers(25) : rng.integers(35, 60)] = True
    for fill_function in (fill_reflected, lambda *args: extrapolate_texture(*args, 4)):
        filled_image = fill_function(image, known_mask)
        np.testing.assert_allclose(filled_image[known_mask], image[known_mask], atol=1e-5)
        np.testing.assert_allclose(fill_function(image * known_mask[..., None], known_mask), filled_image, atol=1e-5)


def test_reconcile_labels_relabels_hair_inside_upper_garment_as_upper():
    detection = make_person_detection()
    labels = np.zeros((600, 400), int)
    x, y = detection.pose.heads[Bone.CHEST, :2].astype(int)
    labels[y - 70 : y + 60, x - 45 : x + 45] = SemanticLabel.UPPER
    labels[y - 40 : y - 15, x - 10 : x + 10] = SemanticLabel.HAIR
    class_probabilities = reconcile_labels(
        np.eye(len(SemanticLabel), dtype=np.float32)[labels], np.zeros((600, 400, 3), np.uint8), detection
    )
    assert np.array_equal(class_probabilities.argmax(-1) == SemanticLabel.UPPER, labels > 0)


@pytest.mark.parametrize(
    ("color", "expected_label"),
    [(synthetic_garments.BLUE, SemanticLabel.DRESS), (synthetic_garments.YELLOW, SemanticLabel.LOWER)],
)
def test_reconcile_labels_keeps_lower_label_below_dress_only_if_color_differs(color, expected_label):
    detection = make_person_detection()
    labels = np.zeros((600, 400), int)
    image = np.full((600, 400, 3), synthetic_garments.BLUE, np.uint8)
    x, y = detection.pose.heads[Bone.PELVIS, :2].astype(int)
    labels[y - 140 : y + 100, x - 45 : x + 45] = SemanticLabel.DRESS
    labels[y + 100 : y + 150, x - 45 : x + 45] = SemanticLabel.LOWER
    image[y + 100 :] = color
    class_probabilities = reconcile_labels(np.eye(len(SemanticLabel), dtype=np.float32)[labels], image, detection)
    assert class_probabilities[y + 130, x].argmax() == expected_label


@deterministic_settings
@given(st.floats(-0.3, 0.3), st.floats(-0.1, 0.1), st.floats(0.05, 0.3))
def test_compute_bone_matrices_moves_wrist_out_of_torso_in_depth_only(elbow_depth, wrist_depth, wrist_height):
    pose = make_person_detection().pose
    rig = Rig.from_pose(pose)
    hips = pose.heads[Bone.PELVIS]
    pixels_per_meter = rig.pixels_per_meter
    heads, tails = pose.heads.copy(), pose.tails.copy()
    heads[Bone.LEFT_FOREARM] = tails[Bone.LEFT_UPPER_ARM] = hips + pixels_per_meter * np.array(
        [0.25, -0.2, elbow_depth]
    )
    heads[Bone.LEFT_HAND] = tails[Bone.LEFT_FOREARM] = hips + pixels_per_meter * np.array(
        [0, -wrist_height, 0.3 * wrist_depth]
    )
    matrix = rig.compute_bone_matrices(replace(pose, heads=heads, tails=tails))[Bone.LEFT_HAND]
    wrist = matrix @ np.r_[get_rest_pose().heads[Bone.LEFT_HAND], 1]
    assert wrist[:2] == pytest.approx(heads[Bone.LEFT_HAND, :2], abs=0.01)
    assert abs(wrist[2] - hips[2]) > 0.9 * rig.torso_half_extents[1] * pixels_per_meter
