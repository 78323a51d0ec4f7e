import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForSeq2SeqLM, GenerationConfig

import sumtool
from sumtool.data.inputs import Input, InputOptions
from sumtool.errors import InputError, SumtoolError
from sumtool.metrics.base import MetricOptions
from sumtool.models.seq2seq import Seq2SeqPolicy
from sumtool.models.settings import ModelSettings
from sumtool.runs.store import RecordStore
from sumtool.training import pipeline
from sumtool.training.objectives.base import build_reference_target
from sumtool.training.objectives.rl import RLObjective
from sumtool.training.options import PretrainOptions
from sumtool.training.pipeline import run_training
from sumtool.training.preparation.model_settings import estimate_no_repeat_ngram_size
from sumtool.training.reward_options import IrlOptions, RlOptions
from tests import tiny
from tests.cli import run_cli
from tests.objectives import load_policy
from tests.runs import assert_identical_runs, read_log

ARTICLES = tiny.load_articles()[:12]
# The default checker is slow, and tests/test_faithfulness.py covers the constraint.
UNCHECKED = {"faithfulness": "off"}


def test_pretrain_prints_its_plan_lowers_the_loss_and_outputs_one_run_line(pretrained_run):
    line = pretrained_run.line
    assert (line["kind"], line["format"], line["steps"]) == ("run", 2, 40)
    assert line == json.loads(Path(line["path"], "run.json").read_text())
    assert all(
        word in pretrained_run.stderr
        for word in ("model", "device", "train,", "validation,", "40 of 8")
    )
    losses = [entry["loss"] for entry in read_log(line["path"]) if "loss" in entry]
    assert losses[-1] < losses[0] - 1
    assert AutoModelForSeq2SeqLM.from_pretrained(line["model"]).config.model_type == "bart"
    assert ModelSettings.load(line["model"]).max_source_tokens == 48
    assert ModelSettings.load(line["model"]).rank_sentences


def test_pretrain_irl_decode_score_pipeline(pretrained_run, checker_model):
    flags = ["--max-steps", 3, "--consistency-model", checker_model]
    learned = run_cli("irl", *flags, stdin=pretrained_run.stdout)
    assert re.search(r"done\..*\n  faithfulness +\d", learned.stderr, re.DOTALL)
    weights = learned.line["reward_weights"]
    assert weights["rougeLsum"] == 1
    assert set(weights) == {
        "rougeLsum",
        "support",
        "repetition",
        "topic_mention",
        "novelty",
        "log_compression",
    }
    assert "ranking 4 beams and 2 samples" in learned.stderr
    assert Path(learned.line["path"]).parent == Path("runs").resolve()
    assert ModelSettings.load(learned.line["model"]) == ModelSettings.load(
        pretrained_run.line["model"]
    )
    logged_keys = {"reward", "components", "weights", "gaps", "effective_sample_size", "length"}
    assert read_log(learned.line["path"])[1].keys() >= logged_keys | {
        "entropy",
        "repetition",
        "faithfulness",
        "multiplier",
    }

    decoded = run_cli("decode", stdin=learned.stdout)
    scored = run_cli("score", stdin=decoded.stdout).line
    assert (scored["split"], scored["count"]) == ("test", len(decoded.lines))
    assert "seen" not in scored

    follow_up = run_training(
        Input(learned.line["path"]), RlOptions(**UNCHECKED, reward=["learned"], max_steps=1)
    )
    assert read_log(follow_up.path)[1]["weights"] == weights


def test_beams_and_strictness_affect_training(pretrained_run):
    def train(strictness):
        options = IrlOptions(
            **UNCHECKED,
            components=["novelty,log_compression"],
            beams=3,
            strictness=strictness,
            reward_rate=1,
            max_steps=1,
        )
        return run_training(Input(pretrained_run.line["path"]), options)

    lenient, strict = train(0.1), train(0.2)
    novelty = [run.line()["reward_weights"]["novelty"] for run in (lenient, strict)]
    assert novelty[1] == pytest.approx(2 * novelty[0]) != 0
    gap = read_log(lenient.path)[1]["gaps"]["log_compression"]
    assert lenient.line()["reward_weights"]["log_compression"] == pytest.approx(0.1 * gap / 0.2**2)
    assert "Best beam" in Path(strict.line()["model"], "README.md").read_text()


def test_model_can_repeat_a_name_that_the_references_repeat(models):
    name = "the new town said"
    records = [
        {"source": f"It will be {n}.", "reference": f"{name} it will {name}"} for n in range(20)
    ]
    options = PretrainOptions(model=models["bart"], max_steps=60, learning_rate=0.01)
    model = run_training(Input(records), options).line()["model"]
    size = ModelSettings.load(model).no_repeat_ngram
    assert size == GenerationConfig.from_pretrained(model).no_repeat_ngram_size > 3

    def count_mentions(**flags):
        (record,) = sumtool.decode(records[:1], model=model, **flags)
        return record["prediction"].count(name)

    assert count_mentions() == count_mentions(precision="bfloat16") == 2
    assert count_mentions(no_repeat_ngram=3) < 2


