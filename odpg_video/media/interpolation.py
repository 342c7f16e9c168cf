"""Frame interpolation over a stream: to multiply the frame rate, or to fill in the frames that a stride skips."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import islice, takewhile
from typing import Protocol

import numpy as np
from more_itertools import stagger

from odpg_video.media.frame import Frame
from odpg_video.media.optical_flow import NeighborFrames, interpolate_with_flow
from odpg_video.utils.concurrency import pair_with_outputs

# (image_a, image_b, fractions, neighbors) -> one image per fraction. All images are (H, W, 3 or 4) uint8.
Interpolator = Callable[[np.ndarray, np.ndarray, Sequence[float], NeighborFrames], Iterable[np.ndarray]]

LOOKAHEAD_KEYFRAME_COUNT = 2  # the keyframe that ends an interval, and its following neighbor


class Timestamped(Protocol):
    """An object with the timing attributes of a `Frame`."""

    @property
    def time(self) -> Fraction: ...
    @property
    def duration(self) -> Fraction: ...
    @property
    def cut(self) -> bool: ...


# A keyframe, and the timestamps to interpolate between it and the next keyframe.
KeyframeInterval = tuple[Frame, Sequence[Timestamped]]


def multiply_frame_rate(
    frames: Iterable[Frame], factor: int, interpolator: Interpolator = interpolate_with_flow
) -> Iterator[Frame]:
    """Yield `factor` frames per input frame, with the same total duration. The last frame of a shot is repeated."""

    def subdivide_frame(frame: Frame) -> KeyframeInterval:
        duration = frame.duration / factor
        timestamps = [Frame(frame.image, frame.time + index * duration, duration) for index in range(1, factor)]
        return replace(frame, duration=duration), timestamps

    return _fill_intervals(map(subdivide_frame, frames), interpolator)


def render_strided_frames[Item: Timestamped](
    items: Iterable[Item],
    stride: int,
    render_keyframes: Callable[[Iterator[Item]], Iterable[np.ndarray]],
    interpolator: Interpolator = interpolate_with_flow,
) -> Iterator[Frame]:
    """Yield one frame per item, at the item's time. Keyframes are rendered and the other frames are interpolated.

    The keyframes are every `stride`th item of a shot, and its last item. `render_keyframes` is called once, with a lazy
    iterator of them, and yields one (H, W, 3 or 4) uint8 image for each, in order. It may prefetch to form batches.
    """
    intervals = (
        (Frame(image, keyframe.time, keyframe.duration, keyframe.cut), skipped_items)
        for (keyframe, *skipped_items), image in pair_with_outputs(
            lambda groups: render_keyframes(group[0] for group in groups), group_by_keyframe(items, stride)
        )
    )
    return _fill_intervals(intervals, interpolator)


def group_by_keyframe[Item: Timestamped](items: Iterable[Item], stride: int) -> Iterator[list[Item]]:
    """Yield lists that each contain a keyframe, followed by the items skipped before the next keyframe."""
    group: list[Item] = []
    for item, next_item in stagger(items, (0, 1), longest=True):
        assert item is not None
        if group and (len(group) == stride or item.cut or next_item is None or next_item.cut):
            yield group
            group = []
        group.append(item)
    if group:
        yield group


def _fill_intervals(intervals: Iterator[KeyframeInterval], interpolator: Interpolator) -> Iterator[Frame]:
    """Yield each keyframe, followed by its interpolated frames.

    At most four keyframes are buffered, and `intervals` is prefetched only when there are timestamps to interpolate.
    """
    prefetched_intervals: deque[KeyframeInterval] = deque()
    previous_keyframe = None
    while interval := (prefetched_intervals.popleft() if prefetched_intervals else next(intervals, None)):
        keyframe, timestamps = interval
        yield keyframe
        if timestamps:
            prefetched_intervals.extend(islice(intervals, LOOKAHEAD_KEYFRAME_COUNT - len(prefetched_intervals)))
            next_keyframes = list(takewhile(lambda frame: not frame.cut, (frame for frame, _ in prefetched_intervals)))
            images = _interpolate_interval(
                None if keyframe.cut else previous_keyframe, keyframe, next_keyframes, timestamps, interpolator
            )
            for timestamp, image in zip(timestamps, images, strict=True):
                yield Frame(image, timestamp.time, timestamp.duration)
        previous_keyframe = keyframe


def _interpolate_interval(
    previous_keyframe: Frame | None,
    keyframe: Frame,
    next_keyframes: list[Frame],
    timestamps: Sequence[Timestamped],
    interpolator: Interpolator,
) -> Iterable[np.ndarray]:
    """Return one image per timestamp after `keyframe`. All keyframes must belong to the same shot."""
    if not next_keyframes:
        return [keyframe.image] * len(timestamps)
    end_keyframe = next_keyframes[0]
    interval_seconds = end_keyframe.time - keyframe.time
    before = after = None
    if previous_keyframe:
        before = previous_keyframe.image, float((keyframe.time - previous_keyframe.time) / interval_seconds)
    if next_keyframes[1:]:
        after = next_keyframes[1].image, float((next_keyframes[1].time - end_keyframe.time) / interval_seconds)
    fractions = [float((timestamp.time - keyframe.time) / interval_seconds) for timestamp in timestamps]
    return interpolator(keyframe.image, end_keyframe.image, fractions, NeighborFrames(before, after))
