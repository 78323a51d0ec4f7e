import csv
import io
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from sumtool.data.writers import write_records
from sumtool.errors import InputError
from tests.data_files import read_records

RECORDS = [
    {"id": "007", "source": " =1+1\r\n", "reference": ["a, b", 'c "d"'], "scores": {"f": [0.5]}},
    {"id": "id", "source": "'- x", "reference": '["text"]', "scores": {"g": 10**22}, "seen": True},
]


class RecordingStream(io.BytesIO):
    """Keeps every state in which a signal could leave the output."""

    def __init__(self):
        super().__init__()
        self.states = []

    def write(self, data):
        super().write(data)
        self.states.append(self.getvalue())


def write_output(name, records):
    with Path(name).open("wb") as stream:
        write_records(records, stream, str(name))
    return name


@pytest.mark.parametrize(
    "name",
    [
        "a.jsonl",
        "a.json",
        "a.CSV",
        "a.tsv",
        "a.parquet",
        "a.gz",
        "a.csv.bz2",
        "a.json.xz",
        "a.jsonl.zst",
        "a",
    ],
)
def test_output_round_trips(name):
    assert read_records(write_output(name, iter(RECORDS))) == RECORDS


def test_output_is_readable_by_other_libraries():
    assert json.loads(Path(write_output("a.json", RECORDS)).read_text()) == RECORDS
    record = {"reference": ["a"], "count": 1, "score": 0.5}
    assert parquet.read_table(write_output("a.parquet", [record])).to_pylist() == [record]


TEXT = st.text(st.sampled_from("'\"=-@[]{}1a,;\t\r\n \ufeffé"))


@pytest.mark.parametrize("extension", ["csv", "tsv", "parquet"])
@given(
    values=st.lists(
        st.tuples(TEXT, TEXT | st.lists(TEXT) | st.dictionaries(TEXT, TEXT)), min_size=1, max_size=3
    )
)
def test_any_text_round_trips(tmp_path_factory, extension, values):
    records = [{"id": "1", "prediction": text, "extra": extra} for text, extra in values]
    path = write_output(tmp_path_factory.getbasetemp() / f"written.{extension}", records)
    assert read_records(path) == records


def test_formulas_are_escaped_in_cells_and_headers():
    texts = ["=A1", "+1", "-1", "@SUM(A1)", "\t=A1", " =A1"]
    path = write_output("a.csv", [{"prediction": text, "=B1": -1} for text in texts])
    header, *rows = csv.reader(io.StringIO(Path(path).read_text("utf-8-sig")))
    assert header == ["prediction", "'=B1"]
    assert rows == [[f"'{text}", "-1"] for text in texts]


@pytest.mark.parametrize("name", ["a.xlsx", "a.zip", "a.tar.gz", "a.txt", "a.parquet.gz"])
def test_unsupported_format_is_rejected_before_reading(name):
    records = iter(RECORDS)
    with pytest.raises(InputError, match=name):
        write_records(records, io.BytesIO(), name)
    assert list(records) == RECORDS


@pytest.mark.parametrize("flush", [False, True])
@pytest.mark.parametrize("length", [0, 49, 50, 51, 4081, 4082, 4083, 9000])
def test_jsonl_is_invalid_until_the_last_write(flush, length):
    records = [{"source": "a" * length}] * (70 if length < 100 else 3)
    write_records(records, stream := RecordingStream(), flush=flush)
    *partial_states, final_state = stream.states
    assert not any(state.endswith((b"}", b"\n")) for state in partial_states)
    assert list(map(json.loads, final_state.splitlines())) == records


@pytest.mark.parametrize(
    ("is_terminal", "expected"), [(False, b'{"n":0}\n{"n":1'), (True, b'{"n":0}\n{"n":1}\n')]
)
def test_slow_records_are_flushed_and_failure_truncates_the_last(is_terminal, expected):
    stream = io.BytesIO()
    stream.isatty = lambda: is_terminal

    def generate_records():
        yield from ({"n": n} for n in range(2))
        assert stream.getvalue() == expected
        raise InputError("failed")

    with pytest.raises(InputError, match="failed"):
        write_records(generate_records(), stream, flush=True)
    assert stream.getvalue() == expected
