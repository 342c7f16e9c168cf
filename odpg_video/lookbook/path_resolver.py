"""Resolution of the paths in catalogue cells, which may have been written on another operating system."""

import os
import unicodedata
from collections import defaultdict
from contextlib import suppress
from pathlib import Path, PureWindowsPath

from odpg_video.errors import InputError


def normalize_filename(name: str) -> str:
    """Return a key that is equal for file names that Windows or macOS treats as identical."""
    return unicodedata.normalize("NFC", name).casefold()


class PathResolver:
    """Resolves paths against `base_directory`, tolerating Windows syntax and differences in case or Unicode form."""

    def __init__(self, base_directory: Path) -> None:
        self.base_directory = base_directory
        self._listing_cache: dict[Path, dict[str, list[Path]]] = {}

    def resolve_path(self, cell: str) -> Path:
        """Return the existing path that `cell` refers to, or raise an InputError."""
        text = cell.strip('"“”')  # Windows' "Copy as path" adds quotes.
        if "://" in text:
            raise InputError(f"{cell}: URLs are not supported; download the file and give its path")
        path = self.base_directory / os.path.expanduser(text)  # noqa: PTH111 (Path.expanduser raises on ~copy.jpg)
        try:
            path.stat()  # Unlike `exists`, this raises if a parent directory is inaccessible.
        except PermissionError as error:
            raise InputError(f"{cell}: {error.strerror}; check the permissions of its parent directories") from error
        except OSError, ValueError:
            return self._resolve_windows_path(PureWindowsPath(text), cell)
        return path

    def _resolve_windows_path(self, path: PureWindowsPath, cell: str) -> Path:
        """Resolve a relative `path`, or the longest trailing part of a `path` with a drive, under `base_directory`."""
        start_indices = range(1, len(path.parts)) if path.drive else [] if path.root else [0]
        for start_index in start_indices:
            if resolved_path := self._resolve_parts(path.parts[start_index:]):
                return resolved_path
        raise InputError(f"{cell}: no such file; give its path relative to the catalogue's directory")

    def _resolve_parts(self, parts: tuple[str, ...]) -> Path | None:
        """Match each of `parts` exactly or else by `normalize_filename`; return None if one has no match."""
        path = self.base_directory
        for part in parts:
            matches = (
                [path / part]
                if (path / part).exists()
                else self._list_directory(path).get(normalize_filename(part), [])
            )
            if len(matches) > 1:
                raise InputError(f"{part}: it matches both {matches[0]} and {matches[1]}; give the exact file name")
            if not matches:
                return None
            path = matches[0]
        return path

    def _list_directory(self, directory: Path) -> dict[str, list[Path]]:
        """Return the children of `directory` grouped by normalized name; empty if it cannot be read."""
        if directory not in self._listing_cache:
            self._listing_cache[directory] = defaultdict(list)
            with suppress(OSError, ValueError):
                for path in sorted(directory.iterdir()):
                    self._listing_cache[directory][normalize_filename(path.name)].append(path)
        return self._listing_cache[directory]
