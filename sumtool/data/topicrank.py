"""TopicRank (Bougouin, Boudin and Daille 2013) on spaCy's part-of-speech tags."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import groupby
from typing import Any

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from sumtool.data.spacy_pipeline import load_pipeline

_CANDIDATE_TAGS = {"NOUN", "PROPN", "ADJ"}
_MAX_WORDS = 5
_MIN_CHARACTERS = 3
_CLUSTER_DISTANCE = 0.74
_DAMPING = 0.85

# These bound time and memory on book-length text: tagging takes kilobytes for each token,
# clustering is quadratic in candidates, and the topic graph is quadratic in occurrences.
_CHUNK_CHARACTERS = 100_000
_MAX_CANDIDATES = 4000
_MAX_OCCURRENCES = 20_000
_GAP_BLOCK_ELEMENTS = 2_000_000

_SNOWBALL_LANGUAGES = {
    "da": "danish", "de": "german", "es": "spanish", "fi": "finnish", "fr": "french",
    "hu": "hungarian", "it": "italian", "nb": "norwegian", "nl": "dutch", "pt": "portuguese",
    "ro": "romanian", "ru": "russian", "sv": "swedish",
}  # fmt: skip


@dataclass
class Candidate:
    """A phrase as it first occurs, and the token offset of each occurrence of its stems."""

    words: list[str]
    stems: tuple[str, ...]
    offsets: list[int] = field(default_factory=list)


class TopicRank:
    """A keyphrase extractor.

    Args:
        pipeline: The package name or directory of the spaCy pipeline that tags the text.
    """

    def __init__(self, pipeline: str) -> None:
        self.tagger = load_pipeline(pipeline, exclude=["parser", "ner", "lemmatizer", "senter"])
        self.tagger.add_pipe("sentencizer")
        _keep_hyphenated_words(self.tagger)
        _remove_unused_rules(self.tagger)
        self.stem = lru_cache(maxsize=50_000)(_build_stemmer(self.tagger.lang))

    def extract_keyphrases(self, text: str, count: int = 10) -> list[str]:
        """Return the earliest phrase of each of the `count` highest-ranked topics in `text`."""
        # Documents are not batched, so that tags cannot depend on the other documents in a batch.
        # The memory zone frees the words that tagging adds to spaCy's vocabulary.
        with self.tagger.memory_zone():
            candidates = self._collect_candidates(map(self.tagger, _split_into_chunks(text)))
        if not candidates:
            return []
        topics = _cluster_candidates(candidates)
        scores = _compute_pagerank(_build_topic_graph(candidates, topics))
        earliest: dict[int, Candidate] = {}
        for index in np.argsort([candidate.offsets[0] for candidate in candidates]):
            earliest.setdefault(topics[index], candidates[index])
        ranked_topics = sorted(earliest, key=lambda topic: -round(scores[topic], 12))
        return [" ".join(earliest[topic].words) for topic in ranked_topics[:count]]

    def _collect_candidates(self, chunks: Iterable[Any]) -> list[Candidate]:
        candidates_by_stems: dict[tuple[str, ...], Candidate] = {}
        chunk_offset = 0
        for chunk in chunks:
            for offset, words in _find_noun_phrases(chunk):
                stems = tuple(map(self.stem, words))
                candidate = candidates_by_stems.setdefault(stems, Candidate(words, stems))
                candidate.offsets.append(chunk_offset + offset)
            chunk_offset += len(chunk)
        candidates = [c for c in candidates_by_stems.values() if self._is_usable(c.words)]
        candidates.sort(key=lambda candidate: -len(candidate.offsets))
        del candidates[_MAX_CANDIDATES:]
        stride = math.ceil(sum(len(c.offsets) for c in candidates) / _MAX_OCCURRENCES)
        for candidate in candidates:
            candidate.offsets = candidate.offsets[::stride]
        return sorted(candidates, key=lambda candidate: " ".join(candidate.stems))

    def _is_usable(self, words: list[str]) -> bool:
        return (
            len(words) <= _MAX_WORDS
            and sum(map(len, words)) >= _MIN_CHARACTERS
            and self.tagger.Defaults.stop_words.isdisjoint(words)
            and all(len(word) > 1 and word.replace("-", "").isalnum() for word in words)
        )


def _split_into_chunks(text: str) -> Iterator[str]:
    """Split `text` into chunks of bounded length, after a sentence or else after a word."""
    start = 0
    while len(text) - start > _CHUNK_CHARACTERS:
        window = text[start : start + _CHUNK_CHARACTERS]
        prefix = re.match(r"(?s).{1000,}(?:[.!?]\s|[。\n])|.{1000,}\s|.+", window)
        assert prefix
        yield prefix[0]
        start += prefix.end()
    yield text[start:]


def _keep_hyphenated_words(tagger: Any) -> None:
    from spacy.lang.char_classes import HYPHENS
    from spacy.util import compile_infix_regex

    if hasattr(tagger.tokenizer, "infix_finditer"):
        rules = [rule for rule in tagger.Defaults.infixes if HYPHENS not in rule]
        tagger.tokenizer.infix_finditer = compile_infix_regex(rules).finditer


def _remove_unused_rules(tagger: Any) -> None:
    """Remove the attribute rules that cannot affect candidates. Rules take a third of the time."""
    if "attribute_ruler" not in tagger.pipe_names or "morphologizer" in tagger.pipe_names:
        return
    ruler = tagger.get_pipe("attribute_ruler")
    rules = [rule for rule in ruler.patterns if "POS" in rule["attrs"]]
    tags = {_get_required_tag(rule) for rule in rules if rule["attrs"]["POS"] in _CANDIDATE_TAGS}
    ruler.clear()
    ruler.add_patterns(
        [rule for rule in rules if None in tags or _get_required_tag(rule) in {None, *tags}]
    )


def _get_required_tag(rule: dict[str, Any]) -> str | None:
    """Return the fine-grained tag that a token must have for `rule` to apply, if any."""
    match rule["patterns"]:
        case [[{"TAG": str(tag)}]]:
            return tag
    return None


def _build_stemmer(language: str) -> Callable[[str], str]:
    from nltk.stem import PorterStemmer, SnowballStemmer

    if language == "en":
        return PorterStemmer().stem
    if language in _SNOWBALL_LANGUAGES:
        return SnowballStemmer(_SNOWBALL_LANGUAGES[language]).stem
    return str.lower


def _find_noun_phrases(document: Any) -> Iterator[tuple[int, list[str]]]:
    """Yield the longest runs of nouns and adjectives in each sentence, in lower case."""
    for sentence in document.sents:
        for is_candidate, run in groupby(sentence, lambda token: token.pos_ in _CANDIDATE_TAGS):
            if is_candidate:
                tokens = list(run)
                yield tokens[0].i, [token.lower_ for token in tokens]


def _cluster_candidates(candidates: list[Candidate]) -> np.ndarray:
    """Return each candidate's topic, by average linkage over the Jaccard distance of stems."""
    if len(candidates) == 1:
        return np.zeros(1, int)
    indices_by_stem: dict[str, list[int]] = {}
    for index, candidate in enumerate(candidates):
        for stem in set(candidate.stems):
            indices_by_stem.setdefault(stem, []).append(index)
    intersection_sizes = np.zeros((len(candidates), len(candidates)), np.int8)
    for indices in indices_by_stem.values():
        if len(indices) > 1:
            intersection_sizes[np.ix_(indices, indices)] += 1
    sizes = np.array([len(set(candidate.stems)) for candidate in candidates], np.int8)
    union_sizes = squareform(sizes[:, None] + sizes - intersection_sizes, checks=False)
    distances = (union_sizes - squareform(intersection_sizes, checks=False)) / union_sizes
    return fcluster(linkage(distances, "average"), _CLUSTER_DISTANCE, "distance") - 1


