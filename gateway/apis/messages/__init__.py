"""POST /v1/messages, Anthropic's API, and its token count."""

from gateway.answer.encoder import Encoder
from gateway.apis.api import Api
from gateway.apis.count import Count
from gateway.apis.errors import anthropic_shape
from gateway.apis.messages.encoder import MessagesEncoder
from gateway.apis.messages.to_chat import to_chat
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


class CountTokens(Count, Messages):
    pass
