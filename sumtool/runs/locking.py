"""Acquiring a run's output directory, so that no other run or file is overwritten."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLock, Timeout

from sumtool.errors import InputError
from sumtool.runs.directory import Run
from sumtool.utils.atomic import remove_path

_LOCK_FILE = ".lock"
_SOFT_LOCK_FILE = ".lock.soft"


@contextmanager
def lock_output_directory(output_directory: Path | str | None, method: str) -> Iterator[Run]:
    """Create and lock a run directory. A new directory is removed again if no run is stored in it.

    Args:
        output_directory: The value of --out, or None for a new directory under runs/.
        method: The command's name, which is the prefix of a generated directory name.
    """
    run = Run(Path(output_directory) if output_directory else _create_directory(method))
    is_new_directory = not output_directory or not run.path.exists()
    if run.path.exists() and not Run.find(run.path) and _has_unrelated_files(run):
        raise InputError(f"--out {output_directory} exists and is not a run. Pass a new directory.")
    run.path.mkdir(parents=True, exist_ok=True)
    lock = _acquire_lock(run.path)
    try:
        remove_path(run.pending_data_file)
        yield run
    finally:
        remove_path(run.pending_data_file)
        lock.release()
        if not Run.find(run.path):
            remove_path(run.path / _LOCK_FILE)
            if is_new_directory and not any(run.path.iterdir()):
                run.path.rmdir()


def _has_unrelated_files(run: Run) -> bool:
    """Whether the directory holds more than a trainer leaves when it is killed during setup."""
    if run.path.is_file():
        return True
    names = {path.name for path in run.path.iterdir() if ".partial." not in path.name}
    if lock_names := names & {_LOCK_FILE, _SOFT_LOCK_FILE}:
        names -= {*lock_names, run.pending_data_file.name, run.settings_file.name}
    return bool(names)


def _acquire_lock(directory: Path) -> BaseFileLock:
    lock: BaseFileLock = FileLock(directory / _LOCK_FILE)
    try:
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise
        except OSError:  # flock fails with ENOLCK or EOPNOTSUPP on some network file systems.
            lock = SoftFileLock(directory / _SOFT_LOCK_FILE)
            lock.acquire(blocking=False)
    except Timeout:
        hint = f" If it has ended, delete {lock.lock_file}." * isinstance(lock, SoftFileLock)
        raise InputError(
            f"another process is training in {directory}. Wait, or pass another --out.{hint}"
        ) from None
    return lock


def _create_directory(method: str) -> Path:
    name = f"{method}-{time.strftime('%Y%m%d-%H%M%S')}"
    Path("runs").mkdir(exist_ok=True)
    for number in count(1):
        path = Path("runs", name if number == 1 else f"{name}-{number}")
        with suppress(FileExistsError):
            path.mkdir()
            break
    return path
