"""The names and numbers of a sentence, and whether a source contains each."""

import gzip
import re
from collections.abc import Iterator
from functools import cache
from itertools import filterfalse
from pathlib import Path
from typing import Literal, NamedTuple

from sumtool.text.claims import extract_claims
from sumtool.text.hypotheses import remove_discourse_markers
from sumtool.text.language import is_english
from sumtool.text.numbers import contains_number, find_numbers
from sumtool.text.segmentation import FUNCTION_WORDS, tokenize_stems, tokenize_words
from sumtool.text.source_index import cache_by_source, get_source_index

# benchmarks/common_words.py selects these from DeBERTa-v3's vocabulary: see common_words.LICENSE.
_COMMON_WORDS_PATH = Path(__file__).with_name("common_words.txt.gz")
# A word that starts with a letter. The first part of "didn't" is not one.
_WORD = re.compile(r"(?<![^\W_])[^\W\d_][^\W_]*+(?!['’]t\b)")
_MID_SENTENCE_CAPITAL = re.compile(r"(?<=[a-z,] )[A-Z][a-z]+")
_MIN_WORD_LENGTH = 3
_LANGUAGE_SAMPLE_CHARACTERS = 400
_MAX_CACHED_SUMMARIES, _MAX_CACHED_CHARACTERS = 4, 2000
# Short names share their stem with a common word too often: Paris, Harry.
_MIN_STEMMED_LENGTH = 7


class Term(NamedTuple):
    """A name or number.

    Attributes:
        kind: Which of the two it is.
        text: Its spelling in the sentence.
        key: What identifies it in any spelling: a number's value, or a name in lower case.
        is_supported: Whether the source contains it.
    """

    kind: Literal["name", "number"]
    text: str
    key: object
    is_supported: bool


class SummarySupport(NamedTuple):
    """The terms of all claims of a summary.

    Attributes:
        supported_count: The number of distinct terms that the source contains.
        term_count: The number of distinct terms.
        unsupported_terms: The spelling of each other term, with the offsets of its claim.
    """

    supported_count: int
    term_count: int
    unsupported_terms: tuple[tuple[str, int, int], ...]


def compute_support(summary: str, source: str) -> SummarySupport:
    """Check the names and numbers in the claims of `summary` against `source`."""
    # A reference recurs with each system, and the report highlights what was just scored.
    cache = _get_support_cache(source)
    if cached := cache.get(summary):
        return cached
    is_supported: dict[object, bool] = {}
    unsupported_terms: dict[tuple[str, int, int], None] = {}
    for claim in extract_claims(summary):
        for term in find_terms(claim.text, source):
            is_supported[term.key] = term.is_supported
            if not term.is_supported:
                unsupported_terms[term.text, claim.start, claim.end] = None
    support = SummarySupport(
        sum(is_supported.values()), len(is_supported), tuple(unsupported_terms)
    )
    if len(cache) < _MAX_CACHED_SUMMARIES and len(summary) <= _MAX_CACHED_CHARACTERS:
        cache[summary] = support
    return support


@cache_by_source(max_entries=1024)
def _get_support_cache(source: str) -> dict[str, SummarySupport]:
    return {}


def find_terms(sentence: str, source: str) -> list[Term]:
    """Return the numbers of `sentence` and the words of its names, checked against `source`."""
    sentence = remove_discourse_markers(sentence)
    terms = [
        Term("number", text, number.values[0], contains_number(source, number, text))
        for number in find_numbers(sentence)
        # The digits of a name such as U2 are part of it.
        if number.is_quantity and not sentence[number.start - 1 : number.start].isalpha()
        for text in [sentence[number.start : number.end]]
    ]
    if names := list(_find_names(sentence, source)):
        contains = get_source_index(source).contains
        for name in names:
            key = name.lower()
            words = [key] if name.isascii() else tokenize_words(name)
            terms.append(Term("name", name, key, contains(words)))
    return terms


def _find_names(sentence: str, source: str) -> Iterator[str]:
    """Yield the words that are capitalized, or that are not common English words in any case."""
    if not (first_word := _WORD.search(sentence)):
        return
    is_cased = not (sentence.isupper() or sentence.islower())
    skipped_words = _load_common_words() if is_cased else FUNCTION_WORDS
    # Most words are common, and dropping them first is faster than matching each.
    tokens = filterfalse(skipped_words.__contains__, sentence[first_word.end() :].split())
    for index, word in enumerate([first_word[0], *_WORD.findall(" ".join(tokens))]):
        if word in skipped_words or (lower_word := word.lower()) in FUNCTION_WORDS:
            continue
        is_capitalized = (
            index and word[0].isupper()
            if is_cased
            else lower_word in _get_capitalized_words(source)
        )
        if (
            is_capitalized
            or not word.isalpha()
            or (
                not _is_common_word(lower_word) and is_english(source[:_LANGUAGE_SAMPLE_CHARACTERS])
            )
        ):
            yield word


def _is_common_word(word: str) -> bool:
    return bool(
        len(word) < _MIN_WORD_LENGTH
        or word in _load_common_words()
        or (len(word) >= _MIN_STEMMED_LENGTH and _load_common_stems() & {*tokenize_stems(word)})
    )


@cache
def _load_common_stems() -> frozenset[str]:
    return frozenset(tokenize_stems(" ".join(_load_common_words())))


@cache
def _load_common_words() -> frozenset[str]:
    return frozenset(gzip.decompress(_COMMON_WORDS_PATH.read_bytes()).decode().split())


@cache_by_source(max_entries=512)
def _get_capitalized_words(source: str) -> set[str]:
    """Return the words that `source` capitalizes within a sentence, in lower case."""
    return set(map(str.lower, _MID_SENTENCE_CAPITAL.findall(source)))
