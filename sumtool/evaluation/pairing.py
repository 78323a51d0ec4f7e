"""Matching of the records of several systems by id."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from sumtool.errors import InputError
from sumtool.evaluation.significance import compute_bucket
from sumtool.evaluation.validation import build_duplicate_id_error
from sumtool.records import Record
from sumtool.text.hashing import hash_text
from sumtool.text.markup import remove_markup
from sumtool.utils.logging import format_count

_COMPARED_FIELDS = ("reference", "source", "topic")
_HINT = "Decode the same records with each system, or score the inputs one at a time."

# A split and an id, since ids may restart in each split.
PairingKey = tuple[str | None, str]


class Assignment(NamedTuple):
    """The score line (`split` and `seen`) and the resampling bucket that a record is counted in."""

    split: str | None
    seen: bool
    bucket: int


def compute_assignment(record: Record) -> Assignment:
    """Return the assignment that the fields of `record` give."""
    return Assignment(record.get("split"), record.get("seen") is True, compute_bucket(record))


def hash_example(record: Record) -> int:
    """Return a hash of the example that `record` summarizes, which is valid in this process.

    The sum over a system's records identifies its examples in any order, and without their ids,
    which are row numbers if the input has none.
    """
    return hash((record.get("split"), compute_bucket(record), *_hash_fields(record)))


def _hash_fields(record: Record) -> list[int | None]:
    """Return the hash of each of `_COMPARED_FIELDS`, or None if `record` lacks it."""
    texts = (
        (" ".join(record.references) or None) if field == "reference" else record.get(field)
        for field in _COMPARED_FIELDS
    )
    return [None if text is None else hash_text(remove_markup(text)) for text in texts]


class Pairing:
    """Checks that all systems summarized the same examples.

    The first system that is added is the baseline. Its assignment of an id applies to all systems.

    Args:
        input_names: The names of the inputs, for error messages.
    """

    def __init__(self, input_names: Sequence[str]) -> None:
        self._input_names = input_names
        self._assignments: dict[PairingKey, Assignment] = {}
        self._splits_by_id: dict[str, list[str | None]] = {}
        # The hash of each of _COMPARED_FIELDS, or None while no system has the field.
        self._field_hashes: dict[PairingKey, list[int | None]] = {}
        self._keys_by_system: dict[tuple[int, Hashable], set[PairingKey]] = {}

    def add_record(self, input_index: int, system: Hashable, record: Record) -> None:
        """Register `record` for `system` of the input at `input_index`.

        Raises:
            InputError: If the id is repeated, or is not the same example in the baseline.
        """
        keys = self._keys_by_system.setdefault((input_index, system), set())
        if (input_index, system) == next(iter(self._keys_by_system)):
            key = record.get("split"), record["id"]
            self._assignments[key] = compute_assignment(record)
            self._splits_by_id.setdefault(record["id"], []).append(record.get("split"))
            self._field_hashes[key] = [None] * len(_COMPARED_FIELDS)
        if (key := self.get_key(record)) in keys:
            raise build_duplicate_id_error(record)
        keys.add(key)
        self._compare_fields(record, self._field_hashes[key])
        if record.get("seen") is True and not self._assignments[key].seen:
            raise InputError(
                f"{record.origin}: this system was trained on the source of '{key[1]}', and the "
                "first system was not. Pass this input first to score such records separately."
            )

    def get_key(self, record: Record) -> PairingKey:
        """Return the key of the baseline's record that matches `record`, or raise InputError.

        If either of the two has no split, the id alone must identify the record.
        """
        split, record_id = record.get("split"), record["id"]
        splits = self._splits_by_id.get(record_id, [])
        if split in splits:
            return split, record_id
        if len(splits) == 1 and None in (split, splits[0]):
            return splits[0], record_id
        name = self._input_names[0]
        problem = f"is in another split in {name}" if splits else f"is not in {name}"
        raise InputError(f"{record.origin}: the id '{record_id}' {problem}. {_HINT}")

    def get_assignment(self, record: Record) -> Assignment:
        """Return the baseline's assignment for `record`."""
        return self._assignments[self.get_key(record)]

    def validate_complete(self) -> None:
        """Raise InputError unless every system has every id of the baseline."""
        for (input_index, _), keys in self._keys_by_system.items():
            if missing := [key[1] for key in self._assignments if key not in keys]:
                raise InputError(
                    f"{self._input_names[input_index]} lacks {format_count(len(missing), 'id')} "
                    f"of {self._input_names[0]}, such as '{missing[0]}'. {_HINT}"
                )

    def _compare_fields(self, record: Record, hashes: list[int | None]) -> None:
        """Require the same references, source and topic wherever they are given."""
        for index, text_hash in enumerate(_hash_fields(record)):
            if text_hash is None:
                continue
            if hashes[index] not in (None, text_hash):
                raise InputError(
                    f"{record.origin}: the id '{record['id']}' has another "
                    f"{_COMPARED_FIELDS[index]} in {self._input_names[0]}. {_HINT}"
                )
            hashes[index] = text_hash
