"""Tests of audio transcoding, trimming and synchronization."""

from fractions import Fraction
from itertools import accumulate, islice

import av
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from odpg_video.media.clips import open_clip
from odpg_video.media.frame_writer import write_frames
from odpg_video.media.interpolation import multiply_frame_rate
from tests.support.media_files import decode_frame_number, detect_beeps, make_constant_rate_times, make_video

# Silence between beeps and a range. A lossy source encoder spreads a beep by less than this above the threshold.
GUARD_SECONDS = 0.004
MAX_SILENCE_AMPLITUDE = 0.1  # The beeps have an amplitude of 0.5 or more.
MAX_PRIMING_AND_PADDING_SECONDS = 2048 / 44100


def copy_clip(source, path, *range_args):
    """Decode `source` with the (start, end, fps) in `range_args`, write it to `path`, and return `path`."""
    clip = open_clip(source, *range_args)
    write_frames(path, clip.decode_frames(), clip.audio)
    return path


def make_beep_times_around(start, end):
    """Return the times of contiguous beeps that fill the second before `start` and the second after `end`."""
    offsets = GUARD_SECONDS + 0.05 * np.arange(20)
    return [*(start - 0.05 - offsets), *(end + offsets)]


def assert_stores_only_silence(path, duration):
    """Check every stored sample of `path`, including those that an edit list or a padding count hides."""
    with av.open(path, options={"ignore_editlist": "1"}) as container:
        container.streams.audio[0].codec_context.options = {"flags2": "+skip_manual"}
        frames = list(container.decode(audio=0))
    assert max(np.abs(frame.to_ndarray()).max() for frame in frames) < MAX_SILENCE_AMPLITUDE
    assert sum(frame.samples / frame.sample_rate for frame in frames) <= duration + MAX_PRIMING_AND_PADDING_SECONDS


def shorten_edit_list(path, track_index, fraction):
    """Scale the duration of the only edit of a track, which hides its end without removing a packet."""
    content = bytearray(path.read_bytes())
    offset = content.rindex(b"moov")
    for _ in range(track_index + 1):
        offset = content.index(b"elst", offset) + 12
    duration = int.from_bytes(content[offset : offset + 4])
    content[offset : offset + 4] = round(duration * fraction).to_bytes(4)
    path.write_bytes(content)


def read_presentation_times(path):
    """Return a dict from each frame number to the time of its first occurrence."""
    with av.open(path) as container:
        numbered_times = [
            (decode_frame_number(frame.to_ndarray(format="rgb24")), frame.time) for frame in container.decode(video=0)
        ]
    return dict(reversed(numbered_times))


@pytest.mark.parametrize("suffix", ["mp4", "mov", "webm"])
@pytest.mark.parametrize(
    ("filename", "video_options"),
    [
        ("a.mp4", {"audio_codec": "aac", "sample_rate": 44100}),
        ("a.ts", {"audio_codec": "aac"}),
        ("a.mkv", {"audio_codec": "aac"}),
        ("a.mkv", {"audio_codec": "libopus"}),
        ("a.mkv", {"audio_codec": "libmp3lame"}),
        ("a.mkv", {"audio_codec": "flac", "sample_rate": 96000}),
        ("a.mp4", {"audio_codec": "ac3", "layout": "5.1(side)"}),
        ("a.mov", {"audio_codec": "pcm_s16le", "layout": "mono", "sample_rate": 8000}),
        ("a.avi", {"audio_codec": "pcm_s16le", "codec": "mpeg4", "timescale": 30}),
    ],
)
def test_audio_stays_in_sync_for_every_source_codec(tmp_path, filename, video_options, suffix):
    source = make_video(tmp_path / filename, make_constant_rate_times(30), beep_times=[0.2, 0.8], **video_options)
    output_path = copy_clip(source, tmp_path / f"out.{suffix}")
    beep_times, end_time = detect_beeps(output_path)
    assert beep_times == pytest.approx([0.2, 0.8], abs=0.01) and end_time == pytest.approx(1, abs=0.03)
    assert read_presentation_times(output_path)[0] == 0
    with av.open(output_path) as container:
        codec = container.streams.audio[0].codec_context.codec.canonical_name
    assert codec == ("opus" if suffix == "webm" else "aac")


@pytest.mark.parametrize(
    ("codec", "suffix"), [("aac", "mp4"), ("aac", "mov"), ("aac", "webm"), ("libopus", "webm"), ("flac", "mp4")]
)
@pytest.mark.parametrize("hidden_seconds", [1, 0.02])
def test_audio_hidden_by_edit_list_is_not_stored(tmp_path, codec, suffix, hidden_seconds):
    source = make_video(
        tmp_path / "a.mp4",
        make_constant_rate_times(12, 25),
        fps=25,
        audio_codec=codec,
        beep_times=make_beep_times_around(0, 0.48),
        audio_span=(-hidden_seconds, 0.48 + hidden_seconds),
    )
    assert_stores_only_silence(copy_clip(source, tmp_path / f"out.{suffix}"), 0.48)


@pytest.mark.parametrize("track_indexes", [(0, 1), (1,)])
def test_audio_after_end_of_edit_list_is_not_stored(tmp_path, track_indexes):
    source = make_video(
        tmp_path / "a.mp4", make_constant_rate_times(60), audio_codec="aac", beep_times=make_beep_times_around(-1, 0.9)
    )
    for track_index in track_indexes:
        shorten_edit_list(source, track_index, 0.45)
    assert_stores_only_silence(copy_clip(source, tmp_path / "out.mp4"), 0.9)


