"""Minimum Bayes risk selection, which `--consensus` turns on."""

from itertools import combinations
from statistics import fmean

from sumtool.metrics.base import MetricOptions
from sumtool.metrics.rouge import Rouge
from sumtool.records import Record
from sumtool.utils.devices import DeviceConfig

_MIN_PSEUDO_REFERENCES = 3


def select_mbr_candidate(candidates: list[str], sample_count: int = 0) -> int:
    """Return the index of the candidate with the highest mean ROUGE against the pseudo-references.

    The last `sample_count` candidates are the pseudo-references if there are enough of them, since
    beams are near copies of each other. Otherwise all are. The earlier candidate wins a tie.
    """
    count = len(candidates)
    first_reference = count - sample_count if sample_count >= _MIN_PSEUDO_REFERENCES else 0
    pairs = [(a, b) for a, b in combinations(range(count), 2) if b >= first_reference]
    rouge = Rouge(MetricOptions(), DeviceConfig(), [Record({"reference": candidates})])
    scores = rouge.compute_rouge_sum([(candidates[a], candidates[b]) for a, b in pairs])
    utilities: list[list[float]] = [[] for _ in candidates]
    for (a, b), score in zip(pairs, scores, strict=True):
        utilities[a].append(score)
        if a >= first_reference:
            utilities[b].append(score)
    return max(range(count), key=lambda index: round(fmean(utilities[index]), 9))
