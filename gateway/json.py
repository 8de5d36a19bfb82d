"""JSON that came from a client or an engine, where any value may stand anywhere."""

import math
import re
from typing import Any

import pydantic_core

Json = dict[str, Any]
Body = bytes | bytearray

MAX_COUNT = 2**32
"""No engine counts so many tokens in one request, and sums of larger numbers would overflow the store's."""

MALFORMED = (AttributeError, LookupError, TypeError, ValueError, OverflowError, RecursionError)
"""What reading JSON of the wrong shape raises."""

MAX_HALF_PAIRS = 100_000

_HALF_PAIR = re.compile(
    rb"\\u[dD](?:[89abAB][0-9a-fA-F]{2}(?!\\u[dD][c-fC-F])|[c-fC-F](?<!\\u[dD][89abAB]..\\u[dD].)[0-9a-fA-F]{2})"
)


def loads(text: str | Body) -> Any:
    """Unlike orjson, this keeps every digit of an integer. It raises ValueError, also for nesting past 200 levels."""
    return pydantic_core.from_json(text, allow_inf_nan=False, cache_strings="keys")


def dumps(value: object) -> bytes:
    return pydantic_core.to_json(value, inf_nan_mode="null")


def without_half_pairs(text: Body) -> Body:
    """U+FFFD takes the place of each half of a surrogate pair, which JavaScript leaves where it cuts a string."""
    # With escaped backslashes spelt another way, each one that is left begins an escape.
    whole, halves = _HALF_PAIR.subn(rb"\\ufffd", text.replace(b"\\\\", b"\\u005c"), MAX_HALF_PAIRS)
    return whole if halves else text


def sets(body: Json, fields: frozenset[str]) -> bool:
    return any(body[name] for name in fields.intersection(body))


def dig(value: Any, *path: str) -> Any:
    """A nested field of the client's JSON, or None if anything on the way is not an object."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def whole_number(value: object) -> int | None:
    """Engines accept 5, 5.0 and "5" alike. JSON has no infinity, but 1e999 is read as that."""
    if isinstance(value, str) and value.isdecimal() and len(value) < 19:
        return int(value)
    return int(value) if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)) else None


def text_in(value: object) -> str:
    """A field that must be text or null. Anything else is malformed."""
    if value is None:
        return ""
    if not isinstance(value, str):
        raise TypeError("expected text")
    return value


def count_in(fields: Any, *path: str) -> int | None:
    """A count of tokens, if one stands at that place."""
    for key in path:
        fields = fields.get(key) if type(fields) is dict else None
    return fields if type(fields) is int and 0 <= fields < MAX_COUNT else None
