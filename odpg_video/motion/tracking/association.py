"""Selection of the dancer among several detections, and association of detections across frames.

A detection is one person's (33, 4) landmarks: x, y and z in pixels and visibility, NaN where unknown.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy  # imports its submodules lazily

from odpg_video.errors import InputError
from odpg_video.motion.cleanup.outlier_correction import estimate_torso_length_2d
from odpg_video.motion.skeleton import landmarks as lm
from odpg_video.motion.skeleton.kinematic_tree import SEGMENT_START_MATRIX, compute_segments
from odpg_video.motion.skeleton.vector_math import EPSILON, compute_norm, dot

Point = tuple[float, float]

MAX_SELECTION_DISTANCE_TORSOS = 1.0  # from the `--dancer` point to the nearest skeleton segment
OFF_CENTER_PENALTY = 0.5  # relative loss of prominence per frame width of distance from the center
MIN_CANDIDATE_SIZE_FRACTION = 0.6  # of the largest detection's torso length
GATE_RADIUS_TORSOS = 0.7
GATE_SPEED_TORSOS_PER_SECOND = 3.0  # the growth rate of the gate's radius
MIN_TORSO_PIXELS = 1.0
MAX_PERSON_COUNT = 12
MAX_TRACKLET_AGE_SECONDS = 1.0  # the dancer's tracklet never expires, but is extrapolated only this long
VELOCITY_TIME_CONSTANT_SECONDS = 0.2
TRACKLET_AGE_COST_PER_SECOND = 0.2
_UNMATCHED_COST = 1e3


def estimate_torso_length(landmarks: np.ndarray) -> float:
    """Return the torso length of one detection in pixels, robust to foreshortening."""
    return estimate_torso_length_2d(landmarks[None])


def compute_shoulder_center(landmarks: np.ndarray) -> np.ndarray:
    return lm.compute_centroid(landmarks, lm.SHOULDERS)[:2]


def select_most_prominent_person(detections: Sequence[np.ndarray], frame_size: Sequence[int]) -> int:
    """Return the index of the largest detection, weighted by horizontal centrality and joint visibility."""

    def compute_prominence(landmarks: np.ndarray) -> float:
        center_offset = abs(compute_shoulder_center(landmarks)[0] / frame_size[0] - 0.5)
        mean_visibility = np.nan_to_num(landmarks[lm.JOINTS, 3]).mean()
        return estimate_torso_length(landmarks) * (1 - OFF_CENTER_PENALTY * center_offset) * (1 + mean_visibility)

    return int(np.argmax([compute_prominence(landmarks) for landmarks in detections]))


def count_candidates(detections: Sequence[np.ndarray]) -> int:
    """Return the number of `detections` that a user could mean, which excludes small figures in the background."""
    torso_lengths = np.array([estimate_torso_length(landmarks) for landmarks in detections])
    return int((torso_lengths >= MIN_CANDIDATE_SIZE_FRACTION * torso_lengths.max()).sum())


def compute_distance_to_point(landmarks: np.ndarray, point: Point) -> float:
    """Return the distance from `point` to the nearest skeleton segment of `landmarks`, in torso lengths."""
    segments = compute_segments(landmarks[:, :2])
    offsets = point - SEGMENT_START_MATRIX @ np.nan_to_num(landmarks[:, :2])
    t = np.clip(dot(offsets, segments) / (dot(segments, segments) + EPSILON), 0, 1)
    return float(np.nanmin(compute_norm(offsets - t[:, None] * segments))) / estimate_torso_length(landmarks)


def select_person_at_point(
    detections: Sequence[np.ndarray], point: Point, frame_size: tuple[int, int], source_name: str
) -> int:
    """Return the index of the detection nearest to `point`, or raise an InputError if all are too distant."""
    distances = [compute_distance_to_point(landmarks, point) for landmarks in detections]
    if min(distances, default=np.inf) > MAX_SELECTION_DISTANCE_TORSOS:
        positions = "; ".join("{:.0f},{:.0f}".format(*compute_shoulder_center(landmarks)) for landmarks in detections)
        raise InputError(
            f"{source_name}: nobody is at --dancer {point[0]:g},{point[1]:g} in the first frame, which is "
            f"{frame_size[0]}x{frame_size[1]}; give a point on a person, in pixels from the top left "
            f"(found: {positions or 'none'})"
        )
    return int(np.argmin(distances))


def compute_mean_joint_distance(landmarks: np.ndarray, other_landmarks: np.ndarray) -> float:
    """Return the mean 2D distance in pixels between corresponding joints, ignoring NaN."""
    return float(np.nanmean(compute_norm(landmarks[lm.JOINTS, :2] - other_landmarks[lm.JOINTS, :2])))


def is_within_gate(landmarks: np.ndarray, previous_landmarks: np.ndarray, elapsed_seconds: float) -> bool:
    """Return whether a person could move from `previous_landmarks` to `landmarks` in `elapsed_seconds`."""
    distance = compute_norm(compute_shoulder_center(landmarks) - compute_shoulder_center(previous_landmarks))
    radius_torsos = GATE_RADIUS_TORSOS + GATE_SPEED_TORSOS_PER_SECOND * elapsed_seconds
    return bool(distance < estimate_torso_length(previous_landmarks) * radius_torsos)


def is_valid_detection(landmarks: np.ndarray) -> bool:
    """Return whether `landmarks` have both shoulders and a size, the minimum from which a skeleton is completed."""
    has_shoulders = np.isfinite(compute_shoulder_center(landmarks)).all()
    return bool(has_shoulders and estimate_torso_length(landmarks) > MIN_TORSO_PIXELS)


@dataclass
class _Tracklet:
    """One person's latest detection, with a constant-velocity motion model."""

    landmarks: np.ndarray  # (33, 4)
    time: float  # seconds
    velocity: np.ndarray  # (2,) pixels per second

    def predict_positions(self, time: float) -> np.ndarray:
        """Return the (33, 2) landmark positions extrapolated to `time`."""
        return self.landmarks[:, :2] + self.velocity * min(time - self.time, MAX_TRACKLET_AGE_SECONDS)


