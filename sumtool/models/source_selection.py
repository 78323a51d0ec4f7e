"""Choosing the part of a source that a model reads, when it does not read the whole."""

from collections.abc import Callable, Iterable, Sequence

from sumtool.models.settings import ModelSettings
from sumtool.text.passages import Document, index_document, rank_by_coverage, rank_by_score
from sumtool.text.queries import Query
from sumtool.text.retrieval import index_sentences

TokenCounter = Callable[[str], int]

# Up to this length, which covers news articles, single sentences are selected and not passages.
MAX_SHORT_SOURCE_WORDS = 2500
_MAX_SKIPPED_SENTENCES = 4
# The key sentences are those that score at least this fraction of the best, up to a length.
_MIN_KEY_SENTENCE_SCORE = 0.65
_KEY_SENTENCE_WORDS = 70


def select_source(
    source: str, topic: str, budget: int, settings: ModelSettings, count_tokens: TokenCounter
) -> str:
    """Return the text of `source` that a model with `settings` reads, in training too.

    Args:
        source: The whole text.
        topic: What the text is ranked by. If it is empty, representative sentences are selected.
        budget: The maximum number of tokens in the result.
        settings: Their `rank_sentences` decides the order of the result.
        count_tokens: Returns the number of tokens in a text.
    """
    # A checkpoint that stores no `long_source` was trained on single sentences at any length.
    selects_passages = settings.trained_on_topics is None or settings.long_source is not None
    if not topic or (selects_passages and is_long_source(source)):
        document, query = index_document(source), Query.parse(topic)
        return select_passages(document, query, budget, count_tokens, settings.rank_sentences)
    index = index_sentences(source)
    selected = fill_budget(index.sentences, index.rank_by_relevance(topic), budget, count_tokens)
    order = selected if settings.rank_sentences else sorted(selected)
    return " ".join(index.sentences[i] for i in order)


def is_long_source(source: str, max_words: int = MAX_SHORT_SOURCE_WORDS) -> bool:
    """Return whether `source` has over `max_words` words, or as much text without spaces."""
    return len(source) > 10 * max_words or len(source.split()) > max_words


def select_passages(
    document: Document,
    query: Query,
    budget: int,
    count_tokens: TokenCounter,
    key_sentences_first: bool,
    similarities: Sequence[float] = (),
) -> str:
    """Return the contiguous passages of `document` that are most relevant to `query`.

    Args:
        document: The source.
        query: The topic. If it has no terms, representative sentences are selected.
        budget: The maximum number of tokens in the result.
        count_tokens: Returns the number of tokens in a text.
        key_sentences_first: Move the best sentences to the front, for a model that favours the
            start of its input. The rest stay in their original order.
        similarities: Each sentence's embedding similarity to the topic, if it was computed.
    """
    sentences = document.sentences
    if not query.terms:
        ranking = rank_by_coverage(sentences, document.stem_counts)
        return _join_within_budget(
            document, fill_budget(sentences, ranking, budget, count_tokens), budget, count_tokens
        )
    passage_scores = document.score_passages(query, similarities)
    sentence_scores = document.score_sentences(query, similarities)
    pairs = zip(sentence_scores, passage_scores, strict=True)
    key_indices = _select_key_indices(document, [score * context for score, context in pairs])
    ranking = iter(dict.fromkeys([*key_indices, *rank_by_score(passage_scores)]))
    selected = fill_budget(sentences, ranking, budget, count_tokens)
    first = key_indices if key_sentences_first else []
    return _join_within_budget(document, selected, budget, count_tokens, first)


def select_sentences(
    document: Document,
    query: Query,
    budget: int,
    count_tokens: TokenCounter,
    only_key_sentences: bool,
    best_first: bool = False,
    similarities: Sequence[float] = (),
) -> str:
    """Return the single sentences of `document` that are most relevant to `query`.

    Args:
        document: The source.
        query: The topic.
        budget: The maximum number of tokens in the result.
        count_tokens: Returns the number of tokens in a text.
        only_key_sentences: Leave out weaker matches even if they fit, for a model that cannot be
            told the topic.
        best_first: Order the sentences by relevance, and not as in the source.
        similarities: Each sentence's embedding similarity to the topic, if it was computed.
    """
    scores = document.score_sentences(query, similarities)
    ranking = _select_key_indices(document, scores) if only_key_sentences else rank_by_score(scores)
    selected = fill_budget(document.sentences, ranking, budget, count_tokens)
    return " ".join(document.sentences[i] for i in (selected if best_first else sorted(selected)))


def fill_budget(
    sentences: Sequence[str], ranking: Iterable[int], budget: int, count_tokens: TokenCounter
) -> list[int]:
    """Return the indices from `ranking` whose `sentences` fit in `budget`, and always the first."""
    selected: list[int] = []
    skipped_count = 0
    for index in ranking:
        token_count = count_tokens(" " + sentences[index])
        if token_count <= budget or not selected:
            selected.append(index)
            budget -= token_count
        elif (skipped_count := skipped_count + 1) == _MAX_SKIPPED_SENTENCES:
            break
    return selected


def _select_key_indices(document: Document, scores: Sequence[float]) -> list[int]:
    indices: list[int] = []
    word_count = 0
    for index in rank_by_score(scores):
        if indices and (
            word_count >= _KEY_SENTENCE_WORDS
            or scores[index] < _MIN_KEY_SENTENCE_SCORE * scores[indices[0]]
        ):
            break
        if all(document.stems[index] != document.stems[other] for other in indices):
            indices.append(index)
            word_count += document.word_counts[index]
    return indices


def _join_within_budget(
    document: Document,
    selected: list[int],
    budget: int,
    count_tokens: TokenCounter,
    first: Sequence[int] = (),
) -> str:
    """Line breaks take tokens too, so the lowest-ranked of `selected` are dropped until it fits."""
    while True:
        text = document.join_sentences(sorted(selected, key=lambda i: (i not in first, i)))
        excess = count_tokens(text) - budget
        if excess <= 0 or len(selected) <= 1:
            return text
        while excess > 0 and len(selected) > 1:
            excess -= count_tokens(document.sentences[selected.pop()]) + 1
