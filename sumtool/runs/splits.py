"""Writing a run's records, with each document in exactly one split.

A document's key is the smallest `hash_text` of its sources.
"""

import hashlib
import sqlite3
from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from functools import lru_cache
from pathlib import Path

from sumtool.errors import InputError, SumtoolError, summarize_error
from sumtool.records import SPLITS, Record
from sumtool.runs.documents import DocumentGroups, resolve_split_conflicts
from sumtool.runs.schema import DATABASE_SCHEMA
from sumtool.runs.sqlite import open_database
from sumtool.text.hashing import fingerprint_document, hash_text
from sumtool.utils.json_codec import encode_json
from sumtool.utils.logging import format_count, format_counts, log_info

_MAX_GENERATED_SPLIT_SIZE = 1000
_SPLIT_BY_LAST_DIGIT = ("test", "validation", *["train"] * 8)


def write_store(path: Path, records: Iterable[Record], inherited_hashes: Iterable[int]) -> str:
    """Store the records and assign their splits.

    Args:
        path: The database file to create.
        records: The input. A record without a `split` field is assigned one.
        inherited_hashes: Hashes of the sources that the initial model was trained on.

    Returns:
        A digest of `records`, which does not depend on how they are split.
    """
    try:
        with closing(open_database(path)) as database, database:
            database.executescript("PRAGMA journal_mode = OFF;" + DATABASE_SCHEMA)
            documents = DocumentGroups()
            data_digest = _insert_records(database, records, documents)
            database.execute("CREATE INDEX by_article ON records (article)")
            database.executemany(
                "UPDATE records SET article = ? WHERE article = ?", documents.list_merged_keys()
            )
            _apply_splits(database)
            database.executemany("INSERT INTO seen VALUES (?)", zip(inherited_hashes))
            database.execute(
                "INSERT OR IGNORE INTO seen SELECT fingerprint FROM records WHERE split = 'train'"
            )
    except sqlite3.OperationalError as error:
        raise SumtoolError(f"cannot write in {path.parent}: {summarize_error(error)}") from None
    return data_digest


def _hash_source(source: str) -> tuple[bytes, int, int]:
    digest = hashlib.blake2b(source.encode(), digest_size=16).digest()
    return digest, hash_text(source), fingerprint_document(source)


def _insert_records(
    database: sqlite3.Connection, records: Iterable[Record], documents: DocumentGroups
) -> str:
    data_digest = hashlib.blake2b(digest_size=16)
    # The topic records of one source are usually consecutive.
    hash_source = lru_cache(maxsize=1)(_hash_source)
    for record in records:
        source = record["source"]
        digest, source_hash, fingerprint = hash_source(source)
        documents.add_record(record, source_hash, fingerprint)
        fields = encode_json(record | {"source": None})
        data_digest.update(digest + fields)
        database.execute("INSERT OR IGNORE INTO sources VALUES (?, ?)", (digest, source))
        database.execute(
            "INSERT INTO records VALUES (NULL, ?, ?, ?, ?, ?, ?)",
            (record.get("split"), source_hash, digest, len(source), fields, fingerprint),
        )
    return data_digest.hexdigest()


def _apply_splits(database: sqlite3.Connection) -> None:
    keys_by_split: dict[str | None, set[int]] = {split: set() for split in (*SPLITS, None)}
    for split, key in database.execute("SELECT split, article FROM records"):
        keys_by_split[split].add(key)
    splits = assign_splits(keys_by_split)
    database.executemany(
        "UPDATE records SET split = ? WHERE article = ? AND split IS NULL",
        ((splits[key], key) for key in keys_by_split[None]),
    )
    held_out = keys_by_split["validation"] | keys_by_split["test"]
    database.executemany(
        "UPDATE records SET split = ? WHERE article = ?",
        ((splits[key], key) for key in keys_by_split["train"] - held_out if splits[key] != "train"),
    )
    dropped_count = database.executemany(
        "DELETE FROM records WHERE article = ? AND split != ?",
        ((key, splits[key]) for key in held_out),
    ).rowcount
    if dropped_count > 0:
        log_info(
            f"Dropped {format_count(dropped_count, 'record')} whose source or doc_id also occurs "
            "in a held-out split."
        )


def assign_splits(keys_by_split: dict[str | None, set[int]]) -> dict[int, str]:
    """Assign one split to each document. Test takes precedence over validation, then train.

    Args:
        keys_by_split: The document keys that occur in each split. None holds the unlabelled ones.

    Returns:
        The split of each document key.
    """
    splits = resolve_split_conflicts(keys_by_split)
    all_unlabelled = not splits
    for key in keys_by_split[None]:
        splits.setdefault(key, _SPLIT_BY_LAST_DIGIT[key % 10])

    for required_split in SPLITS if all_unlabelled else ["validation"]:
        sizes = Counter(splits.values())
        if sizes[required_split]:
            continue
        source_split = sizes.most_common(1)[0][0] if all_unlabelled and sizes else "train"
        keys = sorted(key for key, split in splits.items() if split == source_split)
        if len(keys) > 1:
            count = min(max(1, len(keys) // 10), _MAX_GENERATED_SPLIT_SIZE)
            splits.update(dict.fromkeys(keys[:count], required_split))

    sizes = Counter(splits.values())
    hint = "Records with the same source or the same doc_id are one document."
    if all_unlabelled and len(sizes) < len(SPLITS):
        raise InputError(
            "training needs at least 3 different documents, one each for train, validation and "
            f"test, and the input has {len(splits)}. {hint}"
        )
    if not (sizes["train"] and sizes["validation"]):
        raise InputError(
            "training needs documents for both train and validation, and the input has: "
            f"{format_counts(sizes)}. {hint} A record's split comes from its 'split' field or "
            "its file name; records without one are split automatically."
        )
    return splits
