"""Tests of `open_clip` on videos, animations and still images."""

import socket
import struct
from dataclasses import replace
from fractions import Fraction

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from odpg_video.errors import InputError
from odpg_video.media.clips import open_clip
from odpg_video.media.frame_writer import write_frames
from odpg_video.media.images import composite_over_white, load_image
from tests.support.media_files import (
    QUADRANT_COLORS,
    capture_error_message,
    decode_frame_number,
    make_color_chart,
    make_constant_rate_times,
    make_numbered_image,
    make_video,
    sample_quadrant_colors,
)

FASTSTART_OPTIONS = {"movflags": "+faststart"}


def read_timeline(path, *range_args):
    """Return (frame number, time, duration) for each frame, with the (start, end, fps) in `range_args`."""
    return [
        (decode_frame_number(frame.image), frame.time, frame.duration)
        for frame in open_clip(path, *range_args).decode_frames()
    ]


def make_expected_timeline(numbers, fps=30):
    """Return the result of `read_timeline` for frame `numbers` at a constant `fps`."""
    return [(number, index / Fraction(fps), 1 / Fraction(fps)) for index, number in enumerate(numbers)]


def decode_first_image(path, max_side=None):
    return next(open_clip(path).decode_frames(max_side)).image


@pytest.mark.parametrize(
    ("filename", "codec", "pixel_format"),
    [
        ("a.mp4", "libx264", "yuv420p"),
        ("ダンス %d é.mov", "libx264", "yuv420p10le"),
        ("a.mkv", "libx264", "yuv444p"),
        ("a.ts", "libx264", "yuv420p"),
        ("a.flv", "libx264", "yuv420p"),
        ("a.h264", "libx264", "yuv420p"),
        ("a.avi", "libx264", "yuv420p"),
        ("a.mp4", "libx265", "yuv420p10le"),
        ("a.mp4", "libsvtav1", "yuv420p"),
        ("a.webm", "libvpx-vp9", "yuv420p"),
        ("a.avi", "mpeg4", "yuv420p"),
        ("a.mpg", "mpeg2video", "yuv420p"),
        ("a.wmv", "wmv2", "yuv420p"),
        ("a.mov", "prores", "yuv422p10le"),
        ("a.mov", "png", "rgba"),
    ],
)
def test_open_clip_decodes_same_frames_from_every_codec_and_container(tmp_path, filename, codec, pixel_format, capfd):
    path = make_video(
        tmp_path / filename, make_constant_rate_times(75), codec=codec, pixel_format=pixel_format, timescale=30
    )
    capfd.readouterr()
    assert read_timeline(path) == make_expected_timeline(range(75))
    assert read_timeline(path, 2, 2.2) == make_expected_timeline(range(60, 66))
    assert open_clip(path).estimated_frame_count == 75 and open_clip(path).audio is None
    assert not capfd.readouterr().err


@pytest.mark.parametrize("fps", [Fraction(30000, 1001), Fraction(25, 2), Fraction(120)])
@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_open_clip_preserves_uncommon_frame_rates_exactly(tmp_path, fps, suffix):
    assert read_timeline(make_video(tmp_path / f"a.{suffix}", fps=fps)) == make_expected_timeline(range(10), fps)


def test_open_clip_preserves_variable_frame_spacing_with_start_offset(tmp_path):
    times = [Fraction(time, 100) for time in (0, 3, 10, 12, 200, 204, 205, 230)]
    frames = read_timeline(make_video(tmp_path / "a.mp4", [time + 7 for time in times]))
    assert [(number, time) for number, time, _ in frames] == list(enumerate(times))


def test_timestamps_are_continuous_across_concatenated_recordings(tmp_path):
    path = make_video(tmp_path / "a.ts", make_constant_rate_times(60))
    path.write_bytes(2 * path.read_bytes())
    assert read_timeline(path) == make_expected_timeline(2 * [*range(60)])
    assert read_timeline(path, 3) == make_expected_timeline(range(30, 60))


