"""Score lines as tables, for a terminal, Markdown and LaTeX."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from sumtool.utils.logging import escape_control_characters

ScoreLine = dict[str, Any]
# Rows of cells. The first row is the header.
Grid = list[list[str]]

_SIGNIFICANCE_LEVEL = 0.05
_LATEX_ESCAPES = str.maketrans({character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "±": r"$\pm$",
})  # fmt: skip
# An underscore inside a word is not Markdown syntax.
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")


class Tables(NamedTuple):
    """Tables of text, independent of the output format.

    Attributes:
        grids: The tables, by title.
        caption: An explanation of the cells.
        signature: The settings that produced the values.
    """

    grids: dict[str, Grid]
    caption: str
    signature: str = ""


def is_reference_output(name: str) -> bool:
    """Return whether the output `name` describes the references. A `module:function` never does."""
    return name.startswith("reference_") and ":" not in name


def build_score_tables(lines: list[ScoreLine]) -> Tables:
    """Return a table for each split of `lines`, with a row per output and a column per system.

    The line of a run is omitted if a line over seeds includes it.
    """
    averaged = {(_get_title(line), label) for line in lines for label in line.get("seeds", ())}
    lines_by_title: dict[str, list[ScoreLine]] = {}
    for line in lines:
        if "seeds" in line or (_get_title(line), line["system"]) not in averaged:
            lines_by_title.setdefault(_get_title(line), []).append(line)
    caption = "± is half the 95% interval."
    if averaged:
        caption += " Intervals and tests cover seeds and records."
        caption += " sd is the standard deviation between seeds."
    if any("paired" in line for line in lines):
        caption += " In brackets: the paired difference from the first system."
    if any(map(_has_several_tests, lines_by_title.values())):
        caption += " Holm is p corrected for the number of tests in its row."
    grids = {title: _build_grid(split_lines) for title, split_lines in lines_by_title.items()}
    return Tables(grids, caption, escape_control_characters(lines[0]["signature"]))


def format_single_line(text: str) -> str:
    """Escape the control characters of `text` and collapse its whitespace."""
    return " ".join(escape_control_characters(text).split())


def format_p_value(p_value: float) -> str:
    """Format `p_value`, with an asterisk if it is below 0.05."""
    marker = "*" if p_value < _SIGNIFICANCE_LEVEL else ""
    return f"p{_format_probability(p_value)}{marker}"


def _format_probability(p_value: float) -> str:
    return "<0.001" if p_value < 0.001 else f"={p_value:.3f}"


def _get_title(line: ScoreLine) -> str:
    return (line["split"] or "all records") + (", seen in training" if line.get("seen") else "")


def _has_several_tests(lines: list[ScoreLine]) -> bool:
    return sum("paired" in line for line in lines) > 1


def _build_grid(lines: list[ScoreLine]) -> Grid:
    # The rows are the averaged outputs and the counts that are not 0 for every system.
    names = [
        name
        for name in dict.fromkeys(name for line in lines for name in line)
        if any(type(line.get(name)) in (int, float) for line in lines)
        and not is_reference_output(name)
        and any(name in line["intervals"] or line.get(name) for line in lines)
    ]
    header = ["", *(format_single_line(line["system"]) for line in lines)]
    shows_holm = _has_several_tests(lines)
    rows = [header]
    if any("seeds" in line for line in lines):
        rows.append(["seeds", *(str(len(line.get("seeds", [None]))) for line in lines)])
    rows += [[name, *(_format_cell(line, name, shows_holm) for line in lines)] for name in names]
    reference_cells = [_format_number(lines[0].get(f"reference_{row[0]}")) for row in rows[1:]]
    if not any(reference_cells):
        return rows
    return [[*row, cell] for row, cell in zip(rows, ["references", *reference_cells], strict=True)]


def _format_number(value: float | None) -> str:
    return "" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:.2f}"


def _format_cell(line: ScoreLine, name: str, shows_holm: bool) -> str:
    text, std = _format_number(line.get(name)), line.get("std", {}).get(name)
    std_text = "" if std is None else f" sd {std:.2f}"
    if not (paired := line.get("paired", {}).get(name)):
        return text + _format_margin(line["intervals"].get(name)) + std_text
    difference = f"{paired['difference']:+.2f}{_format_margin(paired['interval'])}"
    test = format_p_value(paired["p_holm"])
    if shows_holm:
        test = f"p{_format_probability(paired['p'])}, Holm {test}"
    return f"{text}{std_text} ({difference}, {test})"


def _format_margin(interval: list[float] | None) -> str:
    return f" ±{(interval[1] - interval[0]) / 2:.2f}" if interval else ""


def format_terminal(tables: Tables, width: int | None, styled: bool) -> str:
    """Render `tables` as aligned text.

    Args:
        tables: The content.
        width: The number of columns, or None to detect it.
        styled: Whether to emit ANSI styles.
    """
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    console = Console(width=width, force_terminal=styled, highlight=False)
    with console.capture() as capture:
        for title, (header, *rows) in tables.grids.items():
            table = Table(box=box.SIMPLE_HEAD, show_edge=False)
            table.add_column(Text(title), overflow="fold")
            for name in header[1:]:
                table.add_column(Text(name), justify="right", overflow="fold")
            for row in rows:
                table.add_row(*map(Text, row))
            console.print(table, "")
        footer = f"{tables.caption}\n{tables.signature}".strip()
        console.print(Text(footer, style="dim"), soft_wrap=True)
    return capture.get()


def format_markdown(tables: Tables) -> str:
    """Render `tables` as GitHub-flavored Markdown."""

    def escape_markdown(text: str) -> str:
        return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", text)

    blocks = []
    for title, grid in tables.grids.items():
        header, *rows = _escape_grid(grid, title, escape_markdown)
        alignment = ["---", *["---:"] * (len(header) - 1)]
        blocks.append("".join(f"| {' | '.join(row)} |\n" for row in (header, alignment, *rows)))
    footer = escape_markdown(f"{tables.caption} {tables.signature}".strip())
    return "\n".join([*blocks, f"{footer}\n"])


def format_latex(tables: Tables) -> str:
    """Render `tables` as LaTeX `tabular` environments, with the caption in a comment."""
    lines = []
    for title, grid in tables.grids.items():
        header, *rows = (
            " & ".join(row) + r" \\"
            for row in _escape_grid(grid, title, lambda text: text.translate(_LATEX_ESCAPES))
        )
        alignment = "l" + "r" * (len(grid[0]) - 1)
        lines += [rf"\begin{{tabular}}{{{alignment}}}", r"\hline", header, r"\hline"]
        lines += [*rows, r"\hline", r"\end{tabular}"]
    footer = format_single_line(f"{tables.caption} {tables.signature}")
    return "\n".join([*lines, f"% {footer}\n"])


def _escape_grid(grid: Grid, title: str, escape: Callable[[str], str]) -> Grid:
    """Return the escaped cells of `grid`, with `title` in its top left cell."""
    return [list(map(escape, row)) for row in ([title, *grid[0][1:]], *grid[1:])]
