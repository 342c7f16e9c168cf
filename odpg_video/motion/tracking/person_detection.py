"""Detection of a person's landmarks, pose and mask in a still image."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from odpg_video.errors import UnexpectedContentError
from odpg_video.media.images import NamedImage
from odpg_video.motion.cleanup.depth_estimation import estimate_segment_lengths
from odpg_video.motion.cleanup.gap_filling import is_in_frame
from odpg_video.motion.cleanup.pipeline import clean_shot, update_landmark_depths
from odpg_video.motion.skeleton import landmarks as lm
from odpg_video.motion.skeleton.inverse_kinematics import solve_pose
from odpg_video.motion.skeleton.kinematic_tree import Segment, compute_segments
from odpg_video.motion.skeleton.pose import Bone, Pose
from odpg_video.motion.skeleton.vector_math import compute_norm
from odpg_video.motion.tracking.association import count_candidates, select_most_prominent_person
from odpg_video.motion.tracking.blazepose import BlazePose
from odpg_video.motion.tracking.multi_person_detection import detect_people, isolate_person
from odpg_video.utils.cache import load_or_compute

MAX_TRACKING_SIDE_PIXELS = 1280  # larger images are downscaled; the landmark network's input is 256 pixels
MIN_ANKLE_VISIBILITY = 0.3  # of the more visible ankle, for `is_full_body`
MIN_BACK_VIEW_FORWARD_Z = 0.3  # of the chest's forward axis: -1 in a front view, 0 in profile and 1 in a back view
MIN_LIMB_LENGTH_FRACTION = 0.95  # of a limb segment's estimated length


@dataclass(frozen=True)
class PersonDetection:
    """A complete skeleton, including any landmarks outside the image."""

    landmarks: np.ndarray  # (33, 3) in BlazePose order, in image pixels
    visibility: np.ndarray  # (33,) 0 to 1; 0 outside the image
    pose: Pose
    size: tuple[int, int]  # the image's width and height
    is_full_body: bool  # the image contains both the head and the ankles
    mask: np.ndarray  # (H, W) float32, BlazePose's coarse segmentation of the person
    person_count: int = 1  # people from whom this one was selected

    @property
    def torso_length(self) -> float:
        """The distance in pixels from the hip center to the shoulder center."""
        return float(compute_norm(compute_segments(self.landmarks)[Segment.SPINE]))

    @property
    def is_back_view(self) -> bool:
        return bool(self.pose.rotations[Bone.CHEST, 2, 2] > MIN_BACK_VIEW_FORWARD_Z)


class DetectedPerson(NamedTuple):
    image: NamedImage  # (H, W, 3) RGB
    detection: PersonDetection

    @classmethod
    def from_image(cls, image: NamedImage) -> DetectedPerson:
        """Detect the person in `image`, or load the detection from the cache."""
        detect = partial(detect_person, image.pixels, image.name)
        return cls(image, load_or_compute(PersonDetection, [image.pixels], detect, is_cacheable=image.is_cacheable))


def detect_person(image: np.ndarray, source_name: str) -> PersonDetection:
    """Detect the most prominent person in an (H, W, 3) RGB `image`, or raise an InputError that names `source_name`."""
    size = image.shape[1], image.shape[0]
    scale = min(1.0, MAX_TRACKING_SIDE_PIXELS / max(size))
    scaled_image = cv2.resize(image, [max(1, round(side * scale)) for side in size], interpolation=cv2.INTER_AREA)
    blazepose = BlazePose()
    raw_landmarks = blazepose.detect_landmarks(scaled_image)
    people = detect_people(scaled_image, BlazePose(), first_detection=raw_landmarks)
    selected = people[select_most_prominent_person(people, scaled_image.shape[1::-1])] if people else raw_landmarks
    if selected is not None and selected is not raw_landmarks:
        blazepose.detect_landmarks(isolate_person(scaled_image, selected))
        raw_landmarks = blazepose.track_landmarks(scaled_image)
    if raw_landmarks is None:
        raise UnexpectedContentError(
            f"{source_name}: no person found; use a clear image that shows a person's head and torso"
        )
    mask = cv2.resize(blazepose.predict_mask(scaled_image), size)
    raw_landmarks[:, :3] /= scale
    return replace(
        build_person_detection(raw_landmarks, size, mask), person_count=count_candidates(people or [raw_landmarks])
    )


def build_person_detection(raw_landmarks: np.ndarray, size: tuple[int, int], mask: np.ndarray) -> PersonDetection:
    """Clean BlazePose's (33, 4) `raw_landmarks` as a one-frame shot, and solve their pose."""
    static_mask = np.zeros((1, lm.LANDMARK_COUNT), bool)
    points, torso_lengths = clean_shot(raw_landmarks[None, :, :3], static_mask, np.zeros(1), size)
    landmarks = _restore_limb_lengths(points, torso_lengths[0])[0]
    in_frame_mask = is_in_frame(raw_landmarks, size)
    is_full_body = bool(
        in_frame_mask[[lm.NOSE, *lm.ANKLES]].all() and raw_landmarks[lm.ANKLES, 3].max() > MIN_ANKLE_VISIBILITY
    )
    visibility = raw_landmarks[:, 3] * in_frame_mask
    return PersonDetection(landmarks, visibility, solve_pose(landmarks), size, is_full_body, mask)


def _restore_limb_lengths(points: np.ndarray, torso_length: float) -> np.ndarray:
    """Return (1, 33, 3) `points` with enough depth added to each foreshortened limb to restore its length.

    This applies even where the sign of the depth is ambiguous, because the landmarks set the avatar's proportions.
    """
    segments = compute_segments(points)
    lengths = torso_length * estimate_segment_lengths(segments / torso_length, np.ones(segments.shape[:2], bool))
    for segment in (Segment.UPPER_ARM, Segment.FOREARM, Segment.HAND, Segment.THIGH, Segment.SHIN, Segment.FOOT):
        vectors = segments[0, segment.indices]  # a view of the left and right segments
        min_length = MIN_LIMB_LENGTH_FRACTION * lengths[segment]
        min_depths = np.sqrt(np.maximum(min_length**2 - compute_norm(vectors[:, :2]) ** 2, 0))
        vectors[:, 2] = np.copysign(np.maximum(np.abs(vectors[:, 2]), min_depths), vectors[:, 2])
    return update_landmark_depths(points, segments)
