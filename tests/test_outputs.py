"""Output files: their formats, and the protection of inputs from being overwritten."""

import csv
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from xopen import xopen

import sumtool
from tests.cli import COMMAND, format_jsonl, run_cli

ROWS = [
    {
        "id": str(index),
        "source": f"The ferry left at {index}. Fog delayed it.",
        "reference": "Fog delayed the ferry.",
        "prediction": f"The ferry left at {index}.",
    }
    for index in range(4)
]
STORED_RUN = Path(__file__).parent / "stored/format-1/finished"
COMPRESSION_MAGIC = {"gz": b"\x1f\x8b", "bz2": b"BZh", "xz": b"\xfd7zXZ", "zst": b"\x28\xb5\x2f"}


def read_all_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def input_files(isolate_working_directory):
    Path("data/nested").mkdir(parents=True)
    for name in ("a.jsonl", "b.jsonl", "external.jsonl", "data/nested/test.jsonl"):
        Path(name).write_text(format_jsonl(ROWS))
    for name in ("predictions.txt", "references.txt", "sources.txt", "data/README.md"):
        Path(name).write_text("Fog delayed the ferry.\n")
    shutil.copytree(STORED_RUN, "run")
    shutil.copytree(STORED_RUN / "checkpoints/step-20", "model")
    Path("symlink.jsonl").symlink_to("a.jsonl")
    Path("symlink.html").symlink_to("a.jsonl")
    Path("data-symlink").symlink_to("data")
    Path("data/train.jsonl").symlink_to("../external.jsonl")
    os.link("a.jsonl", "hardlink.jsonl")
    os.link("data/nested/test.jsonl", "data-hardlink.jsonl")
    os.link("run/data.sqlite", "run-hardlink.sqlite")


@pytest.fixture
def tally_arguments():
    sumtool.blind(["a.jsonl", "b.jsonl"], sheet="blank.csv", key="key.json", pairs=2)
    with Path("blank.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = [row | {"relevance": "A", "fluency": "tie"} for row in csv.DictReader(file)]
    with Path("sheet.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return ["tally", "sheet.csv", "--key", "key.json"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("load a.jsonl -o a.jsonl", "is also an input"),
        ("load a.jsonl -o symlink.jsonl", "is also an input"),
        ("load symlink.jsonl -o data/../a.jsonl", "is also an input"),
        ("make-topics a.jsonl -o hardlink.jsonl", "is also an input"),
        ("score b.jsonl a.jsonl -o hardlink.jsonl", "is also an input"),
        ("report b.jsonl a.jsonl -o symlink.html", "is also an input"),
        ("score predictions.txt --references references.txt -o references.txt", "also an input"),
        ("score predictions.txt --references references.txt -o predictions.txt", "also an input"),
        ("score predictions.txt --sources sources.txt -o sources.txt", "is also an input"),
        ("decode a.jsonl --model model --journal hardlink.jsonl", "is also an input"),
        ("blind a.jsonl b.jsonl --sheet a.jsonl --key key.json", "is also an input"),
        ("blind a.jsonl b.jsonl --sheet sheet.csv --key symlink.jsonl", "is also an input"),
        ("pretrain a.jsonl --model model --out a.jsonl", "is also an input"),
        ("load data -o data/nested/test.jsonl", "input"),
        ("load data -o data-symlink/nested/test.jsonl", "input"),
        ("load data -o data-hardlink.jsonl", "input"),
        ("load data -o external.jsonl", "input"),
        ("load data -o data/README.md", "input directory data"),
        ("decode a.jsonl --model model -o model/config.json", "input directory model"),
        ("decode a.jsonl --model model --journal model/config.json", "input directory model"),
        ("score a.jsonl --bertscore-model model -o model/config.json", "input directory model"),
        ("decode run -o run/data.sqlite", "run"),
        ("load run/run.json -o run/log.jsonl", "run"),
        ("decode a.jsonl --model run -o run/checkpoints/step-20/sumtool.json", "run"),
        ("load run -o run/checkpoints/new.jsonl", "reserved by the run"),
        ("decode a.jsonl --model model -o new.jsonl --journal ./new.jsonl", "must be two files"),
        ("blind a.jsonl b.jsonl --sheet new.csv --key new.csv", "must be two files"),
    ],
)
def test_output_that_would_overwrite_an_input_is_rejected(arguments, message):
    files = read_all_files()
    run_cli(*arguments.split()).assert_error(message)
    assert read_all_files() == files


@pytest.mark.parametrize("flags", ["-o run/settings.json", "--journal run-hardlink.sqlite"])
def test_run_named_on_stdin_is_protected(flags):
    files = read_all_files()
    run_line = sumtool.Run("run").line()
    run_cli("decode", *flags.split(), stdin=[run_line]).assert_error("is an existing file in")
    assert read_all_files() == files


