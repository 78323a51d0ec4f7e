"""The `report`, `blind` and `tally` commands."""

from pathlib import Path
from typing import Annotated

import typer

from sumtool import api
from sumtool.cli.flags import FormatFlag, InputsArgument, OutputFlag
from sumtool.cli.output import open_output, validate_output_format, write_score_lines, write_text
from sumtool.cli.score import configure_process_for_metrics
from sumtool.data.inputs import InputOptions
from sumtool.evaluation.options import ScoreOptions
from sumtool.metrics.base import MetricOptions
from sumtool.overwrite import list_model_paths
from sumtool.reporting.options import BlindOptions, ReportOptions, TallyOptions

_HtmlOutputFlag = Annotated[
    Path,
    typer.Option(
        "--output", "-o", metavar="PATH", readable=False, help="Write the HTML page to this file."
    ),
]
_SystemsArgument = Annotated[
    tuple[str, str], typer.Argument(metavar="FIRST SECOND", help="The two systems' predictions.")
]
_SheetsArgument = Annotated[
    list[str], typer.Argument(metavar="SHEET...", help="The completed sheets, one per rater.")
]


def report(
    *,
    names: InputsArgument = None,
    output: _HtmlOutputFlag,
    options: ReportOptions,
    score_options: ScoreOptions,
    metric_options: MetricOptions,
    input_options: InputOptions,
) -> None:
    """Write an HTML page of training curves, scores and examples.

    Example: sumtool report runs/mle runs/irl mle.jsonl irl.jsonl -o report.html
    """
    configure_process_for_metrics(score_options)
    inputs = [api.load(name, **vars(input_options)) for name in names or ["-"]]
    keywords = vars(options) | vars(score_options) | vars(metric_options)
    with open_output(output, inputs, list_model_paths(metric_options)) as stream:
        validate_output_format(output, "html")
        write_text(api.report(inputs, **keywords), stream, output)


def blind(*, names: _SystemsArgument, options: BlindOptions, input_options: InputOptions) -> None:
    """Write a sheet on which raters compare two systems blind.

    Example: sumtool blind mle.jsonl irl.jsonl --sheet sheet.csv --key key.json
    """
    api.blind([api.load(name, **vars(input_options)) for name in names], **vars(options))


def tally(
    *,
    sheets: _SheetsArgument,
    options: TallyOptions,
    output: OutputFlag = None,
    output_format: FormatFlag = None,
) -> None:
    """Count the wins, ties and losses in completed sheets.

    Example: sumtool tally rater1.csv rater2.csv --key key.json
    """
    from sumtool.reporting.tally import build_tally_tables

    with open_output(output, other_input_paths=[*sheets, options.key]) as stream:
        validate_output_format(output, output_format)
        lines = api.tally(sheets, **vars(options))
        write_score_lines(lines, build_tally_tables, output_format, stream, output)
