"""The keys of every stored file, and the migrations from earlier formats.

Each table maps a name in the code to its stored key. To rename a field, change its side of the
table. To change what is stored, increment the format and add a migration.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from sumtool.errors import InputError

MODEL_SETTINGS_FILE = "sumtool.json"
_MODEL_SETTINGS_FORMAT = 2

# Format 1 lacks these.
_OPTIONAL_MODEL_SETTINGS = (
    "is_decoder_only", "chat_template", "prompt", "topic_prompt", "long_source",
    "max_trained_source_words",
)  # fmt: skip
# Field of `ModelSettings` -> key in sumtool.json, and under `model_settings` in settings.json.
_MODEL_SETTINGS_KEYS = {
    "decoder_start_ids": "start",
    "eos_token_id": "end",
    "max_source_positions": "positions",
    "max_target_positions": "target_positions",
    "prefix": "prefix",
    "max_source_tokens": "max_source_tokens",
    "min_summary_tokens": "min_summary_tokens",
    "max_summary_tokens": "max_summary_tokens",
    "select_sentences": "choose_sentences",
    "rank_sentences": "topic_leads",
    "trained_on_topics": "trained_on_topics",
    "no_repeat_ngram": "no_repeat_ngram",
    "extra_stop_token_ids": "stop",
} | {name: name for name in _OPTIONAL_MODEL_SETTINGS}


def encode_model_settings(fields: dict[str, Any]) -> dict[str, Any]:
    """Convert the fields of a `ModelSettings` to their stored form."""
    stored = {_MODEL_SETTINGS_KEYS[name]: value for name, value in fields.items()}
    return {"format": _MODEL_SETTINGS_FORMAT, **stored}


def decode_model_settings(stored: dict[str, Any], path: Path) -> dict[str, Any]:
    """Convert `stored`, which was read from `path`, to the fields of a `ModelSettings`."""
    stored = dict(stored)
    version = stored.pop("format", 1)
    validate_keys(stored, _MODEL_SETTINGS_KEYS.values(), path)
    if version > _MODEL_SETTINGS_FORMAT:
        raise _build_newer_version_error(path, f"format {version}")
    if version == 1:
        defaults = {"target_positions": stored["positions"], "topic_leads": False}
        stored = defaults | {"no_repeat_ngram": 3, "stop": []} | stored
    return {
        name: stored[key]
        for name, key in _MODEL_SETTINGS_KEYS.items()
        if key in stored or name not in _OPTIONAL_MODEL_SETTINGS
    }


# The format of settings.json, state.json, data.sqlite (as `user_version`) and the seen file.
RUN_FORMAT = 2
SEEN_FILE = "sumtool_seen.json"

# `article` identifies a group of records that share a split. `seen` holds a hash of each source
# that the run or an ancestor trains on: `fingerprint_document`, or `hash_text` if format 1 wrote
# it. Format 1 has no `fingerprint` column, and its `user_version` is 0.
DATABASE_SCHEMA = f"""
PRAGMA user_version = {RUN_FORMAT};
CREATE TABLE sources (digest BLOB UNIQUE, text TEXT);
CREATE TABLE records (
    position INTEGER PRIMARY KEY, split TEXT, article INTEGER,
    source BLOB, source_length INTEGER, fields BLOB, fingerprint INTEGER
);
CREATE TABLE seen (article INTEGER PRIMARY KEY);
"""


def _map_to_same_keys(names: str) -> dict[str, str]:
    return {name: name for name in names.split()}


# Field of `TrainingConfig` -> key under `options` in settings.json.
_CONFIG_KEYS = _map_to_same_keys(
    """recipe epochs max_steps max_minutes max_records batch_size micro_batch_size learning_rate
    decay_learning_rate max_source_tokens min_summary_tokens max_summary_tokens select_sentences
    select_checkpoint_by_rouge gradient_checkpointing precision device tracker seed dropout reward
    baseline temperature mle_weight components reward_update strictness importance sample_records
    faithfulness min_novelty_scale long_source vary_topics prompt target_words"""
) | {
    "max_validation_records": "validation_records",
    "checkpoint_interval": "checkpoint_every",
    "lora_rank": "lora",
    "num_processes": "processes",
    "num_beams": "beams",
    "num_samples": "samples",
    "kl_coefficient": "kl",
    "reward_learning_rate": "reward_rate",
    "reward_update_interval": "update_every",
    "num_demonstrations": "demonstrations",
    "num_policy_samples": "policy_samples",
}

# Field of `RunSettings` -> top-level key in settings.json.
_SETTINGS_KEYS = {
    "metric_options": "metric_options",
    "initial_model": "start",
    "warm_start_seconds": "seconds_spent",
    "ancestor_count": "earlier_runs",
}

# Field of `TrainerState` -> key in state.json.
_STATE_KEYS = _map_to_same_keys("step progress seconds_at_first_step") | {
    "elapsed_seconds": "seconds",
    "validation_seconds": "seconds_to_finish",
    "last_validation_step": "validated_step",
    "last_validation_progress": "validated_progress",
    "objective_state": "objective",
    "log_size": "log_bytes",
}

# Format 1 did not store which arguments were left at their defaults. These were its defaults.
_FORMAT_1_DEFAULTS = {
    "recipe": "default",
    "batch_size": 8,
    "validation_records": 300,
    "seed": 0,
    "kl": 0.0,
    "strictness": 0.04,
    "tokenizer": "auto",
    "stem": True,
    "bertscore_model": "FacebookAI/roberta-large",
    "bertscore_idf": False,
    "consistency_model": "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli",
    "consistency_protocol": "blend",
    "spacy": "en_core_web_sm",
}
_FORMAT_1_BERTSCORE_MODELS = (
    *("roberta-large", "roberta-base", "xlm-roberta-base", "deberta-xlarge-mnli"),
    *("bert-base-uncased", "bert-base-multilingual-cased", "distilbert-base-uncased"),
)


def validate_run_format(stored: dict[str, Any], path: Path) -> None:
    """Raise InputError if `stored`, which was read from `path`, has a newer format."""
    if (version := int(stored["format"])) > RUN_FORMAT:
        raise InputError(
            f"{path} has format {version} and was written by a newer sumtool: this version "
            f"reads formats up to {RUN_FORMAT}. Upgrade sumtool."
        )


def validate_keys(stored: dict[str, Any], known_keys: Iterable[str], path: Path) -> None:
    """Raise InputError if `stored`, which was read from `path`, has a key not in `known_keys`."""
    if unknown_keys := sorted(stored.keys() - set(known_keys)):
        raise _build_newer_version_error(path, f"unknown key {unknown_keys[0]!r}")


def _build_newer_version_error(path: Path, detail: str) -> InputError:
    return InputError(f"{path} was written by a newer sumtool ({detail}). Upgrade sumtool.")


def encode_settings(
    fields: dict[str, Any],
    arguments: dict[str, Any],
    library_versions: dict[str, str],
    previous: dict[str, Any] | None,
) -> dict[str, Any]:
    """Return the content of settings.json.

    Args:
        fields: The fields of a `RunSettings`.
        arguments: The fields of the command's `RunArguments`.
        library_versions: The versions in use now.
        previous: The file's earlier content if the run is resumed. Its arguments are kept,
            because runs that started from this one identify it by their digest.
    """
    config = dict(fields["config"])
    stored = {
        "format": RUN_FORMAT,
        "method": config.pop("method"),
        "options": {_CONFIG_KEYS[name]: value for name, value in config.items()},
        "model_settings": encode_model_settings(fields["model_settings"]),
        **{key: fields[name] for name, key in _SETTINGS_KEYS.items()},
        "asked": {
            **arguments["options"],
            "method": arguments["method"],
            "model": arguments["model_identity"],
            "data": arguments["data_digest"],
            "reward_code": arguments["code_digests"],
            "defaulted": arguments["defaulted_options"],
        },
        "libraries": library_versions,
    }
    if previous:
        history = [previous.get("libraries"), *previous.get("resumed_with", [])]
        if library_versions != history[-1]:
            history.append(library_versions)
        stored |= {"asked": previous["asked"], "libraries": history[0], "resumed_with": history[1:]}
    return stored


def decode_settings(stored: dict[str, Any], path: Path) -> dict[str, Any]:
    """Convert the settings.json `stored`, which was read from `path`, to `RunSettings` fields."""
    if stored["format"] == 1:
        stored = {"earlier_runs": 0} | stored | {"options": _migrate_options(stored)}
        stored["metric_options"] = _migrate_bertscore_layer(stored["metric_options"])
    options = stored["options"]
    validate_keys(options, _CONFIG_KEYS.values(), path)
    config = {name: options[key] for name, key in _CONFIG_KEYS.items() if key in options}
    return {
        "config": config | {"method": stored["method"]},
        "model_settings": decode_model_settings(stored["model_settings"], path),
        **{name: stored[key] for name, key in _SETTINGS_KEYS.items()},
    }


def _migrate_options(settings: dict[str, Any]) -> dict[str, Any]:
    """Format 1 stored null for unused options, and derived several settings from the recipe."""
    options = {
        key: value
        for key, value in settings["options"].items()
        if value is not None and key not in ("model", "out")
    }
    method, is_paper = settings["method"], options["recipe"] == "paper"
    derived = {
        "decay_learning_rate": not is_paper or method == "pretrain",
        "select_sentences": not is_paper,
        "select_checkpoint_by_rouge": is_paper,
        "reward_update": "maxent" if is_paper else "regularized",
        "strictness": _FORMAT_1_DEFAULTS["strictness"],
    }
    return derived | options


def _migrate_bertscore_layer(options: dict[str, Any]) -> dict[str, Any]:
    """Format 1 used the last layer of a BERTScore model whose tuned layer it did not know."""
    model = options.get("bertscore_model", _FORMAT_1_DEFAULTS["bertscore_model"])
    is_known = model.rstrip("/").rpartition("/")[2] in _FORMAT_1_BERTSCORE_MODELS
    if is_known or options.get("bertscore_layer") is not None:
        return options
    return options | {"bertscore_layer": -1}


def get_stored_arguments(settings: dict[str, Any]) -> dict[str, Any]:
    """Return the command's arguments exactly as the settings.json `settings` stores them."""
    return settings["asked"]


