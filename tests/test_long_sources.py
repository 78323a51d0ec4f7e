"""What a model reads of a long source, and of a source with a topic."""

import shutil
from dataclasses import replace
from pathlib import Path
from random import Random
from threading import Event

import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

import sumtool
from sumtool.data.topic_forms import vary_topic
from sumtool.inference.batching import map_in_batches
from sumtool.inference.chunking import merge_summaries, split_chunks
from sumtool.inference.engines import load_prompt_builder
from sumtool.inference.options import DecodeOptions
from sumtool.inference.source_plans import SourcePlanner, describe_unread_fraction
from sumtool.inference.topic_repetition import extract_keyphrase, is_topic_repeated
from sumtool.records import Record
from sumtool.text.queries import Query
from tests import tiny

FILLER = [f"The council discussed item {number} and took no decision." for number in range(400)]
PASSAGE = [
    "The bridge was shut on Monday.",
    "It had been cracking for years.",
    "Repairs to the bridge will cost four million pounds.",
]
SHORT_SOURCE = " ".join([*FILLER[:20], *PASSAGE, *FILLER[20:25]])
LONG_SOURCE = " ".join([*FILLER[:300], *PASSAGE, *FILLER[300:]])
QUESTION = "What did they say about repairing the bridge?"
TOPIC_MODEL = {"trained_on_topics": True, "rank_sentences": True}


@pytest.fixture(scope="module")
def plan_source(require_hub_model):
    """A function that plans a source for BART's tokenizer, with changes to its settings."""
    model = require_hub_model("facebook/bart-base")
    builder = load_prompt_builder(model, DecodeOptions(max_source_tokens=100))
    original = builder.settings

    def plan(source, topic="", settings=None, **flags):
        builder.settings = replace(original, **settings or {})
        planner = SourcePlanner(builder, DecodeOptions(**{"embedding_model": "none"} | flags))
        result = planner.plan_record(
            Record({"source": source} | ({"topic": topic} if topic else {}))
        )
        assert all(len(prompt) <= 100 for prompt in builder.build_prompts(result.inputs))
        texts = map(builder.build_model_input, result.inputs)
        return result, [text.removeprefix("<s>").removesuffix("</s>") for text in texts]

    plan.builder = builder
    return plan


def count_words(text):
    return len(text.split())


def test_auto_reads_every_sentence_without_a_topic(plan_source):
    for topic in "", "Summarize the whole document.":
        plan, texts = plan_source(LONG_SOURCE, topic)
        assert " ".join(texts) == LONG_SOURCE
        assert all(text.endswith(".") for text in texts)
        assert plan.read_token_count == plan.token_count > 4000


@given(text=st.text("ab .\n字", max_size=600), budget=st.integers(1, 40))
def test_chunks_fit_the_budget_and_lose_no_character(text, budget):
    chunks = split_chunks(text, budget, len)
    assert max(map(len, chunks), default=0) <= budget
    assert "".join("".join(chunks).split()) == "".join(text.split())


def test_chunks_have_similar_sizes():
    chunks = split_chunks(" ".join(FILLER[:12]), 100, count_words)
    assert list(map(count_words, chunks)) == [54, 54]


def test_merged_summary_fits_and_covers_the_end():
    summaries = [f"{FILLER[n]} {FILLER[n + 50]}" for n in range(9)] + ["This Act is repealed."]
    merged = merge_summaries(summaries, " ".join(summaries), 30, count_words)
    assert merged.endswith("This Act is repealed.")
    assert count_words(merged) <= 30


@pytest.mark.parametrize("settings", [{}, TOPIC_MODEL])
def test_truncate_reads_the_opening_and_counts_the_rest(plan_source, settings):
    plan, (text,) = plan_source(LONG_SOURCE, "bridge", settings, long_source="truncate")
    assert LONG_SOURCE.startswith(text.rpartition("</s>")[2])
    assert 90 < plan.read_token_count < 100 < plan.token_count


def test_select_without_a_topic_reads_representative_sentences(plan_source):
    plan, (text,) = plan_source(LONG_SOURCE, long_source="select")
    assert PASSAGE[2] in text
    assert plan.read_token_count < 100


