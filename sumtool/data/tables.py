"""CSV and TSV, and the header handling that they share with worksheets."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

from sumtool.data.cells import parse_nested_value, parse_string_list, unescape_cell
from sumtool.data.columns import get_known_columns, get_text_columns
from sumtool.data.files import MAX_LINE_CHARACTERS, File, Rows
from sumtool.errors import InputError
from sumtool.records import normalize_field_name
from sumtool.utils.logging import log_info

HEADER_SEARCH_ROWS = 20

_DELIMITERS = ",\t;|"
_EMPTY_ROW_CHARACTERS = _DELIMITERS + " \n"
# The header that `write_records` writes: a byte-order mark, quoted cells and LF.
_VERBATIM_HEADER = re.compile(r'\ufeff(?:"[^"]*+")++(?:([,\t])(?:"[^"]*+")++)*+\n')
_ID_FIELDS = ("id", "doc_id")
# A data frame saves the id 7 as 7.0 if its column has an empty cell.
_WHOLE_FLOAT = re.compile(r"^(\d+)\.0$")
_QUOTING_HINT = (
    "Double each quote inside a quoted cell, or pass --no-quotes if quotes in this file are "
    "ordinary text."
)

# (location, cells) pairs.
CellRows = Iterator[tuple[str, list[str]]]


def read_table(file: File) -> Rows:
    """Yield the rows of a CSV or TSV file, detecting its delimiter and its header line."""
    lines = file.read_lines(raw=True)
    first_line = next(lines, "")
    if match := _VERBATIM_HEADER.fullmatch(first_line):
        rows = _parse_lines(chain([first_line[1:]], lines), match[1] or ",", file, 1, True)
        yield from build_rows(rows, file, verbatim=True)
        return

    lines = map(_normalize_line, chain([first_line], lines))
    top_lines = list(islice(lines, HEADER_SEARCH_ROWS))
    if not any(map(str.strip, top_lines)):
        return
    index, delimiter = _find_header(top_lines, file)
    if any(line.strip(_EMPTY_ROW_CHARACTERS) for line in top_lines[:index]):
        log_info(f"{file.name}: the header is on line {index + 1}, under a title")
    rows = _parse_lines(chain(top_lines[index:], lines), delimiter, file, index + 1, False)
    yield from build_rows(rows, file)


def rank_header(rows: Sequence[Iterable[str]], file: File) -> tuple[bool, int, bool]:
    """Return a sort key for how likely the last of `rows` is the header, and the rest a title."""
    *above, names = (set(map(normalize_field_name, row)) - {""} for row in rows)
    known_count = len(names & get_known_columns(file.renames))
    # A data row may contain a word such as `article` too, but the rows above it are as wide.
    is_widest = all(len(row) < max(len(names), 2) for row in above)
    follows_blank_row = known_count > 1 and not any(above[-1:])
    return is_widest or follows_blank_row, known_count, len(names) > 1


def build_rows(rows: CellRows, file: File, verbatim: bool = False) -> Rows:
    """Key each row's cells by column name, and decode them.

    Args:
        rows: The header, then the data rows.
        file: The file that they come from.
        verbatim: Whether `write_records` wrote it. Empty rows are then kept, and JSON cells are
            decoded in every column.
    """
    location, header = next(rows)
    if not any(header):
        raise InputError(
            f"{location}: the header is empty. Name the columns, as in source,reference."
        )
    name, count = Counter(filter(None, header)).most_common(1)[0]
    if count > 1:
        raise InputError(f"{location}: {count} columns are named '{name}'. Rename all but one.")
    # Concatenated files repeat their header.
    repeated_header = [f'\ufeff"{header[0]}"', *header[1:]] if verbatim else header
    columns = list(map(unescape_cell, header))
    text_columns = get_text_columns(file.renames)
    id_columns = [c for c in columns if normalize_field_name(c) in _ID_FIELDS and not verbatim]

    def decode_cell(column: str, cell: str) -> Any:
        if verbatim and (value := parse_nested_value(cell)) is not None:
            return value
        if cell[0] == "[" and normalize_field_name(column) in text_columns:
            return cell if (items := parse_string_list(cell)) is None else items
        return unescape_cell(cell)

    for location, cells in rows:
        if (cells if verbatim else any(cells)) and cells != repeated_header:
            row = {}
            for index, cell in enumerate(cells):
                column = columns[index] if index < len(columns) else ""
                if column or cell:
                    value = decode_cell(column, cell) if cell.startswith(("'", "[", "{")) else cell
                    row[column or f"column_{index + 1}"] = value
            for column in id_columns:
                row[column] = _WHOLE_FLOAT.sub(r"\1", str(row[column]))
            yield location, row


def _normalize_line(line: str) -> str:
    line = line.lstrip("\ufeff")
    return line.rstrip("\r\n") + "\n" if line.endswith(("\r", "\r\n")) else line


def _read_cells(reader: Iterator[list[str]]) -> list[str] | None:
    """Read one row. The `csv` module's size limit is process-wide, so it is restored."""
    previous_limit = csv.field_size_limit(MAX_LINE_CHARACTERS)
    try:
        return next(reader, None)
    finally:
        csv.field_size_limit(previous_limit)


