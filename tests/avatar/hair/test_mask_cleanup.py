"""Tests of the hair mask's regularization, on masks that are drawn in template space."""

import numpy as np
import pytest
from scipy import ndimage

from odpg_video.avatar.hair.mask_cleanup import clean_hair_mask

PIXELS_PER_METER = 500
X, Y = np.meshgrid(np.arange(-0.25, 0.25, 1 / PIXELS_PER_METER), np.arange(-0.85, -0.25, 1 / PIXELS_PER_METER))
SCALP_MASK = (np.hypot(X, Y + 0.67) < 0.11) & (Y < -0.68)
LONG_HAIR_MASK = SCALP_MASK | ((np.abs(np.abs(X) - 0.085) < 0.025) & (Y > -0.69) & (Y < -0.4))


def clean_mask(mask):
    return clean_hair_mask(mask, np.dstack([X, Y, np.zeros_like(X)]).astype(np.float32), PIXELS_PER_METER)


def test_regular_hair_is_kept():
    np.testing.assert_array_equal(clean_mask(SCALP_MASK), SCALP_MASK)
    assert (clean_mask(LONG_HAIR_MASK) != LONG_HAIR_MASK).sum() < 0.03 * LONG_HAIR_MASK.sum()


def test_empty_mask_stays_empty():
    assert not clean_mask(np.zeros_like(SCALP_MASK)).any()


def test_detached_component_is_removed():
    np.testing.assert_array_equal(clean_mask(SCALP_MASK | (np.hypot(X - 0.12, Y + 0.47) < 0.04)), SCALP_MASK)


def test_scarf_is_removed_from_throat():
    scarf_mask = (np.abs(X) < 0.07) & (np.abs(Y + 0.51) < 0.03)
    assert not clean_mask(LONG_HAIR_MASK | scarf_mask)[scarf_mask & (np.abs(X) < 0.03)].any()


@pytest.mark.parametrize("seed", range(3))
def test_label_noise_leaves_one_component_without_holes(seed):
    noise_mask = (np.random.default_rng(seed).random(X.shape) < 0.15) & (Y > -0.55)
    mask = clean_mask(LONG_HAIR_MASK ^ noise_mask)
    assert ndimage.label(mask)[1] == 1
    np.testing.assert_array_equal(ndimage.binary_fill_holes(mask), mask)
