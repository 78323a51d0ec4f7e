"""Exceptions that the CLI reports as one message, without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class SumtoolError(Exception):
    """An operation failed although its input was valid. The CLI exits with `exit_code`."""

    exit_code = 1


class InputError(SumtoolError):
    """The input or an option is invalid. The message names the value and what is allowed."""

    exit_code = 2


class KeywordError(InputError, TypeError):
    """A keyword argument is unknown or missing, which Python treats as a `TypeError`."""


class Interrupted(BaseException):
    """A signal stopped training after a checkpoint was saved.

    Like `KeyboardInterrupt`, it is not caught by `except Exception`.

    Args:
        message: What was saved, and how to resume.
        signal: The signal number. The exit code is 128 plus this number.
    """

    def __init__(self, message: str, signal: int = 2) -> None:
        super().__init__(message)
        self.exit_code = 128 + signal


def summarize_error(error: BaseException) -> str:
    """Return the first line of `error`, or its class name, for quoting in another message."""
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")


@contextmanager
def translate_read_errors(
    path: Path, *errors: type[Exception], hint: str = "Restore it."
) -> Iterator[None]:
    """Raise `InputError` if the block fails to parse a file that sumtool wrote.

    Args:
        path: The file that the block reads.
        *errors: The exception types to translate. Default: those raised by malformed JSON.
        hint: The recovery step that ends the message.
    """
    error_types = errors or (ValueError, TypeError, KeyError)
    try:
        yield
    except error_types as error:
        raise InputError(f"{path} is damaged ({summarize_error(error)}). {hint}") from None
