"""Storing a run's records: splits, and the hashes of the training documents."""

import shutil
import sqlite3
import tempfile
import unicodedata
from contextlib import closing
from pathlib import Path, PureWindowsPath

import pytest
from hypothesis import given
from hypothesis import strategies as st

import sumtool
from sumtool.errors import InputError
from sumtool.records import SPLITS, Record
from sumtool.runs.schema import SEEN_FILE
from sumtool.runs.seen import SeenDocuments
from sumtool.runs.splits import write_store
from sumtool.runs.sqlite import format_database_uri, open_database
from sumtool.runs.store import RecordStore
from sumtool.text.hashing import hash_text
from tests import tiny


def split_sources(rows):
    """Store (source, split) or (source, split, doc_id) rows, and return each split's sources."""
    records = [
        Record({k: v for k, v in zip(("source", "split", "doc_id"), row, strict=False) if v})
        for row in rows
    ]
    with tempfile.TemporaryDirectory() as directory:
        write_store(Path(directory, "data"), records, ())
        store = RecordStore(Path(directory, "data"))
        return {
            split: [record["source"] for record in store.read_records(split)] for split in SPLITS
        }


def test_unlabelled_records_are_split_about_80_10_10_by_their_source_hash():
    splits = split_sources((f"Text, {n}.", None, f"doc-{n}") for n in range(3000))
    sizes = {split: len(sources) for split, sources in splits.items()}
    assert sizes == pytest.approx({"train": 2400, "validation": 300, "test": 300}, rel=0.15)
    assert {hash_text(source) % 10 for source in splits["test"]} == {0}
    assert {hash_text(source) % 10 for source in splits["validation"]} == {1}


@given(st.lists(st.integers(0, 30), min_size=3).filter(lambda numbers: len(set(numbers)) > 2))
def test_splits_are_nonempty_disjoint_and_complete(numbers):
    splits = split_sources((f"text {n}", None) for n in numbers)
    assert all(splits.values())
    assert sum(map(len, splits.values())) == len(numbers)
    assert sum(len(set(sources)) for sources in splits.values()) == len(set(numbers))


@given(st.randoms())
def test_records_connected_by_doc_id_or_fingerprint_share_a_split(random):
    rows = []
    for n in range(30):
        source = f"{n} isn't the café's price."
        variant = unicodedata.normalize("NFD", source.replace("'", "’").upper())
        rows += [(source, None, f"a{n}"), (f"{n} was revised.", None, f"a{n}")]
        rows += [(variant, None, f"b{n}"), (f"{n} was translated.", None, f"b{n}")]
    splits = split_sources(random.sample(rows, len(rows)))
    numbers = [{source.split()[0] for source in sources} for sources in splits.values()]
    assert sum(map(len, numbers)) == 30
    assert {s: set(x) for s, x in splits.items()} == {
        s: set(x) for s, x in split_sources(rows).items()
    }


def test_train_copy_of_a_held_out_document_is_dropped(capsys):
    rows = [("A b", "train"), ("c", "train"), ("d", "validation"), ("a  B", "test"), ("d", None)]
    rows += [("“A” — b!", "train"), ("draft", "train", "story"), ("final", "test", "story")]
    expected = {"train": ["c"], "validation": ["d", "d"], "test": ["a  B", "final"]}
    assert split_sources(rows) == expected
    assert "Dropped 3 records" in capsys.readouterr().err


def test_missing_validation_split_is_taken_from_train():
    splits = split_sources([(f"text {n}", "train") for n in range(20)] + [("x", "test")])
    assert [len(splits[split]) for split in SPLITS] == [18, 2, 1]


@pytest.mark.parametrize("rows", [[("a", None), ("b", None)], [(text, "test") for text in "abcd"]])
def test_too_few_documents_are_rejected(rows):
    with pytest.raises(InputError, match="training needs"):
        split_sources(rows)


def test_copied_checkpoint_and_its_descendants_remember_the_training_documents(pretrained_run):
    def decode_seen(model):
        return [r.get("seen", False) for r in sumtool.decode(records, model=model)]

    train, test = (
        next(iter(sumtool.load(pretrained_run.line["path"], split=s))) for s in ("train", "test")
    )
    records = [train, train | {"source": train["source"].replace(",", " ;")}, test]
    shutil.copytree(pretrained_run.line["model"], "copy")
    assert decode_seen("copy") == [True, True, False]
    assert train["source"][:20] not in Path("copy", SEEN_FILE).read_text()

    others = [r | {"source": f"Other {r['doc_id']}."} for r in tiny.build_topic_records(6)]
    child = sumtool.pretrain(others, model="copy", max_steps=1)
    shutil.copytree(child.line()["model"], "child-copy")
    assert decode_seen(child) == decode_seen("child-copy") == [True, True, False]


def test_hub_model_without_a_seen_file_has_no_seen_documents(require_hub_model):
    assert "Rain fell." not in SeenDocuments(require_hub_model("google-t5/t5-small"), None)


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (r"\\server\share\my run\data.sqlite", "file:////server/share/my%20run/data.sqlite"),
        (r"C:\runs\50%#1\data.sqlite", "file:///C:/runs/50%25%231/data.sqlite"),
    ],
)
def test_database_uri_of_a_windows_path_has_no_authority(path, expected):
    assert format_database_uri(PureWindowsPath(path)) == expected


def test_database_is_opened_without_file_locks():
    path = Path("a?b #1.sqlite")
    with closing(sqlite3.connect(path)) as lock_holder, closing(open_database(path)) as database:
        database.execute("CREATE TABLE numbers (value)")
        lock_holder.execute("BEGIN EXCLUSIVE")
        with database:
            database.execute("INSERT INTO numbers VALUES (1)")
        with closing(open_database(path, read_only=True)) as reader:
            assert reader.execute("SELECT * FROM numbers").fetchall() == [(1,)]


@pytest.mark.parametrize(
    "names", [("train.jsonl", "test_small.jsonl"), ("train/part-0.jsonl", "test/part-0.jsonl")]
)
def test_files_that_are_named_one_by_one_get_the_splits_of_a_directory(names):
    for name in (*names, "notes.jsonl"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(f'{{"source": "The text of {name}."}}\n')
    assert [record["split"] for record in sumtool.load(list(names))] == ["train", "test"]
    with pytest.raises(InputError, match="its split is unknown"):
        list(sumtool.load([*names, "notes.jsonl"]))
