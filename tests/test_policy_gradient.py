"""Exact checks on models so small that every output can be enumerated."""

from collections import Counter
from itertools import product

import numpy as np
import pytest
import torch

from sumtool.records import Record
from sumtool.rewards.weights import MaxEntWeights
from sumtool.training.algorithms import PolicyGradient
from sumtool.training.rollouts import Rollout
from sumtool.training.sampler import Example
from tests import tiny
from tests.objectives import build_objective, compute_batch_losses, generate_rollouts, load_policy

WORDS = ["rain", "road", "wind"]
EOS = tiny.SPECIAL.index("</s>")
TOKENS = range(len(tiny.SPECIAL + WORDS))
OUTPUTS = [[EOS]] + [[first, second] for first in TOKENS if first != EOS for second in TOKENS]
RECORD = Record(
    {"source": "rain road wind rain", "reference": "rain road", "negative": "rain wind"}
)
LIMITS = {"min_summary_tokens": 0, "max_summary_tokens": 2}
TEMPERATURE = 0.8


@pytest.fixture(scope="module", params=["bart", "t5"])
def model_directory(request, tmp_path_factory):
    return tiny.save_seq2seq_model(tmp_path_factory.mktemp("enumerable"), request.param, WORDS)


@pytest.fixture
def policy(model_directory):
    policy = load_policy(model_directory, **LIMITS)
    with torch.no_grad():  # Flatten the distribution, so that no output is negligible.
        policy.model.get_output_embeddings().weight *= 0.4
    return policy


def build_policy_gradient(policy, baseline, reward="rougeL", **arguments):
    algorithm = PolicyGradient(baseline, 2 if baseline == "group" else 1, TEMPERATURE)
    return build_objective(policy, algorithm, [RECORD], reward, **arguments)


def compute_probabilities(policy, temperature=TEMPERATURE):
    return policy.compute_log_probs(policy.encode_prompts([RECORD]), OUTPUTS, [temperature]).exp()


def compute_expected_reward(objective):
    decode = objective.policy.prompt_builder.decode
    predictions = [RECORD.with_fields(prediction=decode(output)) for output in OUTPUTS]
    rewards = objective.components.compute_features(predictions) @ objective.weights.values
    return compute_probabilities(objective.policy) @ torch.tensor(rewards).float()


def compute_gradient(policy, value):
    parameters = list(policy.model.parameters())
    return torch.cat([part.flatten() for part in torch.autograd.grad(value, parameters)])


def compute_expected_gradient(objective, record=RECORD):
    """Return the loss's gradient, averaged exactly over every possible set of samples."""
    policy, example = objective.policy, Example(record, (0,))
    probabilities = compute_probabilities(policy).detach()
    draws = list(product(range(len(OUTPUTS)), repeat=objective.algorithm.num_samples))
    greedy = generate_rollouts(policy, [example], [0])[0].greedy
    greedy = greedy if objective.algorithm.num_beams else None
    rollouts = [Rollout(example, [OUTPUTS[index] for index in draw], greedy) for draw in draws]
    losses = objective.compute_rollout_losses(rollouts).losses
    return compute_gradient(policy, losses @ probabilities[torch.tensor(draws)].prod(1))


def test_enumerated_outputs_have_total_probability_one(policy):
    assert compute_probabilities(policy).sum().item() == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("baseline", ["none", "self-critical", "negative", "group"])
def test_each_baseline_gives_the_exact_gradient_of_the_expected_reward(policy, baseline):
    objective = build_policy_gradient(policy, baseline)
    exact = compute_gradient(policy, compute_expected_reward(objective))
    assert exact.norm() > 0.01
    torch.testing.assert_close(compute_expected_gradient(objective), -exact, atol=2e-6, rtol=1e-3)


@pytest.mark.parametrize("baseline", ["self-critical", "negative", "group"])
def test_one_sampled_step_raises_the_expected_reward(policy, baseline):
    objective = build_policy_gradient(policy, baseline)
    initial_reward = compute_expected_reward(objective).item()
    examples = [Example(RECORD, (seed,)) for seed in range(512)]
    compute_batch_losses(objective, examples).losses.mean().backward()
    torch.optim.SGD(policy.model.parameters(), 0.02).step()
    assert compute_expected_reward(objective).item() > initial_reward


