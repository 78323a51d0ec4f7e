"""Prompt templates and chat templates, and what is removed from a chat model's output."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sumtool
from sumtool.models import prompt_templates
from sumtool.models.loading import load_tokenizer
from sumtool.models.prompts import PromptBuilder
from sumtool.models.settings import ModelSettings
from sumtool.records import Record
from tests import tiny

SOURCE = "The bridge was shut on Monday."
WORDS = tiny.list_common_words(50)


@pytest.fixture(scope="module")
def chat_model(require_hub_model):
    name = require_hub_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    return load_tokenizer(name), ModelSettings.load(name)


def create_builder(tokenizer, model_settings, **changes):
    return PromptBuilder(tokenizer.backend_tokenizer.to_str(), replace(model_settings, **changes))


@pytest.fixture(scope="module")
def builder(chat_model):
    return create_builder(*chat_model, max_source_tokens=96)


@pytest.mark.parametrize("topic", ["", "bridge"])
def test_prompt_equals_the_tokenizers_chat_template(chat_model, builder, topic):
    template = prompt_templates.CHAT_TOPIC_PROMPT if topic else prompt_templates.CHAT_PROMPT
    messages = [{"role": "user", "content": template.format(source=SOURCE, topic=topic)}]
    expected = chat_model[0].apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    record = Record({"source": SOURCE, "topic": topic})
    assert builder.build_prompt(record) == expected
    assert builder.build_model_input(record) == chat_model[0].decode(expected)


PIECES = [
    "<|im_end|>",
    "<|im_start|>assistant\n",
    "{topic}",
    "{source}",
    "語",
    "🙂",
    " ",
    "\n",
    "ab. ",
]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=120).map("".join)


@settings(max_examples=60)
@given(source=TEXTS, topic=TEXTS)
def test_any_text_keeps_the_instruction_the_budget_and_the_turns(builder, source, topic):
    record = Record({"source": source, "topic": topic})
    token_ids, text = builder.build_prompt(record), builder.build_model_input(record)
    assert len(token_ids) <= 96
    assert token_ids.count(builder.settings.eos_token_id) == 2  # the system's turn and the user's
    assert "\n\nSummarize " in text
    assert text.endswith(".<|im_end|>\n<|im_start|>assistant\n")


def test_long_source_fills_the_budget(builder):
    record = Record({"source": "word " * 10**5})
    assert len(builder.build_prompt(record)) == 96
    assert builder.build_model_input(record).count("word") == builder.get_source_budget("")


def test_only_the_placeholders_of_a_prompt_are_replaced(chat_model):
    tokenizer, model_settings = chat_model
    builder = create_builder(tokenizer, model_settings.with_prompt('{"a": {topic}} {source} {b}'))
    text = builder.build_model_input(Record({"source": "x {topic}", "topic": "y {source}"}))
    assert '{"a": y {source}} x {topic} {b}' in text
    with pytest.raises(sumtool.InputError, match="a record has no topic"):
        builder.build_prompt(Record({"source": SOURCE}))


def test_budget_below_the_instruction_is_refused(chat_model):
    with pytest.raises(sumtool.InputError, match="--max-source-tokens 32 is too low"):
        create_builder(*chat_model, max_source_tokens=32).build_prompt(Record({"source": SOURCE}))


def test_base_model_target_continues_the_prompt(chat_model):
    builder = create_builder(*chat_model, chat_template=None, prompt=prompt_templates.BASE_PROMPT)
    token_ids = builder.build_prompt(Record({"source": SOURCE})) + builder.build_target("Shut.", 9)
    assert token_ids == chat_model[0].encode(f"{SOURCE}\n\nSummary: Shut.<|im_end|>")


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("Here is a summary: It shut.", "It shut."),
        ("Sure! Here's a brief summary of the text at 10:30:\n\nIt shut.", "It shut."),
        ("Here is a summary of the article.\n\nIt shut.", "It shut."),
        ("**Summary:** It shut.\n\nLet me know if you need more.", "It shut."),
        ("<think>\nSummary: no\n</think>\n\n## Summary\nIt shut.", "It shut."),
        ("Models wrap reasoning in <think> tags, which cost tokens.", None),
        ("The tag </think> ends a block.", None),
        ("<think>The text is about", ""),
        ("Here is what the mayor said: it shut.", None),
        ("Summary judgment was granted: it shut.", None),
        ("Sure, the bridge shut.", None),
    ],
)
def test_reasoning_and_preambles_are_removed(builder, output, expected):
    token_ids = builder.build_target(output, 99)
    assert builder.decode_summary(token_ids) == (output if expected is None else expected)


def test_reasoning_tags_that_are_special_tokens_are_handled():
    tokenizer = load_tokenizer(tiny.save_causal_model("model", "qwen3", WORDS))
    tokenizer.add_tokens(["<think>", "</think>"], special_tokens=True)
    tokenizer.chat_template = tiny.CHAT_TEMPLATE.replace("<|assistant|>", "<|assistant|><think>")
    tokenizer.save_pretrained("model")
    builder = create_builder(tokenizer, ModelSettings.load("model"))
    assert builder.build_model_input(Record({"source": "the"})).endswith("<think> </think>")
    output = tokenizer.encode("<think> a </think> the <|end|>", add_special_tokens=False)
    assert builder.decode_summary(output) == "the"


def test_end_of_turn_token_ends_targets_and_every_stop_token_ends_outputs():
    model_settings = ModelSettings.load(
        tiny.save_causal_model("m", "llama", WORDS, eos_token_id=[2, 7])
    )
    end_of_turn_id = load_tokenizer("m").convert_tokens_to_ids("<|end|>")
    assert model_settings.stop_token_ids == (end_of_turn_id, 2, 7)


def test_prompt_and_summary_share_the_context():
    model_settings = ModelSettings.load(tiny.save_causal_model("model", "gpt2", WORDS, False))
    assert model_settings.with_overrides(230, None, None).max_summary_tokens == 24
    assert model_settings.with_overrides(None, None, 154).max_source_tokens == 100
    with pytest.raises(sumtool.InputError, match="--max-summary-tokens must be at most 24"):
        model_settings.with_overrides(230, None, 25)


def test_longrope_model_is_limited_to_its_original_context():
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [2.0] * 4}
    directory = tiny.save_causal_model(
        "model", "phi3", WORDS, rope_parameters=rope, original_max_position_embeddings=128
    )
    assert ModelSettings.load(directory).max_target_positions == 128


def test_encoder_decoder_takes_a_prompt(models):
    tokenizer, model_settings = load_tokenizer(models["t5"]), ModelSettings.load(models["t5"])
    builder = create_builder(tokenizer, model_settings.with_prompt("on {topic} : {source} ."))
    record = Record({"source": "the town", "topic": "water"})
    assert builder.build_prompt(record) == tokenizer.encode("on water : the town .")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prompt": "Summarize {text}"}, "{source} exactly once, not 0 times"),
        ({"prompt": "{source}", "topic": "a"}, "must contain {topic}"),
    ],
)
def test_invalid_prompt_is_refused(options, message):
    with pytest.raises(sumtool.InputError, match=message):
        list(sumtool.decode([{"source": SOURCE}], model="unused", **options))
