"""Parquet files, and the Arrow files that `save_to_disk` of the `datasets` library writes."""

from collections.abc import Callable, Iterable
from typing import Any

from sumtool.data.files import File, Rows
from sumtool.data.formats import JSON_COLUMN_METADATA
from sumtool.errors import InputError, summarize_error
from sumtool.utils.json_codec import decode_json

_BATCH_SIZE = 256


def read_parquet(file: File) -> Rows:
    """Yield the rows of a Parquet file."""
    from pyarrow import parquet

    return _read_batches(
        file, "Parquet", lambda: parquet.ParquetFile(file.stream).iter_batches(_BATCH_SIZE)
    )


def read_arrow(file: File) -> Rows:
    """Yield the rows of a file in Arrow's streaming format."""
    from pyarrow import ipc

    return _read_batches(file, "Arrow", lambda: ipc.open_stream(file.stream))


def _read_batches(file: File, format_name: str, open_batches: Callable[[], Iterable[Any]]) -> Rows:
    from pyarrow import ArrowException

    row_number = 0
    try:
        for batch in open_batches():
            json_columns = [f.name for f in batch.schema if f.metadata == JSON_COLUMN_METADATA]
            for row in batch.to_pylist():
                for column in json_columns:
                    row[column] = row[column] and decode_json(row[column])
                row_number += 1
                yield f"{file.name}, row {row_number}", row
    except (ArrowException, OSError, ValueError) as error:
        raise InputError(
            f"{file.name}: not a complete {format_name} file ({summarize_error(error)})"
        ) from None
