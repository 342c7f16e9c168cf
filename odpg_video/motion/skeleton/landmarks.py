"""BlazePose's 33 landmarks, the common representation of all motion sources.

Index pairs are (left, right). The length unit is the torso: the distance from the hip center to the shoulder center.
"""

import numpy as np

LANDMARK_COUNT = 33
NOSE = 0
FACE = list(range(11))
EARS = [7, 8]
SHOULDERS = [11, 12]
ELBOWS = [13, 14]
WRISTS = [15, 16]
LITTLE_KNUCKLES = [17, 18]
INDEX_KNUCKLES = [19, 20]
THUMBS = [21, 22]
HIPS = [23, 24]
KNEES = [25, 26]
ANKLES = [27, 28]
HEELS = [29, 30]
TOES = [31, 32]
TORSO = SHOULDERS + HIPS
JOINTS = TORSO + ELBOWS + WRISTS + KNEES + ANKLES

# For each landmark, the index of the same landmark on the opposite side of the body.
MIRROR_INDICES = np.array(
    [0, 4, 5, 6, 1, 2, 3] + [index + 1 if index % 2 else index - 1 for index in range(7, LANDMARK_COUNT)]
)

# (left, up, forward) offsets from the ear center, in torsos: nose, left eye (3), right eye (3), ears, mouth.
MEAN_FACE_SHAPE = np.array(
    [
        (0.0, -0.036, 0.190),
        (0.039, 0.030, 0.142),
        (0.064, 0.030, 0.132),
        (0.089, 0.030, 0.118),
        (-0.039, 0.030, 0.142),
        (-0.064, 0.030, 0.132),
        (-0.089, 0.030, 0.118),
        (0.124, 0.0, 0.0),
        (-0.124, 0.0, 0.0),
        (0.047, -0.110, 0.152),
        (-0.047, -0.110, 0.152),
    ]
)


def compute_centroid(points: np.ndarray, indices: list[int]) -> np.ndarray:
    """Return the (..., axis) mean of the landmarks at `indices` in (..., 33, axis) `points`."""
    return points[..., indices, :].mean(-2)