def test_model_that_reads_no_topics_gets_only_the_relevant_text(plan_source):
    assert plan_source(SHORT_SOURCE, QUESTION)[1] == [PASSAGE[2]]
    assert plan_source(" ".join(PASSAGE), "cracks, repairs")[1] == [" ".join(PASSAGE[1:])]
    assert plan_source(LONG_SOURCE, QUESTION, long_source="map-reduce")[1] == [PASSAGE[2]]
    plan, (text,) = plan_source(LONG_SOURCE, QUESTION)
    assert plan.topic_found is True
    assert text.startswith(PASSAGE[2])
    assert " ".join([FILLER[299], *PASSAGE[:2]]) in text
    assert FILLER[0] not in text


def test_topic_model_gets_passages_only_if_it_was_trained_on_them(plan_source):
    _, (sentences,) = plan_source(LONG_SOURCE, "bridge", TOPIC_MODEL)
    assert sentences.startswith(f"bridge</s></s>{PASSAGE[0]} {PASSAGE[2]} {FILLER[0]}")
    _, (passage,) = plan_source(LONG_SOURCE, "bridge", TOPIC_MODEL | {"long_source": "auto"})
    assert passage.startswith("bridge</s></s>")
    assert PASSAGE[1] in passage
    assert FILLER[0] not in passage


def test_model_trained_with_truncation_keeps_it_for_similar_lengths(plan_source):
    settings = {"trained_on_topics": False, "max_trained_source_words": 300}
    plan, (text,) = plan_source(SHORT_SOURCE, settings=settings)
    assert SHORT_SOURCE.startswith(text)
    assert plan.read_token_count == 98
    assert " ".join(plan_source(LONG_SOURCE, settings=settings)[1]) == LONG_SOURCE


def test_embeddings_find_a_paraphrase_and_reject_an_absent_topic(plan_source, require_hub_model):
    flags = {"embedding_model": require_hub_model(DecodeOptions().embedding_model)}
    paraphrase = "How expensive is fixing the viaduct?"
    assert plan_source(SHORT_SOURCE, paraphrase)[0].topic_found is False
    assert PASSAGE[2] in plan_source(SHORT_SOURCE, paraphrase, **flags)[1][0]
    plan, texts = plan_source(SHORT_SOURCE, "What do penguins eat on Monday?", **flags)
    assert (plan.topic_found, texts) == (False, [])
    assert plan_source(SHORT_SOURCE, "penguins", topic_check=False)[0].inputs


@pytest.mark.parametrize(
    ("topic", "terms"),
    [
        ("What did the mayor say about costs?", ["mayor", "cost"]),
        ("peace talks, the report", ["peac", "talk", "report"]),
        ("meeting", ["meet"]),
        ("What are the main points of this paper?", []),
    ],
)
def test_task_words_are_ignored_only_in_a_request(topic, terms):
    assert Query.parse(topic).terms == terms


def test_repeated_topic_is_detected_and_reduced_to_a_phrase_of_the_source():
    topic = "heavy traffic, the cost of repairs, four million pounds"
    assert is_topic_repeated("Heavy traffic and the cost of repairs, say four.", topic)
    assert not is_topic_repeated(PASSAGE[0], topic)
    assert not is_topic_repeated("The bridge.", "bridge")
    assert extract_keyphrase(topic, SHORT_SOURCE) == "four million pounds"
    assert extract_keyphrase("What do penguins eat?", SHORT_SOURCE) == ""


def test_error_in_one_batch_stops_the_long_call_of_another():
    stop_event, started = Event(), Event()

    def process_batch(batch):
        if batch[0]["source"] == "invalid":
            started.wait()
            raise ValueError
        started.set()
        return [stop_event.wait()]

    records = [Record({"source": "invalid"}), Record({"source": "long"})]
    with pytest.raises(ValueError):
        list(map_in_batches(process_batch, records, 1, 2, stop_event))


def test_training_plan_gives_the_unread_fraction(plan_source):
    plan, _ = plan_source(SHORT_SOURCE)
    description = f"{1 - 98 / plan.token_count:.0%} of source tokens left out, in 1 of 1 record"
    assert (
        describe_unread_fraction(plan_source.builder, [Record({"source": SHORT_SOURCE})])
        == description
    )
    assert not describe_unread_fraction(plan_source.builder, [Record({"source": PASSAGE[0]})])


