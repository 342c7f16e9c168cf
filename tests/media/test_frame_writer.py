"""Tests of `write_frames` and of output path validation."""

import gc
import re
import resource
import weakref
from fractions import Fraction
from itertools import accumulate, pairwise

import av
import cv2
import numpy as np
import pytest
from PIL import Image

from odpg_video.errors import InputError, OutputError
from odpg_video.media.clips import open_clip
from odpg_video.media.frame import Frame
from odpg_video.media.frame_writer import write_frames
from odpg_video.media.output_files import STILL_SUFFIXES, VIDEO_SUFFIXES, check_output
from tests.support.media_files import (
    QUADRANT_COLORS,
    capture_error_message,
    decode_frame_number,
    make_color_chart,
    make_numbered_image,
    make_video,
    sample_quadrant_colors,
)

FRAME_DURATION = Fraction(1, 25)


def make_frames(images, durations=None):
    """Return consecutive frames from time 0. Each lasts `FRAME_DURATION` unless `durations` is given."""
    images = list(images)
    durations = durations or [FRAME_DURATION] * len(images)
    return [
        Frame(*fields) for fields in zip(images, accumulate(durations, initial=Fraction(0)), durations, strict=False)
    ]


def write_and_decode(path, frames):
    write_frames(path, frames)
    return list(open_clip(path).decode_frames())


def make_noise_texture(height=96, width=128):
    return cv2.GaussianBlur(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8), (0, 0), 1)


@pytest.mark.parametrize("suffix", VIDEO_SUFFIXES)
def test_write_frames_preserves_times_and_durations(tmp_path, suffix):
    frames = make_frames(
        map(make_numbered_image, [1, 2, 2, 3, 4]), [Fraction(time, 100) for time in (4, 2, 150, 7, 33)]
    )
    decoded_frames = write_and_decode(tmp_path / f"out{suffix}", frames)
    assert [(decode_frame_number(frame.image), frame.time, frame.duration) for frame in decoded_frames] == [
        (decode_frame_number(frame.image), frame.time, frame.duration) for frame in frames
    ]


@pytest.mark.parametrize("fps", [Fraction(30000, 1001), Fraction(7), Fraction(2997, 100), Fraction(480)])
def test_mp4_stores_uncommon_frame_rates_exactly(tmp_path, fps):
    write_frames(tmp_path / "out.mp4", make_frames([make_color_chart()] * 9, [1 / fps] * 9))
    with av.open(tmp_path / "out.mp4") as container:
        stream = container.streams.video[0]
        assert (stream.frames, stream.average_rate, stream.duration * stream.time_base) == (9, fps, 9 / fps)


@pytest.mark.parametrize("suffix", [".gif", ".webp"])
@pytest.mark.parametrize("fps", [30, 120])
def test_animations_loop_and_preserve_total_duration(tmp_path, suffix, fps):
    decoded_frames = write_and_decode(
        tmp_path / f"out{suffix}", make_frames(map(make_numbered_image, range(fps)), [Fraction(1, fps)] * fps)
    )
    assert float(decoded_frames[-1].time + decoded_frames[-1].duration) == pytest.approx(1, abs=0.02)
    assert len(decoded_frames) == 30 if fps == 30 else len(decoded_frames) >= 40
    with Image.open(tmp_path / f"out{suffix}") as image:
        assert image.info["loop"] == 0


@pytest.mark.parametrize("suffix", VIDEO_SUFFIXES + STILL_SUFFIXES)
@pytest.mark.parametrize("frame_count", [1, 3])
def test_output_preserves_colors_is_deterministic_and_has_synthetic_notice(tmp_path, suffix, frame_count, capfd):
    first_path = tmp_path / f"写真 %d{suffix.upper()}"
    second_path = tmp_path / f"again{suffix}"
    decoded_frames = write_and_decode(first_path, make_frames([make_color_chart()] * frame_count))
    write_frames(second_path, make_frames([make_color_chart()] * frame_count))
    assert np.abs(sample_quadrant_colors(decoded_frames[-1].image) - QUADRANT_COLORS).max() <= 2
    assert first_path.read_bytes() == second_path.read_bytes()
    assert b"Synthetic media" in first_path.read_bytes()
    assert not capfd.readouterr().err


@pytest.mark.parametrize("suffix", [".mp4", ".mov"])
def test_h264_output_is_compatible_with_browsers_and_phones(tmp_path, suffix):
    path = tmp_path / f"out{suffix}"
    write_frames(path, make_frames([make_color_chart()] * 3, [Fraction(1, 90000), FRAME_DURATION, Fraction(1500)]))
    with av.open(path) as container:
        codec_context = container.streams.video[0].codec_context
        assert (codec_context.name, codec_context.pix_fmt, codec_context.profile) == ("h264", "yuv420p", "High")
        assert codec_context.level <= 31
    assert path.read_bytes().index(b"moov") < path.read_bytes().index(b"mdat")


@pytest.mark.parametrize(
    ("suffix", "mode"), [(".mp4", "RGB"), (".mov", "RGB"), (".mov", "RGBA"), (".webm", "RGB"), (".webm", "RGBA")]
)
def test_video_is_tagged_as_srgb_and_decodes_to_same_colors(tmp_path, suffix, mode):
    colors = np.array([[(level,) * 3 for level in range(0, 256, 85)], QUADRANT_COLORS.reshape(4, 3)], np.uint8)
    image = Image.fromarray(colors.repeat(32, 0).repeat(32, 1)).convert(mode)
    path = tmp_path / f"out{suffix}"
    (decoded_frame,) = write_and_decode(path, make_frames([np.asarray(image)]))
    assert np.abs(decoded_frame.image[16::32, 16::32].astype(int) - colors).max() <= 2
    with av.open(path) as container:
        # ITU-T H.273 code points: 1 is BT.709 and 13 is sRGB. A `color_range` of 1 is limited.
        for tags in (container.streams.video[0].codec_context, next(container.decode(video=0))):
            assert (tags.colorspace, tags.color_primaries, tags.color_trc, tags.color_range) == (1, 1, 13, 1)
    if suffix != ".webm":
        assert re.search(rb"colrncl[cx]\x00\x01\x00\x0d\x00\x01", path.read_bytes())


