"""Means, intervals and tests over several seeds, with seeds and documents both as random samples.

The variance of an estimate has a component for each system's seeds and one for the documents. The
margin of error is `sqrt(sum(t ** 2 * variance))`, where each component has the Student quantile `t`
of its own degrees of freedom (Banerjee's interval). Unlike Welch's test, it does not estimate the
degrees of freedom from the variances, which two or three seeds determine poorly.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import stdtrit

from sumtool.evaluation.formatting import is_reference_output
from sumtool.evaluation.significance import ScoreAccumulator, round_score

_ALPHA = 0.05
_MIN_P_VALUE = 1e-6


class _Estimate(NamedTuple):
    """A mean over seeds, or a difference of two.

    Attributes:
        value: The estimate.
        seed_components: The variance and the degrees of freedom for each system with several seeds.
        residuals: The contribution of each bucket of documents to the error of `value`.
        bucket_count: The number of buckets to which the output applies.
    """

    value: float
    seed_components: list[tuple[float, int]]
    residuals: np.ndarray
    bucket_count: int

    def compute_margin(self, alpha: float) -> float:
        degrees = self.bucket_count - 1
        document_variance = self.residuals @ self.residuals * self.bucket_count / degrees
        variances, all_degrees = np.array([*self.seed_components, (document_variance, degrees)]).T
        return float(np.sqrt(stdtrit(all_degrees, alpha / 2) ** 2 @ variances))

    def compute_interval(self) -> list[float] | None:
        if self.bucket_count < 2:
            return None
        margin = self.compute_margin(_ALPHA)
        return [round_score(self.value - margin), round_score(self.value + margin)]

    def compute_p_value(self) -> float:
        """Return the smallest alpha whose interval excludes 0."""
        if self.bucket_count < 2 or not round_score(self.value):
            return 1.0
        if self.compute_margin(_MIN_P_VALUE) <= abs(self.value):
            return _MIN_P_VALUE
        return brentq(lambda alpha: self.compute_margin(alpha) - abs(self.value), _MIN_P_VALUE, 1)


def summarize_seeds(runs: Sequence[ScoreAccumulator]) -> dict[str, Any]:
    """Return the mean of each output over `runs`, then their `std` and their `intervals`.

    Args:
        runs: The scores of one system's seeds on the same records.
    """
    means = [run.compute_means() for run in runs]
    values = {
        name: [run_means[name] for run_means in means]
        for name in means[0]
        if all(name in run_means for run_means in means)
    }
    averaged_names = _list_shared_outputs(runs)
    return {name: round_score(np.mean(row)) for name, row in values.items()} | {
        "std": {
            name: round_score(np.std(values[name], ddof=1)) if len(runs) > 1 else None
            for name in averaged_names
        },
        "intervals": {
            name: _estimate_mean(runs, name).compute_interval() for name in averaged_names
        },
    }


def compare_seeds(
    runs: Sequence[ScoreAccumulator], baseline_runs: Sequence[ScoreAccumulator]
) -> dict[str, dict[str, Any]]:
    """Compare two systems that have any numbers of seeds, on the same records.

    Args:
        runs: The scores of each seed of the system under test.
        baseline_runs: The scores of each seed of the system that is subtracted from it.

    Returns:
        For each output, the `difference` of the means, its `interval`, and the two-sided `p`.
    """
    results = {}
    for name in _list_shared_outputs([*runs, *baseline_runs]):
        if not is_reference_output(name):
            system, baseline = _estimate_mean(runs, name), _estimate_mean(baseline_runs, name)
            difference = _Estimate(
                system.value - baseline.value,
                system.seed_components + baseline.seed_components,
                system.residuals - baseline.residuals,
                min(system.bucket_count, baseline.bucket_count),
            )
            results[name] = {
                "difference": round_score(difference.value),
                "interval": difference.compute_interval(),
                "p": round_score(difference.compute_p_value()),
            }
    return results


def _list_shared_outputs(runs: Sequence[ScoreAccumulator]) -> list[str]:
    return [name for name in runs[0].bucket_sums if all(name in run.bucket_sums for run in runs)]


def _estimate_mean(runs: Sequence[ScoreAccumulator], name: str) -> _Estimate:
    sums, weights = np.array([run.bucket_sums[name] for run in runs]).swapaxes(0, 1)
    total_weights = weights.sum(1, keepdims=True)
    means = sums.sum(1, keepdims=True) / total_weights
    # The first-order error of a ratio of sums, which also covers micro-averages.
    residuals = ((sums - means * weights) / total_weights).mean(0)
    seed_components = [(means.var(ddof=1) / len(runs), len(runs) - 1)] if len(runs) > 1 else []
    return _Estimate(means.mean(), seed_components, residuals, int(weights.any(0).sum()))
