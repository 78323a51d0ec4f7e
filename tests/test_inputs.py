"""Which files and rows an input selects, and their splits."""

import shutil
import sys
from pathlib import Path

import pytest

from sumtool.data.inputs import Input
from sumtool.errors import InputError
from tests.cli import format_jsonl
from tests.data_files import read_records, write_file


def write_directory(names):
    """Write a file for each name, whose one record has the name as its source."""
    for name in names:
        write_file(f"data/{name}", format_jsonl([{"text": name}]))


def read_ids(source, content=None, **options):
    return [record["id"] for record in read_records(source, content, **options)]


def test_limit_split_and_shard_apply_to_a_directory():
    rows = [{"text": "a"}, {"text": "b"}]
    for name in ("train-0.jsonl", "train-1.jsonl", "val.jsonl", "test/x.jsonl"):
        write_file(f"data/{name}", format_jsonl(rows))
    write_file("data/README.md", "About")
    ids = read_ids("data", limit=3)
    assert ids == [
        "train-1",
        "train-2",
        "train-3",
        "validation-1",
        "validation-2",
        "test-1",
        "test-2",
    ]
    assert read_ids("data", split="dev") == ["validation-1", "validation-2"]
    assert [read_ids("data", limit=3, shard=f"{n}/2") for n in (0, 1)] == [ids[::2], ids[1::2]]


@pytest.mark.parametrize(
    "expected",
    [
        {"trainset.jsonl": "train", "eval.jsonl": "validation", "TestData.jsonl": "test"},
        {"training.jsonl": "train", "dev.jsonl": "validation", "eval.jsonl": "test"},
        {"news_train.jsonl": "train", "wire_held_out.jsonl": "test"},
        {"train_large.jsonl": "train", "test_small.jsonl": "test"},
        {
            "train_augmented.jsonl": "train",
            "val_clean.jsonl": "validation",
            "test_gold.jsonl": "test",
        },
        {"train_large/a.jsonl": "train", "test_small/a.jsonl": "test"},
        {"train/blood-test-results.jsonl": "train", "test/a.jsonl": "test"},
        {"staff_training/a.jsonl": None, "sales/a.jsonl": None},
        {"blood-test-results.jsonl": None, "contest.jsonl": None},
        {"test-00000-of-00001-a09b74b3ef9c3b56.jsonl": "test", "ca_test-00000.jsonl": "skipped"},
        {"us_train.jsonl": "train", "us_test.jsonl": "test", "ca_test.jsonl": "skipped"},
    ],
)
def test_member_names_give_splits_in_directories_and_archives(expected, capsys):
    write_directory(expected)
    for source in ("data", shutil.make_archive("bundle", "zip", "data")):
        splits = {record["source"]: record.get("split") for record in read_records(source)}
        log = capsys.readouterr().err
        assert splits | {name: "skipped" for name in expected if name in log} == expected


@pytest.mark.parametrize("name", ["contest.jsonl", "blind/a.jsonl"])
def test_unrecognized_file_beside_labelled_ones_is_rejected(name):
    write_directory(["train.jsonl", name])
    for source in ("data", shutil.make_archive("bundle", "tar", "data")):
        with pytest.raises(InputError, match=f"{name}, line 1: its split is unknown"):
            read_records(source)
    write_file(f"data/{name}", format_jsonl([{"text": "a", "Split": "test"}]))
    assert sorted(read_ids("data")) == ["test-1", "train-1"]


@pytest.mark.parametrize(
    ("name", "split"),
    [
        ("test-00001-of-00002", "test"),
        ("xsum_train_data", "train"),
        ("news.dev", "validation"),
        ("blood-test-results", None),
        ("driving_test", None),
        ("train-timetable", None),
        ("pubmed-validation", "validation"),
        ("staff_training", None),
    ],
)
def test_single_file_has_a_split_only_if_its_name_is_unambiguous(name, split):
    assert read_records(f"{name}.jsonl", '{"text": "a"}')[0].get("split") == split


def test_data_files_are_read_or_reported(capsys):
    write_directory(["state.json", "license.jsonl", "license.txt", ".hidden.jsonl"])
    write_file("elsewhere/a.jsonl", '{"text": "linked"}')
    Path("data/link").symlink_to("../elsewhere")
    Path("data/cycle").symlink_to(".")
    assert [r["source"] for r in read_records("data")] == ["license.jsonl", "linked", "state.json"]
    log = capsys.readouterr().err
    assert all(text in log for text in ("skipped 2 files", "license.txt", ".hidden.jsonl"))


def test_limit_applies_to_every_split_of_one_file():
    rows = format_jsonl({"text": "a", "split": split} for split in ("train", "train", "test"))
    assert read_ids("train_all.jsonl", rows, limit=1) == ["train-1", "test-1"]
    assert read_ids("train_all.jsonl", split="test") == ["test-1"]


def test_unlabelled_rows_do_not_hide_labelled_ones(capsys):
    rows = [{"text": "a", "split": split} for split in (None, None, None, "test")]
    assert read_ids("a.jsonl", format_jsonl(rows), limit=1) == ["1", "test-1"]
    assert read_ids(iter(rows), split="test", limit=1) == ["test-1"]
    assert "skipped 3 rows without a split" in capsys.readouterr().err
    assert read_ids(iter(rows), limit=1) == ["1"]
    assert "stopped reading at --limit 1" in capsys.readouterr().err


def test_invalid_row_past_the_limit_is_ignored():
    assert read_ids("a.jsonl", '{"text": "a"}\n' * 2 + "{", limit=1) == ["1"]


def test_run_directory_does_not_replace_stdin_a_corpus_or_rows(monkeypatch):
    for directory in ("stdin", "cnndm", "the input"):
        write_file(f"{directory}/settings.json", "{}")
        write_file(f"{directory}/data.sqlite", "")
    path = write_file("corpora/cnndm/a.jsonl", '{"text": "a"}')
    monkeypatch.setenv("SUMTOOL_DATA", "corpora")
    with path.open() as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        for source in ("-", "cnndm", [{"text": "a"}]):
            assert read_records(source) == [{"id": "1", "source": "a"}]
    assert Input("./cnndm").paths == [Path("cnndm").absolute()]


def test_paths_are_listed_without_reading_rows(monkeypatch):
    path = write_file("corpora/xsum/a.jsonl", "invalid")
    monkeypatch.setenv("SUMTOOL_DATA", "corpora")
    assert Input("xsum").paths == Input(path.parent).paths == [path.parent, path]
    assert Input([{"text": "a"}]).paths == []
    with path.open() as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        assert [other.samefile(path) for other in Input("-").paths] == [True]
        assert stdin.tell() == 0
