"""The archive: an unpublished directory beside the lookbook, for the videos that its catalogue no longer uses.

It has the lookbook's layout, and the lookbook's lock protects it. A move is a copy followed by a deletion, so it works
across file systems, and a killed run loses no file.
"""

from collections import defaultdict
from collections.abc import Iterable
from itertools import count
from pathlib import Path

from odpg_video.errors import OutputError
from odpg_video.lookbook.output_store import OutputStore, RenderRecord, get_file_paths
from odpg_video.lookbook.path_resolver import normalize_filename
from odpg_video.media.output_files import translate_write_errors
from odpg_video.utils.progress import NotifyCallback

ARCHIVE_SUFFIX = ".unpublished"
ARCHIVE_MODE = 0o700  # The parent directory may be served too, by a web server that runs as another user.


class Archive:
    """Moves videos, each with its poster and record, between the published `store` and its archive."""

    def __init__(self, store: OutputStore, notify: NotifyCallback) -> None:
        self._published_store = store
        self._store = OutputStore(Path(f"{store.directory.resolve()}{ARCHIVE_SUFFIX}"))
        self._notify = notify

    def restore_videos(self, fingerprints: dict[str, str], used_filenames: Iterable[str]) -> dict[str, RenderRecord]:
        """Move an archived or unused video with the same fingerprint to each file name in `fingerprints`, if any.

        Return the records of the restored videos by file name. The videos in `used_filenames` are never moved.
        """
        candidates = [(self._published_store, filename) for filename in self._list_unused_filenames(used_filenames)]
        if not self._is_inside_lookbook():
            candidates += [(self._store, filename) for filename in self._store.list_video_filenames()]
        candidates_by_fingerprint = defaultdict(list)
        for store, filename in candidates:
            if record := store.load_record(filename):
                candidates_by_fingerprint[record.fingerprint].append((store, filename))
        records = {}
        for filename, fingerprint in fingerprints.items():
            for store, source_filename in candidates_by_fingerprint[fingerprint]:
                # An earlier iteration may have moved or replaced this candidate.
                if record := store.load_valid_record(source_filename, fingerprint):
                    files = store.read_files(source_filename)
                    self._published_store.write_files(filename, files)
                    store.delete_files(source_filename)
                    records[filename] = record
                    break
        return records

    def archive_unused_videos(self, used_filenames: Iterable[str]) -> None:
        """Move each video that has a record and is not in `used_filenames` to the archive."""
        filenames = self._list_unused_filenames(used_filenames)
        for filename in filenames:
            try:
                if filename == filenames[0]:
                    self._create_directories()
                self._archive_video(filename)
            except OutputError as error:
                raise OutputError(
                    f"{error}. The page is updated, but the unused video {filename} is still in "
                    f"{self._published_store.directory}; rerun before you publish it"
                ) from error
        if filenames:
            subject = filenames[0] if len(filenames) == 1 else f"{len(filenames)} videos"
            self._notify(f"moved {subject}, which the page no longer shows, to {self._store.directory}")

    def _list_unused_filenames(self, used_filenames: Iterable[str]) -> list[str]:
        """Exclude a name that differs from a used one only in case, if the file system treats them as one file."""
        store = self._published_store
        used_by_key = {normalize_filename(filename): filename for filename in used_filenames}
        return [
            filename
            for filename in store.list_video_filenames()
            if not (used_filename := used_by_key.get(normalize_filename(filename)))
            or not store.is_same_record(filename, used_filename)
        ]

    def _is_inside_lookbook(self) -> bool:
        return self._store.directory.resolve().is_relative_to(self._published_store.directory.resolve())

    def _create_directories(self) -> None:
        if self._is_inside_lookbook():
            raise OutputError(f"{self._store.directory}: it resolves to a path inside the lookbook; link it elsewhere")
        with translate_write_errors(self._store.directory):
            self._store.directory.mkdir(ARCHIVE_MODE, exist_ok=True)
            self._store.remove_temporary_files()
            for relative_path in get_file_paths("any"):
                (self._store.directory / relative_path).parent.mkdir(parents=True, exist_ok=True)

    def _archive_video(self, filename: str) -> None:
        """Move `filename` to the first archive name whose files are missing or identical, as after a killed move."""
        files = self._published_store.read_files(filename)
        for number in count(1):
            # The hyphens cannot result from a look's name.
            archived_filename = filename if number == 1 else f"{Path(filename).stem}---{number}{Path(filename).suffix}"
            content_pairs = list(zip(files, self._store.read_files(archived_filename), strict=True))
            if all(content is None or existing is None or content == existing for content, existing in content_pairs):
                break
        for relative_path, (content, existing) in zip(get_file_paths(archived_filename), content_pairs, strict=True):
            if content is not None and existing is None:
                self._store.write_file(relative_path, content)
        self._published_store.delete_files(filename)
