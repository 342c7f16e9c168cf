"""Ordered, bounded thread-pool helpers. Threads suffice because the expensive calls release the GIL."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import repeat, takewhile
from queue import SimpleQueue
from threading import Event
from typing import Any

from odpg_video.utils.progress import ProgressCallback

MAX_WORKER_COUNT = 8  # additional threads only contend for the GIL
MAX_CONCURRENT_PIXELS = 8_400_000  # four full HD frames
_END_SENTINEL: Any = object()


def get_worker_count(size: Sequence[int]) -> int:
    """Return one worker for each core, reduced for a large frame `size` because each worker holds several frames."""
    return max(min(os.process_cpu_count() or 1, MAX_WORKER_COUNT, MAX_CONCURRENT_PIXELS // math.prod(size)), 1)


def map_prefetched[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], worker_count: int
) -> Iterator[Result]:
    """Yield `function(item)` in input order from `worker_count` threads, with `worker_count + 2` results pending."""
    pool = ThreadPoolExecutor(worker_count)
    try:
        yield from pool.map(function, items, buffersize=worker_count + 2)
    finally:
        pool.shutdown(cancel_futures=True)


def prefetch_items[Item](items: Iterable[Item]) -> Iterator[Item]:
    """Yield `items`, advancing their iterator on a background thread."""
    source = iter(items)
    return takewhile(
        lambda item: item is not _END_SENTINEL,
        map_prefetched(lambda _: next(source, _END_SENTINEL), repeat(None), worker_count=1),
    )


def pair_with_outputs[Item, Result](
    transform: Callable[[Iterator[Item]], Iterable[Result]], items: Iterable[Item]
) -> Iterator[tuple[Item, Result]]:
    """Yield each item with its result from `transform`, a one-to-one stream function that may prefetch its input.

    `itertools.tee` is not used because it frees items in blocks of 57, and an item may contain a whole frame.
    """
    pending_items: deque[Item] = deque()

    def record_item(item: Item) -> Item:
        pending_items.append(item)
        return item

    for result in transform(map(record_item, items)):
        yield pending_items.popleft(), result


@contextmanager
def run_in_background[Result](
    job: Callable[[ProgressCallback], Result], report: ProgressCallback
) -> Iterator[Callable[[], Result]]:
    """Run `job` on a thread and yield a function that waits for its result. Leaving the block cancels `job`.

    `report` receives the progress of `job` on the waiting thread. Cancellation takes effect at its next report.
    """
    progress_queue = SimpleQueue[tuple[str, int, int] | None]()
    cancelled = Event()

    def enqueue_progress(stage: str, completed_count: int, total_count: int) -> None:
        if cancelled.is_set():
            raise CancelledError
        progress_queue.put((stage, completed_count, total_count))

    def wait_for_result() -> Result:
        while update := progress_queue.get():
            report(*update)
        return future.result()

    with ThreadPoolExecutor(1) as pool:
        try:
            future = pool.submit(job, enqueue_progress)
            future.add_done_callback(lambda _: progress_queue.put(None))
            yield wait_for_result
        finally:
            cancelled.set()