@pytest.mark.parametrize(
    ("baseline", "greedy", "expected_advantage"),
    [("none", None, 1), ("negative", None, 0.5), ("self-critical", [4, EOS], 1 / 3)],
)
def test_baseline_is_the_reward_of_the_named_summary(policy, baseline, greedy, expected_advantage):
    # The sample "rain road" has reward 1, and the greedy output "rain" has 2/3.
    rollout = Rollout(Example(RECORD, (0,)), [[4, 5]], greedy)
    (loss,) = build_policy_gradient(policy, baseline).compute_rollout_losses([rollout]).losses
    log_prob = policy.compute_log_probs(policy.encode_prompts([RECORD]), [[4, 5]], [TEMPERATURE])
    assert (loss / -log_prob).item() == pytest.approx(expected_advantage, rel=1e-4)


def test_only_the_contrastive_reward_makes_the_gradient_depend_on_the_negative(policy):
    def measure_change(objective):
        changed = compute_expected_gradient(objective, RECORD.with_fields(negative="road"))
        return (compute_expected_gradient(objective) - changed).norm()

    assert measure_change(build_policy_gradient(policy, "negative")) < 1e-5
    assert measure_change(build_policy_gradient(policy, "none", "contrastive")) > 1e-3


def test_kl_penalty_gives_the_exact_gradient_of_the_divergence(policy, model_directory):
    reference_policy = load_policy(model_directory, **LIMITS)
    objective = build_policy_gradient(
        policy, "group", kl_coefficient=0.3, reference_policy=reference_policy
    )
    probabilities = compute_probabilities(policy)
    reference_probabilities = compute_probabilities(reference_policy).detach()
    divergence = probabilities @ (probabilities / reference_probabilities).log()
    exact = compute_gradient(policy, compute_expected_reward(objective) - 0.3 * divergence)
    assert divergence > 0.01
    torch.testing.assert_close(compute_expected_gradient(objective), -exact, atol=1e-5, rtol=1e-3)


def draw_samples(policy, count, temperature):
    return generate_rollouts(policy, [Example(RECORD, (1,))], [temperature] * count)[0].completions


@pytest.mark.parametrize("temperature", [0.6, 1])
def test_sampled_frequencies_match_rescored_probabilities(policy, temperature):
    """The checkpoint's settings include beams, top-k and n-gram blocking, which would fail this."""
    count = 20_000
    frequencies = Counter(map(tuple, draw_samples(policy, count, temperature)))
    expected = count * compute_probabilities(policy, temperature).detach().numpy()
    observed = np.array([frequencies[tuple(output)] for output in OUTPUTS])
    assert observed.sum() == count
    assert (np.abs(observed - expected) < 4.5 * np.sqrt(expected) + 2).all()


def compute_features(policy, outputs):
    texts = [policy.prompt_builder.decode(output) for output in outputs]
    return np.array([[text.count("rain"), len(text.split())] for text in texts], float)


def test_importance_sampling_recovers_the_true_weights(policy):
    true_weights, rng = np.array([1.2, -0.7]), np.random.default_rng(0)
    features = compute_features(policy, OUTPUTS)
    potentials = np.exp(features @ true_weights)
    references = rng.choice(features, 20_000, p=potentials / potentials.sum())
    samples = draw_samples(policy, 20_000, 2)
    with torch.no_grad():
        log_probs = policy.compute_log_probs(policy.encode_prompts([RECORD]), samples, [2]).numpy()

    weights = MaxEntWeights(
        np.zeros(2), np.ones(2, bool), np.zeros(2), 1, use_importance_weights=True
    )
    sample_features = compute_features(policy, samples)
    for _ in range(200):
        effective_sample_size = weights.update(references, sample_features, log_probs)
    assert weights.values == pytest.approx(true_weights, abs=0.08)
    assert 1000 < effective_sample_size < 20_000
