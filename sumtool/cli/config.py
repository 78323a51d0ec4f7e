"""The --config flag's TOML files, and the `config` command that writes one for a run."""

import tomllib
from collections.abc import Collection
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

import tomli_w
import typer

from sumtool.errors import InputError
from sumtool.runs.directory import Run

CONFIGURABLE_COMMANDS = ("pretrain", "rl", "irl", "decode", "score")

ConfigFlag = Annotated[
    Path | None,
    typer.Option(
        "--config",
        exists=True,
        dir_okay=False,
        metavar="FILE.toml",
        help="Read options from this file, whose keys are the Python keywords, such as "
        "max_steps. Flags override it.",
    ),
]


def read_config_file(path: Path, command: str, keywords: Collection[str]) -> dict[str, Any]:
    """Return the top-level keys of the TOML file at `path`, overridden by its table `command`.

    Args:
        path: The file.
        command: The command that is running. The tables of other commands are ignored.
        keywords: The keys that the command accepts.
    """
    try:
        content = tomllib.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise InputError(f"--config {path} is not valid TOML in UTF-8: {error}") from None
    tables = {
        name: content.pop(name)
        for name in CONFIGURABLE_COMMANDS
        if isinstance(content.get(name), dict)
    }
    values = content | tables.get(command, {})
    for key in values:
        if key not in keywords:
            allowed = get_close_matches(key, keywords) or sorted(keywords)
            raise InputError(
                f"{path}: {command} has no option {key!r}. Valid keys include {', '.join(allowed)}."
            )
    return values


def config(*, run: Annotated[Path, typer.Argument(metavar="RUN", help="A run directory.")]) -> None:
    """Print a run's settings as TOML, to repeat or vary it with --config.

    Example: sumtool config runs/irl
    """
    from sumtool.training.keywords import load_run_keywords

    if not (stored_run := Run.find(run)):
        raise InputError(f"{run} is not a run directory")
    method, keywords = load_run_keywords(stored_run)
    typer.echo(tomli_w.dumps({method: keywords}), nl=False)
