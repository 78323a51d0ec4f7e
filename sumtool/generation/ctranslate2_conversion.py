"""Converting a model to CTranslate2's format, once, into the user's cache."""

from pathlib import Path
from typing import Any

import ctranslate2
import orjson
from filelock import FileLock

from sumtool.errors import SumtoolError, summarize_error
from sumtool.models.families import CTRANSLATE2_FAMILIES
from sumtool.models.files import compute_model_version, locate_model_config
from sumtool.models.loading import load_seq2seq_model, load_tokenizer, silence_transformers
from sumtool.models.settings import ModelSettings, read_model_type
from sumtool.utils.atomic import remove_path, write_atomically, write_json
from sumtool.utils.cache import get_cache_directory
from sumtool.utils.logging import log_info
from sumtool.version import __version__

_MAX_CACHED_MODELS = 4


def convert_model(model: str) -> Path | None:
    """Return a directory with the converted weights, tokenizer and settings of `model`.

    Returns None if CTranslate2 cannot run it. A failure is reported once, and then remembered.
    """
    if read_model_type(model) not in CTRANSLATE2_FAMILIES:
        return None
    cache = get_cache_directory("ctranslate2")
    directory = cache / f"{compute_model_version(model)}-{ctranslate2.__version__}-{__version__}"
    failure_marker = cache / f"{directory.name}.failed"
    with FileLock(cache / ".lock"):
        if failure_marker.exists():
            return None
        if not directory.is_dir():
            try:
                with write_atomically(directory) as temporary_path:
                    _write_converted_model(model, temporary_path)
            except (ValueError, NotImplementedError, AttributeError, KeyError) as error:
                failure_marker.touch()
                log_info(
                    f"CTranslate2 cannot convert {model} ({summarize_error(error)}), so it runs in "
                    "PyTorch."
                )
                return None
            except OSError as error:
                raise SumtoolError(
                    f"cannot convert the model into {cache} ({summarize_error(error)}). Free disk "
                    "space, or set SUMTOOL_CACHE to another directory."
                ) from None
        directory.touch()
        by_last_use = sorted(filter(Path.is_dir, cache.iterdir()), key=lambda p: p.stat().st_mtime)
        for unused in by_last_use[:-_MAX_CACHED_MODELS]:
            remove_path(unused)
    return directory


def _write_converted_model(name: str, directory: Path) -> None:
    from ctranslate2.converters import TransformersConverter

    settings, tokenizer = ModelSettings.load(name), load_tokenizer(name)
    model = load_seq2seq_model(name)
    # The converter reads these keys, which only old checkpoints state.
    model.config.normalize_before = model.config.model_type != "bart"
    model.config.normalize_embedding = hasattr(model.get_encoder(), "layernorm_embedding")

    class Converter(TransformersConverter):
        def load_model(self, *_: Any, **__: Any) -> Any:
            return model

        def load_tokenizer(self, *_: Any, **__: Any) -> Any:
            return load_tokenizer(name)

    with silence_transformers():
        Converter(str(locate_model_config(name).parent)).convert(str(directory))
    # The converter guesses the start token from the family, and ignores the generation settings.
    config = orjson.loads((directory / "config.json").read_bytes())
    start_token = tokenizer.convert_ids_to_tokens(settings.decoder_start_ids[0])
    write_json(directory / "config.json", config | {"decoder_start_token": start_token})
    tokenizer.backend_tokenizer.save(str(directory / "tokenizer.json"))
    settings.save(directory)
