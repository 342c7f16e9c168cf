"""Demuxing of video files, restricted to formats that cannot reference other files or URLs."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import av
from av.container import InputContainer
from av.stream import Disposition, Stream

from odpg_video.errors import InputError

# Self-contained formats only. Playlists (HLS, DASH, concat, SDP) reference other files and URLs.
FORMAT_ALLOWLIST = "mov,matroska,avi,mpegts,mpeg,mpegvideo,m4v,flv,asf,ogg,mxf,dv,nut,ivf,yuv4mpegpipe,h264,hevc"
# `genpts` is disabled because the timestamps that it generates for an AVI file with B-frames are out of order.
DEMUXER_OPTIONS = {"format_whitelist": FORMAT_ALLOWLIST, "protocol_whitelist": "file", "fflags": "-genpts"}
MAX_TIMESTAMP_JITTER_SECONDS = 1  # A larger decrease of `dts` is a discontinuity.
EBML_SIGNATURE = b"\x1a\x45\xdf\xa3"
MATROSKA_SEGMENT_ID = b"\x18\x53\x80\x67"
MATROSKA_HEADER_SEARCH_BYTES = 1024


def create_corrupt_video_error(path: Path) -> InputError:
    return InputError(f"{path}: the video is truncated or corrupt; copy or export it again")


@contextmanager
def open_container(path: Path) -> Iterator[InputContainer]:
    """Yield the demuxer of `path`, and translate FFmpeg errors, on opening or in the block, to `InputError`."""
    try:
        container = av.open(path, "r", container_options=DEMUXER_OPTIONS)
    except av.FFmpegError as error:
        if _has_video_signature(path):
            raise create_corrupt_video_error(path) from error
        raise InputError(
            f"{path}: not a video or an image (playlists are not followed); give an MP4, MOV, WebM, GIF or JPEG"
        ) from error
    with container:
        try:
            yield container
        except av.FFmpegError as error:
            raise create_corrupt_video_error(path) from error


def select_video_stream(container: InputContainer, path: Path) -> av.VideoStream:
    """Return the decodable video stream with the highest resolution, excluding cover art."""
    streams = [stream for stream in container.streams.video if not stream.disposition & Disposition.attached_pic]
    if not streams:
        raise InputError(f"{path}: it contains no video; give a clip that shows the motion")
    decodable_streams = [stream for stream in streams if stream.codec_context]
    if not decodable_streams:
        raise InputError(f"{path}: its video codec cannot be decoded; export it as H.264")
    return max(decodable_streams, key=lambda stream: stream.codec_context.width * stream.codec_context.height)


def select_audio_stream(container: InputContainer) -> av.AudioStream | None:
    """Return the decodable audio stream that is flagged as default, else the first decodable one, else None."""
    decodable_streams = [
        stream for stream in container.streams.audio if stream.codec_context and stream.codec_context.sample_rate
    ]
    return max(decodable_streams, key=lambda stream: bool(stream.disposition & Disposition.default), default=None)


def is_truncated(container: InputContainer, path: Path) -> bool:
    """Return whether the header or index references data past the end of the file."""
    stream_indexes = [stream.index_entries for stream in container.streams]
    end_offsets = [entries[-1].pos + entries[-1].size for entries in stream_indexes if len(entries)]
    if container.format.name.startswith("matroska"):  # Its index is at the end of the file, so truncation removes it.
        end_offsets.append(_read_matroska_length(path))
    return max(end_offsets, default=0) > path.stat().st_size


def read_packets(container: InputContainer, *streams: Stream) -> Iterator[av.Packet]:
    """Yield the packets of `streams`, with timestamps offset to stay continuous across concatenated recordings."""
    # Stream index -> (last dts, last dts increment, offset), in units of the stream's time base.
    timestamp_states: dict[int, tuple[int, int, int]] = {}
    for packet in container.demux(streams):
        last_dts, dts_increment, offset = timestamp_states.get(packet.stream_index, (packet.dts or 0, 0, 0))
        if packet.dts is not None:
            if (last_dts - packet.dts - offset) * packet.time_base > MAX_TIMESTAMP_JITTER_SECONDS:
                offset = last_dts + dts_increment - packet.dts
            packet.dts += offset
            timestamp_states[packet.stream_index] = packet.dts, packet.dts - last_dts, offset
        if packet.pts is not None:
            packet.pts += offset
        yield packet


def is_video(path: Path) -> bool:
    """Return whether `path` can be demuxed and has a decodable video stream."""
    try:
        with open_container(path) as container:
            select_video_stream(container, path)
    except InputError:
        return False
    return True


def _read_matroska_length(path: Path) -> int:
    """Return the declared end offset of the Segment element in bytes, or 0 if it is unknown (a live recording)."""
    with path.open("rb") as file:
        header = file.read(MATROSKA_HEADER_SEARCH_BYTES)
    size_offset = header.find(MATROSKA_SEGMENT_ID) + 4
    size_width = 9 - header[size_offset].bit_length()  # The leading zeros of an EBML integer encode its byte count.
    unknown_size = (1 << 7 * size_width) - 1  # all value bits set
    size = int.from_bytes(header[size_offset : size_offset + size_width]) & unknown_size
    return 0 if size_offset < 4 or size == unknown_size else size_offset + size_width + size


def _has_video_signature(path: Path) -> bool:
    """Return whether the file starts with the signature of MP4, MOV, Matroska or AVI."""
    with path.open("rb") as file:
        header = file.read(12)
    return header[4:8] == b"ftyp" or header[:4] == EBML_SIGNATURE or header[8:] == b"AVI "