@pytest.mark.parametrize(
    ("repeated_length", "expected_size"), [(1, 3), (3, 4), (5, 6), (6, 3), (20, 3)]
)
def test_no_repeat_ngram_size_allows_repeated_names_but_not_phrases(repeated_length, expected_size):
    assert estimate_no_repeat_ngram_size([list(range(repeated_length)) * 2] * 10) == expected_size


def test_irl_runs_an_automatic_warm_start_with_t5(models, monkeypatch):
    monkeypatch.setattr(pipeline, "DEFAULT_MODEL", models["t5"])
    run = run_training(
        Input(ARTICLES), IrlOptions(**UNCHECKED, out=Path("irl"), max_steps=2, max_source_tokens=32)
    )
    warm_start = json.loads(Path("irl-pretrain/run.json").read_text())
    assert (run.line()["steps"], warm_start["steps"]) == (2, 2)
    assert (run.read_settings()["start"], run.read_settings()["earlier_runs"]) == (
        warm_start["model"],
        1,
    )


def test_automatic_warm_start_keeps_the_field_mapping(models, monkeypatch):
    monkeypatch.setattr(pipeline, "DEFAULT_MODEL", models["bart"])
    rows = [
        {"text": r["source"], "title": "Town news", "summary": "It is new."}
        for r in Input(ARTICLES)
    ]
    records = Input(rows, InputOptions(field="reference=title"))
    run_training(records, RlOptions(**UNCHECKED, out="rl", max_steps=1, max_source_tokens=32))
    assert {record["reference"] for record in Input("rl-pretrain")} == {"Town news"}


@pytest.mark.parametrize("kl", [0, 0.1])
def test_run_with_an_automatic_warm_start_resumes(models, monkeypatch, kl):
    def exit_process(*_):
        raise SystemExit

    monkeypatch.setattr(pipeline, "DEFAULT_MODEL", models["bart"])
    options = RlOptions(**UNCHECKED, out="uninterrupted", max_steps=2, max_source_tokens=32, kl=kl)
    expected = run_training(Input(ARTICLES), options).line()
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(RLObjective, "on_step_end", exit_process)
        run_training(Input(ARTICLES), replace(options, out="stopped"))
    assert_identical_runs(
        run_training(Input(ARTICLES), replace(options, out="stopped")).line(), expected
    )


@pytest.mark.parametrize(
    ("options_class", "topics", "expected"),
    [
        (PretrainOptions, True, {"learning_rate": 3e-5, "max_summary_tokens": 20, "dropout": True}),
        (PretrainOptions, False, {"learning_rate": 5e-5, "epochs": 3}),
        (RlOptions, True, {"baseline": "negative", "reward": ["rougeL"], "batch_size": 128}),
        (RlOptions, False, {"baseline": "self-critical", "learning_rate": 1e-6, "epochs": 20}),
        (
            RlOptions,
            True,
            {"mle_weight": 0.0016, "faithfulness": "monitor", "sample_records": False},
        ),
        (IrlOptions, True, {"learning_rate": 1e-6, "policy_samples": 100, "max_records": 10_000}),
    ],
)
def test_paper_recipes(models, checker_model, options_class, topics, expected):
    records = Input(tiny.build_topic_records(8) if topics else ARTICLES)
    run = run_training(
        records,
        options_class(recipe="paper", model=models["bart"], max_steps=1, max_source_tokens=32),
        MetricOptions(consistency_model=checker_model),
    )
    assert run.read_settings()["options"].items() >= expected.items()
    layout = run.read_settings()["model_settings"]
    assert not layout["choose_sentences"] and not layout["topic_leads"]


@pytest.mark.parametrize(
    ("topic", "reward"),
    [({}, ["topic_mention=0.1"]), ({"topic": "Why so?"}, [])],
)
def test_topic_mention_is_rewarded_only_if_the_references_mention_their_topics(
    models, topic, reward
):
    records = Input([record | topic for record in tiny.build_topic_records(8)])
    run = run_training(
        records, RlOptions(**UNCHECKED, model=models["bart"], max_steps=1, max_source_tokens=32)
    )
    assert run.read_settings()["options"]["reward"] == [
        "contrastive",
        "support=0.1",
        "repetition=-2",
        *reward,
    ]