@pytest.mark.parametrize("codec", ["libx264", "libx265", "mpeg2video"])
def test_recording_cut_between_keyframes_starts_at_next_keyframe(tmp_path, codec):
    path = make_video(tmp_path / "a.ts", make_constant_rate_times(60), codec=codec, timescale=30, audio_codec="aac")
    path.write_bytes(path.read_bytes()[188 * 12 :])
    frames = read_timeline(path)
    assert 0 < frames[0][0] < 30 and frames == make_expected_timeline(range(frames[0][0], 60))


def test_open_clip_ignores_metadata_that_is_not_utf8(tmp_path):
    path = make_video(tmp_path / "a.mkv")
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"\xe9\xff\xfe\xe8"))
    assert read_timeline(path) == make_expected_timeline(range(10))


def test_open_clip_ignores_wrong_or_missing_header_frame_count(tmp_path):
    live_path = make_video(tmp_path / "live.webm", codec="libvpx-vp9", container_options={"live": "1"})
    fragmented_path = make_video(tmp_path / "fragments.mp4", container_options={"movflags": "frag_keyframe+empty_moov"})
    assert read_timeline(live_path) == read_timeline(fragmented_path) == make_expected_timeline(range(10))
    avi_path = make_video(tmp_path / "a.avi", codec="mpeg4", timescale=30)
    data = bytearray(avi_path.read_bytes())
    for header_frame_count in (0, 3, 10**6):
        struct.pack_into("<I", data, data.index(b"strh") + 40, header_frame_count)
        avi_path.write_bytes(data)
        assert read_timeline(avi_path) == make_expected_timeline(range(10))


def test_open_clip_skips_frames_with_negative_timestamps(tmp_path):
    path = make_video(tmp_path / "a.mp4", [time - Fraction(5, 30) for time in make_constant_rate_times(30)])
    assert read_timeline(path) == make_expected_timeline(range(5, 30)) and open_clip(path).estimated_frame_count == 25


