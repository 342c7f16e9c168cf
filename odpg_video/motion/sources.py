"""Loading of a `Track` from the MOTION argument: a built-in name, OpenPose JSON, a clip or an image."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Literal

import numpy as np

from odpg_video.errors import InputError, UnexpectedContentError
from odpg_video.media.clips import Clip, open_clip
from odpg_video.media.file_hashing import compute_file_digest
from odpg_video.media.frame import Frame
from odpg_video.media.images import ImageInput, describe_source
from odpg_video.media.time_range import TimeRange
from odpg_video.motion.cleanup.pipeline import clean_track, has_shoulders
from odpg_video.motion.formats.track_conversion import read_poses
from odpg_video.motion.procedural.keyframes import BuiltIn, parse_built_in_motion
from odpg_video.motion.procedural.procedural_track import build_procedural_track
from odpg_video.motion.skeleton import landmarks as lm
from odpg_video.motion.skeleton.track import RawTrack, Track
from odpg_video.motion.tracking.association import Point
from odpg_video.motion.tracking.blazepose import BlazePose
from odpg_video.motion.tracking.clip_tracker import BlazePoseTracker
from odpg_video.motion.tracking.frame_differences import FrameChangeDetector
from odpg_video.motion.tracking.landmark_flow import LandmarkFlowEstimator, fuse_landmarks_with_flow
from odpg_video.motion.tracking.openpose import OpenPoseTracker
from odpg_video.motion.tracking.person_detection import MAX_TRACKING_SIDE_PIXELS
from odpg_video.utils.cache import load_or_compute
from odpg_video.utils.concurrency import prefetch_items
from odpg_video.utils.progress import NotifyCallback, ProgressCallback, ignore_message

PersonTracker = OpenPoseTracker | BlazePoseTracker
TrackerName = Literal["mediapipe", "openpose"]

PROBE_FRAME_COUNT = 16  # frames searched for a person when the first frame has none
# A short clip has few frames to average the tracker's noise over, so it gets up to this many predictions in total.
ENSEMBLE_PREDICTION_COUNT = 96
MIN_SEEK_DURATION_SECONDS = 90  # in a longer clip, seeking to each probe frame is faster than decoding sequentially
# File size per tracked frame. Above this, hashing the file costs too much of the time that the cache saves.
MAX_HASHED_BYTES_PER_FRAME = 2_000_000


@dataclass(frozen=True)
class MotionSource:
    """A validated motion source: it is readable and contains a person."""

    clip: Clip | None
    load_track: Callable[[ProgressCallback | None], Track]  # slow for a clip, because it runs the tracker


def open_motion(
    source: ImageInput,
    *,
    start: float | None = None,
    end: float | None = None,
    fps: Fraction | None = None,
    dancer: Point | None = None,
    tracker: TrackerName = "mediapipe",
    notify: NotifyCallback = ignore_message,
) -> MotionSource:
    """Open and validate a built-in name, a video, an animation, an image, or a file or directory of OpenPose JSON.

    `dancer` is a point on the person to track, in pixels of the first frame.
    """
    if built_in_motion := parse_built_in_motion(source):
        procedural_track = build_procedural_track(built_in_motion, TimeRange(start, end, fps))
        return MotionSource(None, lambda _: procedural_track)
    if isinstance(source, str | os.PathLike) and is_pose_json_path(Path(source)):
        track = read_poses(Path(source), TimeRange(start, end, fps), dancer)
        return MotionSource(None, lambda _: track)
    if isinstance(source, str | os.PathLike) and not Path(source).suffix and not Path(source).exists():
        raise InputError(f"{source}: no such file; check the name, or give one of {', '.join(BuiltIn)}")
    clip = open_clip(source, start, end, fps)
    source_name = describe_source(source)
    create_tracker = partial(_create_tracker, tracker, source_name, clip, dancer, notify)

    def has_person() -> bool:
        first_image = next(clip.decode_frames(MAX_TRACKING_SIDE_PIXELS)).image
        person_tracker = create_tracker()
        if person_tracker.track_frame(first_image, 0.0, False) is not None:
            return True
        return any(person_tracker.has_person(frame.image) for frame in _sample_probe_frames(source, start, end))

    def compute_cached[Value](value_type: type[Value], compute: Callable[[], Value]) -> Value:
        cache_key = [digest, start, end, fps, dancer, tracker]
        return load_or_compute(value_type, cache_key, compute, is_cacheable=bool(digest))

    def load_track(progress: ProgressCallback | None) -> Track:
        return compute_cached(Track, partial(_extract_track, clip, source_name, create_tracker, progress))

    digest = _compute_source_digest(source, clip)
    if not compute_cached(bool, has_person):
        raise _create_no_person_error(source_name)
    return MotionSource(clip, load_track)


def _compute_source_digest(source: ImageInput, clip: Clip) -> str | None:
    """Return the digest of the file `source`, or None if `source` is in memory or too large to be worth hashing."""
    if (
        isinstance(source, str | os.PathLike)
        and Path(source).stat().st_size < MAX_HASHED_BYTES_PER_FRAME * clip.estimated_frame_count
    ):
        return compute_file_digest(Path(source))
    return None


def is_pose_json_path(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() == ".json"


def _create_tracker(
    tracker_name: TrackerName,
    source_name: str,
    clip: Clip,
    selection_point: Point | None,
    notify: NotifyCallback,
) -> PersonTracker:
    if tracker_name == "openpose":
        return OpenPoseTracker(source_name, clip.size, selection_point, notify)
    # A still image is tracked as a person image is, so that a person's own photo gives the same pose.
    is_video = clip.estimated_frame_count > 1
    ensemble_size = max(ENSEMBLE_PREDICTION_COUNT // clip.estimated_frame_count, 1) if is_video else 1
    return BlazePoseTracker(BlazePose(is_video, ensemble_size), source_name, clip.size, selection_point)


def _extract_track(
    clip: Clip, source_name: str, create_tracker: Callable[[], PersonTracker], progress: ProgressCallback | None
) -> Track:
    """Track the dancer through `clip`, and clean the result."""
    tracker = create_tracker()
    raw_track = track_clip(clip, tracker, progress)
    if not has_shoulders(raw_track.points).any():
        raise _create_no_person_error(source_name)
    return replace(clean_track(raw_track), person_count=tracker.person_count)


def track_clip(clip: Clip, tracker: PersonTracker, progress: ProgressCallback | None = None) -> RawTrack:
    """Return the dancer's raw landmarks in every frame of `clip`, in pixels of `clip.size`."""
    change_detector = FrameChangeDetector()
    flow_estimator = LandmarkFlowEstimator()
    times, durations, cuts, frame_points, static_masks, flows = [], [], [], [], [], []
    frames_with_changes = prefetch_items(
        (frame, change_detector.detect_change(frame.image)) for frame in clip.decode_frames(MAX_TRACKING_SIDE_PIXELS)
    )
    for index, (frame, change) in enumerate(frames_with_changes):
        landmarks = tracker.track_frame(frame.image, float(frame.time), change.is_cut)
        points = np.full((lm.LANDMARK_COUNT, 3), np.nan) if landmarks is None else landmarks[:, :3]
        static_masks.append(change.is_static_at(np.nan_to_num(points[:, :2])) & np.isfinite(points[:, 0]))
        frame_scale = max(clip.size) / max(frame.image.shape[:2])
        frame_points.append((points * frame_scale).astype(np.float32))
        flow = flow_estimator.estimate_flow(frame.image, landmarks, change.is_cut)
        flows.append(flow._replace(displacements=flow.displacements * frame_scale))
        times.append(frame.time)
        durations.append(frame.duration)
        cuts.append(change.is_cut)
        if progress:
            progress("Tracking", index + 1, max(index + 1, clip.estimated_frame_count))
    fused_points = fuse_landmarks_with_flow(np.array(frame_points), flows)
    return RawTrack(tuple(times), tuple(durations), tuple(cuts), clip.size, fused_points, np.array(static_masks))


def _sample_probe_frames(source: ImageInput, start: float | None, end: float | None) -> Iterator[Frame]:
    """Yield about `PROBE_FRAME_COUNT` evenly spaced frames of `source` between `start` and `end`."""
    duration_seconds = open_clip(source, start, end, Fraction(1)).estimated_frame_count
    if duration_seconds > MIN_SEEK_DURATION_SECONDS:
        for time in (start or 0) + (np.arange(PROBE_FRAME_COUNT) + 0.5) * duration_seconds // PROBE_FRAME_COUNT:
            yield next(open_clip(source, float(time), float(time) + 1).decode_frames(MAX_TRACKING_SIDE_PIXELS))
    else:
        clip = open_clip(source, start, end, Fraction(max(1, PROBE_FRAME_COUNT // duration_seconds)))
        stride = max(1, duration_seconds // PROBE_FRAME_COUNT)
        yield from islice(clip.decode_frames(MAX_TRACKING_SIDE_PIXELS), 0, None, stride)


def _create_no_person_error(source_name: str) -> InputError:
    return UnexpectedContentError(
        f"{source_name}: no person found; use a clip or image that shows a person's head and torso clearly"
    )
