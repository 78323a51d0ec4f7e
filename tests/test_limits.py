import gzip
import io
import json
import tracemalloc
import zipfile
from pathlib import Path

import pytest

from sumtool.errors import InputError
from tests.cli import run_cli
from tests.data_files import read_records


def format_nested_record(levels):
    return f'{{"source": "Rain.", "extra": {"[" * levels}{"]" * levels}}}\n'


@pytest.mark.parametrize("extension", ["jsonl", "json"])
@pytest.mark.parametrize("levels", [101, 300, 100_000])
def test_deep_nesting_is_rejected(extension, levels):
    Path(f"a.{extension}").write_text(format_nested_record(levels))
    run_cli("load", f"a.{extension}").assert_error(f"a.{extension}")


def test_input_at_the_limits_is_read():
    assert run_cli("load", stdin=format_nested_record(100)).line["source"] == "Rain."
    record = {"id": "1", "source": "a " * 5_000_000, "reference": "a " * 10_000}
    assert run_cli("load", stdin=[record]).line == record


@pytest.mark.parametrize(("field", "limit"), [("source", 10_000_000), ("prediction", 20_000)])
def test_text_over_its_limit_is_rejected(field, limit):
    result = run_cli("score", stdin=[{"reference": "Rain.", field: "a" * (limit + 1)}])
    result.assert_error("line 1", field, f"{limit:,} characters")


@pytest.mark.parametrize("name", ["a.txt.gz", "a.xml.gz", "a.jsonl.gz"])
def test_decompressed_size_is_limited(name):
    Path(name).write_bytes(gzip.compress(b"a" * 10_000_000) * 1000)
    run_cli("load", name).assert_error(name, "limit of 64,000,000")


def test_reference_count_is_limited():
    row = {"a": ["Rain."] * 1000, "b": "Fog."}
    assert len(read_records([row], field="reference=a")[0]["reference"]) == 1000
    with pytest.raises(InputError, match="1,001 items, over the limit of 1,000 references"):
        read_records([row], field=["reference=a", "reference=b"])
    run_cli("load", stdin=[{"reference": ["Rain."] * 1001}]).assert_error("line 1", "1,000")


def test_archive_nesting_is_limited():
    content, name = b'{"source": "Rain."}', "a.jsonl"
    for depth in range(1, 6):
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
            archive.writestr(name, content)
        content, name = buffer.getvalue(), f"{depth}.zip"
        Path(name).write_bytes(content)
    assert run_cli("load", "4.zip").line["source"] == "Rain."
    run_cli("load", "5.zip").assert_error("nested beyond the limit of 4")


@pytest.mark.parametrize("template", ["%s", '{"version": 1, "data": %s}'])
def test_memory_for_a_json_file_does_not_grow_with_its_size(template):
    Path("a.json").write_text(template % json.dumps([{"source": "Rain fell. " * 100}] * 30_000))
    tracemalloc.start()
    try:
        assert len(read_records("a.json", limit=1)) == 1
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < Path("a.json").stat().st_size / 3
