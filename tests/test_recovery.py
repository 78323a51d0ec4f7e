"""Stored formats, full disks, truncated files, closed pipes, and untrusted directories."""

import json
import os
import resource
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
import torch

import sumtool
from sumtool import InputError, Run
from sumtool.metrics.base import MetricOptions
from tests import tiny
from tests.cli import COMMAND, format_jsonl, run_cli
from tests.runs import (
    assert_identical_runs,
    count_log_lines,
    edit_json,
    format_flags,
    start_cli_until,
)

STORED_DIRECTORY = Path(__file__).with_name("stored")
RESUME_FLAGS = {
    "max_steps": 4,
    "checkpoint_every": 2,
    "learning_rate": 0.001,
    "precision": "float32",
}


@pytest.fixture
def stored_runs():
    """A finished run and a stopped one, as the first release of format 1 wrote them."""
    shutil.copytree(STORED_DIRECTORY / "format-1", ".", dirs_exist_ok=True)


def resume_run():
    return sumtool.irl("finished", out="stopped", **RESUME_FLAGS)


def limit_file_size(size):
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def test_format_1_run_keeps_the_last_layer_of_a_bertscore_model_that_it_did_not_know(stored_runs):
    path = Path("stopped/settings.json")
    path.write_text(path.read_text().replace("FacebookAI/roberta-large", "bert-base-chinese"))
    with pytest.raises(InputError, match="--bertscore-layer was -1"):
        sumtool.irl("finished", out="stopped", bertscore_model="bert-base-chinese", **RESUME_FLAGS)
    flags = {"bertscore_model": "bert-base-chinese", "bertscore_layer": -1}
    run = sumtool.irl("finished", out="stopped", **flags, **RESUME_FLAGS)
    assert run.read_settings()["metric_options"]["bertscore_layer"] == -1


def test_option_missing_from_a_stored_run_counts_as_its_default(stored_runs):
    with pytest.raises(InputError, match="--beams was not given"):
        sumtool.irl("finished", out="stopped", beams=4, **RESUME_FLAGS)


@pytest.mark.parametrize(("run_format", "version"), [(1, "0.1.0"), (2, "0.6.0")])
def test_stored_run_opens_and_resumes(run_format, version):
    shutil.copytree(STORED_DIRECTORY / f"format-{run_format}", ".", dirs_exist_ok=True)
    line = Run.find("finished").line()
    assert (line["steps"], line["model"]) == (
        20,
        str(Path("finished/checkpoints/step-20").resolve()),
    )
    assert [
        (r["id"], r["reference"]) for r in sorted(sumtool.load("finished"), key=lambda r: r["id"])
    ] == sorted((r["id"], r["reference"]) for r in tiny.build_topic_records(8))
    assert all(
        r["seen"] and r["prediction"]
        for r in sumtool.decode(sumtool.load("finished", split="train"))
    )
    assert "3, not finished" in sumtool.report(["finished", "stopped"])

    stored_log = list(Run.find("stopped").log())
    assert stored_log[0]["validation"]["loss"] == pytest.approx(line["validation"]["loss"])
    unchanged = sumtool.rl("finished", faithfulness="off", max_steps=1, precision="float32")
    assert next(unchanged.log())["validation"]["loss"] == pytest.approx(
        line["validation"]["loss"], rel=1e-4
    )

    resumed_log = list(resume_run().log())
    assert [entry["step"] for entry in resumed_log] == [0, 1, 2, 2, 3, 4, 4]
    assert resumed_log[:4] == stored_log[:4]
    assert Run("stopped").read_settings()["libraries"]["sumtool"] == version
    assert resumed_log[4]["weights"] == pytest.approx(stored_log[4]["weights"])


def test_full_disk_stops_training_and_preserves_the_last_checkpoint(pretrained_run):
    flags = {"max_steps": 40, "checkpoint_every": 2}
    expected = sumtool.pretrain(pretrained_run.line["path"], **flags).line()
    arguments = ["pretrain", pretrained_run.line["path"], "--out", "run", *format_flags(flags)]
    run_cli(*arguments, preexec_fn=limit_file_size(2000)).assert_error("cannot write in", code=1)

    process = start_cli_until(arguments, lambda: count_log_lines("run") > 6)
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (200_000, 200_000))
    assert "Earlier checkpoints are intact: free some disk space" in process.communicate()[1]
    assert process.returncode == 1
    assert not list(Path("run").rglob(".*partial*"))
    assert len(list(sumtool.decode("run"))) > 0
    assert_identical_runs(
        sumtool.pretrain(pretrained_run.line["path"], out="run", **flags).line(), expected
    )


