"""The report: one self-contained HTML page about runs and predictions."""

import gzip
import hashlib
import re
from base64 import b64encode
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from sumtool.data.inputs import Input
from sumtool.errors import InputError
from sumtool.evaluation.formatting import build_score_tables
from sumtool.evaluation.options import ScoreOptions
from sumtool.evaluation.pipeline import score_systems
from sumtool.metrics.base import MetricOptions
from sumtool.reporting.examples import ExampleCollector, add_highlights
from sumtool.reporting.history import RunHistory, load_histories
from sumtool.reporting.options import ReportOptions
from sumtool.utils.atomic import write_atomically
from sumtool.utils.logging import format_count, log_info
from sumtool.version import __version__

_TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")
# The page may be shared, so it omits the location of a local model.
_MODEL_PARENT_DIRECTORIES = re.compile(r"(?<=[:=])/[^,|]*/(?=[^,|])")


def build_page(
    inputs: Sequence[Input],
    options: ReportOptions,
    score_options: ScoreOptions,
    metric_options: MetricOptions,
) -> str:
    """Return the HTML of the report, and save its plots if `options.plots` is set.

    Args:
        inputs: Runs, which are plotted, and predictions, which are scored and shown as examples.
        options: The content of the page.
        score_options: The metrics for the predictions.
        metric_options: The settings of those metrics.
    """
    runs = load_histories([source.run for source in inputs if source.run])
    if options.plots and not runs:
        raise InputError(f"--plots {options.plots} saves the plots of runs, but no input is a run")
    context: dict[str, Any] = {"runs": runs, "plots": _render_plots(runs, options) if runs else []}
    if predictions := [source for source in inputs if not source.run]:
        collector = ExampleCollector(options.examples, options.sources)
        lines = score_systems(
            predictions,
            score_options,
            metric_options,
            collector.add_record,
            add_highlights if options.examples else None,
            reuse_scores=True,
        )
        labels = dict.fromkeys(line["system"] for line in lines if "seeds" not in line)
        examples = collector.serialize(list(labels))
        context |= {
            "scores": build_score_tables(lines),
            "signature": _MODEL_PARENT_DIRECTORIES.sub("", lines[0]["signature"]),
            "examples": examples and _encode_base64(gzip.compress(examples, 4, mtime=0)),
            "is_truncated": collector.is_truncated,
            "has_verdicts": any("unsupported" in line for line in lines),
        }
    script, style, html = (
        (_TEMPLATE_DIRECTORY / f"report.{extension}").read_text("utf-8")
        for extension in ("js", "css", "html")
    )
    template = jinja2.Template(html, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    digest = _encode_base64(hashlib.sha256(script.encode()).digest())
    return template.render(context, script=script, digest=digest, style=style, version=__version__)


def _render_plots(runs: list[RunHistory], options: ReportOptions) -> list[tuple[Any, str]]:
    """Return each plot with its SVG in base64."""
    from sumtool.reporting.plots import build_plots

    plots = build_plots(runs)
    if options.plots:
        Path(options.plots).mkdir(parents=True, exist_ok=True)
        for plot in plots:
            path = Path(options.plots, f"{plot.name}.{options.plot_format}")
            with write_atomically(path) as temporary_path:
                temporary_path.write_bytes(plot.render_image(options.plot_format))
        log_info(f"report: saved {format_count(len(plots), 'plot')} in {options.plots}")
    return [(plot, _encode_base64(plot.render_image("svg"))) for plot in plots]


def _encode_base64(content: bytes) -> str:
    return b64encode(content).decode()
