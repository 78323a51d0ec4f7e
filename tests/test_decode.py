import shutil
from itertools import pairwise
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

import sumtool
from benchmarks import plain_loop
from sumtool.generation import ctranslate2_conversion
from sumtool.generation.base import Candidate, GenerationParams
from sumtool.generation.ctranslate2_generator import CTranslate2Generator
from sumtool.inference import engines, pipeline
from sumtool.inference.batching import map_in_batches
from sumtool.inference.engines import compute_batch_size, load_engine
from sumtool.inference.mbr import select_mbr_candidate
from sumtool.inference.options import DecodeOptions
from sumtool.records import Record
from sumtool.utils import devices
from sumtool.utils.processes import get_cpu_count
from tests import tiny
from tests.cli import run_cli

RECORDS = [Record(record) for record in tiny.build_topic_records(6)]
ANY_TOPIC = {"topic_check": False, "embedding_model": "none"}


def predict(records=RECORDS, **flags):
    return [record["prediction"] for record in sumtool.decode(records, **ANY_TOPIC, **flags)]


def generate_token_ids(engine):
    seeds = [(index,) for index in range(len(RECORDS))]
    candidates = engine.generator.generate(RECORDS, engine.params, seeds)
    return [[candidate.token_ids for candidate in row] for row in candidates]


@pytest.mark.parametrize("family", ["bart", "t5", "blenderbot-small", "trained"])
def test_greedy_output_equals_transformers(models, pretrained_run, family):
    model = models.get(family, pretrained_run.line["model"])
    limits = {"min_summary_tokens": 0, "max_summary_tokens": 15, "max_source_tokens": 64}
    options = DecodeOptions(beams=1, no_repeat_ngram=0, precision="float32", **limits)
    engine = load_engine(model, options)
    uses_ctranslate2 = devices.resolves_to_cpu(None) and family != "blenderbot-small"
    assert isinstance(engine.generator, CTranslate2Generator) == uses_ctranslate2

    settings, prompts = engine.prompt_builder.settings, engine.prompt_builder.build_prompts(RECORDS)
    expected = plain_loop.generate(
        AutoModelForSeq2SeqLM.from_pretrained(model),
        AutoTokenizer.from_pretrained(model).pad({"input_ids": prompts}, return_tensors="pt"),
        settings.decoder_start_ids,
        settings.eos_token_id,
        16,
        sample=False,
    )
    assert [output for (output,) in generate_token_ids(engine)] == expected


@pytest.mark.parametrize(
    "flags",
    [
        {},
        {"precision": "int8"},
        {"precision": "bfloat16"},
        {"samples": 2},
        {"beams": 1},
        {"beam_groups": 2},
    ],
)
def test_length_limits_and_ngram_ban_hold_in_every_engine(pretrained_run, flags):
    limits = {"min_summary_tokens": 18, "max_summary_tokens": 22, "no_repeat_ngram": 2}
    engine = load_engine(pretrained_run.line["model"], DecodeOptions(**limits, **flags))
    for outputs in generate_token_ids(engine):
        assert len(outputs) == (flags.get("samples") or flags.get("beams", 4))
        for output in outputs:
            assert 18 < len(output) <= 23
            bigrams = list(pairwise(output))
            assert len(set(bigrams)) == len(bigrams)


def test_batch_size_grows_with_gpu_memory_unless_it_is_given(models):
    params = GenerationParams(min_new_tokens=0, max_new_tokens=9, num_beams=4)
    assert [compute_batch_size(params, gib) for gib in (0, 11, 79, 139)] == [16, 32, 256, 256]
    assert load_engine(models["bart"], DecodeOptions(batch_size=2)).batch_size == 2


def test_beam_groups_must_divide_the_beams(models):
    for flags in {"beams": 4}, {}, {"samples": 2}:
        with pytest.raises(sumtool.InputError, match="multiple of --beam-groups 3"):
            predict(model=models["bart"], beam_groups=3, **flags)


def test_samples_depend_on_the_seed_and_not_on_the_batch(pretrained_run):
    flags = {"model": pretrained_run.line["path"], "samples": 1, "precision": "float32"}
    together = predict(**flags)
    assert predict(RECORDS[::-1], batch_size=1, **flags) == together[::-1]
    assert predict(seed=1, **flags) != together


def test_consensus_selects_the_candidate_most_similar_to_the_rest(pretrained_run):
    texts = ["the mayor quit", "rain shut the road", "rain shut roads", "rain shut the old road"]
    assert select_mbr_candidate(texts) == 1
    flags = {"beams": 2, "samples": 4, "consensus": True, "candidates": True, **ANY_TOPIC}
    for record in sumtool.decode(RECORDS, model=pretrained_run.line["path"], **flags):
        candidates = record["candidates"]
        assert len(candidates) == 6
        assert record["prediction"] == candidates[select_mbr_candidate(candidates, 4)]


