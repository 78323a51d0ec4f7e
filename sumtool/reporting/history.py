"""The training log of a run, as curves over its steps."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import numpy as np

from sumtool.errors import translate_read_errors
from sumtool.evaluation.formatting import format_single_line
from sumtool.runs.directory import Run, flatten_log_entry
from sumtool.utils.paths import get_unique_suffix

_MAX_PLOTTED_POINTS = 400
_SMOOTHING_WINDOWS_PER_RUN = 20


@dataclass(frozen=True)
class Curve:
    """The `values` of one logged quantity at `steps`."""

    steps: np.ndarray
    values: np.ndarray

    def smooth(self) -> "Curve":
        """Return the centered moving average over a twentieth of the points, or fewer at an end."""
        window = np.ones(len(self.values) // _SMOOTHING_WINDOWS_PER_RUN // 2 * 2 + 1)
        sums = np.convolve(self.values, window, "same")
        return Curve(self.steps, sums / np.convolve(np.ones_like(self.values), window, "same"))

    def downsample(self) -> "Curve":
        """Return at most 400 evenly spaced points of the curve."""
        positions = np.linspace(0, len(self.steps) - 1, _MAX_PLOTTED_POINTS)
        indices = np.unique(positions.round().astype(int))
        return Curve(self.steps[indices], self.values[indices])


@dataclass(frozen=True)
class RunHistory:
    """The part of a run that the report shows.

    Attributes:
        name: The run's label.
        curves: The curves by log key, such as `loss`, `weights/novelty` or `validation/rougeL`.
        summary: The cells of the run's row in the table of runs, by column title.
    """

    name: str
    curves: dict[str, Curve]
    summary: dict[str, str]

    def get_curves(self, prefix: str) -> dict[str, Curve]:
        """Return the curves whose key starts with `prefix`, by the remainder of the key."""
        return {
            key.removeprefix(prefix): curve
            for key, curve in self.curves.items()
            if key.startswith(prefix)
        }


def load_histories(runs: list[Run]) -> list[RunHistory]:
    """Read the distinct `runs`. Each is labelled with the shortest unique suffix of its path."""
    paths = list(dict.fromkeys(run.path.resolve() for run in runs))

    return [
        _load_history(Run(path), format_single_line(get_unique_suffix(path, paths)))
        for path in paths
    ]


def _load_history(run: Run, name: str) -> RunHistory:
    points: dict[str, list[tuple[int, float]]] = defaultdict(list)
    with translate_read_errors(run.log_file):
        for entry in run.log():
            for key, value in flatten_log_entry(entry):
                points[key].append((entry["step"], value))
        curves = {key: Curve(*np.array(pairs, float).T) for key, pairs in points.items()}
    with translate_read_errors(run.settings_file):
        return RunHistory(name, curves, _summarize_run(run, curves))


def _summarize_run(run: Run, curves: dict[str, Curve]) -> dict[str, str]:
    settings = run.read_settings()
    options: dict[str, Any] = settings["options"]
    initial_model = PurePath(settings["start"])
    if initial_model.is_absolute():  # The page may be shared, so it omits parent directories.
        is_checkpoint = initial_model.parent.name == "checkpoints"
        run_name = initial_model.parent.parent.name if is_checkpoint else ""
        initial_model = PurePath(run_name, initial_model.name)
    elapsed = curves.get("seconds", Curve(np.zeros(1), np.array([settings["seconds_spent"]])))
    best = run.read_state()["best"] if run.state_file.exists() else None
    learned_rewards = [f"{name} (learned)" for name in options.get("components", ())]
    return {
        "method": settings["method"] + (", paper recipe" if options["recipe"] == "paper" else ""),
        "started from": initial_model.as_posix(),
        "reward": ", ".join([*options.get("reward", ()), *learned_rewards]),
        "steps": f"{elapsed.steps[-1]:,.0f}" + ("" if run.is_trained() else ", not finished"),
        "minutes": f"{(elapsed.values[-1] - settings['seconds_spent']) / 60:,.1f}",
        "best step": f"{best['step']:,}" if best else "",
    }
