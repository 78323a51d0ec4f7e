"""Assembling a `Trainer` from a run's settings: its policy, objective, data and callbacks."""

import math
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from sumtool.errors import translate_read_errors
from sumtool.generation.base import Generator
from sumtool.generation.torch_generator import TorchGenerator
from sumtool.inference.source_plans import describe_unread_fraction
from sumtool.metrics.consistency import Consistency
from sumtool.metrics.registry import use_references_as_predictions
from sumtool.models.lora import enable_gradient_checkpointing
from sumtool.models.policies import load_policy, load_reference_policy
from sumtool.models.policy import Policy
from sumtool.rewards.components import build_reward_components
from sumtool.rewards.faithfulness import FaithfulnessChecker, FaithfulnessConstraint
from sumtool.rewards.specs import compute_component_weights
from sumtool.rewards.weights import (
    MaxEntWeights,
    RegularizedWeights,
    RewardWeights,
    compute_feature_scales,
)
from sumtool.runs.directory import Run
from sumtool.runs.state import TrainerState
from sumtool.runs.store import RecordStore
from sumtool.training.algorithms import PolicyGradient, Ranking, RLAlgorithm
from sumtool.training.callbacks import LogFileCallback, TrackerCallback, TrainerCallback
from sumtool.training.checkpointing import Checkpointer
from sumtool.training.config import SAMPLE_SIZE, RunSettings, TrainingConfig
from sumtool.training.console import ConsoleCallback, format_run_plan
from sumtool.training.distributed import DistributedContext
from sumtool.training.micro_batching import MicroBatcher
from sumtool.training.objectives.base import Objective
from sumtool.training.objectives.irl import MaxEntIRLObjective, RegularizedIRLObjective
from sumtool.training.objectives.mle import MLEObjective
from sumtool.training.objectives.rl import RLObjective
from sumtool.training.preparation.model_defaults import limit_micro_batch_size
from sumtool.training.sampler import BatchSampler
from sumtool.training.schedule import Schedule
from sumtool.training.seeding import seed_generators
from sumtool.training.step import TrainingStep
from sumtool.training.trainer import Trainer
from sumtool.training.validation import Validator
from sumtool.utils.devices import DeviceConfig, get_native_precision

_PLAN_SAMPLE_SIZE = 100
# Without gradients, this many times the micro-batch size usually fits in memory.
_VALIDATION_BATCH_FACTOR = 4
# A CPU does not report that it is out of memory, so a large batch is split in advance.
_MAX_CPU_GENERATION_BATCH_SIZE = 32


@dataclass(frozen=True)
class _Resources:
    """What an objective may use."""

    policy: Policy
    generator: Generator
    device_config: DeviceConfig
    store: RecordStore
    sampler: BatchSampler
    context: DistributedContext
    micro_batcher: MicroBatcher
    checker: FaithfulnessChecker | None


def build_trainer(
    run: Run,
    settings: RunSettings,
    context: DistributedContext,
    device: torch.device,
    start_time: float,
) -> Trainer:
    """Return this process's trainer, restored to the run's latest checkpoint if it has one.

    Args:
        run: The run to train.
        settings: Its settings.
        context: The processes that train together.
        device: This process's device.
        start_time: The `time.time()` from which the remainder of --max-minutes counts.
    """
    config, is_resumed = settings.config, run.state_file.exists()
    state = TrainerState(elapsed_seconds=settings.warm_start_seconds)
    model = settings.initial_model
    if is_resumed:
        state = run.load_trainer_state()
        if not config.lora_rank:  # Adapters are restored on top of the initial weights.
            model = str(run.get_checkpoint_directory(state.step))

    store = RecordStore(run.data_file)
    sampler = BatchSampler(
        store,
        config.batch_size,
        config.max_records,
        config.sample_records,
        settings.model_settings.max_source_tokens,
        config.seed,
        settings.ancestor_count,
    )
    schedule = Schedule(
        total_steps=config.max_steps or config.epochs * sampler.steps_per_epoch,
        steps_per_epoch=sampler.steps_per_epoch,
        max_seconds=config.max_minutes and 60 * config.max_minutes,
        peak_learning_rate=config.learning_rate,
        decay_learning_rate=config.decay_learning_rate,
        checkpoint_interval=config.checkpoint_interval,
    )
    precision = get_native_precision(device) if config.precision == "auto" else config.precision
    device_config = DeviceConfig(str(device), precision)
    policy = _load_policy(model, settings, device, precision)
    # Training and validation share one generator, because it caches CUDA graphs.
    max_generation_size = _MAX_CPU_GENERATION_BATCH_SIZE if device.type == "cpu" else sys.maxsize
    generator = TorchGenerator(policy, max_generation_size)
    local_batch_size = math.ceil(config.batch_size / context.world_size)
    micro_batcher = MicroBatcher(
        config.micro_batch_size or limit_micro_batch_size(local_batch_size, policy, config),
        generator.release_memory,
    )

    checker = _load_faithfulness_checker(settings, device_config)
    objective: Objective
    if config.reward or config.components:
        resources = _Resources(
            policy, generator, device_config, store, sampler, context, micro_batcher, checker
        )
        objective = _build_reward_objective(settings, resources)
    else:
        repeats_records = schedule.total_steps > sampler.steps_per_epoch
        dropout = repeats_records if config.dropout == "auto" else config.dropout
        objective = MLEObjective(policy, dropout, config.vary_topics)
    training_step = TrainingStep(objective, context, micro_batcher)
    checkpointer = Checkpointer(run, settings, policy, training_step.optimizer)
    if is_resumed:
        checkpointer.restore(state.step)
        with translate_read_errors(run.state_file):
            objective.load_state(state)

    callbacks: list[TrainerCallback] = []
    if context.rank == 0:
        plan = format_run_plan(
            settings,
            store.count_records(),
            schedule.total_steps,
            device_config,
            context,
            state.step,
            describe_unread_fraction(
                policy.prompt_builder, store.sample_evenly("train", _PLAN_SAMPLE_SIZE)
            ),
        )
        callbacks += [LogFileCallback(run), ConsoleCallback(run, config.method, plan)]
        if config.tracker:
            callbacks.append(TrackerCallback(run, config.tracker))

    return Trainer(
        objective=objective,
        sampler=sampler,
        training_step=training_step,
        schedule=schedule,
        validator=Validator(
            objective,
            generator,
            store.sample_evenly("validation", config.max_validation_records),
            settings.metric_options,
            checker,
            config.select_checkpoint_by_rouge,
            context,
            MicroBatcher(_VALIDATION_BATCH_FACTOR * micro_batcher.size, generator.release_memory),
        ),
        checkpointer=checkpointer,
        callbacks=callbacks,
        context=context,
        micro_batcher=micro_batcher,
        state=state,
        seed=config.seed,
        clock_origin=start_time - state.elapsed_seconds,
    )