def test_open_clip_applies_and_validates_start_end_and_fps(tmp_path):
    path = make_video(tmp_path / "a.mp4", make_constant_rate_times(90))
    assert read_timeline(path, 2.5, 99, Fraction(10)) == make_expected_timeline(range(75, 90, 3), 10)
    assert "ends at 3 s" in capture_error_message(open_clip, path, 3)
    assert "ends at 3 s" in capture_error_message(open_clip, path, 1e30)


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("is_mirrored", [False, True])
def test_open_clip_applies_display_rotation_and_flip(tmp_path, degrees, is_mirrored):
    def set_rotation(stream):
        stream.set_display_rotation(degrees, hflip=is_mirrored)

    path = make_video(tmp_path / "a.mp4", make_image=lambda _: make_color_chart(), configure_stream=set_rotation)
    expected_image = np.rot90(make_color_chart(), degrees // 90)[:, :: -1 if is_mirrored else 1]
    assert open_clip(path).size == expected_image.shape[1::-1]
    assert decode_first_image(path, 32).shape[:2] == (expected_image.shape[0] // 2, expected_image.shape[1] // 2)
    assert np.abs(sample_quadrant_colors(decode_first_image(path)) - sample_quadrant_colors(expected_image)).max() <= 4


def test_open_clip_supports_odd_sizes_and_non_square_pixels(tmp_path):
    odd_size_path = make_video(tmp_path / "odd.webm", make_image=lambda _: make_color_chart(63, 47), codec="libvpx-vp9")
    anamorphic_path = make_video(
        tmp_path / "wide.mp4",
        make_image=lambda _: make_color_chart(),
        codec_attributes={"sample_aspect_ratio": Fraction(3, 2)},
    )
    assert decode_first_image(odd_size_path).shape == (47, 63, 3) and decode_first_image(anamorphic_path).shape == (
        48,
        96,
        3,
    )


@pytest.mark.parametrize(
    ("size", "color_matrix", "color_tags"),
    [
        ((64, 48), "ITU601", {}),
        ((720, 1280), "ITU709", {}),
        ((64, 48), "ITU709", {"colorspace": 1}),
        ((720, 1280), "ITU601", {"colorspace": 6}),
        ((64, 48), "ITU709", {"colorspace": 1, "color_range": 2}),
    ],
)
def test_open_clip_applies_color_matrix_and_range(tmp_path, size, color_matrix, color_tags):
    color_options = {
        "color_matrix": color_matrix,
        "codec_attributes": color_tags,
        "full_range": "color_range" in color_tags,
    }
    path = make_video(
        tmp_path / "a.mp4", make_constant_rate_times(1), make_image=lambda _: make_color_chart(*size), **color_options
    )
    assert np.abs(sample_quadrant_colors(decode_first_image(path)) - QUADRANT_COLORS).max() <= 3


@pytest.mark.parametrize(
    ("transfer_function", "signal_levels"), [(16, [0, 0.38, 0.58, 0.75]), (18, [0, 0.38, 0.75, 1])]
)
def test_open_clip_tone_maps_hdr(tmp_path, transfer_function, signal_levels):
    """Check black, 18% gray, diffuse white and a highlight, at the signal levels of ITU-R BT.2408."""
    bars = np.tile(np.repeat(np.multiply(signal_levels, 65535), 16).astype(np.uint16)[None, :, None], (32, 1, 3))
    color_tags = {"colorspace": 9, "color_primaries": 9, "color_trc": transfer_function}
    path = make_video(
        tmp_path / "a.mp4",
        make_image=lambda _: bars,
        pixel_format="yuv420p10le",
        color_matrix="BT2020",
        codec_attributes=color_tags,
    )
    black, gray, white, highlight = decode_first_image(path)[16, 8::16, 1]
    assert black < 3 and 95 < gray < 125 and 225 < white < highlight


@pytest.mark.parametrize("max_side", [None, 33])
@pytest.mark.parametrize(("primaries", "expected_color"), [(9, (152, 87, 68)), (1, (132, 93, 72))])
def test_open_clip_preserves_hdr_color_with_and_without_scaling(tmp_path, max_side, primaries, expected_color):
    """The PQ signal is 0.23, 0.11 and 0.065 of diffuse white, which is below the knee of the tone curve."""
    signal = np.full((48, 64, 3), (28428, 24025, 21102), np.uint16)
    path = make_video(
        tmp_path / "a.mp4",
        make_image=lambda _: signal,
        pixel_format="yuv420p10le",
        color_matrix="BT2020",
        codec_attributes={"colorspace": 9, "color_primaries": primaries, "color_trc": 16},
    )
    assert np.abs(decode_first_image(path, max_side).astype(int) - expected_color).max() <= 3


@pytest.mark.parametrize("suffix", ["gif", "webp", "png"])
def test_open_clip_preserves_animation_frame_delays(tmp_path, suffix):
    first_image, *other_images = (Image.fromarray(make_numbered_image(number)) for number in (1, 2, 3))
    first_image.save(tmp_path / f"a.{suffix}", save_all=True, append_images=other_images, duration=[40, 0, 250])
    centisecond_timeline = [
        (number, time * 100, duration * 100) for number, time, duration in read_timeline(tmp_path / f"a.{suffix}")
    ]
    assert centisecond_timeline == [(1, 0, 4), (2, 4, 10), (3, 14, 25)]


def test_still_image_decodes_to_one_identical_frame(tmp_path):
    image = Image.fromarray(make_color_chart())
    depth_map = Image.new("RGB", (64, 48))
    image.save(tmp_path / "phone.jpg", "MPO", save_all=True, append_images=[depth_map])
    for source in (tmp_path / "phone.jpg", image, make_color_chart()):
        clip = open_clip(source)
        (frame,) = clip.decode_frames()
        assert np.array_equal(frame.image, composite_over_white(load_image(source)))


def test_open_clip_rejects_audio_file_with_cover_art(tmp_path):
    def mark_as_cover_art(stream):
        stream.disposition = av.stream.Disposition.attached_pic

    path = make_video(
        tmp_path / "song.mp4",
        make_constant_rate_times(1),
        codec="png",
        pixel_format="rgb24",
        audio_codec="aac",
        configure_stream=mark_as_cover_art,
    )
    assert "contains no video" in capture_error_message(open_clip, path)


@pytest.mark.parametrize(
    ("filename", "video_options"),
    [
        ("a.mp4", {}),
        ("a.mp4", {"container_options": FASTSTART_OPTIONS}),
        ("a.mp4", {"container_options": FASTSTART_OPTIONS, "audio_codec": "aac"}),
        ("a.mkv", {}),
        ("a.avi", {"codec": "mpeg4", "timescale": 30}),
        ("a.gif", {"codec": "gif", "pixel_format": "rgb8"}),
    ],
)
@pytest.mark.parametrize("retained_fraction", [0.02, 0.5, 0.8])
def test_open_clip_rejects_truncated_file(tmp_path, filename, video_options, retained_fraction, capfd):
    noise = np.random.default_rng(0).integers(0, 256, (30, 48, 64, 3), np.uint8)
    path = make_video(tmp_path / filename, make_constant_rate_times(30), make_image=noise.__getitem__, **video_options)
    path.write_bytes(path.read_bytes()[: int(retained_fraction * path.stat().st_size)])
    assert "truncated" in capture_error_message(open_clip, path)
    assert not capfd.readouterr().err


@pytest.mark.parametrize("filename", ["a.mp4", "a.mkv", "a.ts", "a.avi"])
def test_corrupt_bytes_give_valid_video_or_input_error(tmp_path, filename, capfd):
    path = make_video(tmp_path / filename, audio_codec="aac", beep_times=[0.1], timescale=30)
    data = path.read_bytes()

    @settings(derandomize=True, deadline=None, max_examples=40)
    @given(st.integers(0, len(data) - 8), st.binary(min_size=1, max_size=8))
    def check_corruption(offset, corrupt_bytes):
        path.write_bytes(data[:offset] + corrupt_bytes + data[offset + len(corrupt_bytes) :])
        try:
            clip = open_clip(path)
            frames = (replace(frame, image=make_numbered_image(0)) for frame in clip.decode_frames(64))
            write_frames(tmp_path / "out.mp4", frames, clip.audio, overwrite=True)
        except InputError as error:
            assert str(error).startswith(str(path))
        else:
            assert read_timeline(tmp_path / "out.mp4")

    check_corruption()
    assert not capfd.readouterr().err


def test_open_clip_enforces_duration_and_resolution_limits(tmp_path):
    for suffix in ("mp4", "mkv"):
        long_path = make_video(tmp_path / f"long.{suffix}", [60 * minute for minute in range(40)], timescale=1000)
        assert "30 minutes" in capture_error_message(open_clip, long_path)
        assert [number for number, *_ in read_timeline(long_path, 600, 720)] == [10, 11]
    (tmp_path / "huge.y4m").write_bytes(b"YUV4MPEG2 W12000 H9000 F30:1 C420\nFRAME\n")
    assert "8K" in capture_error_message(open_clip, tmp_path / "huge.y4m")


def test_open_clip_rejects_playlists_and_urls_without_connecting(tmp_path):
    make_video(tmp_path / "other.ts")
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/other.ts"
        hls_template = "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{}\n#EXT-X-ENDLIST\n"
        for text in (
            hls_template.format("other.ts"),
            hls_template.format(url),
            "ffconcat version 1.0\nfile other.ts\n",
            url,
        ):
            for filename in ("dance.mp4", "dance.m3u8"):
                (tmp_path / filename).write_text(text)
                assert "playlists are not followed" in capture_error_message(open_clip, tmp_path / filename)
        assert "never opened" in capture_error_message(open_clip, url)
        assert "no such file" in capture_error_message(
            open_clip, f"concat:{tmp_path / 'other.ts'}".replace(":/", ":./")
        )
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
