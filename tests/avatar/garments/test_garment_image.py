"""Tests of `read_garment` on misleading images: no garment, several views, and a rotated garment."""

import cv2
import numpy as np
import pytest
import torch
from skimage import data

from odpg_video.avatar.garments.garment_image import read_garment
from odpg_video.avatar.segmentation.garment_classifier import select_kind
from odpg_video.errors import InputError
from odpg_video.labels import ClothType, GarmentKind
from odpg_video.media.images import load_image
from odpg_video.media.landmark_validation import find_landmark_set_error
from tests.support.command_runner import ROOT
from tests.support.synthetic_garments import (
    DRESS_POLYGON,
    SHORT_SLEEVE_POLYGON,
    SKIRT_POLYGON,
    TOP_POLYGON,
    TROUSERS_POLYGON,
    make_garment,
    rasterize_mirrored_polygon,
)

SHIRT = load_image(ROOT / "samples" / "shirt.jpg", 512)


@pytest.fixture(scope="module")
def shirt():
    return read_garment(SHIRT, "shirt.jpg")


def draw_back_view(shirt):
    """Return the RGBA image of `shirt` with its print and neck opening covered in its median color."""
    silhouette = shirt.segmentation.silhouette
    image = SHIRT.copy()
    image[silhouette] = np.median(SHIRT[silhouette], 0)
    return image


def test_product_image_has_attributes_and_no_notice(shirt):
    assert (shirt.kind, shirt.back, shirt.notices) == (GarmentKind.TOP, None, ())
    assert shirt.attributes.cloth_type == ClothType.KNIT and not shirt.attributes.has_hood


@pytest.mark.parametrize(("load_photo", "kind"), [(data.coffee, None), (data.chelsea, GarmentKind.TOP)])
def test_image_without_garment_is_rejected(load_photo, kind):
    with pytest.raises(InputError, match="^photo.png: no garment found"):
        read_garment(cv2.cvtColor(load_photo(), cv2.COLOR_RGB2RGBA), "photo.png", kind)


@pytest.mark.parametrize(
    ("kind", "polygons"),
    [("top", (TOP_POLYGON, SHORT_SLEEVE_POLYGON)), ("trousers", (TROUSERS_POLYGON,)), ("skirt", (SKIRT_POLYGON,))],
)
def test_one_color_drawing_is_accepted_unchanged(kind, polygons):
    drawing = make_garment(kind, *polygons)
    garment = read_garment(cv2.cvtColor(drawing.image, cv2.COLOR_RGB2RGBA), "drawn.png")
    assert (garment.kind, garment.notices, garment.attributes.is_flat) == (kind, (), True)
    expected_mask = drawing.segmentation.silhouette
    assert ((garment.segmentation.front_alpha > 0.5) != expected_mask).sum() < 0.02 * expected_mask.sum()


def test_duplicate_view_is_not_used_as_back(shirt):
    garment = read_garment(np.hstack([SHIRT, SHIRT]), "views.png")
    assert garment.notices == ("2 garments found; using the left one; crop the image to use another",)
    assert garment.back is None
    assert garment.segmentation.silhouette.sum() == pytest.approx(shirt.segmentation.silhouette.sum(), rel=0.02)


def test_touching_views_are_split_into_front_and_back(shirt):
    x, _, width, _ = cv2.boundingRect(shirt.segmentation.silhouette.view(np.uint8))
    image = np.hstack([draw_back_view(shirt)[:, : x + width - 4], SHIRT[:, x + 4 :]])
    garment = read_garment(image, "views.png")
    assert "using the right one as the front and the left one as the back" in garment.notices[0]
    for view in (garment, garment.back):
        assert view.segmentation.silhouette.sum() == pytest.approx(shirt.segmentation.silhouette.sum(), rel=0.03)

    garment = read_garment(image, "views.png", back=shirt)
    assert garment.back is shirt and "back" not in garment.notices[0]


def test_sideways_garment_is_rotated_upright(shirt):
    garment = read_garment(np.rot90(SHIRT).copy(), "sideways.png")
    np.testing.assert_array_equal(garment.image, shirt.image)
    assert "270° counterclockwise" in garment.notices[0]


@pytest.mark.parametrize(("dress_logit", "expected_kind"), [(0.5, GarmentKind.TOP), (5.0, GarmentKind.DRESS)])
def test_uncertain_dress_is_top(dress_logit, expected_kind):
    silhouette = rasterize_mirrored_polygon(DRESS_POLYGON)[45:561]
    assert select_kind(torch.tensor([0, -9, -9, -9, dress_logit]), dress_logit, silhouette) == expected_kind


def test_read_garment_fills_the_landmarks(shirt):
    assert find_landmark_set_error(shirt.landmarks, shirt.kind) is None
    assert shirt.landmarks["right_outer_cuff"][0] < shirt.segmentation.center_x < shirt.landmarks["left_outer_cuff"][0]
