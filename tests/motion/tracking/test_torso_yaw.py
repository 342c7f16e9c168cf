"""Tests of the yaw correction, on a static skeleton whose torso surface moves sideways."""

import numpy as np
import pytest

from odpg_video.motion.skeleton import landmarks as lm
from odpg_video.motion.tracking.torso_yaw import SURFACE_DEPTH_TORSOS, TORSO_POINT_WEIGHTS, correct_torso_yaw
from tests.support.synthetic_tracks import make_dancer_landmarks, make_frame_times

TORSO_LENGTH = 100
POINTS = make_dancer_landmarks(make_frame_times(1), torso_length=TORSO_LENGTH)
WEIGHTS = np.full((len(POINTS), len(TORSO_POINT_WEIGHTS)), 20.0)


def make_displacements(total_degrees):
    displacements = np.zeros((*WEIGHTS.shape, 2))
    displacements[..., 0] = SURFACE_DEPTH_TORSOS * TORSO_LENGTH * np.radians(total_degrees) / (len(POINTS) - 1)
    return displacements


def compute_yaw_degrees(points, pair):
    x, _, z = (points[:, pair[0]] - points[:, pair[1]]).T
    return np.degrees(np.arctan2(z, x))


@pytest.mark.parametrize("total_degrees", [-20, 0, 12])
def test_yaw_follows_surface_and_keeps_image_positions(total_degrees):
    displacements = make_displacements(total_degrees)
    displacements[:, ::4] = 5  # a hand that crosses the torso
    points = correct_torso_yaw(POINTS, displacements, WEIGHTS)
    np.testing.assert_array_equal(points[..., :2], POINTS[..., :2])
    for pair in (lm.SHOULDERS, lm.HIPS):
        assert compute_yaw_degrees(points, pair)[[0, -1]] == pytest.approx(
            [-total_degrees / 2, total_degrees / 2], abs=1
        )
    np.testing.assert_allclose(*(array[:, lm.WRISTS] - array[:, lm.SHOULDERS] for array in (points, POINTS)), atol=1e-9)


def test_yaw_is_unchanged_without_flow_or_depth():
    np.testing.assert_allclose(correct_torso_yaw(POINTS, make_displacements(20), 0 * WEIGHTS), POINTS, atol=1e-9)
    points = POINTS * (1, 1, np.nan)
    np.testing.assert_array_equal(correct_torso_yaw(points, make_displacements(20), WEIGHTS), points)
