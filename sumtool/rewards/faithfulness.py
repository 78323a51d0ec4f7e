"""Faithfulness as a constraint on reward training (methods.md, "Faithfulness").

A summary's faithfulness is the probability that the source supports its least supported sentence.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sumtool.metrics.consistency import Consistency
from sumtool.records import Record

# The components that a false statement raises.
NOVELTY_COMPONENTS = ("novel1", "novel2", "novelty", "novel4")

# A false summary always loses this much reward, which is 15 points of ROUGE.
MIN_MULTIPLIER = 0.15
# It also loses this many standard deviations of the rewards of one record's outputs.
_MIN_MULTIPLIER_IN_STDS = 6
# The weight of faithfulness in checkpoint selection: a constant near the usual multiplier.
SELECTION_WEIGHT = 0.5
_MAX_MULTIPLIER = 100.0
# The step size of the multiplier's logarithm.
_MULTIPLIER_LEARNING_RATE = 0.5
# A summary with fewer than this fraction of its reference's words gets only partial credit.
_MIN_LENGTH_RATIO = 0.5
# The `calibrated` protocol is fitted to avoid false alarms, and passes many sentences of a small
# model that are false half of the time. This moves its threshold above those.
_CALIBRATED_LOG_ODDS_OFFSET = -5


@dataclass(frozen=True)
class FaithfulnessChecker:
    """Measures faithfulness: the `min_consistency` of `metric`, on a stricter scale."""

    metric: Consistency

    def __call__(self, records: Sequence[Record]) -> np.ndarray:
        """Return the faithfulness of each record's prediction, from 0 to 1."""
        # A cached score was rounded within another batch, which a resumed run would not repeat.
        self.metric.clear_cache()
        probabilities = np.array(self.metric(records)["min_consistency"].values, float)
        if self.metric.protocol_name != "calibrated":
            return probabilities
        scaled = probabilities * math.exp(_CALIBRATED_LOG_ODDS_OFFSET)
        return scaled / (scaled + (1 - probabilities))


@dataclass
class FaithfulnessConstraint:
    """A Lagrangian penalty that holds mean faithfulness at or above `target`.

    Attributes:
        checker: Measures faithfulness.
        target: The initial model's mean on the validation records, once it has been measured.
        multiplier: The reward that a summary with faithfulness 0 loses.
        expected_length: The word count that takes the place of each reference's, if any.
    """

    checker: FaithfulnessChecker
    target: float = 0
    multiplier: float = MIN_MULTIPLIER
    expected_length: float | None = None

    def compute_penalties(self, credits: np.ndarray, novelty_rewards: np.ndarray) -> np.ndarray:
        """Return what each output loses: the multiplier, and whatever its novelty earned.

        Args:
            credits: The result of `compute_faithfulness_credits`.
            novelty_rewards: The part of each output's reward that comes from novelty.
        """
        return (1 - credits) * (self.multiplier + np.maximum(novelty_rewards, 0))

    def update_multiplier(self, faithfulness: float, reward_std: float) -> None:
        """Take one step of dual ascent.

        Args:
            faithfulness: The mean of a step's decoded outputs.
            reward_std: The typical standard deviation of the rewards of one record's outputs,
                before the penalty.
        """
        minimum = max(MIN_MULTIPLIER, _MIN_MULTIPLIER_IN_STDS * reward_std)
        factor = math.exp(_MULTIPLIER_LEARNING_RATE * (self.target - faithfulness))
        self.multiplier = min(max(self.multiplier * factor, minimum), _MAX_MULTIPLIER)


def compute_faithfulness_credits(
    faithfulness: np.ndarray, length_ratios: np.ndarray, is_complete: np.ndarray
) -> np.ndarray:
    """Discount `faithfulness` for outputs that avoid a false statement by saying too little.

    Args:
        faithfulness: The checker's result for each output.
        length_ratios: Each output's length divided by its reference's.
        is_complete: False for an output that the token limit cut, which gets no credit.
    """
    return faithfulness * np.minimum(length_ratios / _MIN_LENGTH_RATIO, 1) * is_complete
