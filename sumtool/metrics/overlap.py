"""Lexical overlap with the source: novel n-grams, extractive fragments and length."""

import math
from collections.abc import Sequence
from typing import ClassVar

from sumtool.metrics.base import Metric, MetricResult, MetricResults, Output
from sumtool.records import Record
from sumtool.text.segmentation import tokenize_words
from sumtool.text.source_index import get_source_index

_FRACTION = Output(score_references=True)
_NUMBER = Output("number", score_references=True)


class Overlap(Metric):
    """N-gram novelty, and the coverage, density and compression of Grusky et al. (2018)."""

    outputs: ClassVar = {
        "novel1": _FRACTION,
        "novel2": _FRACTION,
        "novelty": _FRACTION,
        "novel4": _FRACTION,
        "coverage": _FRACTION,
        "repetition": _FRACTION,
        "density": _NUMBER,
        "compression": _NUMBER,
        "log_compression": Output("number", reported="never"),
        "length": _NUMBER,
    }
    required_fields = ("source",)
    signature = "overlap:novelty=trigrams"

    def __call__(self, records: Sequence[Record]) -> MetricResults:
        rows = [compute_overlap(record["prediction"], record["source"]) for record in records]
        return {name: MetricResult([row[name] for row in rows]) for name in self.outputs}


def compute_overlap(summary: str, source: str) -> dict[str, float]:
    """Return every output of `Overlap` for one `summary` of `source`."""
    words, source_index = tokenize_words(summary), get_source_index(source)
    match_lengths = source_index.compute_match_lengths(words)
    fragment_lengths = find_fragments(match_lengths).values()
    trigrams = list(zip(words, words[1:], words[2:], strict=False))
    length = max(len(words), 1)

    def compute_novelty(n: int) -> float:
        ngram_matches = match_lengths[: max(len(words) - n + 1, 0)]
        return sum(map(ngram_matches.count, range(n))) / max(len(ngram_matches), 1)

    return {
        "novel1": compute_novelty(1),
        "novel2": compute_novelty(2),
        "novelty": compute_novelty(3),
        "novel4": compute_novelty(4),
        "coverage": sum(fragment_lengths) / length,
        "repetition": 1 - len(set(trigrams)) / len(trigrams) if trigrams else 0,
        "density": sum(size * size for size in fragment_lengths) / length,
        "compression": source_index.word_count / length if words else 0,
        "log_compression": math.log(max(source_index.word_count, 1) / length) if words else 0,
        "length": len(words),
    }


def find_fragments(match_lengths: Sequence[int]) -> dict[int, int]:
    """Return the length of each greedy extractive fragment, by the index of its first word.

    Args:
        match_lengths: The result of `SourceIndex.compute_match_lengths` for a summary.
    """
    fragments, start = {}, 0
    while start < len(match_lengths):
        if length := match_lengths[start]:
            fragments[start] = length
        start += length or 1
    return fragments
