"""Deinterlacing of decoded video frames with FFmpeg's bwdif filter."""

from collections.abc import Iterable, Iterator
from itertools import groupby

import av
from av.filter import Graph
from more_itertools import stagger

from odpg_video.media.time_range import TimedItem

MIN_SIDE_PIXELS = 16  # bwdif rejects a chroma plane with fewer than 4 rows or 3 columns.


def deinterlace_frames(timed_frames: Iterable[TimedItem[av.VideoFrame]]) -> Iterator[TimedItem[av.VideoFrame]]:
    """Replace each frame that is flagged as interlaced with its first field at full height, and keep its timing.

    Progressive frames bypass the filter. A filter graph has a fixed input format, so a format change starts a new one.
    """
    for buffer_arguments, run in groupby(timed_frames, lambda timed_frame: _get_buffer_arguments(timed_frame.item)):
        if buffer_arguments is None:
            yield from run
        else:
            yield from _filter_frames(run, buffer_arguments)


def _get_buffer_arguments(frame: av.VideoFrame) -> str | None:
    """Return the arguments of FFmpeg's `buffer` source for `frame`, or None if `frame` bypasses the filter."""
    if not frame.interlaced_frame or min(frame.width, frame.height) < MIN_SIDE_PIXELS:
        return None
    return (
        f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1"
        f":colorspace={frame.colorspace}:range={frame.color_range}"
    )


def _filter_frames(
    timed_frames: Iterator[TimedItem[av.VideoFrame]], buffer_arguments: str
) -> Iterator[TimedItem[av.VideoFrame]]:
    """Yield one progressive frame for each of `timed_frames`, which all match `buffer_arguments`."""
    graph = Graph()
    graph.link_nodes(
        graph.add("buffer", buffer_arguments), graph.add("bwdif", mode="send_frame"), graph.add("buffersink")
    ).configure()
    for index, (current, following) in enumerate(stagger(timed_frames, (0, 1), longest=True)):
        assert current is not None
        if index == 0:
            graph.vpush(current.item)
        # bwdif has a delay of one frame. The last frame is pushed twice, because flushing leaves a single frame combed.
        graph.vpush((following or current).item)
        yield current._replace(item=graph.vpull())
