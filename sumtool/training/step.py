"""One optimizer step on one batch, over any number of processes and micro-batches."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from sumtool.errors import SumtoolError
from sumtool.training.distributed import DistributedContext
from sumtool.training.micro_batching import MicroBatcher
from sumtool.training.objectives.base import Objective, RecordStatistics
from sumtool.training.sampler import Example
from sumtool.training.seeding import seed_generators

NON_FINITE_LOSS_MESSAGE = (
    "the loss is no longer finite, so training stopped. Every checkpoint in the run is from before "
    "that. Try a lower --learning-rate, or --precision float32, with a new --out."
)
_MAX_GRADIENT_NORM = 1.0


class TrainingStep:
    """Computes the gradient of a batch's mean loss and applies it with AdamW.

    Args:
        objective: The loss, and the policy whose trainable parameters are optimized.
        context: The processes that share each batch.
        micro_batcher: The number of records in a forward and backward pass.
    """

    def __init__(
        self, objective: Objective, context: DistributedContext, micro_batcher: MicroBatcher
    ) -> None:
        self._objective, self._context, self._micro_batcher = objective, context, micro_batcher
        model = objective.policy.model
        self._parameters = [p for p in model.parameters() if p.requires_grad]
        _use_sparse_embedding_gradients(model)
        self.optimizer = torch.optim.AdamW(self._parameters, weight_decay=0, fused=True)

    def __call__(
        self, batch: list[Example], learning_rate: float, seed: int
    ) -> tuple[list[RecordStatistics], float]:
        """Take one step.

        Args:
            batch: The whole batch, which is the same on every rank.
            learning_rate: The learning rate of this step.
            seed: The seed of this rank's dropout masks.

        Returns:
            The statistics of each record in `batch`, and the gradient norm before clipping.
        """
        pending = self.compute_gradients(batch, seed)
        norm = torch.nn.utils.clip_grad_norm_(self._parameters, _MAX_GRADIENT_NORM)
        # All passes are queued on the device before the host waits for any result.
        statistics = [row for compute_statistics in pending for row in compute_statistics()]
        statistics = self._context.all_gather(statistics)
        if not math.isfinite(gradient_norm := float(norm)):
            raise SumtoolError(NON_FINITE_LOSS_MESSAGE)
        self.optimizer.param_groups[0]["lr"] = learning_rate
        self.optimizer.step()
        self.optimizer.zero_grad()
        return statistics, gradient_norm

    def compute_gradients(
        self, batch: list[Example], seed: int
    ) -> list[Callable[[], list[RecordStatistics]]]:
        """Store the gradient of the mean loss of `batch` in the parameters. `seed` sets dropout.

        Returns:
            The `LossOutput.compute_statistics` of each of this rank's micro-batches.
        """
        pending = []
        if shard := self._context.get_local_shard(batch):
            accumulate = partial(self._accumulate_gradients, shard, 1 / len(batch), seed)
            pending = self._micro_batcher.run_with_retry(accumulate)
        self._context.all_reduce_gradients(self._parameters)
        return pending

    def _accumulate_gradients(
        self, examples: list[Example], loss_scale: float, seed: int, micro_batch_size: int
    ) -> list[Callable[[], list[RecordStatistics]]]:
        seed_generators(seed, self._objective.policy.device)
        pending = []
        try:
            for output in self._objective.compute_losses(examples, micro_batch_size):
                (output.losses.sum() * loss_scale).backward()
                pending.append(output.compute_statistics)
        except Exception:
            self.optimizer.zero_grad()  # A retry starts from no gradient.
            raise
        return pending


def _use_sparse_embedding_gradients(model: Any) -> None:
    """On a CPU, add only the used rows to the gradient of embeddings tied to the output layer.

    A dense embedding gradient is a vocabulary-sized table of mostly zeros. The sum with the output
    layer's gradient is still dense.
    """
    output_weight = model.get_output_embeddings().weight
    for module in model.modules():
        if isinstance(module, torch.nn.Embedding) and module.weight is output_weight:
            module.sparse = output_weight.is_cpu
