"""The sheet on which raters compare two systems blind, and the key that identifies the systems."""

import csv
import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from random import Random

from sumtool.data.inputs import Input
from sumtool.errors import InputError
from sumtool.evaluation.pairing import Pairing, PairingKey
from sumtool.evaluation.systems import get_default_system_name
from sumtool.evaluation.validation import validate_system_names
from sumtool.records import Record
from sumtool.reporting.options import BlindOptions
from sumtool.text.markup import remove_markup
from sumtool.utils.atomic import write_atomically, write_json
from sumtool.utils.json_codec import encode_json_line
from sumtool.utils.logging import escape_control_characters, format_count, log_info

KEY_FORMAT = 1
CRITERIA = ("relevance", "fluency")
TEXT_COLUMNS = ("topic", "source", "summary A", "summary B")

# An Excel cell holds 32,767 UTF-16 code units.
_MAX_CELL_CHARACTERS = 16_000
# A spreadsheet that splits at semicolons or tabs can start a cell in the middle of a text.
_FORMULA_START = re.compile(r"(?:^|(?<=[;\t\r\n]))(?=[ \"]{0,8}[=+\-@])")


def write_sheet(inputs: Sequence[Input], options: BlindOptions) -> None:
    """Sample pairs of predictions into a CSV sheet, and write its key.

    Args:
        inputs: The predictions of two systems for the same records.
        options: The two output paths, neither of which may exist, and the sampling settings.
    """
    sheet_path, key_path = Path(options.sheet), Path(options.key)
    if len(inputs) != 2:
        raise InputError(f"blind compares two files of predictions, not {len(inputs)}")
    _validate_output_paths(sheet_path, key_path)
    systems, pairs = _load_pairs(inputs)
    if len(pairs) < options.pairs:
        raise InputError(
            f"--pairs must be at most {len(pairs):,}, the number of available records, "
            f"not {options.pairs:,}"
        )
    rng = Random(options.seed)
    sampled_pairs = rng.sample(pairs, options.pairs)
    # Each system is summary A equally often, which cancels a rater's position bias.
    first_index = rng.randrange(2)
    a_indices = [(first_index + number) % 2 for number in range(len(sampled_pairs))]
    rng.shuffle(a_indices)

    rows, items = [], {}
    for number, (pair, a_index) in enumerate(zip(sampled_pairs, a_indices, strict=True), 1):
        texts = {
            "topic": pair[0].get("topic", ""),
            "source": remove_markup(pair[0]["source"], keep_unknown=True),
            "summary A": _normalize_prediction(pair[a_index]),
            "summary B": _normalize_prediction(pair[1 - a_index]),
        }
        # The digest ties the sheet to its key. The prefix keeps a spreadsheet from parsing a date.
        digest = hashlib.blake2b(encode_json_line(texts), digest_size=3).hexdigest()
        item = f"pair-{number}-{digest}"
        items[item] = {"id": pair[0]["id"], "A": a_index}
        rows.append({"item": item} | {name: _escape_cell(text) for name, text in texts.items()})
    columns = [name for name in rows[0] if any(row[name] for row in rows) or name != "topic"]
    with write_atomically(sheet_path) as temporary_path:
        # Excel detects UTF-8 by the byte-order mark.
        with temporary_path.open("w", encoding="utf-8-sig", newline="") as file:
            writer = csv.DictWriter(
                file, [*columns, *CRITERIA], extrasaction="ignore", quoting=csv.QUOTE_ALL
            )
            writer.writeheader()
            writer.writerows(rows)
        key = {"kind": "key", "format": KEY_FORMAT, "systems": systems, "items": items}
        write_json(key_path, key)
    log_info(
        f"blind: {format_count(len(rows), 'pair')} in {sheet_path}. Each rater fills a copy with "
        f"A, B or tie under {' and '.join(CRITERIA)}. Do not give {key_path} to the raters."
    )


def _validate_output_paths(sheet_path: Path, key_path: Path) -> None:
    for flag, path in (("--sheet", sheet_path), ("--key", key_path)):
        if path.exists():
            raise InputError(
                f"{flag} {path} exists, and ratings may depend on it. Specify a new path."
            )
        if not path.parent.is_dir():
            raise InputError(f"{flag} {path} must be in a directory that exists")


def _load_pairs(inputs: Sequence[Input]) -> tuple[list[str], list[tuple[Record, Record]]]:
    """Return the names of the two systems, and the record pairs that neither was trained on."""
    pairing = Pairing([source.name for source in inputs])
    systems: list[str] = []
    records_by_key: list[dict[PairingKey, Record]] = []
    for input_index, source in enumerate(inputs):
        records = list(validate_system_names(source))
        for record in records:
            record.require_fields(["prediction"], "blind", "`sumtool decode` makes predictions.")
            record.require_fields([] if input_index else ["source"], "blind")
        names = {record.get("system", get_default_system_name(source.name)) for record in records}
        if len(names) != 1:
            raise InputError(f"{source.name} holds {len(names)} systems. Put one in each file.")
        for record in records:
            # Pairs that either system was trained on are dropped below, so `seen` may differ.
            pairing.add_record(input_index, "", record.with_fields(seen=False))
        systems += names
        records_by_key.append({pairing.get_key(record): record for record in records})
    pairing.validate_complete()
    if systems[0] == systems[1]:
        names_differ = inputs[0].name != inputs[1].name
        details = [source.name for source in inputs] if names_differ else ["input 1", "input 2"]
        systems = [f"{systems[0]} ({detail})" for detail in details]

    first, second = records_by_key
    pairs = [(record, second[key]) for key, record in first.items()]
    unseen_pairs = [
        pair for pair in pairs if not any(record.get("seen") is True for record in pair)
    ]
    if seen_count := len(pairs) - len(unseen_pairs):
        log_info(f"blind: left out {format_count(seen_count, 'record')} seen in training")
    return systems, unseen_pairs


def _normalize_prediction(record: Record) -> str:
    """Remove markup and line breaks, which could identify the system."""
    return " ".join(remove_markup(record["prediction"], keep_unknown=True).split())


def _escape_cell(text: str) -> str:
    if len(text) > _MAX_CELL_CHARACTERS:
        text = f"{text[:_MAX_CELL_CHARACTERS]}… [truncated]"
    return _FORMULA_START.sub("'", escape_control_characters(text.replace("\r\n", "\n").strip()))
