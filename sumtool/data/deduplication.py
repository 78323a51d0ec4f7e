"""Keeping each document in one split, as training does."""

import pickle
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from tempfile import TemporaryFile

from sumtool.records import SPLITS, Record
from sumtool.runs.documents import DocumentGroups, resolve_split_conflicts
from sumtool.text.hashing import fingerprint_document


def deduplicate_splits(
    articles: Iterable[tuple[int, Record]], is_selected: Callable[[int], bool]
) -> Iterator[tuple[Record, str | None]]:
    """Find the document of each article, and the articles that a held-out split also contains.

    A later row may displace an earlier one from its split, so from the first labelled article on,
    all go through a temporary file.

    Args:
        articles: (row index, article) for all shards, so that every shard finds the same copies.
        is_selected: Whether a row index is in this shard.

    Yields:
        Each selected article in order, with its `doc_id`, or with None if it is to be dropped.
    """
    documents = DocumentGroups()
    fingerprints_by_split = defaultdict(set)
    ids_by_split = defaultdict(set)
    with TemporaryFile() as spool:
        spooled_count = 0
        for index, article in articles:
            fingerprint = fingerprint_document(article["source"])
            documents.add_record(article, fingerprint, fingerprint)
            if split := article.get("split"):
                fingerprints_by_split[split].add(fingerprint)
                ids_by_split[split].add(article["id"])
            if not is_selected(index):
                continue
            if fingerprints_by_split:
                pickle.dump((fingerprint, article), spool)
                spooled_count += 1
            else:
                yield article, get_document_id(article)

        splits = resolve_split_conflicts(
            {split: map(documents.find_root, fingerprints_by_split[split]) for split in SPLITS}
        )
        spool.seek(0)
        for _ in range(spooled_count):
            fingerprint, article = pickle.load(spool)
            split = article.get("split")
            if split and split != splits[documents.find_root(fingerprint)]:
                yield article, None
                continue
            # Ids that restart in each split must not make different articles one document.
            is_reused = sum(article["id"] in ids for ids in ids_by_split.values()) > 1
            yield article, get_document_id(article, f"{split}-" if split and is_reused else "")


def get_document_id(article: Record, prefix: str = "") -> str:
    """Return the `doc_id` of `article`, or else its `id` after `prefix`."""
    return article.get("doc_id") or prefix + article["id"]
