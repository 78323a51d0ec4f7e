"""The objective of `rl`: generate rollouts, compute their rewards, and apply an RL loss."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sumtool.generation.base import Generator
from sumtool.metrics.registry import use_references_as_predictions
from sumtool.models.policy import Policy, PromptState
from sumtool.records import Record
from sumtool.rewards.components import MONITORED_OUTPUTS, RewardComponents
from sumtool.rewards.faithfulness import (
    NOVELTY_COMPONENTS,
    SELECTION_WEIGHT,
    FaithfulnessConstraint,
    compute_faithfulness_credits,
)
from sumtool.rewards.weights import RewardWeights
from sumtool.runs.state import TrainerState
from sumtool.text.segmentation import tokenize_words
from sumtool.training.algorithms import RLAlgorithm, ScoredCompletions
from sumtool.training.losses import compute_mixed_loss
from sumtool.training.objectives.base import (
    LogEntry,
    LossOutput,
    Objective,
    RecordStatistics,
    build_reference_target,
)
from sumtool.training.rollouts import Rollout, collect_rollouts
from sumtool.training.sampler import Example
from sumtool.utils.iterators import batched


class RolloutFeatures(NamedTuple):
    """The reward functions' outputs for a micro-batch, in the order of `Rollout.outputs`."""

    texts: list[list[str]]
    components: np.ndarray  # (records, outputs, components)
    monitored: dict[str, np.ndarray]  # Each is (records, outputs).


