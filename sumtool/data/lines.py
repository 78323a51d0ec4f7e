"""Plain text files of predictions, references and sources, aligned by line number."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from itertools import zip_longest
from pathlib import Path
from typing import Any

from sumtool.data.files import File
from sumtool.errors import InputError
from sumtool.records import Record


def read_aligned_lines(
    predictions: str, references: Sequence[Path], sources: Path | None, encoding: str
) -> Iterator[Record]:
    """Yield a record for each line number. An empty line is an empty prediction.

    Args:
        predictions: The file of predictions, or "-" for stdin.
        references: The files of references.
        sources: The file of sources, if any.
        encoding: The encoding of files that have no byte-order mark.
    """
    names = [predictions, *map(str, references), *([str(sources)] if sources else [])]
    for number, texts in enumerate(
        zip_longest(*(_read_lines(name, encoding) for name in names)), 1
    ):
        if not any(texts):  # The line is blank in every file.
            continue
        if None in texts:
            longer = next(name for name, text in zip(names, texts, strict=True) if text)
            raise InputError(
                f"{longer} has a line {number}, and {names[texts.index(None)]} has ended. "
                "Each file needs one line for each summary, with <n> for a line break within one."
            )
        row: dict[str, Any] = {"id": str(number), "prediction": texts[0]}
        if references:
            row["reference"] = list(texts[1 : 1 + len(references)])
        yield Record(row | ({"source": texts[-1]} if sources else {}), f"{names[0]}, line {number}")


def _read_lines(name: str, encoding: str) -> Iterator[str]:
    with nullcontext(sys.stdin.buffer) if name == "-" else Path(name).open("rb") as stream:
        yield from map(str.strip, File(name, stream, encoding).read_lines())
