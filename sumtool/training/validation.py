"""Validation: the loss on the references, and the metrics of `score` on decoded outputs."""

import math
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import torch

from sumtool.errors import SumtoolError
from sumtool.evaluation.scorer import compute_mean_scores
from sumtool.generation.base import GenerationParams, Generator
from sumtool.metrics.base import MetricOptions
from sumtool.records import Record
from sumtool.rewards.faithfulness import FaithfulnessChecker
from sumtool.training.distributed import DistributedContext
from sumtool.training.losses import compute_mle_loss
from sumtool.training.micro_batching import MicroBatcher
from sumtool.training.objectives.base import Objective, build_reference_target
from sumtool.training.step import NON_FINITE_LOSS_MESSAGE
from sumtool.utils.iterators import batched


class ValidationResult(NamedTuple):
    """The metrics by name, of which `merit` selects the best checkpoint, and one output."""

    metrics: dict[str, float]
    sample: str


@dataclass
class Validator:
    """Evaluates the objective's policy.

    Attributes:
        objective: Supplies the policy, the beam count and additional metrics.
        generator: Decodes with the policy's current weights.
        records: The validation records.
        metric_options: The options of the metrics.
        checker: Measures `faithfulness`, if the run does.
        select_by_rouge: Use rougeLsum as the `merit`, instead of the objective's own score.
        context: The processes that share the records.
        micro_batcher: Determines how many records are evaluated at a time.
    """

    objective: Objective
    generator: Generator
    records: list[Record]
    metric_options: MetricOptions
    checker: FaithfulnessChecker | None
    select_by_rouge: bool
    context: DistributedContext
    micro_batcher: MicroBatcher

    def __post_init__(self) -> None:
        self.records = sorted(self.records, key=lambda record: len(record["source"]))

    def validate(self) -> ValidationResult:
        """Return the result on all records. Every rank must call this, and gets the same result."""
        self.objective.policy.model.eval()
        rows = self.context.all_gather(self.micro_batcher.run_with_retry(self._evaluate_shard))
        texts, losses, token_counts = zip(*rows, strict=True)
        predictions = [
            record.with_fields(prediction=text)
            for record, text in zip(self.records, texts, strict=True)
        ]
        loss = sum(losses) / sum(token_counts)
        if not math.isfinite(loss):
            raise SumtoolError(NON_FINITE_LOSS_MESSAGE)
        metrics = {"loss": loss} if self.records[0].references else {}
        metrics |= compute_mean_scores(predictions, self.metric_options)
        if self.checker:
            shard = self.context.get_local_shard(predictions)
            metrics["faithfulness"] = 100 * fmean(self.context.all_gather([*self.checker(shard)]))
        metrics |= self.objective.compute_validation_metrics(predictions, metrics)
        if self.select_by_rouge:
            metrics["merit"] = metrics["rougeLsum"]
        return ValidationResult(metrics, texts[0])

    @torch.no_grad()
    def _evaluate_shard(self, micro_batch_size: int) -> list[tuple[str, float, int]]:
        """Return the output, the reference's loss and its token count for each local record."""
        policy = self.objective.policy
        params = GenerationParams.from_settings(
            policy.settings, num_beams=self.objective.validation_num_beams
        )
        rows: list[tuple[str, float, int]] = []
        shard = self.context.get_local_shard(self.records)
        for batch in batched(shard, micro_batch_size):
            prompt_state = policy.encode_prompts(batch)
            targets = [build_reference_target(policy, record) for record in batch]
            losses = compute_mle_loss(policy.compute_log_probs(prompt_state, targets))
            generated = self.generator.generate(batch, params, prompt_state=prompt_state)
            texts = [policy.prompt_builder.decode_summary(best.token_ids) for best, *_ in generated]
            rows += zip(texts, losses.tolist(), map(len, targets), strict=True)
        return rows
