import bz2
import csv
import gzip
import io
import json
import lzma
import zipfile

import openpyxl
import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from sumtool.data.inputs import Input
from sumtool.errors import InputError
from tests.cli import format_jsonl
from tests.data_files import read_records, write_file

ROWS = [
    {"id": "7", "source": 'Café "Sol" shut; rain,\nwind\u2028and snow.', "reference": "It shut."},
    {"id": "8", "source": "long " * 40_000 + "end", "reference": "NA"},
]


def format_table(separator=",", header=("id", "source", "reference"), rows=ROWS, **options):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, **{"lineterminator": "\n"} | options)
    writer.writerows([header, *(row.values() for row in rows)])
    return text.getvalue()


SAVED_FILES = {
    "plain.jsonl": format_jsonl(ROWS),
    "raw.jsonl": "\n".join(json.dumps(row, ensure_ascii=False) for row in ROWS),
    "windows.jsonl": "\ufeff" + format_jsonl(ROWS).replace("\n", "\r\n\r\n"),
    "numbers.jsonl": format_jsonl([ROWS[0] | {"id": 7}, ROWS[1] | {"id": 8.0}]),
    "list.json": json.dumps(ROWS, indent=2),
    "wrapped.json": json.dumps({"version": 1, "data": ROWS}),
    "lines.json": format_jsonl(ROWS),
    "plain.csv": format_table(),
    "windows.CSV": "\ufeff" + format_table().replace("\n", "\r\n") + "\r\n,,\r\n",
    "floats.csv": format_table(rows=[row | {"id": float(row["id"])} for row in ROWS]),
    "semicolons.csv": format_table(";"),
    "quoted.csv": format_table(quoting=csv.QUOTE_ALL),
    "tabs.tsv": format_table("\t"),
    "headers.csv": format_table(header=("ID", " Article ", "Highlights")),
    "title.csv": "Our news, March\n\n" + format_table(";"),
    "unicode.txt": format_table("\t").replace("\n", "\r\n").encode("utf-16"),
    "big-endian.csv": ("\ufeff" + format_table()).encode("utf-16-be"),
    "powershell.jsonl": format_jsonl(ROWS).encode("utf-16"),
    "powershell.json": json.dumps(ROWS).encode("utf-16"),
    "named.json": json.dumps({"id": "news", "tags": ["a"], "data": ROWS}),
    "packed.jsonl.gz": gzip.compress(format_jsonl(ROWS).encode()),
    "packed.csv.bz2": bz2.compress(format_table().encode()),
    "packed.json.xz": lzma.compress(json.dumps(ROWS).encode()),
}


@pytest.mark.parametrize("name", SAVED_FILES)
def test_file_variants_give_the_same_records(name):
    assert read_records(name, SAVED_FILES[name]) == ROWS


def test_parquet_is_read_directly_and_from_an_archive():
    parquet.write_table(pyarrow.Table.from_pylist(ROWS), "rows.parquet")
    assert read_records("rows.parquet") == ROWS
    with zipfile.ZipFile("rows.zip", "w") as archive:
        archive.write("rows.parquet", "../dev/rows.parquet")
    assert read_records("rows.zip") == [row | {"split": "validation"} for row in ROWS]


cells = st.text(
    st.characters(exclude_categories=["Cs"], exclude_characters="\0\r\ufeff"), min_size=1
)


