"""The examples of the report: each record with every system's prediction."""

from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from typing import Any

import orjson

from sumtool.evaluation.scorer import get_record_scores
from sumtool.evaluation.significance import ScoreColumns
from sumtool.evaluation.systems import SystemKey
from sumtool.records import Record
from sumtool.reporting.highlighting import highlight_summary

_DISPLAYED_SCORES = (
    "rougeL", "rougeLsum", "rouge1", "rouge2", "bertscore", "consistency", "min_consistency",
    "support", "novelty", "length",
)  # fmt: skip
# Above this total, every source is truncated to an equal part of it.
_MAX_SOURCE_CHARACTERS = 4_000_000
# No example is added once the texts of the first system's examples exceed this total.
_MAX_SUMMARY_CHARACTERS = 40_000_000
_HIGHLIGHTS_FIELD = "sumtool_highlights"


def add_highlights(record: Record, columns: ScoreColumns, row: int) -> Record:
    """Return `record` with the highlighted segments of its prediction and references."""
    flagged = _list_flagged_sentences(record, columns, row)
    spans = [(sentence["start"], sentence["end"]) for sentence in flagged]
    source = record.get("source")
    highlights = [_serialize_highlights(record["prediction"], source, spans)]
    highlights += [_serialize_highlights(text, source) for text in record.references]
    return record.with_fields(**{_HIGHLIGHTS_FIELD: highlights})


class ExampleCollector:
    """Collects the first records of the inputs, in bounded memory.

    Args:
        max_examples: The maximum number of examples.
        include_sources: Whether to store the source texts.

    Attributes:
        is_truncated: Whether a record was omitted.
    """

    def __init__(self, max_examples: int, include_sources: bool) -> None:
        self._max_examples = max_examples
        self._sources = _SourceStore() if include_sources else None
        self._examples: dict[Any, dict[str, Any]] = {}
        self._system_indices: dict[SystemKey, int] = {}
        self._occurrence_counts: Counter[Any] = Counter()
        self._summary_characters = 0
        self.is_truncated = False

    def add_record(
        self,
        system: SystemKey,
        example_key: Hashable,
        record: Record,
        columns: ScoreColumns,
        row: int,
    ) -> None:
        """Add a result of `add_highlights`, whose scores are at index `row` of `columns`."""
        system_index = self._system_indices.setdefault(system, len(self._system_indices))
        # A system may summarize one example several times.
        key = example_key, self._occurrence_counts[system_index, example_key]
        if key not in self._examples:
            if (
                len(self._examples) >= self._max_examples
                or self._summary_characters > _MAX_SUMMARY_CHARACTERS
            ):
                self.is_truncated = True
                return
            self._examples[key] = self._build_example(record)
        self._occurrence_counts[system_index, example_key] += 1
        displayed = {name: columns[name] for name in _list_displayed_scores(columns)}
        scores = get_record_scores(displayed, row)
        output = self._examples[key]["outputs"][str(system_index)] = {
            "text": orjson.Fragment(record[_HIGHLIGHTS_FIELD][0]),
            "scores": {
                name: round(value, 3 if ":" in name else 1) for name, value in scores.items()
            },
        }
        if flagged := _list_flagged_sentences(record, columns, row):
            output["flagged"] = [self._describe_sentence(record, sentence) for sentence in flagged]

    def serialize(self, system_labels: list[str]) -> bytes:
        """Return the JSON that the page's script reads, or nothing if there are no examples."""
        if not (examples := list(self._examples.values())):
            return b""
        outputs = (output for example in examples for output in example["outputs"].values())
        score_names = {name for output in outputs for name in output["scores"]}
        return orjson.dumps(
            {
                "systems": system_labels,
                "metrics": _list_displayed_scores(score_names),
                "sources": self._sources.get_texts() if self._sources else [],
                "examples": examples,
            }
        )

    def _describe_sentence(self, record: Record, sentence: dict[str, Any]) -> dict[str, Any]:
        text = record["prediction"][sentence["start"] : sentence["end"]]
        # Evidence is text of the source, which --no-sources keeps out of the page.
        evidence = sentence["evidence"] if self._sources else ""
        self._summary_characters += len(text) + len(evidence)
        return {"text": text, "probability": sentence["probability"], "evidence": evidence}

    def _build_example(self, record: Record) -> dict[str, Any]:
        source = record.get("source")
        example = {
            name: record[name] for name in ("id", "split", "topic", "negative") if name in record
        }
        texts = (*example.values(), *record.references, record["prediction"])
        self._summary_characters += sum(map(len, texts))
        example["references"] = list(map(orjson.Fragment, record[_HIGHLIGHTS_FIELD][1:]))
        if record.get("seen") is True:
            example["seen"] = True
        if source and self._sources:
            example["source"] = self._sources.add_source(source)
        return example | {"outputs": {}}


def _list_flagged_sentences(
    record: Record, columns: ScoreColumns, row: int
) -> list[dict[str, Any]]:
    # Without the score, `sentences` is another program's field, or has no verdicts.
    if "consistency" not in columns or not columns["consistency"].weights[row]:
        return []
    return [sentence for sentence in record["sentences"] if sentence["supported"] is False]


def _list_displayed_scores(names: Collection[str]) -> list[str]:
    """Return those of `names` that an example shows, which include every `module:function`."""
    function_names = sorted(name for name in names if ":" in name)
    return [name for name in _DISPLAYED_SCORES if name in names] + function_names


def _serialize_highlights(
    summary: str, source: str | None, flagged_spans: Sequence[tuple[int, int]] = ()
) -> str:
    """Serialize the segments at once: as Python objects they take many times the text's memory."""
    # The bytes that orjson returns keep a buffer of several kilobytes, and a decoded copy does not.
    return orjson.dumps(highlight_summary(summary, source, flagged_spans)).decode()


class _SourceStore:
    """The distinct sources. Text that the page cannot show is discarded as sources are added."""

    def __init__(self) -> None:
        self._indices: dict[int, int] = {}
        self._texts: list[str] = []
        self._total_characters = self._stored_characters = 0

    def add_source(self, source: str) -> int:
        """Return the index of `source` in the result of `get_texts`."""
        index = self._indices.setdefault(hash(source), len(self._texts))
        if index == len(self._texts):
            self._texts.append(source)
            self._total_characters += len(source)
            self._stored_characters += len(source)
            if self._stored_characters > 2 * _MAX_SOURCE_CHARACTERS + len(self._texts):
                # One further character shows that a text is over the limit, which only decreases.
                length = self._compute_max_length() + 1
                self._texts = [text[:length] for text in self._texts]
                self._stored_characters = sum(map(len, self._texts))
        return index

    def get_texts(self) -> list[str]:
        """Return the sources, each truncated to an equal part of the limit if they exceed it."""
        length = self._compute_max_length()
        return [
            text if len(text) <= length else f"{text[:length]}… [truncated]" for text in self._texts
        ]

    def _compute_max_length(self) -> int:
        is_within_limit = self._total_characters <= _MAX_SOURCE_CHARACTERS
        return _MAX_SOURCE_CHARACTERS // (1 if is_within_limit else len(self._texts))
