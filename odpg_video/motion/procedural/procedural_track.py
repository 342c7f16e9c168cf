"""Built-in motions as tracks, and their perspective projection for any segment lengths."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from odpg_video.media.time_range import TimeRange
from odpg_video.motion.procedural.body_synthesis import synthesize_landmarks
from odpg_video.motion.procedural.keyframes import BUILT_IN_KEYFRAMES, BuiltIn, MotionKeyframes
from odpg_video.motion.procedural.periodic_curves import sample_curve
from odpg_video.motion.skeleton import landmarks as lm
from odpg_video.motion.skeleton.kinematic_tree import CAMERA_HEIGHT_TORSOS, DEFAULT_LENGTHS_TORSOS
from odpg_video.motion.skeleton.track import Track

DEFAULT_FPS = Fraction(25)  # exactly representable in GIF's centisecond delays
CAMERA_DISTANCE_TORSOS = 14.0
# Layout of the track's own points, which are used when there is no person image.
CANVAS_SIZE_PIXELS = (576, 768)
TORSO_LENGTH_PIXELS = 185
GROUND_Y_PIXELS = 710


@dataclass(frozen=True)
class ProceduralTrack(Track):
    """A built-in motion, with `points` for the default segment lengths.

    Retargeting synthesizes the motion again from `keyframes` for each person, which prevents foot sliding.
    """

    keyframes: MotionKeyframes
    start_seconds: float  # keyframe time of the first frame
    seconds_per_frame: float  # keyframe time between frames
    is_looping: bool  # the duration is a multiple of the period


def build_procedural_track(motion: BuiltIn, time_range: TimeRange) -> ProceduralTrack:
    """Return the track of `motion` over `time_range`, or over one loop if `time_range` has no end."""
    keyframes = BUILT_IN_KEYFRAMES[motion]
    fps = time_range.fps or DEFAULT_FPS
    period = Fraction(keyframes.period_seconds)
    duration = time_range.compute_duration(motion, time_range.exact_end or time_range.exact_start + period)
    frame_count = max(round(duration * fps), 1)
    start_seconds = keyframes.start_seconds + float(time_range.exact_start % period)
    # The speed is adjusted slightly, so that `duration` is an integer number of frames at any `fps`.
    seconds_per_frame = float(duration / frame_count)
    keyframe_times = start_seconds + seconds_per_frame * np.arange(frame_count)
    points, scales, _ = project_procedural_motion(keyframes, keyframe_times, DEFAULT_LENGTHS_TORSOS, 1.0)
    points = TORSO_LENGTH_PIXELS * points + (CANVAS_SIZE_PIXELS[0] / 2, GROUND_Y_PIXELS, 0)
    return ProceduralTrack(
        times=tuple(index / fps for index in range(frame_count)),
        durations=(1 / fps,) * frame_count,
        cuts=(False,) * frame_count,
        size=CANVAS_SIZE_PIXELS,
        points=points,
        visible_mask=np.ones(points.shape[:2], bool),
        torso_lengths=TORSO_LENGTH_PIXELS * scales,
        keyframes=keyframes,
        start_seconds=start_seconds,
        seconds_per_frame=seconds_per_frame,
        is_looping=duration % period == 0,
    )


def project_procedural_motion(
    keyframes: MotionKeyframes, keyframe_times: np.ndarray, lengths: np.ndarray, face_scale: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the projected landmarks (frame, 33, 3), body scales (frame,) and ground y (frame,) at `keyframe_times`.

    Coordinates are in torsos from the origin of the footsteps; z is relative to the hip center.
    """
    points = sample_curve(synthesize_landmarks(keyframes, lengths, face_scale), keyframe_times)
    hip_depths = lm.compute_centroid(points, lm.HIPS)[:, 2]
    body_scales, point_scales = (
        CAMERA_DISTANCE_TORSOS / (CAMERA_DISTANCE_TORSOS + z) for z in (hip_depths, points[..., 2:])
    )
    camera_xy = np.array([0, -CAMERA_HEIGHT_TORSOS])
    projected_xy = camera_xy + (points[..., :2] - camera_xy) * point_scales
    relative_depths = (points[..., 2] - hip_depths[:, None]) * body_scales[:, None]
    return np.dstack([projected_xy, relative_depths]), body_scales, (body_scales - 1) * CAMERA_HEIGHT_TORSOS