def test_consensus_gives_an_empty_source_an_empty_prediction(pretrained_run):
    assert predict([{"source": " "}], model=pretrained_run.line["path"], consensus=True) == [""]


def test_beams_are_not_pseudo_references_when_there_are_samples():
    beams = ["the mayor quit on Monday", "the mayor quit on Friday", "the mayor quit on Sunday"]
    samples = ["rain shut roads", "rain shut the bridge", "heavy snow shut the bridge"]
    candidates = beams + samples
    assert select_mbr_candidate(candidates) < len(beams)
    assert candidates[select_mbr_candidate(candidates, len(samples))] == "rain shut the bridge"


def test_rows_stay_aligned_and_truncated_or_empty_ones_are_counted(models):
    rows = [{"text": "The town said so.", "tags": [1]}, {"text": " "}, {"text": "It will be new."}]
    flags = [
        "--topic",
        "town",
        "--no-topic-check",
        "--embedding-model",
        "none",
        "--min-summary-tokens",
        30,
        "--max-summary-tokens",
        30,
    ]
    result = run_cli("decode", "--model", models["bart"], *flags, stdin=rows)
    assert [(r["id"], r["topic"]) for r in result.lines] == [(n, "town") for n in "123"]
    assert result.lines[0]["tags"] == [1]
    assert [len(r["prediction"].split()) > 20 for r in result.lines] == [True, False, True]
    assert "cut at --max-summary-tokens 30 (2)" in result.stderr
    assert "empty prediction (1)" in result.stderr


def test_topic_reaches_the_model(models):
    flags = {"model": models["bart"], "max_summary_tokens": 12, "max_source_tokens": 24}
    flags["prompt"] = "{topic} {source}"
    assert predict(topic="the town", **flags) != predict(topic="water", **flags)


def test_documents_that_a_run_or_its_parent_trained_on_are_marked_and_scored_apart(pretrained_run):
    parent = pretrained_run.line["path"]
    child = sumtool.pretrain(tiny.build_topic_records(30)[40:], model=parent, max_steps=1)
    shutil.move(child.path, "moved")
    train, test = (list(sumtool.load(parent, split=split)) for split in ("train", "test"))
    unlabelled = [{k: v for k, v in record.items() if k != "split"} for record in train + test]
    decoded = run_cli("decode", "--model", "moved", "--embedding-model", "none", stdin=unlabelled)
    expected = [True] * len(train) + [False] * len(test)
    assert [record.get("seen", False) for record in decoded.lines] == expected
    lines = run_cli("score", stdin=decoded.stdout).lines
    counts = [(line.get("seen"), line["count"]) for line in lines]
    assert counts == [(True, len(train)), (None, len(test))]


def test_modified_model_is_converted_again(models):
    shutil.copytree(models["bart"], "model")
    before = predict(model="model", max_summary_tokens=8)
    model = AutoModelForSeq2SeqLM.from_pretrained(models["bart"])
    torch.nn.init.normal_(model.lm_head.weight)
    model.save_pretrained("model")
    assert predict(model="model", max_summary_tokens=8) != before


def test_failed_conversion_is_reported_once_and_evicts_nothing(models, monkeypatch, capfd):
    monkeypatch.setenv("SUMTOOL_CACHE", str(Path("cache").resolve()))
    monkeypatch.setattr(ctranslate2_conversion, "_MAX_CACHED_MODELS", 1)
    cached = ctranslate2_conversion.convert_model(models["bart"])
    shutil.copytree(models["bart"], "model")
    config = Path("model/config.json")
    config.write_text(config.read_text().replace('"gelu"', '"mish"'))
    for _ in range(2):
        assert len(predict(model="model", max_summary_tokens=4, device="cpu")) == len(RECORDS)
    assert capfd.readouterr().err.count("CTranslate2 cannot convert") == 1
    assert cached.is_dir()


@pytest.mark.parametrize(("platform", "device"), [("darwin", "mps"), ("linux", "cuda")])
def test_gpu_that_only_pytorch_supports_is_not_bypassed(monkeypatch, platform, device):
    monkeypatch.setattr(devices, "_GPU_DEVICE_FILES", ["/"])
    monkeypatch.setattr(devices, "resolve_device", lambda _: torch.device(device))
    monkeypatch.setattr(engines, "_load_torch_engine", lambda *_: "PyTorch")
    monkeypatch.setattr(devices.sys, "platform", platform)
    assert load_engine("model", DecodeOptions()) == "PyTorch"


