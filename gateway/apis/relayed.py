"""The routes that the guard does not read. Their answers pass as they are, but for the model's name."""

import re
from collections.abc import Sequence

import orjson

from gateway.answer.encoder import Encoder
from gateway.answer.events import Ending, Event, Finish, Usage
from gateway.apis.api import Api
from gateway.apis.errors import openai_shape
from gateway.failure import Cause, Failure, Refusal
from gateway.json import Body, Json, dig
from gateway.request import Request
from gateway.sse import COMMENT, DONE, data_frame

_MODEL = re.compile(rb'"model":\s*"(?:[^"\\]|\\.)*"')
_SEARCHED_BYTES = 4096
"""In a large answer, the name is looked for only this far from each end."""
_LARGE_BYTES = 2**18


class Relayed(Api):
    def encoder(self, request: Request, body: Json) -> Encoder:
        return _RelayedEncoder(request)


class _RelayedEncoder(Encoder):
    """Of these routes, only audio's have a stream."""

    def whole(self, ending: Ending) -> Body:
        raw = ending.events[0].raw
        assert raw is not None
        if dig(ending.events[0].data, "model") in (None, self.model):
            return raw
        if len(raw) < _LARGE_BYTES:
            try:
                return orjson.dumps(orjson.loads(raw) | {"model": self.model})
            except orjson.JSONEncodeError:
                raise Refusal(Cause.BAD_RESPONSE, "sent JSON that is nested too deeply") from None
        # The name is changed where it stands, since even a copy would hold up other requests.
        found = _MODEL.search(raw, 0, _SEARCHED_BYTES) or _MODEL.search(raw, max(len(raw) - _SEARCHED_BYTES, 0))
        if found is None:
            return raw
        body = raw if isinstance(raw, bytearray) else bytearray(raw)
        body[found.start() : found.end()] = b'"model":' + orjson.dumps(self.model)
        return body

    def show(self, event: Event, usage: Usage) -> bytes:
        if (data := event.data) is None:
            return b""
        return data_frame(data | {"model": self.model} if "model" in data else data)

    def end(self, finishes: Sequence[Finish], usage: Usage) -> bytes:
        cut = {"model": self.model, "choices": [{"delta": {"content": ""}, "finish_reason": "length"}]}
        return data_frame(cut) + DONE if finishes[0].reason == "length" else DONE

    def keepalive(self, prompt_tokens: int) -> bytes:
        return COMMENT

    def fail(self, failure: Failure) -> bytes:
        return data_frame(openai_shape(failure))
