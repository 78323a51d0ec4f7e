"""Aggregation of filled sheets: wins, ties and losses, a sign test and inter-rater agreement."""

from collections import Counter
from collections.abc import Iterator, Sequence
from math import comb
from os import PathLike
from pathlib import Path
from typing import Any

import orjson

from sumtool.data.files import File
from sumtool.data.readers.excel import read_workbook
from sumtool.data.tables import read_table
from sumtool.errors import InputError
from sumtool.evaluation.formatting import ScoreLine, Tables, format_p_value, format_single_line
from sumtool.records import normalize_field_name
from sumtool.reporting.options import TallyOptions
from sumtool.reporting.sheets import CRITERIA, KEY_FORMAT, TEXT_COLUMNS

_REQUIRED_COLUMNS = ("item", *CRITERIA)
# The vote for summary A that each accepted rating stands for.
_VOTES = {"a": 1, "summary_a": 1, "b": -1, "summary_b": -1, "tie": 0, "same": 0, "equal": 0}

# The location of a row for error messages, and its cells by normalized column name.
_Row = tuple[str, dict[str, str]]


def tally_sheets(sheets: Sequence[str | PathLike[str]], options: TallyOptions) -> list[ScoreLine]:
    """Return a line for each criterion. Wins are those of the second system, as in `score`.

    Args:
        sheets: The filled sheets, one for each rater.
        options: The key of the sheets, and their encoding.
    """
    (baseline, system), a_indices = _read_key(Path(options.key))
    if not sheets:
        raise InputError("tally needs at least one filled sheet")
    votes: dict[str, dict[str, list[int]]] = {criterion: {} for criterion in CRITERIA}
    for path, rows in _read_distinct_sheets(list(map(Path, sheets)), options.encoding):
        ratings = list(_parse_ratings(rows, a_indices, Path(options.key)))
        if not ratings:
            raise InputError(
                f"{path} has no ratings. Put A, B or tie under {' and '.join(CRITERIA)}."
            )
        for criterion, item, vote in ratings:
            votes[criterion].setdefault(item, []).append(vote if a_indices[item] else -vote)

    lines = []
    for criterion, votes_by_item in votes.items():
        item_votes = list(votes_by_item.values())
        counts = Counter(vote for ratings in item_votes for vote in ratings)
        margins = list(map(sum, item_votes))
        p_value = run_sign_test(
            sum(margin > 0 for margin in margins), sum(margin < 0 for margin in margins)
        )
        lines.append(
            {"criterion": criterion, "system": system, "against": baseline, "raters": len(sheets)}
            | {"wins": counts[1], "ties": counts[0], "losses": counts[-1]}
            | {"unrated": len(sheets) * len(a_indices) - counts.total(), "p": p_value}
            | compute_agreement(item_votes)
        )
    return lines


def run_sign_test(wins: int, losses: int) -> float:
    """Return the p-value of the exact two-sided sign test for `wins` and `losses`."""
    tail_count = sum(comb(wins + losses, count) for count in range(min(wins, losses) + 1))
    return min(1.0, 2 * tail_count / 2 ** (wins + losses))


def compute_agreement(item_votes: list[list[int]]) -> dict[str, float | None]:
    """Return the observed `agreement` as a percentage, and Krippendorff's nominal `alpha`.

    Args:
        item_votes: The votes of the raters for each item. Items with one vote are ignored.
    """
    item_counts = [Counter(votes) for votes in item_votes if len(votes) > 1]
    pooled_counts = sum(item_counts, Counter[int]())
    if not (vote_count := pooled_counts.total()):
        return {"agreement": None, "alpha": None}

    def count_coincidences(counts: Counter[int]) -> float:
        return sum(count * (count - 1) for count in counts.values()) / (counts.total() - 1)

    observed = sum(map(count_coincidences, item_counts)) / vote_count
    expected = count_coincidences(pooled_counts) / vote_count
    alpha = (observed - expected) / (1 - expected) if len(pooled_counts) > 1 else None
    return {"agreement": round(100 * observed, 6), "alpha": alpha and round(alpha, 6)}


