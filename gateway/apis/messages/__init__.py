"""POST /v1/messages, Anthropic's API, and its token count."""

import orjson

from gateway.answer.events import Ending, Event, Finish
from gateway.apis.api import Api, Decoder, Encoder, error_in
from gateway.apis.messages.decoder import MessagesDecoder
from gateway.apis.messages.encoder import MessagesEncoder
from gateway.apis.messages.to_chat import to_chat
from gateway.json import Body, Json, count_in
from gateway.request import Request


class Messages(Api):
    def to_chat(self, body: Json) -> tuple[Json, str | None]:
        return to_chat(body)

    def decoder(self, request: Request) -> Decoder:
        return MessagesDecoder()

    def encoder(self, request: Request) -> Encoder:
        return MessagesEncoder(request)


class CountTokens(Api):
    def to_chat(self, body: Json) -> tuple[Json, str | None]:
        chat, lost = to_chat(body)
        # Where an engine cannot tokenize, the count comes from the usage of the shortest answer.
        return chat | {"max_tokens": 1}, lost

    def decoder(self, request: Request) -> Decoder:
        return _CountDecoder()

    def encoder(self, request: Request) -> Encoder:
        return _CountEncoder(request)


class _CountDecoder(Decoder):
    def whole(self, raw: Body, content_type: str) -> Event:
        data = orjson.loads(raw)
        if error := error_in(data):
            return Event(raw, data, error=error)
        counts = count_in(data, "input_tokens"), count_in(data, "count"), count_in(data, "usage", "prompt_tokens")
        count = [each for each in counts if each is not None][0]  # noqa: RUF015 - with none, it is malformed
        return Event(raw, data, prompt_tokens=count, finishes=(Finish(0, "stop"),))


class _CountEncoder(Encoder):
    def whole(self, ending: Ending) -> bytes:
        return orjson.dumps({"input_tokens": ending.usage.prompt})
