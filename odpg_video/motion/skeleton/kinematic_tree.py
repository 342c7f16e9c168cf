"""The body as a tree of segments between landmarks, and the default length of each segment."""

from enum import IntEnum

import numpy as np

from odpg_video.motion.skeleton import landmarks as lm
from odpg_video.motion.skeleton.vector_math import EPSILON, build_orthonormal_basis
from odpg_video.utils.numeric import smoothstep

CAMERA_HEIGHT_TORSOS = 2.2  # a typical value; relates the perspective scale to the ground's y in the image
FLAT_FOOT_PITCH_RADIANS = np.radians(25)  # of the ankle-to-toe vector, below the horizontal
SIDE_OFFSETS = np.array([[0.5], [-0.5]])  # left and right end of a lateral segment, as fractions from its center
UPRIGHT_ROLL_RANGE_RADIANS = (np.radians(75), np.radians(45))  # the roll at upright weight 0 and 1

# Thumbs and heels are not segment endpoints: they are offset from the wrist and the ankle by these segment fractions.
THUMB_HAND_FRACTION = 0.6
HEEL_SHIN_FRACTION = 0.24
HEEL_FOOT_FRACTION = 0.3


class Segment(IntEnum):
    """Index along the segment axis. For a limb, it is the left segment's index, and the right one's is the next."""

    SPINE = 0
    HIP_LINE = 1
    SHOULDER_LINE = 2
    NECK = 3
    UPPER_ARM = 4
    FOREARM = 6
    HAND = 8
    KNUCKLE_LINE = 10
    THIGH = 12
    SHIN = 14
    FOOT = 16

    @property
    def indices(self) -> slice:
        """The slice that selects this segment, on both sides if it belongs to a limb."""
        return slice(self, self + (2 if self >= Segment.UPPER_ARM else 1))


def build_segment_table(values: dict[Segment, float], default: float = 0.0) -> np.ndarray:
    """Return a (segment,) array of `values`, equal on both sides, with `default` for the other segments."""
    table = np.full(Segment.FOOT + 2, default)
    for segment, value in values.items():
        table[segment.indices] = value
    return table


def _build_endpoint_matrices() -> tuple[np.ndarray, np.ndarray]:
    """Return the two (segment, 33) matrices that map landmarks to segment start points and to segment end points."""
    one_hot = np.eye(lm.LANDMARK_COUNT)
    hip_center, shoulder_center, ear_center = (
        one_hot[pair].mean(0, keepdims=True) for pair in (lm.HIPS, lm.SHOULDERS, lm.EARS)
    )
    endpoints = [
        (hip_center, shoulder_center),
        (one_hot[lm.HIPS[1:]], one_hot[lm.HIPS[:1]]),
        (one_hot[lm.SHOULDERS[1:]], one_hot[lm.SHOULDERS[:1]]),
        (shoulder_center, ear_center),
        (one_hot[lm.SHOULDERS], one_hot[lm.ELBOWS]),
        (one_hot[lm.ELBOWS], one_hot[lm.WRISTS]),
        (one_hot[lm.WRISTS], (one_hot[lm.INDEX_KNUCKLES] + one_hot[lm.LITTLE_KNUCKLES]) / 2),
        (one_hot[lm.LITTLE_KNUCKLES], one_hot[lm.INDEX_KNUCKLES]),
        (one_hot[lm.HIPS], one_hot[lm.KNEES]),
        (one_hot[lm.KNEES], one_hot[lm.ANKLES]),
        (one_hot[lm.ANKLES], one_hot[lm.TOES]),
    ]
    return np.vstack([start for start, _ in endpoints]), np.vstack([end for _, end in endpoints])


SEGMENT_START_MATRIX, SEGMENT_END_MATRIX = _build_endpoint_matrices()
LONG_SEGMENTS = np.r_[
    Segment.SPINE, Segment.SHOULDER_LINE, Segment.UPPER_ARM : Segment.HAND, Segment.THIGH : Segment.FOOT
]

