import pytest

import sumtool
from tests.cli import run_cli

SENTENCES = [
    "Storms crossed the county on Monday.",
    "Officials who met late that night discussed schools, buses, power lines and the bridge.",
    "The bridge will reopen on Friday.",
    "Bridge repairs follow bridge inspections of every single bridge across the wider region.",
    "Two farms lost their harvest.",
]
RECORD = {
    "source": " ".join(SENTENCES),
    "topic": "bridges",
    "reference": "The bridge reopens on Friday.",
}


def extract_sentences(system, record):
    line = run_cli("decode", "--extractive", system, stdin=[record]).line
    assert line["system"] == system
    return line["prediction"].splitlines()


@pytest.mark.parametrize(
    ("system", "expected_indices"),
    [("lead-2", [0, 1]), ("first-mention", [1]), ("bm25", [3]), ("sumfocus", [1]), ("oracle", [2])],
)
def test_each_system_selects_its_sentences(system, expected_indices):
    assert extract_sentences(system, RECORD) == [SENTENCES[n] for n in expected_indices]
    assert extract_sentences(system, RECORD | {"source": ""}) == []


@pytest.mark.parametrize("system", ["first-mention", "bm25", "sumfocus"])
def test_absent_topic_gives_an_empty_prediction(system):
    record = RECORD | {"topic": "the volcano"}
    result = run_cli("decode", "--extractive", system, stdin=[record])
    assert (result.line["prediction"], result.line["topic_found"]) == ("", False)
    assert "1 record with no word of the topic" in result.stderr
    (unchecked,) = sumtool.decode([record], extractive=system, topic_check=False)
    assert unchecked["prediction"] in SENTENCES


def test_the_oracle_takes_as_many_sentences_as_help():
    record = RECORD | {"reference": "Farms lost their harvest.\nStorms crossed the county."}
    assert extract_sentences("oracle", record) == [SENTENCES[0], SENTENCES[4]]


def test_a_stray_quote_mark_does_not_join_sentences():
    source = "He said: 'We will win. Mr. Lee agreed. \"Really?\" she asked. It's 'over' now."
    assert extract_sentences("lead-3", {"source": source}) == [
        "He said: 'We will win.",
        "Mr. Lee agreed.",
        '"Really?" she asked.',
    ]


def test_a_missing_topic_or_an_unknown_system_is_refused():
    run_cli("decode", "--extractive", "bm25", stdin=[{"source": "A."}]).assert_error(
        "line 1", "--topic"
    )
    run_cli("decode", "--extractive", "lead-0").assert_error("lead-K")


def test_a_wrapped_line_is_one_sentence_and_a_turn_is_its_own():
    source = "Two bridges shut after\nheavy rain.\nann: hi\nbob: hello"
    assert extract_sentences("lead-2", {"source": source}) == [
        "Two bridges shut after heavy rain.",
        "ann: hi",
    ]


def test_decode_removes_only_the_sentences_that_score_wrote():
    row = {"source": "Rain fell.", "prediction": "Old.", "sentences": ["Rain fell."]}
    own, scored = sumtool.decode([row, row | {"scores_digest": "0"}], extractive="lead-1")
    assert own["sentences"] == row["sentences"]
    assert "sentences" not in scored
