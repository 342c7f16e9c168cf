"""Parsing of a catalogue: a CSV file, or a directory with people/, garments/ and motions/ subdirectories."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import partial
from itertools import product, zip_longest
from pathlib import Path
from typing import Any

from natsort import natsorted, ns

from odpg_video.errors import InputError, label_input_errors
from odpg_video.lookbook.csv_reader import REQUIRED_COLUMNS, CsvTable, read_csv_table
from odpg_video.lookbook.entry import CatalogueEntry, check_format
from odpg_video.lookbook.path_resolver import PathResolver, normalize_filename
from odpg_video.media.garment_annotation import list_garment_paths
from odpg_video.media.output_files import STILL_SUFFIXES
from odpg_video.motion.procedural.keyframes import BuiltIn
from odpg_video.settings import STYLE_SETTINGS, Settings, parse_background

MAX_ENTRY_COUNT = 20_000
SETTING_NAMES_BY_COLUMN = {name.rstrip("_"): name for name in Settings.model_fields}
KNOWN_COLUMNS = (*REQUIRED_COLUMNS, "name", "format", "config", *SETTING_NAMES_BY_COLUMN)
NUMERIC_COLUMNS = ("size", "start", "end", "fps", "interpolate", "stride", "seed", "steps", "strength", "length_scale")
# For the columns whose values can reach 1,000. A point in a time is always the decimal point.
AMBIGUOUS_SEPARATORS = {"size": ",.", "seed": ",.", "steps": ",.", "start": ",", "end": ","}
MIN_TYPO_SIMILARITY = 0.82  # `difflib` ratio between an unknown column and a known one
IGNORED_FILENAME_PATTERN = re.compile(
    r"[.~].*|thumbs\.db|desktop\.ini|__macosx|icon\r|.*\.(txt|md|csv|xmp|aae)", re.IGNORECASE
)


@dataclass
class Catalogue:
    """The parsed entries of a catalogue, with its errors and warnings."""

    base_directory: Path  # relative paths are resolved against it
    entries: list[CatalogueEntry] = field(default_factory=list)
    problems: list[tuple[int, str]] = field(default_factory=list)  # (row number, error message)
    notices: list[str] = field(default_factory=list)
    input_directories: list[Path] = field(default_factory=list)  # every file in these is an input

    @property
    def input_paths(self) -> set[Path]:
        return {*self.input_directories, *(path for entry in self.entries for path in entry.input_paths)}


def read_catalogue(path: Path, settings: Settings, file_format: str | None = None) -> Catalogue:
    """Parse the CSV file or directory `path`. `settings` and `file_format` are defaults that a row may override."""
    file_format = _normalize_format(file_format)
    check_format(file_format)
    if path.is_dir():
        return _read_directory_catalogue(path, settings, file_format)
    return _read_csv_catalogue(path, settings, file_format)


def _read_directory_catalogue(directory: Path, settings: Settings, file_format: str | None) -> Catalogue:
    """Return one entry per combination of garment, person and motion. The motions default to the built-in ones."""
    people = _list_inputs(directory, "people")
    garments = _remove_annotated_images(_list_inputs(directory, "garments"))
    if not people or not garments:
        raise InputError(
            f"CATALOGUE {directory}: it needs images in people/ and in garments/; add them, or give a CSV file"
        )
    motions: list[Path | BuiltIn] = [*_list_inputs(directory, "motions", include_directories=True)] or [*BuiltIn]
    _check_entry_count(directory, len(people) * len(garments) * len(motions))
    entries = [
        CatalogueEntry(person, garment, motion, settings, file_format)
        for garment, person, motion in product(garments, people, motions)
    ]
    input_directories = [directory / name for name in ("people", "garments", "motions")]
    return Catalogue(directory, entries, input_directories=input_directories)


def _remove_annotated_images(paths: list[Path]) -> list[Path]:
    """Return `paths` without the image that each valid JSON file annotates, and the one that `inspect` drew of it."""
    removed_paths = set()
    for path in paths:
        for photo in list_garment_paths(path)[1:]:
            removed_paths |= {item.resolve() for item in (photo, *map(path.with_suffix, STILL_SUFFIXES))}
    return [path for path in paths if not removed_paths or path.resolve() not in removed_paths]


def _list_inputs(directory: Path, subdirectory_name: str, include_directories: bool = False) -> list[Path]:
    """Return the files under a subdirectory of `directory`, recursively and in natural sort order.

    With `include_directories`, return its direct children instead, because a directory of poses is one motion.
    """
    try:
        subdirectories = [
            path for path in directory.iterdir() if normalize_filename(path.name) == subdirectory_name and path.is_dir()
        ]
        paths = [path for subdirectory in subdirectories for path in _walk_directory(subdirectory, include_directories)]
    except OSError as error:
        raise InputError(f"CATALOGUE {error.filename}: {error.strerror}; check the path and its permissions") from error

    return natsorted(sorted(paths), key=lambda path: normalize_filename(str(path)), alg=ns.PATH)


def _walk_directory(directory: Path, include_directories: bool) -> Iterator[Path]:
    """Yield the inputs in `directory`. Unlike `Path.rglob`, raise an error for an unreadable subdirectory."""
    for path in directory.iterdir():
        if IGNORED_FILENAME_PATTERN.fullmatch(path.name):
            continue
        if include_directories or not path.is_dir():
            yield path
        elif not path.is_symlink():
            yield from _walk_directory(path, include_directories)


def _read_csv_catalogue(path: Path, settings: Settings, file_format: str | None) -> Catalogue:
    """Return one entry per valid row, and collect the errors of the other rows in `Catalogue.problems`."""
    with label_input_errors("CATALOGUE"):
        table = read_csv_table(path)
    catalogue = Catalogue(path.parent)
    resolver = PathResolver(path.parent)
    _check_entry_count(path, len(table.rows))
    _check_header(path, table, catalogue)
    column_count = max(index for index, column in enumerate(table.columns) if column) + 1
    for row_number, values in table.rows.items():
        column_values = zip_longest(table.columns, values, fillvalue="")
        cells = {column: value for column, value in column_values if column in KNOWN_COLUMNS and value}
        parser = _RowParser(cells, resolver)
        if any(values[column_count:]):
            parser.problems.append("it has more cells than the header; put quotes around a value with a separator")
        elif not cells.keys() & REQUIRED_COLUMNS or _is_comment_row(values):
            catalogue.notices.append(f"{path}: row {row_number} names no look, and is skipped")
        elif entry := parser.parse_entry(row_number, settings, file_format):
            catalogue.entries.append(entry)
        catalogue.problems += [(row_number, problem) for problem in parser.problems]
    if not catalogue.entries and not catalogue.problems:
        raise InputError(f"CATALOGUE {path}: it has no rows of looks under its header; add a row for each")
    return catalogue


def _is_comment_row(values: list[str]) -> bool:
    """Return whether the row is a heading or a footnote: a single non-empty cell that is not a file name."""
    first_value, *other_values = filter(None, values)
    return not other_values and not re.search(r"\.[a-z]\w{2,3}$", first_value, re.IGNORECASE)


def _check_header(path: Path, table: CsvTable, catalogue: Catalogue) -> None:
    """Add a problem to `catalogue` for each duplicate or misspelled column, and a notice for other unknown columns.

    No column is a misspelling of `STYLE_SETTINGS`, which resemble product data such as garment_id and clothing_type.
    """
    unused_columns = [column for column in KNOWN_COLUMNS if column not in (*table.columns, *STYLE_SETTINGS)]
    for column, count in Counter(filter(None, table.columns)).items():
        suggestions = get_close_matches(column, unused_columns, 1, MIN_TYPO_SIMILARITY)
        if column in KNOWN_COLUMNS and count > 1:
            catalogue.problems.append((table.header_row_number, f"the column {column} is duplicated; keep one"))
        elif column not in KNOWN_COLUMNS and suggestions:
            catalogue.problems.append(
                (table.header_row_number, f"{column} is not a column; write {suggestions[0]}, or rename it")
            )
        elif column not in KNOWN_COLUMNS:
            catalogue.notices.append(f"{path}: the column {column} is not an option, and is ignored")


class _RowParser:
    """Parses one CSV row, and collects the errors of all its cells in `problems`."""

    def __init__(self, cells: dict[str, str], resolver: PathResolver) -> None:
        self.cells = cells
        self.resolver = resolver
        self.problems: list[str] = []

    def parse_entry(self, row_number: int, settings: Settings, file_format: str | None) -> CatalogueEntry | None:
        """Return the row's entry, or None if it has errors. Precedence: cells, the config file, `settings`."""
        hints = ("an image's path", "an image's path, or none", f"a clip's path, or one of {', '.join(BuiltIn)}")
        for column, hint in zip(REQUIRED_COLUMNS, hints, strict=True):
            if column not in self.cells:
                self.problems.append(f"{column} is empty; give {hint}")
        values = {
            column: self._call_recording_errors(partial(self._parse_cell, column), f"{column} ")
            for column in self.cells
        }
        defaults = dict(settings) | (values.get("config") or {})
        overrides = {name: values[column] for column, name in SETTING_NAMES_BY_COLUMN.items() if column in values}
        row_settings = self._call_recording_errors(lambda: Settings.merge_values(defaults, overrides, "option"))
        if self.problems:
            return None
        name = " ".join(values.get("name", "").split())
        person, garment, motion = (values[column] for column in REQUIRED_COLUMNS)
        row_format = values.get("format", file_format)
        return self._call_recording_errors(
            partial(CatalogueEntry, person, garment, motion, row_settings, row_format, name, row_number)
        )

    def _parse_cell(self, column: str) -> Any:
        """Return the value of the cell in `column`, with paths resolved and spreadsheet number formats normalized."""
        cell = self.cells[column]
        if column in ("garment", "with", "back") and cell.lower() == "none":
            return None
        if column == "motion" and cell.lower() in BuiltIn and not (self.resolver.base_directory / cell).exists():
            return BuiltIn(cell.lower())
        is_path_column = column in (*REQUIRED_COLUMNS, "with", "back", "rife_model")
        if is_path_column or (column == "background" and _is_file_name(cell)):
            return self.resolver.resolve_path(cell)
        if column == "config":
            return Settings.read_values(self.resolver.resolve_path(cell))
        if column == "model" and (model_path := self.resolver.base_directory / cell.replace("\\", "/")).exists():
            return model_path
        if column == "format":
            return _normalize_format(cell)
        if column in NUMERIC_COLUMNS:
            return _normalize_number(column, cell)
        return cell

    def _call_recording_errors(self, function: Callable[[], Any], message_prefix: str = "") -> Any:
        """Return `function()`; if it raises an InputError, append the message to `problems` and return None."""
        try:
            return function()
        except InputError as error:
            self.problems.append(f"{message_prefix}{error}")
            return None


def _normalize_number(column: str, cell: str) -> str:
    """Convert "1,5" to "1.5" and "3.0" to "3". Raise an InputError if a separator could also group thousands."""
    if (match := re.fullmatch(r"[1-9]\d{0,2}([,.])\d{3}", cell)) and match[1] in AMBIGUOUS_SEPARATORS.get(column, ""):
        raise InputError(f"{cell}: the separator is ambiguous; write thousands as 1500, and decimals as 1.5")
    return re.sub(r"^(\d+)\.0+$", r"\1", re.sub(r"^(\d+),(\d+\s*%?)$", r"\1.\2", cell))


def _is_file_name(background: str) -> bool:
    try:
        return isinstance(parse_background(background), Path)
    except ValueError:
        return False


def _normalize_format(file_format: str | None) -> str | None:
    return file_format and file_format.lower().removeprefix(".")


def _check_entry_count(path: Path, entry_count: int) -> None:
    if entry_count > MAX_ENTRY_COUNT:
        raise InputError(f"CATALOGUE {path}: its {entry_count} looks are over the limit of {MAX_ENTRY_COUNT}; split it")
