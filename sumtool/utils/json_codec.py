"""JSON encoding with orjson, extended to NaN and to integers of any size."""

import json
from base64 import b64encode
from typing import Any

import orjson

# Python's `json.dumps` writes NaN and Infinity, which JSON lacks. They are decoded as null.
LENIENT_DECODER = json.JSONDecoder(parse_constant=lambda _: None)

_MAX_INT64 = 2**63 - 1
_CONTAINER_AND_FLOAT_TYPES = {dict, list, float}


def encode_json(value: Any) -> bytes:
    """Encode `value` as compact UTF-8 JSON. Bytes become base64, and other types their `str`.

    Raises:
        orjson.JSONEncodeError: If `value` has an unpaired surrogate or is nested too deeply.
    """
    try:
        return orjson.dumps(value, default=_convert_to_text)
    except orjson.JSONEncodeError:
        return orjson.dumps(_wrap_large_integers(value), default=_convert_to_text)


def encode_json_line(value: Any) -> bytes:
    """Return the result of `encode_json`, followed by a newline."""
    return encode_json(value) + b"\n"


def decode_json(text: str | bytes) -> Any:
    """Decode the JSON value in `text`.

    Raises:
        ValueError: If `text` is not JSON, or holds a value that `encode_json` cannot encode.
    """
    try:
        try:
            value = orjson.loads(text)
            if not _has_rounded_integer(value):
                return value
        except orjson.JSONDecodeError:
            pass
        value = LENIENT_DECODER.decode(text if isinstance(text, str) else text.decode())
        encode_json(value)
    except (RecursionError, orjson.JSONEncodeError) as error:
        raise ValueError(str(error)) from None
    return value


def _convert_to_text(value: Any) -> str:
    return b64encode(value).decode() if isinstance(value, bytes) else str(value)


def _has_rounded_integer(value: Any) -> bool:
    """orjson decodes an integer that exceeds 64 bits as a float."""
    if type(value) is dict:
        value = value.values()
    elif type(value) is not list:
        return type(value) is float and abs(value) > _MAX_INT64
    for item in value:
        if type(item) in _CONTAINER_AND_FLOAT_TYPES and _has_rounded_integer(item):
            return True
    return False


def _wrap_large_integers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _wrap_large_integers(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_wrap_large_integers(item) for item in value]
    if isinstance(value, int) and abs(value) > _MAX_INT64:
        return orjson.Fragment(str(value))
    return value