@settings(derandomize=True, deadline=None, database=None, max_examples=20)
@given(
    source_format=st.sampled_from(
        [("mp4", "aac", 44100), ("ts", "aac", 48000), ("mkv", "libopus", 48000), ("mov", "pcm_s16le", 8000)]
    ),
    suffix=st.sampled_from(["mp4", "mov", "webm"]),
    start_index=st.integers(0, 30),
    frame_count=st.integers(1, 12),
    has_end=st.booleans(),
)
@example(("mp4", "aac", 44100), "mp4", 2, 11, True)
@example(("mkv", "libopus", 48000), "webm", 1, 5, False)
def test_audio_outside_rendered_range_is_not_stored(
    tmp_path_factory, source_format, suffix, start_index, frame_count, has_end
):
    directory = tmp_path_factory.mktemp("range")
    source_suffix, codec, sample_rate = source_format
    start, end = start_index / 25, (start_index + frame_count) / 25
    source = make_video(
        directory / f"a.{source_suffix}",
        make_constant_rate_times(50, 25),
        fps=25,
        audio_codec=codec,
        sample_rate=sample_rate,
        beep_times=make_beep_times_around(start, end),
    )
    clip = open_clip(source, start, end if has_end else None)
    write_frames(directory / f"out.{suffix}", islice(clip.decode_frames(), frame_count), clip.audio)
    assert_stores_only_silence(directory / f"out.{suffix}", end - start)


@pytest.mark.parametrize("suffix", ["mp4", "webm"])
@pytest.mark.parametrize(
    ("start", "end", "expected_beep_times"), [(2, 3, [0.5]), (None, 1, [0.5]), (0.067, 1.067, [0.433])]
)
def test_start_and_end_trim_audio(tmp_path, suffix, start, end, expected_beep_times):
    source = make_video(
        tmp_path / "a.mp4",
        make_constant_rate_times(120),
        audio_codec="aac",
        sample_rate=44100,
        beep_times=[0.5, 1.2, 2.5, 3.2],
    )
    detected_beep_times, end_time = detect_beeps(
        copy_clip(source, tmp_path / f"out.{suffix}", start, end, Fraction(10))
    )
    assert detected_beep_times == pytest.approx(expected_beep_times, abs=0.005) and end_time == pytest.approx(
        1, abs=0.03
    )


@pytest.mark.parametrize(("video_start", "audio_span"), [(1, (0, 4)), (0, (1, 2)), (1, (1.05, 2))])
def test_audio_stays_in_sync_when_streams_start_at_different_times(tmp_path, video_start, audio_span):
    times = [video_start + time for time in make_constant_rate_times(60)]
    source = make_video(tmp_path / "a.mkv", times, audio_codec="flac", beep_times=[1.5], audio_span=audio_span)
    beep_times, end_time = detect_beeps(copy_clip(source, tmp_path / "out.mp4"))
    assert beep_times == pytest.approx([1.5 - video_start], abs=0.005) and end_time < 2.03


def test_audio_stays_in_sync_after_long_leading_gap(tmp_path):
    source = make_video(
        tmp_path / "a.mkv", range(9), audio_codec="flac", sample_rate=22050, beep_times=[7.5], audio_span=(7, 8)
    )
    assert detect_beeps(copy_clip(source, tmp_path / "out.mp4"))[0] == pytest.approx([7.5], abs=0.005)


def test_audio_is_continuous_across_concatenated_recordings(tmp_path):
    source = make_video(tmp_path / "a.ts", make_constant_rate_times(60), audio_codec="aac", beep_times=[1])
    source.write_bytes(2 * source.read_bytes())
    assert detect_beeps(copy_clip(source, tmp_path / "out.mp4"))[0] == pytest.approx([1, 3], abs=1 / 30)


def test_range_after_end_of_audio_has_no_audio_track(tmp_path):
    source = make_video(tmp_path / "a.mp4", make_constant_rate_times(120), audio_codec="aac", audio_span=(0, 1))
    for suffix in ("mp4", "webm"):
        assert list(read_presentation_times(copy_clip(source, tmp_path / f"out.{suffix}", 3))) == [*range(119, 89, -1)]
        assert open_clip(tmp_path / f"out.{suffix}").audio is None


@pytest.mark.parametrize(("suffix", "factor"), [("mp4", 1), ("mp4", 2), ("webm", 1)])
def test_audio_stays_in_sync_after_one_minute_at_variable_frame_rate(tmp_path, suffix, factor):
    durations_ms = np.random.default_rng(0).integers(15, 186, 620).tolist()
    times = [Fraction(time, 1000) for time in accumulate(durations_ms, initial=0)]
    assert times[-5] > 60
    source = make_video(
        tmp_path / "a.mp4", times, audio_codec="aac", layout="mono", sample_rate=22050, beep_times=[times[-5]]
    )
    clip = open_clip(source)
    output_path = tmp_path / f"out.{suffix}"
    write_frames(
        output_path,
        multiply_frame_rate(
            clip.decode_frames(), factor, lambda image_a, image_b, fractions, _: [image_a] * len(fractions)
        ),
        clip.audio,
    )
    (beep_time,), _ = detect_beeps(output_path)
    assert read_presentation_times(output_path)[len(times) - 5] == pytest.approx(beep_time, abs=0.005)
    assert beep_time == pytest.approx(float(times[-5]), abs=0.005)
