"""Conversion between `Track` and OpenPose JSON."""

import json
import os
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise
from pathlib import Path

import numpy as np

from odpg_video.errors import InputError
from odpg_video.media.output_files import write_atomically
from odpg_video.media.time_range import TimedItem, TimeRange
from odpg_video.motion.cleanup.gap_filling import is_in_frame
from odpg_video.motion.cleanup.pipeline import clean_track
from odpg_video.motion.formats.openpose_json import FORMAT_VERSION, OpenPoseFrame, read_openpose_frames
from odpg_video.motion.skeleton import landmarks as lm
from odpg_video.motion.skeleton.coco_keypoints import (
    COCO_18_LANDMARKS,
    compute_coco_keypoints,
    convert_keypoints_to_landmarks,
)
from odpg_video.motion.skeleton.inverse_kinematics import solve_poses
from odpg_video.motion.skeleton.track import RawTrack, Track
from odpg_video.motion.tracking.association import MultiPersonTracker, Point

OPENPOSE_VERSION = 1.3
DEFAULT_FPS = Fraction(30)
MAX_FPS_DENOMINATOR = 1001  # of NTSC rates such as 30000/1001
MIN_WRITTEN_CONFIDENCE = 0.5  # a keypoint with a lower confidence is written as missing
# Coordinates are normalized to the canvas, not in pixels, if this quantile of their magnitudes is below the maximum.
NORMALIZED_COORDINATE_QUANTILE = 0.95
MAX_NORMALIZED_COORDINATE = 2.0
MIN_IN_FRAME_FRACTION = 0.5  # of all keypoints
EDIT_TOLERANCE_PIXELS = 0.75  # larger than the error of rounding to whole pixels
COCO_LIMB_KEYPOINTS = slice(2, 14)  # from the shoulders to the ankles


def write_poses(path: str | os.PathLike, track: Track, overwrite: bool = False) -> None:
    """Write `track` as a list of COCO-18 frames, one per line, each with its lossless data under the "odpg" key."""
    with write_atomically(path, overwrite) as temporary_path, temporary_path.open("w") as file:
        for index, pose in enumerate(solve_poses(track.points)):
            keypoints = compute_coco_keypoints(pose)
            keypoints[~is_in_frame(keypoints, track.size) | (keypoints[:, 2] < MIN_WRITTEN_CONFIDENCE)] = 0
            extension = {
                "format": FORMAT_VERSION,
                "time": str(track.times[index]),
                "duration": str(track.durations[index]),
                "cut": track.cuts[index],
                "torso": track.torso_lengths[index],
                "landmarks": track.points[index].ravel().tolist(),
                "seen": "".join(str(int(is_visible)) for is_visible in track.visible_mask[index]),
            }
            frame = {
                "version": OPENPOSE_VERSION,
                "canvas_width": track.size[0],
                "canvas_height": track.size[1],
                "people": [{"pose_keypoints_2d": keypoints.round(3).ravel().tolist()}],
                "odpg": extension,
            }
            file.write((",\n" if index else "[\n") + json.dumps(frame, separators=(",", ":")))
        file.write("\n]\n")


def read_poses(path: Path, time_range: TimeRange, selection_point: Point | None = None) -> Track:
    """Return the track in a file or directory of OpenPose JSON.

    Unedited output of `write_poses` is restored exactly. For any other input, the person at `selection_point` (by
    default the most prominent one) is tracked through the keypoints, and the result is cleaned.
    """
    frames = read_openpose_frames(path)
    timed_indices = _compute_frame_timing(frames, time_range.fps, path)
    time_range.compute_duration(str(path), timed_indices[-1].time + timed_indices[-1].duration)  # validates the range
    indices, times, durations = zip(*time_range.select_items(timed_indices), strict=True)
    # Comparing shot indices preserves a cut even if a lower frame rate drops its frame.
    shot_indices = np.cumsum([bool(frame.odpg and frame.odpg.cut) for frame in frames])[list(indices)]
    cuts = (False, *(np.diff(shot_indices) > 0).tolist())
    size, frame_keypoints = _convert_keypoints_to_pixels(frames, path)

    extensions = [frame.odpg for frame in frames if frame.odpg and _is_unedited(frame)]
    if len(extensions) == len(frames) and frames[0].size:
        selected_extensions = [extensions[index] for index in indices]
        visible_mask = np.array([[flag == "1" for flag in extension.seen] for extension in selected_extensions])
        points = np.array([extension.landmarks for extension in selected_extensions])
        torso_lengths = np.array([extension.torso for extension in selected_extensions])
        return Track(times, durations, cuts, size, points, visible_mask, torso_lengths)

    tracker = MultiPersonTracker(str(path), size, selection_point)
    points = np.full((len(indices), lm.LANDMARK_COUNT, 3), np.nan, np.float32)
    for frame_points, index, time, is_cut in zip(points, indices, times, cuts, strict=True):
        detections = [convert_keypoints_to_landmarks(keypoints) for keypoints in frame_keypoints[index]]
        if (landmarks := tracker.track_dancer(detections, float(time), is_cut)) is not None:
            frame_points[:] = landmarks[:, :3]
    if not is_in_frame(points[:, lm.SHOULDERS], size).any():
        raise InputError(f"{path}: no person found; give poses in which a person's shoulders are in the frame")
    track = clean_track(RawTrack(times, durations, cuts, size, points, np.zeros(points.shape[:2], bool)))
    return replace(track, person_count=tracker.person_count)


