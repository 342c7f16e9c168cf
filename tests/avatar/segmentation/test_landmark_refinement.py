"""Tests of the corrections that make any prediction of the landmark network usable."""

from unittest.mock import patch

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from odpg_video.avatar.segmentation import landmark_detector
from odpg_video.avatar.segmentation.landmark_network import LANDMARKS
from odpg_video.avatar.segmentation.landmark_refinement import (
    apply_order_constraints,
    repair_asymmetry,
    repair_cuff,
    snap_to_outline,
)
from odpg_video.labels import GarmentKind
from odpg_video.labels import GarmentLandmark as Landmark
from odpg_video.media.landmark_validation import find_landmark_order_error, find_landmark_set_error

RECTANGLE_MASK = np.pad(np.ones((200, 200), bool), 50)


def to_arrays(points):
    return {Landmark(name): np.array(point, float) for name, point in points.items()}


def to_tuples(points):
    return {landmark: tuple(point) for landmark, point in points.items()}


@pytest.mark.parametrize(
    ("left_armpit", "left_confidence", "expected"),
    [
        ((160, 190), 0.2, {"left_armpit": (240, 100)}),
        ((160, 190), 0.9, {}),
        ((235, 105), 0.2, {}),
    ],
)
def test_repair_asymmetry_mirrors_only_an_unconfident_outlier(left_armpit, left_confidence, expected):
    points = to_arrays({"right_armpit": (60, 100), "left_armpit": left_armpit})
    confidences = {Landmark.RIGHT_ARMPIT: 0.9, Landmark.LEFT_ARMPIT: left_confidence}
    assert to_tuples(repair_asymmetry(points, confidences, center_x=150, garment_size=200)) == expected


@pytest.mark.parametrize(
    ("left_inner_cuff", "expected"), [((205, 290), {"left_inner_cuff": (240, 160)}), ((230, 170), {})]
)
def test_repair_cuff_narrows_only_an_implausible_cuff(left_inner_cuff, expected):
    points = {"right_armpit": (100, 120), "right_outer_cuff": (40, 140), "right_inner_cuff": (70, 150)}
    points |= {"left_armpit": (200, 120), "left_outer_cuff": (270, 150), "left_inner_cuff": left_inner_cuff}
    confidences = dict.fromkeys(Landmark, 0.9) | {Landmark.LEFT_INNER_CUFF: 0.4}
    assert to_tuples(repair_cuff(to_arrays(points), confidences)) == expected


@pytest.mark.parametrize(
    ("name", "point", "expected"),
    [
        ("left_neck", (180, 53), (180, 50)),
        ("left_hem", (280, 290), (249, 249)),
        ("left_armpit", (220, 120), (220, 120)),  # hidden by a sleeve
        ("left_shoulder", (220, 10), (220, 10)),  # on a strap that the mask lacks
    ],
)
def test_snap_to_outline_moves_near_and_outside_points(name, point, expected):
    assert to_tuples(snap_to_outline(to_arrays({name: point}), RECTANGLE_MASK, garment_size=200)) == {name: expected}


def test_enforce_order_keeps_ordered_points():
    points = {"right_waist": (60, 50), "left_waist": (240, 52), "right_hem": (50, 249), "left_hem": (249, 240)}
    assert to_tuples(apply_order_constraints(to_arrays(points), RECTANGLE_MASK)) == points


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.sampled_from(GarmentKind), st.integers(2, 120), st.integers(2, 120))
def test_any_prediction_on_any_mask_gives_valid_landmarks(seed, kind, width, height):
    rng = np.random.default_rng(seed)
    noise = cv2.resize(rng.random((*rng.integers(1, 12, 2), 3)), (width, height))
    silhouette = noise[..., 0] >= np.quantile(noise[..., 0], min(rng.uniform(0, 1.1), 1))
    positions = rng.uniform(-0.2, 1.2, (len(LANDMARKS), 2)) * (width, height) * rng.choice([0, 1, 1, 1])
    prediction = positions, *rng.random((2, len(LANDMARKS)))
    image = np.zeros((height, width, 3), np.uint8)
    with (
        patch.object(landmark_detector, "_load_network"),
        patch.object(landmark_detector, "predict_landmarks", return_value=prediction),
    ):
        landmarks, confidence = landmark_detector.detect_landmarks(
            image, silhouette, noise[..., 1], noise[..., 2] > 0.5, rng.uniform(0, width), kind
        )
    assert find_landmark_set_error(landmarks, kind) is None
    assert find_landmark_order_error(landmarks) is None
    assert all(0 <= x <= width - 1 and 0 <= y <= height - 1 for x, y in landmarks.values())
    assert Landmark.LEFT_SHOULDER in landmarks or Landmark.LEFT_OUTER_CUFF not in landmarks
    assert 0 <= confidence <= 1


def test_detect_landmarks_rejects_empty_silhouette():
    mask = np.zeros((50, 50), bool)
    with pytest.raises(ValueError, match="silhouette is empty"):
        landmark_detector.detect_landmarks(np.zeros((50, 50, 3), np.uint8), mask, mask, mask, 25, GarmentKind.TOP)
