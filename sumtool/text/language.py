"""Detection of a text's language."""

import re
from functools import lru_cache

import pycld2

from sumtool.text.markup import remove_markup

# CLD2 rejects control characters, so it is given only words.
_LETTERS = re.compile(r"[^\W\d_]+")
_LATIN_WORD = re.compile(r"\b[A-Za-z]")
_SAMPLE_CHARACTERS = 600


def detect_language(text: str, default: str = "en") -> str:
    """Return the language code of the middle of `text`, or `default` if it is uncertain."""
    start = max(len(text) - _SAMPLE_CHARACTERS, 0) // 2
    return _detect_sample_language(text[start : start + _SAMPLE_CHARACTERS]) or default


# Each metric splits the summaries of a batch into sentences.
@lru_cache(maxsize=2048)
def _detect_sample_language(sample: str) -> str | None:
    words = _LETTERS.findall(remove_markup(sample))
    is_reliable, _, languages = pycld2.detect(" ".join(words), isPlainText=True)
    return languages[0][1] if is_reliable else None


def is_english(text: str) -> bool:
    """Return False only if `text` is recognizably in another language."""
    # CLD2 is uncertain between the languages of one script in a short text.
    is_latin = _LATIN_WORD.search(text) or not _LETTERS.search(text)
    return bool(is_latin) and detect_language(text) == "en"