def _load_policy(model: str, settings: RunSettings, device: torch.device, precision: str) -> Policy:
    config = settings.config
    seed_generators(config.seed, device)  # Every rank initializes the same adapters.
    policy = load_policy(model, settings.model_settings, device, precision, config.lora_rank)
    if config.gradient_checkpointing:
        enable_gradient_checkpointing(policy.model)
    return policy


def _load_faithfulness_checker(
    settings: RunSettings, device_config: DeviceConfig
) -> FaithfulnessChecker | None:
    if settings.config.faithfulness == "off":
        return None
    if device_config.device == "cpu":
        device_config = DeviceConfig(
            "cpu", Consistency.select_precision(settings.metric_options, "cpu")
        )
    return FaithfulnessChecker(Consistency(settings.metric_options, device_config, ()))


def _build_algorithm(config: TrainingConfig) -> RLAlgorithm:
    if config.num_beams:
        return Ranking(config.num_beams, config.num_samples, config.temperature)
    # The regularized update and the faithfulness constraint measure decoded outputs.
    is_regularized = bool(config.components) and config.reward_update == "regularized"
    decode_greedily = is_regularized or config.faithfulness == "constrain"
    return PolicyGradient(config.baseline, config.num_samples, config.temperature, decode_greedily)


def _build_reward_objective(settings: RunSettings, resources: _Resources) -> RLObjective:
    config, policy = settings.config, resources.policy
    sample = resources.store.sample_evenly("train", SAMPLE_SIZE)
    components = build_reward_components(
        config.reward + config.components,
        settings.metric_options,
        DeviceConfig(resources.device_config.device),
        sample,
        config.target_words,
    )
    arguments: dict[str, Any] = {
        "generator": resources.generator,
        "components": components,
        "algorithm": _build_algorithm(config),
        "mle_weight": config.mle_weight,
        "kl_coefficient": config.kl_coefficient,
        "has_references": all(record.references for record in sample),
    }
    if resources.checker and config.faithfulness == "constrain":
        arguments["constraint"] = FaithfulnessConstraint(
            resources.checker, expected_length=config.target_words
        )
    if config.kl_coefficient:
        arguments["reference_policy"] = load_reference_policy(policy, settings.initial_model)

    def to_array(weights: dict[str, float]) -> np.ndarray:
        return np.array([weights.get(name, 0) for name in components.names], float)

    fixed = to_array(compute_component_weights(config.reward))
    if not config.components:
        return RLObjective(policy, weights=RewardWeights(fixed), **arguments)

    is_maxent = config.reward_update == "maxent"
    default_weight = 1 / len(config.components) if is_maxent else 0
    initial = compute_component_weights(config.components, default_weight)
    learned_mask = np.array([name in initial for name in components.names])
    weight_arguments = fixed, learned_mask, to_array(initial), config.reward_learning_rate
    if is_maxent:
        return MaxEntIRLObjective(
            policy,
            weights=MaxEntWeights(*weight_arguments, config.importance == "literal"),
            sampler=resources.sampler,
            context=resources.context,
            micro_batcher=resources.micro_batcher,
            update_interval=config.reward_update_interval,
            num_demonstrations=config.num_demonstrations,
            num_policy_samples=config.num_policy_samples,
            **arguments,
        )
    reference_features = components.compute_features(use_references_as_predictions(sample))
    scales = compute_feature_scales(reference_features, components.names, config.min_novelty_scale)
    weights = RegularizedWeights(*weight_arguments, scales, config.strictness)
    return RegularizedIRLObjective(policy, weights=weights, **arguments)
