"""Means, bootstrap confidence intervals and paired tests, in constant memory.

Each document is hashed to one of a fixed number of buckets, and only the sums of each bucket are
kept. Resampling buckets is a cluster bootstrap: it keeps the records of a document together, and
does not depend on their order.
"""

import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sumtool.evaluation.formatting import is_reference_output
from sumtool.records import Record

BUCKET_COUNT = 2048
BOOTSTRAP_RESAMPLES = 1000
_RANDOMIZATION_TRIALS = 10_000
_TRIAL_BATCH_SIZE = 1000
_DECIMAL_PLACES = 6


class ScoreColumn(NamedTuple):
    """One output for a batch of records.

    Attributes:
        values: Each record's value, on the reported scale.
        weights: Each record's weight, which is 0 where the output does not apply.
        is_count: Whether the values are summed instead of averaged.
    """

    values: np.ndarray
    weights: np.ndarray
    is_count: bool


ScoreColumns = dict[str, ScoreColumn]


def compute_bucket(record: Record) -> int:
    """Return the resampling bucket of the document of `record`."""
    document = (
        record.get("doc_id") or record.get("source") or record.get("reference") or record["id"]
    )
    # Multiplicative hashing separates ids that differ in one digit.
    return (zlib.crc32(str(document).encode()) * 2654435761 >> 16) % BUCKET_COUNT


class ScoreAccumulator:
    """The sums of every output, for one system on one split.

    Attributes:
        record_count: The number of records added.
        bucket_sums: For each averaged output that applies to a record, the sums of its weighted
            values and of its weights, with shape (2, BUCKET_COUNT).
    """

    def __init__(self) -> None:
        self.record_count = 0
        self.bucket_sums: dict[str, np.ndarray] = {}
        self._counts: dict[str, int] = {}

    def add_rows(self, columns: ScoreColumns, rows: Sequence[int], buckets: Sequence[int]) -> None:
        """Add the given `rows` of `columns`, each to the corresponding one of `buckets`."""
        self.record_count += len(rows)
        row_indices, bucket_indices = np.asarray(rows), np.asarray(buckets)
        for name, column in columns.items():
            values, weights = column.values[row_indices], column.weights[row_indices]
            if not weights.any():
                continue
            if column.is_count:
                self._counts[name] = self._counts.get(name, 0) + int(values @ weights)
            else:
                sums = [
                    np.bincount(bucket_indices, terms, BUCKET_COUNT)
                    for terms in (values * weights, weights)
                ]
                self.bucket_sums[name] = self.bucket_sums.get(name, 0) + np.array(sums)
        # Outputs keep the order of the columns, whichever record they first applied to.
        self.bucket_sums = {
            name: self.bucket_sums[name] for name in columns if name in self.bucket_sums
        }

    def compute_means(self) -> dict[str, float]:
        """Return the weighted mean of each averaged output, then the sum of each count."""
        means = {
            name: round_score(values.sum() / weights.sum())
            for name, (values, weights) in self.bucket_sums.items()
        }
        return means | self._counts


def compute_bootstrap_intervals(
    system: ScoreAccumulator, seed: int
) -> dict[str, list[float] | None]:
    """Return the 95% percentile bootstrap interval of each mean, or None with only one document.

    Args:
        system: The accumulated scores.
        seed: The seed of the resampling.
    """
    names = list(system.bucket_sums)
    (sums,) = _stack_nonempty_buckets([system], names)
    resampled = _compute_means(_draw_bootstrap_counts(sums.shape[-1], seed), sums)
    return {
        name: _compute_percentile_interval(resampled[:, index], sums[1, index])
        for index, name in enumerate(names)
    }


