import threading
import time
from itertools import count, islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from odpg_video import Settings, film
from odpg_video.utils.concurrency import get_worker_count, map_prefetched, prefetch_items, run_in_background
from tests.support.command_runner import PERSON


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.integers(0, 3), max_size=12), st.integers(1, 4))
def test_map_prefetched_preserves_order(delays, worker_count):
    items = list(enumerate(delays))
    assert (
        list(prefetch_items(map_prefetched(lambda item: time.sleep(item[1] / 1000) or item, items, worker_count)))
        == items
    )


def test_prefetch_is_bounded_and_leaks_no_thread():
    initial_thread_count, numbers = threading.active_count(), count()
    assert list(islice(map_prefetched(abs, prefetch_items(numbers), 2), 5)) == [0, 1, 2, 3, 4]
    assert next(numbers) < 20 and threading.active_count() <= initial_thread_count


def test_map_prefetched_raises_error_at_its_index():
    results = prefetch_items(map_prefetched(lambda n: 6 // n, [3, 2, 0, 1], 3))
    assert [next(results), next(results)] == [2, 3]
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_worker_count_decreases_with_frame_size(monkeypatch):
    monkeypatch.setattr("os.process_cpu_count", lambda: 64)
    assert [get_worker_count(size) for size in [(512, 768), (1080, 1920), (4096, 4096)]] == [8, 4, 1]


def test_background_progress_is_reported_on_waiting_thread():
    def run_job(report):
        report("Tracking", 1, 2), report("Tracking", 2, 2)
        return "track"

    reports = []
    with run_in_background(run_job, lambda *counts: reports.append((*counts, threading.current_thread()))) as wait:
        assert wait() == "track"
    assert reports == [("Tracking", index, 2, threading.current_thread()) for index in (1, 2)]


def test_background_error_propagates_to_waiting_thread():
    with run_in_background(lambda _: 1 / 0, print) as wait, pytest.raises(ZeroDivisionError):
        wait()


def test_exception_in_block_cancels_background_job():
    initial_thread_count = threading.active_count()
    with pytest.raises(KeyError), run_in_background(lambda report: [report("Tracking", n, n) for n in count()], print):
        raise KeyError
    assert threading.active_count() <= initial_thread_count


@pytest.mark.parametrize("stride", [1, 3])
def test_frames_are_independent_of_core_count(monkeypatch, stride):
    renders = []
    for core_count in (1, 5):
        monkeypatch.setattr("os.process_cpu_count", lambda core_count=core_count: core_count)
        renders.append(
            [frame.image for frame in film(PERSON, None, "sway", Settings(size=256, end=0.25, stride=stride)).frames]
        )
    assert len(renders[0]) > 5 and np.array_equal(*renders)
