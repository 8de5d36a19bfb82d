"""The routes that generate no text. Their answers pass whole, once any vectors in them are seen to be numbers."""

import math
import re
import struct
from base64 import b64decode

import orjson

from gateway.answer.events import CONTENT, Delta, Event, Finish
from gateway.failure import Cause, Refusal
from gateway.json import Body, Json, count_in, text_in
from gateway.request import EMBEDDINGS_PATH, Request
from gateway.upstream.decoders.base import Decoder, error_in

FINISHED = (Finish(0, "stop"),)
_VECTOR = re.compile(rb'"embedding":\s*(?:\[(?!\s*\[)|"|null)')
_SCORES = re.compile(
    rb'"(?:data|probs|score|scores|relevance_score)":[\s\[]*(?:null|NaN|"(?P<packed>[A-Za-z0-9+/]{8}))'
)
_BINARY_FORMATS = ("bytes", "bytes_only")


class RelayedDecoder(Decoder):
    def __init__(self, request: Request) -> None:
        super().__init__()
        self._other_types = request.route.other_types
        self._embeds = request.route.path == EMBEDDINGS_PATH
        self._scores = request.route.pooling and not self._embeds
        self._binary = request.route.pooling and request.body.get("encoding_format") in _BINARY_FORMATS
        # Other widths and byte orders pass unchecked.
        self._floats = request.body.keys().isdisjoint(("embed_dtype", "endianness"))

    def whole(self, raw: Body, content_type: str) -> Event:
        if self._binary and content_type == "application/octet-stream":
            self._check_packed(raw[:4])
            return Event(raw=raw, finishes=FINISHED)
        if self._scores:
            self._check_scores(raw)
        data = orjson.loads(self._without_vectors(raw) if self._embeds else raw)
        if isinstance(data, list):  # SGLang's rerank
            return Event(raw=raw, finishes=FINISHED)
        tokens = count_in(data, "usage", "prompt_tokens")
        return Event(raw=raw, data=data, prompt_tokens=tokens, finishes=FINISHED, error=error_in(data))

    def _without_vectors(self, raw: Body) -> bytes:
        """Parsing a large batch would take seconds and several times its size; looking for a letter takes neither."""
        kept, position = [], 0
        while found := _VECTOR.search(raw, position):
            start, opener = found.end(), found[0][-1:]
            end = raw.index(b'"' if opener == b'"' else b"]", start) if opener != b"l" else start
            if opener == b'"':
                self._check_packed(b64decode(raw[start : start + 8])[:4])
            elif opener == b"l" or raw.find(b"n", start, end) >= 0 or raw.find(b"N", start, end) >= 0:
                raise _not_numbers()  # null, NaN or Infinity
            kept.append(raw[position:start])
            position = end
        return b"".join([*kept, raw[position:]])

    def _check_scores(self, raw: Body) -> None:
        for found in _SCORES.finditer(raw):
            if found["packed"] is None:
                raise _not_numbers()
            self._check_packed(b64decode(found["packed"])[:4])

    def _check_packed(self, first: Body) -> None:
        """Normalising a vector spreads one NaN to all of it."""
        if self._floats and len(first) == 4 and math.isnan(struct.unpack("<f", first)[0]):
            raise _not_numbers()


class AudioDecoder(RelayedDecoder):
    def event(self, data: Json) -> Event:
        choice = (data.get("choices") or [{}])[0]
        text = text_in(choice["delta"].get("content") if choice.get("delta") else data.get("delta"))
        event = Event([Delta(0, CONTENT, text)] if text else (), data, error=error_in(data))
        event.prompt_tokens = count_in(data, "usage", "prompt_tokens")
        event.tokens = count_in(data, "usage", "completion_tokens")
        # Long audio is cut into clips, and each of them finishes. Only a finish that is a failure ends the stream.
        if (reason := choice.get("finish_reason")) not in (None, "stop", "length"):
            event.finishes = (Finish(0, text_in(reason)),)
        elif data.get("type") == "transcript.text.done":
            event.finishes = FINISHED
        return event

    def done(self) -> Event:
        return Event(finishes=FINISHED)

    def whole(self, raw: Body, content_type: str) -> Event:
        is_text = content_type in self._other_types
        return Event(raw=raw, finishes=FINISHED) if is_text else super().whole(raw, content_type)


class CountDecoder(Decoder):
    """Reads the length of a prompt from /tokenize, or from the usage of the shortest answer."""

    def whole(self, raw: Body, content_type: str) -> Event:
        data = orjson.loads(raw)
        if error := error_in(data):
            return Event(error=error)
        count = data["count"] if "count" in data else data["usage"]["prompt_tokens"]
        return Event(prompt_tokens=int(count), finishes=FINISHED)


def _not_numbers() -> Refusal:
    return Refusal(Cause.NULL_VECTOR, "sent a vector of nulls or NaNs")
