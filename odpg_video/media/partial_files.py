"""The temporary files of atomic writes, and the removal of those that a killed process leaves.

A writer holds a lock file for the whole lifetime of its partial file, and the operating system releases the lock when
the process dies. Unlike a process ID, a lock is also meaningful to other containers and hosts that share the directory.
"""

import os
import re
import secrets
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

PARTIAL_FILE_PREFIX = ".partial-"  # filename prefix of a temporary file that is being written, and of its lock file
LOCK_SUFFIX = ".lock"
TOKEN_BYTES = 6
PARTIAL_FILENAME_PATTERN = re.compile(rf"({re.escape(PARTIAL_FILE_PREFIX)}[0-9a-f]{{{2 * TOKEN_BYTES}}})(\.\w+)?")
# Where no lock shows whether the writer is alive, a file that is unmodified for this long is abandoned.
STALE_AGE_SECONDS = 24 * 3600
# A directory of n entries is scanned once in n / this many writes, so that the amortized cost of a write is constant.
SCANNED_ENTRIES_PER_WRITE = 200

_skipped_scan_counts: dict[Path, int] = {}  # by directory: how many of the next writes do not scan it


@contextmanager
def create_partial_file(path: Path) -> Iterator[Path]:
    """Yield a new empty file with the directory and suffix of `path`. Delete it on exit, unless it was renamed."""
    stem = PARTIAL_FILE_PREFIX + secrets.token_hex(TOKEN_BYTES)
    partial_path = path.with_name(stem + path.suffix)
    lock_path = path.with_name(stem + LOCK_SUFFIX)
    lock = FileLock(lock_path, blocking=False, thread_local=False)
    try:
        try:
            lock.acquire()
        except OSError:  # The file system has no locks. An unheld lock file would declare the writer dead.
            _remove_lock_file(lock_path)
        partial_path.touch(exist_ok=False)  # `tempfile` would make it readable only by its owner.
        yield partial_path
    finally:
        with suppress(OSError):  # Do not mask the error that interrupted the write.
            partial_path.unlink()
        lock.release()
        _remove_lock_file(lock_path)


def remove_abandoned_files(directory: Path) -> None:
    """Delete the partial files in `directory` whose writers are dead. Files that cannot be deleted are ignored."""
    directory = directory.absolute()
    if (skipped_scan_count := _skipped_scan_counts.pop(directory, 0)) > 0:
        _skipped_scan_counts[directory] = skipped_scan_count - 1
        return
    paths_by_stem = defaultdict(list)
    entry_count = 0
    with suppress(OSError), os.scandir(directory) as entries:
        for entry in entries:
            entry_count += 1
            if (match := PARTIAL_FILENAME_PATTERN.fullmatch(entry.name)) and entry.is_file(follow_symlinks=False):
                paths_by_stem[match[1]].append(directory / entry.name)
    if entry_count >= SCANNED_ENTRIES_PER_WRITE:
        _skipped_scan_counts[directory] = entry_count // SCANNED_ENTRIES_PER_WRITE
    for stem, paths in paths_by_stem.items():
        with suppress(OSError):  # includes the `Timeout` of a held lock
            _remove_if_abandoned(paths, directory / (stem + LOCK_SUFFIX))


def _remove_if_abandoned(paths: list[Path], lock_path: Path) -> None:
    """Delete `paths`, the files of one write, if `lock_path` is released or, without a usable lock, they are stale."""
    # A lock file alone is not probed: its writer may have created it and not yet acquired it.
    if lock_path in paths and len(paths) > 1:
        with FileLock(lock_path, blocking=False):
            for path in set(paths) - {lock_path}:
                path.unlink(missing_ok=True)
        _remove_lock_file(lock_path)
    else:
        for path in paths:
            if time.time() - path.stat().st_mtime > STALE_AGE_SECONDS:
                path.unlink()


def _remove_lock_file(lock_path: Path) -> None:
    with suppress(OSError):  # On Windows, this fails while another process probes the lock; that process deletes it.
        lock_path.unlink()
