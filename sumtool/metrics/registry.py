"""Lookup of metrics and their outputs by name.

To add a metric, write `sumtool/metrics/NAME.py` with a subclass of `Metric`, and add a line to
`_METRIC_CLASSES`. The `--metrics` flag, the score tables and the rewards follow its declaration.
"""

from collections.abc import Iterable, Sequence
from pkgutil import resolve_name
from typing import NamedTuple

from sumtool.metrics.base import Metric, MetricOptions
from sumtool.records import Record
from sumtool.utils.devices import DeviceConfig

# MODULE:CLASS. The module's name is the metric's name.
_METRIC_CLASSES = (
    "rouge:Rouge",
    "overlap:Overlap",
    "support:Support",
    "topic:Topic",
    "bertscore:BertScore",
    "entities:Entities",
    "consistency:Consistency",
)

METRICS: dict[str, type[Metric]] = {
    path.partition(":")[0]: resolve_name(f"sumtool.metrics.{path}") for path in _METRIC_CLASSES
}


class RewardOutput(NamedTuple):
    """A metric output that can be a reward.

    Attributes:
        metric_name: The metric that computes it.
        required_fields: The fields that it needs, besides `source`, which training always has.
    """

    metric_name: str
    required_fields: tuple[str, ...]


def get_reward_outputs() -> dict[str, RewardOutput]:
    """Return the metric outputs that can serve as rewards, by name."""
    return {
        output_name: RewardOutput(
            metric_name,
            tuple(
                field
                for field in (*metric.required_fields, *output.required_fields)
                if field != "source"
            ),
        )
        for metric_name, metric in METRICS.items()
        for output_name, output in metric.outputs.items()
        if output.is_reward
    }


def build_metric(
    name: str, options: MetricOptions, device_config: DeviceConfig, sample: Iterable[Record]
) -> Metric:
    """Instantiate the metric `name`. The other arguments are those of `Metric`."""
    return METRICS[name](options, device_config, sample)


def validate_metric_models(names: Iterable[str], options: MetricOptions) -> None:
    """Check the models of the metrics `names`, so that a wrong one fails before input is read."""
    for name in names:
        METRICS[name].validate_model(options)


def use_references_as_predictions(records: Sequence[Record]) -> list[Record]:
    """Return copies of `records` whose prediction is their first reference."""
    return [record.with_fields(prediction=next(iter(record.references), "")) for record in records]
