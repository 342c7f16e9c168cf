"""Benchmark utilities: sample clips, timed runs of the installed command, and Markdown table output."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import click

from odpg_video.media.clips import open_clip
from odpg_video.media.frame import Frame
from odpg_video.media.frame_writer import write_frames
from odpg_video.utils import cache

REPOSITORY_ROOT = Path(__file__).parents[2]
PERSON_PATH, SHIRT_PATH, DANCE_PATH = (
    REPOSITORY_ROOT / "samples" / name for name in ("person.jpg", "shirt.jpg", "dance.mp4")
)
EXECUTABLE_PATH = Path(sys.executable).with_name("odpg-video")
FRAME_DURATION_SECONDS = Fraction(1, 24)
_MAX_RSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024
_BYTES_PER_MEGABYTE = 1e6
# A child's peak memory includes its parent's at the fork, so a minimal process starts and measures the command.
_LAUNCHER_SCRIPT = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


class ResourceUsage(NamedTuple):
    """Wall-clock time and peak resident memory of one command."""

    seconds: float
    peak_megabytes: float  # of its largest process


def run_command(*arguments: object) -> ResourceUsage:
    """Run `odpg-video` with `arguments` and return its resource usage. Raise `ClickException` if it fails."""
    command = [sys.executable, "-S", "-c", _LAUNCHER_SCRIPT, EXECUTABLE_PATH, *map(str, arguments)]
    seconds, process = time_call(lambda: subprocess.run(command, capture_output=True, text=True))
    if process.returncode:
        raise click.ClickException(process.stderr.partition("Traceback")[0].strip() or f"{arguments[0]} failed")
    return ResourceUsage(seconds, int(process.stdout) * _MAX_RSS_UNIT_BYTES / _BYTES_PER_MEGABYTE)


def time_call[Result](function: Callable[[], Result]) -> tuple[float, Result]:
    """Call `function`, and return the elapsed seconds and its result."""
    start_time = time.perf_counter()
    result = function()
    return time.perf_counter() - start_time, result


@contextmanager
def create_temporary_workspace() -> Iterator[Path]:
    """Yield a temporary directory, and redirect this process's cache to an empty subdirectory of it."""
    with TemporaryDirectory() as directory:
        os.environ[cache.DIRECTORY_VARIABLE] = str(Path(directory, "cache"))
        os.environ.pop(cache.LIMIT_VARIABLE, None)
        yield Path(directory)


def create_uncached_clip(directory: Path, frame_count: int) -> Path:
    """Write `frame_count` frames of the sample clip, looped forward and backward, and return the file's path.

    Each clip in `directory` starts one frame later than the previous one, so that it always misses the cache.
    """
    images = [frame.image for frame in open_clip(DANCE_PATH).decode_frames()]
    clip_index = len(list(directory.glob("clip*")))
    selected_images = islice(cycle(images + images[::-1]), clip_index, clip_index + frame_count)
    clip_path = directory / f"clip{clip_index}.mp4"
    write_frames(
        clip_path,
        (
            Frame(image, index * FRAME_DURATION_SECONDS, FRAME_DURATION_SECONDS)
            for index, image in enumerate(selected_images)
        ),
    )
    return clip_path


def print_table_row(*cells: object) -> None:
    """Print `cells` as a Markdown table row, with floats rounded to one decimal."""
    click.echo("| " + " | ".join(f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in cells) + " |")


def print_table_header(*column_names: str) -> None:
    click.echo()
    print_table_row(*column_names)
    print_table_row(*["---"] * len(column_names))
