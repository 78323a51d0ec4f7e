"""The documents that a model was trained on, stored as hashes and never as text."""

from pathlib import Path

from sumtool.errors import SumtoolError, summarize_error, translate_read_errors
from sumtool.runs.directory import Run, read_versioned_json
from sumtool.runs.schema import SEEN_FILE, decode_seen_hashes
from sumtool.runs.store import RecordStore
from sumtool.text.hashing import fingerprint_document, hash_text
from sumtool.utils.hub import download_optional_file, use_cache_if_offline


class SeenDocuments:
    """The training documents of a model and of its ancestors. Supports `source in documents`.

    Args:
        model: A model directory or a Hub id.
        run: The run that contains `model`, or None for a model outside a run.
    """

    def __init__(self, model: str, run: Run | None) -> None:
        self._hashes = RecordStore(run.data_file).load_seen_hashes() if run else _read_hashes(model)

    def __contains__(self, source: str) -> bool:
        return bool(self._hashes) and (
            hash_text(source) in self._hashes or fingerprint_document(source) in self._hashes
        )


def load_inherited_hashes(model: str, run: Run | None) -> set[int]:
    """Return the hashes that a new run inherits from `model`, which is inside `run` if not None."""
    if run is None:
        return _read_hashes(model)
    return RecordStore(run.data_file).load_migrated_seen_hashes()


def _read_hashes(model: str) -> set[int]:
    path = Path(model, SEEN_FILE) if Path(model).is_dir() else _download_seen_file(model)
    if path is None or not path.is_file():
        return set()
    with translate_read_errors(path):
        return decode_seen_hashes(read_versioned_json(path))


def _download_seen_file(repo_id: str) -> Path | None:
    try:
        with use_cache_if_offline():
            return download_optional_file(repo_id, SEEN_FILE)
    except (OSError, ValueError) as error:
        raise SumtoolError(
            f"cannot download {SEEN_FILE} of {repo_id}: {summarize_error(error)}"
        ) from None
