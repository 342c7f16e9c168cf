"""Tests of human parsing on the sample person image."""

import numpy as np
import pytest
from PIL import Image

from odpg_video.avatar.segmentation.person_parser import parse_person
from odpg_video.errors import InputError
from odpg_video.labels import SemanticLabel
from tests.support.command_runner import ROOT

PERSON_IMAGE = np.array(Image.open(ROOT / "samples" / "person.jpg").resize((480, 640)))
PIXEL_BY_LABEL = {
    SemanticLabel.HAIR: (36, 230),
    SemanticLabel.SKIN: (79, 230),
    SemanticLabel.UPPER: (214, 227),
    SemanticLabel.LOWER: (400, 200),
    SemanticLabel.SHOES: (603, 211),
    SemanticLabel.BACKGROUND: (520, 240),  # between the legs
}


def test_parse_person_predicts_expected_labels():
    class_probabilities = parse_person(PERSON_IMAGE, (120, 25, 335, 630))
    assert class_probabilities.shape == (640, 480, len(SemanticLabel))
    assert class_probabilities.dtype == np.float32
    np.testing.assert_allclose(class_probabilities.sum(-1), 1, atol=1e-5)
    labels = class_probabilities.argmax(-1)
    assert [labels[pixel] for pixel in PIXEL_BY_LABEL.values()] == list(PIXEL_BY_LABEL)
    denim_mask = PERSON_IMAGE[300:560, :, 2] > PERSON_IMAGE[300:560, :, 0].astype(int) + 5
    assert ((labels[300:560] == SemanticLabel.LOWER) == denim_mask).mean() > 0.98


def test_parse_person_ignores_person_outside_box():
    person_mask = (
        parse_person(np.hstack([PERSON_IMAGE, PERSON_IMAGE]), (-30, -20, 335, 700)).argmax(-1)
        != SemanticLabel.BACKGROUND
    )
    assert person_mask[PIXEL_BY_LABEL[SemanticLabel.UPPER]]
    assert not person_mask[:, 480:].any()


def test_parse_person_rejects_box_outside_image():
    with pytest.raises(InputError, match="outside the image"):
        parse_person(PERSON_IMAGE, (900, 0, 1000, 200))
