"""Selection of ROUGE's tokenizer from the script of the text."""

import re
import string
from collections import Counter
from collections.abc import Iterable
from itertools import filterfalse

from sumtool.text.markup import remove_markup
from sumtool.utils.iterators import batched

# English text has a few accented names. German has over 1% of non-ASCII letters.
_MAX_NON_ASCII_FRACTION_IN_ENGLISH = 0.005
# Among references in another script, this fraction of English ones makes the corpus multilingual.
_MIN_ENGLISH_REFERENCE_FRACTION = 0.1
_BATCH_SIZE = 256

_ASCII_NON_LETTERS = bytes(set(range(128)) - set(string.ascii_letters.encode()))
_ASCII_RUN = re.compile(r"[\x00-\x7f]+")
# Scripts without spaces between words: Thai, Lao, Tibetan, Myanmar, Khmer, kana and Han.
_UNSPACED_LETTER = re.compile(
    r"[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff]"
)

# The numbers of all letters, of non-ASCII letters, and of letters of scripts without spaces.
_LetterCounts = tuple[int, int, int]


def select_text_tokenizer(text: str) -> str:
    """Return `ascii`, unless at least half of the letters of `text` are outside ASCII."""
    return "ascii" if text.isascii() else _select_tokenizer(_count_letters(text), 0.5)


def select_corpus_tokenizer(references: Iterable[str]) -> str:
    """Return the tokenizer for a corpus. The result does not depend on the order of `references`.

    English references keep `ascii` beside references in another script, because each of those is
    recognized on its own by `select_text_tokenizer`.
    """
    reference_counts: Counter[bool] = Counter()
    totals = dict.fromkeys((True, False), (0, 0, 0))
    for batch in batched(map(remove_markup, references), _BATCH_SIZE):
        ascii_texts = list(filter(str.isascii, batch))
        reference_counts[True] += len(ascii_texts)
        totals[True] = _add_counts(totals[True], _count_letters("".join(ascii_texts)))
        for counts in map(_count_letters, filterfalse(str.isascii, batch)):
            is_latin = _select_tokenizer(counts, 0.5) == "ascii"
            reference_counts[is_latin] += 1
            totals[is_latin] = _add_counts(totals[is_latin], counts)
    if (
        reference_counts[True] >= _MIN_ENGLISH_REFERENCE_FRACTION * reference_counts.total()
        and _select_tokenizer(totals[True], _MAX_NON_ASCII_FRACTION_IN_ENGLISH) == "ascii"
    ):
        return "ascii"
    return _select_tokenizer(_add_counts(*totals.values()), _MAX_NON_ASCII_FRACTION_IN_ENGLISH)


def _count_letters(text: str) -> _LetterCounts:
    ascii_count = len(text.encode("ascii", "ignore").translate(None, _ASCII_NON_LETTERS))
    if text.isascii():
        return ascii_count, 0, 0
    letters = "".join(filter(str.isalpha, _ASCII_RUN.sub("", text)))
    return ascii_count + len(letters), len(letters), len(_UNSPACED_LETTER.findall(letters))


def _add_counts(first: _LetterCounts, second: _LetterCounts) -> _LetterCounts:
    return first[0] + second[0], first[1] + second[1], first[2] + second[2]


def _select_tokenizer(counts: _LetterCounts, min_non_ascii_fraction: float) -> str:
    letter_count, non_ascii_count, unspaced_count = counts
    if not non_ascii_count or non_ascii_count < min_non_ascii_fraction * letter_count:
        return "ascii"
    return "characters" if 2 * unspaced_count > letter_count else "unicode"
