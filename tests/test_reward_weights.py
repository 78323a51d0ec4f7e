"""The IRL weight updates, against simulated policies whose response is known."""

import numpy as np
import pytest

from sumtool.rewards.weights import MaxEntWeights, RegularizedWeights, compute_feature_scales

FEATURES = np.array([[0.1, 3], [0.5, 1], [0.9, 2], [0.3, 4], [0.7, 5], [0.2, 0]])


def softmax(logits):
    exponentials = np.exp(logits - logits.max())
    return exponentials / exponentials.sum()


def test_uniform_updates_recover_the_true_weights_from_an_optimal_policy():
    true_weights, rng = np.array([2, -0.4]), np.random.default_rng(0)
    references = rng.choice(FEATURES, 50_000, p=softmax(FEATURES @ true_weights))
    weights = MaxEntWeights(
        np.zeros(2), np.ones(2, bool), np.zeros(2), 0.4, use_importance_weights=False
    )
    for _ in range(400):
        samples = rng.choice(FEATURES, 5000, p=softmax(FEATURES @ weights.values))
        effective_sample_size = weights.update(references, samples, np.zeros(5000))
    assert weights.values == pytest.approx(true_weights, abs=0.1)
    assert effective_sample_size == pytest.approx(5000)


def simulate_policy(target, unit=1, strictness=0.04, cost=0.0):
    """Return (feature, weight) at each step, for a feature that moves with its weight in [0, 1].

    The fixed reward pulls the feature back to its initial value, in proportion to `cost`.
    """
    rng = np.random.default_rng(0)
    scales = compute_feature_scales(unit * rng.normal(target, 0.25, (1000, 1)), ["novelty"])
    weights = RegularizedWeights(
        np.zeros(1), np.ones(1, bool), np.zeros(1), 0.002, scales, strictness
    )
    feature, history = 0.3, []
    for _ in range(2000):
        weight = unit * weights.values[0]
        feature = np.clip(feature + 0.02 * (weight - cost * (feature - 0.3)), 0, 1)
        weights.update(unit * np.array([target - feature + rng.normal(0, 0.05)]))
        history.append((feature, weight))
    return np.array(history)


def test_cost_free_target_is_reached_without_overshoot_and_the_weight_converges():
    features, weights = simulate_policy(0.67).T
    assert np.abs(features[-500:] - 0.67).max() < 0.03
    assert features.max() < 0.7
    assert weights[-500:].std() < weights.max() / 10


@pytest.mark.parametrize("strictness", [0.04, 0.4])
def test_gap_closes_until_its_penalty_balances_its_cost(strictness):
    features, _ = simulate_policy(0.67, strictness=strictness, cost=0.6).T
    penalty = strictness / 0.25**2
    closed_fraction = (features[-500:].mean() - 0.3) / (0.67 - 0.3)
    assert closed_fraction == pytest.approx(penalty / (penalty + 0.6), abs=0.03)


def test_unreachable_target_leaves_the_weight_bounded():
    _, weights = simulate_policy(3).T
    assert weights[-100:].mean() == pytest.approx(weights[500:600].mean(), rel=0.02)
    assert weights.max() < 0.04 * (3 - 0.3) / 0.3**2


def test_update_is_invariant_to_the_unit_of_a_feature():
    np.testing.assert_allclose(simulate_policy(0.67, unit=100), simulate_policy(0.67), atol=1e-9)


def test_fixed_weight_is_constant_despite_a_persistent_gap():
    weights = RegularizedWeights(
        np.array([1.0, 0]), np.array([False, True]), np.zeros(2), 0.002, np.ones(2), 0.04
    )
    for _ in range(100):
        weights.update(np.array([0.7, 0.1]))
    assert weights.values[0] == 1
    assert weights.values[1] > 0


def test_weight_returns_to_its_initial_value_without_a_gap():
    weights = RegularizedWeights(
        np.zeros(1), np.ones(1, bool), np.array([0.3]), 0.002, np.array([0.2]), 0.04
    )
    for gap in [0.5] * 10 + [0] * 300:
        weights.update(np.array([gap]))
    assert weights.values == pytest.approx([0.3], abs=1e-4)


def test_extreme_importance_ratios_do_not_overflow_and_give_a_sample_size_of_one():
    weights = MaxEntWeights(
        np.zeros(2), np.ones(2, bool), np.ones(2), 0.1, use_importance_weights=True
    )
    log_probs = np.array([-900.0, -2000, -50, -60, -70, -80])
    assert weights.update(FEATURES, FEATURES, log_probs) == pytest.approx(1)
    assert weights.values == pytest.approx(1 + 0.1 * (FEATURES.mean(0) - FEATURES[1]))
