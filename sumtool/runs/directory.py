"""The layout of a run directory, and its run line."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import orjson

from sumtool.errors import InputError, translate_read_errors
from sumtool.runs.schema import decode_state, validate_run_format
from sumtool.runs.state import TrainerState
from sumtool.utils.atomic import remove_path

# The names that training writes in checkpoints/.
_CHECKPOINT_ENTRY = re.compile(r"step-\d+(\.resume\.safetensors|\.merged)?|\..*\.partial\..*")
# Holds the input records until they are known to belong to this run.
PENDING_DATA_FILE = ".incoming.sqlite"


@dataclass(frozen=True)
class Run:
    """A run directory. Nothing in it depends on its path, so it can be moved or copied.

    Attributes:
        path: The absolute path of the directory.
    """

    path: Path

    def __post_init__(self) -> None:
        object.__setattr__(self, "path", Path(self.path).absolute())

    @classmethod
    def find(cls, name: str | PathLike[str]) -> "Run | None":
        """Return the run whose directory or run.json is `name`, or None if there is none."""
        path = Path(name).absolute()
        run = cls(path.parent if path.name == "run.json" else path)
        return run if run.settings_file.is_file() and run.data_file.is_file() else None

    @classmethod
    def from_line(cls, line: dict[str, Any], origin: str) -> "Run":
        """Return the run of the run line `line`. `origin` names its location in an error."""
        if isinstance(line.get("path"), str) and (run := cls.find(line["path"])):
            return run
        raise InputError(
            f"{origin}: there is no run at {line.get('path')}. If it was moved, pass its directory."
        )

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def settings_file(self) -> Path:
        return self.path / "settings.json"

    @property
    def data_file(self) -> Path:
        return self.path / "data.sqlite"

    @property
    def pending_data_file(self) -> Path:
        return self.path / PENDING_DATA_FILE

    @property
    def log_file(self) -> Path:
        return self.path / "log.jsonl"

    @property
    def line_file(self) -> Path:
        """The stored run line. It is written last, so a run that has it is finished."""
        return self.path / "run.json"

    @property
    def state_file(self) -> Path:
        """The trainer's state. A checkpoint is complete only once this file names its step."""
        return self.path / "checkpoints" / "state.json"

    def get_checkpoint_directory(self, step: int) -> Path:
        """Return the model directory of the checkpoint at `step`."""
        return self.state_file.with_name(f"step-{step:d}")

    def get_resume_file(self, step: int) -> Path:
        """Return the file with the optimizer state and the LoRA adapters at `step`."""
        return self.get_checkpoint_directory(step).with_suffix(".resume.safetensors")

    def read_settings(self) -> dict[str, Any]:
        """Return the content of settings.json."""
        return read_versioned_json(self.settings_file)

    def read_state(self) -> dict[str, Any]:
        """Return the content of state.json."""
        if not self.state_file.exists():
            raise InputError(
                f"{self.path} has no checkpoint yet. To resume its training, "
                f"run the same command again with --out {self.path}"
            )
        return read_versioned_json(self.state_file)

    def load_trainer_state(self) -> TrainerState:
        """Return the trainer's state at the latest checkpoint."""
        with translate_read_errors(self.state_file):
            return TrainerState(**decode_state(self.read_state()))

    def is_trained(self) -> bool:
        """Return whether the checkpoint of the last step has been saved."""
        with translate_read_errors(self.state_file):
            return self.state_file.exists() and self.load_trainer_state().progress >= 1

    def line(self) -> dict[str, Any]:
        """Return the run line: the best and the latest model, and the best one's metrics."""
        state = self.load_trainer_state()
        with translate_read_errors(self.state_file):
            return {
                "kind": "run",
                "format": self.read_state()["format"],
                "path": str(self.path),
                "model": str(self.get_checkpoint_directory(state.best_step)),
                "latest": str(self.get_checkpoint_directory(state.step)),
                "steps": state.step,
                "validation": state.best_metrics,
            } | ({"reward_weights": state.reward_weights} if state.reward_weights else {})

    def log(self) -> Iterator[dict[str, Any]]:
        """Yield an entry for each step and validation so far, omitting an incomplete last line."""
        if self.log_file.exists():
            with self.log_file.open("rb") as lines, translate_read_errors(self.log_file):
                yield from (orjson.loads(line) for line in lines if line.endswith(b"\n"))

    def prune_checkpoints(self) -> None:
        """Remove incomplete checkpoints, and all complete ones but the best and the latest."""
        retained = set()
        if self.state_file.exists():
            line = self.line()
            retained = {Path(line["model"]), Path(line["latest"]), self.state_file}
            retained.add(self.get_resume_file(line["steps"]))
        for path in set(self.state_file.parent.iterdir()) - retained:
            if _CHECKPOINT_ENTRY.fullmatch(path.name):  # Anything else is the user's.
                remove_path(path)


def read_versioned_json(path: Path) -> dict[str, Any]:
    """Read the stored JSON object at `path`, and reject a format newer than this version's."""
    with translate_read_errors(path):
        content = orjson.loads(path.read_bytes())
        validate_run_format(content, path)
    return content


def locate_model(name: str | PathLike[str]) -> tuple[str, Run | None]:
    """Resolve a value of --model.

    Args:
        name: A Hub id, a model directory or a run.

    Returns:
        The Hub id or the model directory, and the run that contains the model, if any.
    """
    if run := Run.find(name):
        return run.line()["model"], run
    if not Path(name).is_dir():
        return fspath(name), None
    directory = Path(name).resolve()
    is_checkpoint = directory.parent.name == "checkpoints"
    return str(directory), Run.find(directory.parent.parent) if is_checkpoint else None


def flatten_log_entry(entry: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    """Yield the numbers in `entry` under names such as `weights/novelty`, after `prefix`."""
    for name, value in entry.items():
        if isinstance(value, dict):
            yield from flatten_log_entry(value, f"{prefix}{name}/")
        elif value is not None:
            yield prefix + name, value
