"""The lookbook's output directory.

A record file marks its video and poster as created by the lookbook. It is a placeholder until both are written, so a
valid record implies complete files even after a crash.
"""

import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from odpg_video.errors import OutputError
from odpg_video.lookbook.tasks import EncodedVideo
from odpg_video.media.output_files import translate_write_errors, write_atomically
from odpg_video.media.partial_files import PARTIAL_FILE_PREFIX
from odpg_video.media.synthetic_mark import add_synthetic_mark_to_webp

STORE_FORMAT_VERSION = 1
PAGE_FILENAME = "index.html"
MANIFEST_FILENAME = "manifest.json"
VIDEOS_DIRECTORY = "looks"
POSTERS_DIRECTORY = "posters"
THUMBNAILS_DIRECTORY = "sources"
STATE_DIRECTORY = ".lookbook"
RECORDS_DIRECTORY = f"{STATE_DIRECTORY}/records"
RESERVED_NAMES = (PAGE_FILENAME, MANIFEST_FILENAME, VIDEOS_DIRECTORY, POSTERS_DIRECTORY, THUMBNAILS_DIRECTORY)
PLACEHOLDER_RECORD = b"{}"


class RenderRecord(BaseModel):
    """The stored metadata of a rendered video."""

    fingerprint: str
    video_bytes: int
    poster_bytes: int
    width: int
    height: int
    seconds: float


class VideoFiles[Value](NamedTuple):
    """A value for each of the files of one entry."""

    record: Value
    video: Value
    poster: Value


class OutputStore:
    """Reads and writes the files in an output directory. Use `open_output_store` to create and lock it."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.scratch_directory = directory / STATE_DIRECTORY / "scratch"

    def list_video_filenames(self) -> list[str]:
        """Return the name of each video that has a record file, valid or not."""
        return sorted(path.stem for path in (self.directory / RECORDS_DIRECTORY).glob("[!.]*.json"))

    def is_same_record(self, video_filename: str, other_video_filename: str) -> bool:
        path, other_path = (self._get_paths(filename).record for filename in (video_filename, other_video_filename))
        return other_path.exists() and path.samefile(other_path)

    def find_foreign_file(self, video_filename: str) -> Path | None:
        """Return a file without a record that saving `video_filename` would overwrite, if there is one."""
        paths = self._get_paths(video_filename)
        return None if paths.record.exists() else next(filter(os.path.lexists, (paths.video, paths.poster)), None)

    def load_record(self, video_filename: str) -> RenderRecord | None:
        """Return the record of `video_filename` if it matches the video's and the poster's sizes."""
        paths = self._get_paths(video_filename)
        try:
            record = RenderRecord.model_validate_json(paths.record.read_bytes())
            is_complete = paths.video.stat().st_size == record.video_bytes and (
                paths.poster.stat().st_size == record.poster_bytes
                # A run was killed between the two writes of `ensure_poster_marked`.
                or len(add_synthetic_mark_to_webp(paths.poster.read_bytes())) == record.poster_bytes
            )
        except OSError, ValidationError:
            return None
        return record if is_complete else None

    def load_valid_record(self, video_filename: str, fingerprint: str) -> RenderRecord | None:
        """Return the result of `load_record` if it matches `fingerprint`."""
        record = self.load_record(video_filename)
        return record if record and record.fingerprint == fingerprint else None

    def save_video(self, video_filename: str, fingerprint: str, encoded_video: EncodedVideo) -> RenderRecord:
        record = RenderRecord(
            fingerprint=fingerprint,
            video_bytes=len(encoded_video.video),
            poster_bytes=len(encoded_video.poster),
            width=encoded_video.size[0],
            height=encoded_video.size[1],
            seconds=round(encoded_video.duration_seconds, 3),
        )
        self.write_files(
            video_filename, VideoFiles(record.model_dump_json().encode(), encoded_video.video, encoded_video.poster)
        )
        return record

    def ensure_poster_marked(self, video_filename: str, record: RenderRecord) -> None:
        """Add the synthetic mark to a poster that lacks it, and update the poster's size in `record`'s file first."""
        paths = get_file_paths(video_filename)
        try:
            poster = (self.directory / paths.poster).read_bytes()
            marked_poster = add_synthetic_mark_to_webp(poster)
        except OSError:  # An unreadable poster cannot be displayed either.
            return
        if marked_poster != poster:
            marked_record = record.model_copy(update={"poster_bytes": len(marked_poster)})
            self.write_file(paths.record, marked_record.model_dump_json().encode())
            self.write_file(paths.poster, marked_poster)

    def read_files(self, video_filename: str) -> VideoFiles[bytes | None]:
        """Return the content of each file of `video_filename`, or None for a missing one."""
        with translate_write_errors(self.directory):
            return VideoFiles(
                *(path.read_bytes() if path.exists() else None for path in self._get_paths(video_filename))
            )

    def write_files(self, video_filename: str, files: VideoFiles[bytes | None]) -> None:
        """Write a placeholder record, the video, the poster and the record, in that order."""
        assert files.record is not None and files.video is not None and files.poster is not None
        paths = get_file_paths(video_filename)
        self.write_file(paths.record, PLACEHOLDER_RECORD)
        self.write_file(paths.video, files.video)
        self.write_file(paths.poster, files.poster)
        self.write_file(paths.record, files.record)

    def delete_files(self, video_filename: str) -> None:
        """Delete the record last, so that the next run finds the files that a killed run leaves."""
        for path in reversed(self._get_paths(video_filename)):
            with translate_write_errors(path):
                path.unlink(missing_ok=True)

    def write_file(self, relative_path: str, content: bytes) -> None:
        with write_atomically(self.directory / relative_path, overwrite=True) as temporary_path:
            temporary_path.write_bytes(content)

    def remove_temporary_files(self) -> None:
        """Remove the scratch directory and the partial files left by a killed run."""
        shutil.rmtree(self.scratch_directory, ignore_errors=True)
        subdirectories = (VIDEOS_DIRECTORY, POSTERS_DIRECTORY, THUMBNAILS_DIRECTORY, STATE_DIRECTORY, RECORDS_DIRECTORY)
        for subdirectory in ("", *subdirectories):
            for path in (self.directory / subdirectory).glob(f"{PARTIAL_FILE_PREFIX}*"):
                path.unlink()

    def _get_paths(self, video_filename: str) -> VideoFiles[Path]:
        return VideoFiles(*(self.directory / relative_path for relative_path in get_file_paths(video_filename)))


def get_file_paths(video_filename: str) -> VideoFiles[str]:
    """Return the paths of an entry's files, relative to the output directory."""
    return VideoFiles(
        record=f"{RECORDS_DIRECTORY}/{video_filename}.json",
        video=f"{VIDEOS_DIRECTORY}/{video_filename}",
        poster=f"{POSTERS_DIRECTORY}/{video_filename}.webp",
    )


