"""Recognizing the input of a format-1 run, whose digest depends on that release's readers."""

import re
from collections.abc import Iterable, Iterator

from sumtool.records import SPLITS, Record
from sumtool.runs.directory import Run
from sumtool.runs.store import RecordStore
from sumtool.text.hashing import fingerprint_document, hash_text

_SPLIT_PREFIX = re.compile(rf"^({'|'.join(SPLITS)})-")


class Format1Matcher:
    """Compares a stream of records with those that `run` stores, if it has format 1.

    Attributes:
        is_match: Whether a complete stream has matched. It stays False for any other format.
    """

    def __init__(self, run: Run) -> None:
        self._run = run
        self.is_match = False

    def compare_records(self, records: Iterable[Record]) -> Iterator[Record]:
        """Yield `records` unchanged, and set `is_match` after the last one."""
        store = RecordStore(self._run.data_file) if Run.find(self._run.path) else None
        if not (store and store.is_format_1()):
            if store:
                store.close()
            yield from records
            return
        held_out_splits = store.load_held_out_splits()
        stored_records = store.enumerate_input_records()
        stored, is_match = next(stored_records, None), True
        for position, record in enumerate(records, 1):
            if stored and stored[0] == position:
                is_match = is_match and _is_same_record(record, stored[1])
                stored = next(stored_records, None)
            elif is_match:  # Format 1 dropped only the copies of a source in another split.
                split = held_out_splits.get(hash_text(record["source"]))
                is_match = split is not None and record.get("split", split) != split
            yield record
        self.is_match = is_match and stored is None
        store.close()


def _is_same_record(record: Record, stored: Record) -> bool:
    splits = {record.get("split"), stored.get("split")} - {None}
    return len(splits) <= 1 and _extract_content(record) == _extract_content(stored)


def _extract_content(record: Record) -> tuple[object, ...]:
    """Return the id and the training texts, without what depends on the reader.

    That is the split in a generated id, whitespace, and how a list is parsed or joined.
    """
    texts = (" ".join(record.references), record.get("topic", ""), record.get("negative", ""))
    return (
        _SPLIT_PREFIX.sub("", record["id"]),
        record["source"].split(),
        *map(fingerprint_document, texts),
    )
