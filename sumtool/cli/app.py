"""The `sumtool` entry point: command registration, process configuration and exit codes."""

import gc
import os
import signal
import sys
from typing import Annotated

import typer

from sumtool.cli import config, data, decode, report, score, train
from sumtool.cli.command import Command
from sumtool.cli.flags import expand_flags
from sumtool.errors import Interrupted, SumtoolError
from sumtool.utils.logging import log_warning
from sumtool.utils.processes import reduce_garbage_collection
from sumtool.version import __version__

_ENVIRONMENT_DEFAULTS = {
    "THP_MEM_ALLOC_ENABLE": "1",  # PyTorch allocates large tensors on transparent huge pages
    "HF_HUB_VERBOSITY": "error",
}
# In pipeline order, which is the order that --help lists them in.
_COMMANDS = (
    data.load,
    data.make_topics,
    train.pretrain,
    train.rl,
    train.irl,
    decode.decode,
    score.score,
    report.report,
    report.blind,
    report.tally,
    config.config,
)

app = typer.Typer(
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # plain text: help can be searched with grep, and an error is one line
)
for _function in _COMMANDS:
    app.command(cls=Command)(expand_flags(_function))


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"sumtool {__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_flags(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Show the version and exit."
        ),
    ] = False,
) -> None:
    """Train summarizers with rewards, and evaluate them. The commands compose in pipelines:

    sumtool make-topics cnndm | sumtool irl | sumtool decode | sumtool score
    """


def main() -> None:
    """Configure the process, run the command in `sys.argv`, and exit with its status."""
    for name, value in _ENVIRONMENT_DEFAULTS.items():
        os.environ.setdefault(name, value)
    reduce_garbage_collection()
    # SystemExit runs the `finally` blocks that remove temporary files.
    signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
    try:
        app(prog_name="sumtool")
    except (SumtoolError, Interrupted) as error:
        log_warning(f"sumtool: error: {error}")
        sys.exit(error.exit_code)
    except OSError as error:
        prefix = f"{error.filename}: " if error.filename else ""
        log_warning(f"sumtool: error: {prefix}{error.strerror or error}")
        sys.exit(2 if isinstance(error, FileNotFoundError | IsADirectoryError) else 1)
    finally:
        gc.freeze()  # a final collection would only delay the exit
