"""Tracking of one dancer through a multi-person clip with BlazePose, a single-person estimator."""

from dataclasses import dataclass

import numpy as np

from odpg_video.motion.skeleton import landmarks as lm
from odpg_video.motion.skeleton.vector_math import compute_norm
from odpg_video.motion.tracking.association import (
    Point,
    compute_mean_joint_distance,
    count_candidates,
    estimate_torso_length,
    is_within_gate,
    select_most_prominent_person,
    select_person_at_point,
)
from odpg_video.motion.tracking.blazepose import BlazePose
from odpg_video.motion.tracking.multi_person_detection import MAX_PERSON_COUNT, detect_people, isolate_person

# Re-identification. One search costs as much as tracking ten frames, so searches back off while the dancer is lost.
SEARCH_INTERVAL_RANGE_SECONDS = (0.12, 1.0)
SEARCH_BACKOFF_DIVISOR = 3  # the interval is the time since the last detection divided by this
POST_CUT_SIZE_COST_WEIGHT = -3  # per unit of log(torso length): after a cut, larger people are preferred
MAX_REINITIALIZATION_DRIFT_TORSOS = 0.5

# The appearance model. It updates slowly, so that it adapts to lighting but not to a person passing in front.
APPEARANCE_TOLERANCE_LEVELS = 15.0  # RGB distance, with 255 levels per channel
APPEARANCE_UPDATE_RATE_PER_SECOND = 0.3
MAX_APPEARANCE_UPDATE_WEIGHT = 0.05
_SAMPLES_PER_THIGH = 10
# (20, 4) bilinear weights of the shoulders and hips, for a grid of sample points on the torso.
_TORSO_SAMPLE_WEIGHTS = np.array(
    [
        (u * v, (1 - u) * v, u * (1 - v), (1 - u) * (1 - v))
        for u in (0.2, 0.4, 0.6, 0.8)
        for v in (0.3, 0.45, 0.6, 0.75, 0.9)
    ]
)


