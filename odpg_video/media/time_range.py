"""Trimming and frame rate conversion of a stream, based only on timestamps."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from odpg_video.errors import InputError

MAX_DURATION_SECONDS = 30 * 60
MAX_FPS = 240
# A start or end time within this distance of a frame boundary snaps to it, to preserve a constant frame rate.
SNAP_TOLERANCE_SECONDS = Fraction(1, 20)
# Matroska and many pose files round their timestamps to milliseconds.
TIMESTAMP_RESOLUTION_SECONDS = Fraction(1, 1000)


class TimedItem[Item](NamedTuple):
    """A value with its presentation time and duration."""

    item: Item
    time: Fraction  # seconds
    duration: Fraction  # seconds


@dataclass(frozen=True)
class TimeRange:
    """`--start` and `--end`, in seconds from the first frame, and `--fps`. None keeps the clip's own value."""

    start: float | None = None
    end: float | None = None
    fps: Fraction | None = None

    def __post_init__(self) -> None:
        if self.start is not None and not 0 <= self.start < math.inf:
            raise InputError(f"--start {self.start:g} is not a time in the clip; give seconds, from 0 up")
        if self.end is not None and not (self.start or 0) < self.end < math.inf:
            raise InputError(
                f"--end {self.end:g} is not a time after the start; give seconds above {self.start or 0:g}"
            )
        if self.fps is not None and not 1 <= self.fps <= MAX_FPS:
            raise InputError(f"--fps {float(self.fps):g} is out of range; give a rate from 1 to {MAX_FPS}")

    @property
    def exact_start(self) -> Fraction:
        return Fraction(str(self.start or 0))

    @property
    def exact_end(self) -> Fraction | None:
        return None if self.end is None else Fraction(str(self.end))

    @property
    def scan_limit(self) -> Fraction:
        """The time up to which a clip must be scanned to check the range against `MAX_DURATION_SECONDS`."""
        max_scan_time = self.exact_start + MAX_DURATION_SECONDS + 1
        return min(self.exact_end or max_scan_time, max_scan_time)

    def compute_duration(self, source_name: str, clip_seconds: Fraction) -> Fraction:
        """Return the selected duration in seconds. Raise `InputError` if it is 0 or above `MAX_DURATION_SECONDS`."""
        duration = min(clip_seconds, self.exact_end or clip_seconds) - self.exact_start
        if duration <= 0:
            raise InputError(
                f"{source_name}: it ends at {float(clip_seconds):g} s, before --start; give an earlier time"
            )
        if duration > MAX_DURATION_SECONDS:
            raise InputError(
                f"{source_name}: it is over the limit of {MAX_DURATION_SECONDS // 60} minutes; "
                "choose a part with --start and --end"
            )
        return duration

    def select_items[Item](self, items: Iterable[TimedItem[Item]]) -> Iterator[TimedItem[Item]]:
        """Yield the items in the range, resampled to `fps` and timed from 0. No item after `end` is consumed."""
        selected_items = _shift_times_to_zero(self.trim_items(items))
        return selected_items if self.fps is None else _resample_items(selected_items, Fraction(self.fps))

    def trim_items[Item](self, items: Iterable[TimedItem[Item]]) -> Iterator[TimedItem[Item]]:
        """Yield the items that are displayed between `start` and `end`, on their original timeline."""
        fallback_item = None  # yielded if the range is empty after snapping
        has_yielded = False
        for item, time, duration in items:
            item_end = time + duration
            trimmed_start = _snap_to_frame_boundary(self.exact_start, time, item_end)
            trimmed_end = (
                item_end if self.exact_end is None else _snap_to_frame_boundary(self.exact_end, time, item_end)
            )
            if trimmed_start < trimmed_end:
                has_yielded = True
                yield TimedItem(item, trimmed_start, trimmed_end - trimmed_start)
            elif time <= self.exact_start < item_end:
                fallback_item = TimedItem(item, time, min(duration, 2 * SNAP_TOLERANCE_SECONDS))
            if self.exact_end is not None and self.exact_end <= item_end:
                break
        if fallback_item and not has_yielded:
            yield fallback_item


def _snap_to_frame_boundary(time: Fraction, frame_start: Fraction, frame_end: Fraction) -> Fraction:
    """Clamp `time` to the frame, and snap it to a boundary that is within `SNAP_TOLERANCE_SECONDS`."""
    nearest_boundary = min(frame_start, frame_end, key=lambda boundary: abs(boundary - time))
    is_interior = frame_start < time < frame_end and abs(nearest_boundary - time) > SNAP_TOLERANCE_SECONDS
    return time if is_interior else nearest_boundary


def _shift_times_to_zero[Item](items: Iterable[TimedItem[Item]]) -> Iterator[TimedItem[Item]]:
    first_time = None
    for item, time, duration in items:
        first_time = time if first_time is None else first_time
        yield TimedItem(item, time - first_time, duration)


def _resample_items[Item](items: Iterable[TimedItem[Item]], fps: Fraction) -> Iterator[TimedItem[Item]]:
    """Yield the item that is displayed at each multiple of `1 / fps`, dropping or repeating items as needed."""
    frame_index = 0
    for item, time, duration in items:
        while frame_index == 0 or frame_index / fps < time + duration - TIMESTAMP_RESOLUTION_SECONDS:
            yield TimedItem(item, frame_index / fps, 1 / fps)
            frame_index += 1
