"""Selection of the metrics for an input, and their application to batches of records."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from collections.abc import Set as AbstractSet

import numpy as np

from sumtool.errors import InputError
from sumtool.evaluation.function_metric import MetricClasses
from sumtool.evaluation.options import ScoreOptions
from sumtool.evaluation.significance import ScoreAccumulator, ScoreColumn, ScoreColumns
from sumtool.evaluation.stored_scores import read_stored_results
from sumtool.metrics.base import Metric, MetricOptions, MetricResult, has_empty_prediction
from sumtool.metrics.registry import METRICS, use_references_as_predictions
from sumtool.records import Record
from sumtool.utils.devices import DeviceConfig


class Scorer:
    """Computes the reported outputs of several metrics.

    Args:
        metric_classes: The metrics, by name.
        records: The whole input, from which the metrics take their corpus-level settings.
        options: The metric options.
        score_options: The device and precision of the metrics' models, and the outputs to report.
        stored_signatures: The signatures of the metrics whose values are read from the records.

    Attributes:
        metric_names: The names of the metrics.
        signature: The joined signatures of the metrics.
    """

    def __init__(
        self,
        metric_classes: MetricClasses,
        records: Iterable[Record],
        options: MetricOptions,
        score_options: ScoreOptions,
        stored_signatures: Mapping[str, str],
    ) -> None:
        self._classes, self.metric_names = metric_classes, list(metric_classes)
        self._metrics: dict[str, Metric] = {}
        device = score_options.device
        for name, metric_class in metric_classes.items():
            if name not in stored_signatures:
                precision = score_options.precision or metric_class.select_precision(
                    options, device
                )
                self._metrics[name] = metric_class(
                    options, DeviceConfig(device, precision), records
                )
        self._reported = (
            {"always", "precision_recall"} if score_options.precision_recall else {"always"}
        )
        self.signature = "|".join(
            stored_signatures.get(name) or self._metrics[name].signature for name in metric_classes
        )

    @property
    def is_lexical(self) -> bool:
        """Whether scoring runs no model and no function of the user's, and so is cheap to copy."""
        return all(name in METRICS and not METRICS[name].uses_model for name in self._metrics)

    def score_batch(self, records: Sequence[Record]) -> tuple[list[Record], ScoreColumns]:
        """Compute the metrics for `records`.

        Returns:
            The records with the fields that the metrics add, and a column for each reported
            output, for its `reference_` form, and for `empty`.
        """
        columns: ScoreColumns = {}
        for name in self._classes:
            outputs, metric = self._classes[name].outputs, self._metrics.get(name)
            results = metric(records) if metric else read_stored_results(name, records)
            for output_name, result in results.items():
                if outputs[output_name].reported in self._reported:
                    columns[output_name] = _build_column(result, outputs[output_name].unit)
                if result.fields:
                    pairs = zip(records, result.fields, strict=True)
                    records = [record.with_fields(**fields) for record, fields in pairs]
            columns |= self._score_references(name, records)
        is_empty = MetricResult(list(map(has_empty_prediction, records)))
        return list(records), columns | {"empty": _build_column(is_empty, "count")}

    def _score_references(self, name: str, records: Sequence[Record]) -> ScoreColumns:
        outputs, metric = self._classes[name].outputs, self._metrics.get(name)
        has_reference = np.array(["reference" in record for record in records])
        if not (
            has_reference.any() and any(output.score_references for output in outputs.values())
        ):
            return {}
        results = (
            metric(use_references_as_predictions(records))
            if metric
            else read_stored_results(name, records, "reference_")
        )
        return {
            f"reference_{key}": _build_column(result, outputs[key].unit, has_reference)
            for key, result in results.items()
            if outputs[key].score_references
        }


def _build_column(result: MetricResult, unit: str, mask: np.ndarray | bool = True) -> ScoreColumn:
    values = np.array(result.values, float) * (100 if unit == "fraction" else 1)
    weights = np.ones(len(values)) if result.weights is None else np.array(result.weights, float)
    return ScoreColumn(values, weights * mask, is_count=unit == "count")


def select_metrics(
    requested: MetricClasses, fields: AbstractSet[str], first_record: Record
) -> MetricClasses:
    """Return `requested`, or else the model-free metrics that `fields` allow.

    Args:
        requested: The metrics of `--metrics`.
        fields: The fields that occur in any record of the input.
        first_record: The record that an error message describes.

    Raises:
        InputError: If a requested metric, or every default metric, lacks its fields.
    """

    def list_missing_fields(metric: type[Metric]) -> list[str]:
        """Return the fewest further fields with which one output of the metric would apply."""
        requirements = [
            output.required_fields for output in metric.outputs.values() if output.is_reward
        ]
        return min(
            (
                [field for field in (*metric.required_fields, *required) if field not in fields]
                for required in requirements or [()]
            ),
            key=len,
        )

    for name, metric in requested.items():
        first_record.require_fields(list_missing_fields(metric), f"the metric {name}")
    selected = requested or {
        name: metric
        for name, metric in METRICS.items()
        if not metric.uses_model and not list_missing_fields(metric)
    }
    if not selected:
        raise InputError(
            f"{first_record.origin}: there is no 'reference' or 'source' to score against (the "
            f"fields are: {', '.join(first_record)}). Pass --field reference=NAME, or "
            "--references FILE."
        )
    return selected


def validate_fields(records: Iterable[Record], metrics: MetricClasses) -> Iterator[Record]:
    """Yield `records`, and raise InputError at one that lacks a field of `metrics`."""
    required_fields = {"prediction"}.union(*(metric.required_fields for metric in metrics.values()))
    for record in records:
        if not record.keys() >= required_fields:
            record.require_fields(["prediction"], "score", "`sumtool decode` makes predictions.")
            for name, metric in metrics.items():
                record.require_fields(
                    metric.required_fields,
                    f"the metric {name}",
                    "To omit the metric, list the others in --metrics.",
                )
        yield record


def get_record_scores(columns: ScoreColumns, index: int) -> dict[str, float]:
    """Return the values that apply to the record at `index` of a scored batch."""
    return {
        name: round(column.values.item(index), 10)
        for name, column in columns.items()
        if column.weights.item(index)
    }


def compute_mean_scores(records: Sequence[Record], options: MetricOptions) -> dict[str, float]:
    """Return the means of the default metrics over `records`, without confidence intervals."""
    metrics = select_metrics({}, set().union(*records), records[0])
    scorer = Scorer(metrics, records, options, ScoreOptions(), {})
    _, columns = scorer.score_batch(list(validate_fields(records, metrics)))
    accumulator = ScoreAccumulator()
    accumulator.add_rows(columns, range(len(records)), [0] * len(records))
    return accumulator.compute_means()
