"""Metrics of how well a summary addresses its topic."""

from collections.abc import Callable, Iterable, Sequence
from typing import ClassVar

from sumtool.metrics.base import (
    Metric,
    MetricOptions,
    MetricResult,
    MetricResults,
    Output,
    compute_f1,
    has_empty_prediction,
)
from sumtool.metrics.rouge import Rouge
from sumtool.records import Record
from sumtool.text.segmentation import contains_phrase, tokenize_content_stems, tokenize_stems
from sumtool.utils.devices import DeviceConfig


class Topic(Metric):
    """Topic relevance. Each output applies to the records that have its required fields."""

    outputs: ClassVar = {
        "topic_mention": Output(required_fields=("topic",), score_references=True),
        "topic_words": Output(required_fields=("topic",), score_references=True),
        "topic_focus": Output(required_fields=("reference", "negative")),
        "leakage": Output(required_fields=("reference", "negative")),
    }
    signature = "topic:focus=rougeL"

    def __init__(
        self, options: MetricOptions, device_config: DeviceConfig, sample: Iterable[Record]
    ) -> None:
        self._rouge = Rouge(options, device_config, sample)

    def __call__(self, records: Sequence[Record]) -> MetricResults:
        functions: dict[str, Callable[[Record], float]] = {
            "topic_mention": compute_topic_mention,
            "topic_words": _compute_topic_word_recall,
            "topic_focus": self._compute_focus,
            "leakage": _compute_leakage,
        }
        results = {}
        for name, compute in functions.items():
            fields = set(self.outputs[name].required_fields)
            results[name] = MetricResult.from_ratios(
                [(compute(record), 1) if record.keys() >= fields else (0, 0) for record in records]
            )
        return results

    def _compute_focus(self, record: Record) -> float:
        """Return 1 if ROUGE-L is higher with a reference than with the negative, 0.5 for a tie."""
        if has_empty_prediction(record):
            return 0
        pairs = [(text, record["prediction"]) for text in (record["negative"], *record.references)]
        negative_score, *reference_scores = (
            scores["rougeL"].fmeasure for scores in self._rouge.score_pairs(pairs, ("rougeL",))
        )
        best_score = max(reference_scores)
        return 0.5 if best_score == negative_score else float(best_score > negative_score)


def compute_topic_mention(record: Record) -> float:
    """Return 1 if the prediction of `record` contains the stems of its topic in order, else 0."""
    return float(
        contains_phrase(tokenize_stems(record["prediction"]), tokenize_stems(record["topic"]))
    )


def _compute_topic_word_recall(record: Record) -> float:
    topic_stems = set(tokenize_content_stems(record["topic"]) or tokenize_stems(record["topic"]))
    matched_stems = topic_stems.intersection(tokenize_stems(record["prediction"]))
    return len(matched_stems) / max(len(topic_stems), 1)


def _compute_leakage(record: Record) -> float:
    """Return the F1 against the content words of the negative that no reference contains."""
    off_topic_stems = set(tokenize_content_stems(record["negative"]))
    for reference in record.references:
        off_topic_stems.difference_update(tokenize_stems(reference))
    predicted_stems = set(tokenize_content_stems(record["prediction"]))
    if not (match_count := len(predicted_stems & off_topic_stems)):
        return 0
    return compute_f1(match_count / len(predicted_stems), match_count / len(off_topic_stems))