def test_full_disk_preserves_an_existing_output_file():
    Path("out.jsonl").write_text("old")
    result = run_cli("load", tiny.NEWS, "-o", "out.jsonl", preexec_fn=limit_file_size(2000))
    result.assert_error("File too large", code=1)
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("out.jsonl", "old")]


@pytest.mark.parametrize(
    "name",
    [
        "settings.json",
        "data.sqlite",
        "checkpoints/state.json",
        "checkpoints/step-2.resume.safetensors",
        "checkpoints/step-2/model.safetensors",
        "checkpoints/step-2/config.json",
        "checkpoints/step-2/tokenizer.json",
    ],
)
def test_truncated_file_is_reported_and_no_checkpoint_is_lost(stored_runs, name):
    path = Path("stopped", name)
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2])
    with pytest.raises(InputError, match=r"stopped\b"):
        resume_run()
    path.write_bytes(content)
    assert resume_run().line()["steps"] == 4


def test_truncated_log_loses_only_the_truncated_lines(stored_runs):
    os.truncate("stopped/log.jsonl", 1200)
    assert [entry["step"] for entry in resume_run().log()] == [0, 3, 4, 4]


def test_run_of_a_newer_format_is_rejected(stored_runs):
    settings = json.loads(Path("finished/settings.json").read_text())
    Path("finished/settings.json").write_text(json.dumps(settings | {"format": 3}))
    run_cli("load", "finished").assert_error("format 3", "a newer sumtool")


def test_pruning_keeps_files_of_the_user(stored_runs):
    notes = Path("stopped/checkpoints/notes.txt")
    notes.touch()
    resume_run()
    assert notes.exists()


