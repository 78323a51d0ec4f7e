from pathlib import Path
from random import Random

import numpy as np
import pytest

import sumtool
from sumtool.errors import InputError
from sumtool.evaluation import spool
from tests.cli import format_jsonl, run_cli

CORRECT, INCORRECT = "rain fell", "taxes rose"


def build_predictions(accuracy, seed=0, count=300):
    random = Random(seed)
    return [
        {
            "id": n,
            "reference": f"{CORRECT} {n}",
            "prediction": f"{CORRECT} {n}" if random.random() < accuracy else INCORRECT,
        }
        for n in range(count)
    ]


def save_systems(**systems):
    for name, rows in systems.items():
        Path(f"{name}.jsonl").write_text(format_jsonl(rows))
    return [f"{name}.jsonl" for name in systems]


def get_interval_width(line):
    low, high = line["intervals"]["rouge1"]
    return high - low


def test_mean_is_exact_and_only_interval_depends_on_seed():
    rows = build_predictions(0.5)
    line = run_cli("score", stdin=rows).line
    assert line["rouge1"] == pytest.approx(
        100 * np.mean([r["prediction"] != INCORRECT for r in rows])
    )
    assert get_interval_width(line) == pytest.approx(2 * 1.96 * 50 / 300**0.5, rel=0.15)
    assert run_cli("score", stdin=rows[::-1]).line == line
    reseeded = run_cli("score", "--seed", 1, stdin=rows).line
    assert reseeded["rouge1"] == line["rouge1"]
    assert reseeded["intervals"] != line["intervals"]


def test_records_of_one_document_are_resampled_together():
    rows = [row | {"doc_id": row["id"]} for row in build_predictions(0.5)]
    copies = [
        row | {"id": f"{row['id']}-{n}", "reference": row["reference"] + " " * n}
        for row in rows
        for n in range(9)
    ]
    assert get_interval_width(run_cli("score", stdin=copies).line) == pytest.approx(
        get_interval_width(run_cli("score", stdin=rows).line)
    )


def test_empty_prediction_scores_zero_and_is_counted():
    common_fields = {
        "source": "Rain fell in Lyon.",
        "reference": "Rain in Lyon.",
        "topic": "rain",
        "negative": "Tax.",
    }
    rows = [common_fields | {"prediction": "Rain in Lyon."}, common_fields | {"prediction": ""}]
    line = run_cli("score", stdin=rows).line
    assert (line["count"], line["empty"]) == (2, 1)
    assert {
        line[name] for name in ("rougeL", "coverage", "support", "topic_mention", "topic_focus")
    } == {50}


def test_one_line_per_system_and_split_with_default_metrics():
    rows = [
        row | {"system": name, "split": split}
        for name in "ab"
        for split in ("dev", "test")
        for row in build_predictions(1, count=2)
    ]
    lines = run_cli("score", stdin=rows).lines
    assert [(x["system"], x["split"]) for x in lines] == [
        (n, s) for n in "ab" for s in ("validation", "test")
    ]
    assert all("novelty" not in line and line["signature"] for line in lines)


def test_inputs_are_matched_by_id_and_tested_against_the_first():
    files = save_systems(
        base=build_predictions(0.5),
        same=build_predictions(0.5)[::-1],
        reseeded=build_predictions(0.5, seed=1),
        better=build_predictions(0.6),
    )
    base, same, reseeded, better = run_cli("score", *files).lines
    assert "paired" not in base
    assert same["paired"]["rouge1"] == {"difference": 0, "interval": [0, 0], "p": 1, "p_holm": 1}
    assert reseeded["paired"]["rouge1"]["p"] > 0.05
    paired = better["paired"]["rouge1"]
    assert (better["against"], paired["difference"]) == (
        "base",
        pytest.approx(better["rouge1"] - base["rouge1"], abs=1e-5),
    )
    assert paired["p"] < 0.001
    assert (
        0
        < paired["interval"][0]
        < paired["difference"]
        < paired["interval"][1]
        < paired["interval"][0] + get_interval_width(base)
    )


def test_p_value_approximates_exact_permutation_test():
    _, line = run_cli(
        "score", *save_systems(a=build_predictions(0, count=4), b=build_predictions(1, count=4))
    ).lines
    assert line["paired"]["rouge1"]["p"] == pytest.approx(2 / 2**4, abs=0.01)


@pytest.mark.parametrize(
    ("rows", "phrase"),
    [
        (build_predictions(1, count=2), "b.jsonl lacks 1 id of a.jsonl, such as '2'"),
        (build_predictions(1, count=4), "b.jsonl, line 4: the id '3' is not in a.jsonl"),
        (build_predictions(1, count=3) * 2, "the id '0' occurs twice"),
        (
            [row | {"reference": "other"} for row in build_predictions(1, count=3)],
            "has another reference",
        ),
    ],
)
def test_unmatched_ids_are_refused(rows, phrase):
    run_cli("score", *save_systems(a=build_predictions(1, count=3), b=rows)).assert_error(phrase)


