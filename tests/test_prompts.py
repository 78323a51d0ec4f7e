from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer

from sumtool.models.prompts import PromptBuilder
from sumtool.models.settings import ModelSettings
from sumtool.records import Record

FILLER = "The council met again and talked for many hours about nothing at all. "
SOURCE = "Rain fell on Monday. " + FILLER * 30 + "The bridge was shut. " + FILLER * 5


@pytest.fixture(scope="module", params=["facebook/bart-base", "google-t5/t5-small"])
def tokenization(request, require_hub_model):
    tokenizer = AutoTokenizer.from_pretrained(require_hub_model(request.param))
    settings = replace(ModelSettings.load(request.param), max_source_tokens=48)
    return PromptBuilder(tokenizer.backend_tokenizer.to_str(), settings), tokenizer


def test_a_short_input_is_tokenized_as_transformers_would(tokenization):
    prompt_builder, tokenizer = tokenization
    prefix, source = prompt_builder.settings.prefix, "The bridge was shut."
    assert (
        prompt_builder.build_prompt(Record({"source": source}))
        == tokenizer(prefix + source)["input_ids"]
    )
    with_topic = prompt_builder.build_prompt(Record({"source": source, "topic": "bridge"}))
    assert with_topic == tokenizer(prefix + "bridge", source)["input_ids"]
    assert (
        prompt_builder.settings.decoder_start_ids[1:] + prompt_builder.build_target(source, 99)
        == tokenizer(source)["input_ids"]
    )


def test_over_budget_the_topic_selects_sentences_and_keeps_their_order(tokenization):
    prompt_builder, _ = tokenization
    text = prompt_builder.decode(
        prompt_builder.build_prompt(Record({"source": SOURCE, "topic": "bridges"}))
    )
    assert 0 < text.index("Rain fell on Monday.") < text.index("The bridge was shut.")
    assert "shut" not in prompt_builder.decode(
        prompt_builder.build_prompt(Record({"source": SOURCE}))
    )


def with_ranked_sentences(prompt_builder):
    return PromptBuilder(
        prompt_builder.tokenizer.to_str(), replace(prompt_builder.settings, rank_sentences=True)
    )


def test_rank_sentences_puts_the_topic_sentences_first_in_a_long_source(tokenization):
    prompt_builder = with_ranked_sentences(tokenization[0])
    text = prompt_builder.decode(
        prompt_builder.build_prompt(Record({"source": SOURCE, "topic": "bridges"}))
    )
    assert 0 < text.index("The bridge was shut.") < text.index("Rain fell on Monday.")
    short = Record({"source": "Rain fell on Monday. The bridge was shut.", "topic": "bridge"})
    assert prompt_builder.build_prompt(short) == tokenization[0].build_prompt(short)


@pytest.mark.parametrize(
    ("topic", "expected"),
    [("new york", "New York"), ("York", "York"), ("US", "US"), ("yor", "yor"), ("a (b", "a (b")],
)
def test_rank_sentences_gives_a_lower_case_topic_the_source_capitalization(
    tokenization, topic, expected
):
    source = "NEW YORK -- New York tells us that New York is shut."
    assert with_ranked_sentences(tokenization[0]).build_prompt(
        Record({"source": source, "topic": topic})
    ) == tokenization[0].build_prompt(Record({"source": source, "topic": expected}))


def test_special_tokens_in_text_stay_text(tokenization):
    prompt_builder, tokenizer = tokenization
    ids = prompt_builder.build_prompt(Record({"source": "Use </s> or <pad> here."}))
    assert ids.count(tokenizer.eos_token_id) == 1
    assert tokenizer.pad_token_id not in ids


@given(source=st.text(max_size=400), topic=st.text(max_size=200), copies=st.integers(1, 20))
def test_the_budget_always_holds(tokenization, source, topic, copies):
    prompt_builder, tokenizer = tokenization
    ids = prompt_builder.build_prompt(Record({"source": source * copies, "topic": topic}))
    assert len(ids) <= 48
    assert ids[-1] == tokenizer.eos_token_id


def test_truncated_reference_has_no_end_token(tokenization):
    prompt_builder, _ = tokenization
    assert prompt_builder.settings.eos_token_id not in prompt_builder.build_target(FILLER, 5)
