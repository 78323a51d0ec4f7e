"""JSON files: records, arrays of records, or an object that wraps such arrays."""

import re
from collections.abc import Iterator
from itertools import count
from json import JSONDecodeError
from typing import IO, Any

from sumtool.data.columns import get_known_columns, get_text_columns
from sumtool.data.files import MAX_LINE_CHARACTERS, File, Rows
from sumtool.data.split_names import has_split, label_rows, parse_split_name
from sumtool.errors import InputError, summarize_error
from sumtool.records import normalize_field_name
from sumtool.utils.json_codec import LENIENT_DECODER, encode_json

_CHUNK_CHARACTERS = 1 << 20
# Longer than any literal or escape sequence that the end of the buffer could cut.
_LOOKAHEAD_CHARACTERS = 32
_TOKEN_START = re.compile(r"[^\s\ufeff]")


def read_json(file: File) -> Rows:
    """Yield the records in `file`, holding about one in memory at a time."""
    with file.open_text(lambda: scanner.get_line_number(len(scanner.buffer))) as text:
        scanner = _Scanner(text, file)
        locations = (f"{file.name}, record {number}" for number in count(1))
        while token := scanner.peek():
            if token == "{":
                yield from _read_object(scanner, file, locations)
            else:
                rows = scanner.read_items() if token == "[" else [scanner.read_value()]
                yield from ((next(locations), row) for row in rows)


class _Scanner:
    """An incremental JSON parser. Unlike streaming libraries, `json` accepts Python's NaN."""

    def __init__(self, text: IO[str], file: File) -> None:
        self.buffer = ""
        self._text, self._file = text, file
        self._position = 0
        self._first_line_number = 1

    def get_line_number(self, position: int) -> int:
        return self._first_line_number + self.buffer.count("\n", 0, position)

    def peek(self) -> str:
        """Skip whitespace and return the next character, or an empty string at the end."""
        while not (match := _TOKEN_START.search(self.buffer, self._position)):
            self._position = len(self.buffer)
            if not self._extend_buffer():
                return ""
        self._position = match.start()
        return match[0]

    def read_value(self, only_if_small: bool = False) -> Any:
        """Decode the next value. With `only_if_small`, leave a large one and return None."""
        self.peek()
        while True:
            try:
                value, end = LENIENT_DECODER.raw_decode(self.buffer, self._position)
                if len(self.buffer) - end < _LOOKAHEAD_CHARACTERS and self._extend_buffer():
                    continue
                encode_json(value)  # A value that cannot be written is rejected with its location.
            except JSONDecodeError as error:
                is_near_end = len(self.buffer) - error.pos < _LOOKAHEAD_CHARACTERS
                if is_near_end or error.msg.startswith("Unterminated"):
                    if only_if_small and len(self.buffer) - self._position >= _CHUNK_CHARACTERS:
                        return None
                    if self._extend_buffer():
                        continue
                raise self._build_error(error.msg, error.pos) from None
            except UnicodeError:
                raise
            except (RecursionError, TypeError, ValueError) as error:
                raise self._build_error(summarize_error(error), self._position) from None
            self._position = end
            return value

    def read_items(self) -> Iterator[Any]:
        """Yield the items of the array that starts here."""
        return (self.read_value() for _ in self._iterate_elements("]"))

    def read_members(self) -> Iterator[tuple[str, Any]]:
        """Yield the members of the object that starts here. An array is a lazy iterator."""
        for _ in self._iterate_elements("}"):
            if self.peek() != '"':
                raise self._build_error("Expecting a property name", self._position)
            key = self.read_value()
            self._consume(":")
            yield key, self.read_items() if self.peek() == "[" else self.read_value()

    def _iterate_elements(self, closing: str) -> Iterator[None]:
        self._consume("[{")
        if self.peek() == closing:
            self._consume(closing)
            return
        yield
        while self._consume("," + closing) == ",":
            yield

    def _consume(self, expected: str) -> str:
        if not (token := self.peek()) or token not in expected:
            raise self._build_error(f"Expecting {' or '.join(map(repr, expected))}", self._position)
        self._position += 1
        return token

    def _extend_buffer(self) -> bool:
        unread_length = len(self.buffer) - self._position
        if unread_length >= MAX_LINE_CHARACTERS:
            raise InputError(
                f"{self._file.format_location(self.get_line_number(self._position))}: the value "
                f"reaches the limit of {MAX_LINE_CHARACTERS:,} characters."
            )
        if not (chunk := self._text.read(max(_CHUNK_CHARACTERS, unread_length))):
            return False
        self._first_line_number = self.get_line_number(self._position)
        self.buffer, self._position = self.buffer[self._position :] + chunk, 0
        return True

    def _build_error(self, reason: str, position: int) -> InputError:
        location = self._file.format_location(self.get_line_number(position))
        return InputError(f"{location}: not valid JSON ({reason})")


def _read_object(scanner: _Scanner, file: File, locations: Iterator[str]) -> Rows:
    """Yield a top-level object as one record, or the records in the arrays that it wraps."""
    text_columns = get_text_columns(file.renames)

    def has_columns(value: Any, columns: frozenset[str]) -> bool:
        return isinstance(value, dict) and not columns.isdisjoint(map(normalize_field_name, value))

    small_object = scanner.read_value(only_if_small=True)
    if has_columns(small_object, text_columns):
        yield next(locations), small_object
        return

    fields: dict[str, Any] = {}
    keys_by_split: dict[str | None, str] = {}
    is_wrapper = False
    members = scanner.read_members() if small_object is None else small_object.items()
    for key, value in members:
        fields[key] = value
        if not isinstance(value, list | Iterator):
            continue
        items, name = iter(value), parse_split_name(key)
        # The leading items up to the first that is not null.
        head = []
        for item in items:
            head.append(item)
            if item is not None:
                break
        first = head[-1] if head else None
        holds_records = not has_columns(fields, text_columns) and (
            has_columns(first, text_columns)
            or (bool(head) and name is not None and not name.qualifiers)
            or (
                isinstance(first, dict) and not has_columns(fields, get_known_columns(file.renames))
            )
        )
        if not holds_records:
            fields[key] = [*head, *items]
            continue
        is_wrapper = True
        split = name.split if name else None
        if not (isinstance(first, dict) and has_split(first, file.renames)):
            _register_split(keys_by_split, split, key, file)
        rows = ((next(locations), row) for part in (head, items) for row in part)
        yield from label_rows(rows, split, file.renames, is_required=False)
    if not is_wrapper:
        yield next(locations), fields
    elif has_columns(fields, text_columns):
        raise InputError(
            f"{file.name}: an object has both an array of records and the fields of a record "
            f"({', '.join(fields)}). Save it as JSONL, with one record on each line."
        )


def _register_split(
    keys_by_split: dict[str | None, str], split: str | None, key: str, file: File
) -> None:
    """Raise `InputError` if the array under `key` would mix splits with an earlier array."""
    for other_split, other_key in keys_by_split.items():
        merges_held_out_sets = split == other_split and split in ("validation", "test")
        if merges_held_out_sets or (split is None) != (other_split is None):
            raise InputError(
                f"{file.name}: the arrays '{other_key}' and '{key}' are not distinct splits. Name "
                "them train, validation or test, give their rows a 'split', or remove one."
            )
    keys_by_split[split] = key
