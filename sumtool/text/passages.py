"""Scoring the sentences and passages of a document: by a topic, or by how representative they are.

The constants were tuned on the training splits of QMSum and MACSum; see docs/long-sources.md.
"""

import heapq
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, pairwise

from sumtool.text.queries import Query
from sumtool.text.retrieval import SentenceIndex
from sumtool.text.segmentation import split_paragraphs, tokenize_content_stems, tokenize_stems
from sumtool.text.source_index import cache_by_source

# Text without sentence terminators is cut into pieces, at whitespace where there is any.
_MAX_SENTENCE_CHARACTERS = 1000
_SENTENCE_PIECE = re.compile(r"\S.{0,399}(?!\S)|\S{1,400}", re.DOTALL)

# An occurrence of a term counts 1/e as much at this distance.
_DECAY_WORDS = 250
_TERM_SATURATION = 3
_IDF_EXPONENT = 1.5
# The last sentence scores this much less than an equal first one.
_POSITION_PENALTY = 0.1
# The weight of embedding similarity grows from this to 1 with the fraction of absent terms.
_MIN_SIMILARITY_WEIGHT = 0.3


class Document(SentenceIndex):
    """The sentences of `source`, with its paragraph boundaries.

    Attributes:
        word_counts: The length of each sentence.
    """

    def __init__(self, source: str) -> None:
        sentences: list[str] = []
        self._paragraph_starts = set()
        for paragraph in split_paragraphs(source):
            self._paragraph_starts.add(len(sentences))
            for sentence in paragraph:
                is_long = len(sentence) > _MAX_SENTENCE_CHARACTERS
                sentences += _SENTENCE_PIECE.findall(sentence) if is_long else [sentence]
        super().__init__(sentences)
        self.word_counts = [max(len(stems), 1) for stems in self.stems]

    @cached_property
    def stem_counts(self) -> Counter[str]:
        """The number of occurrences of each stem."""
        return Counter(chain.from_iterable(self.stems))

    def join_sentences(self, indices: Iterable[int]) -> str:
        """Join the sentences at `indices`, with a line break at each gap and paragraph boundary."""
        parts = []
        for previous, index in pairwise([-2, *indices]):
            is_adjacent = index == previous + 1 and index not in self._paragraph_starts
            parts += [" " if is_adjacent else "\n", self.sentences[index]]
        return "".join(parts[1:])

    def compute_coverage(self, query: Query) -> float:
        """Return the fraction of the terms of `query` that occur in the document."""
        return sum(term in self.stem_counts for term in query.terms) / max(len(query.terms), 1)

    def score_sentences(self, query: Query, similarities: Sequence[float] = ()) -> list[float]:
        """Return how well each sentence, on its own, matches `query`, from 0 to 1.

        Args:
            query: The topic.
            similarities: Each sentence's embedding similarity to the topic, if it was computed.
        """
        matches = self.compute_match_scores(query.terms, list(map(tokenize_stems, query.phrases)))
        scores = self._blend_scores(query, matches, similarities)
        return [score * (1 - _POSITION_PENALTY * i / len(scores)) for i, score in enumerate(scores)]

    def score_passages(self, query: Query, similarities: Sequence[float] = ()) -> list[float]:
        """Like `score_sentences`, for the text around each sentence.

        This is BM25 with a term frequency that decays with distance, so that the best sentences
        are contiguous, and terms in neighbouring sentences add up.
        """
        scores = [0.0] * len(self.sentences)
        for term, idf in self.compute_idf(query.terms).items():
            if term in self.stem_counts:
                weight = idf**_IDF_EXPONENT
                frequencies = self._smooth_values([stems.count(term) for stems in self.stems])
                for index, frequency in enumerate(frequencies):
                    scores[index] += weight * frequency / (frequency + _TERM_SATURATION)
        peaks = [max(similarity, 0) ** 4 for similarity in similarities]
        return self._blend_scores(query, scores, self._smooth_values(peaks) if peaks else ())

    def _blend_scores(
        self, query: Query, lexical: Sequence[float], semantic: Sequence[float]
    ) -> list[float]:
        if not semantic:
            return _normalize_scores(lexical)
        weight = 1 - (1 - _MIN_SIMILARITY_WEIGHT) * self.compute_coverage(query)
        pairs = zip(_normalize_scores(lexical), _normalize_scores(semantic), strict=True)
        return [(1 - weight) * match + weight * similarity for match, similarity in pairs]

    @cached_property
    def _decays(self) -> list[float]:
        return [math.exp(-(a + b) / 2 / _DECAY_WORDS) for a, b in pairwise(self.word_counts)]

    def _smooth_values(self, values: Sequence[float]) -> list[float]:
        """Convolve the sentences' `values` with a two-sided exponential kernel, in linear time."""
        forward, backward = list(values), list(values)
        for index, decay in enumerate(self._decays):
            forward[index + 1] += decay * forward[index]
        for index, decay in reversed(list(enumerate(self._decays))):
            backward[index] += decay * backward[index + 1]
        return [a + b - value for a, b, value in zip(forward, backward, values, strict=True)]


@cache_by_source(max_entries=64)
def index_document(source: str) -> Document:
    """Return the `Document` of `source`. It is cached, as a source's topics arrive together."""
    return Document(source)


def rank_by_coverage(
    sentences: Sequence[str], stem_counts: Counter[str], priors: Sequence[float] = ()
) -> Iterator[int]:
    """Yield indices of `sentences`, each adding the most of a document's frequent content words.

    Args:
        sentences: The candidates.
        stem_counts: The frequency of each stem in the document.
        priors: A factor for each sentence's score. Default: 1.
    """
    stems = [tokenize_content_stems(sentence) for sentence in sentences]
    covered: set[str] = set()

    def compute_entry(index: int) -> tuple[float, int]:
        gain = math.fsum(math.log1p(stem_counts[stem]) for stem in set(stems[index]) - covered)
        return -gain * (priors[index] if priors else 1) / math.sqrt(len(stems[index]) + 1), index

    # A gain never grows, so only the top of the heap needs to be computed again (lazy greedy).
    heap = sorted(map(compute_entry, range(len(sentences))))
    while heap:
        entry = compute_entry(heap[0][1])
        if entry == heap[0]:
            heapq.heappop(heap)
            covered.update(stems[entry[1]])
            yield entry[1]
        else:
            heapq.heapreplace(heap, entry)


def rank_by_score(scores: Sequence[float]) -> list[int]:
    """Return the indices of `scores` from the highest score down. The earlier index wins a tie."""
    return sorted(range(len(scores)), key=lambda index: -scores[index])


def _normalize_scores(scores: Sequence[float]) -> list[float]:
    maximum = max(scores, default=0)
    return [max(score, 0) / maximum if maximum > 0 else 0 for score in scores]
