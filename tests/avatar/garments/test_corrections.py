"""Conversion between a garment's working image and the user's photo, and application of edited points."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from odpg_video import GarmentAnnotation, InputError
from odpg_video.avatar.garments.corrections import apply_edited_points, describe_garment, estimate_photo_transform
from odpg_video.avatar.garments.garment_image import Garment, GarmentMasks
from odpg_video.imaging.filters import blur_image
from odpg_video.labels import GarmentKind, GarmentLandmark
from odpg_video.media.images import load_image
from tests.support.command_runner import SHIRT

PHOTO_SIZE = (400, 400)
TRANSFORM = np.array([[0.5, 0, 0], [0, 0.5, 0]])
LANDMARKS = {
    "neckline": (100, 60),
    "right_armpit": (50, 80),
    "left_armpit": (150, 80),
    "right_hem": (50, 170),
    "left_hem": (150, 170),
}


@pytest.fixture
def garment():
    """A rectangle with a neck interior, and a hanger's hook and a speck that were segmented as cloth."""
    silhouette = np.zeros((200, 200), bool)
    silhouette[40:171, 50:151] = silhouette[10:40, 60:70] = silhouette[190:192, 20:22] = True
    front_mask = silhouette.copy()
    front_mask[40:60, 85:115] = False
    masks = GarmentMasks(silhouette, blur_image(front_mask, 1), np.zeros_like(silhouette), 100)
    landmarks = {GarmentLandmark(name): point for name, point in LANDMARKS.items()}
    return Garment("top.png", np.zeros((200, 200, 3), np.uint8), GarmentKind.TOP, masks, landmarks=landmarks)


def make_edited_annotation(garment, **edited_fields):
    fields = describe_garment(garment, TRANSFORM, PHOTO_SIZE) | edited_fields
    return GarmentAnnotation(photo=np.zeros((*PHOTO_SIZE, 3), np.uint8), photo_size=PHOTO_SIZE, **fields)


@settings(derandomize=True, deadline=None, max_examples=8)
@given(st.floats(-20, 20) | st.sampled_from([90, 180, 274]), st.integers(0, 60))
def test_transform_recovers_rotation_and_crop(degrees, crop_pixels):
    image = load_image(SHIRT, 320)
    height, width = image.shape[:2]
    rotation = cv2.getRotationMatrix2D((width / 2, height / 2), degrees, 1) - [[0, 0, crop_pixels], [0, 0, 0]]
    rotated_image = cv2.warpAffine(image[..., :3], rotation, (width - crop_pixels, height), flags=cv2.INTER_CUBIC)
    garment = Garment("top.png", rotated_image, GarmentKind.TOP, None)
    transform = estimate_photo_transform(image, (3 * width, 3 * height), garment)
    for x, y in ((40, 40), (200, 250)):
        np.testing.assert_allclose(transform @ [3 * x + 1, 3 * y + 1, 1], rotation @ [x, y, 1], atol=0.4)


def test_landmarks_are_edited_in_photo_pixels(garment):
    annotation = make_edited_annotation(garment)
    assert annotation.landmarks["left_hem"] == (300, 340)
    assert apply_edited_points(garment, annotation, TRANSFORM) is garment
    corrected = apply_edited_points(garment, annotation.move_landmark("left_hem", 290, 301), TRANSFORM)
    assert corrected.landmarks == LANDMARKS | {"left_hem": (145, 150.5)}
    assert corrected.segmentation is garment.segmentation


def test_landmarks_on_another_view_or_upside_down_are_rejected(garment):
    annotation = make_edited_annotation(garment).move_landmark("neckline", 200, 130)
    with pytest.raises(InputError, match="neckline is outside the view"):
        apply_edited_points(garment, annotation, TRANSFORM - [[0, 0, 200], [0, 0, 0]])
    with pytest.raises(InputError, match="hem on another side"):
        apply_edited_points(garment, annotation, np.array([[-0.5, 0, 200], [0, -0.5, 200]]))


def test_edited_outline_replaces_matte_only_where_it_differs(garment):
    annotation = make_edited_annotation(garment, outline=[[(100, 80), (300, 80), (300, 340), (100, 340)]])
    masks = apply_edited_points(garment, annotation, TRANSFORM).segmentation
    assert cv2.boundingRect(masks.silhouette.view(np.uint8)) == (50, 40, 101, 131)
    assert masks.front_alpha[:36].max() == 0  # above the falloff of the top edge
    np.testing.assert_array_equal(masks.front_alpha[:, 80:], garment.segmentation.front_alpha[:, 80:])


def test_empty_neck_interior_restores_front(garment):
    masks = apply_edited_points(garment, make_edited_annotation(garment, neck_interior=[]), TRANSFORM).segmentation
    assert masks.front_alpha[43:65, 80:120].min() > 0.99
    np.testing.assert_array_equal(masks.silhouette, garment.segmentation.silhouette)


def test_outline_in_wrong_units_is_rejected(garment):
    annotation = make_edited_annotation(garment, outline=[[(0.2, 0.2), (0.8, 0.2), (0.5, 0.9)]])
    with pytest.raises(InputError, match="^top.png: outline.* encloses almost none of the garment"):
        apply_edited_points(garment, annotation, TRANSFORM)
