"""Locating a spaCy pipeline, and downloading the default one on first use."""

from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from sumtool.errors import InputError, SumtoolError, summarize_error
from sumtool.utils.atomic import write_atomically
from sumtool.utils.cache import get_cache_directory
from sumtool.utils.logging import log_info

DEFAULT_PIPELINE = "en_core_web_sm"
_VERSION = "3.8.0"


def locate_pipeline(name: str) -> str:
    """Return the package name or directory that `spacy.load` needs for the pipeline `name`."""
    if Path(name).is_dir() or (name.isidentifier() and find_spec(name)):
        return name
    if name != DEFAULT_PIPELINE:
        raise InputError(
            f"the spaCy pipeline '{name}' is neither installed nor a directory. "
            f"Install it with `python -m spacy download {name}`."
        )
    import asyncio

    from filelock import FileLock

    package = get_cache_directory("spacy") / f"{name}-{_VERSION}"
    with FileLock(f"{package}.lock"):
        if not package.exists():
            log_info(f"Fetching spaCy's {name} from conda-forge, once, into {package}")
            # `asyncio.run` fails in a thread that has a running event loop, as in a notebook.
            with write_atomically(package) as temporary_path, ThreadPoolExecutor(1) as executor:
                executor.submit(asyncio.run, _download_pipeline(name, temporary_path)).result()
    return str(package / "site-packages" / name / package.name)


async def _download_pipeline(name: str, directory: Path) -> None:
    from rattler import Client, Gateway
    from rattler.package_streaming import download_and_extract

    try:
        gateway = Gateway(cache_dir=get_cache_directory("conda-index"))
        spec = f"spacy-model-{name} =={_VERSION}"
        packages = await gateway.query(["conda-forge"], ["noarch"], [spec], recursive=False)
        package = packages[0][-1]
        await download_and_extract(Client(), package.url, directory, package.sha256)
    except Exception as error:  # rattler's errors have no common base class.
        raise SumtoolError(
            f"cannot fetch spaCy's {name} ({summarize_error(error)}). Install it with "
            f"`python -m spacy download {name}`, or pass --spacy with the directory of a copy."
        ) from None


def load_pipeline(location: str, exclude: list[str]) -> Any:
    """Load the pipeline at `location`, without the components in `exclude`."""
    import spacy

    try:
        return spacy.load(location, exclude=exclude)
    except (OSError, ValueError, AttributeError) as error:
        raise InputError(f"{location} is not a spaCy pipeline: {summarize_error(error)}") from None
