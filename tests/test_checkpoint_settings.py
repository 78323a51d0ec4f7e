"""`decode` follows what a checkpoint's files state, unless a flag overrides it."""

import json
from pathlib import Path

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer, MBartConfig, MBartTokenizer

import sumtool
from sumtool.inference.engines import load_engine
from sumtool.inference.options import DecodeOptions
from sumtool.models.settings import ModelSettings
from tests import tiny
from tests.test_conformance import RECORDS, WORDS


def predict(records=RECORDS, **flags):
    return [record["prediction"] for record in sumtool.decode(records, **flags)]


def get_search(model, **flags):
    params = load_engine(model, DecodeOptions(precision="bfloat16", **flags)).params
    lengths = params.min_new_tokens, params.max_new_tokens
    return params.num_beams, params.length_penalty, params.no_repeat_ngram_size, *lengths


def update_config(model, **values):
    path = Path(model, "config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | values))


def test_generation_config_sets_the_defaults_and_flags_override_them():
    stated = {"num_beams": 3, "length_penalty": 2.0, "no_repeat_ngram_size": 5}
    model = tiny.save_seq2seq_model(
        "model", "bart", WORDS, min_length=12, max_new_tokens=30, forced_eos_token_id=2, **stated
    )
    assert get_search(model) == (3, 2.0, 5, 10, 28)
    flags = {"beams": 2, "length_penalty": 0, "no_repeat_ngram": 0, "max_summary_tokens": 9}
    assert get_search(model, **flags) == (2, 0, 0, 9, 9)


def test_task_specific_params_apply_unless_the_generation_config_overrides_them():
    model = tiny.save_seq2seq_model("model", "t5", WORDS, num_beams=2)
    task = {"num_beams": 6, "length_penalty": 2.0, "min_length": 30, "max_length": 200}
    update_config(model, task_specific_params={"summarization": task | {"prefix": "sum: "}})
    assert get_search(model) == (2, 2.0, 3, 29, 199)
    assert ModelSettings.load(model).prefix == "sum: "
    ModelSettings.load(model).save(Path(model))  # Training validates with a length penalty of 1.
    assert get_search(model)[1] == 1


def test_former_transformers_defaults_in_config_are_ignored():
    model = tiny.save_seq2seq_model("model", "t5", WORDS)
    Path(model, "generation_config.json").unlink()
    update_config(model, max_length=20, num_beams=1, no_repeat_ngram_size=0)
    assert get_search(model) == (4, 1, 3, 1, 256)


def test_plain_generate_on_a_trained_checkpoint_equals_decode(pretrained_run):
    path, record = (
        pretrained_run.line["model"],
        {"source": "The town said that it will be new. " * 5},
    )
    tokenizer, model = (
        AutoTokenizer.from_pretrained(path),
        AutoModelForSeq2SeqLM.from_pretrained(path),
    )
    assert model.generation_config.early_stopping is True
    inputs = tokenizer(record["source"], return_token_type_ids=False, return_tensors="pt")
    expected = tokenizer.decode(model.generate(**inputs)[0], skip_special_tokens=True)
    # A sample selects the PyTorch engine on any device.
    assert predict([record], model=path, beams=4, samples=1, precision="float32") == [expected]


@pytest.mark.parametrize("flags", [{}, {"samples": 1}])
def test_stored_minimum_length_does_not_apply_to_a_short_source(flags):
    model = tiny.save_seq2seq_model("model", "bart", WORDS, min_length=22, max_length=40)
    ending = AutoModelForSeq2SeqLM.from_pretrained(model)
    ending.final_logits_bias[0, :4] = torch.tensor([-50, -50, 50, -50])  # end as soon as allowed
    ending.save_pretrained(model)
    records = [{"source": "a b c"}, {"source": "a b c " * 30}]
    assert [len(p.split()) for p in predict(records, model=model, **flags)] == [1, 20]
    forced = predict(records, model=model, min_summary_tokens=20, **flags)
    assert [len(prediction.split()) for prediction in forced] == [20, 20]


def test_position_limits_of_encoder_and_decoder_are_separate():
    model = tiny.save_seq2seq_model("model", "led", WORDS)
    assert len(predict([{"source": "a b " * 900}], model=model, beams=1)) == 1
    with pytest.raises(sumtool.InputError, match="--max-source-tokens must be at most 256"):
        predict(model=model, max_source_tokens=257)
    with pytest.raises(sumtool.InputError, match="--max-summary-tokens must be at most 61"):
        predict(model=model, max_summary_tokens=62)


def test_mbart_25_starts_from_its_language_code():
    vocabulary = [(token, 0.0) for token in [*tiny.SPECIAL, "▁a"]]
    tokenizer = MBartTokenizer(vocab=vocabulary, src_lang="de_DE", tgt_lang="de_DE")
    tokenizer.save_pretrained("model")
    MBartConfig().save_pretrained("model")
    language_id = tokenizer.convert_tokens_to_ids("de_DE")
    assert ModelSettings.load("model").decoder_start_ids == [language_id] != [3]


def test_peft_adapter_directory_decodes_like_the_merged_model(models):
    config = LoraConfig(r=2, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    adapted = get_peft_model(AutoModelForSeq2SeqLM.from_pretrained(models["bart"]), config)
    adapted.save_pretrained("adapter")
    adapted.merge_and_unload().save_pretrained("merged")
    AutoTokenizer.from_pretrained(models["bart"]).save_pretrained("merged")
    records, flags = tiny.build_topic_records(10), {"max_summary_tokens": 10}
    expected = predict(records, model="merged", **flags)
    assert predict(records, model="adapter", **flags) == expected
    assert predict(records, model=models["bart"], **flags) != expected
    run = sumtool.pretrain(records, model="adapter", max_steps=1, max_source_tokens=32)
    assert run.line()["steps"] == 1
