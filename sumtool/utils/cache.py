"""The per-user cache for converted models and downloaded spaCy pipelines."""

import os
from pathlib import Path


def get_cache_directory(name: str) -> Path:
    """Return the subdirectory `name` of `$SUMTOOL_CACHE` or of the user cache, creating it."""
    from platformdirs import user_cache_path

    directory = Path(os.environ.get("SUMTOOL_CACHE") or user_cache_path("sumtool")) / name
    directory.mkdir(parents=True, exist_ok=True)
    return directory