def build_tally_tables(lines: list[ScoreLine]) -> Tables:
    """Return one table with a row for each of the `lines` of `tally_sheets`."""

    def format_row(line: ScoreLine) -> list[str]:
        return [
            line["criterion"],
            *(f"{line[name]:,}" for name in ("wins", "ties", "losses", "unrated")),
            format_p_value(line["p"]),
            "" if line["agreement"] is None else f"{line['agreement']:.0f}%",
            "" if line["alpha"] is None else f"{line['alpha']:.2f}",
        ]

    header = ["", "wins", "ties", "losses", "unrated", "sign test", "agreement", "alpha"]
    title = format_single_line(f"{lines[0]['system']} against {lines[0]['against']}")
    caption = "Counts are of ratings. The sign test counts each pair once, by majority vote."
    return Tables({title: [header, *map(format_row, lines)]}, caption)


def _read_key(path: Path) -> tuple[tuple[str, str], dict[str, int]]:
    """Return the two systems, and for each item the index of the system that wrote summary A."""
    try:
        key: Any = orjson.loads(path.read_text("utf-8-sig"))
        if key["format"] > KEY_FORMAT:
            raise InputError(f"{path} has format {key['format']}, which needs a newer sumtool.")
        first, second = key["systems"]
        return (first, second), {item: entry["A"] for item, entry in key["items"].items()}
    except (ValueError, TypeError, KeyError, AttributeError):
        raise InputError(f"--key {path} is not a key that `sumtool blind` wrote") from None


def _normalize_cell(column: str, cell: str) -> bytes:
    """Remove whitespace, and the non-ASCII characters of the texts that `blind` wrote."""
    is_text = column in map(normalize_field_name, TEXT_COLUMNS)
    return b"".join(cell.encode("ascii" if is_text else "utf-8", "ignore").split())


def _read_distinct_sheets(paths: list[Path], encoding: str) -> Iterator[tuple[Path, list[_Row]]]:
    """Yield each path with its rows, and refuse a sheet whose cells equal those of another.

    A copy is recognized after its rows were sorted, or after it was saved in another CSV dialect
    or encoding, which can change whitespace and non-ASCII characters.
    """
    paths_by_content: dict[frozenset[tuple[str, str, bytes]], Path] = {}
    for path in paths:
        rows = list(_read_rows(path, encoding))
        content = frozenset(
            (cells["item"], column, _normalize_cell(column, cell))
            for _, cells in rows
            for column, cell in cells.items()
            if cell
        )
        if (original := paths_by_content.setdefault(content, path)) is not path:
            raise InputError(
                f"one sheet is named twice: {original} and {path} have the same content. Name each "
                "rater's sheet once. If two raters did agree on every rating, add a column with "
                "the rater's name to one sheet."
            )
        yield path, rows


def _read_rows(path: Path, encoding: str) -> Iterator[_Row]:
    if (suffix := path.suffix.lower()) in (".xls", ".ods", ".numbers"):
        raise InputError(f"{path}: tally does not read {suffix} files. Save it as CSV or .xlsx.")
    read_file = read_workbook if suffix == ".xlsx" else read_table
    with path.open("rb") as stream:
        # The required columns are ASCII, so undecodable bytes elsewhere can be replaced.
        renames = tuple((name, name) for name in _REQUIRED_COLUMNS)
        file = File(str(path), stream, encoding, renames=renames, errors="replace")
        for location, row in read_file(file):
            cells = {normalize_field_name(name): cell for name, cell in row.items()}
            if missing := [name for name in _REQUIRED_COLUMNS if name not in cells]:
                raise InputError(f"{path}: there is no column '{missing[0]}'. Keep the header.")
            yield location, cells


def _parse_ratings(
    rows: list[_Row], key_items: dict[str, int], key_path: Path
) -> Iterator[tuple[str, str, int]]:
    """Yield the criterion, the item and the vote for summary A of each rating in `rows`."""
    rated_items: set[str] = set()
    for location, cells in rows:
        item = cells["item"].lower()
        if item in rated_items:
            raise InputError(f"{location}: {item} occurs twice. Give each rater a separate file.")
        if item not in key_items:
            raise InputError(
                f"{location}: the item {item[:40]!r} is not in {key_path}. "
                "Use the key that was written with this sheet, and do not edit the item column."
            )
        rated_items.add(item)
        for criterion in filter(cells.get, CRITERIA):
            if (vote := _VOTES.get(normalize_field_name(cells[criterion]))) is None:
                raise InputError(
                    f"{location}: {criterion} must be A, B or tie, not {cells[criterion][:40]!r}"
                )
            yield criterion, item, vote
