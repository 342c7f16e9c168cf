"""Validation of output paths, which must not overwrite an input, and atomic file writes."""

import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from odpg_video.errors import OutputError
from odpg_video.media.partial_files import create_partial_file, remove_abandoned_files

STILL_SUFFIXES = (".png", ".jpg", ".jpeg")
VIDEO_SUFFIXES = (".mp4", ".mov", ".webm", ".gif", ".webp")
ALPHA_SUFFIXES = (".webm", ".mov", ".webp", ".gif", ".png")
SYNTHETIC_MEDIA_NOTICE = "Synthetic media, made with odpg-video"
_WRITE_PROBE_BYTES = 4096  # one block: some file systems store smaller files inline, even when the disk is full


def check_output(
    path: str | os.PathLike,
    inputs: Iterable[Path],
    overwrite: bool,
    suffixes: tuple[str, ...] = VIDEO_SUFFIXES + STILL_SUFFIXES,
) -> None:
    """Raise `OutputError` if `path` cannot be written or overlaps one of `inputs`. Call it before a long operation."""
    path = Path(path)
    with translate_write_errors(path):
        for input_path in map(Path, inputs):
            _check_no_input_overlap(path, input_path)
        check_suffix(path, suffixes)
        _check_path_available(path, overwrite)
        remove_abandoned_files(path.parent)  # They may be what fills the disk.
        # Only an actual write detects missing permissions, a read-only mount or a full disk.
        with create_partial_file(path) as probe_path:
            probe_path.write_bytes(bytes(_WRITE_PROBE_BYTES))


def check_suffix(path: Path, suffixes: tuple[str, ...]) -> None:
    if path.suffix.lower() not in suffixes:
        raise OutputError(f"{path}: the file extension is not a supported format; use one of {', '.join(suffixes)}")


def check_supports_alpha(path: Path) -> None:
    if path.suffix.lower() not in ALPHA_SUFFIXES:
        raise OutputError(
            f"{path}: this format has no transparency; end the name in one of {', '.join(ALPHA_SUFFIXES)}"
        )


@contextmanager
def write_atomically(path: str | os.PathLike, overwrite: bool) -> Iterator[Path]:
    """Yield a temporary path with the same suffix. Rename it to `path` if the block succeeds, else delete it."""
    path = Path(path)
    with translate_write_errors(path):
        _check_path_available(path, overwrite)
        remove_abandoned_files(path.parent)
        with create_partial_file(path) as temporary_path:
            yield temporary_path
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())  # Some file systems report a full disk only on fsync.
            _check_path_available(path, overwrite)  # `path` may have been created while the block ran.
            temporary_path.replace(path)


def _check_no_input_overlap(path: Path, input_path: Path) -> None:
    """Raise `OutputError` if `path` is the same file as `input_path`, or is inside that directory."""
    if not input_path.exists():
        return
    if path.exists() and path.samefile(input_path):
        raise OutputError(f"{path}: it is also an input, which is never replaced; choose another output name")
    ancestors = (*path.resolve().parents, path.parent)
    if input_path.is_dir() and any(ancestor.exists() and ancestor.samefile(input_path) for ancestor in ancestors):
        raise OutputError(f"{path}: it is inside the input directory {input_path}; write it somewhere else")


def _check_path_available(path: Path, overwrite: bool) -> None:
    """Raise `OutputError` unless `path` is new in an existing directory, or is a file and `overwrite` is set."""
    try:
        path.lstat()  # `exists` would suppress the errors for an overlong name or an inaccessible directory.
    except FileNotFoundError:
        if path.parent.is_dir():
            return
        raise OutputError(f"{path}: the directory {path.parent} does not exist; create it, or choose another") from None
    if path.exists() and not path.is_file():
        raise OutputError(f"{path}: it is a directory, pipe or device; give the name of a file")
    if not overwrite:
        raise OutputError(f"{path}: it already exists; pass --overwrite to replace it, or choose another name")


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Translate `OSError` to an `OutputError` that names `path`."""
    try:
        yield
    except OSError as error:
        is_disk_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "free some space, or write to another disk" if is_disk_full else "choose another name or directory"
        raise OutputError(f"{path}: cannot be written ({error.strerror or error}); {remedy}") from error
