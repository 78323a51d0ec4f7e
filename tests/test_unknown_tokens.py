"""Characters that a tokenizer lacks are restored in outputs, and refused in bulk in training."""

import pytest

import sumtool
from sumtool.models.loading import load_tokenizer
from sumtool.models.prompts import PromptBuilder
from sumtool.models.settings import ModelSettings
from sumtool.models.unknown_tokens import UnknownTokens
from sumtool.records import Record
from tests.cli import run_cli

T5 = "google-t5/t5-small"


@pytest.fixture(scope="module")
def prompt_builder(require_hub_model):
    tokenizer = load_tokenizer(require_hub_model(T5))
    return PromptBuilder(tokenizer.backend_tokenizer.to_str(), ModelSettings.load(T5))


def decode_output(prompt_builder, output, **fields):
    token_ids = prompt_builder.build_target(output, 99)
    return UnknownTokens(prompt_builder).decode_summary(token_ids, Record(fields))


@pytest.mark.parametrize(
    "output", ["Keep it <7 ml.", "Ask Şebnem or Łucja.", "Łucja wrote {x} in 東京 today", "Plain."]
)
def test_unknown_tokens_are_restored_from_the_span_that_they_copy(prompt_builder, output):
    source = "Şebnem said to keep it <7 ml. Then Łucja wrote {x} in 東京 today, at ~9 pm."
    assert decode_output(prompt_builder, output, source=source) == (output, False)


def test_unknown_token_is_restored_from_the_topic(prompt_builder):
    fields = {"source": "She won.", "topic": "Łucja"}
    assert decode_output(prompt_builder, "Łucja won.", **fields) == ("Łucja won.", False)


@pytest.mark.parametrize("source", ["No such character.", "Use <5 or ~5 ml."])
def test_unknown_token_without_one_best_match_stays_visible(prompt_builder, source):
    assert decode_output(prompt_builder, "take <5 now", source=source) == ("take <unk>5 now", True)


def test_decode_keeps_a_comparison_sign(require_hub_model):
    record = {"source": "The nurse said that the safe level is <3 units for every child."}
    result = run_cli("decode", "--model", require_hub_model(T5), stdin=[record])
    assert "<3 units" in result.line["prediction"]


def test_training_on_text_that_the_tokenizer_lacks_is_refused(require_hub_model):
    records = [
        {"source": f"第{index}号桥因大雨关闭，市政府正在修理。", "reference": "桥因大雨关闭。"}
        for index in range(12)
    ]
    with pytest.raises(sumtool.InputError, match=r"maps \d+% of the text .* google/mt5-small"):
        sumtool.pretrain(records, model=require_hub_model(T5), out="run")
