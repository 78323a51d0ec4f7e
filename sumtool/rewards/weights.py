"""The weights of a reward's components, and the two IRL updates that learn them.

Every array has one entry for each component. A gap is the references' mean feature value minus
the policy outputs' mean.
"""

from dataclasses import dataclass

import numpy as np

from sumtool.rewards.faithfulness import NOVELTY_COMPONENTS

# A fifth of the length. With the references' standard deviation, outputs would stay too short; with
# a tenth, the weight oscillates with the noise of each batch.
_LOG_COMPRESSION_SCALE = 0.2


@dataclass
class RewardWeights:
    """Constant weights.

    Attributes:
        fixed: The weights given with --reward.
    """

    fixed: np.ndarray

    @property
    def values(self) -> np.ndarray:
        """The current weights."""
        return self.fixed

    def compute_selection_score(self, outputs: np.ndarray, references: np.ndarray) -> float:
        """Return a score for checkpoint selection that is comparable throughout a run.

        Args:
            outputs: The mean features of the decoded outputs.
            references: The mean features of the references.
        """
        return float(self.fixed @ outputs)


@dataclass
class LearnedWeights(RewardWeights):
    """Weights with a learned part, which is added to the fixed part.

    Attributes:
        learned_mask: True for the components whose weight is learned.
        initial: The initial value of the learned part.
        learning_rate: The step size of an update.
    """

    learned_mask: np.ndarray
    initial: np.ndarray
    learning_rate: float

    def __post_init__(self) -> None:
        self.learned = self.initial

    @property
    def values(self) -> np.ndarray:
        return self.fixed + self.learned

    def set_values(self, values: np.ndarray) -> None:
        """Restore the current weights to `values`."""
        self.learned = values - self.fixed


@dataclass
class RegularizedWeights(LearnedWeights):
    """The maximum-entropy gradient step with a Gaussian prior on the weights.

    A weight converges to its initial value plus `strictness` times its gap, with the feature
    measured in units of its scale. A gap therefore closes only while that costs little fixed
    reward, and the weights stay bounded while the policy lags behind them.

    Attributes:
        scales: The unit of each feature, from `compute_feature_scales`.
        strictness: The variance of the prior.
    """

    scales: np.ndarray
    strictness: float

    def update(self, gaps: np.ndarray) -> None:
        """Take one step from a batch's `gaps`."""
        equilibrium = self.initial + self.strictness * self.learned_mask * gaps / self.scales**2
        step_fraction = min(self.learning_rate / self.strictness, 1)
        self.learned = self.learned + step_fraction * (equilibrium - self.learned)

    def compute_selection_score(self, outputs: np.ndarray, references: np.ndarray) -> float:
        """Return the fixed reward minus the quadratic penalty whose gradient the weights are."""
        gaps = ((references - outputs) / self.scales)[self.learned_mask]
        return float((self.fixed + self.initial) @ outputs - self.strictness * (gaps @ gaps) / 2)


@dataclass
class MaxEntWeights(LearnedWeights):
    """Gradient ascent on the likelihood of the references (IRL paper, Eqs. 5 to 8).

    Attributes:
        use_importance_weights: Weight each sample by exp(reward) / probability, not uniformly.
    """

    use_importance_weights: bool

    def update(self, references: np.ndarray, samples: np.ndarray, log_probs: np.ndarray) -> float:
        """Take one step.

        Args:
            references: The features of N references, with shape (N, components).
            samples: The features of M samples of the policy, with shape (M, components).
            log_probs: The samples' log-probabilities under the policy, with shape (M,).

        Returns:
            The effective sample size, from 1 to M.
        """
        logits = np.zeros(len(samples))
        if self.use_importance_weights:
            logits = samples @ self.values - log_probs
        importance = np.exp(logits - logits.max())
        importance /= importance.sum()
        gradient = references.mean(0) - importance @ samples
        self.learned = self.learned + self.learning_rate * self.learned_mask * gradient
        return float(1 / (importance @ importance))


def compute_feature_scales(
    reference_features: np.ndarray, names: list[str], min_novelty_scale: float = 0
) -> np.ndarray:
    """Return each feature's standard deviation, but at least a tenth of its mean magnitude.

    Args:
        reference_features: The features of the references, with shape (records, components).
        names: The component names.
        min_novelty_scale: The minimum for the novelty components.
    """
    magnitudes = np.abs(reference_features).mean(0)
    scales = np.maximum(reference_features.std(0), np.where(magnitudes > 0, magnitudes, 1) / 10)
    scales = np.maximum(scales, min_novelty_scale * np.isin(names, NOVELTY_COMPONENTS))
    scales[np.equal(names, "log_compression")] = _LOG_COMPRESSION_SCALE
    return scales
