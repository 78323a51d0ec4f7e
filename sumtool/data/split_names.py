"""Inferring splits from the names of files, directories and worksheets."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeVar

from sumtool.data.columns import Renames
from sumtool.errors import InputError
from sumtool.records import normalize_field_name
from sumtool.utils.logging import format_names, log_info

Key = TypeVar("Key")

_EVAL_WORDS = ("eval", "evaluation")
_SPLIT_WORDS = {
    "train": ("train", "training", "trn"),
    "validation": ("validation", "validate", "valid", "val", "dev", "development", *_EVAL_WORDS),
    "test": ("test", "testing", "tst", "holdout", "heldout"),
}
_SPLITS_BY_WORD = {
    word + suffix: split
    for split, words in _SPLIT_WORDS.items()
    for word in words
    for suffix in ("", "set", "data")
}
# Words that do not change what a split's name means, unlike `blood` in `blood-test`.
_NEUTRAL_WORDS = frozenset(
    """all articles chunk data dataset examples final full of official outputs part predictions
    preds records set shard split summaries topics v
    billsum cnn cnndm dailymail dialogsum dm newts nyt qmsum samsum wikihow xsum""".split()  # noqa: SIM905
)
# After another word, these usually have their everyday meaning, as in `staff_training`.
_COMMON_NOUNS = ("training", "development", "evaluation", "testing")
# Words that usually give `test`, `train` or `dev` their everyday meaning.
_NOUN_MODIFIERS = frozenset(
    """ab blood covid crash dna driving drug eye hearing lab load medical nuclear pcr personality
    pregnancy road smoke speed stress turing unit
    bullet freight night steam game software web""".split()  # noqa: SIM905
)
# A hexadecimal hash, as in the Hub's shard names, or a word, which is captured.
_WORD = re.compile(r"(?<![^\W_])(?=[a-f]*\d)[\da-f]{8,}(?![^\W_])|([^\W\d_]+)")


@dataclass(frozen=True)
class SplitName:
    """A name that contains exactly one split.

    Attributes:
        split: The standard name of the split.
        word: The word that names it, such as `dev`.
        qualifiers: The other significant words, such as `ca` in `ca_test`.
        is_unambiguous: Whether the name denotes the split without the context of other names.
    """

    split: str
    word: str
    qualifiers: tuple[str, ...]
    is_unambiguous: bool


def parse_split(value: str) -> str | None:
    """Return the standard split that `value` names, such as `validation` for `dev`, or None."""
    if value not in _SPLITS_BY_WORD:
        value = re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", value).lower())
    return _SPLITS_BY_WORD.get(value)


@lru_cache(maxsize=1024)
def parse_split_name(name: str) -> SplitName | None:
    """Find the split in `name`, which has no file extension. Return None unless there is one."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    name = re.sub(r"(h[eo]ld)[ _-]out", r"\1out", name)
    words = [word for word in _WORD.findall(name) if word and word not in _NEUTRAL_WORDS]
    split_words = [word for word in words if word in _SPLITS_BY_WORD]
    if len({_SPLITS_BY_WORD[word] for word in split_words}) != 1:
        return None
    word = split_words[0]
    qualifiers = tuple(other for other in words if other not in split_words)
    is_unambiguous = not qualifiers or (
        words[-1] in split_words
        and word not in _COMMON_NOUNS
        and qualifiers[-1] not in _NOUN_MODIFIERS
    )
    return SplitName(_SPLITS_BY_WORD[word], word, qualifiers, is_unambiguous)


def infer_file_split(stem: str) -> str | None:
    """Return the split of a single file, if its `stem` can mean nothing else.

    `test-00001` and `pubmed_test` name a split. `blood-test-results` and `driving_test` do not.
    """
    name = parse_split_name(stem)
    return name.split if name and name.is_unambiguous else None


def infer_member_splits(
    members: Mapping[Key, Iterable[str]], container: str, skips_additional: bool = True
) -> dict[Key, str | None]:
    """Infer the splits of the members of one data set, whose names are context for each other.

    Args:
        members: For each member, the names that may give its split, most specific first.
        container: The name of the directory, archive or data set, for the log.
        skips_additional: Whether an additional held-out set, such as `ca_test` beside `test`, is
            omitted and logged, so that it is neither trained on nor merged.

    Returns:
        Each member's split, or None if it has none.
    """
    names: dict[Key, SplitName] = {}
    for key, texts in members.items():
        if parsed := list(filter(None, map(parse_split_name, texts))):
            names[key] = min(parsed, key=lambda name: bool(name.qualifiers))
    if any(name.split == "validation" and name.word not in _EVAL_WORDS for name in names.values()):
        # Beside a validation set, `eval` is a test set.
        for key, name in names.items():
            if name.word in _EVAL_WORDS:
                names[key] = SplitName("test", name.word, (*name.qualifiers, name.word), True)

    splits_by_qualifiers = defaultdict(set)
    for name in names.values():
        splits_by_qualifiers[name.qualifiers].add(name.split)
    # The splits that have an unqualified name, or one of a family such as us_train and us_test.
    primary_qualifiers = {
        q for q, splits in splits_by_qualifiers.items() if not q or len(splits) > 1
    }
    primary_splits = {split for q in primary_qualifiers for split in splits_by_qualifiers[q]}
    # Two distinct splits confirm each other, as in train_large and test_small.
    has_several_splits = len({name.split for name in names.values()}) > 1
    if not (has_several_splits or any(name.is_unambiguous for name in names.values())):
        return dict.fromkeys(members)

    additional = {
        key: None
        for key, name in names.items()
        if skips_additional
        and name.qualifiers not in primary_qualifiers
        and name.split in primary_splits - {"train"}
    }
    if additional:
        listed = format_names(additional)
        log_info(f"{container}: skipped additional held-out data, to be read separately: {listed}")
    return {
        key: names[key].split if key in names else None for key in members if key not in additional
    }


def has_split(row: Mapping[str, Any], renames: Renames) -> bool:
    """Return whether `row` has a non-empty value in its own split column."""
    name = normalize_field_name(dict(renames).get("split", "split"))
    return any(
        normalize_field_name(column) == name and value is not None and str(value).strip()
        for column, value in row.items()
    )


def label_rows(
    rows: Iterable[tuple[str, Any]], split: str | None, renames: Renames, is_required: bool
) -> Iterator[tuple[str, Any]]:
    """Add `split` to each of `rows` that has no split of its own.

    Args:
        rows: (location, row) pairs.
        split: The split that their file or list is named after, if any.
        renames: The parsed values of `--field`.
        is_required: Whether other members of the data set have splits. A row without one is then
            an error, because it may be held-out data that would be trained on.
    """
    for location, row in rows:
        if (split or is_required) and isinstance(row, dict) and not has_split(row, renames):
            if not split:
                raise InputError(
                    f"{location}: its split is unknown, but the data beside it has splits. Put "
                    "train, validation or test in its name, give its rows a 'split', or move it."
                )
            row = {"split": None} | row | {"split": split}
        yield location, row
