"""From a body's bytes to JSON that an API can read.

What a body costs the event loop follows the number of its values, not of its bytes, so they are counted first.
"""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

from gateway.failure import Cause, Refusal
from gateway.json import Json, loads, without_half_pairs
from gateway.mend import Mend
from gateway.threads import in_thread

SLICE_BYTES = 2**19


class Limit(NamedTuple):
    most: int
    what: str
    marks: bytes
    """Outside strings, each of these bytes stands for one of what is counted."""


VALUES = Limit(200_000, "values", b",[{")
VALUES_WITH_TOKEN_IDS = Limit(2_200_000, "values", b",[{")
NOT_NUMBERS = Limit(100_000, "strings, arrays and objects", b'"[{')
DIGITS = Limit(4_000_000, "digits in its numbers", b"0123456789")
"""Reading an integer takes time in the square of its length, which may be 4,300 digits."""
DIGITS_WITH_TOKEN_IDS = DIGITS._replace(most=14_000_000)

# Each item of a conversation is looked at, where token ids are only passed on.
_CONVERSATIONS = ("/v1/chat/", "/v1/messages", "/v1/responses")


async def parse_body(raw: bytes | bytearray, path: str, mended: Callable[[Mend], None] = lambda kind: None) -> Json:
    """Other requests get a turn between the steps of a large one."""
    is_conversation = path.startswith(_CONVERSATIONS)
    for limit in (VALUES, DIGITS) if is_conversation else (VALUES_WITH_TOKEN_IDS, NOT_NUMBERS, DIGITS_WITH_TOKEN_IDS):
        # Each test is dearer than the one before, and overcounts less.
        if len(raw) > limit.most and await _over(limit, _slices(raw)) and await _over(limit, _emptied_strings(raw)):
            raise Refusal(Cause.TOO_LARGE, f"The body's JSON has more than {limit.most:,} {limit.what}.")
    mends: list[Mend] = []
    decode = partial(_decoded, raw, mends.append)
    # The parser holds the interpreter's lock, but in a thread a key's bodies take turns, and abandoned ones drop out.
    body = await in_thread(decode) if len(raw) > SLICE_BYTES else decode()
    for mend in mends:
        mended(mend)
    _check(body)
    return body


def _decoded(raw: bytes | bytearray, mended: Callable[[Mend], None] | None) -> Json:
    try:
        body = loads(raw[3:] if raw.startswith(b"\xef\xbb\xbf") else raw)
    except ValueError as error:
        if mended and "hex escape" in str(error):
            mended(Mend.SURROGATE)
            return _decoded(without_half_pairs(raw), None)
        problem = f"The body is not valid UTF-8 JSON: {error}" if raw else "The body is empty; send a JSON object."
        raise Refusal(Cause.INVALID_REQUEST, problem) from None
    if not isinstance(body, dict):
        raise Refusal(Cause.INVALID_REQUEST, "The body must be a JSON object.")
    return body


def _check(body: Json) -> None:
    if not body.get("model") or not isinstance(body["model"], str):
        raise Refusal(Cause.INVALID_REQUEST, "`model` must be a model's name; GET /v1/models lists them.", "model")
    for name, kind, wanted in (("stream", bool, "true or false"), ("stream_options", dict, "an object")):
        if body.get(name) is not None and not isinstance(body[name], kind):
            raise Refusal(Cause.INVALID_REQUEST, f"`{name}` must be {wanted}.", name)


async def _over(limit: Limit, slices: Iterable[bytes | bytearray]) -> bool:
    others, found = bytes(range(256)).translate(None, limit.marks), 0
    for each in slices:
        found += len(each.translate(None, others))
        if found > limit.most:
            return True
        await asyncio.sleep(0)
    return False


def _slices(raw: bytes | bytearray) -> Iterator[bytes | bytearray]:
    return (raw[start : start + SLICE_BYTES] for start in range(0, len(raw), SLICE_BYTES))


def _emptied_strings(raw: bytes | bytearray) -> Iterator[bytes]:
    """The slices, with one quotation mark in place of each string."""
    in_string, open_escape = False, b""
    for each in _slices(raw):
        text = (open_escape + each).replace(b"\\\\", b"").replace(b'\\"', b"")
        open_escape = b"\\" if text.endswith(b"\\") else b""
        parts = text.split(b'"')
        yield b'"'.join([b""] * in_string + parts[in_string::2])
        in_string ^= len(parts) % 2 == 0
