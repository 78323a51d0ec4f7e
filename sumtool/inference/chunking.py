"""Splitting a source into chunks that fit a token budget, and merging the chunks' summaries."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain

from sumtool.models.prompts import MAX_CHARACTERS_PER_TOKEN
from sumtool.models.source_selection import TokenCounter, fill_budget
from sumtool.text.passages import rank_by_coverage
from sumtool.text.segmentation import split_paragraphs, split_sentences, tokenize_stems

# A source is tokenized in blocks that end before whitespace, which bounds the tokenizer's memory.
_BLOCK = re.compile(r".{1,20000}\S{0,1000}", re.DOTALL)
# A summarizer puts the main statement first, and later sentences may refer back to it.
_FIRST_SENTENCE_PRIOR = 1.5


def count_source_tokens(source: str, count_tokens: TokenCounter) -> int:
    """Return the number of tokens in `source`, in constant memory."""
    return sum(count_tokens(block[0]) for block in _BLOCK.finditer(source))


def split_chunks(source: str, budget: int, count_tokens: TokenCounter) -> list[str]:
    """Split `source` at sentence boundaries into chunks of similar size.

    Args:
        source: The text. Only a sentence over the budget is split between words.
        budget: The maximum number of tokens in a chunk.
        count_tokens: Returns the number of tokens in a text.
    """
    pieces = [
        piece
        for paragraph in split_paragraphs(source)
        for index, sentence in enumerate(paragraph)
        for piece in _bisect_text((" " if index else "\n") + sentence, budget, count_tokens)
    ]
    remaining = sum(size for _, size in pieces)
    groups: list[list[str]] = []
    size = target = 0.0
    for text, piece_size in pieces:
        if not groups or size >= target or size + piece_size > budget:
            groups.append([])
            size, target = 0, remaining / max(math.ceil(remaining / budget), 1)
        groups[-1].append(text)
        size += piece_size
        remaining -= piece_size
    # A joined text can have more tokens than its pieces have.
    return [
        text.strip()
        for group in groups
        for text, _ in _bisect_text("".join(group).strip(), budget, count_tokens)
    ]


def _bisect_text(text: str, budget: int, count_tokens: TokenCounter) -> Iterator[tuple[str, int]]:
    """Yield `text` in parts of at most `budget` tokens, each with its token count."""
    if len(text) < 2 or len(text) <= MAX_CHARACTERS_PER_TOKEN * budget:
        size = count_tokens(text)
        if size <= budget or len(text) < 2:
            yield text, size
            return
    middle = len(text) // 2
    cut = max(text.rfind(" ", middle // 2, middle + 1), 0) or middle
    yield from _bisect_text(text[:cut], budget, count_tokens)
    yield from _bisect_text(text[cut:], budget, count_tokens)


def merge_summaries(
    summaries: Sequence[str], source: str, budget: int, count_tokens: TokenCounter
) -> str:
    """Join the sentences of `summaries` that best cover `source`, from all over the document.

    Args:
        summaries: The summary of each chunk, in order.
        source: The whole document.
        budget: The maximum number of tokens in the result.
        count_tokens: Returns the number of tokens in a text.
    """
    positions: dict[str, tuple[int, int]] = {}
    for chunk_index, summary in enumerate(summaries):
        for rank, sentence in enumerate(split_sentences(summary)):
            positions.setdefault(sentence, (chunk_index, rank))
    sentences = list(positions)
    stem_counts = Counter(
        chain.from_iterable(tokenize_stems(block[0]) for block in _BLOCK.finditer(source))
    )
    priors = [1 if rank else _FIRST_SENTENCE_PRIOR for _, rank in positions.values()]
    ranking = list(rank_by_coverage(sentences, stem_counts, priors))

    # The document has as many sections as the result has sentences. Each section's best goes first,
    # which in the first section is the opening sentence, since that says what the document is.
    fitting_count = len(fill_budget(sentences, ranking, budget, count_tokens))
    section_count = min(fitting_count, len(summaries))
    best_by_section = {0: 0} if sentences else {}
    for index in ranking:
        chunk_index, _ = positions[sentences[index]]
        best_by_section.setdefault(chunk_index * section_count // len(summaries), index)
    order = dict.fromkeys([*best_by_section.values(), *ranking])
    selected = fill_budget(sentences, order, budget, count_tokens)
    return " ".join(sentences[index] for index in sorted(selected))
