"""Using the Hugging Face Hub without waiting for each file when it is unreachable."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from http import HTTPStatus
from pathlib import Path

from sumtool.errors import SumtoolError, summarize_error


@contextmanager
def use_cache_if_offline() -> Iterator[bool]:
    """Yield whether the Hub is reachable. If it is not, the Hub's clients read only their cache.

    Otherwise they would wait for a timeout, and retry, for every file that they look for.
    """
    from huggingface_hub import constants

    was_offline = constants.HF_HUB_OFFLINE
    constants.HF_HUB_OFFLINE = was_offline or not _is_reachable(constants.ENDPOINT)
    try:
        yield not constants.HF_HUB_OFFLINE
    finally:
        constants.HF_HUB_OFFLINE = was_offline


@cache
def download_optional_file(repo_id: str, filename: str) -> Path | None:
    """Return the cached path of `filename`, or None if the repository `repo_id` has no such file.

    Call it within `use_cache_if_offline`. Offline, a file that is not cached counts as absent.
    """
    from huggingface_hub import constants, errors, hf_hub_download

    try:
        return Path(hf_hub_download(repo_id, filename))
    except errors.EntryNotFoundError as error:
        # The client raises the same error for a 403 or a 503, when the file may well exist.
        if constants.HF_HUB_OFFLINE or get_http_status(error) == HTTPStatus.NOT_FOUND:
            return None
        raise


def get_http_status(error: BaseException | None) -> int | None:
    """Return the status of the HTTP response that caused `error`, if one did."""
    while error and not hasattr(error, "response"):
        error = error.__cause__
    return getattr(getattr(error, "response", None), "status_code", None)


@cache
def _is_reachable(endpoint: str) -> bool:
    from huggingface_hub import constants, get_session
    from huggingface_hub.utils import httpx

    timeout = constants.HF_HUB_ETAG_TIMEOUT
    try:
        get_session().head(endpoint, timeout=timeout, follow_redirects=False)
    except (httpx.NetworkError, httpx.TimeoutException, httpx.ProtocolError, httpx.ProxyError):
        return False
    except Exception as error:
        raise SumtoolError(
            f"a request to {endpoint} with HF_HUB_ETAG_TIMEOUT={timeout} failed: "
            f"{type(error).__name__}: {summarize_error(error)}"
        ) from None
    return True
