"""Detection of several people in one image with BlazePose, a single-person estimator."""

import cv2
import numpy as np

from odpg_video.motion.skeleton import landmarks as lm
from odpg_video.motion.tracking.association import (
    Point,
    compute_distance_to_point,
    compute_shoulder_center,
    estimate_torso_length,
)
from odpg_video.motion.tracking.blazepose import BlazePose

# Multi-person detection.
MAX_PERSON_COUNT = 5
MIN_TORSO_VISIBILITY = 0.5
DUPLICATE_DISTANCE_TORSOS = 0.25  # from a detection's shoulder center to the skeleton of an earlier detection
MAX_UNSPLIT_ASPECT_RATIO = 1.2  # a wider image is also searched in square windows
SEARCH_WINDOWS_PER_SQUARE = 1.5
MAX_SQUARE_WINDOW_COUNT = 6

# Body masks.
MASK_GRAY = (128, 128, 128)
ERASE_MASK_THICKNESS_TORSOS = 0.6  # of the mask that hides a detected person
KEEP_MASK_THICKNESS_TORSOS = 1.0  # of the mask that isolates the dancer
MAX_MASK_THICKNESS_PIXELS = 2000
MAX_MASK_COORDINATE_PIXELS = 1e5
_MASK_HEAD_AND_TORSO_PAIRS = [(7, 8), (0, 11), (0, 12), (11, 12), (11, 23), (12, 24), (11, 24), (12, 23)]
_MASK_LIMB_PAIRS = [(index, index + 2) for index in (11, 12, 13, 14, 23, 24, 25, 26)]
_MASK_LANDMARK_PAIRS = _MASK_HEAD_AND_TORSO_PAIRS + _MASK_LIMB_PAIRS


def detect_people(
    image: np.ndarray, blazepose: BlazePose, focus_point: Point | None = None, first_detection: np.ndarray | None = None
) -> list[np.ndarray]:
    """Return the (33, 4) landmarks of each person, by repeatedly detecting one person and masking them out.

    `focus_point`, in pixels of `image`, adds a search window centered on that point. `first_detection` is the result
    of `detect_landmarks(image)`, if the caller has it.
    """
    detections: list[np.ndarray] = []
    masked_image = image.copy()
    for left, right in _compute_search_windows(image.shape, focus_point):
        while len(detections) < MAX_PERSON_COUNT:
            landmarks, first_detection = first_detection, None
            if landmarks is None and (landmarks := blazepose.detect_landmarks(masked_image[:, left:right])) is None:
                break
            landmarks[:, 0] += left
            _draw_body_mask(masked_image, landmarks, MASK_GRAY, ERASE_MASK_THICKNESS_TORSOS)
            if landmarks[lm.TORSO, 3].mean() < MIN_TORSO_VISIBILITY or any(
                compute_distance_to_point(other, tuple(compute_shoulder_center(landmarks))) < DUPLICATE_DISTANCE_TORSOS
                for other in detections
            ):
                break
            detections.append(landmarks)
    return detections


def isolate_person(image: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    """Return `image` with everything but the person at (33, 4) `landmarks` masked out, for the detector."""
    person_mask = np.zeros(image.shape[:2], np.uint8)
    _draw_body_mask(person_mask, landmarks, (1,), KEEP_MASK_THICKNESS_TORSOS)
    return np.where(person_mask[..., None], image, np.uint8(MASK_GRAY[0]))


def _compute_search_windows(image_shape: tuple[int, ...], focus_point: Point | None) -> list[tuple[int, int]]:
    """Return (left, right) column ranges: the full width, then narrower windows.

    The detector's input is a small square, in which the people of a wide image are too small to detect.
    """
    height, width = image_shape[:2]
    windows = [(0, width)]
    if width > MAX_UNSPLIT_ASPECT_RATIO * height:
        window_count = min(int(np.ceil(SEARCH_WINDOWS_PER_SQUARE * width / height)), MAX_SQUARE_WINDOW_COUNT)
        left_edges = np.linspace(0, width - height, window_count).astype(int)
        windows += [(left, left + height) for left in left_edges]
    if focus_point:
        x = int(np.clip(focus_point[0], 0, width - 1))
        half_width = height // 4
        windows.append((max(0, x - half_width), x + half_width + 1))
    return windows


def _draw_body_mask(canvas: np.ndarray, landmarks: np.ndarray, color: tuple[int, ...], thickness_torsos: float) -> None:
    """Draw the skeleton of `landmarks` on `canvas`, with lines that are `thickness_torsos` torso lengths wide."""
    points = landmarks[:, :2].clip(-MAX_MASK_COORDINATE_PIXELS, MAX_MASK_COORDINATE_PIXELS).round().astype(int).tolist()
    thickness_pixels = int(np.clip(thickness_torsos * estimate_torso_length(landmarks), 1, MAX_MASK_THICKNESS_PIXELS))
    for start_index, end_index in _MASK_LANDMARK_PAIRS:
        cv2.line(canvas, points[start_index], points[end_index], color, thickness_pixels)
