"""Tests of `open_clip` on interlaced video."""

from fractions import Fraction

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from odpg_video.media.clips import open_clip
from odpg_video.media.deinterlacing import deinterlace_frames
from odpg_video.media.time_range import TimedItem
from tests.support.media_files import (
    QUADRANT_COLORS,
    make_color_chart,
    make_constant_rate_times,
    make_video,
    sample_quadrant_colors,
)

FPS = 25
BAR_WIDTH_PIXELS = 8
BAR_POSITION_COUNT = 12
MAX_CODEC_ERROR_LEVELS = 60  # A row of the wrong field has an error of 255.


def make_field_image(field_index, height=64):
    """Return a (height, 96, 3) uint8 image of a white bar on black, which moves by its width in each field."""
    is_bar = np.arange(BAR_WIDTH_PIXELS * BAR_POSITION_COUNT) // BAR_WIDTH_PIXELS == field_index % BAR_POSITION_COUNT
    return np.tile(255 * is_bar.astype(np.uint8)[None, :, None], (height, 1, 3))


def make_bar_video(path, frame_count, field_order, height=64, **options):
    """Write a video of the moving bar, progressive if `field_order` is None, and return `path`."""

    def make_image(index):
        image = make_field_image(2 * index, height)
        if field_order:
            second_field_rows = slice(field_order == "tff", None, 2)
            image[second_field_rows] = make_field_image(2 * index + 1, height)[second_field_rows]
        return image

    times = make_constant_rate_times(frame_count, FPS)
    return make_video(path, times, make_image=make_image, fps=FPS, field_order=field_order, **options)


def assert_first_fields(frames, frame_indices):
    """Assert that `frames` show only the first field of each of `frame_indices`, at a constant rate."""
    for output_index, (frame, frame_index) in enumerate(zip(frames, frame_indices, strict=True)):
        assert (frame.time, frame.duration) == (Fraction(output_index, FPS), Fraction(1, FPS))
        expected_image = make_field_image(2 * frame_index, len(frame.image))
        assert np.abs(frame.image.astype(int) - expected_image).max() < MAX_CODEC_ERROR_LEVELS


@pytest.mark.parametrize("field_order", ["tff", "bff"])
@pytest.mark.parametrize(
    ("filename", "frame_count", "options"),
    [
        ("a.ts", 5, {}),
        ("single-frame.mp4", 1, {}),
        ("a.mkv", 2, {"pixel_format": "yuv422p10le"}),
        ("no-timestamps.h264", 3, {}),
        ("a.mov", 3, {"codec": "prores_ks", "pixel_format": "yuv422p10le"}),
    ],
)
def test_open_clip_keeps_first_field_of_every_frame(tmp_path, field_order, filename, frame_count, options, capfd):
    path = make_bar_video(tmp_path / filename, frame_count, field_order, **options)
    assert_first_fields(open_clip(path).decode_frames(), range(frame_count))
    assert not capfd.readouterr().err


@pytest.mark.parametrize("suffix", ["mp4", "ts"])
def test_time_range_of_interlaced_clip_matches_full_decode(tmp_path, suffix):
    path = make_bar_video(tmp_path / f"a.{suffix}", 50, "tff")
    images = [frame.image for frame in open_clip(path).decode_frames()]

    @settings(derandomize=True, deadline=None, max_examples=10)
    @given(st.integers(0, 49), st.integers(1, 5))
    def check_range(start_index, frame_count):
        frames = open_clip(path, start_index / FPS, (start_index + frame_count) / FPS).decode_frames()
        assert np.array_equal([frame.image for frame in frames], images[start_index : start_index + frame_count])

    check_range()


def test_open_clip_handles_changes_of_scan_type_and_size(tmp_path):
    segments = [(None, 64), ("tff", 64), ("bff", 64), ("tff", 96), (None, 64)]
    frame_count = 5 * BAR_POSITION_COUNT // 2  # over a second, so that each restart of the timestamps is detected
    paths = [make_bar_video(tmp_path / f"{index}.ts", frame_count, *args) for index, args in enumerate(segments)]
    (tmp_path / "mixed.ts").write_bytes(b"".join(path.read_bytes() for path in paths))
    assert_first_fields(open_clip(tmp_path / "mixed.ts").decode_frames(), range(len(segments) * frame_count))


@pytest.mark.parametrize("full_range", [False, True])
def test_deinterlacing_preserves_color_tags(tmp_path, full_range):
    path = make_video(
        tmp_path / "a.mp4",
        make_image=lambda _: make_color_chart(),
        field_order="tff",
        color_matrix="ITU709",
        full_range=full_range,
        codec_attributes={"colorspace": 1, "color_range": 2 if full_range else 1},
    )
    for frame in open_clip(path).decode_frames():
        assert np.abs(sample_quadrant_colors(frame.image) - QUADRANT_COLORS).max() <= 3


def test_open_clip_decodes_interlaced_frames_too_small_to_filter(tmp_path):
    assert len(list(open_clip(make_bar_video(tmp_path / "a.mp4", 3, "tff", height=4)).decode_frames())) == 3


def test_progressive_frames_bypass_filter_without_lookahead():
    timed_frames = [TimedItem(av.VideoFrame(64, 64), Fraction(index), Fraction(1)) for index in range(2)]
    input_iterator = iter(timed_frames)
    assert next(deinterlace_frames(input_iterator)) is timed_frames[0]
    assert next(input_iterator) is timed_frames[1]
