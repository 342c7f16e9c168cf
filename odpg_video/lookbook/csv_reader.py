"""A CSV reader that detects the encoding, delimiter and header row of spreadsheet exports."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import charset_normalizer

from odpg_video.errors import InputError

MAX_CSV_BYTES = 10_000_000
REQUIRED_COLUMNS = ("person", "garment", "motion")
DELIMITERS = ",;\t|"
MAX_HEADER_SEARCH_ROWS = 50  # title rows may precede the header
_END_SENTINEL = "\0"  # appended as the last line; it becomes part of a cell only if a quote is not closed
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")


@dataclass(frozen=True)
class CsvTable:
    """The header and the data rows of a CSV file."""

    header_row_number: int
    columns: list[str]  # in snake case
    rows: dict[int, list[str]]  # non-empty rows by 1-based row number, as in a spreadsheet


def read_csv_table(path: Path) -> CsvTable:
    """Parse `path` with the first of `DELIMITERS` that yields a header containing `REQUIRED_COLUMNS`."""
    text = _read_text(path)
    try:
        for delimiter in DELIMITERS:
            records = enumerate(_parse_records(text, delimiter), 1)
            for header_row_number, header_cells in islice(records, MAX_HEADER_SEARCH_ROWS):
                if set(REQUIRED_COLUMNS) <= set(columns := _normalize_column_names(header_cells)):
                    # Concatenated files repeat the header.
                    rows = {
                        row_number: cells
                        for row_number, cells in records
                        if any(cells) and _normalize_column_names(cells) != columns
                    }
                    return CsvTable(header_row_number, columns, rows)
    except csv.Error as error:
        raise InputError(f"{path}: not readable as CSV ({error}); look for a quote that is not closed") from error
    raise InputError(f"{path}: no row names the columns person, garment and motion; put such a row above the looks")


def _read_text(path: Path) -> str:
    """Return the content of `path`, decoded as UTF-8, UTF-16 or Windows-1252."""
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        raise InputError(f"{path}: it is a workbook; save its sheet as CSV")
    try:
        with path.open("rb") as file:
            data = file.read(MAX_CSV_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; give a CSV file, or a directory with people/ in it") from error
    if len(data) > MAX_CSV_BYTES:
        raise InputError(f"{path}: it is over the limit of {MAX_CSV_BYTES // 10**6} MB; give a CSV file, or split it")
    best_match = charset_normalizer.from_bytes(data, threshold=1, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if best_match is None or "\0" in str(best_match):
        raise InputError(f"{path}: not readable as text; save it as CSV UTF-8")
    return str(best_match)


def _parse_records(text: str, delimiter: str) -> Iterator[list[str]]:
    """Yield the stripped cells of each row. Raise `csv.Error` if a quote is not closed."""
    lines = io.StringIO(f"{text}\n{_END_SENTINEL}", newline="")
    for row_number, cells in enumerate(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 1):
        if cells == [_END_SENTINEL]:
            return
        if cells and cells[-1].endswith(_END_SENTINEL):
            raise csv.Error(f"row {row_number} is not terminated")
        yield [cell.strip().strip("\ufeff\u200b\x1a") for cell in cells]


def _normalize_column_names(cells: list[str]) -> list[str]:
    """Convert `cells` to snake case: both `Garment type` and `--garment-type` become `garment_type`."""
    return [re.sub(r"[\W_]+", "_", cell.lower()).strip("_") for cell in cells]
