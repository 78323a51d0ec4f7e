"""Writing records in the format that the output file's extension selects."""

import csv
import io
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from tempfile import TemporaryFile
from typing import IO, Any

from sumtool.data.cells import encode_cell
from sumtool.data.formats import (
    ARCHIVE_EXTENSIONS,
    JSON_COLUMN_METADATA,
    UNSUPPORTED_EXTENSIONS,
    get_compression,
    get_format_extension,
)
from sumtool.errors import InputError
from sumtool.utils.json_codec import decode_json, encode_json, encode_json_line
from sumtool.utils.logging import CONTROL_CHARACTERS

Records = Iterable[Mapping[str, Any]]
# For each column, in order of first occurrence, the type names of its values.
ColumnTypes = dict[str, set[str]]

_UNWRITABLE_EXTENSIONS = (
    *UNSUPPORTED_EXTENSIONS,
    *ARCHIVE_EXTENSIONS,
    *(".xlsx", ".xlsm", ".arrow", ".txt", ".story", ".xml", ".html", ".yaml", ".yml", ".sqlite"),
    *(".pdf", ".docx"),
)
_RECORD_TERMINATOR = b"}\n"
# Linux's PIPE_BUF: a write of up to this size reaches a pipe completely or not at all.
_ATOMIC_WRITE_BYTES = 4096
_FILE_WRITE_BYTES = 65_536
_SPOOL_BATCH_BYTES = 8_000_000


def write_records(records: Records, stream: IO[bytes], name: str = "", flush: bool = False) -> None:
    """Write `records` to `stream`.

    Args:
        records: The rows to write.
        stream: The open output.
        name: The output file's name, whose extension selects the format. Empty for stdout.
        flush: Whether to flush JSONL after each record, for records that arrive slowly.

    Raises:
        InputError: Before `records` is iterated, if `name` selects an unsupported format.
    """
    validate_output_name(name)
    extension = get_format_extension(name)
    with ExitStack() as stack:
        if compression := get_compression(name):
            from xopen import xopen

            stream = stack.enter_context(xopen(stream, "wb", threads=0, format=compression))
        if extension == ".json":
            _write_json(records, stream)
        elif extension in (".csv", ".tsv"):
            _write_table(records, stream, "," if extension == ".csv" else "\t")
        elif extension == ".parquet":
            _write_parquet(records, stream)
        else:
            _write_jsonl(records, stream, flush and not compression)


def validate_output_name(name: str) -> None:
    """Raise `InputError` if records cannot be written in the format that `name` selects."""
    extension = get_format_extension(name)
    if get_compression(name) and extension == ".parquet":
        raise InputError(f"-o {name}: Parquet is already compressed. End the name in .parquet.")
    if extension in _UNWRITABLE_EXTENSIONS:
        raise InputError(
            f"-o {name}: records cannot be written as {extension}. Use .jsonl, .json, .csv or "
            ".tsv, optionally followed by .gz, .bz2, .xz or .zst, or use .parquet."
        )


class _HoldbackBuffer:
    """A JSONL output buffer whose stream ends inside a record until `commit` is called.

    If the process fails or is killed, the last line is invalid JSON, so the next stage of a
    pipeline cannot mistake partial output for complete output.
    """

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._pending = bytearray()
        self._chunk_size = _FILE_WRITE_BYTES if stream.seekable() else _ATOMIC_WRITE_BYTES

    def write(self, data: bytes) -> None:
        self._pending += data
        while len(self._pending) > self._chunk_size:
            self._write_chunk()

    def flush(self) -> None:
        while len(self._pending) > len(_RECORD_TERMINATOR):
            self._write_chunk()

    def commit(self) -> None:
        self._stream.write(self._pending)
        self._stream.flush()

    def _write_chunk(self) -> None:
        pending = self._pending
        end = min(len(pending) - len(_RECORD_TERMINATOR), self._chunk_size)
        # A chunk must not end directly before or after a newline, where the output is valid.
        if (newline := pending.find(b"\n", end - 1, end + 1)) > 0:
            end = newline - 1
        self._stream.write(pending[:end])
        self._stream.flush()
        del pending[:end]


