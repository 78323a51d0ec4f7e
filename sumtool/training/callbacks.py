"""Callbacks that record a run's progress: its log file and experiment trackers."""

from typing import Any

from sumtool.errors import SumtoolError, summarize_error
from sumtool.runs.directory import Run, flatten_log_entry
from sumtool.runs.state import TrainerState
from sumtool.utils.json_codec import encode_json_line


class TrainerCallback:
    """Receives the trainer's events on rank 0. Every method does nothing by default."""

    def on_train_begin(self, state: TrainerState) -> None:
        """Called before the first step, with the `state` that training starts or resumes from."""

    def on_step_end(self, state: TrainerState, entry: dict[str, Any]) -> None:
        """Called after each step. `entry` has its metrics, and in RL one output as `sample`."""

    def on_validation_end(
        self, state: TrainerState, metrics: dict[str, float], sample: str
    ) -> None:
        """Called after each validation, with its `metrics` and one output as `sample`."""

    def on_train_end(self) -> None:
        """Called when training ends, including by an error or a signal."""


class _MetricsCallback(TrainerCallback):
    """Passes the numeric entries of steps and validations to `_write_entry`."""

    def on_step_end(self, state: TrainerState, entry: dict[str, Any]) -> None:
        self._write_entry(state, {name: entry[name] for name in entry if name != "sample"})

    def on_validation_end(
        self, state: TrainerState, metrics: dict[str, float], sample: str
    ) -> None:
        self._write_entry(state, {"validation": metrics})

    def _write_entry(self, state: TrainerState, entry: dict[str, Any]) -> None:
        raise NotImplementedError


class LogFileCallback(_MetricsCallback):
    """Appends each entry to the log.jsonl of `run`, and keeps `TrainerState.log_size` current."""

    def __init__(self, run: Run) -> None:
        self._run = run

    def on_train_begin(self, state: TrainerState) -> None:
        self._file = self._run.log_file.open("ab", buffering=0)
        # The steps after the last checkpoint are repeated, so their lines are removed.
        complete_size = self._run.log_file.read_bytes().rfind(b"\n", 0, state.log_size) + 1
        state.log_size = self._file.truncate(complete_size)

    def _write_entry(self, state: TrainerState, entry: dict[str, Any]) -> None:
        remainder = line = encode_json_line({"step": state.step, **entry})
        try:
            while remainder:  # A write to a nearly full disk can be partial.
                remainder = remainder[self._file.write(remainder) :]
        except OSError as error:
            raise build_save_error(self._run, "the log", error) from None
        state.log_size += len(line)

    def on_train_end(self) -> None:
        self._file.close()


class TrackerCallback(_MetricsCallback):
    """Sends each entry of `run` to the experiment tracker `tracker_name`."""

    def __init__(self, run: Run, tracker_name: str) -> None:
        from accelerate.tracking import TensorBoardTracker, WandBTracker

        self._tracker = (
            WandBTracker(run.path.name)
            if tracker_name == "wandb"
            else TensorBoardTracker("tensorboard", run.path)
        )

    def on_train_begin(self, state: TrainerState) -> None:
        self._tracker.start()

    def _write_entry(self, state: TrainerState, entry: dict[str, Any]) -> None:
        self._tracker.log(dict(flatten_log_entry(entry)), step=state.step)

    def on_train_end(self) -> None:
        self._tracker.finish()


def build_save_error(run: Run, description: str, cause: Exception) -> SumtoolError:
    """Return the error for failing to write `description` in `run` because of `cause`."""
    return SumtoolError(
        f"cannot save {description} in {run.path} ({summarize_error(cause)}). Earlier checkpoints "
        f"are intact: free some disk space, then run the command again with --out {run.path}"
    )
