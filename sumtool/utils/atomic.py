"""Atomic, durable writes: a path has its old content or its new content, even after power loss."""

import glob
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from sumtool.utils.json_codec import encode_json_line


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, and rename it to `path` on success.

    If the block raises, the temporary path is removed and `path` is unchanged.
    """
    _remove_stale_temporary_paths(path)
    temporary_path = path.with_name(f".{os.getpid()}.partial.{path.name}")
    try:
        if path.is_file():  # preserve restrictive permissions
            temporary_path.touch(path.stat().st_mode & 0o777 | 0o600)
        yield temporary_path
        for written_path in (*temporary_path.rglob("*"), temporary_path):
            sync_to_disk(written_path)
        temporary_path.replace(path)
        sync_to_disk(path.parent)
    finally:
        remove_path(temporary_path)


def _remove_stale_temporary_paths(path: Path) -> None:
    """Remove the temporary paths for `path` that killed processes left behind."""
    for temporary_path in path.parent.glob(f".[0-9]*.partial.{glob.escape(path.name)}"):
        from psutil import pid_exists

        with suppress(ValueError, OverflowError, OSError):
            pid = int(temporary_path.name[1:].removesuffix(f".partial.{path.name}"))
            if pid == os.getpid() or not pid_exists(pid):
                remove_path(temporary_path)


def sync_to_disk(path: Path) -> None:
    """Call fsync on the file or directory at `path`."""
    if path.is_file():
        with path.open("r+b") as file:
            os.fsync(file)
        return
    with suppress(OSError):  # Windows and some network file systems cannot fsync a directory
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def remove_path(path: Path) -> None:
    """Remove the file, symbolic link or directory tree at `path`, if it exists."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    """Write `value` to `path` atomically, as one line of JSON."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(encode_json_line(value))
