"""The record type, its standard fields and their limits."""

from collections.abc import Iterable, Mapping
from typing import Any

from sumtool.errors import InputError

# Each standard field, with the aliases that it is also read from.
FIELDS = {
    "id": (),
    "doc_id": (),
    "source": ("article", "document", "text", "dialogue"),
    "reference": ("highlights", "summary", "target", "references"),
    "topic": ("query",),
    "negative": (),
    "split": (),
    "prediction": ("hypothesis", "candidate", "generated"),
    "system": (),
}
# Written by `decode`: the training seed of a run, and a digest of all its other settings.
SEED_FIELD, CONFIG_FIELD = "sumtool_seed", "sumtool_config"
SPLITS = ("train", "validation", "test")

MAX_SOURCE_CHARACTERS = 10_000_000
# Applies to every other standard field, and to each reference in a list.
MAX_TEXT_CHARACTERS = 20_000
MAX_REFERENCES = 1000
MAX_NESTING = 100


class Record(dict[str, Any]):
    """One JSON object with standard field names.

    Args:
        fields: The field values by name.
        origin: Where the record was read, such as a file and line, for error messages.

    Attributes:
        mapped_fields: The standard fields that were read through an alias or `--field`.
    """

    __slots__ = ("mapped_fields", "origin")

    def __init__(self, fields: Mapping[str, Any], origin: str = "a record") -> None:
        super().__init__(fields)
        self.origin = origin
        self.mapped_fields: frozenset[str] = frozenset()

    def with_fields(self, **changes: Any) -> "Record":
        """Return a copy in which the fields in `changes` are added or replaced."""
        return Record(self | changes, self.origin)

    @property
    def references(self) -> list[str]:
        """The reference summaries, of which there may be zero, one or several."""
        reference = self.get("reference", [])
        return [reference] if isinstance(reference, str) else reference

    def require_fields(self, names: Iterable[str], required_by: str, hint: str = "") -> None:
        """Raise `InputError` unless the record has every field in `names`.

        Args:
            names: The required fields.
            required_by: The command or metric that requires them.
            hint: A sentence to append to the message.
        """
        for name in names:
            if name not in self:
                raise InputError(
                    f"{self.origin}: {required_by} needs a '{name}', which is missing or empty "
                    f"here (the fields are: {', '.join(self)}). If it has another name, "
                    f"pass --field {name}=NAME. {hint}".strip()
                )


def has_sumtool_scores(record: Record) -> bool:
    """Return whether `score --per-record` wrote the `scores` and `signature` of `record`."""
    return isinstance(record.get("scores"), dict) and ":" in str(record.get("signature"))


def normalize_field_name(name: str) -> str:
    """Return the form in which `name` is compared: `Doc ID ` becomes `doc_id`."""
    return "_".join(str(name).lower().split())