@given(st.lists(st.tuples(cells, cells), min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_any_text_round_trips_through_csv(tmp_path_factory, pairs, separator):
    rows = [
        {"id": str(n), "source": f"<{a}>", "reference": f"<{b}>"} for n, (a, b) in enumerate(pairs)
    ]
    assert (
        read_records(
            str(tmp_path_factory.getbasetemp() / "any.csv"), format_table(separator, rows=rows)
        )
        == rows
    )


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"text": "a"}\n{"text": \n', "a.jsonl, line 2: not valid JSON"),
        ("a.jsonl", "[1, 2]\n", "line 1: expected an object"),
        ("a.jsonl", '{"text": "a", "article": "b"}', "both 'text' and 'article'"),
        ("a.jsonl", '{"text": {"a": 1}}', "'source' must be text"),
        ("a.jsonl", '{"text": "a", "split": "later"}', "'later' is not train"),
        ("a.jsonl", "\n", "a.jsonl: no records"),
        ("a.csv", "text,summary\na,b\nc,d,e\n", "line 3: the row has 3 cells"),
        ("a.csv", 'text,summary\n"a,b\nc,d\n', "line 2: .* quotes do not pair up"),
        ("a.csv", "text,text\na,b\n", "2 columns are named 'text'"),
        ("a.csv", "text\nok\ncafé\n".encode("cp1252"), "line 3: .* --encoding"),
        ("a.jsonl.gz", SAVED_FILES["packed.jsonl.gz"][:60], "damaged or truncated"),
        ("a.jsonl.zst", "text", "damaged or truncated"),
        ("a.jsonl", '{"id": 1.2345678901234567e20}', "too many digits"),
        ("a.parquet", "text", "not a complete Parquet file"),
        ("a.xlsx", "PK", "Save it as CSV"),
        ("a.ods", "PK", "Save it as CSV"),
        ("a.jsonl", '{"text": "a"}\n{"text": "b"', "line 2: .* an earlier stage may have failed"),
        ("a.jsonl", '{"text": "é"}'.encode()[:11], "an earlier stage may have failed"),
        ("a.jsonl", '{"text": "\\ud83d"}', "line 1: not valid JSON"),
        ("a.jsonl.gz", gzip.compress(b'{"text": "a"}\n' * 9)[:-4], "damaged or truncated"),
        ("a.json", '[{"text": "a"},\n{"text": "b"}', "line 2: not valid JSON"),
        ("a.json", '{"dev": [{"text": "a"}], "test": [null, {"text": "b"}]}', "record 2: expected"),
        ("a.json", '{"train": [{"text": "a"}], "blind": [{"text": "b"}]}', "'train' and 'blind'"),
        ("a.json", '{"test": [{"text": "a"}], "ca_test": [{"text": "b"}]}', "'test' and 'ca_test'"),
        ("a.tsv", 'text\tsummary\na\tb\nc\t"d\ne\t5 ft 6"\n', "line 3: .* joins 2 lines"),
        ("a.csv", 'id,text,summary\n1,"a,b\n2,c,d\n3,e",f\n', "line 2: .* --no-quotes"),
        ("absent.csv", None, "no such file or directory"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_or_ambiguous_file_raises_an_error_with_the_cause(name, content, message):
    with pytest.raises(InputError, match=message):
        read_records(name, content)


def test_encoding_option_is_applied():
    assert (
        read_records("b.csv", "text\ncafé".encode("cp1252"), encoding="cp1252")[0]["source"]
        == "café"
    )
    assert read_records("a.csv", format_table().encode("utf-16"), encoding="utf-16") == ROWS


def test_story_and_text_files_are_one_document_each():
    story = (
        "First line.\r\n\r\nSecond line.\r\n\r\n@highlight\r\n\r\nOne\r\n\r\n@highlight\r\n\r\nTwo"
    )
    assert read_records("a test.story", story) == [
        {"id": "a test", "source": "First line.\nSecond line.", "reference": "One\nTwo"}
    ]
    read_records("notes/b.txt", "\ufeffSecond.\n")
    read_records("notes/a.txt", "First.")
    assert read_records("notes") == [
        {"id": "a", "source": "First."},
        {"id": "b", "source": "Second."},
    ]


def test_data_row_is_not_detected_as_the_header():
    rows = read_records(
        "a.csv", "url,type,content\nu1,video,First.\nu2,article,text\n", field=["source=content"]
    )
    assert [row["source"] for row in rows] == ["First.", "text"]
    assert (
        read_records("b.csv", 'name,body\na,"Intro\nSummary\nEnd"\n')[0]["body"]
        == "Intro\nSummary\nEnd"
    )


@pytest.mark.parametrize(
    ("names", "ids"),
    [
        (["README.txt", "a/1.txt", "b/1.txt", "licence-fee.txt"], ["a/1", "b/1", "licence-fee"]),
        (["notes.txt", "x.story"], ["x"]),
    ],
)
def test_archive_gives_the_same_records_as_its_directory(names, ids):
    with zipfile.ZipFile("all.zip", "w") as archive:
        for name in names:
            read_records(f"all/{name}", "Text.")
            archive.writestr(name, "Text.")
    assert [record["id"] for record in read_records("all")] == ids
    assert read_records("all.zip") == read_records("all")


def test_save_to_disk_directory_is_read():
    import datasets

    datasets.DatasetDict(test=datasets.Dataset.from_list(ROWS)).save_to_disk("saved")
    assert (
        read_records("saved")
        == read_records("saved/test")
        == [row | {"split": "test"} for row in ROWS]
    )


JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**80), 2**80) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


@given(
    source=st.text(),
    extra=JSON,
    extension=st.sampled_from(["jsonl", "json"]),
    escaped=st.booleans(),
)
def test_any_record_round_trips_through_json(tmp_path_factory, source, extra, extension, escaped):
    path, row = (
        tmp_path_factory.getbasetemp() / f"any.{extension}",
        {"id": "1", "source": source, "extra": extra},
    )
    path.write_text(json.dumps(row, ensure_ascii=escaped), "utf-8")
    assert list(Input(path)) == [row]


FRAGMENTS = [
    b"source",
    b"summary",
    b"split",
    b"@highlight",
    b"<nitf>",
    b"</nitf>",
    b"null",
    b"1e999",
    b"\xff",
]
FRAGMENTS += [bytes([character]) for character in b'{}[]",;:\t\r\n\\ \0']


@pytest.mark.parametrize(
    "extension", ["jsonl", "json", "csv", "txt", "story", "xml", "parquet", "zip", "csv.gz", "xlsx"]
)
@given(fragments=st.lists(st.sampled_from(FRAGMENTS) | st.binary(max_size=3), max_size=30))
def test_any_bytes_give_records_or_an_error_that_names_the_file(
    tmp_path_factory, extension, fragments
):
    path = tmp_path_factory.getbasetemp() / f"any.{extension}"
    path.write_bytes(b"".join(fragments))
    try:
        assert all("id" in record for record in Input(path))
    except InputError as error:
        assert path.name in str(error)


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
def test_nan_is_absent_and_large_integers_are_exact(name):
    row = {"id": 10**22 + 1, "text": "a", "summary": float("nan"), "extra": [-(10**22) - 1, 1e30]}
    assert read_records(name, json.dumps(row)) == [
        {"id": str(10**22 + 1), "source": "a", "extra": row["extra"]}
    ]


def test_multiline_cells_with_commas_are_not_stray_quotes():
    content = 'text,summary\n"Rain, hail\nand snow fell.",Wet.\n'
    assert read_records("a.csv", content)[0]["source"] == "Rain, hail\nand snow fell."
    content = 'text\tsummary\nc\t"d\ne\t5 ft 6"\n'
    assert len(read_records("a.tsv", content, quotes=False)) == 2


def test_csv_field_size_limit_is_unchanged_during_and_after_reading():
    limit = csv.field_size_limit()
    assert limit < len(ROWS[1]["source"])
    limits = [csv.field_size_limit() for _ in Input(write_file("a.csv", format_table()))]
    assert [*limits, csv.field_size_limit()] == [limit] * 3


@pytest.mark.parametrize("padding", range(0, 40, 3))
def test_json_values_may_span_read_buffers(monkeypatch, padding):
    monkeypatch.setattr("sumtool.data.readers.json._CHUNK_CHARACTERS", 16)
    rows = [{"id": str(n), "source": "é😀\n" * n, "extra": [-1.5e-9, True]} for n in range(20)]
    content = " " * padding + json.dumps({"version": 1234.5, "data": rows, "tags": []}, indent=1)
    assert read_records("a.json", content) == rows
    assert read_records("b.json", " " * padding + format_jsonl(rows)) == rows


def save_workbook(name, sheets):
    workbook = openpyxl.Workbook()
    for title, rows in sheets.items():
        worksheet = workbook.create_sheet(title)
        for row in rows:
            worksheet.append(row)
    workbook.save(name)


def test_workbook_gives_the_same_records_as_csv(capsys):
    rows = [
        ["Our news"],
        [],
        ["ID", "Article", "Summary", "Seen"],
        [7, "Rain\nfell.", 1999, True],
        [],
        [8.0, "Sun."],
    ]
    save_workbook("a.xlsx", {"About": [["Collected in May"]], "Data": rows})
    assert read_records("a.xlsx") == [
        {"id": "7", "source": "Rain\nfell.", "reference": "1999", "seen": True},
        {"id": "8", "source": "Sun."},
    ]
    assert "About" in capsys.readouterr().err


def test_worksheet_names_give_splits():
    save_workbook("a.xlsx", {name: [["text"], [name]] for name in ("Train", "Test set")})
    assert [record["split"] for record in read_records("a.xlsx")] == ["train", "test"]
