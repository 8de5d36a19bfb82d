"""The routes that generate no text. Their answers pass whole, once any vectors in them are seen to be numbers."""

import math
import re
import struct
from base64 import b64decode

import orjson

from gateway.answer.events import Event, Finish
from gateway.apis.api import Api, Decoder, Encoder, error_in
from gateway.failure import Cause, Refusal
from gateway.json import Body, count_in
from gateway.request import Request

FINISHED = (Finish(0, "stop"),)
_VECTOR = re.compile(rb'"embedding":\s*(?:\[(?!\s*\[)|"|null)')
_SCORES = re.compile(
    rb'"(?:data|probs|score|scores|relevance_score)":[\s\[]*(?:null|NaN|"(?P<packed>[A-Za-z0-9+/]{8}))'
)
_MODEL = re.compile(rb'"model":\s*"(?:[^"\\]|\\.)*"')
_ENDS = 4096
_LARGE_BYTES = 2**18
_BINARY_FORMATS = ("bytes", "bytes_only")


class Relayed(Api):
    def decoder(self, request: Request) -> Decoder:
        return RelayedDecoder(request)

    def encoder(self, request: Request) -> Encoder:
        return RelayedEncoder(request)


class RelayedDecoder(Decoder):
    def __init__(self, request: Request) -> None:
        super().__init__()
        self._embeds = request.api.path == "/v1/embeddings"
        self._scores = request.api.pooling and not self._embeds
        self._binary = request.api.pooling and request.body.get("encoding_format") in _BINARY_FORMATS
        # Other widths and byte orders pass unchecked.
        self._floats = request.body.keys().isdisjoint(("embed_dtype", "endianness"))

    def whole(self, raw: Body, content_type: str) -> Event:
        if self._binary and content_type == "application/octet-stream":
            self._check_packed(raw[:4])
            return Event(raw, {}, finishes=FINISHED)
        if self._scores:
            self._check_scores(raw)
        data = orjson.loads(self._without_vectors(raw) if self._embeds else raw)
        if isinstance(data, list):  # SGLang's rerank
            return Event(raw, {}, finishes=FINISHED)
        tokens = count_in(data, "usage", "prompt_tokens")
        return Event(raw, data, prompt_tokens=tokens, finishes=FINISHED, error=error_in(data))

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


class RelayedEncoder(Encoder):
    def present(self, event: Event) -> Body:
        raw = event.raw
        assert raw is not None
        assert event.data is not None
        if event.data.get("model", self.model) == self.model:
            return raw
        if len(raw) < _LARGE_BYTES:
            return orjson.dumps(orjson.loads(raw) | {"model": self.model})
        # The name is changed where it stands, since even a copy would hold up other requests.
        found = _MODEL.search(raw, 0, _ENDS) or _MODEL.search(raw, max(len(raw) - _ENDS, 0))
        if found is None:
            return raw
        body = raw if isinstance(raw, bytearray) else bytearray(raw)
        body[found.start() : found.end()] = b'"model":' + orjson.dumps(self.model)
        return body


def _not_numbers() -> Refusal:
    return Refusal(Cause.NULL_VECTOR, "sent a vector of nulls or NaNs")