def test_closed_pipe_does_not_interrupt_training(stored_runs):
    process = subprocess.Popen(
        [*COMMAND, "irl", "finished", "--out", "stopped", *format_flags(RESUME_FLAGS)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    process.stdout.close()
    assert process.wait() == 0
    assert json.loads(Path("stopped/run.json").read_text())["steps"] == 4


def test_killed_decode_resumes_and_leaves_only_its_output(pretrained_run):
    records = [
        r | {"topic": f"{r['topic']} {n}"} for n in range(2) for r in tiny.build_topic_records()
    ]
    Path("in.jsonl").write_text(format_jsonl(records))
    arguments = [
        "decode",
        "--model",
        pretrained_run.line["path"],
        "--batch-size=1",
        "-o",
        "out.jsonl",
    ]

    def has_written():
        return any(path.stat().st_size for path in Path().glob(".*.partial.out.jsonl"))

    process = start_cli_until(arguments, has_written, stdin=format_jsonl(records))
    process.kill()
    process.communicate()
    assert not Path("out.jsonl").exists()

    shutil.copy(".out.jsonl.journal", "saved-journal")
    assert "already decoded (" in run_cli(*arguments, "in.jsonl").stderr
    expected = list(sumtool.decode(records, model=pretrained_run.line["path"], batch_size=1))
    assert list(sumtool.load("out.jsonl")) == expected
    assert {path.name for path in Path().iterdir()} == {"in.jsonl", "out.jsonl", "saved-journal"}
    shorter = {"model": pretrained_run.line["path"], "max_summary_tokens": 2}
    first_records = records[:16]  # The journal holds these, with another length limit.
    assert list(sumtool.decode(first_records, journal="saved-journal", **shorter)) == list(
        sumtool.decode(first_records, **shorter)
    )


class CodeOnUnpickle:
    def __reduce__(self):
        return os.mkdir, ("executed",)


def test_untrusted_model_runs_no_code(models):
    shutil.copytree(models["bart"], "pickled", ignore=shutil.ignore_patterns("*.safetensors"))
    torch.save({"weight": CodeOnUnpickle()}, "pickled/pytorch_model.bin")
    with pytest.raises(InputError, match="holds code"):
        list(sumtool.decode(tiny.load_articles()[:1], model="pickled"))

    shutil.copytree(models["bart"], "custom")
    Path("custom/untrusted.py").write_text("import os; os.mkdir('executed')")
    config = json.loads(Path("custom/config.json").read_text())
    config["auto_map"] = {
        "AutoModelForSeq2SeqLM": "untrusted.Model",
        "AutoConfig": "untrusted.Config",
    }
    config["attn_implementation"] = "./no-such-kernel"
    Path("custom/config.json").write_text(json.dumps(config))
    assert (
        len(list(sumtool.decode(tiny.load_articles()[:1], model="custom", max_summary_tokens=3)))
        == 1
    )
    assert not Path("executed").exists()


def test_untrusted_run_runs_no_code(stored_runs):
    Path("untrusted.py").write_text("import os; os.mkdir('executed')")
    settings = json.loads(Path("stopped/settings.json").read_text())
    settings["options"]["reward"] = ["untrusted:reward"]
    Path("stopped/settings.json").write_text(json.dumps(settings))
    assert "untrusted:reward" in sumtool.report("stopped")
    with pytest.raises(InputError, match="names a Python function"):
        resume_run()
    assert not Path("executed").exists()


def test_format_1_run_resumes_on_records_that_are_now_normalized_differently(stored_runs):
    # Format 1 stored a list in `highlights` as alternative references, and dropped a train
    # record whose source is held out.
    rows = []
    with closing(sqlite3.connect("stopped/data.sqlite")) as database, database:
        query = "SELECT position, text, fields FROM records JOIN sources ON source = digest"
        for position, source, fields in sorted(database.execute(query)):
            record = json.loads(fields)
            record["reference"] = [record["reference"], "It is new."]
            update = "UPDATE records SET fields = ? WHERE position = ?"
            database.execute(update, (json.dumps(record).encode(), position))
            rows.append({"highlights": record.pop("reference")} | record | {"source": source})
    rows.append(next(row for row in rows if row["split"] == "test") | {"split": "train"})
    stored_records = list(sumtool.load("stopped"))

    edits = ({"highlights": ["Other."]}, {"source": "Other."}, {"id": "other"}, {"topic": "other"})
    edited_inputs = [[rows[0] | edit, *rows[1:]] for edit in edits]
    for edited in (*edited_inputs, rows[:-2], [*rows, rows[0]]):
        with pytest.raises(InputError, match="another run: its records differ"):
            sumtool.irl(edited, model="finished", out="stopped", **RESUME_FLAGS)
    for _ in range(2):  # The first call rewrites settings.json in the current format.
        run = sumtool.irl(rows, model="finished", out="stopped", **RESUME_FLAGS)
        assert run.line()["steps"] == 4
    assert list(sumtool.load("stopped")) == stored_records


def test_unknown_stored_key_is_attributed_to_a_newer_version(stored_runs):
    edit_json("stopped/settings.json", lambda settings: settings["options"].update(new_option=1))
    with pytest.raises(InputError, match=r"newer sumtool .unknown key 'new_option'"):
        resume_run()


@pytest.mark.parametrize("run_format", [1, 2])
def test_run_resumes_with_its_own_metric_options_after_a_default_changes(run_format, monkeypatch):
    shutil.copytree(STORED_DIRECTORY / f"format-{run_format}", ".", dirs_exist_ok=True)
    with pytest.raises(InputError, match="--stem was True"):
        sumtool.irl("finished", out="stopped", stem=False, **RESUME_FLAGS)
    monkeypatch.setattr(MetricOptions.__dataclass_fields__["stem"], "default", False)
    run = sumtool.irl("finished", out="stopped", stem=False, **RESUME_FLAGS)
    assert run.line()["steps"] == 4
    assert run.read_settings()["metric_options"]["stem"] is True


def test_descendant_of_a_format_1_run_recognizes_variants_of_its_training_documents(stored_runs):
    record = next(iter(sumtool.load("finished", split="train")))
    variant = record | {"source": record["source"].replace(".", "!")}
    others = [r | {"source": f"Other {r['doc_id']}."} for r in tiny.build_topic_records(6)]
    run = sumtool.pretrain(others, model="finished", max_steps=1)
    assert all(r["seen"] for r in sumtool.decode([record, variant], model=run))
