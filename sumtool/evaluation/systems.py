"""Which system and seed each record belongs to, and which runs differ only in their seed."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

from sumtool.evaluation.pairing import hash_example
from sumtool.evaluation.spool import RecordSpool
from sumtool.evaluation.validation import MAX_SYSTEMS
from sumtool.records import CONFIG_FIELD, SEED_FIELD, Record, normalize_field_name
from sumtool.utils.logging import format_names, log_info
from sumtool.utils.paths import get_unique_suffix


class SystemKey(NamedTuple):
    """The identity of one set of predictions: two inputs may use one name for different systems.

    Attributes:
        input_index: The index of its input.
        name: Its `system` field, or the stem of its file.
        seed: Its seed, or "" if it has none.
        config: The digest that `decode` wrote with the seed, or "".
    """

    input_index: int
    name: str
    seed: str = ""
    config: str = ""


def get_default_system_name(input_name: str) -> str:
    """Return the system name of records that have no `system` field: the stem of their file."""
    return PurePath(input_name.removesuffix(".gz")).stem or input_name


class SystemIndex:
    """The systems of all inputs.

    Args:
        input_names: The name of each input.
        spools: The records of each input.

    Attributes:
        keys: The keys that `get_key` has returned, in order. The first is the baseline.
    """

    def __init__(self, input_names: Sequence[str], spools: Sequence[RecordSpool]) -> None:
        self._input_names = input_names
        self._default_names = list(map(get_default_system_name, input_names))
        self._has_system_field = ["system" in spool.fields for spool in spools]
        self._seed_columns = [
            min((name for name in spool.fields if normalize_field_name(name) == "seed"), default="")
            for spool in spools
        ]
        self._seeded_systems = {
            (index, name)
            for index, spool in enumerate(spools)
            if self._seed_columns[index] or SEED_FIELD in spool.fields
            for name in self._list_seeded_names(index, spool)
        }
        self.keys: dict[SystemKey, None] = {}

    def get_key(self, input_index: int, record: Record) -> SystemKey:
        """Return the key of `record`, which is from the input at `input_index`."""
        system = input_index, record.get("system", self._default_names[input_index])
        seed = self._read_seed(input_index, record) if system in self._seeded_systems else ()
        key = SystemKey(*system, *seed)
        self.keys[key] = None
        return key

    def build_labels(self) -> dict[SystemKey, str]:
        """Return each system's name, followed by whatever tells it from others of that name."""
        labels = {}
        for key in self.keys:
            same_name_keys = [other for other in self.keys if other.name == key.name]
            seeds = [other.seed for other in same_name_keys if other.input_index == key.input_index]
            details = []
            if len(seeds) < len(same_name_keys):
                details.append(self._describe_input(key.input_index))
            if len(seeds) > 1:
                details.append(f"seed {key.seed or 'none'}")
            if seeds.count(key.seed) > 1:
                details.append(key.config)
            labels[key] = f"{key.name} ({', '.join(details)})" if details else key.name
        return labels

    def build_seed_groups(self) -> dict[str, list[SystemKey]]:
        """Return the systems that differ only in their seed, by label. Any other stands alone."""
        labels = self.build_labels()
        candidates: dict[object, list[SystemKey]] = defaultdict(list)
        for key in self.keys:
            candidates[(key.config or self._get_seedless_name(key)) if key.seed else key] += [key]
        groups = []
        for keys in candidates.values():
            if len({key.seed for key in keys}) == len(keys):
                groups.append(keys)
                continue
            groups += [[key] for key in keys]
            names = format_names([labels[key] for key in keys])
            log_info(f"score: {names} are not averaged over seeds, because a seed occurs twice.")
        names_by_key = {keys[0]: _name_group(keys, labels) for keys in groups}
        counts = Counter(names_by_key.values())
        return {
            name if counts[name] == 1 else ", ".join(labels[key] for key in keys): keys
            for keys, name in zip(groups, names_by_key.values(), strict=True)
        }

    def _describe_input(self, input_index: int) -> str:
        name = self._input_names[input_index]
        if self._input_names.count(name) > 1:
            return f"input {input_index + 1}"
        if not (path := PurePath(name)).is_absolute():
            return name
        return get_unique_suffix(path, list(map(PurePath, self._input_names)))

    def _read_seed(self, input_index: int, record: Record) -> tuple[str, str]:
        """Return the seed and the config of `record`. Those of `decode` take precedence."""
        if config := _format_cell(record.get(CONFIG_FIELD)):
            return _format_cell(record.get(SEED_FIELD)), config
        column = self._seed_columns[input_index]
        return _format_cell(record.get(column) if column else None), ""

    def _list_seeded_names(self, input_index: int, spool: RecordSpool) -> list[str]:
        """Return the systems whose seeds all cover the same examples.

        In any other system, a `seed` column describes the examples, and does not identify runs.
        """
        digests: dict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
        for record in spool:
            digest_by_seed = digests[record.get("system", self._default_names[input_index])]
            if len(digest_by_seed) <= MAX_SYSTEMS:
                digest_by_seed[self._read_seed(input_index, record)] += hash_example(record)
        return [
            name
            for name, digest_by_seed in digests.items()
            if len(digest_by_seed) <= MAX_SYSTEMS and len(set(digest_by_seed.values())) == 1
        ]

    def _get_seedless_name(self, key: SystemKey) -> str:
        # Files of different systems often share a stem, as in mle/test.jsonl and irl/test.jsonl.
        def get_name(key: SystemKey) -> str:
            has_name = self._has_system_field[key.input_index]
            return key.name if has_name else self._input_names[key.input_index]

        name = get_name(key)
        # A name that has several seeds mentions none: the 2 of llama-2 is a version.
        if any(other.seed != key.seed and get_name(other) == name for other in self.keys):
            return name
        return _remove_seed(name, key.seed)


def _name_group(keys: list[SystemKey], labels: dict[SystemKey, str]) -> str:
    if len(keys) == 1:
        return labels[keys[0]]
    if len({key.name for key in keys}) == 1:
        return keys[0].name
    names = (_remove_seed(key.name, key.seed.rpartition("+")[2]) or key.name for key in keys)
    return ", ".join(dict.fromkeys(names))


def _remove_seed(name: str, seed: str) -> str:
    """Remove the last mention of `seed` from `name`: `irl-seed2` and `irl_2` become `irl`."""
    pattern = rf"(?:^|[\W_])(?:(?:seed|run|s)[-_= ]?)?{re.escape(seed)}(?![^\W_])"
    matches = list(re.finditer(pattern, name, re.IGNORECASE))
    return name[: matches[-1].start()] + name[matches[-1].end() :] if matches else name


def _format_cell(value: object) -> str:
    """Return `value` as text. Data frames store the seed 7 as 7.0, and an empty cell as NaN."""
    return "" if value is None or value != value else str(value).strip().removesuffix(".0")
