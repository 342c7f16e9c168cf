"""Tests of the trained landmark detector on drawn garments and on random masks."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from odpg_video.avatar.segmentation.landmark_detector import detect_landmarks
from odpg_video.labels import GarmentKind
from odpg_video.media.landmark_validation import find_landmark_order_error, find_landmark_set_error

CENTER_X_PIXELS = 250
IMAGE_SHAPE = 600, 500
TOLERANCE_PIXELS = 12

# Each garment is its left half: (x from the center line, y), and the name of the landmark there, if any.
BODICE = [(0, 75, "neckline"), (25, 68, None), (38, 45, "neck"), (88, 62, "shoulder")]
TORSO = [(88, 150, "armpit"), (88, 330, "hem"), (0, 330, None)]
T_SHIRT = [*BODICE, (165, 135, "outer_cuff"), (120, 178, "inner_cuff"), *TORSO]
SWEATER = [*BODICE, (125, 100, None), (200, 360, "outer_cuff"), (165, 370, "inner_cuff"), *TORSO]
CAMISOLE = [(0, 135, "neckline"), (48, 120, None), (48, 45, "neck"), (54, 45, "shoulder"), (54, 120, None), *TORSO]
STRAPLESS_DRESS = [(0, 100, "neckline"), (85, 100, "armpit"), (70, 220, None), (170, 540, "hem"), (0, 560, None)]
WAISTBAND = [(0, 30, None), (80, 30, "waist")]
TROUSERS = [*WAISTBAND, (105, 200, None), (115, 560, "hem"), (40, 560, "inner_hem"), (0, 190, "crotch")]
SHORTS = [*WAISTBAND, (125, 220, "hem"), (18, 240, "inner_hem"), (0, 180, "crotch")]
SKIRT = [*WAISTBAND, (170, 340, "hem"), (0, 350, None)]


def detect_in_mask(mask, kind):
    """Return the landmarks and the confidence for `mask`, drawn in one color."""
    image = np.where(mask[..., None], (30, 70, 200), 255).astype(np.uint8)
    return detect_landmarks(image, mask, mask.astype(np.float32), np.zeros_like(mask), mask.shape[1] / 2, kind)


def draw_garment(left_half):
    """Return the mask of the garment and its expected landmarks."""
    mask, landmarks = np.zeros(IMAGE_SHAPE, np.uint8), {}
    for side, sign in (("left", 1), ("right", -1)):
        cv2.fillPoly(mask, [np.array([(CENTER_X_PIXELS + sign * x, y) for x, y, _ in left_half])], 1)
        landmarks |= {
            f"{side}_{name}" if x else name: (CENTER_X_PIXELS + sign * x, y) for x, y, name in left_half if name
        }
    return mask > 0, landmarks


@pytest.mark.parametrize(
    ("left_half", "kind"),
    [
        (T_SHIRT, GarmentKind.TOP),
        (SWEATER, GarmentKind.TOP),
        (SWEATER, GarmentKind.OUTERWEAR),
        (CAMISOLE, GarmentKind.TOP),
        (STRAPLESS_DRESS, GarmentKind.DRESS),
        (TROUSERS, GarmentKind.TROUSERS),
        (SHORTS, GarmentKind.SHORTS),
        (SKIRT, GarmentKind.SKIRT),
    ],
)
def test_detect_landmarks_finds_the_corners_of_a_drawing(left_half, kind):
    mask, expected = draw_garment(left_half)
    landmarks, confidence = detect_in_mask(mask, kind)
    assert landmarks == {name: pytest.approx(point, abs=TOLERANCE_PIXELS) for name, point in expected.items()}
    assert confidence > 0.8


def test_detect_landmarks_finds_the_front_edges_of_an_open_jacket():
    mask, _ = draw_garment(SWEATER)
    mask[60:, CENTER_X_PIXELS - 22 : CENTER_X_PIXELS + 23] = False
    landmarks, _ = detect_in_mask(mask, GarmentKind.OUTERWEAR)
    assert landmarks["left_inner_hem"] == pytest.approx((CENTER_X_PIXELS + 23, 330), abs=TOLERANCE_PIXELS)
    assert landmarks["right_inner_hem"] == pytest.approx((CENTER_X_PIXELS - 23, 330), abs=TOLERANCE_PIXELS)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.sampled_from(GarmentKind), st.integers(2, 300), st.integers(2, 300))
def test_any_mask_gives_valid_landmarks(seed, kind, width, height):
    rng = np.random.default_rng(seed)
    noise = cv2.resize(rng.random(rng.integers(1, 12, 2)), (width, height))
    landmarks, confidence = detect_in_mask(noise >= np.quantile(noise, min(rng.uniform(0, 1.1), 1)), kind)
    assert find_landmark_set_error(landmarks, kind) is None
    assert find_landmark_order_error(landmarks) is None
    assert all(0 <= x <= width - 1 and 0 <= y <= height - 1 for x, y in landmarks.values())
    assert 0 <= confidence <= 1
