"""Tests of the skin textures of the limbs and the head, on synthetic observations."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from odpg_video.avatar.body.head_texture import blend_face_into_skin, compute_beard_weight
from odpg_video.avatar.body.skin_texture import (
    SkinObservation,
    apply_log_ratio,
    bake_skin_texture,
    compute_log_ratio,
    limit_log_ratio,
    synthesize_skin_texture,
)
from odpg_video.avatar.geometry.template_landmarks import CHIN_Y_METERS, compute_jawline_distance
from odpg_video.avatar.geometry.template_maps import load_body_mesh
from odpg_video.avatar.geometry.texture_projection import project_charts
from odpg_video.avatar.geometry.uv_charts import Chart

TONE = np.array([0.78, 0.58, 0.47], np.float32)
INK_COLOR = (0.25, 0.27, 0.3)


@cache
def get_projection(chart):
    mesh = load_body_mesh()
    mesh = mesh.select_faces(mesh.charts == chart)
    return next(project_charts(mesh, mesh.vertices[mesh.faces, :2], mesh.compute_normals(), 400))


def make_observation(chart, observed_mask):
    color = np.tile(TONE, (*get_projection(chart).coverage_mask.shape, 1))
    return SkinObservation(
        get_projection(chart), color, np.broadcast_to(observed_mask, color.shape[:2]).astype(np.float32)
    )


def paint_observation(observation, mask, color):
    return replace(observation, color=np.where(mask[..., None], np.float32(color), observation.color))


def make_arm_observation():
    return make_observation(Chart.LEFT_ARM, get_projection(Chart.LEFT_ARM).azimuth_turns < 0.2)


def make_arm_mask(length_meters, half_width_turns):
    projection = get_projection(Chart.LEFT_ARM)
    return (np.abs(projection.axial_distance - 0.3) < length_meters / 2) & (projection.azimuth_turns < half_width_turns)


def make_face_observation():
    positions = get_projection(Chart.HEAD).template_positions
    return make_observation(Chart.HEAD, (positions[..., 2] < -0.08) & (compute_jawline_distance(positions)[..., 0] < 0))


def make_face_mask(x, y, radius):
    positions = get_projection(Chart.HEAD).template_positions
    return (np.hypot(positions[..., 0] - x, positions[..., 1] - y) < radius) & (positions[..., 2] < -0.08)


def blend_face(observation):
    return blend_face_into_skin(observation, TONE, np.zeros_like(observation.confidence))


@pytest.mark.parametrize("seed", range(3))
def test_log_ratio_round_trips_and_is_bounded(seed):
    colors, reference_colors = np.random.default_rng(seed).random((2, 100, 3))
    log_ratio = compute_log_ratio(colors, reference_colors)
    np.testing.assert_allclose(apply_log_ratio(reference_colors, log_ratio), colors, atol=1e-9)
    assert np.abs(limit_log_ratio(log_ratio, (0.1, 0.02))).max() < 0.14
    np.testing.assert_allclose(limit_log_ratio(log_ratio * 1e-4, (0.1, 0.02)), log_ratio * 1e-4, atol=1e-7)


@pytest.mark.parametrize("color", [INK_COLOR, (0.5, 0.05, 0.08), (0.3, 0.18, 0.12), (1, 1, 1)])
@pytest.mark.parametrize(("length_meters", "half_width_turns"), [(0.025, 0.5), (0.15, 0.015)], ids=["band", "strap"])
def test_occluder_leaves_no_mark_on_arm(color, length_meters, half_width_turns):
    observation = make_arm_observation()
    occluded = paint_observation(observation, make_arm_mask(length_meters, half_width_turns), color)
    assert np.abs(bake_skin_texture(occluded, TONE) - bake_skin_texture(observation, TONE)).max() < 0.02


def test_tattoo_is_kept():
    tattoo_mask = make_arm_mask(0.05, 0.06)
    texture = bake_skin_texture(paint_observation(make_arm_observation(), tattoo_mask, INK_COLOR), TONE)
    np.testing.assert_allclose(texture[tattoo_mask].mean(0), INK_COLOR, atol=0.04)


@pytest.mark.parametrize(("x_positions", "expected_gain"), [((0.052,), 0.87), ((0.052, -0.052), 0.5)])
def test_dark_cheek_is_kept_only_if_symmetric(x_positions, expected_gain):
    dark_mask = np.any([make_face_mask(x, -0.595, 0.018) for x in x_positions], 0)
    texture = blend_face(paint_observation(make_face_observation(), dark_mask, TONE / 2))
    np.testing.assert_allclose(texture[make_face_mask(0.052, -0.595, 0.006)].mean(0) / TONE, expected_gain, atol=0.06)


def test_unobserved_eye_is_mirrored():
    observation = paint_observation(make_face_observation(), make_face_mask(0.035, -0.652, 0.01), (0.1, 0.1, 0.1))
    left_mask = observation.projection.template_positions[..., 0] > 0
    texture = blend_face(replace(observation, confidence=observation.confidence * left_mask))
    np.testing.assert_allclose(texture[make_face_mask(-0.035, -0.652, 0.004)].mean(0), 0.1, atol=0.02)


def test_neck_has_skin_tone_and_shadow_below_chin():
    observation = make_face_observation()
    texture = blend_face(paint_observation(observation, observation.confidence == 0, (0, 0, 1)))
    x, y, z = np.moveaxis(observation.projection.template_positions, -1, 0)
    throat_mask = observation.projection.coverage_mask & (np.abs(x) < 0.02) & (z < -0.03) & (z > -0.085)
    shadow_gain = texture[throat_mask & (np.abs(y - CHIN_Y_METERS - 0.012) < 0.005)].mean(0) / TONE
    assert (shadow_gain > 0.6).all()
    assert (shadow_gain < 0.9).all()
    base_mask = throat_mask & (y > CHIN_Y_METERS + 0.05)
    expected_colors = synthesize_skin_texture(observation.projection, TONE)[base_mask]
    np.testing.assert_allclose(texture[base_mask], expected_colors, atol=0.005)


@pytest.mark.parametrize(("chin_gain", "expected_weight"), [(0.9, 0), (0.4, 1)])
def test_dark_chin_is_detected_as_beard(chin_gain, expected_weight):
    observation = paint_observation(make_face_observation(), make_face_mask(0, -0.555, 0.025), chin_gain * TONE)
    beard_weight = compute_beard_weight(observation.color, observation.projection.template_positions)
    np.testing.assert_allclose(beard_weight[make_face_mask(0.05, -0.585, 0.008)], expected_weight)
    assert not beard_weight[make_face_mask(0, -0.68, 0.02)].any()
