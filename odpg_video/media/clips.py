"""A common frame-stream interface for videos, animations and still images."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from odpg_video.media.animations import AnimationDecoder, is_animation
from odpg_video.media.audio import AudioSegment
from odpg_video.media.frame import Frame
from odpg_video.media.images import (
    ImageInput,
    composite_over_white,
    describe_source,
    fit_size,
    load_image,
    open_image,
    translate_decoding_errors,
)
from odpg_video.media.time_range import TimedItem, TimeRange
from odpg_video.media.video_decoding import VideoDecoder

STILL_DURATION_SECONDS = Fraction(1)


@dataclass(frozen=True)
class Clip:
    """A validated time range of a video, an animation or a still image, decoded on demand."""

    size: tuple[int, int]  # display width and height
    estimated_frame_count: int  # for progress reporting only
    audio: AudioSegment | None
    _decode_images: Callable[[int | None], Iterator[TimedItem[np.ndarray]]]

    def decode_frames(self, max_side: int | None = None) -> Iterator[Frame]:
        """Return a lazy iterator of frames with no side above `max_side`. Each call decodes from the start."""
        return (Frame(*timed_image) for timed_image in self._decode_images(max_side))


def open_clip(
    source: ImageInput, start: float | None = None, end: float | None = None, fps: Fraction | None = None
) -> Clip:
    """Validate `source` and select the range from `start` to `end` seconds. A still image is always one frame."""
    time_range = TimeRange(start, end, fps)
    if not isinstance(source, str | os.PathLike):
        return _open_still_clip(source, time_range)
    image = open_image(source)
    if image is None:
        return _open_video_clip(Path(source), time_range)
    with image, translate_decoding_errors(describe_source(source)):
        is_animated = is_animation(image)
    if not is_animated:
        return _open_still_clip(source, time_range)
    decoder = AnimationDecoder(Path(source), time_range)
    return Clip(image.size, _estimate_frame_count(decoder), None, decoder.decode_images)


def _open_video_clip(path: Path, time_range: TimeRange) -> Clip:
    decoder = VideoDecoder(path, time_range)
    start_time = decoder.find_start_time()
    end_time = None if time_range.exact_end is None else start_time + decoder.duration_seconds
    audio = AudioSegment(path, start_time, end_time) if decoder.has_audio else None
    return Clip(decoder.display_transform.size, _estimate_frame_count(decoder), audio, decoder.decode_images)


def _estimate_frame_count(decoder: VideoDecoder | AnimationDecoder) -> int:
    fps = decoder.time_range.fps
    return max(1, decoder.frame_count if fps is None else round(decoder.duration_seconds * fps))


def _open_still_clip(source: ImageInput, time_range: TimeRange) -> Clip:
    image = composite_over_white(load_image(source))
    duration = 1 / Fraction(time_range.fps) if time_range.fps else STILL_DURATION_SECONDS
    return Clip((image.shape[1], image.shape[0]), 1, None, partial(_iter_still_images, image, duration))


def _iter_still_images(image: np.ndarray, duration: Fraction, max_side: int | None) -> Iterator[TimedItem[np.ndarray]]:
    """Yield the (H, W, 3) `image` once, at time 0, with no side above `max_side`."""
    pil_image = Image.fromarray(image)
    resized_image = pil_image.resize(fit_size(pil_image.size, max_side), Image.Resampling.LANCZOS)
    yield TimedItem(np.array(resized_image), Fraction(0), duration)
