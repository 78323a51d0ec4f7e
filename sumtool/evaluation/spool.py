"""Temporary storage for an input that is read more than once."""

import pickle
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from tempfile import SpooledTemporaryFile
from typing import IO

from sumtool.records import Record
from sumtool.utils.progress import track_progress

# Sizes are estimates in characters, with a constant for each record's Python objects.
_RECORD_OVERHEAD = 1000
_MAX_BATCH_SIZE = 4_000_000
_MAX_IN_MEMORY_SIZE = 24_000_000


@dataclass(frozen=True)
class RecordSpool:
    """Records in batches: the first ones in memory, and the rest in a temporary file.

    It can be iterated repeatedly, by one reader at a time.

    Attributes:
        record_count: The number of records.
        fields: The names of the fields that occur in any record.
    """

    record_count: int
    fields: set[str]
    _memory_batches: list[list[Record]]
    _file: IO[bytes]

    def iterate_batches(self) -> Iterator[list[Record]]:
        """Yield the batches in the order of the input."""
        yield from self._memory_batches
        end = self._file.seek(0, 2)
        self._file.seek(0)
        while self._file.tell() < end:
            yield pickle.load(self._file)

    def __iter__(self) -> Iterator[Record]:
        return chain.from_iterable(self.iterate_batches())

    def __len__(self) -> int:
        return self.record_count


@contextmanager
def spool_records(records: Iterable[Record], max_batch_records: int) -> Iterator[RecordSpool]:
    """Read all of `records` into a spool, whose temporary file is deleted on exit.

    Args:
        records: The records, which are iterated once.
        max_batch_records: The maximum length of a batch. Batches of long records are shorter.
    """
    record_count, total_size = 0, 0
    fields: set[str] = set()
    memory_batches = []
    with SpooledTemporaryFile(max_size=1) as file:  # The first write creates the file.
        batches = _batch_by_size(records, max_batch_records)
        for batch, size in track_progress(
            batches, "read", "records", (), lambda item: len(item[0])
        ):
            record_count += len(batch)
            total_size += size
            fields.update(*batch)
            if total_size <= _MAX_IN_MEMORY_SIZE:
                memory_batches.append(batch)
            else:
                pickle.dump(batch, file, pickle.HIGHEST_PROTOCOL)
        yield RecordSpool(record_count, fields, memory_batches, file)


def _batch_by_size(
    records: Iterable[Record], max_records: int
) -> Iterator[tuple[list[Record], int]]:
    batch: list[Record] = []
    size = 0
    for record in records:
        batch.append(record)
        size += _RECORD_OVERHEAD
        for value in record.values():
            if isinstance(value, str):
                size += len(value)
            elif isinstance(value, list | dict):
                size += len(repr(value))
        if len(batch) == max_records or size >= _MAX_BATCH_SIZE:
            yield batch, size
            batch, size = [], 0
    if batch:
        yield batch, size
