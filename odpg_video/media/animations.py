"""Decoding of animated GIF, WebP, PNG and AVIF files."""

from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from pathlib import Path

import numpy as np
from PIL import Image

from odpg_video.errors import InputError
from odpg_video.media.color_tags import load_color_space
from odpg_video.media.images import (
    IMAGE_FORMATS,
    check_frame_size,
    composite_over_white,
    open_image,
    to_rgba,
    translate_decoding_errors,
)
from odpg_video.media.time_range import TimedItem, TimeRange

# As in browsers, a frame delay of at most `MAX_IGNORED_DELAY_MILLISECONDS` is replaced by the default.
MAX_IGNORED_DELAY_MILLISECONDS = 10
DEFAULT_DELAY_MILLISECONDS = Fraction(100)


def is_animation(image: Image.Image) -> bool:
    """Return whether `image` is animated. Extra images in a JPEG, HEIC or TIFF are depth maps, bursts or pages."""
    return image.format in ("GIF", "WEBP", "PNG", "AVIF") and getattr(image, "is_animated", False)


def is_still_image(path: Path) -> bool:
    """Return whether `path` is a still image, by content, because a WebP, PNG, GIF or AVIF file may be animated.

    An unreadable file gives False; its error is raised when the file is loaded.
    """
    with suppress(InputError):
        if image := open_image(path):
            with image, translate_decoding_errors(str(path)):
                return not is_animation(image)
    return False


class AnimationDecoder:
    """Decoder for one loop of an animation. The constructor validates the frame size and `time_range`."""

    def __init__(self, path: Path, time_range: TimeRange) -> None:
        self.path = path
        self.time_range = time_range
        self.frame_count = 0
        end_time = Fraction(0)
        with Image.open(path, formats=IMAGE_FORMATS) as image:
            check_frame_size(path, *image.size)
            for _, time, duration in self._iter_frame_times(image):
                self.frame_count += time >= time_range.exact_start
                end_time = time + duration
                if end_time >= time_range.scan_limit:
                    break
        self.duration_seconds = time_range.compute_duration(str(path), end_time)

    def decode_images(self, max_side: int | None) -> Iterator[TimedItem[np.ndarray]]:
        """Yield the frames in `time_range` as (H, W, 3) uint8 RGB, composited over white."""
        with Image.open(self.path, formats=IMAGE_FORMATS) as image:
            load_color_space(image)  # The copies inherit the tag, and have no file to read it from.
            frames = (TimedItem(image.copy(), time, duration) for _, time, duration in self._iter_frame_times(image))
            for frame, time, duration in self.time_range.select_items(frames):
                yield TimedItem(composite_over_white(to_rgba(frame, max_side)), time, duration)

    def _iter_frame_times(self, image: Image.Image) -> Iterator[TimedItem[int]]:
        """Seek `image` to each frame in order, and yield the frame's index, time and duration."""
        time = Fraction(0)
        with translate_decoding_errors(str(self.path)):
            frame_count = getattr(image, "n_frames", 1)
        for index in range(frame_count):
            with translate_decoding_errors(str(self.path)):
                image.seek(index)
                image.load()
            delay = Fraction(image.info.get("duration", 0)).limit_denominator(1000)
            duration = (delay if delay > MAX_IGNORED_DELAY_MILLISECONDS else DEFAULT_DELAY_MILLISECONDS) / 1000
            yield TimedItem(index, time, duration)
            time += duration
