"""Factual consistency: the probability that the source supports each sentence of the summary."""

from collections.abc import Iterable, Sequence
from itertools import islice
from statistics import fmean
from typing import Any, ClassVar

from sumtool.errors import InputError
from sumtool.metrics.base import Metric, MetricOptions, MetricResult, MetricResults, Output
from sumtool.metrics.checker import (
    SUPPORT_THRESHOLD,
    SentenceChecker,
    SentenceVerdict,
    can_check_record,
)
from sumtool.metrics.protocols import resolve_protocol
from sumtool.models.files import locate_model_config
from sumtool.records import Record
from sumtool.utils.devices import DeviceConfig, get_native_precision, resolve_device

_FACTCC_OUTPUT = Output(is_reward=False, score_references=True)
_COUNT_OUTPUT = Output("count", is_reward=False)
_LANGUAGE_SAMPLE_SIZE, _MIN_READABLE_FRACTION = 100, 0.9


class Consistency(Metric):
    """Sentence-level entailment. The `factcc_` outputs exist only under that protocol.

    A record in a language that the model cannot read has weight 0, and no verdicts.
    """

    outputs: ClassVar = {
        "consistency": Output(score_references=True),
        "min_consistency": Output(score_references=True),
        "unsupported": Output(is_reward=False, score_references=True),
        "factcc_consistent": _FACTCC_OUTPUT,
        "factcc_inconsistent": _FACTCC_OUTPUT,
        "factcc_p_inconsistent": _FACTCC_OUTPUT,
        "consistency_cut": _COUNT_OUTPUT,
        "consistency_unreadable": _COUNT_OUTPUT,
    }
    required_fields = ("source",)
    uses_model = True

    def __init__(
        self, options: MetricOptions, device_config: DeviceConfig, sample: Iterable[Record]
    ) -> None:
        if options.consistency_protocol == "auto":
            validate_language(options, sample)
        self._options = options
        self._checker = SentenceChecker(options, device_config)
        self.protocol_name = self._checker.protocol_name
        self.signature = (
            f"consistency:{options.consistency_model},{self.protocol_name},"
            f"label={self._checker.label},{device_config.precision}"
        )

    @classmethod
    def validate_model(cls, options: MetricOptions) -> None:
        locate_model_config(options.consistency_model)

    @classmethod
    def select_precision(cls, options: MetricOptions, device: str | None) -> str:
        from sumtool.metrics.quantization import HAS_FAST_INT8

        # The effect of a lower precision was measured only for the default model and protocol.
        is_default_model = options.consistency_model == MetricOptions.consistency_model
        if not (is_default_model and resolve_protocol(options) == "calibrated"):
            return "float32"
        if (resolved_device := resolve_device(device)).type == "cpu":
            return "int8" if HAS_FAST_INT8 else "float32"
        return get_native_precision(resolved_device)

    def clear_cache(self) -> None:
        self._checker.clear_cache()

    def __call__(self, records: Sequence[Record]) -> MetricResults:
        verdicts = self._checker.check_records(records)
        is_readable = [can_check_record(self._options, record) for record in records]
        # An empty prediction has no sentence, and scores 0.
        probabilities = [[verdict.probability for verdict in row] or [0] for row in verdicts]
        values: dict[str, list[float]] = {
            "consistency": list(map(fmean, probabilities)),
            "min_consistency": list(map(min, probabilities)),
            "unsupported": [
                any(verdict.probability < SUPPORT_THRESHOLD for verdict in row) for row in verdicts
            ],
        }
        if self.protocol_name == "factcc":
            consistent = [
                fmean(value >= SUPPORT_THRESHOLD for value in row) for row in probabilities
            ]
            values["factcc_consistent"] = consistent
            values["factcc_inconsistent"] = [1 - value for value in consistent]
            values["factcc_p_inconsistent"] = [1 - value for value in values["consistency"]]
        fields = [
            {"sentences": [_describe_sentence(verdict, record, readable) for verdict in row]}
            for record, row, readable in zip(records, verdicts, is_readable, strict=True)
        ]
        results = {name: MetricResult(column, is_readable) for name, column in values.items()}
        return results | {
            "consistency": MetricResult(values["consistency"], is_readable, fields),
            "consistency_cut": MetricResult(
                [any(verdict.is_truncated for verdict in row) for row in verdicts]
            ),
            "consistency_unreadable": MetricResult([not readable for readable in is_readable]),
        }


def _describe_sentence(
    verdict: SentenceVerdict, record: Record, is_readable: bool
) -> dict[str, Any]:
    return {
        "text": record["prediction"][verdict.start : verdict.end],
        "start": verdict.start,
        "end": verdict.end,
        "probability": round(verdict.probability, 6) if is_readable else None,
        "supported": verdict.probability >= SUPPORT_THRESHOLD if is_readable else None,
        "evidence": verdict.evidence,
    }


def can_check_language(options: MetricOptions, records: Iterable[Record]) -> bool:
    """Return whether the checker that `options` names can read `records`, without loading it.

    Args:
        options: The metric options.
        records: A sample, of which the first 100 are read. Nine in ten must be readable.
    """
    sample = list(islice(records, _LANGUAGE_SAMPLE_SIZE))
    readable_count = sum(can_check_record(options, record) for record in sample)
    return readable_count >= _MIN_READABLE_FRACTION * len(sample)


def validate_language(options: MetricOptions, records: Iterable[Record]) -> None:
    """Raise InputError if there are `records` and the checker can read none of them."""
    first_origin = None
    for record in records:
        if can_check_record(options, record):
            return
        first_origin = first_origin or record.origin
    if first_origin:
        raise InputError(
            f"{first_origin}: the text is not English, and --consistency-model "
            f"{options.consistency_model} reads only English. Name a multilingual NLI model, such "
            "as MoritzLaurer/mDeBERTa-v3-base-mnli-xnli."
        )
