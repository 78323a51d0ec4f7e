"""Blind comparisons. The ratings are synthetic."""

import csv
import json
from pathlib import Path

import openpyxl
import pytest
from scipy.stats import binomtest

import sumtool as api
from sumtool.errors import InputError
from sumtool.reporting.tally import compute_agreement, run_sign_test
from tests.cli import format_jsonl, run_cli


def build_predictions(system, text):
    return [
        {"id": n, "source": f"Café {n}.\nIt rained.", "topic": "rain"}
        | {"prediction": f"{text} {n}", "system": system}
        for n in range(30)
    ]


@pytest.fixture
def rows():
    Path("mle.jsonl").write_text(format_jsonl(build_predictions("mle", "Poor")))
    Path("irl.jsonl").write_text(format_jsonl(build_predictions("irl", "Good")[::-1]))
    flags = ["--sheet", "sheet.csv", "--key", "key.json", "--pairs", 10]
    assert run_cli("blind", "mle.jsonl", "irl.jsonl", *flags).lines == []
    return read_sheet("sheet.csv")


def read_sheet(name):
    with Path(name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write_sheet(name, rows, encoding="utf-8", **dialect):
    with Path(name).open("w", encoding=encoding, newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), **dialect)
        writer.writeheader()
        writer.writerows(rows)
    return name


def add_ratings(rows):
    """Prefers the second system for relevance, and sees no difference in fluency."""
    return [r | {"relevance": "AB"["Good" in r["summary B"]], "fluency": "tie"} for r in rows]


def test_sheet_is_blind_balanced_and_paired(rows):
    assert not {"mle", "irl"} & set(Path("sheet.csv").read_text("utf-8").replace('"', " ").split())
    assert sum("Good" in row["summary A"] for row in rows) == 5
    numbers = [int(row["summary A"].split()[1]) for row in rows]
    assert numbers != sorted(numbers)
    assert len(set(numbers)) == 10
    assert all(row["summary A"][4:] == row["summary B"][4:] for row in rows)


def test_tally_reads_any_dialect_encoding_and_row_order(rows):
    plain = write_sheet("plain.csv", add_ratings(rows))
    typed = [
        r | {"relevance": f" {r['relevance'].lower()}", "Notes": "é"} for r in add_ratings(rows)
    ]
    excel = write_sheet("excel.csv", typed[::-1], "cp1252", delimiter=";")
    relevance, fluency = run_cli("tally", plain, excel, "--key", "key.json").lines
    assert relevance.items() >= {"system": "irl", "against": "mle", "wins": 20, "losses": 0}.items()
    assert relevance["p"] == 2 / 2**10, "two raters of one pair are not two trials"
    assert (fluency["ties"], fluency["p"], fluency["agreement"]) == (20, 1, 100)
    assert "irl against mle" in run_cli("tally", plain, "--key=key.json", "--format=table").stdout


def test_blanks_and_missing_rows_count_as_unrated(rows):
    some = [rows[0], *add_ratings(rows[1:4])]
    (line, _) = api.tally([write_sheet("some.csv", some)], key="key.json")
    assert (line["wins"], line["unrated"], line["alpha"]) == (3, 7, None)


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        ({"fluency": "yes"}, "must be A, B or tie"),
        ({"item": "pair-1-000000"}, "is not in key.json"),
    ],
)
def test_invalid_rating_or_item_is_reported_with_its_line(rows, change, phrase):
    sheet = write_sheet("a.csv", [add_ratings(rows)[0] | change])
    run_cli("tally", sheet, "--key", "key.json").assert_error("a.csv, line 2", phrase)


def test_ratings_are_never_counted_twice_or_overwritten(rows):
    sheet = write_sheet("a.csv", add_ratings(rows))
    run_cli("tally", sheet, f"./{sheet}", "--key=key.json").assert_error("named twice")
    run_cli("tally", write_sheet("b.csv", add_ratings(rows) * 2), "--key=key.json").assert_error(
        "occurs twice"
    )
    run_cli("tally", "sheet.csv", "--key=key.json").assert_error("has no ratings")
    run_cli("blind", "mle.jsonl", "irl.jsonl", "--sheet", sheet, "--key=new").assert_error(
        "a.csv exists"
    )
    assert len(json.loads(Path("key.json").read_text())["items"]) == 10


def test_formula_prefixes_are_escaped():
    systems = [build_predictions("a", "=1+1"), build_predictions("b", " @SUM(1);-2")]
    api.blind(systems, sheet="sheet.csv", key="key.json", pairs=1)
    (row,) = read_sheet("sheet.csv")
    assert sorted(row[f"summary {side}"].split()[0] for side in "AB") == ["'=1+1", "'@SUM(1);'-2"]


@pytest.mark.parametrize(("wins", "losses"), [(25, 21), (3, 17), (5, 5), (900, 1100)])
def test_sign_test_equals_scipy_binomtest(wins, losses):
    assert run_sign_test(wins, losses) == pytest.approx(binomtest(wins, wins + losses).pvalue)


def test_krippendorff_alpha_equals_nltk():
    from nltk.metrics.agreement import AnnotationTask

    items = [[1, 1, 0], [0, 0], [-1, 1, 1], [-1, -1, -1], [0], [1, 0]]
    data = [(rater, n, vote) for n, votes in enumerate(items) for rater, vote in enumerate(votes)]
    assert compute_agreement(items)["alpha"] == pytest.approx(
        AnnotationTask(data).alpha(), abs=1e-6
    )


def test_copy_of_a_sheet_is_not_a_second_rater(rows):
    original = write_sheet("first.csv", add_ratings(rows))
    Path("copy.csv").write_bytes(Path(original).read_bytes())
    write_sheet("resaved.csv", add_ratings(rows)[::-1], "cp1252", delimiter=";")
    for copy in ("copy.csv", "resaved.csv"):
        with pytest.raises(InputError, match=f"first.csv and {copy} have the same content"):
            api.tally([original, copy], key="key.json")
    signed = write_sheet("signed.csv", [row | {"rater": "2"} for row in add_ratings(rows)])
    assert api.tally([original, signed], key="key.json")[0]["raters"] == 2


def test_blind_drops_records_that_only_the_second_system_was_trained_on():
    second = [row | {"seen": row["id"] > 0} for row in build_predictions("b", "<pad> Good")]
    api.blind([build_predictions("a", "Poor"), second], sheet="sheet.csv", key="key.json", pairs=1)
    (row,) = read_sheet("sheet.csv")
    assert {row["summary A"], row["summary B"]} == {"Poor 0", "Good 0"}


def test_tally_reads_an_excel_workbook(rows):
    workbook = openpyxl.Workbook()
    for cells in (rows[0], *(row.values() for row in add_ratings(rows))):
        workbook.active.append(list(cells))
    workbook.save("rater.xlsx")
    assert api.tally(["rater.xlsx"], key="key.json")[0]["wins"] == 10
