"""Reuse of the model-based scores that `score --per-record` stored in records."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from typing import Any

import orjson

from sumtool.evaluation.options import ScoreOptions
from sumtool.metrics.base import MetricOptions, MetricResult, MetricResults
from sumtool.metrics.registry import METRICS
from sumtool.records import Record

# The other metrics are cheap, or are micro-averages, whose weights a record does not store.
REUSABLE_METRICS = ("bertscore", "consistency")

_SENTENCE_TYPES: dict[str, Any] = {
    "start": int,
    "end": int,
    "probability": float | int | None,
    "supported": bool | None,
    "evidence": str,
}


def compute_text_digest(record: Record) -> str:
    """Return the value of `scores_digest`: a hash of the texts that the scores of `record` read."""
    texts = orjson.dumps([record.get("source"), record["prediction"], record.references])
    return hashlib.blake2b(texts, digest_size=8).hexdigest()


def find_stored_signatures(
    records: Iterable[Record], score_options: ScoreOptions, options: MetricOptions
) -> dict[str, str]:
    """Return the signature of each metric whose scores all of `records` hold.

    A metric is left out if a text has changed since it was scored, if the records' signatures
    differ, or if an option sets one of its flags to a value that the signature lacks.

    Args:
        records: Every record of every input.
        score_options: The metrics to look for (all, if it names none) and their precision.
        options: The metric options.
    """
    names = score_options.metric_names
    signatures: dict[str, str] | None = None
    for record in records:
        stored = _get_valid_signatures(record)
        if stored and score_options.precision_recall and "bertscore_recall" not in record["scores"]:
            stored.pop("bertscore", None)
        signatures = stored if signatures is None else dict(signatures.items() & stored.items())
        if not signatures:
            break
    return {
        name: signature
        for name, signature in sorted((signatures or {}).items())
        if (not names or name in names)
        and _matches_options(name, signature, options, score_options.precision)
    }


def read_stored_results(name: str, records: Sequence[Record], prefix: str = "") -> MetricResults:
    """Return the outputs of the metric `name` from `records`, whose keys start with `prefix`."""
    results = {}
    for output_name, output in METRICS[name].outputs.items():
        values = [record["scores"].get(prefix + output_name) for record in records]
        scale = 100 if output.unit == "fraction" else 1
        results[output_name] = MetricResult(
            [(value or 0) / scale for value in values], [value is not None for value in values]
        )
    return results


def _get_valid_signatures(record: Record) -> dict[str, str]:
    scores, signature = record.get("scores"), record.get("signature")
    if not (
        isinstance(scores, dict)
        and isinstance(signature, str)
        and all(isinstance(value, float | int) for value in scores.values())
        and record.get("scores_digest") == compute_text_digest(record)
    ):
        return {}
    signatures = {part.partition(":")[0]: part for part in signature.split("|")}
    if not _is_sentence_list(record.get("sentences")):
        signatures.pop("consistency", None)
    return {name: signatures[name] for name in REUSABLE_METRICS if name in signatures}


def _is_sentence_list(sentences: Any) -> bool:
    return isinstance(sentences, list) and all(
        isinstance(sentence, dict) and isinstance(sentence.get(key, ...), expected_type)
        for sentence in sentences
        for key, expected_type in _SENTENCE_TYPES.items()
    )


def _matches_options(
    name: str, signature: str, options: MetricOptions, precision: str | None
) -> bool:
    expected_settings = {
        "yes" if value is True else str(value)
        for field, value in vars(options).items()
        if field.startswith(f"{name}_") and value != getattr(MetricOptions, field)
    }
    if precision:
        expected_settings.add(precision)
    return expected_settings <= set(re.split("[:,=]", signature))