# Distances between BlazePose landmarks: medians over street photographs of standing people.
DEFAULT_LENGTHS_TORSOS = build_segment_table(
    {
        Segment.SPINE: 1.0,
        Segment.HIP_LINE: 0.36,
        Segment.SHOULDER_LINE: 0.66,
        Segment.NECK: 0.41,
        Segment.UPPER_ARM: 0.55,
        Segment.FOREARM: 0.49,
        Segment.HAND: 0.17,
        Segment.KNUCKLE_LINE: 0.09,
        Segment.THIGH: 0.79,
        Segment.SHIN: 0.70,
        Segment.FOOT: 0.35,
    }
)


def compute_segments(points: np.ndarray) -> np.ndarray:
    """Return (..., segment, axis) vectors from (..., 33, axis) landmarks; NaN where an endpoint is NaN."""
    segments = (SEGMENT_END_MATRIX - SEGMENT_START_MATRIX) @ np.nan_to_num(points)
    return np.where((SEGMENT_END_MATRIX + SEGMENT_START_MATRIX) @ np.isnan(points) > 0, np.nan, segments)


def compute_chest_axes(segments: np.ndarray) -> np.ndarray:
    """Return (frame, 3, 3) rotations whose columns are the body's left, up and forward directions."""
    return build_orthonormal_basis(segments[:, Segment.SHOULDER_LINE], segments[:, Segment.SPINE])


def compute_body_rolls(segments: np.ndarray) -> np.ndarray:
    """Return the (frame,) clockwise angle on the screen of the line from the knees to the shoulders; 0 is upright."""
    segments = np.nan_to_num(segments)
    body_axes = segments[:, Segment.SPINE] - segments[:, Segment.THIGH.indices].mean(1)
    return np.arctan2(body_axes[:, 0], EPSILON - body_axes[:, 1])


def compute_upright_weights(segments: np.ndarray) -> np.ndarray:
    """Return (frame,) weights that are 1 for a standing or leaning body, and 0 for a horizontal or inverted one."""
    return smoothstep(*UPRIGHT_ROLL_RANGE_RADIANS, np.abs(compute_body_rolls(segments)))


def assemble_landmarks(shoulder_center: np.ndarray, segments: np.ndarray, face_offsets: np.ndarray) -> np.ndarray:
    """Return (frame, 33, 3) landmarks by forward kinematics from the (frame, 3) root, `shoulder_center`.

    `segments` is (frame, segment, 3). `face_offsets` (frame, 11, 3) is relative to the ear center.
    """
    points = np.empty((len(segments), lm.LANDMARK_COUNT, 3))
    root = shoulder_center[:, None]

    def get_vectors(segment: Segment) -> np.ndarray:
        return segments[:, segment.indices]

    hands = get_vectors(Segment.HAND)
    knuckle_lines = get_vectors(Segment.KNUCKLE_LINE)
    shins = get_vectors(Segment.SHIN)
    feet = get_vectors(Segment.FOOT)

    points[:, lm.FACE] = root + get_vectors(Segment.NECK) + face_offsets
    points[:, lm.SHOULDERS] = root + SIDE_OFFSETS * get_vectors(Segment.SHOULDER_LINE)
    points[:, lm.ELBOWS] = points[:, lm.SHOULDERS] + get_vectors(Segment.UPPER_ARM)
    points[:, lm.WRISTS] = wrists = points[:, lm.ELBOWS] + get_vectors(Segment.FOREARM)
    points[:, lm.INDEX_KNUCKLES] = wrists + hands + knuckle_lines / 2
    points[:, lm.LITTLE_KNUCKLES] = wrists + hands - knuckle_lines / 2
    points[:, lm.THUMBS] = wrists + THUMB_HAND_FRACTION * (hands + knuckle_lines)
    points[:, lm.HIPS] = root - get_vectors(Segment.SPINE) + SIDE_OFFSETS * get_vectors(Segment.HIP_LINE)
    points[:, lm.KNEES] = points[:, lm.HIPS] + get_vectors(Segment.THIGH)
    points[:, lm.ANKLES] = ankles = points[:, lm.KNEES] + shins
    points[:, lm.TOES] = ankles + feet
    points[:, lm.HEELS] = ankles + HEEL_SHIN_FRACTION * shins - HEEL_FOOT_FRACTION * feet
    return points
