"""The values of numbers that are written in digits, in English words, or in both."""

import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import pairwise
from typing import NamedTuple

from sumtool.text.segmentation import tokenize_words
from sumtool.text.source_index import cache_by_source

_UNITS = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen
fifteen sixteen seventeen eighteen nineteen""".split()  # noqa: SIM905
_ORDINALS = """zeroth first second third fourth fifth sixth seventh eighth ninth tenth eleventh
twelfth thirteenth fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth
""".split()  # noqa: SIM905
_TENS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]
_WORD_VALUES = {
    **{word: value for words in (_UNITS, _ORDINALS) for value, word in enumerate(words)},
    **{word: 10 * index for index, word in enumerate(_TENS, 2)},
    **{f"{word[:-1]}ieth": 10 * index for index, word in enumerate(_TENS, 2)},
}
_MAGNITUDES = {
    "dozen": 12, "hundred": 100, "thousand": 10**3, "lakh": 10**5, "million": 10**6,
    "crore": 10**7, "billion": 10**9, "trillion": 10**12,
}  # fmt: skip
_SUFFIXES = _MAGNITUDES | {
    "k": 10**3, "m": 10**6, "mn": 10**6, "b": 10**9, "bn": 10**9, "tn": 10**12,
}  # fmt: skip
# These are usually not quantities: "one of them", "at first", "a second chance".
_AMBIGUOUS_WORDS = frozenset(["one", "first", "second", "third"])
_NUMBER_WORDS = frozenset(_WORD_VALUES) | frozenset(_MAGNITUDES)

# Digits with their separators and the letters that follow them.
_DIGIT_TOKEN = re.compile(
    r"(?=[\d.])(?P<digits>\d{1,3}(?:(?:,| , |[\u00a0\u202f])\d{3}(?!\d))+(?:\.\d+)?"
    r"|\d+(?:[.,:]\d+)*|(?<![\w.])\.\d+)(?P<suffix>[^\W\d_]*)"
)
# A whole word, with the same groups. Letters after a digit are a suffix instead.
_WORD_TOKEN = re.compile(r"(?<![^\W_])(?P<digits>)(?P<suffix>)[^\W\d_]+")
# Lower-cases the letters of ASCII text, and replaces all else with spaces.
_ASCII_LETTER_TABLE = bytes(b if chr(b).isalpha() else ord(" ") for b in range(256)).lower()
_ENCODED_NUMBER_WORDS = frozenset(map(str.encode, _NUMBER_WORDS))
_GROUPED_DIGITS = re.compile(r"\d{1,3}(?:(?:,| , |[\u00a0\u202f])\d{2,3})*(?<=\d{3})(?:\.\d+)?")
_DIGIT = re.compile(r"\d")
_DECIMAL = re.compile(r"\d*\.?\d+")
_JOINER = re.compile(r" ?- ?| (?:and )?")
_RANGE = re.compile(r" ?(?:[-–]|to|and|or) ?[$£€¥₹]?")
_CURRENCIES = tuple("$£€¥₹")
_MAX_DIGITS = _MAX_RUN_TOKENS = 28
_CONTEXT_CHARACTERS, _MAX_PARSED_COPIES = 16, 8


class Number(NamedTuple):
    """A number in a text.

    Attributes:
        start: The offset of its first character.
        end: The offset after its last character.
        values: Its possible values: `5m` is 5 or 5,000,000. A time or a version is a string.
        is_quantity: False for a word such as `one` or `first`, which usually counts nothing.
    """

    start: int
    end: int
    values: tuple[Decimal | str, ...]
    is_quantity: bool = True


def find_numbers(text: str) -> list[Number]:
    """Return the numbers of `text`. `$50m`, `50,000,000` and `fifty million` have one value."""
    if not _DIGIT.search(text) and _NUMBER_WORDS.isdisjoint(tokenize_words(text)):
        return []
    numbers = [_evaluate_run(run, text) for run in _find_runs(text)]
    # In "5 to 10 million", the magnitude may apply to both ends.
    for index, (low, high) in enumerate(pairwise(numbers)):
        magnitude = _MAGNITUDES.get(text[high.start : high.end].rpartition(" ")[2].lower())
        value = low.values[0]
        if magnitude and isinstance(value, Decimal) and _RANGE.fullmatch(text, low.end, high.start):
            numbers[index] = low._replace(values=(*low.values, value * magnitude))
    return numbers


def contains_number(source: str, number: Number, spelling: str) -> bool:
    """Return whether `source` has the value of `number`, which is written as `spelling`."""
    # Most numbers are copied, and parsing the text around a copy is faster than parsing all of it.
    offset = -1
    for _ in range(_MAX_PARSED_COPIES):
        if (offset := source.find(spelling, offset + 1)) < 0:
            break
        start = max(offset - _CONTEXT_CHARACTERS, 0)
        for other in find_numbers(source[start : offset + len(spelling) + _CONTEXT_CHARACTERS]):
            if start + other.start == offset and number.values[0] in other.values:
                return True
    # Some tokenized corpora have "3, 545" and "1. 5".
    spaced_spelling = spelling.replace(",", ", ").replace(".", ". ")
    return (spaced_spelling != spelling and f" {spaced_spelling}" in source) or any(
        value in index_numbers(source) for value in number.values
    )


@cache_by_source(max_entries=512)
def index_numbers(source: str) -> dict[Decimal | str, str]:
    """Return the values of the numbers in `source`, each with its first spelling."""
    return {
        value: source[number.start : number.end]
        for number in reversed(find_numbers(source))
        for value in number.values
    }


def _find_runs(text: str) -> Iterator[list[re.Match[str]]]:
    """Yield the tokens of each number."""
    run: list[re.Match[str]] = []
    for token in sorted(
        [*_DIGIT_TOKEN.finditer(text), *_find_number_words(text)], key=re.Match.start
    ):
        if run and not _continues_run(run, token, text):
            yield run
            run = []
        # A magnitude that repeats belongs to a second number: "one hundred and two hundred".
        magnitudes = [index for index, other in enumerate(run) if other[0].lower() in _MAGNITUDES]
        if magnitudes and run[magnitudes[-1]][0].lower() == token[0].lower():
            yield run[: magnitudes[-1] + 1]
            run = run[magnitudes[-1] + 1 :]
        run.append(token)
    if run:
        yield run


def _find_number_words(text: str) -> Iterator[re.Match[str]]:
    """Search for only those number words that occur, which is faster than matching every word."""
    letters = f" {text} ".encode("ascii", "replace").translate(_ASCII_LETTER_TABLE)
    for word in _ENCODED_NUMBER_WORDS.intersection(letters.split()):
        offset = -1
        while (offset := letters.find(b" %s " % word, offset + 1)) >= 0:
            if (token := _WORD_TOKEN.match(text, offset)) and len(token[0]) == len(word):
                yield token


def _continues_run(run: list[re.Match[str]], token: re.Match[str], text: str) -> bool:
    previous = run[-1]
    joiner = _JOINER.fullmatch(text, previous.end(), token.start())
    previous_word, word = previous[0].lower(), token[0].lower()
    if len(run) >= _MAX_RUN_TOKENS:
        return False
    if not joiner or token["digits"] or previous["suffix"] or previous_word in _ORDINALS:
        return False
    if word in _MAGNITUDES:
        return "and" not in joiner[0]
    if run[0]["digits"]:  # "$5 million two years ago"
        return False
    if "and" in joiner[0]:
        return previous_word in ("hundred", "thousand")
    if previous_word in _MAGNITUDES:
        return word not in _ORDINALS
    return previous_word in _TENS and 0 < _WORD_VALUES[word] < 10


def _evaluate_run(run: list[re.Match[str]], text: str) -> Number:
    start, end, first = run[0].start(), run[-1].end(), run[0]
    is_halved = text[max(start - 7, 0) : start].lower() in ("half a ", "half-a-")
    if len(run) == 1 and first[0].isdecimal() and end - start <= _MAX_DIGITS and not is_halved:
        return Number(start, end, (Decimal(first[0]),))
    total, group = Decimal(0), Decimal(0)
    if digits := first["digits"]:
        if _GROUPED_DIGITS.fullmatch(digits):
            digits = re.sub(r"[,\s]", "", digits)
        if len(digits) > _MAX_DIGITS or not _DECIMAL.fullmatch(digits):
            return Number(start, first.end("digits"), (digits.removesuffix(":00"),))
        group = Decimal(digits)
        if magnitude := _SUFFIXES.get(suffix := first["suffix"].lower()):
            is_unit = len(suffix) == 1 and not text.endswith(_CURRENCIES, 0, start)
            return Number(start, end, (group * magnitude, *[group] * is_unit))
        if suffix not in ("", "st", "nd", "rd", "th"):
            end = first.end("digits")
    for word in (token[0].lower() for token in run if not token["digits"]):
        if word in _WORD_VALUES:
            group += _WORD_VALUES[word]
        elif _MAGNITUDES[word] < 1000:
            group = (group or Decimal(1)) * _MAGNITUDES[word]
        else:
            total, group = total + (group or 1) * _MAGNITUDES[word], Decimal(0)
    value = total + group
    if is_halved:
        start, value = start - 7, value / 2
    return Number(start, end, (value,), text[start:end].lower() not in _AMBIGUOUS_WORDS)
