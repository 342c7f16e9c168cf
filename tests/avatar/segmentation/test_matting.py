"""Tests of guided upsampling and difference matting."""

import cv2
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from odpg_video.avatar.segmentation.matting import extract_matte, remove_small_components, upsample_guided


def make_coarse_probability(mask):
    """Return `mask` blurred and at a quarter of its resolution, like the network's output."""
    downsampled = cv2.resize(mask.astype(np.float32), None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
    return cv2.GaussianBlur(downsampled, (0, 0), 1)


def make_rectangle_image(foreground, background):
    """Return an RGB image of a rectangle, with gray levels `foreground` and `background`, and its mask."""
    mask = np.zeros((240, 240), bool)
    mask[41:199, 62:181] = True
    return np.where(mask[..., None], foreground, background).astype(np.uint8).repeat(3, -1), mask


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.integers(2, 70), st.integers(2, 70), st.integers(0, 99))
def test_upsample_guided_returns_normalized_probabilities(height, width, seed):
    rng = np.random.default_rng(seed)
    coarse_probabilities = rng.dirichlet(np.ones(7), (16, 12)).astype(np.float32)
    probabilities = upsample_guided(coarse_probabilities, rng.integers(0, 256, (height, width, 3), np.uint8))
    assert probabilities.shape == (height, width, 7)
    assert probabilities.min() >= 0
    np.testing.assert_allclose(probabilities.sum(-1), 1, atol=1e-5)


def test_extract_matte_recovers_gap_missing_from_coarse_probability():
    image, mask = make_rectangle_image(30, 245)
    image[120:, 100:105] = 245
    alpha = extract_matte(make_coarse_probability(mask), image)
    assert alpha[125:195, 102].max() == 0
    assert alpha[~mask].max() < 0.1


def test_extract_matte_keeps_stripe_of_background_color():
    image, mask = make_rectangle_image(30, 255)
    image[100:140] = 255
    assert extract_matte(make_coarse_probability(mask), image)[100:140, 70:172].min() == 1


def test_extract_matte_excludes_shadow():
    image, mask = make_rectangle_image(30, 245)
    image[199:204, 62:181] = 215
    assert extract_matte(make_coarse_probability(mask), image)[201:].max() == 0


def test_extract_matte_returns_none_for_textured_background():
    image, mask = make_rectangle_image(30, np.random.default_rng(0).integers(0, 256, (240, 240, 1)))
    assert extract_matte(make_coarse_probability(mask), image) is None


def test_remove_small_components_keeps_only_large_component():
    _, mask = make_rectangle_image(0, 0)
    noisy_alpha = mask.astype(np.float32)
    noisy_alpha[5:15, 5:15] = 1
    np.testing.assert_array_equal(remove_small_components(noisy_alpha), mask)
