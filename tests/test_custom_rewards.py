"""Rewards that need no references: callables and the length target."""

from functools import partial

import pytest

import sumtool
from sumtool.errors import InputError
from tests import tiny

DOCUMENTS = [{"source": row["article"]} for row in tiny.load_articles()[:20]]


def count_word(word, records):
    return [record["prediction"].split().count(word) for record in records]


def count_characters(records):
    return [len(record["prediction"]) for record in records]


@pytest.fixture
def train(pretrained_run):
    flags = {"model": pretrained_run.line["model"], "faithfulness": "off", "max_steps": 1}
    return lambda records=DOCUMENTS, **changes: sumtool.rl(records, **flags | changes)


def test_callables_are_weighted_and_validation_shows_each(train, capsys):
    reward = {
        count_characters: 0.01,
        partial(count_word, "the"): 2,
        lambda records: [1] * len(records): 0.5,
        lambda records: [3] * len(records): -1,
        "repetition": -2,
    }
    run = train(reward=reward)
    initial, step, _ = run.log()
    assert step["weights"] == {
        f"{__name__}:count_characters": 0.01,
        "callable:count_word": 2,
        "callable:lambda": 0.5,
        "callable:lambda_2": -1,
        "repetition": -2,
    }
    metrics = initial["validation"]
    assert metrics["components/callable:lambda_2"] == 3
    terms = (weight * metrics[f"components/{name}"] for name, weight in step["weights"].items())
    assert metrics["reward"] == pytest.approx(sum(terms))
    assert "callable:lambda_2 3.000" in capsys.readouterr().err


def test_lambdas_in_reward_and_components_stay_distinct(pretrained_run):
    run = sumtool.irl(
        pretrained_run.line["path"],
        reward=lambda records: [1] * len(records),
        components=lambda records: [2] * len(records),
        faithfulness="off",
        max_steps=1,
    )
    assert list(run.log())[1]["components"] == {
        "callable:lambda": 1,
        "callable:lambda_component": 2,
    }


def test_closure_with_another_value_makes_a_different_run(train):
    def build_reward(value):
        return lambda records: [value] * len(records)

    assert train(reward=build_reward(1), out="run").line()["steps"] == 1
    assert train(reward=build_reward(1), out="run").line()["steps"] == 1
    with pytest.raises(InputError, match="the code of the reward callable:lambda has changed"):
        train(reward=build_reward(2), out="run")
    with pytest.raises(InputError, match="top level of a module"):
        train(reward=build_reward(1), processes=2)


def test_length_target_trains_without_references(train, checker_model):
    flags = {"baseline": "group", "max_steps": 12, "learning_rate": 0.002}
    run = train(target_words=12, reward="length_target", **flags)
    rewards = [entry["reward"] for entry in run.log() if "reward" in entry]
    assert sum(rewards[-3:]) > sum(rewards[:3]) + 0.3
    final = run.line()["validation"]
    assert "loss" not in final and "rougeL" not in final
    assert "length_target" in sumtool.report(run)

    run = train(reward="consistency", faithfulness="constrain", consistency_model=checker_model)
    assert 0 <= run.line()["validation"]["faithfulness"] <= 100


def test_only_the_validation_split_may_have_references(train, checker_model):
    rows = [row | {"split": "train"} for row in DOCUMENTS[:18]]
    rows += [row | {"split": "validation", "reference": "News."} for row in DOCUMENTS[18:]]
    flags = {"faithfulness": "constrain", "consistency_model": checker_model}
    assert "rougeL" in train(rows, reward="support", **flags).line()["validation"]


def test_length_target_beyond_the_model_lowers_the_token_limit(train):
    settings = train(target_words=100).read_settings()["model_settings"]
    assert settings["max_summary_tokens"] == settings["target_positions"] - 3


@pytest.mark.parametrize(
    ("records", "flags", "message"),
    [
        (DOCUMENTS, {}, "pass --target-words or a --reward that needs none"),
        (DOCUMENTS, {"reward": "rougeL,support"}, "needs a 'reference'"),
        (DOCUMENTS, {"reward": "support", "mle_weight": 0.1}, "needs a 'reference'"),
        (DOCUMENTS, {"reward": "length_target"}, "needs --target-words"),
        (DOCUMENTS, {"reward": "support", "model": None}, "needs a --model"),
        (
            [row | {"reference": "News."} for row in DOCUMENTS[:18]] + DOCUMENTS[18:],
            {"reward": "support"},
            "some records have a 'reference'",
        ),
    ],
)
def test_missing_requirement_is_refused(train, records, flags, message):
    with pytest.raises(InputError, match=message):
        train(records, **flags)
