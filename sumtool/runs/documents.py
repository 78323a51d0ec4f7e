"""Grouping records into documents, and choosing the split of a document that is in several."""

from collections.abc import Iterable, Mapping

from sumtool.records import SPLITS, Record


class DocumentGroups:
    """A union-find structure over source hashes. The root of a group is its smallest hash.

    Records are one document if a chain of equal `doc_id` values or fingerprints connects them.
    """

    def __init__(self) -> None:
        self._parents: dict[int, int] = {}
        self._hash_by_identifier: dict[int | str, int] = {}

    def add_record(self, record: Record, source_hash: int, fingerprint: int) -> None:
        """Merge `source_hash` with earlier sources that have this `fingerprint` or `doc_id`."""
        self._link(source_hash, fingerprint)
        if "doc_id" in record and record["source"].strip():
            self._link(source_hash, record["doc_id"])

    def list_merged_keys(self) -> list[tuple[int, int]]:
        """Return (root, hash) for each hash that is not the root of its group."""
        return [(self.find_root(source_hash), source_hash) for source_hash in list(self._parents)]

    def find_root(self, node: int) -> int:
        """Return the key of the document that contains the source hash `node`."""
        path = []
        while node in self._parents:
            path.append(node)
            node = self._parents[node]
        self._parents.update(dict.fromkeys(path, node))
        return node

    def _link(self, source_hash: int, identifier: int | str) -> None:
        other_hash = self._hash_by_identifier.setdefault(identifier, source_hash)
        first_root, second_root = self.find_root(source_hash), self.find_root(other_hash)
        if first_root != second_root:
            self._parents[max(first_root, second_root)] = min(first_root, second_root)


def resolve_split_conflicts(keys_by_split: Mapping[str | None, Iterable[int]]) -> dict[int, str]:
    """Return the split of each labelled document key. Test precedes validation, then train."""
    return {key: split for split in SPLITS for key in keys_by_split[split]}
