"""Terminal output and the path type that the commands share."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from odpg_video.utils.progress import ProgressCallback

PATH_TYPE = click.Path(path_type=Path, readable=False)  # The library validates paths, with its own messages.


def print_message(message: str) -> None:
    """Print `message` as one line on stderr, above any progress bar, with control characters replaced."""
    from tqdm import tqdm

    line = re.sub(r"[\x00-\x1f\x7f-\x9f]", "?", " ".join(message.splitlines()))
    tqdm.write(f"odpg-video: {line}", file=sys.stderr)


@contextmanager
def open_progress_bar(unit: str = "frame") -> Iterator[ProgressCallback]:
    """Yield a callback that shows one bar for each stage, only on a terminal. The bar is erased on exit."""
    from tqdm import tqdm

    bars: dict[str, tqdm] = {}

    def close_bars() -> None:
        for bar in bars.values():
            bar.close()

    def update_bar(stage: str, completed_count: int, total: int) -> None:
        if stage not in bars:
            close_bars()
            bars[stage] = tqdm(desc=stage, total=total, initial=completed_count, unit=unit, leave=False, disable=None)
        bars[stage].total = total
        bars[stage].update(completed_count - bars[stage].n)

    try:
        yield update_bar
    finally:
        close_bars()
