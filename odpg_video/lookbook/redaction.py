"""Removal of local paths from the text that a lookbook publishes."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path, PurePath

from odpg_video.motion.procedural.keyframes import BuiltIn

REDACTED_CAUSE = "the cause contains a local path, so it is not published; rerun the command to print it"
SEPARATOR_PATTERN = re.compile(r"[/\\]")


def get_public_path(path: Path, base_directory: Path) -> PurePath:
    """Return `path` relative to `base_directory` if it is inside it, and otherwise only its file name."""
    # Symbolic links are not followed, because their targets are not part of the catalogue.
    path, base_directory, home_directory = (
        Path(os.path.abspath(value))  # noqa: PTH100
        for value in (path, base_directory, os.path.expanduser("~"))  # noqa: PTH111 (Path.home can raise)
    )
    is_public = base_directory in path.parents and base_directory not in home_directory.parents
    return path.relative_to(base_directory) if is_public else PurePath(path.name)


def redact_cause(cause: str, input_paths: Iterable[Path], base_directory: Path) -> str:
    """Return `cause` with `input_paths` replaced by their public paths, or `REDACTED_CAUSE` if another path remains.

    An unknown path cannot be removed selectively: it may contain spaces and punctuation, so its extent is ambiguous.
    """
    public_paths = {
        spelling: get_public_path(path, base_directory).as_posix()
        for path in input_paths
        for spelling in (str(path), str(path.absolute()))
        if path.name and spelling in cause and SEPARATOR_PATTERN.search(spelling)
    }
    spellings = "|".join(map(re.escape, sorted(public_paths, key=len, reverse=True))) or "(?!)"
    pattern = re.compile(rf"({spellings})([/\\]?)")  # A separator follows if the input is a directory.
    if SEPARATOR_PATTERN.search(pattern.sub("", cause)):
        return REDACTED_CAUSE
    return pattern.sub(lambda match: public_paths[match[1]] + match[2], cause)


def build_unique_labels(sources: Iterable[Path | BuiltIn], base_directory: Path) -> dict[Path | BuiltIn, str]:
    """Label each source with its stem or, if other files have that stem, with the distinct part of its public path."""
    files = {source: source.resolve() if isinstance(source, Path) else source for source in dict.fromkeys(sources)}
    parts_by_stem: dict[str, dict[Path | BuiltIn, tuple[str, ...]]] = defaultdict(dict)
    for source, file in files.items():
        public_path = get_public_path(source, base_directory) if isinstance(source, Path) else PurePath(source)
        parts_by_stem[Path(source).stem].setdefault(file, public_path.parts)
    labels = {}
    label_counts = Counter[str]()
    for stem, parts_by_file in parts_by_stem.items():
        directory_names = zip(*(parts[:-1] for parts in parts_by_file.values()), strict=False)
        prefix_length = sum(1 for _ in takewhile(lambda names: len(set(names)) == 1, directory_names))
        for file, parts in parts_by_file.items():
            label = "/".join(parts[prefix_length:]) if len(parts_by_file) > 1 else stem
            label_counts[label] += 1
            labels[stem, file] = label if label_counts[label] == 1 else f"{label} ({label_counts[label]})"
    return {source: labels[Path(source).stem, file] for source, file in files.items()}