def _write_jsonl(records: Records, stream: IO[bytes], flush: bool) -> None:
    if stream.isatty():
        for record in records:
            line = encode_json_line(record).decode().removesuffix("\n")
            escaped = CONTROL_CHARACTERS.sub(lambda match: f"\\u{ord(match[0]):04x}", line)
            stream.write(f"{escaped}\n".encode())
            stream.flush()
        return
    buffer = _HoldbackBuffer(stream)
    try:
        for record in records:
            buffer.write(encode_json_line(record))
            if flush:
                buffer.flush()
    except Exception:
        with suppress(OSError):
            buffer.flush()
        raise
    buffer.commit()


def _write_json(records: Records, stream: IO[bytes]) -> None:
    stream.write(b"[")
    for index, record in enumerate(records):
        stream.write((b",\n" if index else b"\n") + encode_json(record))
    stream.write(b"\n]\n")


@contextmanager
def _spool_records(records: Records) -> Iterator[tuple[ColumnTypes, Iterator[list[Any]]]]:
    """Store `records` in a temporary file, because a table's columns precede its rows.

    Yields:
        The types in each column, and the records in batches of bounded size.
    """
    column_types: ColumnTypes = defaultdict(set)
    with TemporaryFile() as spool:
        for record in records:
            for column, value in record.items():
                column_types[column].add(_get_type_name(value))
            spool.write(encode_json_line(record))
        spool.seek(0)
        batches = iter(lambda: spool.readlines(_SPOOL_BATCH_BYTES), [])
        yield column_types, (list(map(decode_json, lines)) for lines in batches)


def _get_type_name(value: Any) -> str:
    if isinstance(value, list | tuple):
        return "list[str]" if all(isinstance(item, str) for item in value) else "json"
    if type(value) is int and abs(value) > 2**53:  # Not exact as a float.
        return "long" if abs(value) < 2**63 else "json"
    if value is None or type(value) in (bool, int, float):
        return type(value).__name__
    return "json" if isinstance(value, dict) else "str"


def _write_table(records: Records, stream: IO[bytes], delimiter: str) -> None:
    """Write the dialect that `read_table` reads verbatim: a byte-order mark, quotes and LF."""
    with _spool_records(records) as (columns, batches):
        stream.write("\ufeff".encode() + _encode_row(columns, delimiter))
        for batch in batches:
            for record in batch:
                line = _encode_row(map(record.get, columns), delimiter)
                if b"\0" in line:
                    raise InputError(
                        f"the record with id {record.get('id')!r} contains a NUL character, "
                        "which CSV and TSV cannot store. Write .jsonl or .parquet instead."
                    )
                stream.write(line)


def _encode_row(values: Iterable[Any], delimiter: str) -> bytes:
    line = io.StringIO()
    writer = csv.writer(line, delimiter=delimiter, quoting=csv.QUOTE_ALL, lineterminator="\n")
    writer.writerow(map(encode_cell, values))
    return line.getvalue().encode()


def _write_parquet(records: Records, stream: IO[bytes]) -> None:
    import pyarrow
    from pyarrow import parquet

    native_types = [
        ({"str"}, pyarrow.string()),
        ({"bool"}, pyarrow.bool_()),
        ({"int", "long"}, pyarrow.int64()),
        ({"int", "float"}, pyarrow.float64()),
        ({"list[str]"}, pyarrow.list_(pyarrow.string())),
    ]

    def build_field(column: str, type_names: set[str]) -> Any:
        for accepted_names, arrow_type in native_types:
            if type_names - {"NoneType"} <= accepted_names:
                return pyarrow.field(column, arrow_type)
        return pyarrow.field(column, pyarrow.string(), metadata=JSON_COLUMN_METADATA)

    with _spool_records(records) as (column_types, batches):
        schema = pyarrow.schema([build_field(*item) for item in column_types.items()])
        json_columns = [field.name for field in schema if field.metadata]
        with parquet.ParquetWriter(stream, schema, compression="zstd") as writer:
            for batch in batches:
                for record in batch:
                    for column in json_columns:
                        if record.get(column) is not None:
                            record[column] = encode_json(record[column]).decode()
                writer.write_table(pyarrow.Table.from_pylist(batch, schema))
