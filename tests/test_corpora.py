import csv
import io
import os
import tarfile
from pathlib import Path

import pyarrow
import pytest
from pyarrow import parquet

from sumtool.data.inputs import Input, InputOptions
from sumtool.errors import InputError
from tests.cli import run_cli
from tests.data_files import read_records, write_file

CARD = """---
configs:
- config_name: 3.0.0
  data_files:
  - {split: train, path: 3.0.0/train-*}
  - {split: test, path: 3.0.0/test-*}
---
"""
NITF = """<?xml version="1.0"?>
<!DOCTYPE nitf SYSTEM "nitf-3-3.dtd">
<nitf><body><body.head><abstract><p>{}</p></abstract></body.head><body.content>
<block class="lead_paragraph"><p>Rain fell.</p></block>
<block class="full_text"><p>Rain fell.</p><p>Roads &amp; rails shut.</p></block>
</body.content></body></nitf>"""


@pytest.fixture
def local_corpora(monkeypatch):
    monkeypatch.setenv("SUMTOOL_DATA", ".")


def write_hub_layout(directory, rows):
    Path(directory, "3.0.0").mkdir(parents=True)
    Path(directory, "README.md").write_text(CARD)
    for split in ("train", "test"):
        table = pyarrow.Table.from_pylist(
            [row | {"id": f"{split}{n}"} for n, row in enumerate(rows)]
        )
        parquet.write_table(table, Path(directory, "3.0.0", f"{split}-00000-of-00001.parquet"))


def write_csv(path, rows):
    Path(path).parent.mkdir(exist_ok=True)
    with Path(path).open("w", newline="") as file:
        csv.writer(file).writerows(rows)


def test_cnndm_is_the_same_from_the_hub_and_from_a_directory(monkeypatch):
    """`datasets` prefers a local directory at a data set's path to the Hub."""
    rows = [{"article": "Rain fell.", "highlights": "Rain fell .\nRoads shut ."}] * 3
    write_hub_layout("abisee/cnn_dailymail", rows)
    hub_records = list(Input("cnndm"))
    assert hub_records[-1] == {
        "source": "Rain fell.",
        "reference": "Rain fell.\nRoads shut.",
        "id": "test2",
        "split": "test",
    }
    streamed = Input("hf:abisee/cnn_dailymail:3.0.0", InputOptions(limit=1))
    assert [record["id"] for record in streamed] == ["train0", "test0"]

    write_hub_layout("cnndm", rows)
    monkeypatch.setenv("SUMTOOL_DATA", ".")
    assert list(Input("cnndm")) == hub_records


@pytest.mark.parametrize(
    ("name", "column"), [("xsum", "document"), ("billsum", "text"), ("samsum", "dialogue")]
)
def test_hub_corpus_columns_are_mapped(local_corpora, name, column):
    write_hub_layout(name, [{column: "Rain fell.", "summary": "Rain."}])
    assert next(iter(Input(name))) == {
        "source": "Rain fell.",
        "reference": "Rain.",
        "id": "train0",
        "split": "train",
    }


def test_offline_error_gives_the_download_command():
    result = run_cli("load", "xsum", env=os.environ | {"HF_HUB_OFFLINE": "1"})
    result.assert_error("hf download EdinburghNLP/xsum", "SUMTOOL_DATA")


@pytest.mark.parametrize(
    ("name", "files"), [("wikihow", "wikihowAll.csv"), ("nyt", "LDC2008T19"), ("newts", "CSV")]
)
def test_missing_local_corpus_error_gives_its_location(name, files):
    run_cli("load", name).assert_error(files, f"DIR/{name}", "SUMTOOL_DATA")


def test_wikihow_is_cleaned_and_split_by_title(local_corpora):
    text = "Use a big pot..\n\n, Wait until it bubbles, which takes a while on most stoves."
    write_csv(
        "wikihow/wikihowAll.csv",
        [
            ("headline", "title", "text"),
            ("Fill it.,\nHeat it.", "How to Boil (Tap) Water, Mom's Way", text),
            ("A headline as long as its text.", "How to Pad", "Short text."),
            ("", "How to Say Nothing", text),
        ],
    )
    Path("wikihow/all_val.txt").write_text("HowtoBoilTapWaterMomsWay\nHowtoPad\n")
    write_csv("wikihow/wikihowSep.csv", [("headline", "title", "text"), ("A.", "How to Pad", text)])
    result = run_cli("load", "wikihow")
    assert result.line["reference"] == "Fill it.\nHeat it."
    assert result.line["source"].startswith("Use a big pot.\n Wait")
    assert result.line["split"] == "validation"
    assert Path("wikihow/all_val.txt") in Input("wikihow").paths
    assert "dropped 2 rows: summary nearly as long as the text (1), no summary (1)" in result.stderr


def test_nyt_is_read_from_nested_archives(local_corpora, capsys):
    def build_archive(members):
        content = io.BytesIO()
        with tarfile.open(fileobj=content, mode="w:gz") as tar:
            for name, member in members.items():
                entry = tarfile.TarInfo(name)
                entry.size = len(member)
                tar.addfile(entry, io.BytesIO(member))
        return content.getvalue()

    abstracts = {
        "01/1.xml": "Rain falls; roads shut; mayor speaks; photos; map (M)",
        "01/2.xml": "Rain (S)",
    }
    month = build_archive({name: NITF.format(text).encode() for name, text in abstracts.items()})
    Path("nyt").mkdir()
    Path("nyt/corpus.tgz").write_bytes(
        build_archive({"build.xml": b"<project/>", "data/2001/01.tgz": month})
    )
    assert list(Input("nyt")) == [
        {
            "id": "1",
            "source": "Rain fell.\nRoads & rails shut.",
            "reference": "Rain falls\nroads shut\nmayor speaks",
        }
    ]
    log = capsys.readouterr().err
    assert "Skipped 1 file: nyt/corpus.tgz/build.xml" in log
    assert "dropped 1 row" in log


def test_xml_expands_no_entities():
    Path("a.xml").write_text('<!DOCTYPE nitf [<!ENTITY a "aaaa">]><nitf>&a;</nitf>')
    with pytest.raises(InputError, match="unusable XML"):
        list(Input("a.xml"))


def test_newts_row_gives_two_records_with_swapped_negatives(local_corpora):
    header = ("AssignmentId", "docId", "article", "phrases1", "phrases2", "summary1", "summary2")
    write_csv(
        "newts/NEWTS_test_600.csv", [header, ("A", "d", "Text.", "rain", "tax", "Wet.", "Dear.")]
    )
    fields = ("id", "doc_id", "topic", "reference", "negative", "split")
    assert [tuple(record[field] for field in fields) for record in Input("newts")] == [
        ("A-1", "d", "rain", "Wet.", "Dear.", "test"),
        ("A-2", "d", "tax", "Dear.", "Wet.", "test"),
    ]


def test_only_the_latest_version_of_a_local_copy_is_read(capsys):
    for version in ("1.0.0", "2.0.0", "3.0.0"):
        write_file(f"cnn_dailymail/{version}/test.jsonl", f'{{"article": "{version}"}}')
    assert [record["source"] for record in read_records("cnn_dailymail")] == ["3.0.0"]
    assert "skipped 2 older versions" in capsys.readouterr().err


def test_loading_from_the_hub_restores_the_settings_of_datasets():
    import datasets

    def get_settings():
        return datasets.logging.get_verbosity(), datasets.are_progress_bars_disabled()

    write_hub_layout("owner/name", [{"article": "Rain fell."}])
    settings = get_settings()
    assert len(read_records("hf:owner/name:3.0.0")) == 2
    assert get_settings() == settings
