"""The recipes, and the resolution of a recipe and the user's options to a `TrainingConfig`."""

from dataclasses import asdict, dataclass, replace
from statistics import fmean
from typing import Any

from sumtool.errors import InputError
from sumtool.metrics.base import MetricOptions
from sumtool.metrics.consistency import can_check_language
from sumtool.metrics.registry import use_references_as_predictions
from sumtool.metrics.topic import compute_topic_mention
from sumtool.models.settings import DEFAULT_NUM_BEAMS
from sumtool.records import Record
from sumtool.rewards.specs import LENGTH_TARGET, compute_component_weights, parse_reward_specs
from sumtool.runs.store import RecordStore
from sumtool.training.config import TrainingConfig, TrainingRequest
from sumtool.training.options import Method, TrainOptions
from sumtool.training.reward_options import FaithfulnessMode, RlOptions
from sumtool.utils.devices import resolves_to_cpu
from sumtool.utils.logging import log_warning

_MIN_TOPIC_MENTION_RATE = 0.9
_LORA_LEARNING_RATE_FACTOR = 5
_MAX_RL_RECORDS = 10_000
_GROUP_SIZE = 4
# These penalize invented names and loops, and need no reference.
_GUARD_TERMS = "support=0.1,repetition=-2"
# The topic paper states none. Its learning rate damages a model at small batch sizes.
_TOPIC_PAPER_RL_BATCH_SIZE = 128
_MIN_NOVELTY_SCALE = 0.4
_MIN_VALIDATION_RECORDS, _MAX_VALIDATION_RECORDS = 32, 300
_CPU_VALIDATION_RECORDS_PER_MINUTE = 4

# Option name -> field of `TrainingConfig`, where the two differ.
CONFIG_FIELD_NAMES = {
    "validation_records": "max_validation_records",
    "checkpoint_every": "checkpoint_interval",
    "lora": "lora_rank",
    "processes": "num_processes",
    "beams": "num_beams",
    "samples": "num_samples",
    "kl": "kl_coefficient",
    "reward_rate": "reward_learning_rate",
    "update_every": "reward_update_interval",
    "demonstrations": "num_demonstrations",
    "policy_samples": "num_policy_samples",
}


@dataclass(frozen=True)
class DatasetProperties:
    """The properties of the training records that a recipe depends on."""

    has_references: bool
    has_topics: bool
    has_negatives: bool
    # False for topics such as questions or word lists, which a summary should not repeat.
    references_mention_topics: bool
    # Whether the consistency model can read the records' language.
    is_checkable: bool


def inspect_dataset(
    store: RecordStore, sample: list[Record], metric_options: MetricOptions
) -> DatasetProperties:
    """Return the properties of a run's records.

    Args:
        store: The records.
        sample: A part of their train split.
        metric_options: Names the consistency model.
    """
    references = use_references_as_predictions(sample)
    return DatasetProperties(
        has_references=any(record.references for record in sample),
        has_topics=any("topic" in record for record in sample),
        has_negatives=store.find_record_without("negative") is None,
        references_mention_topics=store.find_record_without("topic") is None
        and fmean(map(compute_topic_mention, references)) >= _MIN_TOPIC_MENTION_RATE,
        is_checkable=can_check_language(metric_options, sample),
    )


def resolve_config(
    request: TrainingRequest, dataset: DatasetProperties, model_type: str
) -> TrainingConfig:
    """Apply the user's options on top of the requested recipe.

    Args:
        request: The user's options.
        dataset: The properties of the training records.
        model_type: The `model_type` in the initial model's config.json.
    """
    options = request.options
    faithfulness = _resolve_faithfulness(options, dataset)
    if options.recipe == "default":
        is_constrained = faithfulness == "constrain"
        config = _build_default_recipe(options, dataset, "t5" in model_type, is_constrained)
        if options.lora:
            rate = config.learning_rate * _LORA_LEARNING_RATE_FACTOR
            config = replace(config, learning_rate=rate)
    else:
        config = _build_paper_recipe(options.method, dataset)

    overrides: dict[str, Any] = {
        CONFIG_FIELD_NAMES.get(name, name): value
        for name, value in asdict(options).items()
        if value is not None and name not in ("model", "out")
    }
    overrides["faithfulness"] = faithfulness
    overrides.setdefault("max_validation_records", _compute_validation_size(options))
    overrides["reward"] = request.reward or config.reward
    overrides["components"] = request.components or config.components
    if not dataset.has_references:
        overrides |= {"mle_weight": 0, "select_checkpoint_by_rouge": False}
        overrides["reward"] = request.reward or parse_reward_specs([_GUARD_TERMS])
    if overrides.get("target_words"):
        if LENGTH_TARGET not in compute_component_weights(request.reward + request.components):
            overrides["reward"] += parse_reward_specs([LENGTH_TARGET])
        # `fit_model_settings` derives the limits from the target.
        config = replace(config, min_summary_tokens=None, max_summary_tokens=None)
    if baseline := overrides.get("baseline"):
        config = replace(config, num_beams=0, num_samples=_GROUP_SIZE if baseline == "group" else 1)
    if options.long_source:
        config = replace(config, select_sentences=options.long_source != "truncate")
    if options.max_summary_tokens and config.min_summary_tokens:
        min_tokens = min(config.min_summary_tokens, options.max_summary_tokens)
        config = replace(config, min_summary_tokens=min_tokens)
    return replace(config, **overrides)