@dataclass(kw_only=True)
class RLObjective(Objective):
    """An RL loss on a weighted sum of reward components, mixed with the MLE loss.

    Attributes:
        generator: Generates rollouts with the policy's current weights.
        components: The features of the reward.
        weights: Their weights.
        algorithm: Selects the completions and the loss.
        mle_weight: The weight of the MLE loss, from 0 to 1.
        kl_coefficient: The penalty on a completion's log-probability ratio to `reference_policy`.
        reference_policy: The frozen initial model, or None without a KL penalty.
        constraint: The penalty on false statements, if any.
        has_references: Whether the training records have references to compare a length with.
    """

    validates_initial_model = True

    generator: Generator
    components: RewardComponents
    weights: RewardWeights
    algorithm: RLAlgorithm
    mle_weight: float = 0
    kl_coefficient: float = 0
    reference_policy: Policy | None = None
    constraint: FaithfulnessConstraint | None = None
    has_references: bool = True

    @property
    def validation_num_beams(self) -> int:
        return max(self.algorithm.num_beams, 1)

    def compute_losses(
        self, examples: Sequence[Example], micro_batch_size: int
    ) -> Iterator[LossOutput]:
        settings = self.policy.settings
        # With one micro-batch, generation and the loss share one encoder pass.
        prompt_state = None
        if len(examples) <= micro_batch_size:
            prompt_state = self.policy.encode_prompts([example.record for example in examples])
        params = self.algorithm.build_generation_params(settings)
        rollouts = collect_rollouts(
            self.generator, examples, params, settings.max_summary_tokens, prompt_state
        )
        for micro_batch in batched(rollouts, micro_batch_size):
            yield self.compute_rollout_losses(micro_batch, prompt_state)

    def compute_rollout_losses(
        self, rollouts: list[Rollout], prompt_state: PromptState | None = None
    ) -> LossOutput:
        """Return the losses of `rollouts`, whose records `prompt_state` encodes if it is given."""
        records = [rollout.example.record for rollout in rollouts]
        completion_count = len(rollouts[0].completions)
        if prompt_state is None:
            prompt_state = self.policy.encode_prompts(records)
        all_log_probs = self._compute_log_probs(rollouts, prompt_state)
        log_probs = all_log_probs[:, :completion_count]
        log_ratios = self._compute_log_ratios(rollouts, log_probs)

        # The forward passes are queued, so the device runs them while the CPU computes rewards.
        features = self.compute_rollout_features(rollouts)
        kl = np.zeros(log_probs.shape) if log_ratios is None else log_ratios.cpu().numpy()
        output_rewards = self.compute_rewards(rollouts, features)
        rewards = output_rewards[:, :completion_count] - self.kl_coefficient * kl

        def compute_baseline_reward(summary: Literal["greedy", "negative"]) -> np.ndarray:
            if summary == "greedy":
                return output_rewards[:, completion_count:]
            negatives = [record.with_fields(prediction=record["negative"]) for record in records]
            return self.components.compute_features(negatives)[:, None] @ self.weights.values

        forced_length = len(self.policy.settings.decoder_start_ids) - 1
        lengths = [[forced_length + len(c) for c in rollout.completions] for rollout in rollouts]
        rl_losses = self.algorithm.compute_losses(
            ScoredCompletions(log_probs, lengths, rewards, compute_baseline_reward)
        )
        losses = compute_mixed_loss(rl_losses, all_log_probs[:, completion_count:], self.mle_weight)
        results = torch.cat([losses[:, None], log_probs], 1).detach()
        return LossOutput(
            losses, lambda: self._compute_statistics(rollouts, features, rewards, kl, results)
        )

    def compute_rewards(self, rollouts: list[Rollout], features: RolloutFeatures) -> np.ndarray:
        """Return each output's reward, less the constraint's penalty: shape (records, outputs)."""
        weights = self.weights.values
        rewards = features.components @ weights
        if not self.constraint:
            return rewards
        records = [rollout.example.record for rollout in rollouts]
        expected_length = self.constraint.expected_length
        expected_lengths = [
            [expected_length or len(tokenize_words(record.references[0]))] for record in records
        ]
        credits = compute_faithfulness_credits(
            features.monitored["faithfulness"],
            features.monitored["length"] / np.maximum(expected_lengths, 1),
            np.array([rollout.is_complete for rollout in rollouts]),
        )
        novelty_weights = weights * np.isin(self.components.names, NOVELTY_COMPONENTS)
        novelty_rewards = features.components @ novelty_weights
        return rewards - self.constraint.compute_penalties(credits, novelty_rewards)

    def _compute_log_probs(self, rollouts: list[Rollout], prompt_state: PromptState) -> Tensor:
        """Score each rollout's completions and then, if the loss has an MLE term, its reference."""
        sequences = []
        for (record, seed), completions, *_ in rollouts:
            sequences += completions
            if self.mle_weight:
                sequences.append(build_reference_target(self.policy, record, sum(seed)))
        temperatures = [self.algorithm.scoring_temperature] * len(rollouts[0].completions)
        temperatures += [1] * bool(self.mle_weight)
        log_probs = self.policy.compute_log_probs(prompt_state, sequences, temperatures)
        return log_probs.view(len(rollouts), -1)

    @torch.no_grad()
    def _compute_log_ratios(self, rollouts: list[Rollout], log_probs: Tensor) -> Tensor | None:
        """Return each completion's estimate of the KL divergence from the reference policy."""
        if (reference := self.reference_policy) is None:
            return None
        reference_log_probs = reference.compute_log_probs(
            reference.encode_prompts([rollout.example.record for rollout in rollouts]),
            [completion for rollout in rollouts for completion in rollout.completions],
            [self.algorithm.scoring_temperature],
        )
        return log_probs - reference_log_probs.view_as(log_probs)

    def compute_rollout_features(self, rollouts: list[Rollout]) -> RolloutFeatures:
        """Detokenize the outputs of `rollouts` and apply the reward functions to them."""
        decode_summary = self.policy.prompt_builder.decode_summary
        texts = [list(map(decode_summary, rollout.outputs)) for rollout in rollouts]
        predictions = [
            rollout.example.record.with_fields(prediction=text)
            for rollout, rollout_texts in zip(rollouts, texts, strict=True)
            for text in rollout_texts
        ]
        outputs = self.components.compute_outputs(predictions)
        shape = len(rollouts), len(texts[0])
        monitored = {name: np.reshape(outputs[name], shape) for name in MONITORED_OUTPUTS}
        if self.constraint:
            monitored["faithfulness"] = self.constraint.checker(predictions).reshape(shape)
        return RolloutFeatures(
            texts, self.components.stack_features(outputs).reshape(*shape, -1), monitored
        )

    def compute_reference_features(self, records: Sequence[Record]) -> np.ndarray:
        """Return the components of the references of `records`: shape (records, components)."""
        return self.components.compute_features(use_references_as_predictions(records))

    def _compute_statistics(
        self,
        rollouts: list[Rollout],
        features: RolloutFeatures,
        rewards: np.ndarray,
        kl: np.ndarray,
        results: Tensor,
    ) -> list[RecordStatistics]:
        """`results` has each record's loss, followed by its completions' log-probabilities."""
        records = [rollout.example.record for rollout in rollouts]
        references = self.compute_reference_features(records)
        _, components, monitored = features
        count = rewards.shape[1]
        decoded = components[:, -1] if self.algorithm.num_beams else components.mean(1)
        return [
            {
                "loss": float(values[0]),
                "reward": rewards[index].mean(),
                "reward_std": (components[index] @ self.weights.values).std(),
                "kl": kl[index].mean(),
                "surprisal": -values[1:].sum(),
                "token_count": sum(map(len, rollouts[index].completions)),
                **{name: monitored[name][index, :count].mean() for name in MONITORED_OUTPUTS},
                **(
                    {"faithfulness": monitored["faithfulness"][index, -1]}
                    if self.constraint
                    else {}
                ),
                "completion_count": count,
                "completion_features": components[index, :count].mean(0),
                "gaps": references[index] - decoded[index] if records[index].references else None,
                "text": features.texts[index][-1],
            }
            for index, values in enumerate(results.cpu().numpy())
        ]

    def on_step_end(self, statistics: list[RecordStatistics]) -> LogEntry:
        def average(name: str) -> np.ndarray:
            return np.mean([row[name] for row in statistics], 0)

        label_values = self.components.label_values
        entry = {
            **{name: float(average(name)) for name in ("loss", "reward", *MONITORED_OUTPUTS)},
            "entropy": float(average("surprisal") / average("token_count")),
            **({} if self.reference_policy is None else {"kl": float(average("kl"))}),
            "sample": statistics[0]["text"],
            "components": label_values(average("completion_features")),
            "weights": label_values(self.weights.values),
            "gaps": {} if statistics[0]["gaps"] is None else label_values(average("gaps")),
            "effective_sample_size": sum(row["completion_count"] for row in statistics),
        }
        if self.constraint:
            faithfulness = float(average("faithfulness"))
            entry |= {"faithfulness": faithfulness, "multiplier": self.constraint.multiplier}
            reward_std = float(np.median([row["reward_std"] for row in statistics]))
            self.constraint.update_multiplier(faithfulness, reward_std)
        return entry

    def compute_validation_metrics(
        self, predictions: list[Record], metrics: dict[str, float]
    ) -> dict[str, float]:
        outputs = self.components.compute_features(predictions).mean(0)
        references = self.compute_reference_features(predictions).mean(0)
        merit = 100 * self.weights.compute_selection_score(outputs, references)
        if self.constraint:  # The multiplier varies, and a merit must be comparable across steps.
            merit -= SELECTION_WEIGHT * (100 - metrics["faithfulness"])
        return {
            "reward": float(self.weights.values @ outputs),
            "merit": merit,
            **{f"components/{n}": x for n, x in self.components.label_values(outputs).items()},
        }

    def on_initial_validation(self, metrics: dict[str, float]) -> None:
        if self.constraint:
            self.constraint.target = metrics["faithfulness"] / 100
            if not self.has_references:
                initial_length = max(metrics["length"], 1)
                self.constraint.expected_length = self.constraint.expected_length or initial_length

    def satisfies_constraints(self, metrics: dict[str, float]) -> bool:
        return not self.constraint or metrics["faithfulness"] / 100 >= self.constraint.target

    def save_state(self, state: TrainerState) -> None:
        if constraint := self.constraint:
            values = [constraint.target, constraint.multiplier, constraint.expected_length]
            state.objective_state["faithfulness"] = values

    def load_state(self, state: TrainerState) -> None:
        if constraint := self.constraint:
            values = state.objective_state["faithfulness"]
            constraint.target, constraint.multiplier, constraint.expected_length = values
