"""Writing a command's result to stdout or to the `-o` file."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from sumtool.data.formats import ARCHIVE_EXTENSIONS, get_compression, get_format_extension
from sumtool.data.inputs import Input
from sumtool.data.writers import validate_output_name, write_records
from sumtool.errors import InputError
from sumtool.evaluation.formatting import (
    ScoreLine,
    Tables,
    format_latex,
    format_markdown,
    format_terminal,
)
from sumtool.overwrite import FilePath, validate_output_paths, validate_redirected_stdout
from sumtool.utils.atomic import write_atomically

_STDOUT_NAMES = ("-", "/dev/stdout", "/dev/fd/1")
_TABLE_EXTENSIONS = (".csv", ".tsv", ".parquet", ".arrow", ".xlsx")
_DATA_EXTENSIONS = (*_TABLE_EXTENSIONS, *ARCHIVE_EXTENSIONS, ".json", ".jsonl", ".ndjson")
_FORMAT_BY_EXTENSION = {".md": "markdown", ".tex": "latex"}
_FILE_TABLE_WIDTH = 1000


@contextmanager
def open_output(
    path: Path | None, inputs: Sequence[Input] = (), other_input_paths: Sequence[FilePath] = ()
) -> Iterator[IO[bytes]]:
    """Yield the stream for the result. All other writes to stdout, even from C, go to stderr.

    Args:
        path: The value of `-o`. A regular file is replaced only if the block succeeds.
        inputs: The record inputs, which the result must not overwrite.
        other_input_paths: The other files and directories that the command reads.
    """
    file_path = resolve_output_file(path)
    is_stdout = path is None or str(path) in _STDOUT_NAMES
    if file_path:
        validate_output_paths([("-o", path)], inputs, other_input_paths)
    elif is_stdout:
        validate_redirected_stdout(inputs, other_input_paths)
    sys.stdout.flush()
    # A consumer such as `head` that closes the pipe early is not a failure.
    ignored_errors = [] if file_path else [BrokenPipeError]
    with suppress(*ignored_errors), os.fdopen(os.dup(1), "wb") as stdout:
        os.dup2(2, 1)
        if file_path:
            with write_atomically(file_path) as temporary_path, temporary_path.open("wb") as stream:
                yield stream
        elif path and not is_stdout:
            with path.open("wb") as stream:
                yield stream
        else:
            yield stdout


def resolve_output_file(path: Path | None) -> Path | None:
    """Return the regular file that `-o` names, or None for stdout, a device or a named pipe."""
    if path is None or str(path) in _STDOUT_NAMES:
        return None
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"-o must be a file in an existing directory, not {path}")
    return Path(os.path.realpath(path)) if path.is_file() or not path.exists() else None


def get_output_name(path: Path | None) -> str:
    """Return the file name whose extension selects the output format. Empty for stdout."""
    return path.name if path else ""


def validate_output_format(path: Path | None, output_format: str | None) -> None:
    """Raise `InputError` if the extension of `path` contradicts the format that will be written.

    Args:
        path: The value of `-o`.
        output_format: The value of `--format`, or "html". None lets the extension decide.
    """
    name = get_output_name(path)
    extension = get_format_extension(name)
    if output_format in (None, "json"):
        validate_output_name(name)
    conflicting = _TABLE_EXTENSIONS if output_format == "json" else _DATA_EXTENSIONS
    if output_format and extension in conflicting:
        raise InputError(
            f"-o {path} names a {extension} file, which cannot hold {output_format} output. "
            "Use a different extension."
        )


def write_text(text: str, stream: IO[bytes], path: Path | None) -> None:
    """Write `text` to `stream` as UTF-8, compressed if the extension of `path` specifies it."""
    content = text.encode(errors="replace")
    if compression := get_compression(get_output_name(path)):
        from xopen import xopen

        with xopen(stream, "wb", format=compression, threads=0) as compressed:
            compressed.write(content)
    else:
        stream.write(content)


def write_score_lines(
    lines: list[ScoreLine],
    build_tables: Callable[[list[ScoreLine]], Tables],
    output_format: str | None,
    stream: IO[bytes],
    path: Path | None,
) -> None:
    """Write `lines` as records or as formatted tables.

    Args:
        lines: The result of `score` or `tally`.
        build_tables: Converts `lines` to tables.
        output_format: The value of `--format`. None selects by the extension of `path`, or
            else by whether `stream` is a terminal.
        stream: The stream from `open_output`.
        path: The value of `-o`.
    """
    is_terminal = stream.isatty()
    output_format = output_format or _FORMAT_BY_EXTENSION.get(path.suffix if path else "")
    output_format = output_format or ("table" if is_terminal else "json")
    if output_format == "json":
        write_records(lines, stream, get_output_name(path))
    elif output_format == "table":
        width = os.get_terminal_size(stream.fileno()).columns if is_terminal else _FILE_TABLE_WIDTH
        write_text(format_terminal(build_tables(lines), width or None, is_terminal), stream, path)
    else:
        format_tables = format_markdown if output_format == "markdown" else format_latex
        write_text(format_tables(build_tables(lines)), stream, path)
