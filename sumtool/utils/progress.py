"""Progress bars on stderr."""

import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from datetime import timedelta
from operator import length_hint
from typing import TYPE_CHECKING, Self, TypeVar

from sumtool.utils.logging import escape_control_characters, is_quiet, log_info, stderr_handler

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.live import Live

T = TypeVar("T")

_TERMINAL_REFRESH_SECONDS = 1
_LOG_INTERVAL_SECONDS = 30
_BAR_WIDTH = 15


class ProgressBar:
    """Renders a bar if stderr is a terminal, and otherwise logs a line periodically.

    Args:
        label: The name of the operation, such as "decode".
        unit: The plural noun for what is counted, such as "records".
    """

    def __init__(self, label: str, unit: str) -> None:
        self._label, self._unit = label, unit
        self._start_time = self._refresh_time = time.monotonic()
        self._is_terminal = sys.stderr.isatty()
        self._display: Live | None = None
        self._exit_stack = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if stderr_handler.live_display is self._display:
            stderr_handler.live_display = None
        with suppress(OSError):
            self._exit_stack.close()

    def update(
        self,
        completed_count: int,
        fraction: float | None,
        detail: str = "",
        initial_fraction: float = 0,
        footer_lines: Sequence[str] = (),
    ) -> None:
        """Report progress, unless the previous report was too recent.

        Args:
            completed_count: The number of units completed since this bar was created.
            fraction: The completed fraction of the work, or None if the total is unknown.
            detail: Text to show after the rate.
            initial_fraction: The fraction that was complete when this bar was created.
            footer_lines: Lines to render under the bar, on a terminal only.
        """
        now = time.monotonic()
        interval = _TERMINAL_REFRESH_SECONDS if self._is_terminal else _LOG_INTERVAL_SECONDS
        if fraction is None and self._is_terminal and not self._display:
            interval *= 3  # a pipeline stage with a known total acquires the terminal first
        if is_quiet() or now - self._refresh_time < interval:
            return
        self._refresh_time, elapsed = now, now - self._start_time
        rate = completed_count / elapsed
        parts = [
            f"{completed_count:,} {self._unit}",
            f"{rate:,.{2 if rate < 10 else 0}f}/s",
            detail,
        ]
        if fraction is not None and initial_fraction < fraction <= 1:
            remaining_seconds = elapsed * (1 - fraction) / (fraction - initial_fraction)
            parts.append(f"{fraction:.0%}, {timedelta(seconds=round(remaining_seconds))} left")
        text = ", ".join(filter(None, parts))
        if not self._is_terminal:
            log_info(f"{self._label}: {text}")
        elif display := self._display or self._open_display():
            with suppress(OSError):
                display.update(_render_bar(self._label, fraction, text, footer_lines), refresh=True)

    def _open_display(self) -> "Live | None":
        if stderr_handler.live_display or not self._try_lock_terminal():
            return None
        from rich.console import Console
        from rich.live import Live

        stderr_handler.live_display = self._display = Live(
            console=Console(stderr=True),
            transient=True,
            auto_refresh=False,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        return self._exit_stack.enter_context(self._display)

    def _try_lock_terminal(self) -> bool:
        """Return whether this process may render: the stages of a pipeline share one terminal."""
        if sys.platform != "win32":
            import fcntl

            try:
                descriptor = os.open(os.ttyname(sys.stderr.fileno()), os.O_WRONLY | os.O_NOCTTY)
            except OSError:  # the device cannot be opened after `su` or in some containers
                return True
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                os.close(descriptor)
                return False
            self._exit_stack.callback(os.close, descriptor)
        return True


def _render_bar(
    label: str, fraction: float | None, text: str, footer_lines: Sequence[str]
) -> "RenderableType":
    from rich.console import Group
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    def render_line(content: str, style: str = "") -> Text:
        return Text(escape_control_characters(content), style, no_wrap=True, overflow="ellipsis")

    bar = ProgressBar(None if fraction is None else 1, fraction or 0, _BAR_WIDTH)
    grid = Table.grid(padding=(0, 1))
    grid.add_row(render_line(label, "bold"), bar, render_line(text))
    return Group(grid, *map(render_line, footer_lines))


def track_progress(
    items: Iterable[T],
    label: str,
    unit: str,
    length_source: object,
    count_units: Callable[[T], int] = lambda _: 1,
) -> Iterator[T]:
    """Yield `items` while reporting progress. Timing starts when the first item arrives.

    Args:
        items: The items to pass through.
        label: The name of the operation.
        unit: The plural noun for what is counted.
        length_source: An object whose `length_hint` is the total number of units, or 0 if unknown.
        count_units: Returns the number of units in an item.
    """
    with ExitStack() as stack:
        completed_count = 0
        for item in items:
            if not completed_count:
                progress = stack.enter_context(ProgressBar(label, unit))
                total = 0 if is_quiet() else length_hint(length_source)
            yield item
            completed_count += count_units(item)
            progress.update(completed_count, completed_count / total if total else None)
