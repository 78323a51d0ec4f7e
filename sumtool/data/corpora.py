"""Named corpora, and the preprocessing that each one's authors define."""

import os
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from sumtool.data.files import Rows
from sumtool.data.hub import list_hub_partitions
from sumtool.data.partitions import FileFactory, Partition, list_partitions
from sumtool.data.split_names import parse_split
from sumtool.errors import InputError
from sumtool.utils.logging import format_count, format_counts, log_info

Row = dict[str, Any]
# Returns the cleaned row, or the reason why the row is dropped.
Cleaner = Callable[[Row], Row | str]

_WIKIHOW_MAX_SUMMARY_RATIO = 0.75
_NEWTS_COLUMNS = {
    "AssignmentId",
    "docId",
    "article",
    "phrases1",
    "phrases2",
    "summary1",
    "summary2",
}


@dataclass(frozen=True)
class Corpus:
    """Where a corpus comes from, and how its rows are cleaned.

    Attributes:
        hub_spec: Its `owner/name[:config]` on the Hub, if it is there.
        required_files: A description of the files of a local copy, if it is not on the Hub.
        preferred_path: The variant to read, if a local copy contains it beside others.
        build_cleaner: Builds the cleaner from the files that match `auxiliary_pattern`.
        auxiliary_pattern: A glob pattern for files of a local copy that the cleaner reads.
    """

    hub_spec: str | None = None
    required_files: str = ""
    preferred_path: str = ""
    build_cleaner: Callable[[list[Path]], Cleaner] | None = None
    auxiliary_pattern: str = ""


def _clean_cnndm(row: Row) -> Row:
    if isinstance(row.get("highlights"), str):
        row["highlights"] = re.sub(r"(?m) \.$", ".", row["highlights"])
    return row


def _build_wikihow_cleaner(title_lists: list[Path]) -> Cleaner:
    def get_key(title: str) -> str:
        """The authors list each page by the alphanumeric characters of its title."""
        return "".join(filter(str.isalnum, title))

    splits_by_key = {
        get_key(title): split
        for path in title_lists
        if (split := parse_split(path.stem.removeprefix("all_")))
        for title in path.read_text("utf-8-sig", errors="replace").split("\n")
        if get_key(title)
    }

    def clean_row(row: Row) -> Row | str:
        headline, text, title = (str(row.get(name) or "") for name in ("headline", "text", "title"))
        if not headline:
            return "no summary"
        if len(headline) >= _WIKIHOW_MAX_SUMMARY_RATIO * len(text):
            return "summary nearly as long as the text"
        if splits_by_key and get_key(title) not in splits_by_key:
            return "title in no split list"
        return {
            "id": "".join(title.split()),
            "title": title,
            "source": re.sub(r"\.+\n+,", ".\n", text),
            "reference": headline.replace(".,", "."),
            "split": splits_by_key.get(get_key(title)),
        }

    return clean_row


def _clean_nyt(row: Row) -> Row | str:
    if not row.get("source"):
        return "no text"
    return row if str(row.get("reference")).count("\n") == 2 else "summary not of three sentences"


def _clean_samsum(row: Row) -> Row | str:
    return "no dialogue" if "dialogue" in row and not row["dialogue"] else row


CORPORA = {
    "cnndm": Corpus(
        "abisee/cnn_dailymail:3.0.0", preferred_path="3.0.0", build_cleaner=lambda _: _clean_cnndm
    ),
    "wikihow": Corpus(
        required_files="wikihowAll.csv, with all_train.txt, all_val.txt and all_test.txt",
        preferred_path="wikihowAll.csv",
        build_cleaner=_build_wikihow_cleaner,
        auxiliary_pattern="all_*.txt",
    ),
    "nyt": Corpus(
        required_files="the .tgz files of LDC2008T19", build_cleaner=lambda _: _clean_nyt
    ),
    "xsum": Corpus("EdinburghNLP/xsum"),
    "billsum": Corpus("FiscalNote/billsum"),
    "samsum": Corpus("knkarthick/samsum", build_cleaner=lambda _: _clean_samsum),
    "newts": Corpus(required_files="its CSV files, with train or test in their names"),
}


def list_corpus_partitions(name: str, build_file: FileFactory, streaming: bool) -> list[Partition]:
    """Return the partitions of a corpus, from `$SUMTOOL_DATA/name` or else from the Hub.

    Args:
        name: A key of `CORPORA`.
        build_file: Builds a `File` with the user's options.
        streaming: Whether to stream rows from the Hub instead of downloading the corpus.
    """
    corpus = CORPORA[name]
    root = os.environ.get("SUMTOOL_DATA")
    directory = Path(root, name) if root and Path(root, name).is_dir() else None
    location = (
        f"the directory {Path(root, name)}" if root else f"DIR/{name} and set SUMTOOL_DATA=DIR"
    )
    if directory:
        path = directory / corpus.preferred_path
        partitions = list_partitions(path if path.exists() else directory, build_file)
    elif corpus.hub_spec:
        partitions = list_hub_partitions(corpus.hub_spec, streaming, f"put its files in {location}")
    else:
        raise InputError(
            f"{name} is read from your own copy. Put {corpus.required_files}, in {location}."
        )
    return clean_partitions(partitions, name, directory)


def clean_partitions(
    partitions: list[Partition], name: str, directory: Path | None
) -> list[Partition]:
    """Apply the cleaner of the corpus `name`, whose local copy, if any, is in `directory`."""
    corpus = CORPORA[name]
    if corpus.build_cleaner is None:
        return partitions
    pattern = corpus.auxiliary_pattern
    auxiliary_paths = sorted(directory.glob(pattern)) if directory and pattern else []
    clean_row = corpus.build_cleaner(auxiliary_paths)

    def read_rows(partition: Partition) -> Rows:
        drop_counts: Counter[str] = Counter()
        try:
            for location, row in partition.read_rows():
                if isinstance(row, dict) and isinstance(row := clean_row(row), str):
                    drop_counts[row] += 1
                else:
                    yield location, row
        finally:
            if drop_counts:
                total = format_count(drop_counts.total(), "row")
                log_info(f"{name}: dropped {total}: {format_counts(drop_counts)}")

    return [
        replace(p, read_rows=partial(read_rows, p), paths=(*p.paths, *auxiliary_paths))
        for p in partitions
    ]


def expand_row(row: Any) -> list[Any]:
    """Return the two records in a NEWTS row, each the other's negative, or else `[row]`."""
    if not (isinstance(row, dict) and "phrases1" in row and row.keys() >= _NEWTS_COLUMNS):
        return [row]
    return [
        {
            "id": f"{row['AssignmentId']}-{number}",
            "doc_id": row["docId"],
            "source": row["article"],
            "topic": row[f"phrases{number}"],
            "reference": row[f"summary{number}"],
            "negative": row[f"summary{other_number}"],
            "split": row.get("split"),
        }
        for number, other_number in ((1, 2), (2, 1))
    ]