def _resolve_faithfulness(options: TrainOptions, dataset: DatasetProperties) -> FaithfulnessMode:
    if not isinstance(options, RlOptions) or options.faithfulness == "off":
        return "off"
    if dataset.is_checkable:
        return options.faithfulness or ("constrain" if options.recipe == "default" else "monitor")
    reason = "the consistency model cannot read the language of these records"
    hint = "To check it, pass a multilingual NLI model as --consistency-model."
    if options.faithfulness:
        raise InputError(f"--faithfulness {options.faithfulness} is not possible: {reason}. {hint}")
    log_warning(f"{options.method}: faithfulness is not checked, because {reason}. {hint}")
    return "off"


def _compute_validation_size(options: TrainOptions) -> int:
    """Return the default size of a validation, which must leave most of a time limit to train."""
    if not (options.max_minutes and resolves_to_cpu(options.device)):
        return _MAX_VALIDATION_RECORDS
    size = round(_CPU_VALIDATION_RECORDS_PER_MINUTE * options.max_minutes)
    return min(max(size, _MIN_VALIDATION_RECORDS), _MAX_VALIDATION_RECORDS)


def _build_default_recipe(
    options: TrainOptions, dataset: DatasetProperties, is_t5: bool, is_constrained: bool
) -> TrainingConfig:
    method = options.method
    if method == "pretrain":
        return TrainingConfig(
            method=method, learning_rate=3e-4 if is_t5 else 6e-5, vary_topics=True
        )
    topic_terms = ["topic_mention=0.1"] if dataset.references_mention_topics else []
    main_term = "contrastive" if dataset.has_negatives and method == "rl" else "rougeLsum"
    config = TrainingConfig(
        method=method,
        learning_rate=1.2e-4 if is_t5 else 8e-6,
        max_records=_MAX_RL_RECORDS,
        sample_records=True,
        reward=parse_reward_specs([main_term, _GUARD_TERMS, *topic_terms]),
        num_beams=DEFAULT_NUM_BEAMS,
        num_samples=2,
        temperature=0.7,
        mle_weight=0.01,
    )
    # On topics, the constraint's penalty alone shortens the outputs and makes them more novel. A
    # larger MLE term prevents that, but on whole summaries it cancels the penalty.
    uses_ranking = isinstance(options, RlOptions) and not options.baseline
    if is_constrained and uses_ranking and dataset.has_topics and dataset.has_references:
        config = replace(config, learning_rate=1.2e-4 if is_t5 else 2.5e-5, mle_weight=0.1)
    if method == "rl":
        return config
    # Without the constraint, false statements are the easiest way to gain novelty.
    return replace(
        config,
        components=parse_reward_specs(["novelty"] * is_constrained + ["log_compression"]),
        reward_learning_rate=0.002,
        min_novelty_scale=_MIN_NOVELTY_SCALE,
    )


def _build_paper_recipe(method: Method, dataset: DatasetProperties) -> TrainingConfig:
    """Return the topic paper's settings for topic records, and otherwise the IRL paper's."""
    config = TrainingConfig(
        method=method, learning_rate=3e-5, select_sentences=False, select_checkpoint_by_rouge=True
    )
    if method == "pretrain":
        config = replace(config, dropout=True)
    else:  # Neither paper gives a learning rate schedule for RL.
        config = replace(config, decay_learning_rate=False, num_samples=1, mle_weight=0.0016)

    if dataset.has_topics and method != "irl":
        config = replace(config, min_summary_tokens=10, max_summary_tokens=20)
        if method == "pretrain":
            return config
        return replace(
            config,
            reward=parse_reward_specs(["rougeL"]),
            baseline="negative",
            batch_size=_TOPIC_PAPER_RL_BATCH_SIZE,
        )

    if method == "pretrain":
        return replace(config, learning_rate=5e-5, epochs=3)
    config = replace(
        config, learning_rate=1e-6, epochs=20, max_records=_MAX_RL_RECORDS, baseline="self-critical"
    )
    if method == "rl":
        return replace(config, reward=parse_reward_specs(["rougeLsum"]))
    return replace(
        config,
        components=parse_reward_specs(["rougeLsum,novelty,coverage,compression"]),
        reward_update="maxent",
        reward_learning_rate=0.1,
        num_demonstrations=100,
        num_policy_samples=100,
    )
