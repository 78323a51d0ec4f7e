"""The interface between the trainer and a training objective."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from torch import Tensor

from sumtool.models.policy import Policy, TokenIds
from sumtool.models.settings import DEFAULT_MAX_SUMMARY_TOKENS
from sumtool.records import Record
from sumtool.runs.state import TrainerState
from sumtool.training.sampler import Example

# The values measured on one record, by name. They are gathered from all processes.
RecordStatistics = dict[str, Any]
LogEntry = dict[str, Any]


class LossOutput(NamedTuple):
    """The result of one micro-batch.

    Attributes:
        losses: One differentiable loss for each record.
        compute_statistics: Returns each record's statistics. It waits for the device, so the
            trainer calls it only after it has queued every backward pass of the step.
    """

    losses: Tensor
    compute_statistics: Callable[[], list[RecordStatistics]]


@dataclass
class Objective(ABC):
    """A loss for `policy`, with the statistics and validation metrics that belong to it."""

    # Whether the initial model is validated, and so can be the best checkpoint.
    validates_initial_model: ClassVar[bool] = False

    policy: Policy

    @property
    def validation_num_beams(self) -> int:
        """The beam count that validation decodes with, where 1 is greedy."""
        return 1

    def on_epoch_begin(self, epoch: int, step: int) -> None:  # noqa: B027
        """Called before `step`, the first of `epoch`. Epochs count from 1 and steps from 0."""

    @abstractmethod
    def compute_losses(
        self, examples: Sequence[Example], micro_batch_size: int
    ) -> Iterator[LossOutput]:
        """Yield the losses of `examples`, `micro_batch_size` at a time.

        The caller runs each backward pass before it requests the next micro-batch. The objective's
        state must not change here, because the call is repeated after an out-of-memory error.
        """

    @abstractmethod
    def on_step_end(self, statistics: list[RecordStatistics]) -> LogEntry:
        """Update any state from the whole batch's `statistics`, and return the values to log."""

    @abstractmethod
    def compute_validation_metrics(
        self, predictions: list[Record], metrics: dict[str, float]
    ) -> dict[str, float]:
        """Return the objective's own metrics. The highest `merit` selects the best checkpoint.

        Args:
            predictions: The validation records, each with a decoded `prediction`.
            metrics: The metrics that every objective has, such as `loss`.
        """

    def on_initial_validation(self, metrics: dict[str, float]) -> None:  # noqa: B027
        """Called with the validation `metrics` of the initial model."""

    def satisfies_constraints(self, metrics: dict[str, float]) -> bool:
        """Return whether a checkpoint with these validation `metrics` may be selected."""
        return True

    def save_state(self, state: TrainerState) -> None:  # noqa: B027
        """Write the objective's state into `state`."""

    def load_state(self, state: TrainerState) -> None:  # noqa: B027
        """Restore what `save_state` wrote into `state`."""


def build_reference_target(policy: Policy, record: Record, reference_index: int = 0) -> TokenIds:
    """Tokenize a reference. It may exceed the output limit, so that the model learns how it ends.

    Args:
        policy: Supplies the tokenizer and the length limits.
        record: A record. Without references, its target is the end token alone.
        reference_index: Selects a reference, modulo their number.
    """
    settings, references = policy.settings, record.references or [""]
    max_length = min(
        max(settings.max_summary_tokens, DEFAULT_MAX_SUMMARY_TOKENS), settings.max_target_length
    )
    reference = references[reference_index % len(references)]
    return policy.prompt_builder.build_target(reference, max_length)