@contextmanager
def open_output_store(directory: Path, input_paths: Iterable[Path]) -> Iterator[OutputStore]:
    """Create or reuse the output `directory`, and hold an exclusive lock on it until the context exits."""
    store = OutputStore(directory)
    with translate_write_errors(directory):
        _check_output_directory(directory, input_paths)
        (directory / STATE_DIRECTORY).mkdir(parents=True, exist_ok=True)
        lock = FileLock(directory / STATE_DIRECTORY / "lock", blocking=False)
        try:
            lock.acquire()
        except Timeout as error:
            raise OutputError(
                f"--output {directory}: another run is writing to it; wait for that run, or choose another directory"
            ) from error
    try:
        with translate_write_errors(directory):
            _ensure_format_version(store)
            store.remove_temporary_files()
            for subdirectory in (
                VIDEOS_DIRECTORY,
                POSTERS_DIRECTORY,
                THUMBNAILS_DIRECTORY,
                RECORDS_DIRECTORY,
                store.scratch_directory.relative_to(directory),
            ):
                (directory / subdirectory).mkdir(exist_ok=True)
        yield store
    finally:
        shutil.rmtree(store.scratch_directory, ignore_errors=True)
        lock.release()


def _check_output_directory(directory: Path, input_paths: Iterable[Path]) -> None:
    """Raise an OutputError if writing to `directory` could overwrite unrelated files or overlap `input_paths`."""
    if directory.exists() and not directory.is_dir():
        raise OutputError(f"--output {directory}: it is a file; give a new or existing directory")
    for path in (directory / name for name in (*RESERVED_NAMES, STATE_DIRECTORY)):
        if path.is_symlink():
            raise OutputError(
                f"--output {directory}: {path.name} is a symbolic link, which could point outside it; remove the link"
            )
        if path.exists() and not (directory / STATE_DIRECTORY).is_dir():
            raise OutputError(
                f"--output {directory}: its {path.name} is not part of a lookbook; choose another directory"
            )
    resolved_directory = directory.resolve()
    for input_path in input_paths:
        if any(input_path.resolve().is_relative_to(resolved_directory / name) for name in RESERVED_NAMES):
            raise OutputError(
                f"--output {directory}: the input {input_path} is among its output files; move the input, or choose "
                "another directory"
            )
        if resolved_directory.is_relative_to(input_path.resolve()):
            raise OutputError(
                f"--output {directory}: it is inside the input directory {input_path}; choose another directory"
            )


def _ensure_format_version(store: OutputStore) -> None:
    """Write the format version to a new `store`, or raise an OutputError if an existing one has another version."""
    relative_path = f"{STATE_DIRECTORY}/format.json"
    expected_content = json.dumps({"format": STORE_FORMAT_VERSION}).encode()
    if not (store.directory / relative_path).exists():
        store.write_file(relative_path, expected_content)
    elif (store.directory / relative_path).read_bytes() != expected_content:
        raise OutputError(
            f"--output {store.directory}: another release of odpg-video created it; use that one, or choose another "
            "directory"
        )
