"""Writing of frames to a video, an animation or a still image, selected by the file suffix."""

import io
import math
import os
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path

import numpy as np
from PIL import Image

from odpg_video.errors import OutputError
from odpg_video.media.audio import AudioSegment
from odpg_video.media.frame import Frame
from odpg_video.media.image_writer import encode_still_image
from odpg_video.media.output_files import (
    STILL_SUFFIXES,
    VIDEO_SUFFIXES,
    check_suffix,
    check_supports_alpha,
    write_atomically,
)
from odpg_video.media.synthetic_mark import add_synthetic_mark_to_webp
from odpg_video.media.time_range import TimedItem
from odpg_video.media.transparency import has_alpha
from odpg_video.media.video_encoding import encode_video
from odpg_video.media.webp_writer import write_webp

# Suffix -> (ticks per second, the shortest frame duration in ticks that browsers play as specified).
FIXED_TIMESCALES = {".webm": (1000, 1), ".webp": (1000, 11), ".gif": (100, 2)}
DEFAULT_TIMESCALE_HZ = 360_000  # exact for milliseconds, 90 kHz and all common frame rates, including 29.97
TIMESCALE_CAP_HZ = 3 * DEFAULT_TIMESCALE_HZ  # approximate; prevents overflow of the 32-bit time fields of MP4
THUMBNAIL_WEBP_QUALITY = 85


def write_frames(
    path: str | os.PathLike, frames: Iterable[Frame], audio: AudioSegment | None = None, overwrite: bool = False
) -> None:
    """Stream RGB or RGBA `frames`, all of the same even width and height, to `path`.

    A still image format consumes only the first frame. GIF and WebP ignore `audio`.
    """
    path = Path(path)
    check_suffix(path, VIDEO_SUFFIXES + STILL_SUFFIXES)
    suffix = path.suffix.lower()
    with write_atomically(path, overwrite) as temporary_path:
        frames = iter(frames)
        first_frame = next(frames, None)
        if first_frame is None:
            raise OutputError(f"{path}: there are no frames to write; choose a longer part of the clip")
        if has_alpha(first_frame.image):
            check_supports_alpha(path)
        if suffix in STILL_SUFFIXES:
            temporary_path.write_bytes(encode_still_image(first_frame.image, suffix))
            return
        timescale, min_duration_ticks = FIXED_TIMESCALES.get(suffix, (_choose_timescale(first_frame.duration), 1))
        timed_images = _quantize_timestamps(first_frame, frames, timescale, min_duration_ticks)
        if suffix == ".webp":
            write_webp(temporary_path, timed_images)
        else:
            encode_video(temporary_path, timed_images, timescale, 1 / first_frame.duration, audio)


def encode_poster(image: np.ndarray, max_side: int) -> bytes:
    """Encode a generated (H, W, 3 or 4) uint8 image as WebP, with no side above `max_side`, marked as synthetic."""
    return add_synthetic_mark_to_webp(encode_thumbnail(image, max_side))


def encode_thumbnail(image: np.ndarray, max_side: int) -> bytes:
    """Encode a real (H, W, 3 or 4) uint8 photo as WebP, with no side above `max_side` and no metadata."""
    pil_image = Image.fromarray(image)
    pil_image.thumbnail((max_side, max_side), Image.Resampling.LANCZOS)
    buffer = io.BytesIO()
    pil_image.save(buffer, "WEBP", quality=THUMBNAIL_WEBP_QUALITY)
    return buffer.getvalue()


def _choose_timescale(frame_duration: Fraction) -> int:
    """Return ticks per second that represent `frame_duration` exactly, also at an uncommon frame rate."""
    denominator = frame_duration.limit_denominator(DEFAULT_TIMESCALE_HZ).denominator
    capped_timescale = denominator * math.ceil(TIMESCALE_CAP_HZ / denominator)
    return min(math.lcm(DEFAULT_TIMESCALE_HZ, denominator), capped_timescale)


def _quantize_timestamps(
    first_frame: Frame, remaining_frames: Iterator[Frame], timescale: int, min_duration_ticks: int
) -> Iterator[TimedItem[np.ndarray]]:
    """Yield the images with times rounded to ticks. Durations are differences of times, so errors do not accumulate.

    A frame that starts less than `min_duration_ticks` after the last retained frame is dropped.
    """
    frame = first_frame
    image = first_frame.image
    tick = 0
    for frame in remaining_frames:
        next_tick = round((frame.time - first_frame.time) * timescale)
        if next_tick - tick >= min_duration_ticks:
            yield TimedItem(image, Fraction(tick, timescale), Fraction(next_tick - tick, timescale))
            image = frame.image
            tick = next_tick
    end_tick = round((frame.time + frame.duration - first_frame.time) * timescale)
    yield TimedItem(image, Fraction(tick, timescale), Fraction(max(end_tick - tick, min_duration_ticks), timescale))
