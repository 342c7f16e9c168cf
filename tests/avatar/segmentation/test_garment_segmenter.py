"""Tests of garment segmentation and classification on synthetic images."""

import subprocess
import sys

import cv2
import numpy as np
import pytest

from odpg_video.avatar.segmentation.garment_classifier import classify_garment
from odpg_video.avatar.segmentation.garment_segmenter import segment_garment
from odpg_video.errors import InputError
from odpg_video.labels import GarmentKind

SHIRT_OUTLINE = [(160, 60), (180, 72), (220, 72), (240, 60), (295, 80), (350, 170), (305, 195), (280, 160), (282, 380)]
SHIRT_OUTLINE += [(118, 380), (120, 160), (95, 195), (50, 170), (105, 80)]
TROUSERS_OUTLINE = [(135, 30), (265, 30), (290, 420), (230, 420), (200, 150), (170, 420), (110, 420)]
LONG_SKIRT_OUTLINE = [(160, 20), (240, 20), (310, 430), (90, 430)]


def make_garment_image(outline, color, background_level=246):
    """Return an RGBA image of the polygon `outline` on a plain background, and the polygon's mask."""
    mask = cv2.fillPoly(np.zeros((448, 400), np.uint8), [np.array(outline)], 1) > 0
    fold_noise = cv2.resize(np.random.default_rng(0).normal(0, 1.5, (10, 30)), (400, 448))[..., None]
    image = np.where(mask[..., None], np.array(color) + fold_noise, background_level).clip(0, 255).astype(np.uint8)
    return cv2.cvtColor(image, cv2.COLOR_RGB2RGBA), mask


def compute_iou(alpha, mask):
    return ((alpha > 0.5) & mask).sum() / ((alpha > 0.5) | mask).sum()


@pytest.mark.parametrize(
    ("outline", "color", "expected_kind"),
    [
        (SHIRT_OUTLINE, (170, 30, 40), GarmentKind.TOP),
        (SHIRT_OUTLINE, (253, 253, 253), GarmentKind.TOP),
        (TROUSERS_OUTLINE, (40, 60, 110), GarmentKind.TROUSERS),
        (LONG_SKIRT_OUTLINE, (200, 170, 60), GarmentKind.SKIRT),
    ],
)
def test_segment_garment_returns_matte_and_kind(outline, color, expected_kind):
    image, mask = make_garment_image(outline, color)
    segmentation = segment_garment(image, "garment.png")
    assert segmentation.alpha.dtype == segmentation.interior_probability.dtype == np.float32
    assert compute_iou(segmentation.alpha, mask) > 0.96
    assert classify_garment(image[..., :3], segmentation.alpha).kind == expected_kind
    assert (segmentation.sleeve_alpha <= segmentation.alpha).all()
    assert (segmentation.alpha * segmentation.interior_probability)[200:].max() < 0.5


def test_segment_garment_keeps_white_print_opaque():
    image, _ = make_garment_image(SHIRT_OUTLINE, (20, 20, 20), background_level=255)
    cv2.circle(image, (200, 210), 40, (255, 255, 255, 255), -1)
    assert segment_garment(image, "garment.png").alpha[170:250, 160:240].min() == 1


def test_segment_garment_keeps_white_straps_on_white_background():
    outline = [(140, 40), (156, 40), (160, 140), (240, 140), (244, 40), (260, 40), (262, 140), (282, 180), (286, 400)]
    image, mask = make_garment_image([*outline, (114, 400), (118, 180), (138, 140)], (240, 240, 240))
    assert compute_iou(segment_garment(image, "garment.png").alpha[:130], mask[:130]) > 0.85


def test_segment_garment_uses_input_alpha_as_matte():
    image, mask = make_garment_image(SHIRT_OUTLINE, (170, 30, 40))
    mask[300:] = False
    image[..., 3] = 255 * mask
    np.testing.assert_array_equal(segment_garment(image, "garment.png").alpha, mask)


def test_segment_garment_ignores_transparent_padding():
    image, mask = make_garment_image(SHIRT_OUTLINE, (170, 30, 40))
    assert (
        compute_iou(segment_garment(np.pad(image, ((60, 60), (60, 60), (0, 0))), "garment.png").alpha, np.pad(mask, 60))
        > 0.96
    )


@pytest.mark.parametrize("shape", [(300, 200), (1, 1), (3, 900)])
@pytest.mark.parametrize("pixel", [(255, 255, 255, 255), (0, 0, 0, 255), (200, 30, 30, 255), (9, 9, 9, 0)])
def test_segment_garment_names_blank_image_in_error(shape, pixel):
    with pytest.raises(InputError, match="^blank.png: no garment"):
        segment_garment(np.full((*shape, 4), pixel, np.uint8), "blank.png")


def test_labels_module_does_not_import_torch():
    script = "import sys, odpg_video.labels; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
