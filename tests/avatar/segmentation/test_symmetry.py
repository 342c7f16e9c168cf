"""Tests of the symmetry axis of a silhouette."""

import cv2
import numpy as np
import pytest

from odpg_video.avatar.segmentation.symmetry import find_symmetry_axis


@pytest.mark.parametrize("tilt_degrees", [-10, 0, 6])
def test_find_symmetry_axis_recovers_tilt(tilt_degrees):
    mask = cv2.fillPoly(np.zeros((400, 400), np.uint8), [np.array([(170, 40), (230, 40), (270, 360), (130, 360)])], 1)
    tilted_mask = cv2.warpAffine(mask, cv2.getRotationMatrix2D((200, 226), tilt_degrees, 1), (400, 400))
    rotation_degrees, (center_x, _) = find_symmetry_axis(tilted_mask > 0)
    assert rotation_degrees == -tilt_degrees
    assert center_x == pytest.approx(200, abs=3)