@pytest.mark.parametrize("importance", ["uniform", "literal"])
def test_algorithm_one_updates_equal_weights_every_f_epochs(pretrained_run, importance):
    flags = {"update_every": 2, "demonstrations": 6, "policy_samples": 10, "importance": importance}
    options = IrlOptions(
        **UNCHECKED, recipe="paper", epochs=3, max_records=8, learning_rate=1e-4, **flags
    )
    run = run_training(Input(pretrained_run.line["path"]), options)
    first, second, third = (entry for entry in read_log(run.path) if "weights" in entry)
    assert first["weights"] == dict.fromkeys(
        ("rougeLsum", "novelty", "coverage", "compression"), 0.25
    )
    assert first["weights"] != second["weights"] == third["weights"]
    assert second["weights"]["rougeLsum"] > 0.25
    assert (second["effective_sample_size"] == pytest.approx(10)) == (importance == "uniform")
    assert first["learning_rate"] == 1e-4


def test_bertscore_and_a_user_function_are_rewards(pretrained_run, tmp_path):
    shutil.copy(tiny.NEWS.with_name("rewards.py"), "custom_rewards.py")
    options = RlOptions(
        **UNCHECKED,
        reward=["bertscore,custom_rewards:few_commas=0.5"],
        baseline="negative",
        max_steps=1,
    )
    encoder = tiny.save_encoder_model(tmp_path / "bert")
    metrics = MetricOptions(bertscore_model=encoder, bertscore_layer=3)
    step = read_log(run_training(Input(pretrained_run.line["path"]), options, metrics).path)[1]
    parts = step["components"]
    assert step["reward"] == pytest.approx(
        parts["bertscore"] + 0.5 * parts["custom_rewards:few_commas"]
    )


def test_policy_collapse_is_logged_and_the_best_checkpoint_is_retained(pretrained_run, capsys):
    options = RlOptions(
        **UNCHECKED,
        recipe="paper",
        reward=["length=-1"],
        baseline="group",
        batch_size=8,
        learning_rate=0.01,
        max_steps=25,
    )
    run = run_training(Input(pretrained_run.line["path"]), options)
    lengths = [entry["length"] for entry in read_log(run.path) if "length" in entry]
    assert lengths[-1] < 1 < 4 < lengths[0]
    assert Path(run.line()["model"]).name == "step-0"
    assert "the warm start, unchanged" in capsys.readouterr().err
    assert {path.name for path in run.state_file.parent.iterdir()} == {
        "state.json",
        "step-0",
        "step-25",
    }


@pytest.mark.parametrize("family", ["bart", "t5"])
def test_merged_lora_checkpoint_reproduces_the_validation_loss(models, family):
    flags = {
        "lora": 4,
        "gradient_checkpointing": True,
        "precision": "float32",
        "learning_rate": 0.01,
    }
    run = run_training(
        Input(ARTICLES),
        PretrainOptions(model=models[family], max_steps=4, max_source_tokens=32, **flags),
    )
    line = run.line()
    before, after = (
        load_file(Path(m, "model.safetensors")) for m in (models[family], line["model"])
    )
    assert before.keys() == after.keys()
    assert {torch.equal(before[name], after[name]) for name in before} == {True, False}

    policy = load_policy(line["model"])
    records = RecordStore(run.data_file).sample_evenly("validation", 300)
    targets = [build_reference_target(policy, record) for record in records]
    loss = -policy.compute_log_probs(policy.encode_prompts(records), targets).sum() / sum(
        map(len, targets)
    )
    assert loss.item() == pytest.approx(line["validation"]["loss"], rel=1e-4)


def test_tensorboard_receives_the_reward_weights(pretrained_run):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run = run_training(
        Input(pretrained_run.line["path"]),
        IrlOptions(**UNCHECKED, max_steps=2, tracker="tensorboard"),
    )
    events = EventAccumulator(str(run.path / "tensorboard")).Reload()
    assert [event.step for event in events.Scalars("weights/log_compression")] == [1, 2]


def test_time_limit_ends_the_run_with_a_checkpoint(pretrained_run):
    run = run_training(
        Input(pretrained_run.line["path"]), PretrainOptions(max_steps=10**6, max_minutes=0.02)
    )
    assert 0 < run.line()["steps"] < 10**6
    assert Path(run.line()["model"], "model.safetensors").exists()


@pytest.mark.parametrize("family", ["bart", "t5"])
def test_non_finite_loss_stops_training_and_preserves_the_last_checkpoint(models, family):
    options = RlOptions(
        **UNCHECKED,
        model=models[family],
        out=Path("run"),
        learning_rate=1e30,
        max_steps=9,
        max_source_tokens=32,
    )
    with pytest.raises(SumtoolError, match="no longer finite"):
        run_training(Input(ARTICLES), options)
    assert all(entry.get("gradient_norm", 0) is not None for entry in read_log("run"))
    saved = load_file("run/checkpoints/step-0/model.safetensors")
    assert all(weight.isfinite().all() for weight in saved.values())


