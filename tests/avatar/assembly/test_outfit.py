"""Tests of the order of an outfit's layers, on renders of the sample person."""

from dataclasses import replace
from unittest.mock import Mock

import cv2
import numpy as np
import pytest

from odpg_video.avatar.assembly.outfit import Outfit
from odpg_video.avatar.garments.corrections import apply_edited_points
from odpg_video.avatar.garments.garment_image import Garment, GarmentMasks, GarmentStyle, read_garment
from odpg_video.errors import InputError
from odpg_video.labels import GarmentFit, GarmentKind, GarmentLandmark, SemanticLabel, SourceImage, Tuck
from tests.support.synthetic_garments import (
    BLUE,
    DRESS_POLYGON,
    GREEN,
    LONG_SLEEVE_POLYGON,
    SHORT_SLEEVE_POLYGON,
    TOP_POLYGON,
    TROUSERS_POLYGON,
    compute_hue_mask,
    load_sample_body,
    load_sample_person,
    make_avatar_renderer,
    make_garment,
    render_rotated_view,
)

TUCKED = GarmentStyle(tuck=Tuck.IN)


def render_outfit(*garments):
    return render_rotated_view(make_avatar_renderer(*garments))


def find_last_row(mask):
    """Return the last row of `mask` within the sample person's hips."""
    center = round(load_sample_person()[1].pose.heads[0, 0])
    return np.flatnonzero(mask[:, center - 15 : center + 15].mean(1) > 0.5)[-1]


def test_own_top_keeps_its_hem_over_new_trousers_unless_tucked():
    trousers = make_garment("trousers", TROUSERS_POLYGON, color=GREEN)
    own_row, untucked_row, tucked_row = (
        find_last_row(render_outfit(*garments).labels == SemanticLabel.UPPER)
        for garments in ([], [trousers], [replace(trousers, style=TUCKED)])
    )
    assert untucked_row == pytest.approx(own_row, abs=3) and tucked_row < own_row - 10


def test_tucked_top_ends_at_waistband_without_a_gap():
    top = make_garment("top", TOP_POLYGON, SHORT_SLEEVE_POLYGON)
    trousers = make_garment("trousers", TROUSERS_POLYGON, color=GREEN)
    untucked, tucked = (render_outfit(replace(top, style=style), trousers) for style in (GarmentStyle(), TUCKED))
    row = find_last_row(compute_hue_mask(tucked, BLUE))
    assert row < find_last_row(compute_hue_mask(untucked, BLUE)) - 20
    assert find_last_row(tucked.labels[: row + 4] == SemanticLabel.LOWER) == row + 3


def test_open_jacket_shows_own_top_and_closed_jacket_hides_it():
    jacket = make_garment("outerwear", TOP_POLYGON, LONG_SLEEVE_POLYGON, color=GREEN)
    inner_hems = {GarmentLandmark.RIGHT_INNER_HEM: (230, 330), GarmentLandmark.LEFT_INNER_HEM: (270, 330)}
    x, y, _ = load_sample_person()[1].pose.tails[0].round().astype(int)
    closed, opened = (
        render_outfit(garment) for garment in (jacket, replace(jacket, landmarks=jacket.landmarks | inner_hems))
    )
    assert closed.source_image[y, x] == SourceImage.GARMENT
    assert (opened.source_image[y, x], opened.labels[y, x]) == (SourceImage.PERSON, SemanticLabel.UPPER)


def test_garment_from_wearer_follows_fit_and_length():
    worn_top = Garment("worn.png", load_sample_person()[0], GarmentKind.TOP, load_sample_body().parsed_person)
    plain, short, slim, oversized = (
        render_outfit(replace(worn_top, style=style)).source_image == SourceImage.GARMENT
        for style in (
            GarmentStyle(),
            GarmentStyle(length_scale=0.7),
            GarmentStyle(GarmentFit.SLIM),
            GarmentStyle(GarmentFit.OVERSIZED),
        )
    )
    top_row = plain.any(1).argmax()
    assert (find_last_row(short) - top_row) / (find_last_row(plain) - top_row) == pytest.approx(0.7, abs=0.06)
    assert oversized.sum() > 1.1 * slim.sum()


def test_garment_from_wearer_is_sewn_once_its_landmarks_are_edited():
    image = load_sample_person()[0]
    worn_top = read_garment(cv2.cvtColor(image, cv2.COLOR_RGB2RGBA), "worn.png")
    x, y = worn_top.landmarks[GarmentLandmark.LEFT_HEM]
    annotation = Mock(
        get_edited_points=lambda: {"landmarks": worn_top.landmarks | {GarmentLandmark.LEFT_HEM: (x, y - 1)}}
    )
    corrected_top = apply_edited_points(worn_top, annotation, np.eye(2, 3))
    assert isinstance(corrected_top.segmentation, GarmentMasks)
    fitted_mask, sewn_mask = (
        render_outfit(top).source_image == SourceImage.GARMENT for top in (worn_top, corrected_top)
    )
    assert (fitted_mask & sewn_mask).sum() > 0.7 * (fitted_mask | sewn_mask).sum()


def test_outerwear_combines_with_dress_but_top_does_not():
    dress, top, jacket = (make_garment(kind, DRESS_POLYGON) for kind in ("dress", "top", "outerwear"))
    assert Outfit.from_garments([jacket, dress]).outerwear is jacket
    with pytest.raises(InputError, match="classified as top, which cannot be worn with the dress"):
        Outfit.from_garments([dress, top])