def test_redirected_input_and_output_are_compared():
    with Path("a.jsonl").open() as stdin:
        process = subprocess.run(
            [*COMMAND, "load", "-o", "hardlink.jsonl"], stdin=stdin, capture_output=True
        )
    assert (process.returncode, b"also an input (stdin)" in process.stderr) == (2, True)
    with Path("a.jsonl").open("a") as stdout:
        process = subprocess.run([*COMMAND, "load", "a.jsonl"], stdout=stdout, timeout=60)
    assert process.returncode == 2
    assert Path("a.jsonl").read_text() == format_jsonl(ROWS)


@pytest.mark.parametrize("name", ["sheet.csv", "key.json"])
def test_tally_does_not_overwrite_its_inputs(name, tally_arguments):
    files = read_all_files()
    run_cli(*tally_arguments, "-o", name).assert_error("is also an input")
    assert read_all_files() == files


def test_api_functions_do_not_overwrite_inputs():
    with pytest.raises(sumtool.InputError, match=r"--journal a\.jsonl is also an input"):
        sumtool.decode("a.jsonl", model="model", journal="a.jsonl")
    Path("plots").mkdir()
    os.link("a.jsonl", "plots/loss.svg")
    with pytest.raises(sumtool.InputError, match=r"--plots .* is also an input"):
        sumtool.report(["run", "a.jsonl"], plots="plots")


@pytest.mark.parametrize(
    "arguments", ["a.jsonl -o b.jsonl", "data -o data/new.jsonl", "run -o run/new.jsonl"]
)
def test_other_output_paths_are_accepted(arguments):
    output = Path(arguments.split()[-1])
    # An interrupted decode leaves its default journal behind.
    output.with_name(f".{output.name}.journal").touch()
    assert run_cli("decode", "--extractive", "lead-1", *arguments.split()).lines == []
    assert {record["system"] for record in sumtool.load(output)} == {"lead-1"}


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        ("load", "out.csv"),
        ("load", "out.jsonl.gz"),
        ("decode --extractive lead-1", "out.parquet"),
        ("score --per-record", "out.csv.xz"),
    ],
)
def test_records_round_trip_through_the_named_format(arguments, name):
    assert run_cli(*arguments.split(), "a.jsonl", "-o", name).lines == []
    assert not Path(name).read_bytes().startswith(b"{")
    assert [r["prediction"] for r in sumtool.load(name)] == [r["prediction"] for r in ROWS]


def test_score_and_tally_lines_use_the_named_format(tally_arguments):
    import pyarrow.parquet

    commands = {"system": ["score", "a.jsonl", "b.jsonl"], "criterion": tally_arguments}
    for key, arguments in commands.items():
        expected = run_cli(*arguments).lines
        for name in ("out.csv", "out.parquet", "out.jsonl.gz"):
            assert run_cli(*arguments, "-o", name).lines == []
        with Path("out.csv").open(encoding="utf-8-sig", newline="") as file:
            csv_rows = list(csv.DictReader(file))
        parquet_rows = pyarrow.parquet.read_table("out.parquet").to_pylist()
        for rows in (csv_rows, parquet_rows):
            assert [row[key] for row in rows] == [line[key] for line in expected]
        assert Path("out.jsonl.gz").read_bytes().startswith(COMPRESSION_MAGIC["gz"])


@pytest.mark.parametrize(
    ("arguments", "suffix", "expected"),
    [
        ("score --format markdown", "gz", "|"),
        ("score --format latex", "bz2", "\\begin"),
        ("score --format table", "zst", "±"),
        ("report", "xz", "<html"),
    ],
)
def test_text_output_is_compressed_when_its_name_says_so(arguments, suffix, expected):
    assert run_cli(*arguments.split(), "a.jsonl", "-o", f"out.{suffix}").lines == []
    assert Path(f"out.{suffix}").read_bytes().startswith(COMPRESSION_MAGIC[suffix])
    with xopen(f"out.{suffix}", encoding="utf-8") as file:
        assert expected in file.read()


@pytest.mark.parametrize(
    "arguments",
    [
        "score a.jsonl --format markdown -o out.csv",
        "tally sheet.csv --key key.json --format table -o out.CSV.gz",
        "report a.jsonl -o out.parquet",
        "score a.jsonl --format json -o out.csv",
    ],
)
def test_text_output_rejects_a_table_extension(arguments):
    run_cli(*arguments.split()).assert_error("cannot hold")
    assert not list(Path().glob("out.*"))
