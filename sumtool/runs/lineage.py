"""The identity of a checkpoint, through the chain of runs that produced it."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from sumtool.errors import InputError, translate_read_errors
from sumtool.runs.directory import Run
from sumtool.runs.schema import decode_arguments, decode_settings, get_stored_arguments
from sumtool.utils.json_codec import encode_json_line


class Lineage(NamedTuple):
    """How a checkpoint was trained. Both lists start with the earliest run.

    Attributes:
        seeds: The seed of each run.
        arguments: The other arguments of each run, and which of its checkpoints was used.
    """

    seeds: list[int]
    arguments: list[dict[str, Any]]


def identify_model(model: str, run: Run | None) -> str:
    """Return a name for `model`, a checkpoint of `run` if any, that survives moving the run."""
    if run is None:
        return model
    with translate_read_errors(run.settings_file):
        encoded = encode_json_line(get_stored_arguments(run.read_settings()))
    return f"{Path(model).name} of run {hashlib.blake2b(encoded, digest_size=8).hexdigest()}"


def load_lineage(run: Run, checkpoint_name: str | None) -> Lineage:
    """Read the arguments of `run` and of the runs that it started from.

    The chain ends at a run whose parent is no longer found. The parent is then represented by its
    identity, which depends on its seed.

    Args:
        run: The last run of the chain.
        checkpoint_name: The name of a checkpoint's directory, or None for the best checkpoint,
            whose step differs between seeds.
    """
    settings = run.read_settings()
    with translate_read_errors(run.settings_file):
        arguments = decode_arguments(settings)
        initial_model = Path(decode_settings(settings, run.settings_file)["initial_model"])
        seed = arguments["options"].pop("seed")
    del arguments["defaulted_options"]  # It tells seed 0 from the other seeds.
    arguments |= {"checkpoint": checkpoint_name, "is_trained": run.is_trained()}

    earlier = Lineage([], [])
    if parent := _find_parent_run(run, initial_model, arguments["model_identity"]):
        del arguments["model_identity"]
        is_best = Path(parent.line()["model"]).name == initial_model.name
        earlier = load_lineage(parent, None if is_best else initial_model.name)
    return Lineage([*earlier.seeds, seed], [*earlier.arguments, arguments])


def _find_parent_run(run: Run, initial_model: Path, identity: str) -> Run | None:
    """Look for the run of `initial_model` at its stored path, and then beside `run`."""
    stored_path = initial_model.parent.parent
    for parent in map(Run.find, (stored_path, run.path.parent / stored_path.name)):
        # A parent that is damaged, or has lost its checkpoints, must not stop `run` from decoding.
        with suppress(InputError):
            if parent and parent.line() and identify_model(str(initial_model), parent) == identity:
                return parent
    return None
