"""Tests of cutting, sewing and draping, on the template's body."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components

from odpg_video.avatar.cloth.draping import add_draped_layer
from odpg_video.avatar.cloth.springs import list_edges, measure_lengths
from odpg_video.avatar.garments.garment_image import Garment, GarmentAttributes, GarmentMasks, GarmentStyle
from odpg_video.avatar.garments.sewing.cut import ProductImage
from odpg_video.avatar.garments.sewing.outline import find_edge
from odpg_video.avatar.garments.sewing.product import build_sewn_mesh, sew_garment
from odpg_video.avatar.garments.sewing.rings import Sections
from odpg_video.avatar.geometry.mesh import build_adjacency_matrix
from odpg_video.avatar.geometry.template_landmarks import ANKLE_Y_METERS, KNEE_Y_METERS
from odpg_video.avatar.geometry.uv_charts import Chart
from odpg_video.labels import ClothType, GarmentFit, GarmentKind, GarmentLandmark
from pipelines.training.landmarks.outlines import Part, sample_outline
from tests.support.synthetic_garments import (
    BODICE_POLYGON,
    DRESS_POLYGON,
    LONG_SLEEVE_POLYGON,
    SHORT_SLEEVE_POLYGON,
    SKIRT_POLYGON,
    TOP_POLYGON,
    TROUSERS_POLYGON,
    make_garment,
    make_template_form,
)

PUFF_SLEEVE_POLYGON = [(88, 62), (140, 55), (180, 100), (165, 150), (125, 185), (88, 150)]


def sew_layer(garment):
    return build_sewn_mesh(ProductImage(garment, garment.segmentation), make_template_form())[0].layer


def compute_draped_points(garment, chart=Chart.TORSO):
    """Return the (particle, 3) points of `chart` after `garment` has settled on the template."""
    layer = sew_layer(garment)
    return add_draped_layer(make_template_form(), layer).points[-len(layer.points) :][layer.charts == chart]


def measure_hem_width(points):
    return np.ptp(points[points[:, 1] > points[:, 1].max() - 0.06, 0])


def count_openings(quads):
    sides = np.sort(np.column_stack([quads.ravel(), np.roll(quads, -1, 1).ravel()]), 1)
    edges, counts = np.unique(sides, axis=0, return_counts=True)
    assert counts.max() == 2
    components = connected_components(build_adjacency_matrix(edges[counts == 1], quads.max() + 1))[1]
    return len(np.unique(components[edges[counts == 1]]))


def draw_random_garment(seed, kind):
    outline = sample_outline(np.random.default_rng(seed), GarmentKind.TOP if kind in ("dress", "outerwear") else kind)
    points = np.concatenate([polygon for _, polygon in outline.polygons])
    scale = 280 / np.ptp(points, axis=0).max()
    parts = np.zeros((300, 300), np.uint8)
    for part, polygon in outline.polygons:
        cv2.fillPoly(parts, [(10 + scale * (polygon - points.min(0))).round().astype(np.int32)], int(part))
    landmarks = {name: tuple(10 + scale * (point - points.min(0))) for name, point in outline.landmarks.items()}
    masks = GarmentMasks(parts > 0, np.float32((parts > 0) & (parts != Part.INTERIOR)), parts == Part.SLEEVE, 150)
    image = np.where(parts[..., None] > 0, np.uint8([30, 70, 200]), np.uint8(255))
    return Garment("random.png", image, kind, masks, None, landmarks, GarmentAttributes(is_flat=seed % 2 == 0))


@pytest.mark.parametrize(
    ("kind", "polygons", "opening_count"),
    [
        ("top", (TOP_POLYGON, SHORT_SLEEVE_POLYGON), 4),
        ("dress", (DRESS_POLYGON,), 4),
        ("skirt", (SKIRT_POLYGON,), 2),
        ("trousers", (TROUSERS_POLYGON,), 3),
    ],
)
def test_seams_leave_only_the_openings(kind, polygons, opening_count):
    assert count_openings(sew_layer(make_garment(kind, *polygons)).polygons) == opening_count


@settings(max_examples=20, derandomize=True, deadline=None)
@given(seed=st.integers(0, 2**31), kind=st.sampled_from(GarmentKind))
def test_random_outline_drapes_outside_body_without_tearing(seed, kind):
    garment, form = draw_random_garment(seed, kind), make_template_form()
    surface, dressed_form = sew_garment(ProductImage(garment, garment.segmentation), form, 200)
    assert np.isfinite(surface.mesh.vertices).all()
    assert all(np.isfinite(texture.color).all() for texture in surface.textures.values())
    edges = dressed_form.system.springs.select_springs(dressed_form.system.springs.edge_mask)
    assert (measure_lengths(dressed_form.points, edges.indices) > 1.3 * edges.rest_lengths).mean() < 0.01
    points = dressed_form.points[len(form.points) :]
    nearest = form.find_nearest(points, form.skin_mask)[1]
    assert (((points - form.points[nearest]) * form.normals[nearest]).sum(1) < -0.005).mean() < 0.03


def test_cropped_top_keeps_its_proportion():
    cropped_polygon = [*BODICE_POLYGON, (88, 215), (0, 215)]
    plain_length, cropped_length = (
        compute_draped_points(make_garment("top", polygon, SHORT_SLEEVE_POLYGON))[:, 1].max() + 0.524
        for polygon in (TOP_POLYGON, cropped_polygon)
    )
    assert cropped_length / plain_length == pytest.approx(170 / 285, rel=0.12)


def test_flared_hem_hangs_wider_and_denim_holds_its_flare():
    def measure_skirt(polygon, cloth_type):
        return measure_hem_width(
            compute_draped_points(make_garment("skirt", polygon, attributes=GarmentAttributes(cloth_type)))
        )

    straight_width = measure_skirt([(0, 30), (80, 30), (100, 340), (0, 340)], ClothType.LIGHT)
    light_width, denim_width = (measure_skirt(SKIRT_POLYGON, name) for name in (ClothType.LIGHT, ClothType.DENIM))
    assert 1.05 * straight_width < light_width < 0.95 * denim_width


def test_arms_hang_farther_out_beside_flared_top():
    form = make_template_form()
    plain_degrees, flared_degrees = (
        add_draped_layer(form, sew_layer(make_garment("top", polygon, SHORT_SLEEVE_POLYGON))).measure_arm_abduction()
        for polygon in (TOP_POLYGON, [*BODICE_POLYGON, (160, 325), (0, 330)])
    )
    assert form.measure_arm_abduction() <= plain_degrees < flared_degrees - 2


def test_puff_sleeve_stands_away_from_arm():
    form = make_template_form()
    plain_gap, puff_gap = (
        form.find_nearest(
            compute_draped_points(make_garment("top", TOP_POLYGON, polygon), Chart.LEFT_ARM), form.skin_mask
        )[0]
        for polygon in (SHORT_SLEEVE_POLYGON, PUFF_SLEEVE_POLYGON)
    )
    assert np.median(puff_gap) > np.median(plain_gap) + 0.01


@pytest.mark.parametrize(
    ("kind", "polygons", "top_y"),
    [("top", (TOP_POLYGON, LONG_SLEEVE_POLYGON), -0.524), ("skirt", (SKIRT_POLYGON,), -0.15)],
)
def test_length_scale_multiplies_length(kind, polygons, top_y):
    garments = (make_garment(kind, *polygons, style=GarmentStyle(length_scale=scale)) for scale in (1, 0.7))
    length, short_length = (layer.points[layer.charts == 0, 1].max() - top_y for layer in map(sew_layer, garments))
    assert short_length / length == pytest.approx(0.7, abs=0.03)


def test_trousers_reach_ankle_and_shorts_end_above_knee():
    shorts_polygon = [(0, 30), (80, 30), (105, 200), (108, 270), (15, 280), (0, 190)]
    trousers_y, shorts_y = (
        sew_layer(make_garment(*arguments)).points[:, 1].max()
        for arguments in (("trousers", TROUSERS_POLYGON), ("shorts", shorts_polygon))
    )
    assert trousers_y == pytest.approx(ANKLE_Y_METERS + 0.02, abs=0.03)
    assert 0.15 < shorts_y < KNEE_Y_METERS


def test_fits_are_ordered_by_waist_circumference():
    def measure_waist(fit):
        layer = sew_layer(make_garment("top", TOP_POLYGON, SHORT_SLEEVE_POLYGON, style=GarmentStyle(fit)))
        waist_points = layer.points[(layer.charts == Chart.TORSO) & (np.abs(layer.points[:, 1] + 0.17) < 0.02)]
        return cv2.arcLength(cv2.convexHull(np.float32(waist_points[:, ::2])), True)

    assert (np.diff([measure_waist(fit) for fit in GarmentFit]) > 0.05).all()


def test_open_jacket_has_no_spring_across_its_front():
    jacket = make_garment("outerwear", TOP_POLYGON, LONG_SLEEVE_POLYGON)
    inner_hems = {GarmentLandmark.RIGHT_INNER_HEM: (230, 330), GarmentLandmark.LEFT_INNER_HEM: (270, 330)}

    def count_front_crossings(garment):
        layer = sew_layer(garment)
        ends = layer.points[list_edges(layer.polygons)]
        return ((ends[:, 0, 0] < 0.004) != (ends[:, 1, 0] < 0.004))[
            (ends[:, 0, 1] > -0.2) & (ends[:, 0, 2] < -0.05)
        ].sum()

    assert count_front_crossings(jacket) > 10
    assert count_front_crossings(replace(jacket, landmarks=jacket.landmarks | inner_hems)) == 0


def test_trace_edge_stops_at_gap_and_bridges_where_parts_touch():
    mask = np.zeros((200, 200), bool)
    mask[:, 20:110] = mask[:, 116:150] = mask[70:130, 20:150] = True
    start, end = np.array([100.0, 0]), np.array([100.0, 200])
    assert find_edge(mask, start, end, (1, 0), (-30, 30)).offsets[10:-10] == pytest.approx(10, abs=1.5)
    assert find_edge(mask, start, end, (1, 0)).offsets[10:-10] == pytest.approx(50, abs=1.5)


@settings(max_examples=20, derandomize=True, deadline=None)
@given(y=st.floats(-0.3, 0.7), perimeter=st.floats(0.3, 2.5), depth_ratio=st.floats(0.4, 1))
def test_ring_has_requested_perimeter_unless_body_is_larger(y, perimeter, depth_ratio):
    form = make_template_form()
    sections = Sections.from_points(form.points[form.select_particles(Chart.TORSO, Chart.LEFT_LEG, Chart.RIGHT_LEG)])
    ring = sections.build_rings(np.array([y]), np.array([perimeter]), 40, depth_ratio)
    length = np.linalg.norm(np.diff(ring, axis=2), axis=-1).sum()
    assert length == pytest.approx(max(perimeter, sections.measure_perimeters(y)), rel=0.01)