def _build_topic_graph(candidates: list[Candidate], topics: np.ndarray) -> np.ndarray:
    """Return edge weights: the sum of 1 / gap over every pair of occurrences of two topics."""
    occurrences = sorted(
        (topic, offset, offset + len(candidate.stems) - 1)
        for candidate, topic in zip(candidates, topics.tolist(), strict=True)
        for offset in candidate.offsets
    )
    topic_ids, starts, ends = np.array(occurrences).T
    topic_starts = np.flatnonzero(np.diff(topic_ids, prepend=-1))
    weights = np.zeros((len(topic_starts), len(topic_starts)))
    # Blocks of occurrences keep memory small on very long documents.
    block_size = min(512, _GAP_BLOCK_ELEMENTS // len(topic_ids))
    for first in range(0, len(topic_ids), block_size):
        block = slice(first, first + block_size)
        gaps = np.maximum(starts - ends[block, None], starts[block, None] - ends)
        closeness = np.add.reduceat(1 / np.maximum(gaps, 1), topic_starts, axis=1)
        rows = np.flatnonzero(np.diff(topic_ids[block], prepend=-1))
        weights[topic_ids[block][rows]] += np.add.reduceat(closeness, rows)
    np.fill_diagonal(weights, 0)
    return weights


def _compute_pagerank(weights: np.ndarray) -> np.ndarray:
    """Return the score of each node by power iteration. `weights` is overwritten."""
    size = len(weights)
    scores = np.full(size, 1 / size)
    if size == 1:
        return scores
    transitions = np.divide(weights, weights.sum(axis=1, keepdims=True), out=weights)
    while True:
        scores, previous_scores = (1 - _DAMPING) / size + _DAMPING * scores @ transitions, scores
        if np.abs(scores - previous_scores).sum() < 1e-9:
            return scores