def test_fact_at_the_end_reaches_the_summary(require_hub_model):
    flags = {"max_source_tokens": 64, "max_summary_tokens": 60, "beams": 1, "precision": "float32"}
    flags["model"] = require_hub_model("google-t5/t5-small")
    rows = [{"source": " ".join([*FILLER[:6], *PASSAGE])}]
    (whole,) = sumtool.decode(rows, **flags)
    (truncated,) = sumtool.decode([whole], long_source="truncate", **flags)
    assert "bridge" in whole["prediction"]
    assert "bridge" not in truncated["prediction"]
    assert truncated["source_tokens_read"] < whole["source_tokens_read"] == whole["source_tokens"]


def test_records_and_closing_note_report_chunks_absent_topics_and_unread_text(models, capfd):
    source = tiny.build_topic_records(1)[0]["source"]
    rows = [{"source": source}, {"source": source, "topic": "xylophone"}]
    flags = {"model": models["bart"], "max_source_tokens": 64, "max_summary_tokens": 6}
    flags |= {"embedding_model": "none", "show_input": True, "candidates": True, "journal": "cache"}
    chunked, absent = sumtool.decode(rows, **flags)
    inputs = list(sumtool.build_model_inputs(rows, **flags))
    assert len(inputs[0]) > 1
    assert [chunked["model_input"], absent["model_input"]] == list(map("\n\n".join, inputs))
    assert len(chunked["candidates"]) == 4
    assert "topic_found" not in chunked
    assert (absent["topic_found"], absent["prediction"]) == (False, "")
    assert "left out" not in capfd.readouterr().err
    assert list(sumtool.decode(rows, **flags)) == [chunked, absent]
    assert "already decoded (1)" in capfd.readouterr().err
    list(sumtool.decode(rows[:1], long_source="truncate", **flags))
    assert "of source tokens left out, in 1 of 1 record" in capfd.readouterr().err


def test_chat_model_summarizes_the_summaries_of_its_chunks(tmp_path):
    model = tiny.save_causal_model(tmp_path / "chat", "llama", tiny.list_common_words(300))
    flags = {"model": model, "prompt": "{source}"}
    flags |= {"max_source_tokens": 64, "min_summary_tokens": 4, "max_summary_tokens": 4}
    rows = [{"source": tiny.build_topic_records(1)[0]["source"]}]
    (chunk_inputs,) = sumtool.build_model_inputs(rows, **flags)
    (record,) = sumtool.decode(rows, show_input=True, **flags)
    *map_inputs, reduce_input = record["model_input"].split("\n\n")
    assert map_inputs == chunk_inputs
    assert len(chunk_inputs) > 1
    assert reduce_input not in chunk_inputs
    assert record["source_tokens_read"] == record["source_tokens"]


def test_model_input_reproduces_the_prediction_in_transformers(pretrained_run):
    shutil.copytree(pretrained_run.line["model"], model := Path("exported"))
    rows = tiny.build_topic_records(1)[:1]
    (record,) = sumtool.decode(rows, model=model, beams=1, precision="float32")
    ((text,),) = sumtool.build_model_inputs(rows, model=model)
    tokenizer = AutoTokenizer.from_pretrained(model)
    encoded = tokenizer(text, add_special_tokens=False, return_tensors="pt")
    (output,) = AutoModelForSeq2SeqLM.from_pretrained(model).generate(**encoded, num_beams=1)
    assert record["prediction"]
    assert tokenizer.decode(output, skip_special_tokens=True).startswith(record["prediction"])


def test_only_keyphrase_topics_are_varied_and_keep_their_phrase():
    record = Record({"source": SHORT_SOURCE, "topic": "bridge", "reference": PASSAGE[0]})
    keyphrase_record = record.with_fields(negative=FILLER[0])
    topics = [vary_topic(keyphrase_record, Random(seed))["topic"] for seed in range(200)]
    assert 130 < topics.count("bridge") < 170
    assert all("bridge" in topic and "council" not in topic for topic in topics)
    assert any("?" in topic for topic in topics)
    assert any("," in topic for topic in topics)
    for other in record, keyphrase_record.with_fields(topic=QUESTION):
        assert all(vary_topic(other, Random(seed)) == other for seed in range(20))
