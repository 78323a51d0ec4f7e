"""Deciding whether a command resumes the run in its output directory, and with which settings."""

from dataclasses import asdict, fields, replace
from typing import Any

import orjson

from sumtool.errors import InputError, translate_read_errors
from sumtool.options import Options, format_flag_name
from sumtool.rewards.user_functions import UserFunctionReward
from sumtool.runs.directory import Run
from sumtool.runs.lineage import identify_model
from sumtool.runs.schema import decode_arguments
from sumtool.training.config import RunArguments, RunSettings, TrainingRequest
from sumtool.training.options import RUNTIME_OPTIONS
from sumtool.utils.json_codec import encode_json_line


def build_run_arguments(
    request: TrainingRequest, initial_model: str, parent_run: Run | None, data_digest: str
) -> RunArguments:
    """Describe a command for comparison with a stored run.

    Args:
        request: The command's options, with any run in --reward expanded.
        initial_model: The Hub id or directory of the model that training starts from.
        parent_run: The run that contains `initial_model`, if any.
        data_digest: The digest of the input records.
    """
    groups: list[Options] = [request.options]
    if request.options.uses_rewards:
        groups.append(request.metric_options)
    options = {name: value for group in groups for name, value in asdict(group).items()}
    for name in ("model", *RUNTIME_OPTIONS):
        del options[name]
    defaults = {field.name: field.default for group in groups for field in fields(group)}
    defaulted_options = [name for name, value in options.items() if value == defaults[name]]
    for name, specs in (("reward", request.reward), ("components", request.components)):
        if name in options:
            options[name] = [spec.text for spec in specs]
    return RunArguments(
        method=request.options.method,
        options=options,
        defaulted_options=defaulted_options,
        model_identity=identify_model(initial_model, parent_run),
        data_digest=data_digest,
        code_digests={
            spec.name: UserFunctionReward(spec.name).compute_code_digest()
            for spec in request.reward + request.components
            if spec.kind == "function"
        },
    )


def validate_resume_arguments(run: Run, arguments: RunArguments, records_match: bool) -> None:
    """Raise InputError unless `arguments` describe the command that created `run`.

    Args:
        run: The stored run.
        arguments: The command's arguments.
        records_match: Whether the input is known to be the run's, even if the digests differ.
    """
    with translate_read_errors(run.settings_file):
        stored = RunArguments(**decode_arguments(run.read_settings()))
    if records_match:
        stored = replace(stored, data_digest=arguments.data_digest)
    if differences := _list_differences(stored, arguments):
        raise InputError(
            f"{run.path} holds another run: {'; '.join(differences)}. Repeat its command to resume "
            "it, or pass another --out."
        )


def _list_differences(stored: RunArguments, current: RunArguments) -> list[str]:
    if stored.method != current.method:
        return [f"its method is {stored.method}"]
    differences = []
    if stored.model_identity != current.model_identity:
        differences.append(f"--model was {stored.model_identity}")
    for name, value in current.options.items():
        # An option that both commands left at its default matches, even if the default changed.
        was_defaulted = name in stored.defaulted_options or name not in stored.options
        if was_defaulted and name in current.defaulted_options:
            continue
        if (stored_value := stored.options.get(name)) != orjson.loads(encode_json_line(value)):
            differences.append(f"{format_flag_name(name)} was {_format_value(stored_value)}")
    if stored.data_digest != current.data_digest:
        differences.append("its records differ")
    return differences + [
        f"the code of the reward {name} has changed"
        for name, digest in current.code_digests.items()
        if stored.code_digests.get(name, digest) != digest
    ]


def _format_value(value: Any) -> str:
    if value in (None, []):
        return "not given"
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)


def load_resume_settings(run: Run, request: TrainingRequest) -> RunSettings:
    """Return the settings that `run` began with, and the runtime options of `request`.

    Anything that can name Python code comes from `request`, never from the run directory.
    """
    settings, options = RunSettings.load(run), request.options
    requested_names = {spec.name for spec in request.reward + request.components}
    for spec in settings.config.reward + settings.config.components:
        if spec.kind != "metric" and spec.name not in requested_names:
            raise InputError(
                f"{run.path} names a Python function, {spec.name}, that this command does not."
            )
    config = replace(
        settings.config,
        device=options.device,
        num_processes=options.processes,
        micro_batch_size=options.micro_batch_size,
        gradient_checkpointing=options.gradient_checkpointing,
        tracker=options.tracker,
    )
    # A spaCy pipeline can be a Python package.
    metric_options = replace(settings.metric_options, spacy=request.metric_options.spacy)
    return replace(settings, config=config, metric_options=metric_options)
