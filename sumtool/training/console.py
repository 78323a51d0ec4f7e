"""What a trainer prints on stderr: its plan, its progress, and a summary of the result."""

import os
import shlex
import subprocess
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from sumtool.records import SPLITS
from sumtool.runs.directory import Run, flatten_log_entry
from sumtool.runs.state import TrainerState
from sumtool.training.callbacks import TrainerCallback
from sumtool.training.config import RunSettings, TrainingConfig
from sumtool.training.distributed import DistributedContext
from sumtool.utils.devices import DeviceConfig
from sumtool.utils.logging import format_count, format_labelled_rows, log_info, log_warning
from sumtool.utils.progress import ProgressBar

_DISPLAYED_METRICS = ("rougeL", "rougeLsum", "faithfulness", "novelty", "length")
_MOVING_AVERAGE_WEIGHT = 0.1
# What a positive and a negative weight favour.
_WEIGHT_EFFECTS = {
    "novelty": ("new wording", "copied wording"),
    "coverage": ("the source's words", "other words than the source's"),
    "compression": ("shorter summaries", "longer summaries"),
    "log_compression": ("shorter summaries", "longer summaries"),
}


def format_run_plan(
    settings: RunSettings,
    split_sizes: Counter[str],
    total_steps: int,
    device_config: DeviceConfig,
    context: DistributedContext,
    resumed_step: int,
    unread_fraction: str,
) -> str:
    """Return the indented lines that describe a run before it starts.

    Args:
        settings: The run's settings.
        split_sizes: The number of records in each split.
        total_steps: The number of steps, unless a time limit ends the run earlier.
        device_config: The device and the precision.
        context: The processes that train together.
        resumed_step: The number of steps that are already complete.
        unread_fraction: How much of a sample's sources the model does not read, or "" for nothing.
    """
    config, limits = settings.config, settings.model_settings
    is_limited = config.max_records and config.max_records < split_sizes["train"]
    subset = "a sample of" if config.sample_records else "the first"
    rows = {
        "model": settings.initial_model,
        "device": f"{device_config.device}, {device_config.precision}"
        + (f", {context.world_size} processes" if context.world_size > 1 else ""),
        "records": ", ".join(f"{split_sizes[split]:,} {split}" for split in SPLITS)
        + (f" (training on {subset} {config.max_records:,})" if is_limited else ""),
        "tokens": f"{limits.max_source_tokens} in, {limits.max_summary_tokens} out"
        + (f"; in a sample, {unread_fraction}" if unread_fraction else ""),
        "steps": f"{total_steps:,} of {config.batch_size} records, "
        f"learning rate {config.learning_rate:.2g}"
        + (f", for at most {config.max_minutes:g} minutes" if config.max_minutes else "")
        + (f"; resuming after step {resumed_step:,}" if resumed_step else ""),
    }
    if config.reward or config.components:
        rows["reward"] = _describe_reward(config)
    if config.faithfulness != "off":
        use = "at least the initial model's" if config.faithfulness == "constrain" else "reported"
        rows["faithfulness"] = f"{use}, by {settings.metric_options.consistency_model}"
    return format_labelled_rows(rows.items())


def _describe_reward(config: TrainingConfig) -> str:
    terms = [spec.text for spec in config.reward]
    terms += [f"{spec.text} (learned)" for spec in config.components]
    samples = format_count(config.num_samples, "sample")
    if config.num_beams:
        return f"{', '.join(terms)}; ranking {config.num_beams} beams and {samples}"
    return f"{', '.join(terms)}; {config.baseline} baseline, {samples}"