def test_default_model_needs_no_flag(models, monkeypatch, capfd):
    monkeypatch.setattr(pipeline, "_DEFAULT_MODEL", models["bart"])
    flags = {"device": "cpu", "max_summary_tokens": 8}
    assert predict(**flags) == predict(model=models["bart"], precision="int8", **flags)
    assert f"using {models['bart']}" in capfd.readouterr().err


def test_missing_run_gives_a_hint():
    line = {"kind": "run", "format": 1, "path": str(Path("gone").resolve())}
    run_cli("decode", stdin=[line]).assert_error("there is no run at", "If it was moved")


@given(count=st.integers(0, 90), size=st.integers(1, 5), worker_count=st.integers(1, 3))
def test_batching_keeps_input_order_and_bounds_read_ahead(count, size, worker_count):
    read_indices, results = [], []

    def read_records():
        for index in range(count):
            read_indices.append(index)
            yield Record({"source": "a" * (index * 7 % 11), "index": index})

    def get_indices(batch):
        return [record["index"] for record in batch]

    for record, result in map_in_batches(get_indices, read_records(), size, worker_count):
        assert result == record["index"]
        assert len(read_indices) - result <= (12 * size * worker_count if results else 2 * size)
        results.append(result)
    assert results == list(range(count))


def test_decode_preserves_the_pytorch_thread_count(pretrained_run):
    original_count, distinct_count = torch.get_num_threads(), get_cpu_count() + 1
    torch.set_num_threads(distinct_count)
    try:
        predict(model=pretrained_run.line["model"])
        assert torch.get_num_threads() == distinct_count
    finally:
        torch.set_num_threads(original_count)


def test_columns_of_the_user_survive(checker_model):
    row = {"source": "Jane spoke.", "candidate": "Jane Doe", "scores": [1], "candidates": ["Jo"]}
    (record,) = sumtool.decode(
        [row], extractive="lead-1", verify=True, consistency_model=checker_model
    )
    assert (record["prediction"], record["original_prediction"]) == ("Jane spoke.", "Jane Doe")
    assert (record["scores"], record["original_candidates"]) == ([1], ["Jo"])


@pytest.mark.parametrize("column", ["system", "prediction"])
def test_standard_column_that_decode_did_not_write_is_kept(column):
    row = {"source": "Jane spoke.", column: "billing"}
    (record,) = sumtool.decode([row], extractive="lead-1")
    assert record[f"original_{column}"] == "billing"
    (repeated,) = sumtool.decode([record], extractive="lead-2")
    assert (repeated["system"], repeated[f"original_{column}"]) == ("lead-2", "billing")


def test_fields_of_a_replaced_prediction_are_renamed_with_it():
    row = {"source": "Jo spoke.", "prediction": "b", "original_prediction": "a", "verified": False}
    (record,) = sumtool.decode([row], extractive="lead-1")
    assert (record["original_prediction"], record["original_original_prediction"]) == ("a", "b")
    assert (record["original_verified"], record.get("verified")) == (False, None)


def test_default_model_refuses_another_language(models, monkeypatch):
    monkeypatch.setattr(pipeline, "_DEFAULT_MODEL", models["bart"])
    rows = [{"source": "Die Brücke über den Fluss bleibt nach dem Sturm bis Freitag geschlossen."}]
    with pytest.raises(sumtool.InputError, match=r"not English.*multilingual --model"):
        list(sumtool.decode(rows, device="cpu"))
    assert len(list(sumtool.decode(rows, model=models["bart"], max_summary_tokens=4))) == 1


def test_beam_that_ended_replaces_a_sentence_that_the_limit_cut(pretrained_run, monkeypatch):
    flags = {"model": pretrained_run.line["model"], "device": "cpu"}
    builder = engines.load_prompt_builder(flags["model"], DecodeOptions())
    stop_ids = builder.settings.stop_token_ids
    cut, ended = builder.tokenize("the town and the"), builder.tokenize("the town")
    beams = [
        Candidate.from_sequence(ids, -1.0, "beam", stop_ids) for ids in (cut, [*ended, *stop_ids])
    ]
    monkeypatch.setattr(CTranslate2Generator, "generate", lambda _, rows, *__: [beams] * len(rows))
    rows = [{"source": "Rain fell."}]
    (default,), (forced,) = (sumtool.decode(rows, min_summary_tokens=n, **flags) for n in (None, 1))
    assert (default["prediction"], forced["prediction"]) == ("the town", "the town and the")


def test_empty_shard_gives_no_records(models):
    records = sumtool.load([{"source": "Rain fell."}], shard="1/2")
    assert not list(sumtool.decode(records, model=models["bart"]))