def _compute_appearance(image: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    """Return the (2, 3) mean RGB colors of the torso and of the thighs."""
    thigh_points = np.concatenate(
        [np.linspace(landmarks[hip, :2], landmarks[hip + 2, :2], _SAMPLES_PER_THIGH) for hip in lm.HIPS]
    )
    sample_points = np.stack([_TORSO_SAMPLE_WEIGHTS @ landmarks[lm.TORSO, :2], thigh_points])
    x, y = np.moveaxis(sample_points.clip(0, np.subtract(image.shape[1::-1], 1)).astype(int), -1, 0)
    return image[y, x].mean(1)


@dataclass
class _DancerState:
    """The dancer's latest detection."""

    landmarks: np.ndarray  # (33, 4)
    appearance: np.ndarray  # (2, 3) moving average of `_compute_appearance`
    time: float  # seconds


class BlazePoseTracker:
    """Tracks the dancer with BlazePose, and re-identifies them after a cut, a lost track or an identity switch.

    `selection_point` is a point on the dancer in the first frame, in pixels of `frame_size`. The images passed to the
    methods may be downscaled from `frame_size`.
    """

    def __init__(
        self, blazepose: BlazePose, source_name: str, frame_size: tuple[int, int], selection_point: Point | None
    ) -> None:
        self._blazepose = blazepose
        self._source_name = source_name
        self._frame_size = frame_size
        self._selection_point = selection_point
        self._dancer: _DancerState | None = None
        self._distractor_appearances: list[np.ndarray] = []  # of the other people, most recent first
        self._last_search_time = -np.inf
        self.person_count = 1  # candidates in the frame in which the dancer was first selected

    def has_person(self, image: np.ndarray) -> bool:
        return bool(detect_people(image, self._blazepose))

    def track_frame(self, image: np.ndarray, time: float, is_cut: bool) -> np.ndarray | None:
        """Return the dancer's (33, 4) landmarks in pixels of `image`, the next frame, or None if not found."""
        seconds_since_detection = time - (self._dancer.time if self._dancer else 0)
        search_interval = np.clip(seconds_since_detection / SEARCH_BACKOFF_DIVISOR, *SEARCH_INTERVAL_RANGE_SECONDS)
        is_search_due = is_cut or time - self._last_search_time >= search_interval
        if self._dancer is None or is_cut:
            should_search = is_search_due or self._blazepose.track_landmarks(image) is not None
            landmarks = self._find_dancer(image, time, is_cut) if should_search else None
        else:
            landmarks = self._blazepose.track_landmarks(image)
            if landmarks is None or not self._is_dancer(image, landmarks, time):
                landmarks = self._find_dancer(image, time, is_cut) if is_search_due else None
        if landmarks is not None:
            appearance = _compute_appearance(image, landmarks)
            update_weight = (
                1.0
                if self._dancer is None or is_cut
                else min(APPEARANCE_UPDATE_RATE_PER_SECOND * (time - self._dancer.time), MAX_APPEARANCE_UPDATE_WEIGHT)
            )
            previous_appearance = self._dancer.appearance if self._dancer else appearance
            updated_appearance = previous_appearance + update_weight * (appearance - previous_appearance)
            self._dancer = _DancerState(landmarks, updated_appearance, time)
        return landmarks

    def _is_dancer(self, image: np.ndarray, landmarks: np.ndarray, time: float) -> bool:
        """Return whether `landmarks` match the dancer in both position and appearance."""
        assert self._dancer
        is_in_gate = is_within_gate(landmarks, self._dancer.landmarks, time - self._dancer.time)
        return is_in_gate and not self._is_distractor(image, landmarks)

    def _is_distractor(self, image: np.ndarray, landmarks: np.ndarray) -> bool:
        """Return whether the appearance at `landmarks` is clearly closer to another person's than to the dancer's."""
        assert self._dancer
        appearance = _compute_appearance(image, landmarks)
        dancer_distance = compute_norm(appearance - self._dancer.appearance).mean()
        return any(
            compute_norm(appearance - distractor_appearance).mean() + APPEARANCE_TOLERANCE_LEVELS < dancer_distance
            for distractor_appearance in self._distractor_appearances
        )

    def _find_dancer(self, image: np.ndarray, time: float, is_cut: bool) -> np.ndarray | None:
        """Detect all people, select the dancer, and reinitialize BlazePose's ROI on them; return their landmarks."""
        self._last_search_time = time
        point = self._selection_point
        self._selection_point = None  # It applies only to the first frame.
        frame_scale = self._frame_size[0] / image.shape[1]
        detections = detect_people(image, self._blazepose, point and (point[0] / frame_scale, point[1] / frame_scale))
        if point:
            dancer_index: int | None = select_person_at_point(
                [landmarks * frame_scale for landmarks in detections], point, self._frame_size, self._source_name
            )
        else:
            dancer_index = self._select_dancer_index(image, detections, time, is_cut)
        if dancer_index is None:
            return None
        if self._dancer is None:
            self.person_count = count_candidates(detections)
        dancer_landmarks = detections.pop(dancer_index)
        new_appearances = [_compute_appearance(image, landmarks) for landmarks in detections]
        self._distractor_appearances = (new_appearances + self._distractor_appearances)[:MAX_PERSON_COUNT]

        isolated_image = isolate_person(image, dancer_landmarks) if detections else image
        if self._blazepose.detect_landmarks(isolated_image) is None:
            return dancer_landmarks
        tracked_landmarks = self._blazepose.track_landmarks(image)
        max_drift = MAX_REINITIALIZATION_DRIFT_TORSOS * estimate_torso_length(dancer_landmarks)
        if tracked_landmarks is None or compute_mean_joint_distance(tracked_landmarks, dancer_landmarks) > max_drift:
            return dancer_landmarks
        return tracked_landmarks

    def _select_dancer_index(
        self, image: np.ndarray, detections: list[np.ndarray], time: float, is_cut: bool
    ) -> int | None:
        """Return the index of the detection with the lowest cost or, before the first match, the most prominent one."""
        dancer = self._dancer
        if dancer is None:
            return select_most_prominent_person(detections, (image.shape[1], image.shape[0])) if detections else None
        costs = {}
        for index, landmarks in enumerate(detections):
            if not self._is_distractor(image, landmarks):
                torso_length = estimate_torso_length(landmarks)
                if is_cut:
                    geometry_cost = POST_CUT_SIZE_COST_WEIGHT * np.log(torso_length)
                else:
                    joint_distance = compute_mean_joint_distance(landmarks, dancer.landmarks)
                    geometry_cost = joint_distance / torso_length / (1 + time - dancer.time)
                appearance_distance = compute_norm(_compute_appearance(image, landmarks) - dancer.appearance).mean()
                costs[index] = geometry_cost + appearance_distance / (2 * APPEARANCE_TOLERANCE_LEVELS)
        return min(costs, key=costs.__getitem__, default=None)