@pytest.mark.parametrize("suffix", VIDEO_SUFFIXES)
def test_static_background_is_stable_across_keyframes(tmp_path, suffix):
    images = [cv2.circle(make_noise_texture(), (index % 128, 20), 12, (250, 30, 30), -1) for index in range(270)]
    backgrounds = [
        frame.image[64:].astype(int) for frame in write_and_decode(tmp_path / f"out{suffix}", make_frames(images))
    ]
    mean_differences = [np.abs(current - previous).mean() for previous, current in pairwise(backgrounds)]
    assert max(mean_differences) < 0.5 and np.mean(mean_differences) < 0.02


def test_gif_palette_is_rebuilt_for_new_colors(tmp_path):
    decoded_frames = write_and_decode(tmp_path / "out.gif", make_frames([0 * make_color_chart(), make_color_chart()]))
    assert np.abs(sample_quadrant_colors(decoded_frames[1].image) - QUADRANT_COLORS).max() <= 2


def test_still_output_consumes_one_frame(tmp_path):
    frames = iter(make_frames([make_color_chart(), 0 * make_color_chart()]))
    assert np.array_equal(write_and_decode(tmp_path / "out.png", frames)[0].image, make_color_chart())
    assert len(list(frames)) == 1


@pytest.mark.parametrize("suffix", VIDEO_SUFFIXES)
def test_write_frames_does_not_retain_images(tmp_path, suffix):
    image_references = []

    def generate_frames():
        for index in range(60):
            image = make_numbered_image(index).copy()
            image_references.append(weakref.ref(image))
            yield Frame(image, index * FRAME_DURATION, FRAME_DURATION)
        gc.collect()
        assert sum(reference() is not None for reference in image_references) <= 4

    write_frames(tmp_path / f"out{suffix}", generate_frames())


@pytest.mark.parametrize("suffix", VIDEO_SUFFIXES)
@pytest.mark.parametrize("exception_type", [KeyboardInterrupt, InputError])
def test_interrupted_write_leaves_directory_unchanged(tmp_path, suffix, exception_type):
    def generate_frames():
        yield from make_frames([make_color_chart()] * 20)
        raise exception_type

    source = make_video(tmp_path / "source.mkv", audio_codec="aac")
    path = tmp_path / f"out{suffix}"
    path.write_text("earlier")
    with pytest.raises(exception_type):
        write_frames(path, generate_frames(), open_clip(source).audio, overwrite=True)
    assert set(tmp_path.iterdir()) == {source, path} and path.read_text() == "earlier"


@pytest.mark.parametrize("suffix", VIDEO_SUFFIXES + STILL_SUFFIXES)
@pytest.mark.parametrize("frame_count", [2, 40])
def test_full_disk_raises_output_error_and_leaves_no_file(tmp_path, suffix, frame_count):
    frames = make_frames(np.random.default_rng(0).integers(0, 256, (frame_count, 96, 128, 3), np.uint8))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        message = capture_error_message(write_frames, tmp_path / f"out{suffix}", frames, error=OutputError)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "free some space" in message and not list(tmp_path.iterdir())


def test_write_frames_preserves_file_created_during_write(tmp_path):
    def generate_frames():
        (tmp_path / "out.mp4").write_text("another render")
        yield from make_frames([make_color_chart()])

    assert "--overwrite" in capture_error_message(
        write_frames, tmp_path / "out.mp4", generate_frames(), error=OutputError
    )
    assert (tmp_path / "out.mp4").read_text() == "another render"


def test_output_has_default_permissions(tmp_path):
    (tmp_path / "plain").touch()
    write_frames(tmp_path / "out.mp4", make_frames([make_color_chart()]))
    assert (tmp_path / "out.mp4").stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_check_output_rejects_invalid_paths(tmp_path):
    clip_path = tmp_path / "dance.mp4"
    pose_directory = tmp_path / "poses"
    for directory in (pose_directory, tmp_path / "directory.mp4"):
        directory.mkdir()
    clip_path.touch()
    (tmp_path / "soft.mp4").symlink_to(clip_path)
    (tmp_path / "hard.mp4").hardlink_to(clip_path)
    (tmp_path / "linked").symlink_to(pose_directory)
    (tmp_path / "loop").symlink_to("loop")  # Simulates an inaccessible directory, also when run as root.
    initial_entries = set(tmp_path.iterdir())
    expected_causes = dict.fromkeys(["dance.mp4", "soft.mp4", "hard.mp4", "poses/../dance.mp4"], "also an input") | {
        "linked/out.mp4": "inside the input directory",
        "out.avi": ".webm",
        "gone/out.mp4": "does not exist",
        "loop/inner/out.mp4": "cannot be written",
        "directory.mp4": "is a directory",
        "x" * 300 + ".mp4": "cannot be written",
    }
    for filename, cause in expected_causes.items():
        assert cause in capture_error_message(
            check_output, tmp_path / filename, [clip_path, pose_directory], True, error=OutputError
        )
    assert "--overwrite" in capture_error_message(check_output, clip_path, [], False, error=OutputError)
    check_output(clip_path, [pose_directory], True)
    check_output(tmp_path / "new.mp4", [clip_path, pose_directory], False)
    assert set(tmp_path.iterdir()) == initial_entries
