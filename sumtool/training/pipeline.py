"""The stages of a training command, in order: store the records, resolve settings, train."""

import time
from dataclasses import dataclass, replace
from itertools import chain

from sumtool.data.inputs import Input
from sumtool.errors import InputError
from sumtool.metrics.base import MetricOptions
from sumtool.models.settings import read_model_type
from sumtool.rewards.specs import expand_run_specs
from sumtool.runs.directory import Run, locate_model
from sumtool.runs.locking import lock_output_directory
from sumtool.runs.seen import load_inherited_hashes
from sumtool.runs.splits import write_store
from sumtool.runs.store import RecordStore
from sumtool.training.config import (
    SAMPLE_SIZE,
    RunArguments,
    RunSettings,
    TrainingConfig,
    TrainingRequest,
)
from sumtool.training.console import log_training_summary
from sumtool.training.distributed import is_main_process, release_workers
from sumtool.training.options import DEFAULT_MODEL, PretrainOptions, TrainOptions
from sumtool.training.preparation.checks import (
    filter_records,
    parse_request,
    validate_faithfulness_model,
    validate_required_fields,
)
from sumtool.training.preparation.format_1 import Format1Matcher
from sumtool.training.preparation.model_defaults import fit_learning_rate
from sumtool.training.preparation.model_settings import fit_model_settings
from sumtool.training.preparation.resume import (
    build_run_arguments,
    load_resume_settings,
    validate_resume_arguments,
)
from sumtool.training.recipes import inspect_dataset, resolve_config
from sumtool.utils.atomic import write_json
from sumtool.utils.json_codec import encode_json_line
from sumtool.utils.logging import log_info


@dataclass(frozen=True)
class _PreparedRun:
    """A locked run directory whose records are stored and whose arguments match the command."""

    run: Run
    request: TrainingRequest
    arguments: RunArguments
    initial_model: str
    parent_run: Run | None
    # The `time.time()` from which --max-minutes counts.
    start_time: float
    warm_start_seconds: float = 0

    @property
    def is_resumed(self) -> bool:
        return self.run.state_file.exists()

    def open_store(self) -> RecordStore:
        return RecordStore(self.run.data_file if self.is_resumed else self.run.pending_data_file)


def run_training(
    records: Input, options: TrainOptions, metric_options: MetricOptions | None = None
) -> Run:
    """Train a model, or resume the run in `options.out` if this command created it.

    Args:
        records: The training records, or an earlier run.
        options: The options of `pretrain`, `rl` or `irl`. Their class selects the objective.
        metric_options: The options of the reward and validation metrics.

    Returns:
        The finished run.
    """
    if not is_main_process():
        from sumtool.training.launch import run_worker_loop

        return run_worker_loop(options.device)

    if [field for field, _ in records.options.renames].count("prediction") > 1:
        raise InputError(
            f"a repeated --field prediction= would make {options.method} repeat every record. "
            "Remove it: training reads no predictions."
        )
    request = parse_request(options, metric_options or MetricOptions())
    with lock_output_directory(options.out, options.method) as run:
        prepared = _prepare_run(run, records, request)
        if not run.is_trained():
            config = _resolve_config(prepared)
            if options.uses_rewards and not (options.model or records.run):
                prepared = _apply_warm_start(prepared, config)
            _train_run(prepared, config)
        is_newly_finished = _finalize_run(run)
    release_workers(run, options.device)
    if is_newly_finished:
        log_training_summary(run, options.method)
    return run


def _prepare_run(run: Run, records: Input, request: TrainingRequest) -> _PreparedRun:
    """Store and split the records, and reject the command if `run` holds a different run."""
    options = request.options
    initial_model, parent_run = locate_model(options.model or records.run or DEFAULT_MODEL)
    request = replace(request, reward=expand_run_specs(request.reward, parent_run or records.run))
    matcher = Format1Matcher(run)
    data_digest = write_store(
        run.pending_data_file,
        matcher.compare_records(filter_records(records, request)),
        () if run.state_file.exists() else load_inherited_hashes(initial_model, parent_run),
    )
    arguments = build_run_arguments(request, initial_model, parent_run, data_digest)
    if Run.find(run.path) and (run.log_file.exists() or run.state_file.exists()):
        validate_resume_arguments(run, arguments, matcher.is_match)
    return _PreparedRun(run, request, arguments, initial_model, parent_run, time.time())


