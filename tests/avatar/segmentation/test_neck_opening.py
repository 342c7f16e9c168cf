"""Tests of the neckline fit, and of the removal of linings and hangers, on drawn garments."""

import cv2
import numpy as np
import pytest

from odpg_video.avatar.segmentation.hangers import find_hanger_clips, find_hanger_neck
from odpg_video.avatar.segmentation.lining import find_lining
from odpg_video.avatar.segmentation.neck_opening import fit_neck_opening
from odpg_video.imaging.filters import blur_image, dilate_mask, erode_mask
from tests.support.synthetic_garments import (
    BLUE,
    CENTER_X_PIXELS,
    SKIRT_POLYGON,
    YELLOW,
    rasterize_mirrored_polygon,
)

SILHOUETTE = rasterize_mirrored_polygon([(0, 60), (60, 60), (150, 100), (150, 520), (0, 520)])
NECK_POLYGONS = {
    "round": [(0, 60), *((round(55 * np.cos(a)), round(60 + 60 * np.sin(a))) for a in np.linspace(0, np.pi / 2, 12))],
    "v": [(0, 60), (55, 60), (0, 190)],
}


def draw_garment(*colored_masks):
    image = np.where(SILHOUETTE[..., None], BLUE, 255).astype(np.uint8)
    for mask, color in colored_masks:
        image[mask & SILHOUETTE] = color
    return image


def make_ragged_probability(mask, seed):
    """Return a probability of `mask` whose boundary is displaced by several pixels, as the segmenter's is."""
    noise = cv2.resize(np.random.default_rng(seed).uniform(-0.3, 0.3, (40, 33)), mask.shape[::-1])
    return np.float32(blur_image(mask, 6) + noise > 0.5)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("neck_shape", NECK_POLYGONS)
def test_neckline_follows_inner_edge_of_band(neck_shape, seed):
    interior_mask = rasterize_mirrored_polygon(NECK_POLYGONS[neck_shape])
    image = draw_garment((dilate_mask(interior_mask, 12), YELLOW), (interior_mask, (20, 30, 90)))
    probability = make_ragged_probability(dilate_mask(interior_mask, 3), seed)
    probability[80:95, 240:260] = 0  # a label
    opening = fit_neck_opening(image, np.float32(SILHOUETTE), probability, CENTER_X_PIXELS)
    fitted_mask = (opening.interior_alpha > 0.5) & SILHOUETTE
    assert fitted_mask[erode_mask(interior_mask, 2)].all()
    assert not fitted_mask[~dilate_mask(interior_mask, 5)].any()


def test_neck_opening_requires_edge_in_image():
    probability = np.float32(rasterize_mirrored_polygon(NECK_POLYGONS["round"]))
    assert fit_neck_opening(draw_garment(), np.float32(SILHOUETTE), probability, CENTER_X_PIXELS) is None


def test_print_is_not_neck_opening():
    print_mask = rasterize_mirrored_polygon([(0, 150), (50, 150), (0, 240)])
    image = draw_garment((print_mask, YELLOW))
    assert fit_neck_opening(image, np.float32(SILHOUETTE), np.float32(print_mask), CENTER_X_PIXELS) is None


@pytest.mark.parametrize(("half_width", "expected_coverage"), [(25, 1), (2, 0)])
def test_lining_is_found_unless_as_narrow_as_zipper(half_width, expected_coverage):
    neck_mask = rasterize_mirrored_polygon(NECK_POLYGONS["round"])
    strip_mask = rasterize_mirrored_polygon([(0, 60), (half_width, 60), (half_width, 520), (0, 520)])
    lining_alpha = find_lining(draw_garment((neck_mask | strip_mask, YELLOW)), SILHOUETTE, neck_mask)
    assert lining_alpha[140:521, CENTER_X_PIXELS] == pytest.approx(expected_coverage, abs=0.01)
    assert (lining_alpha * (SILHOUETTE & ~dilate_mask(strip_mask, 4)))[170:].max() < 0.5


@pytest.mark.parametrize(("height", "is_hanger"), [(10, False), (40, True)])
def test_interior_far_above_neckline_is_hanger(height, is_hanger):
    interior_alpha = np.float32(rasterize_mirrored_polygon([(0, 60 - height), (55, 60), (0, 120)]))
    hanger_mask = find_hanger_neck(interior_alpha, np.array([(195, 60), (250, 120), (305, 60)]), SILHOUETTE.sum())
    np.testing.assert_array_equal(hanger_mask[:60], (interior_alpha[:60] > 0) & is_hanger)
    assert not hanger_mask[60:].any()


def test_clips_above_waistband_are_found():
    skirt_mask = rasterize_mirrored_polygon(SKIRT_POLYGON)
    silhouette = skirt_mask | rasterize_mirrored_polygon([(50, 10), (65, 10), (65, 30), (50, 30)])
    np.testing.assert_array_equal(silhouette & ~find_hanger_clips(silhouette), skirt_mask)
