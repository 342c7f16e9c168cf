"""Tests of `TimeRange`."""

from fractions import Fraction
from itertools import accumulate, count, pairwise

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from odpg_video.media.time_range import SNAP_TOLERANCE_SECONDS, TimedItem, TimeRange
from tests.support.media_files import capture_error_message


def make_timeline(durations):
    """Return consecutive items from time 0, whose value is their index."""
    return [TimedItem(*fields) for fields in zip(count(), accumulate(durations, initial=Fraction(0)), durations)]


def test_trimming_preserves_constant_frame_rate():
    frame_duration = Fraction(1001, 30000)
    selected_items = list(TimeRange(1, 2).select_items(make_timeline([frame_duration] * 90)))
    assert selected_items == [TimedItem(30 + index, index * frame_duration, frame_duration) for index in range(30)]


def test_trimming_shortens_long_frames():
    assert list(TimeRange(2, 6).select_items(make_timeline([Fraction(5)] * 3))) == [(0, 0, 3), (1, 3, 1)]


def test_resampling_drops_and_repeats_evenly_despite_rounded_times():
    times = [Fraction(round(index * 1000 / 30), 1000) for index in range(7)]
    items = make_timeline([end - start for start, end in pairwise(times)])
    assert [timed_item.item for timed_item in TimeRange(fps=Fraction(15)).select_items(items)] == [0, 2, 4]
    assert [timed_item.item for timed_item in TimeRange(fps=Fraction(60)).select_items(items)] == sorted(
        2 * [*range(6)]
    )


def test_select_items_stops_reading_at_end():
    infinite_items = (TimedItem(index, Fraction(index), Fraction(1)) for index in count())
    assert len(list(TimeRange(end=3).select_items(infinite_items))) == 3


@pytest.mark.parametrize(
    "arguments", [(-1,), (float("nan"),), (2, 2), (None, 0), (0, float("inf")), (0, 1, Fraction(0)), (0, 1, 1000)]
)
def test_time_range_rejects_invalid_arguments(arguments):
    assert capture_error_message(TimeRange, *arguments).startswith("--")


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.integers(1, 700), min_size=1, max_size=30),
    st.integers(0, 2000),
    st.integers(1, 4000),
    st.none() | st.integers(1, 60).map(Fraction),
)
def test_selected_items_are_contiguous_ordered_and_of_requested_duration(
    durations_ms, start_ms, range_duration_ms, fps
):
    assume(start_ms < sum(durations_ms))
    items = make_timeline([Fraction(duration, 1000) for duration in durations_ms])
    selected_items = list(TimeRange(start_ms / 1000, (start_ms + range_duration_ms) / 1000, fps).select_items(items))
    assert selected_items[0].time == 0 and all(timed_item.duration > 0 for timed_item in selected_items)
    assert all(
        previous.time + previous.duration == current.time and previous.item <= current.item
        for previous, current in pairwise(selected_items)
    )
    expected_duration = Fraction(min(range_duration_ms, sum(durations_ms) - start_ms), 1000)
    assert abs(
        selected_items[-1].time + selected_items[-1].duration - expected_duration
    ) <= 2 * SNAP_TOLERANCE_SECONDS + (1 / fps if fps else 0)