def _compute_frame_timing(frames: list[OpenPoseFrame], fps: Fraction | None, path: Path) -> list[TimedItem[int]]:
    """Return each frame's index, time and duration. `fps` is the frame rate only if `frames` have no timing."""
    extensions = [frame.odpg for frame in frames if frame.odpg]
    if len(extensions) < len(frames):
        file_fps = 1 / extensions[0].duration if extensions and extensions[0].duration else frames[0].fps
        default_fps = DEFAULT_FPS if len(frames) > 1 else 1
        frame_rate = Fraction(file_fps or fps or default_fps).limit_denominator(MAX_FPS_DENOMINATOR)
        return [TimedItem(index, index / frame_rate, 1 / frame_rate) for index in range(len(frames))]
    times = [extension.time - extensions[0].time for extension in extensions]
    boundaries = [*times, times[-1] + extensions[-1].duration]
    timed_indices = [TimedItem(index, start, end - start) for index, (start, end) in enumerate(pairwise(boundaries))]
    if invalid_indices := [index for index, _, duration in timed_indices if duration <= 0]:
        raise InputError(
            f"{path}: time does not advance after frame {invalid_indices[0] + 1}; keep the frames in order"
        )
    return timed_indices


def _convert_keypoints_to_pixels(
    frames: list[OpenPoseFrame], path: Path
) -> tuple[tuple[int, int], list[list[np.ndarray]]]:
    """Return the frame size and, for each frame and person, the (keypoint, 3) keypoints in pixels."""
    frame_keypoints = [[np.asarray(person.keypoints) for person in frame.people] for frame in frames]
    all_keypoints = [keypoints for people in frame_keypoints for keypoints in people]
    positions = np.concatenate([np.empty((0, 3)), *all_keypoints])[:, :2]
    positions = positions[np.isfinite(positions[:, 0])]
    if not len(positions):
        raise InputError(f"{path}: no person found; give poses that contain a person")
    canvas_sizes = {frame.size for frame in frames if frame.size}
    if len(canvas_sizes) > 1:
        raise InputError(f"{path}: its frames have different canvas sizes; give the frames of one clip")
    if np.quantile(np.abs(positions), NORMALIZED_COORDINATE_QUANTILE) < MAX_NORMALIZED_COORDINATE:
        if not canvas_sizes:
            raise InputError(
                f"{path}: its positions are fractions of a frame of unknown size; "
                "add canvas_width and canvas_height, or export pixels"
            )
        (size,) = canvas_sizes
        positions = positions * size
        frame_keypoints = [[keypoints * (*size, 1) for keypoints in people] for people in frame_keypoints]
    else:
        # Without a canvas size, assume that the right and bottom margins equal the left and top margins.
        width, height = np.ceil(positions.max(0) + positions.min(0).clip(0)).clip(1).astype(int).tolist()
        size = canvas_sizes.pop() if canvas_sizes else (width, height)
    if is_in_frame(positions, size).mean() < MIN_IN_FRAME_FRACTION:
        raise InputError(
            f"{path}: most of its points lie outside the {size[0]}x{size[1]} frame; "
            "give pixels from the top left, and the matching canvas_width and canvas_height"
        )
    return size, frame_keypoints


def _is_unedited(frame: OpenPoseFrame) -> bool:
    """Return whether the limb keypoints of `frame` match its "odpg" landmarks. Edited keypoints take precedence."""
    if not frame.odpg or len(frame.people) != 1 or len(frame.people[0].keypoints) != len(COCO_18_LANDMARKS):
        return False
    limb_keypoints = np.asarray(frame.people[0].keypoints)[COCO_LIMB_KEYPOINTS, :2]
    limb_landmarks = np.asarray(frame.odpg.landmarks)[np.array(COCO_18_LANDMARKS[COCO_LIMB_KEYPOINTS])][:, :2]
    return not (np.abs(limb_keypoints - limb_landmarks) > EDIT_TOLERANCE_PIXELS).any()