def _resolve_config(prepared: _PreparedRun) -> TrainingConfig:
    """Return the hyperparameters. A resumed run keeps its own, even if the defaults changed."""
    if prepared.is_resumed:
        return load_resume_settings(prepared.run, prepared.request).config
    store = prepared.open_store()
    metric_options = prepared.request.metric_options
    dataset = inspect_dataset(store, store.sample_evenly("train", SAMPLE_SIZE), metric_options)
    config = resolve_config(
        prepared.request, dataset, read_model_type(prepared.initial_model) or ""
    )
    config = fit_learning_rate(config, prepared.request.options, prepared.initial_model)
    validate_required_fields(store, config, dataset.has_references)
    validate_faithfulness_model(config, metric_options)
    return config


def _apply_warm_start(prepared: _PreparedRun, config: TrainingConfig) -> _PreparedRun:
    """Run `pretrain` in a sibling directory, and make its best checkpoint the initial model."""
    # A resumed run loads its initial model only under LoRA adapters or as the KL reference.
    if prepared.is_resumed and not (config.lora_rank or config.kl_coefficient):
        return replace(prepared, initial_model=RunSettings.load(prepared.run).initial_model)

    if prepared.open_store().find_record_without("reference"):
        raise InputError("without references, rl needs a --model that already summarizes")
    log_info(f"{config.method} needs a warm start, so pretrain runs first, as a separate run.")
    path = prepared.run.path
    options = replace(
        PretrainOptions(**vars(prepared.request.options.extract_options(TrainOptions))),
        out=path.with_name(f"{path.name}-pretrain"),
        max_minutes=config.max_minutes and config.max_minutes / 2,
        learning_rate=None,
        epochs=None,
        max_records=None,
    )
    store = prepared.open_store()
    records = Input(
        chain.from_iterable(map(store.read_records, store.count_records())), is_normalized=True
    )
    with lock_output_directory(options.out, options.method) as warm_run:
        warm_start = _prepare_run(warm_run, records, TrainingRequest(options, MetricOptions()))
        if not warm_run.is_trained():
            _train_run(warm_start, _resolve_config(warm_start))
        _finalize_run(warm_run)
    store.close()
    return replace(
        prepared,
        initial_model=warm_run.line()["model"],
        parent_run=warm_run,
        start_time=time.time(),
        warm_start_seconds=warm_run.load_trainer_state().elapsed_seconds,
    )


def _train_run(prepared: _PreparedRun, config: TrainingConfig) -> None:
    """Write settings.json, from which every process builds its trainer, and train."""
    from sumtool.training.launch import launch_training

    run, model, parent_run = prepared.run, prepared.initial_model, prepared.parent_run
    if prepared.is_resumed:
        settings = replace(load_resume_settings(run, prepared.request), initial_model=model)
        settings.save(run, prepared.arguments)
    else:
        sample = prepared.open_store().sample_evenly("train", SAMPLE_SIZE)
        RunSettings(
            config=config,
            metric_options=prepared.request.metric_options,
            initial_model=model,
            model_settings=fit_model_settings(model, config, sample),
            warm_start_seconds=prepared.warm_start_seconds,
            ancestor_count=RunSettings.load(parent_run).ancestor_count + 1 if parent_run else 0,
        ).save(run, prepared.arguments)
        run.pending_data_file.replace(run.data_file)
    launch_training(run, config, prepared.start_time)


def _finalize_run(run: Run) -> bool:
    """Write run.json, or update it if the run was moved. Returns whether it was missing."""
    is_missing = not run.line_file.exists()
    if is_missing or run.line_file.read_bytes() != encode_json_line(run.line()):
        run.prune_checkpoints()
        write_json(run.line_file, run.line())
    return is_missing
