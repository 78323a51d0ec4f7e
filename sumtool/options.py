"""Self-validating option classes, from which the CLI flags and the Python keywords are derived."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import Field, dataclass, fields
from numbers import Integral, Real
from os import PathLike, fspath
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from sumtool.errors import InputError

OptionsT = TypeVar("OptionsT", bound="Options")

_TYPE_DESCRIPTIONS = {
    bool: "True or False",
    int: "an integer",
    float: "a number",
    str: "a string",
    Path: "a path",
    PathLike: "a path",
}


@dataclass(frozen=True)
class Flag:
    """The help text and the numeric bounds of one option.

    Attributes:
        help: The sentence that `--help` shows.
        at_least: The inclusive lower bound.
        above: The exclusive lower bound.
        at_most: The inclusive upper bound.
        metavar: The placeholder for the value in `--help`. Default: derived from the type.
    """

    help: str
    at_least: float = -math.inf
    above: float = -math.inf
    at_most: float = math.inf
    metavar: str | None = None


@dataclass(frozen=True, kw_only=True)
class Options:
    """Base class of the option classes. Every field is `Annotated[type, Flag(...)]`.

    Construction raises `InputError` if a value has the wrong type or is out of bounds. It converts
    paths to strings, NumPy scalars to built-in ones, and a `Sequence` field's value to a tuple.
    """

    @classmethod
    def list_flags(cls) -> Iterator[tuple[Field[Any], Any, Flag]]:
        """Yield each dataclass field with its type annotation and its `Flag`."""
        for field in fields(cls):
            annotation, flag = get_args(field.type)
            yield field, annotation, flag

    def extract_options(self, options_class: type[OptionsT]) -> OptionsT:
        """Return an instance of the base class `options_class` with this object's values."""
        values = {field.name: getattr(self, field.name) for field in fields(options_class)}
        return options_class(**values)

    def __post_init__(self) -> None:
        for field, annotation, flag in self.list_flags():
            value = _normalize_value(getattr(self, field.name), annotation)
            expected = (
                _find_violated_bound(value, flag)
                if _matches_type(value, annotation)
                else _describe_type(annotation)
            )
            if expected:
                raise InputError(
                    f"{format_flag_name(field.name)} must be {expected}, "
                    f"not {getattr(self, field.name)!r}"
                )
            object.__setattr__(self, field.name, value)


def format_flag_name(field_name: str) -> str:
    """Return the CLI flag of an option field: `max_steps` gives `--max-steps`."""
    return "--" + field_name.replace("_", "-")


def get_union_members(annotation: Any) -> tuple[Any, ...]:
    """Return the members of a union type, or the type itself if it is not a union."""
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)


def validate_summary_limits(min_tokens: int | None, max_tokens: int | None) -> None:
    """Raise `InputError` if `--min-summary-tokens` exceeds `--max-summary-tokens`."""
    if min_tokens and max_tokens and min_tokens > max_tokens:
        raise InputError(
            f"--min-summary-tokens ({min_tokens}) is above --max-summary-tokens ({max_tokens})"
        )


def _normalize_value(value: Any, annotation: Any = None) -> Any:
    origins: list[Any] = [get_origin(member) for member in get_union_members(annotation)]
    if value is not None and Sequence in origins:
        is_sequence = isinstance(value, Sequence) and not isinstance(value, str | bytes)
        return tuple(map(_normalize_value, value if is_sequence else [value]))
    if isinstance(value, PathLike):
        return fspath(value)
    is_numpy_scalar = type(value).__module__ == "numpy" and getattr(value, "ndim", None) == 0
    return value.item() if is_numpy_scalar else value


def _matches_type(value: Any, annotation: Any) -> bool:
    origin = get_origin(annotation) or annotation
    if origin in (Union, UnionType):
        return any(_matches_type(value, member) for member in get_args(annotation))
    if origin is Literal:
        return value in get_args(annotation)
    if origin is Sequence:
        (item_type,) = get_args(annotation)
        return isinstance(value, tuple) and all(_matches_type(item, item_type) for item in value)
    if origin in (int, float):  # bool is a subclass of int, but True is not a count
        return isinstance(value, Integral if origin is int else Real) and type(value) is not bool
    return isinstance(value, str if origin in (Path, PathLike) else origin)


def _describe_type(annotation: Any) -> str:
    descriptions = []
    for member in get_union_members(annotation):
        origin = get_origin(member) or member
        if origin is Literal:
            descriptions.append("one of " + ", ".join(map(str, get_args(member))))
        elif origin is Sequence:
            descriptions.append(f"{_describe_type(get_args(member)[0])} or a list of them")
        elif origin is not NoneType:
            descriptions.append(_TYPE_DESCRIPTIONS.get(origin, origin.__name__))
    return " or ".join(dict.fromkeys(descriptions))


def _find_violated_bound(value: Any, flag: Flag) -> str | None:
    if not isinstance(value, int | float):
        return None
    if isinstance(value, float) and not math.isfinite(value):
        return "a finite number"
    if value < flag.at_least:
        return f"at least {flag.at_least:.15g}"
    if value <= flag.above:
        return f"above {flag.above:.15g}"
    if value > flag.at_most:
        return f"at most {flag.at_most:.15g}"
    return None


Seed = Annotated[int, Flag("Seed for all random number generation.", at_least=0, at_most=2**32)]
Device = Annotated[
    str | None,
    Flag(
        "Device that runs the models: cpu, cuda, cuda:N or mps. Default: a GPU if available.",
        metavar="DEVICE",
    ),
]
