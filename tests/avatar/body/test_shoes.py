"""Tests of the shoes' geometry, measurement, texture and hems, on the template body and on synthetic images."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy.spatial import KDTree

from odpg_video.avatar.analysis.parsed_person import ParsedPerson
from odpg_video.avatar.assembly.layered_mesh import merge_surfaces
from odpg_video.avatar.body.shoe_design import BARE_FOOT, SHOE_SHAPES, ShoeDesign
from odpg_video.avatar.body.shoe_fitting import apply_foot_views, attach_feet
from odpg_video.avatar.body.shoe_hems import drape_over_shoes
from odpg_video.avatar.body.shoe_measurement import find_dominant_color, find_foot_masks, measure_shoes
from odpg_video.avatar.body.shoe_mesh import (
    COLUMN_COUNT,
    LegSections,
    ShoePart,
    build_foot_mesh,
    build_shoe_grid,
    to_foot_space,
)
from odpg_video.avatar.body.shoe_registration import PRIOR_SIGMAS, ShoeOutline, ShoeView, register_shoe
from odpg_video.avatar.body.shoe_texture import interpolate_grid_values, paint_foot_texture
from odpg_video.avatar.garments.base_meshes import build_trousers_base_mesh
from odpg_video.avatar.geometry.skinning import FOOT_BONES
from odpg_video.avatar.geometry.template_landmarks import SOLE_Y_METERS
from odpg_video.avatar.geometry.template_maps import load_body_mesh
from odpg_video.avatar.geometry.texture_projection import ChartTexture, TexturedMesh
from odpg_video.avatar.geometry.uv_charts import FOOT_CHARTS, LEG_CHARTS, Chart
from odpg_video.avatar.segmentation import shoe_classifier
from odpg_video.labels import SemanticLabel, ShoeKind, SourceImage
from odpg_video.motion.skeleton.pose import Bone
from tests.support.synthetic_garments import load_sample_person

RED, WHITE, SKIN_TONE = np.array([0.8, 0.1, 0.1]), np.array([0.9, 0.9, 0.9]), np.array([0.75, 0.55, 0.45])


def make_design(kind):
    return ShoeDesign(kind, SHOE_SHAPES.get(kind, BARE_FOOT), RED, WHITE, strap_height_meters=0.095)


def build_foot(design, side=0, body=None):
    leg = LegSections.from_body(body or load_body_mesh(), side, design)
    grid = build_shoe_grid(design, leg)
    return grid, build_foot_mesh(grid, leg, side)


def make_surface(mesh, charts, alpha=1.0):
    texture = ChartTexture(
        np.full((16, 16, 3), SKIN_TONE, np.float32),
        np.full((16, 16), alpha, np.float32),
        np.full((16, 16), SemanticLabel.SKIN, np.uint8),
        np.zeros((16, 16), bool),
    )
    return TexturedMesh(mesh, dict.fromkeys(charts, texture), SourceImage.PERSON, np.zeros((len(mesh.vertices), 2)))


@cache
def parse_sample_person():
    return ParsedPerson.from_image(*load_sample_person())


def attach_synthetic_feet(kind):
    """Return the template body in shoes of `kind`, without any texel from the image."""
    person = parse_sample_person()
    foot_masks = np.zeros((2, *person.labels.shape), bool)
    return attach_feet(person, make_surface(load_body_mesh(), LEG_CHARTS), make_design(kind), None, foot_masks)


def measure_edited_person(labels, image=None):
    person = parse_sample_person()
    person = replace(person, labels=labels.astype(np.uint8), image=person.image if image is None else image)
    return measure_shoes(person, find_foot_masks(person).any(0))


@pytest.mark.parametrize("kind", [*ShoeKind, None])
def test_heel_and_toe_rest_on_one_ground_plane(kind):
    grid, mesh = build_foot(make_design(kind))
    _, heights, forwards = grid.points.reshape(-1, 3).T
    contact_forwards = forwards[heights < heights.min() + 1e-4]
    assert contact_forwards.min() < -0.02 and contact_forwards.max() > 0.15
    assert mesh.template_vertices[:, 1].max() == pytest.approx(SOLE_Y_METERS)


def test_pump_raises_heel_seat_by_seven_centimeters():
    grid, _ = build_foot(make_design(ShoeKind.PUMP))
    welt = grid.points[np.flatnonzero(grid.parts == ShoePart.UPPER)[0], :, 1]
    assert welt[0] - welt[COLUMN_COUNT // 2] == pytest.approx(0.075, abs=0.02)


@pytest.mark.parametrize("kind", [ShoeKind.SNEAKER, ShoeKind.PUMP, ShoeKind.SANDAL])
def test_feet_are_mirror_images_with_outward_normals(kind):
    meshes = [build_foot(make_design(kind), side)[1] for side in (0, 1)]
    np.testing.assert_allclose(meshes[0].vertices, meshes[1].vertices * (-1, 1, 1), atol=0.004)
    for mesh in meshes:
        ring = mesh.vertices[-COLUMN_COUNT:]
        assert ((ring - ring.mean(0)) * mesh.compute_normals()[-COLUMN_COUNT:]).sum(1).min() > 0.015


@pytest.mark.parametrize("seed", range(5))
def test_foot_joins_displaced_leg_at_any_shaft_height(seed):
    rng = np.random.default_rng(seed)
    shaft_height, offset = rng.uniform(0.11, 0.4), rng.uniform(-0.01, 0.01, 3) * (1, 0, 1)
    design = make_design(ShoeKind.BOOT)
    design = replace(design, shape=design.shape.replace_shaft_height(shaft_height))
    grid, mesh = build_foot(design, body=load_body_mesh().displace_vertices(offset))
    top_ring = mesh.vertices[-COLUMN_COUNT:]
    np.testing.assert_allclose(top_ring - offset, build_foot(design)[1].vertices[-COLUMN_COUNT:], atol=1e-4)
    assert grid.points[np.flatnonzero(grid.parts == ShoePart.LINING), :, 1] == pytest.approx(shaft_height, abs=0.004)
    np.testing.assert_allclose(mesh.weights.sum(1), 1, atol=1e-3)
    assert mesh.weights[:COLUMN_COUNT, Bone.LEFT_FOOT].min() == pytest.approx(1)
    assert mesh.weights[-COLUMN_COUNT:, Bone.LEFT_FOOT].max() < 0.1


@pytest.mark.parametrize("yaw_degrees", [-50, 10, 65])
def test_registration_recovers_yaw_from_outline(yaw_degrees):
    grid, _ = build_foot(make_design(ShoeKind.SNEAKER))
    valid_mask = np.ones((120, 120), bool)
    parameters = np.array([np.radians(yaw_degrees), 0.3, 0, 0.01, -0.01])
    outline = ShoeOutline(0, np.stack([valid_mask] * 2), valid_mask, PRIOR_SIGMAS)
    view = register_shoe(replace(outline, masks=outline.render_masks(grid, parameters)), grid)
    assert view.iou > 0.93
    assert np.degrees(view.parameters[0]) == pytest.approx(yaw_degrees, abs=8)


@pytest.mark.parametrize(
    ("kind", "expected_labels"),
    [
        (ShoeKind.SNEAKER, (SemanticLabel.SHOES, SemanticLabel.SHOES)),
        (ShoeKind.FLAT, (SemanticLabel.SHOES, SemanticLabel.SKIN)),
        (ShoeKind.SANDAL, (SemanticLabel.SKIN, SemanticLabel.SKIN)),
        (None, (SemanticLabel.SKIN, SemanticLabel.SKIN)),
    ],
)
def test_kind_determines_whether_toes_and_instep_are_bare(kind, expected_labels):
    layered_mesh = merge_surfaces([attach_synthetic_feet(kind)], None)
    mesh, atlas = layered_mesh.mesh, layered_mesh.atlas
    centroids = to_foot_space(mesh.vertices[mesh.faces].mean(1), 0)
    for point, expected_label in zip([(0, 0.03, 0.17), (0, 0.06, 0.085)], expected_labels, strict=True):
        face = np.linalg.norm(centroids - point, axis=1).argmin()
        (first_texel, width, _), (column, row) = atlas.face_tiles[face], atlas.uv[face].mean(0).astype(int)
        assert atlas.texel_attributes[first_texel + row * width + column, 0] == expected_label


def test_unobserved_shoes_match_and_have_design_colors():
    left, right = (attach_synthetic_feet(ShoeKind.SNEAKER).textures[chart] for chart in FOOT_CHARTS)
    np.testing.assert_allclose(left.color, right.color, atol=0.01)
    assert not left.observed.any()
    np.testing.assert_allclose(np.median(left.color[left.labels == SemanticLabel.SHOES], 0), RED, atol=0.05)
    assert (np.abs(left.color - WHITE).max(-1) < 1e-3).all(1).sum() >= 10


def test_sock_does_not_cover_open_toe():
    design = replace(make_design(ShoeKind.OPEN_TOE_BOOT), sock_color=WHITE, sock_height_meters=0.18)
    grid, _ = build_foot(design)
    points = interpolate_grid_values(grid.flat_points)
    red, skin = (np.broadcast_to(color, points.shape) for color in (RED, SKIN_TONE))
    color = paint_foot_texture(design, grid, red, skin, np.zeros(points.shape[:2], bool)).color
    np.testing.assert_allclose(
        np.median(color[(points[..., 2] > 0.16) & (points[..., 1] > 0.01)], 0), SKIN_TONE, atol=0.03
    )
    np.testing.assert_allclose(np.median(color[np.abs(points[..., 1] - 0.165) < 0.01], 0), WHITE, atol=0.03)


def test_sample_person_wears_light_closed_shoes():
    design = measure_edited_person(parse_sample_person().labels)
    assert design.kind in (ShoeKind.SNEAKER, ShoeKind.DRESS_SHOE)
    assert design.upper_color.min() > 0.6


@pytest.mark.parametrize(("label", "expected_kind"), [("BACKGROUND", ShoeKind.SNEAKER), ("SKIN", None)])
def test_image_without_shoes_gets_default_sneakers_or_bare_feet(label, expected_kind):
    labels = parse_sample_person().labels
    below_knee_mask = np.indices(labels.shape)[0] > parse_sample_person().detection.pose.heads[Bone.LEFT_SHIN, 1]
    labels = np.where(below_knee_mask & (labels != SemanticLabel.BACKGROUND), SemanticLabel[label], labels)
    assert measure_edited_person(labels).kind == expected_kind


def test_boot_has_shaft_height_and_color_of_image(monkeypatch):
    monkeypatch.setattr(shoe_classifier, "classify_shoes", lambda *_: ShoeKind.BOOT)
    person = parse_sample_person()
    pose, rows = person.detection.pose, np.indices(person.labels.shape)[0]
    mid_shin_y = pose.heads[[Bone.LEFT_SHIN, Bone.RIGHT_SHIN, *FOOT_BONES], 1].mean()
    labels = np.where(rows > mid_shin_y, SemanticLabel.SHOES, SemanticLabel.SKIN) * (person.labels > 0)
    design = measure_edited_person(labels, np.full_like(person.image, (200, 40, 20)))
    assert design.shape.topline_meters[0] == pytest.approx(0.075 + 0.394 / 2, abs=0.015)
    np.testing.assert_allclose(design.upper_color * 255, (200, 40, 20))
    assert design.sock_color is None


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("yaw_degrees", [-40, 0, 55])
def test_foot_view_poses_shoe_where_it_was_registered(side, yaw_degrees):
    person, view = parse_sample_person(), ShoeView(side, np.array([np.radians(yaw_degrees), 0.4, 0.1, 0.01, 0.02]), 1)
    grid, mesh = build_foot(make_design(ShoeKind.PUMP), side)
    ankle = person.detection.pose.heads[FOOT_BONES[side]]
    actual_points = (apply_foot_views(person, [view]).skin_mesh(mesh) - ankle) / person.to_pixels(1)
    rigid_mask = mesh.weights[:, FOOT_BONES[side]] > 0.999
    expected_points = view.project_points(grid.points.reshape(-1, 3))
    np.testing.assert_allclose(actual_points[rigid_mask], expected_points[rigid_mask], atol=1e-3)


@pytest.mark.parametrize(("hem_fraction", "expected_kind"), [(-0.2, ShoeKind.SANDAL), (0.8, ShoeKind.SNEAKER)])
def test_shoe_under_floor_length_hem_is_closed(monkeypatch, hem_fraction, expected_kind):
    monkeypatch.setattr(shoe_classifier, "classify_shoes", lambda *_: ShoeKind.SANDAL)
    person = parse_sample_person()
    ankle_y, toe_y = (
        joints[FOOT_BONES, 1].mean() for joints in (person.detection.pose.heads, person.detection.pose.tails)
    )
    below_hem_mask = np.indices(person.labels.shape)[0] > ankle_y + hem_fraction * (toe_y - ankle_y)
    assert (
        measure_edited_person(np.where(below_hem_mask, SemanticLabel.SHOES, SemanticLabel.LOWER)).kind == expected_kind
    )


def test_dominant_color_ignores_minority():
    np.testing.assert_allclose(find_dominant_color(np.array([RED] * 6 + [WHITE] * 4)), RED)


def test_full_length_hem_is_lowered_and_clears_boot():
    trousers = make_surface(build_trousers_base_mesh(load_body_mesh()), LEG_CHARTS)
    draped_mesh = drape_over_shoes(trousers, attach_synthetic_feet(ShoeKind.BOOT).mesh).mesh
    indices = np.unique(draped_mesh.faces[draped_mesh.charts == Chart.LEFT_LEG])
    before, after = (to_foot_space(mesh.vertices[indices], 0) for mesh in (trousers.mesh, draped_mesh))
    assert before[:, 1].min() - after[:, 1].min() == pytest.approx(0.009, abs=0.004)
    np.testing.assert_allclose(after[before[:, 1] > 0.3], before[before[:, 1] > 0.3], atol=1e-6)
    boot = build_foot(make_design(ShoeKind.BOOT))[1]
    hem = draped_mesh.vertices[indices[after[:, 1] < 0.125]]
    nearest_indices = KDTree(boot.vertices).query(hem)[1]
    assert ((hem - boot.vertices[nearest_indices]) * boot.compute_normals()[nearest_indices]).sum(1).min() > 0.001


def test_transparent_trouser_legs_are_not_draped():
    trousers = make_surface(build_trousers_base_mesh(load_body_mesh()), LEG_CHARTS, alpha=0)
    draped = drape_over_shoes(trousers, attach_synthetic_feet(ShoeKind.BOOT).mesh)
    np.testing.assert_array_equal(draped.mesh.vertices, trousers.mesh.vertices)
