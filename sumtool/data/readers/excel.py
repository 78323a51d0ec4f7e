"""Excel workbooks (.xlsx)."""

import datetime
import warnings
from contextlib import closing
from itertools import chain, islice
from typing import Any

from sumtool.data.files import File, Rows
from sumtool.data.split_names import infer_member_splits, label_rows
from sumtool.data.tables import HEADER_SEARCH_ROWS, CellRows, build_rows, rank_header
from sumtool.errors import InputError, summarize_error
from sumtool.utils.logging import log_info

# A workbook's strings are loaded all at once.
MAX_WORKBOOK_BYTES = 1_000_000_000


def read_workbook(file: File) -> Rows:
    """Yield the rows of each worksheet that has a known column, or else those of the first."""
    import zipfile

    import openpyxl

    try:
        if sum(m.file_size for m in zipfile.ZipFile(file.stream).infolist()) > MAX_WORKBOOK_BYTES:
            raise InputError(
                f"{file.name}: over the limit of {MAX_WORKBOOK_BYTES:,} bytes when decompressed. "
                "Save it as CSV."
            )
        with warnings.catch_warnings(action="ignore"):  # They concern styles.
            workbook = openpyxl.load_workbook(file.stream, read_only=True, data_only=True)
        with closing(workbook):
            yield from _read_worksheets(workbook.worksheets, file)
    except InputError:
        raise
    except Exception as error:  # The ZIP and XML parsers' errors have no common base class.
        raise InputError(
            f"{file.name}: not a readable Excel workbook ({summarize_error(error)}). "
            "Save it as CSV, or as .xlsx without a password."
        ) from None


def _read_worksheets(worksheets: list[Any], file: File) -> Rows:
    tables: dict[str, CellRows] = {}
    known_titles = []
    for worksheet in worksheets:
        rows = _read_cells(worksheet, file)
        top_rows = list(islice(rows, HEADER_SEARCH_ROWS))
        cells = [row for _, row in top_rows]
        ranks = {i: rank_header(cells[: i + 1], file) for i, row in enumerate(cells) if any(row)}
        if ranks:
            index = max(ranks, key=ranks.__getitem__)
            tables[worksheet.title] = chain(top_rows[index:], rows)
            known_titles += [worksheet.title] if ranks[index][1] else []
    titles = known_titles or list(tables)[:1]
    if skipped := [title for title in tables if title not in titles]:
        log_info(f"{file.name}: skipped worksheets without a known column: {', '.join(skipped)}")
    splits = infer_member_splits({t: [t] if len(titles) > 1 else [] for t in titles}, file.name)
    for title, split in splits.items():
        rows_by_name = build_rows(_pad_rows(tables[title]), file)
        yield from label_rows(rows_by_name, split, file.renames, any(splits.values()))


def _read_cells(worksheet: Any, file: File) -> CellRows:
    worksheet.reset_dimensions()  # Some programs store a wrong size, which would cut off rows.
    for number, values in enumerate(worksheet.iter_rows(values_only=True), 1):
        yield f"{file.name}, sheet {worksheet.title}, row {number}", list(map(_format_cell, values))


def _pad_rows(rows: CellRows) -> CellRows:
    """Give every row the header's width: a worksheet omits trailing empty cells."""
    width = 0
    for location, cells in rows:
        width = width or len(cells)
        yield location, cells + [""] * (width - len(cells))


def _format_cell(value: Any) -> str:
    """Return the text that a CSV export would have for `value`."""
    if isinstance(value, str):
        return value.replace("_x000D_", "").replace("\r\n", "\n").strip()
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return "" if value is None else str(value).removesuffix(".0")
