import asyncio
from itertools import permutations

import pytest

from sumtool.data import spacy_pipeline as pipelines
from sumtool.data import topicrank
from sumtool.data.inputs import Input, InputOptions
from sumtool.data.topics import TopicOptions, make_topics
from sumtool.errors import InputError
from sumtool.text.segmentation import contains_phrase, split_summary_sentences, tokenize_stems
from tests import tiny
from tests.cli import run_cli

pytestmark = pytest.mark.usefixtures("spacy_pipeline")

SOURCE = (
    "The bridge shut on Monday. Engineers checked the bridge for cracks. "
    "The mayor thanked the engineers. A ferry will run until the bridge opens."
)
SUMMARY = ["The bridge has shut.", "A ferry replaces the bridge.", "Nobody knows why."]


def list_topic_records(articles, input_options=None, **options):
    return list(make_topics(Input(articles, input_options), TopicOptions(workers=1, **options)))


def test_topics_match_one_sentence_for_any_workers_and_shards():
    result = run_cli("make-topics", tiny.NEWS, "--workers", 2)
    records, summaries = result.lines, {a["id"]: a["highlights"] for a in tiny.load_articles()}
    assert f"{len(records)} records" in result.stderr
    assert f"sentences without a topic of their own ({180 - len(records)})" in result.stderr
    assert len({record["id"] for record in records}) == len(records) > 90
    for record in records:
        sentences = split_summary_sentences(summaries[record["doc_id"]])
        assert [
            s
            for s in sentences
            if contains_phrase(tokenize_stems(s), tokenize_stems(record["topic"]))
        ] == [record["reference"]]
        assert record["negative"] in set(sentences) - {record["reference"]}

    assert list_topic_records(tiny.NEWS) == records
    shards = [list_topic_records(tiny.NEWS, InputOptions(shard=f"{n}/2")) for n in (0, 1)]
    assert sorted(shards[0] + shards[1], key=records.index) == records
    assert [r["negative"] for r in list_topic_records(tiny.NEWS, seed=1)] != [
        r["negative"] for r in records
    ]


@pytest.mark.parametrize("separator", ["\n", " "])
def test_both_matching_rules_on_lines_and_on_a_paragraph(separator):
    article = {"source": SOURCE, "reference": separator.join(SUMMARY)}
    assert [(r["topic"], r["reference"]) for r in list_topic_records([article])] == [
        ("ferry", SUMMARY[1])
    ]
    assert [
        (r["topic"], r["negative"]) for r in list_topic_records([article], match="negative")
    ] == [("bridge", SUMMARY[2])] * 2


def test_dropped_articles_are_counted_by_reason(capsys):
    summary = "\n".join(SUMMARY)
    articles = [
        {"source": SOURCE, "reference": summary, "split": "train"},
        {"source": SOURCE.upper(), "reference": summary, "split": "test"},
        {"source": "It is.", "reference": summary},
        {"source": "Rain.", "reference": "Rain fell."},
        {"source": "", "reference": summary},
    ]
    assert [record["split"] for record in list_topic_records(articles)] == ["test"]
    log = capsys.readouterr().err
    for reason in (
        "a held-out split also contains (1)",
        "without a keyphrase (2)",
        "no negative (1)",
    ):
        assert reason in log


def test_propose_adds_topics_and_keeps_existing_ones():
    records = list_topic_records(
        [{"id": "a", "source": SOURCE}, {"source": SOURCE, "query": "tolls"}], propose=2
    )
    assert [(r["id"], r["topic"]) for r in records] == [
        ("a-1", "bridge"),
        ("a-2", "engineers"),
        ("2", "tolls"),
    ]


