"""Transcoding of a clip's audio into the output file, synchronized with the video.

Packets are never stream-copied. Those at either end of a range also encode audio from outside it, which a container can
only hide, and an edit list does not say whether it hides encoder priming or trimmed audio.
"""

from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import cast

import av
import numpy as np
from av.container import OutputContainer
from av.filter import Graph

from odpg_video.errors import InputError
from odpg_video.media.containers import open_container, read_packets, select_audio_stream

DEFAULT_SAMPLE_RATE_HZ = 48000
# Encoder name -> a second sample rate that all players support, which a source at that rate keeps.
RETAINED_SAMPLE_RATES_HZ = {"aac": 44100}
BIT_RATE_PER_CHANNEL = 96000
# Longer gaps are filled one second at a time, because the resampler would buffer all of the silence at once.
MAX_RESAMPLER_GAP_SECONDS = 2
# Decoding starts this long before the segment, so that the decoder state has converged at its start.
DECODER_PREROLL_SECONDS = 1


@dataclass(frozen=True)
class AudioSegment:
    """The interval of a file's audio that belongs to a clip, in seconds on the file's timeline."""

    path: Path
    start: Fraction = Fraction(0)
    end: Fraction | None = None


class AudioTrackWriter:
    """Writes `segment` to a new audio stream of `output` incrementally, so that the muxer's buffer stays small."""

    def __init__(self, segment: AudioSegment, output: OutputContainer, encoder: str) -> None:
        self.segment = segment
        self.output = output
        with _open_audio_stream(segment) as (_, source_stream):
            channel_count = 1 if source_stream.codec_context.layout.nb_channels == 1 else 2
            source_rate = source_stream.codec_context.sample_rate
        sample_rate = source_rate if source_rate == RETAINED_SAMPLE_RATES_HZ.get(encoder) else DEFAULT_SAMPLE_RATE_HZ
        layout = "mono" if channel_count == 1 else "stereo"
        self.frames = _resample_audio(segment, layout, sample_rate)
        self.next_frame = next(self.frames, None)
        self.stream: av.AudioStream | None = None
        if self.next_frame is not None:  # An empty track would stall some players.
            bit_rate = BIT_RATE_PER_CHANNEL * channel_count
            stream = output.add_stream(encoder, sample_rate, layout=layout, bit_rate=bit_rate)
            self.stream = cast(av.AudioStream, stream)

    def write_until(self, time: Fraction) -> None:
        """Write the frames that end at or before `time`, in seconds on the output timeline."""
        while self.next_frame is not None and self.next_frame.samples <= self._count_samples(self.next_frame, time):
            self._encode_frame(self.next_frame)
            self.next_frame = next(self.frames, None)

    def finalize_track(self, end_time: Fraction) -> None:
        """Write the remaining audio, truncated at the video's `end_time`, and flush the encoder."""
        self.write_until(end_time)
        if (frame := self.next_frame) is not None and (sample_count := self._count_samples(frame, end_time)) > 0:
            samples = frame.to_ndarray()[:, :sample_count].copy()
            self._encode_frame(_create_audio_frame(samples, frame.layout.name, frame.sample_rate, frame.pts))
        self._encode_frame(None)

    def close(self) -> None:
        self.frames.close()

    def _count_samples(self, frame: av.AudioFrame, end_time: Fraction) -> int:
        """Return the sample count from the start of `frame` to `end_time`, or to the segment's end if it is earlier."""
        if self.segment.end is not None:
            end_time = min(end_time, self.segment.end - self.segment.start)
        return int(end_time * frame.sample_rate) - (frame.pts or 0)

    def _encode_frame(self, frame: av.AudioFrame | None) -> None:
        """Encode and mux `frame`. None flushes the encoder."""
        if self.stream is not None:
            self.output.mux(self.stream.encode(frame))


@contextmanager
def _open_audio_stream(segment: AudioSegment) -> Iterator[tuple[Iterator[av.Packet], av.AudioStream]]:
    """Open `segment.path`, and yield a packet iterator and its audio stream."""
    with open_container(segment.path) as container:
        stream = select_audio_stream(container)
        if stream is None:
            raise InputError(f"{segment.path}: it no longer has audio; do not modify the file during rendering")
        yield read_packets(container, stream), stream


def _create_audio_frame(samples: np.ndarray, layout: str, sample_rate: int, pts: int | None) -> av.AudioFrame:
    """Return a frame from (channel, sample) float32 `samples`."""
    frame = av.AudioFrame.from_ndarray(samples, "fltp", layout)
    frame.pts = pts
    frame.time_base = Fraction(1, sample_rate)
    frame.sample_rate = sample_rate
    return frame


def _resample_audio(segment: AudioSegment, layout: str, sample_rate: int) -> Generator[av.AudioFrame]:
    """Yield planar float frames from time 0 of the output. Gaps are filled with silence to prevent drift."""
    graph = None
    input_format = None
    next_pts = 0
    for frame in _decode_audio(segment):
        while (frame.time or 0) > next_pts / sample_rate + MAX_RESAMPLER_GAP_SECONDS:
            silence = np.zeros((av.AudioLayout(layout).nb_channels, sample_rate), np.float32)
            yield _create_audio_frame(silence, layout, sample_rate, next_pts)
            input_format = None  # Rebuild the resampler at the new `next_pts`.
            next_pts += sample_rate
        frame_format = (frame.format.name, frame.layout.name, frame.sample_rate)
        if input_format != frame_format:  # A broadcast stream can change format mid-stream.
            input_format = frame_format
            graph = _build_resampler(frame, layout, sample_rate, next_pts)
        assert graph
        graph.push(frame)
        for resampled_frame in _read_filtered_frames(graph):
            next_pts = (resampled_frame.pts or 0) + resampled_frame.samples
            yield resampled_frame
    if graph:
        graph.push(None)
        yield from _read_filtered_frames(graph)


def _decode_audio(segment: AudioSegment) -> Iterator[av.AudioFrame]:
    """Yield decoded frames, with `pts` in samples relative to `segment.start`."""
    with _open_audio_stream(segment) as (packets, stream):
        preroll_pts = (segment.start - DECODER_PREROLL_SECONDS) / stream.time_base
        for packet in packets:
            if packet.pts is not None and packet.pts + (packet.duration or 0) < preroll_pts:
                continue
            with suppress(av.FFmpegError):  # Skip a corrupt packet, as players do.
                for frame in stream.decode(packet):
                    if frame.pts is not None:
                        frame.pts = round((frame.pts * stream.time_base - segment.start) * frame.sample_rate)
                    frame.time_base = Fraction(1, frame.sample_rate)
                    yield frame


def _build_resampler(first_frame: av.AudioFrame, layout: str, sample_rate: int, output_pts: int) -> Graph:
    """Return a filter graph from the format of `first_frame` to `sample_rate`, starting at sample `output_pts`."""
    graph = Graph()
    first_pts = output_pts * first_frame.sample_rate // sample_rate
    graph.link_nodes(
        graph.add_abuffer(first_frame),
        graph.add("aresample", f"{sample_rate}:async=1:min_hard_comp=0.01:first_pts={first_pts}"),
        graph.add("aformat", f"sample_fmts=fltp:channel_layouts={layout}"),
        graph.add("abuffersink"),
    ).configure()
    return graph


def _read_filtered_frames(graph: Graph) -> Iterator[av.AudioFrame]:
    """Yield output frames until `graph` requires more input or reaches the end of the stream."""
    with suppress(BlockingIOError, EOFError):
        while isinstance(frame := graph.pull(), av.AudioFrame):
            yield frame
