"""Candidates on disk as they are generated, so that an interrupted `decode` can resume."""

import hashlib
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import orjson

from sumtool.errors import SumtoolError, summarize_error
from sumtool.generation.base import Candidate
from sumtool.records import Record
from sumtool.runs.sqlite import open_database
from sumtool.utils.json_codec import encode_json_line

GenerateFunction = Callable[[list[Record]], list[list[Candidate]]]
# True in every model input of a record except its first, so that a record counts as one hit.
IS_CHUNK_FIELD = "is_later_chunk"


class GenerationCache:
    """The file that `--journal` names.

    Args:
        path: The SQLite database.
        signature: Everything besides a record that determines its candidates.
        generate: Called for the records that the cache lacks.
    """

    def __init__(self, path: Path, signature: str, generate: GenerateFunction) -> None:
        self._path, self._signature, self._generate = path, signature, generate
        self._lock = threading.Lock()
        self.hit_count = 0

    def generate(self, records: list[Record]) -> list[list[Candidate]]:
        """Return the candidates of each of `records`, and store those that are new."""
        keys = list(map(self._compute_key, records))
        with self._connect() as database:
            query = "SELECT key, outputs FROM outputs WHERE key = ?"
            values = dict(row for key in keys for row in database.execute(query, [key]))
            pairs = list(zip(keys, records, strict=True))
            self.hit_count += sum(k in values and not r.get(IS_CHUNK_FIELD) for k, r in pairs)
        if missing := {key: record for key, record in pairs if key not in values}:
            generated = map(orjson.dumps, self._generate(list(missing.values())))
            values |= zip(missing, generated, strict=True)
            with self._connect() as database:
                database.executemany("INSERT OR IGNORE INTO outputs VALUES (?, ?)", values.items())
        return [[Candidate(**fields) for fields in orjson.loads(values[key])] for key in keys]

    def _compute_key(self, record: Record) -> bytes:
        content = encode_json_line([self._signature, record["source"], record.get("topic")])
        return hashlib.blake2b(content, digest_size=16).digest()

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock, closing(open_database(self._path)) as database, database:
                database.execute("CREATE TABLE IF NOT EXISTS outputs (key PRIMARY KEY, outputs)")
                yield database
        except sqlite3.DatabaseError as error:
            raise SumtoolError(
                f"cannot store the finished outputs in {self._path} ({summarize_error(error)}). "
                "If its disk is not full, the file is not a valid journal: name another --journal."
            ) from None