def test_plain_text_files():
    Path("out.txt").write_bytes(b"\xef\xbb\xbfrain fell\r\n\r\nroads shut\r\n\r\n")
    Path("one.txt").write_text("rain fell\nwind blew\ntaxes rose\n")
    Path("two.txt").write_text("it poured\nit blew\nroads shut")
    line = run_cli("score", "out.txt", "--references", "one.txt", "--references", "two.txt").line
    assert (line["system"], line["count"], line["empty"]) == ("out", 3, 1)
    assert line["rouge1"] == pytest.approx(200 / 3)
    Path("one.txt").write_text("rain fell\nwind blew\n")
    run_cli("score", "out.txt", "--references", "one.txt").assert_error(
        "line 3", "one.txt has ended"
    )


@pytest.mark.parametrize(
    ("output_format", "name"),
    [
        ("table", "[bold]a_b|50%\\x1b<i>"),
        ("markdown", r"\[bold\]a_b\|50%\\x1b\<i\>"),
        ("latex", r"{[}bold]a\_b\textbar{}50\%\textbackslash{}x1b\textless{}i\textgreater{}"),
    ],
)
def test_tables_escape_system_names(output_format, name):
    renamed_rows = [row | {"system": "[bold]a_b|50%\x1b<i>"} for row in build_predictions(1)]
    text = run_cli(
        "score", *save_systems(a=build_predictions(0), b=renamed_rows), "--format", output_format
    ).stdout
    assert name in text
    assert "100.00 (+100.00" in text
    assert "rouge:tok=ascii" in text


def test_missing_fields_are_refused():
    run_cli("score", stdin=[{"reference": "a"}]).assert_error(
        "line 1", "'prediction'", "sumtool decode"
    )
    run_cli("score", stdin=[{"prediction": "a"}]).assert_error("no 'reference' or 'source'")
    run_cli("score", stdin=[*build_predictions(1, count=2), {"prediction": "a"}]).assert_error(
        "line 3", "'reference'"
    )
    run_cli("score", "--metrics", "overlap", stdin=build_predictions(1)).assert_error(
        "overlap needs a 'source'"
    )


@pytest.fixture(params=[0, 10**9], ids=["on disk", "in memory"])
def spool_size(request, monkeypatch):
    monkeypatch.setattr(spool, "_MAX_IN_MEMORY_SIZE", request.param)


def test_duplicate_id_in_one_input_is_refused(spool_size):
    rows = build_predictions(1, count=1500)
    with pytest.raises(InputError, match=r"1501: the id '7' occurs twice.*--field id=NAME"):
        sumtool.score([*rows, rows[7] | {"prediction": "another sample"}])
    renamed_rows = [{"doc_id": row.pop("id")} | row for row in rows[:2]]
    assert sumtool.score(renamed_rows * 2)[0]["count"] == 4


@pytest.mark.parametrize("field", ["source", "topic"])
def test_paired_test_over_different_examples_is_refused(field):
    row = {"id": "x", "source": "Ice melted.", "topic": "ice", "prediction": "Ice."}
    with pytest.raises(InputError, match=f"the id 'x' has another {field}"):
        sumtool.score([[row], [row | {field: "Oil spilled."}]])
    assert "paired" in sumtool.score([[row], [row | {"source": "ice melted ."}]])[1]


@pytest.mark.parametrize(
    "template",
    ["You are a careful editor.", "Summarize.\nBe brief", "请总结这篇文章。", "style {} please"],
)
def test_prompts_in_system_column_are_refused_before_input_ends(template):
    rows = (
        {"system": template.format(index), "reference": "a", "prediction": "a"}
        for index in range(10**9)
    )
    with pytest.raises(InputError, match=r"column 'system'.*--field system=NAME"):
        sumtool.score(rows)


@pytest.mark.parametrize("name", ["Pointer generator of See et al.", "runs/my best run/step-2.5"])
def test_descriptive_system_names_are_accepted(name):
    assert (
        sumtool.score([{"system": name, "reference": "a", "prediction": "a"}])[0]["system"] == name
    )


ENGLISH_ROW = {"reference": "The doors were opening.", "prediction": "The door opened."}


@pytest.mark.parametrize(
    ("other_row", "tokenizer"),
    [
        ({"reference": "Die Tür öffnet früh.", "prediction": "Die Tor öffnet spät."}, "unicode"),
        ({"reference": "Дверь открыта.", "prediction": "Дверь закрыта."}, "ascii"),
        (ENGLISH_ROW | {"topic": "door"}, "ascii"),
        (ENGLISH_ROW | {"negative": "Taxes rose."}, "ascii"),
    ],
)
def test_record_order_changes_nothing(spool_size, other_row, tokenizer):
    rows = [
        row | {"id": index} for index, row in enumerate([ENGLISH_ROW] * 1100 + [other_row] * 900)
    ]
    (forward,), (backward,) = sumtool.score(iter(rows)), sumtool.score(reversed(rows))
    assert list(forward.items()) == list(backward.items())
    assert f"tok={tokenizer}" in forward["signature"]
    assert ("topic:" in forward["signature"]) == (len(other_row) > 2)


@pytest.mark.parametrize("step", [1, -1])
def test_source_in_only_some_records_is_refused_in_any_order(step):
    rows = [*[ENGLISH_ROW] * 1100, ENGLISH_ROW | {"source": "A door."}][::step]
    with pytest.raises(InputError, match=r"overlap needs a 'source'.*--metrics"):
        sumtool.score(rows)


def test_extension_of_the_output_selects_the_table_format():
    assert not run_cli("score", "-o", "scores.tex", stdin=build_predictions(1, count=3)).lines
    assert "\\begin{tabular}" in Path("scores.tex").read_text()
