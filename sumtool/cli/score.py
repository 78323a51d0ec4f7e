"""The `score` command."""

import os
from pathlib import Path
from typing import Annotated

import typer

from sumtool import api
from sumtool.cli.flags import FormatFlag, InputsArgument, OutputFlag
from sumtool.cli.output import (
    get_output_name,
    open_output,
    validate_output_format,
    write_score_lines,
)
from sumtool.data.inputs import Input, InputOptions
from sumtool.data.lines import read_aligned_lines
from sumtool.data.writers import write_records
from sumtool.errors import InputError
from sumtool.evaluation.formatting import build_score_tables
from sumtool.evaluation.options import ScoreOptions
from sumtool.metrics.base import MetricOptions
from sumtool.overwrite import list_model_paths
from sumtool.utils.devices import configure_process_for_models

_PerRecordFlag = Annotated[
    bool,
    typer.Option(
        "--per-record",
        help="Write each record with its `scores` instead of the means. The consistency metric "
        "adds `sentences`, with a verdict and evidence for each.",
    ),
]
_ReferencesFlag = Annotated[
    list[Path] | None,
    typer.Option(
        exists=True,
        dir_okay=False,
        metavar="PATH",
        help="Read references from this text file, one per line; repeat for multiple references. "
        "Each INPUT is then a text file with one prediction per line.",
    ),
]
_SourcesFlag = Annotated[
    Path | None,
    typer.Option(
        exists=True,
        dir_okay=False,
        metavar="PATH",
        help="Read source documents from this text file, one per line.",
    ),
]


def score(
    *,
    names: InputsArgument = None,
    options: ScoreOptions,
    metric_options: MetricOptions,
    input_options: InputOptions,
    references: _ReferencesFlag = None,
    sources: _SourcesFlag = None,
    output: OutputFlag = None,
    output_format: FormatFlag = None,
    per_record: _PerRecordFlag = False,
) -> None:
    """Score predictions, with 95% confidence intervals.

    Each system is compared with the first by a paired test. Systems are inputs, values of a
    `system` column, or columns (repeat --field prediction=). Runs that differ only in their seed
    are also averaged.

    Three outputs compare a summary with its source. Trust the first for faithfulness.

    consistency: a model checks each sentence against the source (--metrics consistency).

    support: the fraction of names and numbers that the source contains, in any context.

    coverage: the fraction of words that the source contains, which measures copying.

    Example: sumtool score mle.jsonl irl.jsonl --metrics rouge,bertscore
    """
    # OpenBLAS's idle threads would spin on the cores that ROUGE uses.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    configure_process_for_metrics(options)
    if per_record and output_format not in (None, "json"):
        raise InputError(f"--per-record requires --format json, not {output_format}")

    names, references = names or ["-"], references or []
    text_paths = [*references, *([sources] if sources else [])]
    encoding = input_options.encoding
    inputs = [
        Input(read_aligned_lines(name, references, sources, encoding), input_options, name)
        if text_paths
        else api.load(name, **vars(input_options))
        for name in names
    ]
    other_paths = [*map(Path, names), *text_paths, *list_model_paths(metric_options)]
    keywords = vars(options) | vars(metric_options)
    with open_output(output, inputs, other_paths) as stream:
        validate_output_format(output, output_format)
        if per_record:
            write_records(api.score_records(inputs, **keywords), stream, get_output_name(output))
        else:
            lines = api.score(inputs, **keywords)
            write_score_lines(lines, build_score_tables, output_format, stream, output)


def configure_process_for_metrics(options: ScoreOptions) -> None:
    """Configure the process for models if any metric in `options` runs one."""
    if options.uses_model:
        configure_process_for_models()
