"""Decoding of video files to frames with monotonic, gapless timestamps."""

from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from odpg_video.errors import InputError
from odpg_video.media.containers import (
    create_corrupt_video_error,
    is_truncated,
    open_container,
    read_packets,
    select_audio_stream,
    select_video_stream,
)
from odpg_video.media.deinterlacing import deinterlace_frames
from odpg_video.media.frame_conversion import DisplayTransform
from odpg_video.media.images import check_frame_size
from odpg_video.media.time_range import TIMESTAMP_RESOLUTION_SECONDS, TimedItem, TimeRange

DEFAULT_FPS = 25  # FFmpeg's default for a stream that declares no frame rate
# Packets and index entries are in decoding order, which can differ from presentation order by up to this time.
REORDER_MARGIN_SECONDS = 1
MAX_SEEK_SECONDS = Fraction(2**31)  # prevents overflow of the seek timestamp


class VideoDecoder:
    """Decoder for a video file. The constructor validates the file and `time_range`.

    Times are seconds from the first frame, which is at `first_frame_time` on the file's timeline.
    """

    def __init__(self, path: Path, time_range: TimeRange) -> None:
        self.path = path
        self.time_range = time_range
        with open_container(path) as container:
            stream = select_video_stream(container, path)
            check_frame_size(path, stream.codec_context.width, stream.codec_context.height)
            self.frame_duration = Fraction(1) / (stream.guessed_rate or DEFAULT_FPS)
            self.has_audio = select_audio_stream(container) is not None
            first_frame = next(self._decode_frames(container, stream))
            self.first_frame_time = (first_frame.best_effort_timestamp or 0) * stream.time_base
            sample_aspect_ratio = Fraction(1) * (stream.sample_aspect_ratio or 1)
            self.display_transform = DisplayTransform.from_frame(first_frame, sample_aspect_ratio)
        self.duration_seconds, self.frame_count = self._scan_packets()

    def decode_images(self, max_side: int | None) -> Iterator[TimedItem[np.ndarray]]:
        """Yield the frames in `time_range` as progressive (H, W, 3) uint8 RGB. Dropped frames are never converted."""
        reformatter = VideoReformatter()
        for frame, time, duration in self.time_range.select_items(deinterlace_frames(self._iter_timed_frames())):
            yield TimedItem(self.display_transform.convert_frame(frame, max_side, reformatter), time, duration)

    def find_start_time(self) -> Fraction:
        """Return the start of `time_range`, after snapping, in seconds on the file's timeline."""
        if not self.time_range.exact_start:
            return self.first_frame_time
        first_item = next(self.time_range.trim_items(self._iter_timed_frames()), None)
        if first_item is None:
            raise InputError(f"{self.path}: it has no frame after --start; give an earlier time")
        return self.first_frame_time + first_item.time

    def _scan_packets(self) -> tuple[Fraction, int]:
        """Return the duration in seconds and the frame count of `time_range`.

        Both are computed from packets, because headers can be wrong and decoding is slow.
        """
        start_time = self.time_range.exact_start
        scan_limit = self.time_range.scan_limit
        with open_container(self.path) as container:
            stream = select_video_stream(container, self.path)
            # The duration of an MP4 or MOV comes from a complete index, so the range can be validated before the scan.
            if container.format.name.startswith("mov") and stream.duration:
                self.time_range.compute_duration(str(self.path), stream.duration * stream.time_base)
            self._seek_to_start(container, stream)
            frame_count = 0
            end_time = Fraction(0)
            is_last_packet_corrupt = False
            for packet in read_packets(container, *container.streams):
                if not packet.size:
                    continue
                is_last_packet_corrupt = packet.is_corrupt  # The last packet of a truncated file is incomplete.
                if packet.stream_index != stream.index or packet.is_discard:
                    continue
                timestamp = packet.dts if packet.pts is None else packet.pts
                time = end_time if timestamp is None else timestamp * packet.time_base - self.first_frame_time
                frame_count += start_time <= max(time, Fraction(0)) < scan_limit
                duration = (packet.duration or 0) * packet.time_base or self.frame_duration
                end_time = max(end_time, time + duration)
                if time >= scan_limit + REORDER_MARGIN_SECONDS:
                    break
            else:
                if is_last_packet_corrupt or is_truncated(container, self.path):
                    raise create_corrupt_video_error(self.path)
        return self.time_range.compute_duration(str(self.path), end_time), frame_count

    def _seek_to_start(self, container: InputContainer, stream: av.VideoStream) -> None:
        """Seek to a keyframe before `time_range`. Formats without an index can overshoot, so they are not seeked."""
        if self.time_range.exact_start and container.format.name.startswith(("mov", "matroska")):
            seek_time = min(max(self.time_range.exact_start - REORDER_MARGIN_SECONDS, Fraction(0)), MAX_SEEK_SECONDS)
            container.seek(int((self.first_frame_time + seek_time) / stream.time_base), stream=stream)

    def _iter_timed_frames(self) -> Iterator[TimedItem[av.VideoFrame]]:
        """Yield frames that each last until the next timestamp. The last frame has its stored duration."""
        with open_container(self.path) as container:
            stream = select_video_stream(container, self.path)
            stream.codec_context.thread_type = "AUTO"
            self._seek_to_start(container, stream)
            frames = self._decode_frames(container, stream)
            frame = next(frames)
            time = self._get_timestamp(frame, stream) or Fraction(0)
            for next_frame in frames:
                next_time = self._get_timestamp(next_frame, stream)
                duration = self.frame_duration if next_time is None else next_time - time
                # After a repeated timestamp, a short duration lets `time` converge to the stream's timestamps again.
                duration = duration if duration > 0 else self.frame_duration / 2
                yield TimedItem(frame, time, duration)
                frame = next_frame
                time += duration
            last_duration = self._snap_to_frame_grid(frame.duration * stream.time_base, stream) or self.frame_duration
            yield TimedItem(frame, time, last_duration)

    def _decode_frames(self, container: InputContainer, stream: av.VideoStream) -> Iterator[av.VideoFrame]:
        """Yield at least one frame, or raise `InputError`.

        Invalid packets before the first frame are skipped, because a recording can start between keyframes.
        """
        has_decoded_frame = False
        for packet in read_packets(container, stream):
            try:
                frames = stream.decode(packet)
            except av.InvalidDataError:
                if has_decoded_frame:
                    raise
                continue
            has_decoded_frame |= bool(frames)
            yield from frames
        if not has_decoded_frame:
            raise create_corrupt_video_error(self.path)

    def _get_timestamp(self, frame: av.VideoFrame, stream: av.VideoStream) -> Fraction | None:
        """Return the time of `frame` in seconds from the first frame, or None if it has no timestamp."""
        timestamp = frame.best_effort_timestamp
        if timestamp is None:
            return None
        return self._snap_to_frame_grid(timestamp * stream.time_base - self.first_frame_time, stream)

    def _snap_to_frame_grid(self, time: Fraction, stream: av.VideoStream) -> Fraction:
        """Restore the exact multiple of `frame_duration` that a millisecond time base has rounded to `time`."""
        grid_time = round(time / self.frame_duration) * self.frame_duration
        has_millisecond_time_base = stream.time_base == TIMESTAMP_RESOLUTION_SECONDS
        return grid_time if has_millisecond_time_base and abs(grid_time - time) < TIMESTAMP_RESOLUTION_SECONDS else time
