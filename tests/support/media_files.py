"""Synthetic test clips, whose frames encode their index and whose audio has beeps at known times."""

import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from odpg_video.errors import InputError

QUADRANT_COLORS = np.array([[(200, 40, 40), (40, 180, 60)], [(50, 60, 200), (220, 200, 60)]], np.uint8)
FAST_CODEC_OPTIONS = {
    "libx264": {"preset": "veryfast", "crf": "10"},
    "libx265": {"preset": "ultrafast", "x265-params": "log-level=none:pools=none"},
    "libvpx-vp9": {"deadline": "realtime", "crf": "10", "b": "0"},
    "libsvtav1": {"preset": "11", "svtav1-params": "lp=1"},
}


def make_color_chart(width=64, height=48):
    """Return an (H, W, 3) uint8 image with four solid quadrants, which differs under every rotation and flip."""
    return QUADRANT_COLORS[np.arange(height)[:, None] * 2 // height, np.arange(width) * 2 // width]


def sample_quadrant_colors(image):
    """Return the (2, 2, 3) int RGB values at the centers of the quadrants."""
    height, width = image.shape[:2]
    return image[height // 4 :: height // 2, width // 4 :: width // 2][:2, :2, :3].astype(int)


def make_numbered_image(number):
    """Return a (64, 96, 3) uint8 image whose 12 vertical bars encode `number`, least significant bit first."""
    bars = np.repeat([255 * (number >> bit & 1) for bit in range(12)], 8).astype(np.uint8)
    return np.tile(bars[None, :, None], (64, 1, 3))


def decode_frame_number(image):
    """Return the number that `make_numbered_image` encoded in `image`."""
    return sum(int(image[32, 8 * bit + 4, 1] > 127) << bit for bit in range(12))


def save_tagged_image(path, image, primaries, transfer, is_full_range=True, **options):
    """Save the array `image` as a HEIC, AVIF or PNG with these H.273 code points, and return `path`."""
    image = Image.fromarray(image)
    if path.suffix == ".heic":
        image.save(
            path, quality=-1, chroma=444, color_primaries=primaries, transfer_characteristics=transfer, **options
        )
    elif path.suffix == ".png":
        chunks = PngImagePlugin.PngInfo()
        chunks.add(b"cICP", bytes([primaries, transfer, 0, is_full_range]))
        image.save(path, pnginfo=chunks, **options)
    else:  # Pillow has no option for the code points, and writes those of sRGB.
        image.save(path, quality=100, subsampling="4:4:4", **options)
        srgb_tag, tag = (struct.pack(">4sHH", b"nclx", *codes) for codes in ((1, 13), (primaries, transfer)))
        path.write_bytes(path.read_bytes().replace(srgb_tag, tag))
    return path


def make_constant_rate_times(frame_count, fps=30):
    return [index / Fraction(fps) for index in range(frame_count)]


def make_video(
    path,
    times=None,
    *,
    make_image=make_numbered_image,
    codec="libx264",
    pixel_format="yuv420p",
    fps=30,
    timescale=360000,
    codec_attributes=None,
    color_matrix="ITU601",
    full_range=False,
    configure_stream=None,
    field_order=None,
    audio_codec=None,
    beep_times=(),
    audio_span=None,
    sample_rate=48000,
    layout="stereo",
    container_options=None,
):
    """Write a video with `make_image(index)` at each of `times`, and return `path`. Audio requires `audio_codec`.

    `field_order` is "tff" or "bff" to flag the frames as interlaced, with the top or the bottom field first.
    """
    times = make_constant_rate_times(10, fps) if times is None else times
    with av.open(path, "w", container_options=container_options) as output:
        stream = output.add_stream(codec, fps, FAST_CODEC_OPTIONS.get(codec))
        codec_context = stream.codec_context
        codec_context.height, codec_context.width = make_image(0).shape[:2]
        codec_context.pix_fmt = pixel_format
        codec_context.time_base = Fraction(1, timescale)
        codec_context.gop_size = 12
        for name, value in (codec_attributes or {}).items():
            setattr(codec_context, name, value)
        if configure_stream:
            configure_stream(stream)
        if field_order:
            codec_context.flags |= av.codec.context.Flags.interlaced_dct
        audio_stream = output.add_stream(audio_codec, sample_rate, layout=layout) if audio_codec else None
        frames = [
            _make_video_frame(make_image(index), pixel_format, color_matrix, full_range) for index in range(len(times))
        ]
        if field_order:
            frames = [_set_field_order(frame, field_order) for frame in frames]
        for frame, time in zip(frames, times, strict=True):
            frame.pts = round(time * timescale)
            frame.time_base = Fraction(1, timescale)
        packets = [packet for frame in [*frames, None] for packet in stream.encode(frame)]
        for packet in packets:
            packet.duration = round(timescale / Fraction(fps))
        if audio_stream:
            span = audio_span or (times[0], times[-1] + 1 / Fraction(fps))
            packets += [
                *audio_stream.encode(_synthesize_beeps(span, beep_times, sample_rate)),
                *audio_stream.encode(None),
            ]
            packets.sort(key=lambda packet: (packet.dts or 0) * packet.time_base)
        output.mux(packets)
    return path


def _make_video_frame(image, pixel_format, color_matrix, full_range):
    frame = av.VideoFrame.from_ndarray(image, "rgb48le" if image.dtype == np.uint16 else "rgb24")
    return frame.reformat(
        format=pixel_format, dst_colorspace=color_matrix, dst_color_range="JPEG" if full_range else "MPEG"
    )


def _set_field_order(frame, field_order):
    graph = av.filter.Graph()
    source = graph.add_buffer(width=frame.width, height=frame.height, format=frame.format, time_base=Fraction(1))
    graph.link_nodes(source, graph.add("setfield", field_order), graph.add("buffersink")).configure()
    graph.vpush(frame)
    return graph.vpull()


def _synthesize_beeps(span, beep_times, sample_rate):
    """Return one mono frame that covers `span` in seconds, with a 50 ms tone at each of `beep_times`."""
    sample_times = np.arange(round(span[0] * sample_rate), round(span[1] * sample_rate)) / sample_rate
    beep_masks = ((start <= sample_times) & (sample_times < start + 0.05) for start in map(float, beep_times))
    envelope = sum(beep_masks, np.zeros(len(sample_times)))
    samples = (0.7 * envelope * np.sin(6000 * sample_times)).astype(np.float32)
    frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
    frame.sample_rate = sample_rate
    frame.pts = round(span[0] * sample_rate)
    frame.time_base = Fraction(1, sample_rate)
    return frame


def detect_beeps(path):
    """Return the onset time of each beep and the end time of the audio, with the decoded samples concatenated."""
    with av.open(path) as container:
        frames = list(container.decode(audio=0))
    amplitude = np.concatenate([np.abs(frame.to_ndarray()).max(axis=0) for frame in frames])
    sample_times = frames[0].time + np.arange(len(amplitude)) / frames[0].sample_rate
    beep_sample_times = sample_times[amplitude > 0.4 * amplitude.max()]
    return beep_sample_times[np.diff(beep_sample_times, prepend=-1) > 0.1].tolist(), sample_times[-1]


def capture_error_message(function, *args, error=InputError, **kwargs):
    """Assert that `function` raises `error` with a one-line "cause; remedy" message, and return the message."""
    with pytest.raises(error) as exception_info:
        function(*args, **kwargs)
    message = str(exception_info.value)
    assert "\n" not in message and "; " in message
    return message
