"""The faithfulness constraint of `rl` and `irl`."""

import numpy as np
import pytest

import sumtool
from sumtool.errors import InputError
from sumtool.metrics.base import MetricOptions
from sumtool.metrics.registry import build_metric
from sumtool.records import Record
from sumtool.rewards.faithfulness import (
    MIN_MULTIPLIER,
    SELECTION_WEIGHT,
    FaithfulnessChecker,
    FaithfulnessConstraint,
)
from sumtool.rewards.weights import RewardWeights
from sumtool.training.algorithms import Ranking
from sumtool.training.config import RunSettings
from sumtool.training.rollouts import Rollout
from sumtool.training.sampler import Example
from sumtool.utils.devices import DeviceConfig
from tests import tiny
from tests.objectives import build_objective, load_policy

RECORD = Record(
    {
        "source": "The town council met on Monday to talk about roads. It voted to close the "
        "old school in June, because the roof is unsafe. Parents were told last week.",
        "reference": "The council will close the old school in June because its roof is unsafe.",
    }
)
GERMAN = [
    {
        "source": f"Der Stadtrat hat am Montag beschlossen, dass die alte Schule Nummer {index} "
        "geschlossen wird, weil das Dach nicht mehr sicher ist und niemand es bezahlen kann.",
        "reference": "Die alte Schule wird geschlossen.",
    }
    for index in range(20)
]


def get_validations(run):
    return [entry["validation"] for entry in run.log() if "validation" in entry]


def get_steps(run):
    return [entry for entry in run.log() if "loss" in entry]


@pytest.fixture
def train(pretrained_run, checker_model):
    def run_trainer(command, **flags):
        return command(pretrained_run.line["path"], consistency_model=checker_model, **flags)

    return run_trainer


def test_true_summary_outranks_every_way_to_game_the_default_checker(
    models, require_hub_model, monkeypatch
):
    require_hub_model(MetricOptions.consistency_model)
    metric = build_metric("consistency", MetricOptions(), DeviceConfig("cpu", "int8"), ())
    true = "The council voted to close the old school in June because the roof is unsafe."
    false = "The council voted to keep the old school open in June because its roof is safe."
    outputs = {
        "true": true,
        "false": false,
        "false in lower case": false.lower(),
        "lead": "The town council met on Monday to talk about roads.",
        "copy": "It voted to close the old school in June, because the roof is unsafe.",
        "short": "The council met.",
        "empty": "",
        "cut": true,
    }
    texts = list(outputs.values())
    policy = load_policy(models["bart"])
    monkeypatch.setattr(policy.prompt_builder, "decode_summary", lambda ids: texts[ids[0]])
    constraint = FaithfulnessConstraint(FaithfulnessChecker(metric))
    objective = build_objective(
        policy, Ranking(4, 2, 1), [RECORD], "rougeLsum,novelty", constraint=constraint
    )
    objective.weights = RewardWeights(np.array([1, 0.25]))
    completions = [[index] for index in range(len(texts))]
    is_complete = [name != "cut" for name in outputs]
    rollouts = [Rollout(Example(RECORD, (0,)), completions, None, is_complete)]

    features = objective.compute_rollout_features(rollouts)
    # A copy is certain and a paraphrase is not, so a policy far below its target learns to copy.
    for constraint.multiplier, expected in ((MIN_MULTIPLIER, "true"), (10, "copy")):
        rewards = dict(zip(outputs, objective.compute_rewards(rollouts, features)[0], strict=True))
        assert max(rewards, key=rewards.get) == expected
        assert rewards["false in lower case"] < rewards["true"] - 0.8 * constraint.multiplier


def test_vague_entailment_passes_score_but_not_training(require_hub_model):
    require_hub_model(MetricOptions.consistency_model)
    metric = build_metric("consistency", MetricOptions(), DeviceConfig("cpu", "int8"), ())
    texts = ["Parents were told last week.", "Parents were told on Monday about the roof."]
    texts += ["The council met last week.", "The school is unsafe.", "Parents met the council."]
    records = [RECORD.with_fields(prediction=text) for text in texts]
    scores = np.array(metric(records)["min_consistency"].values)
    faithfulness = FaithfulnessChecker(metric)(records)
    assert faithfulness[0] == 1
    assert np.array_equal(np.argsort(scores), np.argsort(faithfulness))
    assert any((scores > 0.5) & (faithfulness < 0.5))


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({}, (2.5e-5, 0.1)),
        ({"baseline": "group"}, (8e-6, 0.01)),
        ({"faithfulness": "off"}, (8e-6, 0.01)),
    ],
)
def test_only_constrained_ranking_on_topics_has_the_higher_rate_and_mle_weight(
    train, flags, expected
):
    config = RunSettings.load(train(sumtool.rl, max_steps=1, **flags)).config
    assert (config.learning_rate, config.mle_weight) == expected