def run_paired_test(
    system: ScoreAccumulator, baseline: ScoreAccumulator, seed: int
) -> dict[str, dict[str, Any]]:
    """Compare two systems on the same records.

    Args:
        system: The scores of the system under test.
        baseline: The scores that are subtracted from them.
        seed: The seed of the resampling and the randomization.

    Returns:
        For each output, the `difference` of the means, its paired bootstrap `interval`, and `p`
        from a two-sided paired approximate randomization test.
    """
    names = [
        name
        for name in system.bucket_sums
        if name in baseline.bucket_sums and not is_reference_output(name)
    ]
    system_sums, baseline_sums = _stack_nonempty_buckets([system, baseline], names)
    bucket_count = system_sums.shape[-1]

    def compute_differences(counts: np.ndarray) -> np.ndarray:
        return _compute_means(counts, system_sums) - _compute_means(counts, baseline_sums)

    observed = compute_differences(np.ones((1, bucket_count)))[0]
    resampled = compute_differences(_draw_bootstrap_counts(bucket_count, seed))
    p_values = _run_approximate_randomization(system_sums, baseline_sums, observed, seed)
    return {
        name: {
            "difference": round_score(observed[index]),
            "interval": _compute_percentile_interval(resampled[:, index], system_sums[1, index]),
            "p": round_score(p_values[index]),
        }
        for index, name in enumerate(names)
    }


def adjust_p_values(p_values: Sequence[float]) -> list[float]:
    """Return Holm's step-down adjustment of `p_values`, in the same order."""
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1))
    return [round_score(min(value, 1)) for value in adjusted[np.argsort(order)]]


def _run_approximate_randomization(
    system_sums: np.ndarray, baseline_sums: np.ndarray, observed: np.ndarray, seed: int
) -> np.ndarray:
    """Return the p-value of each `observed` difference, by swapping buckets between the systems."""
    rng, sums = np.random.default_rng(seed), np.concatenate([system_sums, baseline_sums], -1)
    extreme_counts = np.zeros(len(observed))
    for _ in range(_RANDOMIZATION_TRIALS // _TRIAL_BATCH_SIZE):
        kept = rng.integers(2, size=(_TRIAL_BATCH_SIZE, system_sums.shape[-1]), dtype=np.int8)
        system_means = _compute_means(np.hstack([kept, 1 - kept]), sums)
        baseline_means = _compute_means(np.hstack([1 - kept, kept]), sums)
        # An undefined (NaN) difference counts as extreme.
        is_smaller = np.abs(system_means - baseline_means) < np.abs(observed) - 1e-9
        extreme_counts += (~is_smaller).sum(0)
    return (extreme_counts + 1) / (_RANDOMIZATION_TRIALS + 1)


def _stack_nonempty_buckets(systems: list[ScoreAccumulator], names: list[str]) -> list[np.ndarray]:
    """Return each system's sums with shape (2, outputs, buckets), without the empty buckets."""
    stacked = [
        np.array([system.bucket_sums[name] for name in names])
        .reshape(-1, 2, BUCKET_COUNT)
        .swapaxes(0, 1)
        for system in systems
    ]
    is_nonempty = np.any([sums[1].any(0) for sums in stacked], 0)
    return [sums[..., is_nonempty] for sums in stacked]


def _draw_bootstrap_counts(bucket_count: int, seed: int) -> np.ndarray:
    """Return how often each resample draws each bucket, with shape (resamples, buckets)."""
    draws = np.random.default_rng(seed).integers(
        max(bucket_count, 1), size=(BOOTSTRAP_RESAMPLES, bucket_count), dtype=np.int32
    )
    return np.array([np.bincount(row, minlength=bucket_count) for row in draws], float)


def _compute_means(counts: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """Return means with shape (resamples, outputs): NaN where an output applies to no draw."""
    with np.errstate(invalid="ignore"):
        return (counts @ sums[0].T) / (counts @ sums[1].T)


def _compute_percentile_interval(resampled: np.ndarray, weights: np.ndarray) -> list[float] | None:
    if np.count_nonzero(weights) < 2:
        return None
    ordered = np.sort(resampled[~np.isnan(resampled)])
    tail_count = len(ordered) // 40
    return [round_score(ordered[tail_count]), round_score(ordered[-1 - tail_count])]


def round_score(value: float | np.floating) -> float:
    """Round `value` as score lines do."""
    return round(float(value), _DECIMAL_PLACES)
