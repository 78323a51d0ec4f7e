"""Score lines from accumulated scores: one for each system, then one for each group of seeds."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from sumtool.evaluation.formatting import ScoreLine
from sumtool.evaluation.significance import (
    ScoreAccumulator,
    adjust_p_values,
    compute_bootstrap_intervals,
    run_paired_test,
)
from sumtool.evaluation.systems import SystemIndex, SystemKey
from sumtool.utils.logging import format_names, log_info


class Subset(NamedTuple):
    """The records that one score line covers."""

    split: str | None
    seen: bool


@dataclass
class SubsetScores:
    """The scores of one system on one subset.

    Attributes:
        accumulator: The sums of the outputs.
        example_digest: A value that is equal for two systems that summarized the same examples.
    """

    accumulator: ScoreAccumulator = field(default_factory=ScoreAccumulator)
    example_digest: int = 0


Scores = Mapping[tuple[SystemKey, Subset], SubsetScores]


def build_score_lines(scores: Scores, systems: SystemIndex, seed: int) -> list[ScoreLine]:
    """Return the lines of the systems and, if any has several seeds, the lines over seeds.

    Args:
        scores: The scores of each system on each subset, in the order of the lines.
        systems: The systems of `scores`.
        seed: The seed of the resampling and the randomization.
    """
    labels, groups = systems.build_labels(), systems.build_seed_groups()
    lines = _add_holm_p_values(list(_build_system_lines(scores, labels, seed)))
    if len(groups) < len(labels):
        lines += _add_holm_p_values(list(_build_group_lines(scores, labels, groups)))
    return lines


def _build_system_lines(
    scores: Scores, labels: dict[SystemKey, str], seed: int
) -> Iterator[ScoreLine]:
    baseline_key = next(iter(labels))
    unpaired_labels: dict[str, None] = {}
    for (key, subset), system in scores.items():
        line = _start_line(labels[key], subset, system) | ({"seed": key.seed} if key.seed else {})
        line |= system.accumulator.compute_means()
        line["intervals"] = compute_bootstrap_intervals(system.accumulator, seed)
        if key != baseline_key:
            if baseline := _find_paired_scores(scores, [baseline_key], subset, system):
                line["against"] = labels[baseline_key]
                line["paired"] = run_paired_test(system.accumulator, baseline[0], seed)
            else:
                unpaired_labels[labels[key]] = None
        yield line
    if unpaired_labels:
        log_info(
            f"score: no paired test of {format_names(list(unpaired_labels))} where the sources, "
            f"references, topics or `seen` records are not those of the first system, "
            f"{labels[baseline_key]}."
        )


def _build_group_lines(
    scores: Scores, labels: dict[SystemKey, str], groups: dict[str, list[SystemKey]]
) -> Iterator[ScoreLine]:
    from sumtool.evaluation.seeds import compare_seeds, summarize_seeds  # SciPy is slow to import.

    baseline_label, baseline_keys = next(iter(groups.items()))
    for label, keys in groups.items():
        for subset in (subset for key, subset in scores if key == keys[0]):
            first = scores[keys[0], subset]
            if not (runs := _find_paired_scores(scores, keys, subset, first)):
                log_info(f"score: no mean over the seeds of {label} where their records differ.")
                continue
            line = _start_line(label, subset, first)
            line["seeds"] = {labels[key]: key.seed or None for key in keys}
            line |= summarize_seeds(runs)
            baseline_runs = _find_paired_scores(scores, baseline_keys, subset, first)
            if baseline_runs and label != baseline_label:
                line |= {"against": baseline_label, "paired": compare_seeds(runs, baseline_runs)}
            yield line


def _start_line(label: str, subset: Subset, system: SubsetScores) -> ScoreLine:
    line: ScoreLine = {"system": label, "split": subset.split}
    if subset.seen:
        line["seen"] = True
    return line | {"count": system.accumulator.record_count}


def _find_paired_scores(
    scores: Scores, keys: list[SystemKey], subset: Subset, other: SubsetScores
) -> list[ScoreAccumulator]:
    """Return the scores of all `keys` on `subset`, or none if any lacks the examples of `other`."""
    matches = [
        system.accumulator
        for key in keys
        if (system := scores.get((key, subset))) and system.example_digest == other.example_digest
    ]
    return matches if len(matches) == len(keys) else []


def _add_holm_p_values(lines: list[ScoreLine]) -> list[ScoreLine]:
    """Set `p_holm` in each test of `lines`. The tests of one output on one subset are a family."""
    families = defaultdict(list)
    for line in lines:
        for name, test in line.get("paired", {}).items():
            families[line["split"], "seen" in line, name].append(test)
    for tests in families.values():
        for test, p_value in zip(tests, adjust_p_values([t["p"] for t in tests]), strict=True):
            test["p_holm"] = p_value
    return lines