def _parse_lines(
    lines: Iterable[str], delimiter: str, file: File, first_line_number: int, verbatim: bool
) -> CellRows:
    reader = csv.reader(
        lines,
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if file.quotes or verbatim else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    header: list[str] = []
    column_count = 0
    while True:
        lines_before = reader.line_num
        location = file.format_location(first_line_number + lines_before)
        try:
            if (cells := _read_cells(reader)) is None:
                return
        except csv.Error as error:
            raise InputError(
                f"{location}: a cell's double quotes do not pair up ({error}). {_QUOTING_HINT}"
            ) from None
        if not verbatim:
            line_count = reader.line_num - lines_before
            if line_count > 1 and _has_merged_rows(cells, delimiter):
                raise InputError(
                    f"{location}: a double quote joins {line_count} lines that look like separate "
                    f"rows. {_QUOTING_HINT}"
                )
            cells = [cell.strip() for cell in cells]
        if not header:
            header = cells or [""]
            column_count = max((index + 1 for index, name in enumerate(header) if name), default=0)
        elif any(cells) and (len(cells) < column_count or any(cells[len(header) :])):
            raise InputError(
                f"{location}: the row has {len(cells)} cells and the header has {column_count}. "
                f"Give each row every cell, and put double quotes around a cell that contains "
                f"{delimiter!r} or a line break."
            )
        yield location, cells


def _has_merged_rows(cells: list[str], delimiter: str) -> bool:
    """Return whether a quoted cell spans lines that would each be a complete row unquoted."""
    for index, cell in enumerate(cells):
        if "\n" not in cell or delimiter not in cell:
            continue
        first, *middle, last = (line.count(delimiter) for line in cell.split("\n"))
        if (first, last) != (len(cells) - 1 - index, index):
            continue
        # Prose has no tabs, and its punctuation is followed by a space, a digit or a line break.
        is_prose = re.search(rf"{re.escape(delimiter)}\s|\d,\d", cell)
        if delimiter == "\t" or (not is_prose and set(middle) <= {0, len(cells) - 1}):
            return True
    return False


def _find_header(lines: list[str], file: File) -> tuple[int, str]:
    """Return the index of the header among the first `lines` of a file, and the delimiter."""
    rows = {
        delimiter: [
            _read_cells(csv.reader([line.strip()], delimiter=delimiter, skipinitialspace=True))
            or []
            for line in lines
        ]
        for delimiter in _DELIMITERS
    }

    def rank_candidate(candidate: tuple[int, str]) -> tuple[bool, int, bool, int]:
        index, delimiter = candidate
        follows_title, known_count, is_wide = rank_header(rows[delimiter][: index + 1], file)
        is_outside_quotes = "".join(lines[:index]).count('"') % 2 == 0
        return follows_title and is_outside_quotes, known_count, is_wide, -index

    indices = [i for i, line in enumerate(lines) if line.strip(_EMPTY_ROW_CHARACTERS)] or [0]
    # With a delimiter that the file does not use, every line would look like a title.
    candidates = [(i, d) for i in indices for d in _DELIMITERS if d in lines[i] or d == ","]
    return max(candidates, key=rank_candidate)
