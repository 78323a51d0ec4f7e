"""`Input`: any input that a command accepts, as a stream of records."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

from sumtool.data.columns import Renames, parse_renames
from sumtool.data.corpora import CORPORA, clean_partitions, list_corpus_partitions
from sumtool.data.files import UPSTREAM_FAILURE_HINT, File, Rows
from sumtool.data.frames import convert_to_rows
from sumtool.data.hub import list_hub_partitions
from sumtool.data.partitions import (
    Partition,
    build_stdin_partition,
    infer_file_splits,
    list_partitions,
)
from sumtool.data.selection import RowSelector
from sumtool.data.split_names import parse_split
from sumtool.errors import InputError
from sumtool.options import Flag, Options
from sumtool.records import SPLITS, Record
from sumtool.runs.directory import PENDING_DATA_FILE, Run
from sumtool.utils.logging import format_count, format_names, log_info

Encoding = Annotated[str, Flag("Encoding of text files that have no byte-order mark.")]


def validate_encoding(name: str) -> None:
    """Raise `InputError` unless `name` is a text encoding."""
    try:
        "a".encode(name)
    except LookupError:
        raise InputError(f"--encoding {name} is not a known encoding, such as utf-8") from None


@dataclass(frozen=True, kw_only=True)
class InputOptions(Options):
    """The options that control how any input is read."""

    split: Annotated[str | None, Flag("Read only this split: train, validation or test.")] = None
    limit: Annotated[int | None, Flag("Read at most N rows of each split.", at_least=1)] = None
    field: Annotated[
        Sequence[str],
        Flag(
            "Read a standard field from another column, as in reference=abstract. "
            "Repeat reference for several references, or prediction for one column per system.",
            metavar="FIELD=NAME",
        ),
    ] = ()
    shard: Annotated[
        str | None, Flag("Read every Nth row, starting at row I (0 to N-1).", metavar="I/N")
    ] = None
    encoding: Encoding = "utf-8"
    quotes: Annotated[bool, Flag("Treat double quotes in CSV and TSV as enclosing a cell.")] = True
    text: Annotated[bool, Flag("Read stdin as one plain-text document instead of JSONL.")] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.split is not None and not parse_split(self.split):
            raise InputError(f"--split must be train, validation or test, not {self.split}")
        parse_renames(self.field)
        if self.shard is not None:
            numbers = re.fullmatch(r"(\d+)/(\d+)", self.shard)
            if not numbers or int(numbers[1]) >= int(numbers[2]):
                raise InputError(f"--shard must be I/N with I from 0 to N-1, not {self.shard}")
        validate_encoding(self.encoding)

    @property
    def renames(self) -> Renames:
        """The parsed values of `field`."""
        return parse_renames(self.field)

    def is_in_shard(self, row_index: int) -> bool:
        """Return whether `shard` selects the row at `row_index`."""
        if self.shard is None:
            return True
        index, _, count = self.shard.partition("/")
        return row_index % int(count) == int(index)


class Input:
    """A lazy stream of records, which can be iterated again if its source can.

    Args:
        source: A corpus name, `hf:` name, path, run, "-" for stdin, a data frame, a list of texts
            or an iterable of rows. A list of paths is read as one input.
        options: How to read it.
        name: The name of an iterable `source` in messages.
        is_normalized: Whether `source` yields stored records, which are not normalized again.
    """

    def __init__(
        self,
        source: str | os.PathLike[str] | Iterable[Any] = "-",
        options: InputOptions | None = None,
        name: str = "the input",
        is_normalized: bool = False,
    ) -> None:
        self._is_normalized = is_normalized
        self.options = options or InputOptions()
        self._run: Run | None = None
        source = convert_to_rows(source)
        if isinstance(source, str | os.PathLike):
            self.name = "stdin" if source == "-" else os.fspath(source)
            self._partitions = self._list_partitions(source)
        elif isinstance(source, list | tuple) and source and all(map(_is_path, source)):
            self.name = format_names(source)
            file_splits = infer_file_splits(map(Path, source))
            self._partitions = [
                partition
                for path in source
                for partition in self._list_partitions(path, file_splits)
            ]
            if self._run:
                raise InputError(f"{self._run.path} is a run, which must be the only input")
        else:
            self.name = name
            self._partitions = [
                Partition(
                    partial(_locate_rows, source),
                    paths=tuple(source.paths) if isinstance(source, Input) else (),
                    allows_lookahead=isinstance(source, Sequence),
                )
            ]

    @cached_property
    def run(self) -> Run | None:
        """The run, if the input is a run directory or a run line. This waits for the first row."""
        if not self._run and len(self._partitions) == 1:
            self._run = self._read_run_line()
        if self._run:
            self._partitions = _list_run_partitions(self._run)
        return self._run

    @property
    def paths(self) -> list[Path]:
        """The files and directories that this input reads. No row is read to find them.

        The directory that a run line names is included once `run` has been accessed.
        """
        paths = chain.from_iterable(partition.paths for partition in self._partitions)
        return list(dict.fromkeys(chain(paths, [self._run.path] if self._run else [])))

    def select_held_out_split(self) -> "Input":
        """Return this run's test split, or else its validation split, unless `split` is set."""
        if self.options.split:
            return self
        run = self.run
        split = "test" if any(p.split == "test" for p in self._partitions) else "validation"
        if split != "test":
            log_info(f"{run and run.path} has no test split, so {split} is used instead.")
        selection = copy(self)
        selection.options = replace(self.options, split=split)
        return selection

    def __iter__(self) -> Iterator[Record]:
        if self.options.shard is None:
            return (record for _, record in self.enumerate_records())
        is_in_shard = self.options.is_in_shard
        return (record for index, record in self.enumerate_records() if is_in_shard(index))

    def enumerate_records(self) -> Iterator[tuple[int, Record]]:
        """Yield the records of all shards, each with the index of its row."""
        options = self.options
        split = parse_split(options.split or "")
        is_normalized = bool(self.run) or self._is_normalized
        selector = RowSelector(self.name, split, options.limit, options.renames, is_normalized)
        row_index = 0
        for partition in self._partitions:
            for records in selector.select_rows(partition):
                for record in records:
                    yield row_index, record
                row_index += 1
        if not row_index:
            raise self._build_empty_error(selector.row_counts)
        if split and (skipped_count := selector.row_counts[None]):
            log_info(
                f"{self.name}: --split {self.options.split} skipped "
                f"{format_count(skipped_count, 'row')} without a split"
            )

    def __length_hint__(self) -> int:
        """Return the approximate number of rows, or 0 if it is unknown."""
        selected_split = parse_split(self.options.split or "")
        row_counts: Counter[str | None] = Counter()
        for partition in self._partitions:
            if not selected_split or partition.split in (None, selected_split):
                # Only reading shows how many rows of a file without a split are in this one.
                is_filtered = selected_split and not partition.split
                if is_filtered or (count := partition.count_rows()) is None:
                    return 0
                row_counts[partition.split] += count
        total = sum(min(count, self.options.limit or count) for count in row_counts.values())
        return total // int((self.options.shard or "0/1").partition("/")[2])

    def _list_partitions(
        self, source: str | os.PathLike[str], file_splits: dict[Path, str | None] | None = None
    ) -> list[Partition]:
        options, name, path = self.options, os.fspath(source), Path(source)
        build_file = partial(
            File, encoding=options.encoding, quotes=options.quotes, renames=options.renames
        )
        streaming = options.limit is not None
        if name == "-":
            return [build_stdin_partition(build_file, options.text)]
        if options.text and file_splits is None:
            raise InputError(f"--text applies to stdin, not to {name}. Pipe the text in.")
        if name.startswith("hf:"):
            return list_hub_partitions(name.removeprefix("hf:"), streaming)
        if isinstance(source, str) and name in CORPORA:
            return list_corpus_partitions(name, build_file, streaming)
        if run := Run.find(path):
            self._run = run
            return []
        if (path / PENDING_DATA_FILE).exists():
            raise InputError(
                f"{name}: this run has not begun to train. If it needs a warm start, "
                f"that is in {path.absolute()}-pretrain"
            )
        if not path.exists():
            raise InputError(
                f"{name}: no such file or directory. An input is a path, hf:owner/name, "
                f"or one of the corpora {', '.join(CORPORA)}."
            )
        partitions = list_partitions(path, build_file, file_splits)
        if path.name == "wikihowAll.csv":
            return clean_partitions(partitions, "wikihow", path.parent)
        return partitions

    def _read_run_line(self) -> Run | None:
        """Return the run that the first row names. Any other first row is kept for iteration."""
        (partition,) = self._partitions
        rows = partition.read_rows()
        first = next(rows, None)
        if first and isinstance(first[1], dict) and first[1].get("kind") == "run":
            if extra := next(rows, None):
                raise InputError(f"{extra[0]}: a run line must be the only line of its input")
            return Run.from_line(first[1], first[0])
        started = [chain(filter(None, [first]), rows)]
        self._partitions = [
            replace(
                partition, read_rows=lambda: started.pop() if started else partition.read_rows()
            )
        ]
        return None

    def _build_empty_error(self, row_counts: Counter[str | None]) -> InputError:
        if row_counts:
            splits = ", ".join(split or "unlabelled" for split in row_counts)
            return InputError(f"{self.name}: no {self.options.split} records, only {splits} ones")
        hint = UPSTREAM_FAILURE_HINT if self._partitions else "It contains no data files."
        return InputError(f"{self.name}: no records. {hint}")


def _is_path(item: object) -> bool:
    return isinstance(item, str | os.PathLike)


def _locate_rows(rows: Iterable[Any]) -> Rows:
    for number, row in enumerate(rows, 1):
        yield getattr(row, "origin", f"record {number}"), row


def _list_run_partitions(run: Run) -> list[Partition]:
    from sumtool.runs.store import RecordStore

    run.read_settings()  # Raises for a format that this release cannot read.
    store = RecordStore(run.data_file)
    counts = store.count_records()

    def read_rows(split: str) -> Rows:
        return _locate_rows(store.read_records(split))

    return [
        Partition(partial(read_rows, split), split, partial(counts.get, split))
        for split in SPLITS
        if counts[split]
    ]
