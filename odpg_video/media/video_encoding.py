"""Encoding of MP4, MOV, WebM and GIF files with FFmpeg."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import chain
from pathlib import Path

import av
import numpy as np
from av.container import OutputContainer
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc, VideoReformatter

from odpg_video.media.audio import AudioSegment, AudioTrackWriter
from odpg_video.media.frame_conversion import ACCURATE_SCALER_FLAGS
from odpg_video.media.gif_palette import PaletteQuantizer
from odpg_video.media.synthetic_mark import (
    CONTAINER_METADATA,
    MOV_METADATA,
    append_synthetic_mark_to_gif,
    append_synthetic_mark_to_mp4,
)
from odpg_video.media.time_range import MAX_FPS, TimedItem
from odpg_video.media.transparency import has_alpha

BT709_MATRIX = 1  # AVCOL_SPC_BT709
ENCODER_THREAD_COUNT = 4  # fixed, because the encoded bytes depend on it
MAX_FPS_DENOMINATOR = 1001  # represents NTSC rates such as 30000/1001 exactly


@dataclass(frozen=True)
class EncoderConfig:
    """The codec and muxer settings of one output format."""

    codec: str
    codec_options: dict[str, str]
    muxer_options: dict[str, str]
    audio_encoder: str | None
    pixel_format: str = "yuv420p"


# A constant quantizer encodes a static background identically in every keyframe; rate control would cause flicker.
# Without B-frames, audio-video synchronization does not depend on timestamp reordering or an edit list.
H264_CONFIG = EncoderConfig("libx264", {"preset": "veryfast", "qp": "17", "bf": "0"}, {"movflags": "+faststart"}, "aac")
VP9_CONFIG = EncoderConfig(
    "libvpx-vp9",
    {"cpu-used": "5", "row-mt": "1", "lag-in-frames": "0", "b": "0", "crf": "16", "qmin": "16", "qmax": "16"},
    {},
    "libopus",
)
GIF_CONFIG = EncoderConfig("gif", {}, {"loop": "0"}, None, "pal8")
ENCODER_CONFIGS = {".mp4": H264_CONFIG, ".mov": H264_CONFIG, ".webm": VP9_CONFIG, ".gif": GIF_CONFIG}
ALPHA_ENCODER_CONFIGS = {
    # ProRes 4444 is the only video format with alpha that all common editors import.
    ".mov": EncoderConfig(
        "prores_ks",
        {"profile": "4444", "alpha_bits": "8", "global_quality": "472", "flags": "+qscale"},
        H264_CONFIG.muxer_options,
        "aac",
        "yuva444p10le",
    ),
    ".webm": replace(VP9_CONFIG, pixel_format="yuva420p"),
    # Write full frames, because the transparent index cannot also mark unchanged pixels.
    ".gif": replace(GIF_CONFIG, codec_options={"gifflags": "0"}),
}


def encode_video(
    path: Path, images: Iterator[TimedItem[np.ndarray]], timescale: int, fps: Fraction, audio: AudioSegment | None
) -> None:
    """Write (H, W, 3 or 4) uint8 `images`, timed in multiples of `1 / timescale`. `fps` is only the nominal rate."""
    suffix = path.suffix.lower()
    first_image = next(images)
    config = (ALPHA_ENCODER_CONFIGS if has_alpha(first_image.item) else ENCODER_CONFIGS)[suffix]
    output = av.open(path, "w", suffix[1:], container_options={"fflags": "+bitexact", **config.muxer_options})
    with ExitStack() as exit_stack:
        exit_stack.callback(_close_ignoring_errors, output)
        output.metadata.update(MOV_METADATA if suffix == ".mov" else CONTAINER_METADATA)
        video_writer = _VideoTrackWriter(output, config, first_image.item.shape, timescale, fps)
        audio_writer = None
        if audio and config.audio_encoder:
            audio_writer = exit_stack.enter_context(closing(AudioTrackWriter(audio, output, config.audio_encoder)))
        for timed_image in chain([first_image], images):
            video_writer.write_frame(timed_image)
            if audio_writer:
                audio_writer.write_until(timed_image.time)
        video_writer.flush_encoder()
        if audio_writer:
            audio_writer.finalize_track(timed_image.time + timed_image.duration)
        output.close()
    if suffix == ".gif":
        append_synthetic_mark_to_gif(path)
    elif suffix == ".mp4":
        append_synthetic_mark_to_mp4(path)


class _VideoTrackWriter:
    """Encodes images into a new video stream of `output`, preserving the duration of each frame."""

    def __init__(
        self,
        output: OutputContainer,
        config: EncoderConfig,
        image_shape: tuple[int, ...],
        timescale: int,
        fps: Fraction,
    ) -> None:
        # Clamp `fps`, so that one very short frame does not select an H.264 level that phones cannot play.
        fps = min(max(fps, Fraction(1)), Fraction(MAX_FPS)).limit_denominator(MAX_FPS_DENOMINATOR)
        stream = output.add_stream(config.codec, fps, config.codec_options)
        assert isinstance(stream, av.VideoStream)
        self.output = output
        self.stream = stream
        self.timescale = timescale
        self.durations_by_pts: dict[int | None, int] = {}  # Not every encoder copies frame durations to its packets.
        codec_context = stream.codec_context
        codec_context.height, codec_context.width = image_shape[:2]
        stream.time_base = codec_context.time_base = Fraction(1, timescale)
        codec_context.pix_fmt = config.pixel_format
        self.convert_image = (
            _create_palette_converter() if config.codec == "gif" else _create_bt709_converter(codec_context)
        )

    def write_frame(self, timed_image: TimedItem[np.ndarray]) -> None:
        frame = self.convert_image(timed_image.item)
        frame.pts = int(timed_image.time * self.timescale)
        frame.time_base = Fraction(1, self.timescale)
        frame.duration = self.durations_by_pts[frame.pts] = int(timed_image.duration * self.timescale)
        self._mux_packets(self.stream.encode(frame))

    def flush_encoder(self) -> None:
        self._mux_packets(self.stream.encode(None))

    def _mux_packets(self, packets: list[av.Packet]) -> None:
        for packet in packets:
            packet.duration = self.durations_by_pts.pop(packet.pts)
            self.output.mux(packet)


def _create_palette_converter() -> Callable[[np.ndarray], av.VideoFrame]:
    """Return a stateful function that converts consecutive RGB or RGBA images to `pal8` frames."""
    quantizer = PaletteQuantizer()
    return lambda image: av.VideoFrame.from_ndarray(quantizer.quantize_image(image), "pal8")


def _create_bt709_converter(codec_context: av.VideoCodecContext) -> Callable[[np.ndarray], av.VideoFrame]:
    """Configure the threads and color tags of `codec_context`, and return the conversion from RGB or RGBA.

    The output has BT.709's matrix, primaries and limited range. The pixels stay sRGB-encoded, so that is the transfer
    tag, as the ASWF encoding guidelines recommend: a color-managed player would apply BT.709's curve otherwise.
    """
    reformatter = VideoReformatter()
    codec_context.thread_type = "FRAME"
    codec_context.thread_count = ENCODER_THREAD_COUNT
    codec_context.colorspace = BT709_MATRIX
    codec_context.color_range = ColorRange.MPEG
    codec_context.color_primaries = ColorPrimaries.BT709
    codec_context.color_trc = ColorTrc.IEC61966_2_1

    def convert_image(image: np.ndarray) -> av.VideoFrame:
        frame = reformatter.reformat(
            av.VideoFrame.from_ndarray(image, "rgba" if has_alpha(image) else "rgb24"),
            format=codec_context.pix_fmt,
            dst_colorspace=Colorspace.ITU709,
            dst_color_range=ColorRange.MPEG,
            interpolation=ACCURATE_SCALER_FLAGS,
        )
        # The ProRes encoder takes the tags of its frame headers from the frame, not from `codec_context`.
        frame.color_primaries = codec_context.color_primaries
        frame.color_trc = codec_context.color_trc
        return frame

    return convert_image


def _close_ignoring_errors(output: OutputContainer) -> None:
    """Close a possibly incomplete `output` without masking the exception that interrupted it."""
    with suppress(av.FFmpegError):
        output.close()