class MultiPersonTracker:
    """Maintains identities across frames, for detectors that return all people in arbitrary order.

    `selection_point` is a point on the dancer in the first frame; by default the dancer is the most prominent person.
    """

    def __init__(self, source_name: str, frame_size: tuple[int, int], selection_point: Point | None) -> None:
        self._source_name = source_name
        self._frame_size = frame_size
        self._selection_point = selection_point
        self._tracklets: list[_Tracklet] = []  # index 0 is the dancer
        self.person_count = 1  # candidates in the frame in which the dancer was first selected

    def track_dancer(self, detections: Sequence[np.ndarray], time: float, is_cut: bool = False) -> np.ndarray | None:
        """Update the tracklets with the next frame's `detections`; return the dancer's detection, or None."""
        detections = sorted(filter(is_valid_detection, detections), key=estimate_torso_length, reverse=True)
        detections = detections[:MAX_PERSON_COUNT]
        point = self._selection_point
        self._selection_point = None  # It applies only to the first frame.
        matches = {} if is_cut else self._match_tracklets(detections, time)
        if point or (detections and not matches):
            dancer_index = (
                select_person_at_point(detections, point, self._frame_size, self._source_name)
                if point
                else select_most_prominent_person(detections, self._frame_size)
            )
            if not self._tracklets:
                self.person_count = count_candidates(detections)
            self._tracklets = [_Tracklet(detections[dancer_index], time, np.zeros(2))]
            matches = {dancer_index: 0}
        for index, landmarks in enumerate(detections):
            if index not in matches:
                self._tracklets.append(_Tracklet(landmarks, time, np.zeros(2)))
            elif (elapsed_seconds := time - (tracklet := self._tracklets[matches[index]]).time) > 0:
                displacement = compute_shoulder_center(landmarks) - compute_shoulder_center(tracklet.landmarks)
                update_weight = min(elapsed_seconds / VELOCITY_TIME_CONSTANT_SECONDS, 1)
                tracklet.velocity += update_weight * (displacement / elapsed_seconds - tracklet.velocity)
                tracklet.landmarks = landmarks
                tracklet.time = time
        distractors = [tracklet for tracklet in self._tracklets[1:] if time - tracklet.time < MAX_TRACKLET_AGE_SECONDS]
        self._tracklets[1:] = distractors[: 2 * MAX_PERSON_COUNT]
        return next((detections[index] for index, tracklet_index in matches.items() if tracklet_index == 0), None)

    def _match_tracklets(self, detections: Sequence[np.ndarray], time: float) -> dict[int, int]:
        """Return the minimum-cost assignment of detection indices to tracklet indices, within each tracklet's gate."""
        costs = np.full((len(detections), len(self._tracklets)), _UNMATCHED_COST)
        for column, tracklet in enumerate(self._tracklets):
            elapsed_seconds = time - tracklet.time
            predicted_positions = tracklet.predict_positions(time)
            torso_length = estimate_torso_length(tracklet.landmarks)
            for row, landmarks in enumerate(detections):
                if is_within_gate(landmarks, tracklet.landmarks, elapsed_seconds):
                    distance_cost = compute_mean_joint_distance(landmarks, predicted_positions) / torso_length
                    age_cost = TRACKLET_AGE_COST_PER_SECOND * elapsed_seconds
                    costs[row, column] = min(distance_cost + age_cost, _UNMATCHED_COST / 2)
        assignment = zip(*scipy.optimize.linear_sum_assignment(costs), strict=True)
        return {row: column for row, column in assignment if costs[row, column] < _UNMATCHED_COST}
