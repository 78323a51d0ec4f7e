"""Mapping a row's columns and values to the standard fields."""

import pytest

from sumtool.data.inputs import InputOptions
from sumtool.errors import InputError
from tests.cli import run_cli
from tests.data_files import read_records

ARTICLE = "A storm closed the harbour on Monday."


def read_row(row, *fields):
    (record,) = read_records([row], field=fields)
    return record


def test_fields_are_renamed_and_unknown_ones_pass_through():
    row = {"source": "a", "text": "b", "abstract": ["c", "d"], "query": "e", "extra": {"x": [1]}}
    assert run_cli("load", "--field", "reference=abstract", stdin=[row]).line == {
        "id": "1",
        "source": "a",
        "text": "b",
        "reference": ["c", "d"],
        "topic": "e",
        "extra": {"x": [1]},
    }


def test_repeated_reference_field_gives_several_references():
    row = {"a": "One.", "b": "", "c": ["Two.", "Three."]}
    record = read_row(row, "reference=a", "reference=b", "reference=c")
    assert record == {"id": "1", "reference": ["One.", "Two.", "Three."]}


@pytest.mark.parametrize("fields", [["source=a", "source=b"], ["reference=", "reference=b"]])
def test_other_repeated_fields_are_rejected(fields):
    with pytest.raises(InputError, match=f"{fields[0]} conflicts with --field {fields[1]}"):
        InputOptions(field=fields)


@pytest.mark.parametrize(
    ("field", "column", "label", "text_column", "text"),
    [
        ("source", "source", "The New York Times", "article", ARTICLE),
        ("source", "Source", "https://example.com/news/2024/a-storm-closed-it", "Text", ARTICLE),
        ("source", "source", None, "text", ARTICLE),
        ("source", "source", "新华社", "content", "暴风雨周一关闭了港口。"),
        ("source", "document", "storm.pdf", "page", ARTICLE * 10),
        ("reference", "reference", "REF-2041", "summary", "The harbour closed."),
        ("topic", "topic", "weather", "query", "Why did the harbour close?"),
    ],
)
def test_label_under_a_standard_name_is_rejected(field, column, label, text_column, text):
    row = {column: label, text_column: text}
    with pytest.raises(InputError, match=f"'{column}' is .* '{text_column}' .* --field"):
        read_row(row)
    assert read_row(read_row(row, f"{field}={text_column}"))[field] == text


@pytest.mark.parametrize(
    ("row", "fields", "renamed"),
    [
        ({"title": "Harbour closed", "summary": ARTICLE}, ["reference=title"], ["summary"]),
        ({"title": "The harbour closed.", "summary": ARTICLE}, ["reference=title"], []),
        ({"title": "", "summary": ARTICLE}, ["reference=title"], ["summary"]),
        ({"query": "Why?", "Topic": "news", "extra": 1}, ["topic="], ["query", "Topic"]),
        ({"topic": None, "query": "Why?"}, [], ["query"]),
        ({"title": "Storm", "page": ARTICLE * 10}, ["source=title"], ["page"]),
        ({"text": ARTICLE, "Split": "fold 1"}, ["split="], ["Split"]),
    ],
)
def test_next_stage_reads_a_record_unchanged(row, fields, renamed):
    record = read_row(row, *fields)
    assert list(read_row(record).items()) == list(record.items())
    unmapped = {name: value for name, value in record.items() if name.startswith("unmapped_")}
    assert unmapped == {f"unmapped_{name}": row[name] for name in renamed}


def test_renamed_column_replaces_no_other():
    record = read_row({"query": "a", "unmapped_query": "b"}, "topic=")
    assert record == {"id": "1", "unmapped_unmapped_query": "a", "unmapped_query": "b"}


def test_document_under_a_standard_name_takes_precedence_over_an_alias():
    assert read_row({"source": ARTICLE, "text": ARTICLE * 2})["source"] == ARTICLE


def test_numeric_target_is_not_a_reference():
    row = {"text": ARTICLE, "target": 1}
    with pytest.raises(InputError, match="'target' is the number 1"):
        read_row(row)
    assert read_row(row, "reference=") == {"id": "1", "source": ARTICLE, "unmapped_target": 1}


@pytest.mark.parametrize(
    ("row", "fields", "expected"),
    [
        ({"highlights": ["A b.", "C d."]}, [], {"reference": "A b.\nC d."}),
        ({"summary": ["A b.", "C d."]}, ["highlights=summary"], {"reference": "A b.\nC d."}),
        ({"summary": ["A b.", "C d."]}, ["reference=summary"], {"reference": ["A b.", "C d."]}),
        ({"references": [["A b.", "C d."], ["E."]]}, [], {"reference": ["A b.\nC d.", "E."]}),
        ({"article": ["A b.", "C d."]}, [], {"source": "A b.\nC d."}),
        ({"article": [["It", "fell", "."], ["Yes"]]}, [], {"source": "It fell .\nYes"}),
        ({"prediction": ["A b."]}, [], {"prediction": "A b."}),
    ],
)
def test_lists_are_joined_or_kept_as_references(row, fields, expected):
    assert read_row(row, *fields) == {"id": "1"} | expected


def test_summary_list_is_ambiguous():
    with pytest.raises(
        InputError, match=r"--field highlights=summary .* --field reference=summary"
    ):
        read_row({"summary": ["A b.", "C d."]})


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("""['a b', "it's"]""", ["a b", "it's"]),
        ('["a b", "\\u00e9"]', ["a b", "é"]),
        ("['a b' 'c']", ["a b", "c"]),
        ("[Music] a b [Applause]", "[Music] a b [Applause]"),
    ],
)
def test_list_in_a_cell_is_parsed_only_in_text_fields(cell, expected):
    quoted = '"' + cell.replace('"', '""') + '"'
    (record,) = read_records("a.csv", f"references,extra\n{quoted},{quoted}\n")
    assert (record["reference"], record["extra"]) == (expected, cell)


def test_seen_is_a_boolean_in_tables():
    cells = ["True", "TRUE", "1", "1.0", "WAHR", "false", "0", "", "last May"]
    records = read_records("a.csv", "text,Seen\n" + "".join(f"a,{cell}\n" for cell in cells))
    seen = [repr(record.get("seen")) for record in records]
    assert seen == ["True"] * 5 + ["False"] * 2 + ["None", "'last May'"]