class ConsoleCallback(TrainerCallback):
    """Shows the plan, a progress bar and each validation.

    Args:
        run: The run being trained.
        method: The command's name, which labels each line.
        plan: The result of `format_run_plan`.
    """

    def __init__(self, run: Run, method: str, plan: str) -> None:
        self._run, self._method, self._plan = run, method, plan
        self._exit_stack = ExitStack()
        self._first_step: tuple[int, float] | None = None
        self._moving_averages: dict[str, float] = {}
        self._sample = ""

    def on_train_begin(self, state: TrainerState) -> None:
        log_info(f"{self._method}: {self._run.path}{self._plan}")
        self._progress_bar = self._exit_stack.enter_context(ProgressBar(self._method, "steps"))

    def on_step_end(self, state: TrainerState, entry: dict[str, Any]) -> None:
        entry = dict(entry)
        self._sample = entry.pop("sample", self._sample)
        first_step, first_progress = self._first_step or (state.step, state.progress)
        self._first_step = first_step, first_progress
        for name, value in flatten_log_entry(entry):  # One batch's values are too noisy to read.
            average = self._moving_averages.get(name, value)
            self._moving_averages[name] = average + _MOVING_AVERAGE_WEIGHT * (value - average)
        name = "reward" if "reward" in entry else "loss"
        self._progress_bar.update(
            state.step - first_step + 1,
            state.progress,
            f"{name} {self._moving_averages[name]:.3f}",
            first_progress,
            self._format_details(entry.get("weights", {})),
        )

    def _format_details(self, weights: dict[str, float]) -> list[str]:
        """Return the lines under the bar: each reward weight with its gap, and a recent output."""
        width = max(map(len, ["sample", *weights])) + 2
        lines = [f"  {'':{width}}{'weight':>8}{'gap':>9}"] if weights else []
        for name, weight in weights.items():
            gap = self._moving_averages.get(f"gaps/{name}")
            lines.append(
                f"  {name:{width}}{weight:+8.3f}" + ("" if gap is None else f"{gap:+9.3f}")
            )
        if faithfulness := self._moving_averages.get("faithfulness"):
            multiplier = self._moving_averages["multiplier"]
            lines.append(f"  faithfulness {100 * faithfulness:.1f}, multiplier {multiplier:.2f}")
        if self._sample:
            lines.append(f"  {'sample':{width}}{' '.join(self._sample.split())}")
        return lines

    def on_validation_end(
        self, state: TrainerState, metrics: dict[str, float], sample: str
    ) -> None:
        self._sample = sample
        parts = [f"loss {metrics['loss']:.2f}"] if "loss" in metrics else []
        parts += map(" ".join, _format_metrics(metrics, {}))
        parts += [f"merit {_format_merit(metrics)}"] if "reward" in metrics else []
        parts += ["best"] * (state.best_step == state.step)
        log_info(f"{self._method}: step {state.step:,}: validation {', '.join(parts)}")

    def on_train_end(self) -> None:
        self._exit_stack.close()


def log_training_summary(run: Run, method: str) -> None:
    """Print the best checkpoint of `run`, its learned weights, and the commands after `method`."""
    state = run.load_trainer_state()
    initial_metrics: dict[str, float] = {}
    if state.best_step:
        initial_metrics = next((e["validation"] for e in run.log() if e["step"] == 0), {})
    else:
        log_warning(
            f"{method}: no checkpoint validated better than the warm start, so this run's model is "
            "the warm start, unchanged. The trained one is in "
            f"{run.get_checkpoint_directory(state.step)}"
        )
    rows = _format_metrics(state.best_metrics, initial_metrics)
    if "reward" in state.best_metrics:
        rows.append(("merit", _format_merit(state.best_metrics)))
    rows += [("weight", _format_weight(*item)) for item in state.reward_weights.items()]
    directory = _quote_path(run.path)
    commands = [f"sumtool irl {directory}"] if method == "pretrain" else []
    commands += [
        f"sumtool decode {directory} | sumtool score",
        f"sumtool report {directory} -o report.html",
    ]
    rows += [("next", command) for command in commands]
    log_info(
        f"{method}: done. The best checkpoint is step {state.best_step:,} of {state.step:,}."
        + format_labelled_rows(rows)
    )


def _format_metrics(
    metrics: dict[str, float], initial_metrics: dict[str, float]
) -> list[tuple[str, str]]:
    names = filter(metrics.__contains__, _DISPLAYED_METRICS)
    return [(name, _format_metric(name, metrics, initial_metrics)) for name in names]


def _format_metric(name: str, metrics: dict[str, float], initial_metrics: dict[str, float]) -> str:
    comparisons = [f"from {initial_metrics[name]:.1f}"] if name in initial_metrics else []
    if (reference_value := metrics.get(f"reference_{name}")) is not None:
        comparisons.append(f"references {reference_value:.1f}")
    return f"{metrics[name]:.1f}" + (f" ({', '.join(comparisons)})" if comparisons else "")


def _format_merit(metrics: dict[str, float]) -> str:
    """Return the score that selects the best checkpoint, and the mean of each reward component."""
    components = [
        f"{name.removeprefix('components/')} {value:.3f}"
        for name, value in metrics.items()
        if name.startswith("components/")
    ]
    return f"{metrics['merit']:.1f}" + (f" ({', '.join(components)})" if components else "")


def _format_weight(name: str, weight: float) -> str:
    if weight and name in _WEIGHT_EFFECTS:
        return f"{weight:+.3f} {name}, which favours {_WEIGHT_EFFECTS[name][weight < 0]}"
    return f"{weight:+.3f} {name}"


def _quote_path(path: Path) -> str:
    """Return `path` as one shell argument that cannot be read as a flag or a corpus name."""
    if path.is_relative_to(Path.cwd()):
        relative_path = path.relative_to(Path.cwd())
        if len(relative_path.parts) > 1 and not relative_path.parts[0].startswith("-"):
            path = relative_path
    return subprocess.list2cmdline([path]) if os.name == "nt" else shlex.quote(str(path))
