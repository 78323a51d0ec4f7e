"""Finding a model's files, in a directory or on the Hub, without importing Transformers."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from http import HTTPStatus
from pathlib import Path
from typing import Any

import orjson

from sumtool.errors import InputError, summarize_error, translate_read_errors
from sumtool.utils.hub import download_optional_file, get_http_status, use_cache_if_offline

_ADAPTER_CONFIG_FILE = "adapter_config.json"


@contextmanager
def translate_load_errors(name: str) -> Iterator[None]:
    """Turn a library's failure to load the model `name` into an `InputError` with the cause."""
    is_local = Path(name).is_dir() or Path(name).is_absolute()
    with nullcontext(True) if is_local else use_cache_if_offline() as is_online:
        try:
            yield
        except (OSError, ValueError) as error:
            if Path(name).is_dir():
                message = f"cannot load the model in {name}: {summarize_error(error)}"
            elif is_local:
                message = f"cannot load the model '{name}': no such directory"
            else:
                message = _describe_hub_error(name, error, is_online)
            raise InputError(message) from None


def _describe_hub_error(name: str, error: Exception, is_online: bool) -> str:
    status = get_http_status(error)
    hint = (
        f"Check the name, or run `hf download {name} --local-dir DIRECTORY` on a machine with "
        "network access and pass that directory."
    )
    if not is_online:
        cause = "it is not a directory or in the cache, and huggingface.co cannot be reached"
    elif status is None:
        cause = f"it is not a directory, and its download failed ({summarize_error(error)})"
    else:
        cause = f"it is not a directory, and huggingface.co answered with HTTP status {status}"
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        hint = (
            "Check the name. For a gated or private model, request access on its page and log in "
            "with `hf auth login` or HF_TOKEN."
        )
    elif status and status >= HTTPStatus.TOO_MANY_REQUESTS:
        hint = "Try again later."
    return f"cannot load the model '{name}': {cause}. {hint}"


def find_model_file(name: str, filename: str) -> Path | None:
    """Return the path of `filename` in the model `name`, or None if the model has no such file."""
    if Path(name).is_dir():
        path = Path(name).resolve() / filename
        return path if path.is_file() else None
    with translate_load_errors(name):
        return download_optional_file(name, filename)


def read_model_json(name: str, filename: str) -> dict[str, Any]:
    """Return the JSON object in `filename` of the model `name`, or {} if there is no such file."""
    if not (path := find_model_file(name, filename)):
        return {}
    with translate_read_errors(path):
        return dict(orjson.loads(path.read_bytes()))


def get_adapter_base(name: str) -> str | None:
    """Return the base model's name if `name` is a PEFT adapter, and else None."""
    if find_model_file(name, "config.json"):
        return None
    return read_model_json(name, _ADAPTER_CONFIG_FILE).get("base_model_name_or_path")


def locate_model_config(name: str) -> Path:
    """Return the path of config.json for `name` or its base model. Raises if there is none."""
    name = get_adapter_base(name) or name
    if path := find_model_file(name, "config.json"):
        return path
    with translate_load_errors(name):
        raise FileNotFoundError("no config.json was found")


def compute_model_version(name: str) -> str:
    """Return a digest that changes whenever the model `name` does."""
    base = get_adapter_base(name)
    config_file = find_model_file(name, _ADAPTER_CONFIG_FILE) if base else None
    directory = (config_file or locate_model_config(name)).parent
    # A Hub model's directory is named after its commit.
    files = sorted(filter(Path.is_file, directory.iterdir())) if Path(name).is_dir() else []
    identity = [directory, base and compute_model_version(base)]
    identity += [f"{file.name} {file.stat().st_size} {file.stat().st_mtime_ns}" for file in files]
    return hashlib.blake2b(repr(identity).encode(), digest_size=12).hexdigest()
