"""Conversion between field values and the text of CSV or spreadsheet cells."""

import ast
import re
import warnings
from contextlib import suppress
from typing import Any

from sumtool.utils.json_codec import decode_json, encode_json

# A spreadsheet evaluates a cell that starts with one of these characters.
_FORMULA_PREFIX = re.compile(r"[\t\r]|\s*[-=+@＝＋－＠]")
_STRING_LITERAL = r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+["]"""
# NumPy prints an array without commas.
_STRING_LIST = re.compile(rf"\[\s*+(?:(?:{_STRING_LITERAL})\s*+,?\s*+)*+\]")


def encode_cell(value: Any) -> str:
    """Return the cell text for `value`: empty for None, and JSON for anything but a string.

    A string that would be evaluated as a formula, or decoded as a list or an object, is escaped
    with a leading apostrophe.
    """
    if isinstance(value, str):
        return f"'{value}" if _requires_escape(value) else value
    return "" if value is None else encode_json(value).decode()


def unescape_cell(cell: str) -> str:
    """Remove the apostrophe that `encode_cell` added to `cell`, if there is one."""
    return cell[1:] if cell.startswith("'") and _requires_escape(cell) else cell


def parse_string_list(cell: str) -> list[str] | None:
    """Parse a list of strings in JSON, Python or NumPy syntax. Return None for other text."""
    if not _STRING_LIST.fullmatch(cell):
        return None
    with suppress(ValueError):
        return decode_json(cell)
    with suppress(ValueError, SyntaxError), warnings.catch_warnings(action="ignore"):
        items = [ast.literal_eval(literal) for literal in re.findall(_STRING_LITERAL, cell)]
        "".join(items).encode()  # Raises for an unpaired surrogate.
        return items
    return None


def parse_nested_value(cell: str) -> list[Any] | dict[str, Any] | None:
    """Parse a JSON array or object. Return None for other text."""
    if cell[:1] + cell[-1:] in ("[]", "{}"):
        with suppress(ValueError):
            return decode_json(cell)
    return None


def _requires_escape(text: str) -> bool:
    # Ignoring leading apostrophes makes the escape reversible for text that starts with one.
    text = text.lstrip("'")
    return bool(
        _FORMULA_PREFIX.match(text)
        or _STRING_LIST.fullmatch(text)
        or parse_nested_value(text) is not None
    )