@pytest.mark.parametrize(
    ("flags", "phrases"),
    [
        (["--baseline", "negative"], ["--baseline negative needs a 'negative'", "make-topics"]),
        (["--reward", "topic_mention"], ["topic_mention needs a 'topic'"]),
        (["--reward", "rogue"], ["--reward rogue", "rougeL"]),
        (["--reward", "nowhere:f"], ["cannot load the reward nowhere:f"]),
        (["--baseline", "group", "--samples", 1], ["--samples 2"]),
        (["--baseline", "group", "--beams", 4], ["--beams ranks, and --baseline"]),
        (["--recipe", "paper", "--beams", 4], ["--beams ranks, and --recipe paper"]),
        (["--field=prediction=a", "--field=prediction=b"], ["would make rl repeat every record"]),
        (["--batch-size", 0], ["--batch-size must be at least 1"]),
        (["--model", "/no/such/model"], ["cannot load the model '/no/such/model'"]),
    ],
)
def test_invalid_options_are_rejected_before_training(models, flags, phrases):
    model_flags = [] if "--model" in flags else ["--model", models["bart"]]
    run_cli("rl", *model_flags, "--out", "run", *flags, stdin=ARTICLES).assert_error(*phrases)
    assert not Path("run").exists()


def test_missing_field_error_names_the_file_the_line_and_the_flag(models):
    Path("a.jsonl").write_text('{"text": "a", "summary": "b"}\n{"text": "c", "abstract": "d"}\n')
    result = run_cli("pretrain", "a.jsonl", "--model", models["bart"])
    result.assert_error("a.jsonl, line 2", "'reference'", "--field reference=NAME")


def test_large_batch_is_split_on_a_cpu(models, monkeypatch):
    sizes, encode = [], Seq2SeqPolicy.encode_token_ids

    def record_size(policy, prompts):
        sizes.append((torch.is_grad_enabled(), len(prompts)))
        return encode(policy, prompts)

    monkeypatch.setattr(Seq2SeqPolicy, "encode_token_ids", record_size)
    flags = {"recipe": "paper", "max_steps": 1, "max_source_tokens": 32, "device": "cpu"}
    sumtool.rl(tiny.build_topic_records(40), model=models["bart"], **flags, **UNCHECKED)
    assert max(size for has_gradient, size in sizes if has_gradient) == 8
    assert max(size for has_gradient, size in sizes if not has_gradient) == 32


def test_unsupported_or_damaged_model_is_reported(models, tmp_path):
    with pytest.raises(InputError, match="is a bert model, which is not supported"):
        run_training(
            Input(ARTICLES), PretrainOptions(model=tiny.save_encoder_model(tmp_path / "bert"))
        )
    shutil.copytree(models["bart"], "truncated")
    Path("truncated/model.safetensors").write_bytes(b"12345678 and no more")
    with pytest.raises(InputError, match="damaged"):
        run_training(Input(ARTICLES), PretrainOptions(model="truncated", out=Path("run")))
    valid_options = PretrainOptions(
        model=models["bart"], out=Path("run"), max_steps=1, max_source_tokens=32
    )
    assert run_training(Input(ARTICLES[1:]), valid_options).line()["steps"] == 1


@pytest.mark.parametrize("family", ["bart", "t5"])
def test_plain_generate_on_a_checkpoint_matches_decode(models, family):
    records = [r | {"reference": " ".join(r["highlights"].split()[:6])} for r in ARTICLES]
    records = [{"source": r["article"][:400], "reference": r["reference"]} for r in records]
    run = sumtool.pretrain(records, model=models[family], max_steps=20, learning_rate=0.005)
    directory = run.line()["model"]
    policy = load_policy(directory)
    assert policy.model.generation_config.early_stopping is True
    # A sample selects the PyTorch engine. CTranslate2 renormalizes after an n-gram ban.
    for record in sumtool.decode(records, model=directory, samples=1, beams=4, device="cpu"):
        input_ids = torch.tensor([policy.prompt_builder.build_prompt(record)])
        output = AutoModelForSeq2SeqLM.from_pretrained(directory).generate(input_ids)[0].tolist()
        output = output[len(policy.settings.decoder_start_ids) :]
        assert policy.prompt_builder.decode_summary(output) == record["prediction"]


def test_training_preserves_the_random_state_of_the_host(models):
    state = torch.get_rng_state()
    sumtool.pretrain(ARTICLES, model=models["bart"], max_steps=1, lora=2, dropout=True)
    assert torch.equal(torch.get_rng_state(), state)
