"""The objective of `pretrain`: maximum likelihood."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from random import Random

from sumtool.data.topic_forms import vary_topic
from sumtool.records import Record
from sumtool.training.losses import compute_mle_loss
from sumtool.training.objectives.base import (
    LogEntry,
    LossOutput,
    Objective,
    RecordStatistics,
    build_reference_target,
)
from sumtool.training.sampler import Example
from sumtool.utils.iterators import batched


@dataclass
class MLEObjective(Objective):
    """The negative log-likelihood of the references.

    Attributes:
        dropout: Whether the model's dropout is enabled.
        vary_topics: Whether some topics are rewritten as questions or lists.
    """

    dropout: bool
    vary_topics: bool = False

    def compute_losses(
        self, examples: Sequence[Example], micro_batch_size: int
    ) -> Iterator[LossOutput]:
        if self.policy.model.training != self.dropout:
            self.policy.model.train(self.dropout)
        return map(self._compute_micro_batch, batched(examples, micro_batch_size))

    def _compute_micro_batch(self, examples: list[Example]) -> LossOutput:
        policy = self.policy
        targets = [build_reference_target(policy, record, sum(seed)) for record, seed in examples]
        records = [
            vary_topic(record, Random(repr(seed))) if self.vary_topics else record
            for record, seed in examples
        ]
        prompt_state = policy.encode_prompts(records)
        losses = compute_mle_loss(policy.compute_log_probs(prompt_state, targets))
        detached_losses = losses.detach()

        def compute_statistics() -> list[RecordStatistics]:
            return [
                {"loss": loss, "token_count": len(target)}
                for loss, target in zip(detached_losses.tolist(), targets, strict=True)
            ]

        return LossOutput(losses, compute_statistics)

    def on_step_end(self, statistics: list[RecordStatistics]) -> LogEntry:
        token_count = sum(row["token_count"] for row in statistics)
        return {"loss": sum(row["loss"] for row in statistics) / token_count}

    def compute_validation_metrics(
        self, predictions: list[Record], metrics: dict[str, float]
    ) -> dict[str, float]:
        # On a few hundred records the loss varies much less than ROUGE does.
        return {"merit": -metrics["loss"]}
