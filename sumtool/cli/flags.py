"""Typer parameters: those shared by commands, and those derived from the option classes."""

from collections.abc import Callable, Sequence
from dataclasses import MISSING, Field, fields
from functools import wraps
from inspect import Parameter, Signature, signature
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import typer

from sumtool.cli.config import CONFIGURABLE_COMMANDS, ConfigFlag, read_config_file
from sumtool.data.corpora import CORPORA
from sumtool.options import Flag, Options, format_flag_name, get_union_members
from sumtool.overwrite import validate_output_paths
from sumtool.utils.logging import set_quiet

_INPUT_HELP = "A corpus name, hf:owner/name, file, directory or run. Default: JSONL on stdin."
_METAVARS = {int: "N", float: "NUMBER", str: "TEXT"}


def _complete_input(incomplete: str) -> list[str]:
    """Return the matching corpus names. The shell completes file names if there are none."""
    if not incomplete or any(path.name.startswith(incomplete) for path in Path().iterdir()):
        return []
    return [name for name in CORPORA if name.startswith(incomplete)]


InputArgument = Annotated[
    str,
    typer.Argument(
        metavar="[INPUT]", help=_INPUT_HELP, show_default=False, autocompletion=_complete_input
    ),
]
InputsArgument = Annotated[
    list[str] | None,
    typer.Argument(metavar="[INPUT]...", help=_INPUT_HELP, autocompletion=_complete_input),
]
DocumentsArgument = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[INPUT]...",
        help="Documents (.pdf, .docx, .html, .md, .txt), data files or directories, which are read "
        "as one input; or a corpus name, hf:owner/name or a run. Default: JSONL on stdin.",
        autocompletion=_complete_input,
    ),
]
OutputFlag = Annotated[
    Path | None,
    typer.Option(
        "--output",
        "-o",
        metavar="PATH",
        readable=False,
        help="Write the result atomically to this file instead of stdout. The extension selects "
        "the format (.jsonl, .json, .csv, .tsv, .parquet) and compression (.gz, .bz2, .xz, .zst).",
    ),
]
FormatFlag = Annotated[
    Literal["table", "json", "markdown", "latex"] | None,
    typer.Option(
        "--format",
        help="Output format. Default: table on a terminal, markdown for -o x.md, latex for "
        "-o x.tex, otherwise json.",
    ),
]
_QuietFlag = Annotated[
    bool, typer.Option("--quiet", "-q", help="Hide progress and informational messages.")
]


def join_input_names(names: list[str] | None) -> str | list[str | Path]:
    """Return the values of a `DocumentsArgument` as `api.load` takes them."""
    unique_names = list(dict.fromkeys(names or ["-"]))
    if len(unique_names) == 1:
        return unique_names[0]
    # As a string, a mistyped file name with a space could be taken for a text.
    return [
        name if name in CORPORA or name.startswith("hf:") else Path(name) for name in unique_names
    ]


def expand_flags(function: Callable[..., None]) -> Callable[..., None]:
    """Return `function` with a signature from which typer can build a command.

    Each parameter annotated with an `Options` subclass is replaced by one flag for each field of
    that class, and `--quiet` and `--config` are added. The other parameters are passed to typer
    unchanged.
    """
    parameters: list[Parameter] = []
    option_classes: dict[str, type[Options]] = {}
    for name, parameter in signature(function).parameters.items():
        if isinstance(parameter.annotation, type) and issubclass(parameter.annotation, Options):
            option_classes[name] = parameter.annotation
            parameters += (_build_parameter(*flag) for flag in parameter.annotation.list_flags())
        else:
            parameters.append(parameter.replace(kind=Parameter.KEYWORD_ONLY))
    parameters.append(
        Parameter("quiet", Parameter.KEYWORD_ONLY, default=False, annotation=_QuietFlag)
    )

    parameters.append(Parameter("context", Parameter.KEYWORD_ONLY, annotation=typer.Context))
    if function.__name__ in CONFIGURABLE_COMMANDS:
        parameters.append(
            Parameter("config", Parameter.KEYWORD_ONLY, default=None, annotation=ConfigFlag)
        )

    @wraps(function)
    def run_command(
        quiet: bool, context: typer.Context, config: Path | None = None, **values: Any
    ) -> None:
        set_quiet(quiet)
        if config:
            outputs = [("-o", values.get("output")), ("--journal", values.get("journal"))]
            validate_output_paths(outputs, other_input_paths=[config])
            keywords = [field.name for cls in option_classes.values() for field in fields(cls)]
            for name, value in read_config_file(config, function.__name__, keywords).items():
                if (source := context.get_parameter_source(name)) and source.name == "DEFAULT":
                    values[name] = value
        for name, options_class in option_classes.items():
            given = {
                field.name: values.pop(field.name) for field, _, _ in options_class.list_flags()
            }
            values[name] = options_class(**{k: v for k, v in given.items() if v is not None})
        function(**values)

    run_command.__dict__["__signature__"] = Signature(parameters)
    run_command.__annotations__ = {}
    return run_command


def _build_parameter(field: Field[Any], annotation: Any, flag: Flag) -> Parameter:
    declaration = format_flag_name(field.name)
    default = ... if field.default is MISSING else field.default
    members = get_union_members(annotation)
    value_type, metavar = members[0], _METAVARS.get(members[0])
    if get_origin(value_type) is Sequence:
        value_type, default = list[get_args(value_type)[0]], None  # type: ignore[misc]
    elif Path in members or PathLike[str] in members:
        value_type, metavar = str, "PATH"
    elif value_type is bool and default is not False:
        declaration += f"/--no-{declaration.removeprefix('--')}"
    option = typer.Option(default, declaration, help=flag.help, metavar=flag.metavar or metavar)
    return Parameter(field.name, Parameter.KEYWORD_ONLY, default=option, annotation=value_type)
