"""Comparisons of systems: columns, a `system` column, seeds, and metrics that are functions."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest

import sumtool
from benchmarks.seeds import simulate_p_value
from sumtool.errors import InputError
from sumtool.evaluation.formatting import build_score_tables
from sumtool.evaluation.significance import adjust_p_values
from sumtool.inference.options import DecodeOptions
from sumtool.inference.provenance import build_provenance_fields
from tests.cli import run_cli
from tests.test_score import build_predictions, save_systems

ACCURACIES = {"base": 0.5, "good": 0.8, "equal": 0.5}


@pytest.fixture
def systems():
    return {
        name: build_predictions(accuracy, seed, count=80)
        for seed, (name, accuracy) in enumerate(ACCURACIES.items())
    }


def build_seed_rows(system, accuracy, seeds):
    return [
        row | {"system": system, "seed": seed}
        for seed in seeds
        for row in build_predictions(accuracy, f"{system}{seed}", count=80)
    ]


def get_group_lines(lines):
    return {line["system"]: line for line in lines if "seeds" in line}


def test_prediction_columns_score_like_separate_files(systems):
    with Path("wide.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["reference", "system", *reversed(systems)])
        for rows in zip(*reversed(systems.values()), strict=True):
            writer.writerow(
                [rows[0]["reference"], "You are kind.", *(r["prediction"] for r in rows)]
            )
    flags = [f"--field=prediction={name}" for name in systems]
    assert run_cli("score", "wide.csv", *flags).lines == sumtool.score(save_systems(**systems))
    page = sumtool.report(sumtool.load("wide.csv", field=[f"prediction={n}" for n in systems]))
    assert "<th>base</th><th>good</th><th>equal</th>" in page
    assert "Holm p" in page


def test_prediction_column_with_name_of_reference_alias_is_not_the_reference():
    row = {"source": "rain fell", "summary": "rain", "other": "sun"}
    records = sumtool.load([row], field=["prediction=summary", "prediction=other"])
    actual = [(each["system"], each["prediction"], each.references) for each in records]
    assert actual == [("summary", "rain", []), ("other", "sun", [])]
    with pytest.raises(InputError, match="--field system=x conflicts"):
        sumtool.load([row], field=["prediction=summary", "prediction=other", "system=x"])


@pytest.mark.parametrize("id_column", ["id", "row"])
def test_system_column_scores_like_separate_files(systems, id_column):
    rows = [row | {"system": name} for name, rows in systems.items() for row in rows]
    rows = [{id_column: row.pop("id"), **row} for row in [rows[0], *rows[:0:-1]]]
    expected = {line["system"]: line for line in sumtool.score(save_systems(**systems))}
    assert {line["system"]: line for line in sumtool.score(rows)} == expected


def test_baseline_records_may_follow_those_of_another_system(systems):
    rows = [row | {"system": name} for name in ("base", "good") for row in systems[name]]
    lines = sumtool.score([[rows[0], *rows[:0:-1]], systems["equal"]])
    assert [line.get("against") for line in lines] == [None, "base", "base"]


def test_system_with_other_examples_is_scored_without_a_test(systems):
    systems["equal"].pop()
    rows = [row | {"system": name} for name, rows in systems.items() for row in rows]
    result = run_cli("score", stdin=rows)
    assert ["paired" in line for line in result.lines] == [False, True, False]
    assert "no paired test of equal" in result.stderr


def test_holm_correction_covers_the_tests_of_one_output(systems):
    assert adjust_p_values([0.04, 0.01, 0.03, 0.6]) == [0.09, 0.04, 0.09, 0.6]
    _, good, equal = (x.get("paired", {}).get("rouge1") for x in sumtool.score([*systems.values()]))
    assert good["p_holm"] == pytest.approx(2 * good["p"])
    assert equal["p_holm"] == equal["p"]


def test_seed_column_adds_a_line_for_each_system(systems):
    rows = build_seed_rows("mle", 0.3, [1, 2, 3]) + build_seed_rows("irl", 0.9, [1.0, 2.0, 3.0])
    lines = sumtool.score(rows + [row | {"system": "lead"} for row in systems["base"]])
    mle, irl, lead = get_group_lines(lines).values()
    assert irl["seeds"] == {f"irl (seed {seed})": seed for seed in "123"}
    seed_means = [line["rouge1"] for line in lines if line["system"] in irl["seeds"]]
    assert irl["rouge1"] == pytest.approx(np.mean(seed_means))
    assert irl["std"]["rouge1"] == pytest.approx(np.std(seed_means, ddof=1))
    test = irl["paired"]["rouge1"]
    assert (irl["against"], irl["count"], lead["std"]["rouge1"]) == ("mle", 80, None)
    assert test["difference"] == pytest.approx(irl["rouge1"] - mle["rouge1"])
    assert test["interval"][0] > 0
    assert test["p"] < test["p_holm"] < 0.05
    assert build_score_tables(lines).grids["all records"][:2] == [
        ["", "mle", "irl", "lead"],
        ["seeds", "3", "3", "1"],
    ]
    assert "<th>seeds</th><td>3</td><td>3</td>" in sumtool.report(rows)


def test_files_without_system_column_are_grouped_by_path():
    files = {
        f"{name}-seed{seed}": [row | {"Seed": seed} for row in build_predictions(0.5, seed, 20)]
        for name, seed in [("t5", 5), ("t5", 6), ("bart", 7), ("bart", 8)]
    }
    assert list(get_group_lines(sumtool.score(save_systems(**files)))) == ["t5", "bart"]


def test_seed_column_that_describes_examples_is_ignored(systems):
    rows = systems["base"]
    assert sumtool.score([row | {"seed": row["id"] % 4} for row in rows]) == sumtool.score(rows)


def test_repeated_seed_is_not_averaged_and_incomplete_seed_is_refused():
    rows = build_seed_rows("mle", 0.5, [1, 2])
    assert not get_group_lines(sumtool.score([rows, rows[:80]]))
    with pytest.raises(InputError, match="every value of the 'seed' column"):
        sumtool.score(rows[:-1])


@pytest.mark.parametrize(
    ("seed_counts", "seed_stds"), [((2, 1), (2, 0)), ((3, 3), (0, 0)), ((5, 2), (1, 5))]
)
def test_comparison_over_seeds_holds_its_false_positive_rate(seed_counts, seed_stds):
    rng = np.random.default_rng(0)
    p_values = np.array([simulate_p_value(rng, seed_counts, seed_stds) for _ in range(300)])
    assert np.mean(p_values < 0.05) < 0.07
    assert simulate_p_value(rng, seed_counts, seed_stds, difference=200) < 0.05


def test_decode_marks_runs_that_differ_only_in_their_seeds(models, topics_file):
    limits = {"max_steps": 1, "validation_records": 1, "max_summary_tokens": 4}

    def build_fields(name, **options):
        return tuple(build_provenance_fields(f"moved/{name}", DecodeOptions(**options)).values())

    for seed, batch_size in enumerate([4, 4, 2]):
        options = limits | {"model": models["bart"], "seed": seed, "batch_size": batch_size}
        first = sumtool.pretrain(topics_file, out=f"runs/first-{seed}", **options)
        sumtool.pretrain(first, out=f"runs/next-{seed}", seed=1, **limits)
    shutil.move("runs", "moved")

    seeds, configs = zip(*(build_fields(f"next-{seed}") for seed in range(3)), strict=True)
    assert seeds == ("0+1", "1", "2+1")
    assert configs[0] == configs[1] != configs[2]
    assert build_fields("next-0", batch_size=3, seed=5)[1] == configs[0]
    assert build_fields("next-0", beams=2)[1] != configs[0]
    assert build_fields("next-0/checkpoints/step-1")[1] != configs[0]

    rows = [{"source": "rain fell", "reference": "rain", "seed": "kept"}]
    decoded = [list(sumtool.decode(rows, model=f"moved/first-{n}", beams=1)) for n in range(3)]
    assert decoded[0][0]["seed"] == "kept"
    groups = get_group_lines(sumtool.score(decoded))
    assert {name: line["seeds"] for name, line in groups.items()} == {
        "first": {"first-0": "0", "first-1": "1"},
        "first-2": {"first-2": "2"},
    }
    (extracted,) = sumtool.decode(decoded[0], extractive="lead-1")
    assert "sumtool_config" not in extracted


def test_function_is_a_metric_with_intervals_and_tests(systems):
    Path("reference_checks.py").write_text(
        "def countWords(records):\n    return [len(r['prediction'].split()) for r in records]\n"
    )
    name, paths = "reference_checks:countWords", save_systems(**systems)
    _, good, _ = run_cli("score", *paths, "--metrics", f"rouge,{name}").lines
    assert good[name] == pytest.approx(2 + good["rouge1"] / 100)
    assert good["paired"][name]["p"] == good["paired"]["rouge1"]["p"]
    assert f"function:{name},code=" in good["signature"]
    assert f"<th>{name}</th>" in sumtool.report(paths, metrics=name)


def test_callables_are_metrics():
    rows = [{"prediction": "rain"}]
    ones = sumtool.score_records(rows, metrics=lambda records: [1] * len(records))
    twos = sumtool.score_records(rows, metrics=[lambda records: [2] * len(records)])
    assert [next(each)["scores"]["callable:lambda"] for each in (ones, twos)] == [1, 2]
    with pytest.raises(InputError, match="the metric callable:lambda must return one finite"):
        sumtool.score(rows, metrics=lambda records: [])
    with pytest.raises(InputError, match="cannot load the metric missing:function"):
        sumtool.score(rows, metrics="missing:function")


def test_version_that_equals_a_seed_does_not_merge_systems():
    rows = build_seed_rows("llama-2", 0.3, [1, 2, 3]) + build_seed_rows("llama-3", 0.9, [1, 2, 3])
    groups = get_group_lines(sumtool.score(rows))
    assert {name: len(line["seeds"]) for name, line in groups.items()} == {
        "llama-2": 3,
        "llama-3": 3,
    }


def test_inputs_with_one_name_get_distinct_labels(systems):
    lines = sumtool.score([sumtool.load(systems["base"]), sumtool.load(systems["good"])])
    assert [line["system"] for line in lines] == ["the input (input 1)", "the input (input 2)"]


def test_ids_may_restart_in_each_split_but_splits_must_agree(systems):
    def add_split(name, split):
        return [row | {"split": split} for row in systems[name]]

    inputs = [add_split(name, "validation") + add_split(name, "test") for name in ("base", "good")]
    assert [line["count"] for line in sumtool.score(inputs) if "paired" in line] == [80, 80]
    with pytest.raises(InputError, match="is in another split"):
        sumtool.score([add_split("base", "test"), add_split("good", "train")])


def test_per_record_scores_keep_the_ratings_of_the_user():
    rows = [{"reference": "rain", "prediction": "rain", "scores": {"human": 4}}]
    (record,) = sumtool.score_records(sumtool.score_records(rows))
    assert (record["original_scores"], record["scores"]["rouge1"]) == ({"human": 4}, 100)
