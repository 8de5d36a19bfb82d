"""POST /v1/messages, Anthropic's API, and its token count."""

from gateway.answer.encoder import Encoder
from gateway.apis.api import Api
from gateway.apis.errors import anthropic_shape
from gateway.apis.messages.encoder import MessagesEncoder
from gateway.apis.messages.to_chat import to_chat
from gateway.apis.relayed import CountEncoder
from gateway.failure import Failure
from gateway.json import Json, dig, whole_number
from gateway.request import Request


class Messages(Api):
    turns_field = "messages"

    def to_chat(self, body: Json) -> Json:
        return to_chat(body)

    def thinking_budget(self, body: Json) -> int | None:
        return whole_number(dig(body, "thinking", "budget_tokens"))

    def error_body(self, failure: Failure) -> Json:
        return anthropic_shape(failure)

    def encoder(self, request: Request, body: Json) -> Encoder:
        return MessagesEncoder(request)


class CountTokens(Messages):
    def to_chat(self, body: Json) -> Json:
        # Where an engine cannot tokenize, the count comes from the usage of the shortest answer.
        return to_chat(body) | {"max_tokens": 1}

    def encoder(self, request: Request, body: Json) -> Encoder:
        return CountEncoder(request, {})
