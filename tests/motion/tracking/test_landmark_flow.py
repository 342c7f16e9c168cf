"""Tests of the fusion of noisy landmarks with the optical flow of a translating texture."""

import cv2
import numpy as np
import pytest

from odpg_video.motion.skeleton import landmarks as lm
from odpg_video.motion.tracking.landmark_flow import LandmarkFlowEstimator, fuse_landmarks_with_flow
from tests.support.synthetic_tracks import add_noise, append_visibility, make_dancer_landmarks, make_frame_times

TIMES = make_frame_times(0.6)
X_OFFSETS = np.round(10 * np.sin(9 * TIMES)).astype(int)
NOISE = np.random.default_rng(0).normal(128, 300, (720, 640, 3))
TEXTURE = cv2.GaussianBlur(NOISE, (0, 0), 3).clip(0, 255).astype(np.uint8)


def fuse_points(points, texture=TEXTURE, cut_index=None):
    estimator = LandmarkFlowEstimator()
    flows = [
        estimator.estimate_flow(np.roll(texture, offset, 1), append_visibility(frame_points), index == cut_index)
        for index, (offset, frame_points) in enumerate(zip(X_OFFSETS, points, strict=True))
    ]
    return fuse_landmarks_with_flow(points, flows)


@pytest.mark.parametrize("torso_length", [80, 170])
def test_fusion_halves_landmark_noise_without_attenuating_motion(torso_length):
    expected_points = make_dancer_landmarks(TIMES, x=320 + X_OFFSETS, ground_y=650, torso_length=torso_length)
    assert fuse_points(expected_points) == pytest.approx(expected_points, abs=0.2)
    noisy_points = add_noise(expected_points, 1)
    assert (fuse_points(noisy_points) - expected_points)[..., :2].std() < 0.5


def test_fusion_keeps_landmarks_on_textureless_image_and_missing_landmarks():
    points = add_noise(make_dancer_landmarks(TIMES, x=320 + X_OFFSETS))
    assert fuse_points(points, np.zeros_like(TEXTURE)) == pytest.approx(points)
    points[5, lm.WRISTS] = np.nan
    fused_points = fuse_points(points)
    assert np.array_equal(np.isnan(fused_points), np.isnan(points))
    assert np.nanmax(np.abs(fused_points - points)[..., :2]) < 6
    noisy_depths, fused_depths = (np.diff(array[:, lm.SHOULDERS, 2]) for array in (points, fused_points))
    assert fused_depths.std() < noisy_depths.std()


def test_fusion_does_not_cross_cut():
    points = make_dancer_landmarks(TIMES, x=320 + X_OFFSETS + 3 * (np.arange(len(TIMES)) >= 9))
    assert fuse_points(points, cut_index=9) == pytest.approx(points, abs=0.2)