def test_spacy_option_selects_another_language(tmp_path):
    import spacy

    german = spacy.blank("de")
    german.add_pipe("attribute_ruler").add(
        [[{"IS_TITLE": True, "IS_STOP": False}]], {"POS": "NOUN"}
    )
    german.to_disk(tmp_path / "de")
    article = {
        "source": "Die Brücke ist gesperrt. Eine Fähre ersetzt die Brücke.",
        "reference": "Alle Brücken sind zu.\nEs fährt eine Fähre.",
    }
    assert [r["topic"] for r in list_topic_records([article], spacy=str(tmp_path / "de"))] == [
        "brücke",
        "fähre",
    ]


def test_invalid_input_is_rejected():
    run_cli("make-topics", stdin=[{"source": SOURCE}]).assert_error("line 1", "--propose")
    run_cli("make-topics", "--spacy", "xx_none").assert_error("spacy download xx_none")
    run_cli("make-topics", stdin=[{"source": "a " * 600_000, "reference": "a"}]).assert_error(
        "over the limit"
    )


def test_train_copies_of_a_held_out_document_are_dropped_in_any_order():
    articles = [
        {"id": "a", "source": "The mayor's café shut.", "split": "test"},
        {"id": "b", "source": "The mayor’s cafe\u0301 shut!", "doc_id": "x", "split": "train"},
        {"id": "c", "source": "The ferry stopped.", "doc_id": "x", "split": "validation"},
        {"id": "d", "source": "The bridge opened.", "doc_id": "y", "split": "train"},
    ]
    for ordered in permutations(articles):
        records = list_topic_records(list(ordered), propose=1)
        assert {(r["id"], r["doc_id"]) for r in records} == {("a-1", "a"), ("d-1", "y")}
    shard = list_topic_records(articles, InputOptions(shard="1/2"), propose=1)
    assert [record["id"] for record in shard] == ["d-1"]


def test_ids_that_restart_in_each_split_give_distinct_doc_ids():
    articles = [
        {"id": "0", "source": "The ferry stopped.", "split": "train"},
        {"id": "0", "source": "The bridge opened.", "split": "test"},
    ]
    assert [r["doc_id"] for r in list_topic_records(articles, propose=1)] == ["train-0", "test-0"]


def test_category_column_is_not_taken_for_a_topic():
    articles = [{"source": SOURCE, "reference": "\n".join(SUMMARY), "topic": "Local news"}]
    with pytest.raises(InputError, match=r"'topic' is 'Local news'.*'reference'.*--field topic="):
        list_topic_records(articles)
    (record,) = list_topic_records(articles, InputOptions(field=["topic="]))
    assert (record["topic"], record["original_topic"]) == ("ferry", "Local news")
    (record,) = list_topic_records(articles, InputOptions(field=["topic=topic"]))
    assert record["topic"] == "Local news"


def test_long_documents_keep_their_top_keyphrases_within_the_bounds(monkeypatch, spacy_pipeline):
    extractor = topicrank.TopicRank(spacy_pipeline)
    text = " ".join([SOURCE] * 40)
    expected = extractor.extract_keyphrases(text, 2)
    monkeypatch.setattr(topicrank, "_CHUNK_CHARACTERS", 1500)
    monkeypatch.setattr(topicrank, "_MAX_CANDIDATES", 4)
    monkeypatch.setattr(topicrank, "_MAX_OCCURRENCES", 150)
    keyphrases = extractor.extract_keyphrases(text)
    assert keyphrases[:2] == expected
    assert len(keyphrases) == 4


def test_pipeline_is_downloaded_inside_a_running_event_loop(monkeypatch, tmp_path):
    async def download_pipeline(name, directory):
        directory.mkdir()

    async def locate_in_event_loop():
        return pipelines.locate_pipeline(pipelines.DEFAULT_PIPELINE)

    monkeypatch.setenv("SUMTOOL_CACHE", str(tmp_path))
    monkeypatch.setattr(pipelines, "find_spec", lambda name: None)
    monkeypatch.setattr(pipelines, "_download_pipeline", download_pipeline)
    assert asyncio.run(locate_in_event_loop()).startswith(str(tmp_path))