def decode_arguments(settings: dict[str, Any]) -> dict[str, Any]:
    """Convert the settings.json `settings` to the fields of a `RunArguments`.

    Options are stored under the names of their flags, which are part of the public interface.
    """
    options = dict(get_stored_arguments(settings))
    fields = {
        "method": options.pop("method"),
        "model_identity": options.pop("model"),
        "data_digest": options.pop("data"),
        "code_digests": options.pop("reward_code", {}),
        "defaulted_options": options.pop("defaulted", None),
    }
    if fields["defaulted_options"] is None:  # Format 1.
        options = _migrate_bertscore_layer(options)
        fields["defaulted_options"] = [
            key for key, value in options.items() if value in (None, _FORMAT_1_DEFAULTS.get(key))
        ]
        for key in options.keys() & {"reward", "components"}:
            options[key] = [term.strip() for entry in options[key] for term in entry.split(",")]
    return fields | {"options": options}


def encode_state(fields: dict[str, Any]) -> dict[str, Any]:
    """Convert the fields of a `TrainerState` to the content of state.json."""
    best = {"step": fields["best_step"], "validation": fields["best_metrics"]}
    weights = fields["reward_weights"]
    return {
        "format": RUN_FORMAT,
        **{key: fields[name] for name, key in _STATE_KEYS.items()},
        "best": best if fields["best_metrics"] else None,
        "learned": {"reward_weights": weights} if weights else {},
    }


def decode_state(stored: dict[str, Any]) -> dict[str, Any]:
    """Convert the state.json `stored` to the fields of a `TrainerState`."""
    best = stored["best"] or {"step": stored["step"], "validation": {}}
    return {
        **{name: stored[key] for name, key in _STATE_KEYS.items()},
        "best_step": best["step"],
        "best_metrics": best["validation"],
        "reward_weights": stored["learned"].get("reward_weights", {}),
    }


def encode_seen_hashes(hashes: Iterable[int]) -> dict[str, Any]:
    """Return the content of a checkpoint's seen file, which lists `hashes`."""
    return {"format": RUN_FORMAT, "hashes": sorted(hashes)}


def decode_seen_hashes(stored: dict[str, Any]) -> set[int]:
    """Return the hashes in the seen file `stored`."""
    return set(map(int, stored["hashes"]))
