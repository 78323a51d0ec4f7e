"""Data sets on the Hugging Face Hub."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path

from sumtool.data.files import Rows
from sumtool.data.partitions import Partition, sort_by_split
from sumtool.data.split_names import infer_member_splits
from sumtool.errors import InputError, summarize_error
from sumtool.utils.hub import use_cache_if_offline
from sumtool.utils.logging import is_quiet, log_info


def list_hub_partitions(
    spec: str, streaming: bool, hint: str = "name the directory"
) -> list[Partition]:
    """Return a partition for each split of a data set.

    Args:
        spec: `owner/name` or `owner/name:config`.
        streaming: Whether to stream rows instead of downloading the data set.
        hint: What to do with a downloaded copy, for the error message.
    """
    import datasets

    name, _, config = spec.partition(":")
    paths = (Path(name),) if Path(name).is_dir() else ()
    try:
        with _silence_datasets(), nullcontext(True) if paths else use_cache_if_offline() as online:
            streaming = streaming and online and not datasets.config.HF_HUB_OFFLINE
            dataset = datasets.load_dataset(name, config or None, streaming=streaming)
    except (OSError, ValueError, RuntimeError, datasets.exceptions.DatasetsError) as error:
        raise InputError(
            f"cannot load the data set {spec} from huggingface.co ({summarize_error(error)}). "
            f"Check the name, or run `hf download {name} --repo-type dataset --local-dir DIR` "
            f"where there is a network, and {hint}."
        ) from None

    splits = infer_member_splits({key: [str(key)] for key in dataset}, name)
    # A split with an unknown name may be held-out data, and must not be trained on.
    if any(splits.values()) and (unknown := [key for key, split in splits.items() if not split]):
        log_info(f"{name}: skipped the splits {', '.join(unknown)}")
        splits = {key: split for key, split in splits.items() if split}

    def read_rows(key: str) -> Rows:
        for number, row in enumerate(dataset[key], 1):
            yield f"{spec}, {key} row {number}", row

    def count_rows(key: str) -> int | None:
        return None if streaming else len(dataset[key])

    return sort_by_split(
        [
            Partition(partial(read_rows, key), split, partial(count_rows, key), paths)
            for key, split in splits.items()
        ]
    )


@contextmanager
def _silence_datasets() -> Iterator[None]:
    """Disable the warnings of `datasets`, and its progress bars unless a terminal shows them."""
    import datasets

    with ExitStack() as stack:
        stack.callback(datasets.logging.set_verbosity, datasets.logging.get_verbosity())
        datasets.logging.set_verbosity_error()
        if (is_quiet() or not os.isatty(2)) and not datasets.are_progress_bars_disabled():
            stack.callback(datasets.enable_progress_bars)
            datasets.disable_progress_bars()
        yield
