"""Tests of the properties that make the landmarks of a video insensitive to compression noise."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logit

from odpg_video.motion.skeleton import landmarks as lm
from odpg_video.motion.tracking.blazepose import average_predictions, refine_with_soft_window
from odpg_video.motion.tracking.rotated_roi import RotatedRoi
from tests.support.synthetic_tracks import append_visibility, make_dancer_landmarks


@settings(derandomize=True, deadline=None)
@given(st.floats(-500, 2000), st.floats(-500, 2000), st.floats(10, 2000), st.floats(-np.pi, np.pi))
def test_quantize_returns_nearby_roi_that_absorbs_small_perturbations(x, y, radius, angle):
    roi = RotatedRoi(np.array([x, y]), radius * np.array([np.sin(angle), -np.cos(angle)]))
    quantized = roi.quantize()
    assert np.linalg.norm(quantized.center - roi.center) < 0.023 * roi.side_length
    assert np.linalg.norm(quantized.up_vector - roi.up_vector) < 0.1 * radius
    perturbed = RotatedRoi(quantized.center + 0.01 * radius, 1.01 * quantized.up_vector + 0.01 * radius)
    assert perturbed.quantize().compute_affine_matrix(256) == pytest.approx(quantized.compute_affine_matrix(256))


def test_antialiased_patch_attenuates_noise_without_shifting_image():
    roi = RotatedRoi(np.array([128.3, 127.6]), np.array([20.0, -80.0]))
    gradient = np.dstack([*np.indices((256, 256)), np.zeros((256, 256))]).astype(np.uint8)
    difference = roi.extract_antialiased_patch(gradient, 32) - roi.extract_patch(gradient, 32)
    assert 255 * np.abs(difference[:, 1:-1, 1:-1]).mean() < 0.3
    noise = np.random.default_rng(0).integers(0, 256, (256, 256, 3), np.uint8)
    assert roi.extract_antialiased_patch(noise, 32).std() < 0.4 * roi.extract_patch(noise, 32).std()


def test_soft_window_moves_point_to_peak_continuously_in_peak_probability():
    rows, columns = np.indices((64, 64))
    peak = np.exp(-((columns - 31) ** 2 + (rows - 20) ** 2) / 4) + 1e-9
    heatmaps = logit(np.linspace(1e-6, 0.99, 100)[:, None, None] * peak)
    cells = 64 * refine_with_soft_window(np.tile([30 / 64, 20 / 64], (100, 1)), heatmaps)
    assert cells[0] == pytest.approx([30, 20], abs=1e-3)
    assert cells[-1] == pytest.approx([31, 20], abs=0.25)
    assert np.abs(np.diff(cells, axis=0)).max() < 0.1


def test_ensemble_averages_predictions_and_ignores_swapped_sides():
    landmarks = append_visibility(make_dancer_landmarks(np.zeros(1))[0])
    predictions = [landmarks, landmarks + (2, -4, 0, 0), landmarks[lm.MIRROR_INDICES]]
    np.testing.assert_allclose(average_predictions(predictions), landmarks + (1, -2, 0, 0))