def test_novelty_earns_nothing_in_a_false_summary():
    constraint = FaithfulnessConstraint(None, multiplier=1)
    novelty_rewards = np.array([0.2, 0.2, -0.2])
    penalties = constraint.compute_penalties(np.array([1, 0, 0]), novelty_rewards)
    assert novelty_rewards - penalties == pytest.approx([0.2, -1, -1.2])


def test_multiplier_rises_below_the_target_and_returns_to_its_minimum_above_it():
    constraint = FaithfulnessConstraint(None, target=0.8)
    for _ in range(20):
        constraint.update_multiplier(0.5, reward_std=0)
    assert constraint.multiplier > 10 * MIN_MULTIPLIER
    for _ in range(40):
        constraint.update_multiplier(1, reward_std=0)
    assert constraint.multiplier == MIN_MULTIPLIER


def test_false_output_ranks_last_after_one_step_for_a_reward_of_any_scale():
    rewards, credits = np.array([30.0, 20.0, 10.0]), np.array([0, 1, 1])
    constraint = FaithfulnessConstraint(None, target=0.8)
    constraint.update_multiplier(0.9, rewards.std())
    assert np.argmin(rewards - constraint.compute_penalties(credits, np.zeros(3))) == 0


@pytest.mark.parametrize(("later_faithfulness", "expected_step"), [(0.7, 0), (0.9, 2)])
def test_checkpoint_below_the_initial_faithfulness_is_never_selected(
    train, monkeypatch, later_faithfulness, expected_step
):
    values = iter([0.8])
    monkeypatch.setattr(
        FaithfulnessChecker,
        "__call__",
        lambda _, records: np.full(len(records), next(values, later_faithfulness)),
    )
    # All checkpoints then have the same merit, and a tie selects the last.
    monkeypatch.setattr("sumtool.training.objectives.rl.SELECTION_WEIGHT", 0)
    run = train(sumtool.rl, max_steps=2, learning_rate=0, reward="rougeL=0")
    assert run.load_trainer_state().best_step == expected_step
    first, second = (entry["multiplier"] for entry in get_steps(run))
    assert (second > first) == (later_faithfulness < 0.8)


def test_faithfulness_raises_the_merit_of_a_checkpoint(train, monkeypatch):
    values = iter([0.8])
    monkeypatch.setattr(
        FaithfulnessChecker, "__call__", lambda _, records: np.full(len(records), next(values, 0.9))
    )
    initial, final = get_validations(train(sumtool.rl, max_steps=1, learning_rate=0))
    assert final["merit"] - initial["merit"] == pytest.approx(10 * SELECTION_WEIGHT)


def test_constraint_trains_the_policy_to_avoid_what_the_checker_rejects(train, monkeypatch):
    def reject_articles(_, records):
        return np.array([0.8 ** record["prediction"].split().count("the") for record in records])

    monkeypatch.setattr(FaithfulnessChecker, "__call__", reject_articles)
    flags = {"max_steps": 12, "learning_rate": 0.003, "reward": "rougeL=0", "mle_weight": 0}
    initial, final = get_validations(train(sumtool.rl, **flags))
    assert final["faithfulness"] > initial["faithfulness"] + 5


def test_paper_recipe_reports_faithfulness_without_training_on_it(train):
    flags = {"recipe": "paper", "max_steps": 2, "batch_size": 4}
    monitored, unchecked = (
        train(sumtool.rl, **flags),
        train(sumtool.rl, faithfulness="off", **flags),
    )
    assert all(0 <= metrics["faithfulness"] <= 100 for metrics in get_validations(monitored))
    assert "faithfulness" not in get_validations(unchecked)[0]
    assert [e["loss"] for e in get_steps(monitored)] == [e["loss"] for e in get_steps(unchecked)]


def test_language_that_the_checker_cannot_read_gets_no_novelty_reward(tmp_path):
    words = GERMAN[0]["source"].replace(",", " ,").replace(".", " .").split()
    words = list(dict.fromkeys([*words, "Die", *map(str, range(20))]))
    model = tiny.save_seq2seq_model(tmp_path / "model", "bart", words)
    run = sumtool.irl(GERMAN, model=model, max_steps=1)
    assert "novelty" not in run.line()["reward_weights"]
    assert "log_compression" in run.line()["reward_weights"]
    with pytest.raises(InputError, match="cannot read the language"):
        sumtool.irl(GERMAN, model=model, faithfulness="constrain")


def test_missing_checker_is_refused_before_training(pretrained_run, tmp_path):
    with pytest.raises(InputError, match="unless --faithfulness is off"):
        sumtool.rl(pretrained_run.line["path"], consistency_model=str(tmp_path / "missing"))
