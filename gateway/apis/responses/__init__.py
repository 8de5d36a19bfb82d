"""POST /v1/responses, OpenAI's newer API, with its compaction and its token count."""

from dataclasses import replace

from gateway.answer.encoder import Encoder
from gateway.apis.api import Api
from gateway.apis.count import Count
from gateway.apis.responses.compaction import TRIGGER, asks_to_compact
from gateway.apis.responses.encoder import CompactEncoder, CompactionEncoder, ResponsesEncoder
from gateway.apis.responses.record import items_in
from gateway.apis.responses.to_chat import to_chat
from gateway.config import Settings
from gateway.json import Json
from gateway.request import Caller, Request


class Responses(Api):
    turns_field = "input"

    def read(self, body: Json, settings: Settings, caller: Caller) -> Request:
        if asks_to_compact(body.get("input")):
            # The client sees nothing of a summary until it is whole, so a failed attempt can always start afresh.
            settings = replace(settings, guard=settings.guard.model_copy(update={"hold": "all"}))
        return super().read(body, settings, caller)

    def to_chat(self, body: Json) -> Json:
        return to_chat(body)

    def encoder(self, request: Request, body: Json) -> Encoder:
        return (CompactionEncoder if asks_to_compact(body.get("input")) else ResponsesEncoder)(request, body)


class Compact(Responses):
    def streams(self, body: Json) -> bool:
        return False

    def to_chat(self, body: Json) -> Json:
        items = items_in(body.get("input"))
        return to_chat(body | {"input": items and [*items, {"type": TRIGGER}]})

    def encoder(self, request: Request, body: Json) -> Encoder:
        return CompactEncoder(request, body)


class InputTokens(Count, Responses):
    def answer(self, tokens: int) -> Json:
        return {"object": "response.input_tokens"} | super().answer(tokens)
