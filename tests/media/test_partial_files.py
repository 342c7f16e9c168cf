"""Tests of the removal of partial files that a killed process leaves."""

import errno
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
from filelock import FileLock

from odpg_video.media import partial_files
from odpg_video.media.output_files import check_output, write_atomically

WRITER_SCRIPT = """
import sys
from odpg_video.media.output_files import write_atomically
with write_atomically(sys.argv[1], False) as path:
    path.write_text("complete")
    print(flush=True)
    sys.stdin.readline()
"""


@contextmanager
def start_blocked_writer(path):
    """Yield a process that is in the middle of writing `path` until its stdin is closed."""
    command = [sys.executable, "-c", WRITER_SCRIPT, path]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment) as process:
        assert process.stdout.readline()
        yield process


def write_file(path):
    with write_atomically(path, overwrite=True) as temporary_path:
        temporary_path.write_text("complete")


def list_filenames(directory):
    return os.listdir(directory)  # noqa: PTH208 - `iterdir` calls `os.scandir`, which a test replaces


def set_age(path, hours):
    os.utime(path, (time.time() - hours * 3600,) * 2)


@pytest.mark.parametrize("write", [write_file, lambda path: check_output(path, [], False)])
def test_write_removes_files_of_killed_writer_but_not_of_live_writer(tmp_path, write):
    with start_blocked_writer(tmp_path / "live.mp4"):
        live_paths = set(tmp_path.iterdir())
        for path in live_paths:
            set_age(path, 100)
        with start_blocked_writer(tmp_path / "killed.mp4") as process:
            process.kill()
        assert set(tmp_path.iterdir()) > live_paths
        write(tmp_path / "next.png")
        assert set(tmp_path.iterdir()) - {tmp_path / "next.png"} == live_paths
    assert set(list_filenames(tmp_path)) - {"next.png"} == {"live.mp4"}


@pytest.mark.parametrize(
    ("filename", "age_hours", "is_removed"),
    [
        (".partial-0123456789ab.mp4", 25, True),
        (".partial-0123456789ab.mp4", 23, False),
        (".partial-0123456789ab.lock", 25, True),
        (".partial-0123456789ab.lock", 0, False),
        (".partial-notes.txt", 25, False),
        (".partial-0123456789abc.mp4", 25, False),
        (".partial-0123456789ab.mp4.bak", 25, False),
        ("my.partial-0123456789ab.mp4", 25, False),
    ],
)
def test_file_without_lock_is_removed_only_if_stale_and_ours(tmp_path, filename, age_hours, is_removed):
    (tmp_path / filename).touch()
    set_age(tmp_path / filename, age_hours)
    write_file(tmp_path / "out.txt")
    assert (tmp_path / filename).exists() != is_removed


def test_directories_and_links_are_not_removed(tmp_path):
    (tmp_path / "target").touch()
    (tmp_path / ".partial-0123456789ab.mp4").symlink_to("target")
    (tmp_path / ".partial-ba9876543210").mkdir()
    for path in tmp_path.iterdir():
        set_age(path, 25)
    write_file(tmp_path / "out.txt")
    assert len(list_filenames(tmp_path)) == 4


def test_write_succeeds_and_is_not_removed_on_file_system_without_locks(tmp_path, monkeypatch):
    def raise_lock_error(lock):
        Path(lock.lock_file).touch()
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(FileLock, "acquire", raise_lock_error)
    with write_atomically(tmp_path / "first.txt", False):
        monkeypatch.undo()
        write_file(tmp_path / "second.txt")
    assert sorted(list_filenames(tmp_path)) == ["first.txt", "second.txt"]


def test_concurrent_threads_do_not_remove_each_others_files(tmp_path):
    paths = [tmp_path / f"{index}.txt" for index in range(100)]
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(write_file, paths))
    assert set(tmp_path.iterdir()) == set(paths)


def test_scan_cost_is_linear_in_write_count(tmp_path, monkeypatch):
    scanned_entry_counts = []
    scandir = os.scandir

    def count_entries(directory):
        scanned_entry_counts.append(len(list_filenames(directory)))
        return scandir(directory)

    monkeypatch.setattr(partial_files, "SCANNED_ENTRIES_PER_WRITE", 4)
    monkeypatch.setattr(os, "scandir", count_entries)
    for index in range(100):
        write_file(tmp_path / f"{index}.txt")
    assert max(scanned_entry_counts) > 75 and sum(scanned_entry_counts) <= 5 * 100
