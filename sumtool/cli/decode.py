"""The `decode` command."""

import os
import textwrap
from collections.abc import Iterable
from itertools import chain, islice
from pathlib import Path
from typing import IO, Annotated, Literal

import typer

from sumtool import api
from sumtool.cli.flags import DocumentsArgument, OutputFlag, join_input_names
from sumtool.cli.output import (
    get_output_name,
    open_output,
    resolve_output_file,
    validate_output_format,
    write_text,
)
from sumtool.data.formats import get_format_extension
from sumtool.data.inputs import InputOptions
from sumtool.data.writers import write_records
from sumtool.inference.options import DecodeOptions
from sumtool.overwrite import get_default_journal_path, list_model_paths, validate_output_paths
from sumtool.records import Record
from sumtool.utils.devices import configure_process_for_models
from sumtool.utils.logging import escape_control_characters

_MAX_LINE_WIDTH = 100
_FormatFlag = Annotated[
    Literal["text", "json"] | None,
    typer.Option(
        "--format",
        help="Output format: the summaries as text, or records as JSONL. Default: text on a "
        "terminal and in a .txt file, otherwise json.",
    ),
]


def decode(
    *,
    names: DocumentsArgument = None,
    options: DecodeOptions,
    input_options: InputOptions,
    output: OutputFlag = None,
    output_format: _FormatFlag = None,
) -> None:
    """Summarize documents or records of any length. For a run, decode its test split.

    Example: sumtool decode report.pdf --topic "What will it cost?"
    """
    if not output_format and get_format_extension(get_output_name(output)) == ".txt":
        output_format = "text"
    if output_format == "text":
        validate_output_format(output, output_format)
    if options.verify or not options.extractive:
        configure_process_for_models()
    keywords, temporary_journal = vars(options), None
    file_path = resolve_output_file(output)
    if file_path and options.journal:
        validate_output_paths([("--journal", options.journal), ("-o", output)])
    elif file_path:
        temporary_journal = get_default_journal_path(file_path)
        keywords = keywords | {"journal": temporary_journal}
    records = api.load(join_input_names(names), **vars(input_options))
    with open_output(output, [records], list_model_paths(options)) as stream:
        decoded = api.decode(records, **keywords)
        if output_format == "text" or (not output_format and stream.isatty()):
            _write_summaries(decoded, stream, output)
        else:
            write_records(decoded, stream, get_output_name(output), flush=True)
    if temporary_journal:
        temporary_journal.unlink(missing_ok=True)


def _write_summaries(records: Iterable[Record], stream: IO[bytes], path: Path | None) -> None:
    """Write each prediction, under a heading if there are several, wrapped on a terminal."""
    width = None
    if stream.isatty():
        width = min(
            os.get_terminal_size(stream.fileno()).columns or _MAX_LINE_WIDTH, _MAX_LINE_WIDTH
        )
    iterator = iter(records)
    first_records = list(islice(iterator, 2))
    for index, record in enumerate(chain(first_records, iterator)):
        blocks = [_format_prediction(record)]
        if len(first_records) > 1:
            topic = f" ({record['topic']})" if "topic" in record else ""
            blocks.insert(
                0, "\n" * bool(index) + " ".join(f"==> {record['id']}{topic} <==".split())
            )
        blocks += (
            f"Candidate {n}: {text}" for n, text in enumerate(record.get("candidates", ()), 1)
        )
        if "model_input" in record:
            blocks.append(f"Model input: {record['model_input']}")
        lines = escape_control_characters("\n".join(blocks)).split("\n")
        if width:
            lines = [textwrap.fill(line, width, break_on_hyphens=False) for line in lines]
        write_text("\n".join(lines) + "\n", stream, path)
        stream.flush()


def _format_prediction(record: Record) -> str:
    if record.get("topic_found") is False:
        return "(Nothing in the source is relevant to the topic.)"
    if record["prediction"] and record.get("verified") is False:
        return f"{record['prediction']}\n(The source may not support this summary.)"
    return record["prediction"] or "(The summary is empty.)"
