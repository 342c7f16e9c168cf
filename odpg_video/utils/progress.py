"""Callback types through which long operations report progress and notices."""

from collections.abc import Callable, Iterable, Iterator

ProgressCallback = Callable[[str, int, int], None]  # stage name, completed count, total count
NotifyCallback = Callable[[str], None]  # a one-line notice for the user


def ignore_message(message: str) -> None:
    pass


def ignore_progress(stage: str, completed_count: int, total_count: int) -> None:
    pass


def report_progress[Item](
    items: Iterable[Item], stage: str, total_count: int, progress: ProgressCallback
) -> Iterator[Item]:
    for completed_count, item in enumerate(items, 1):
        progress(stage, completed_count, total_count)
        yield item
