"""POST /v1/responses."""

from gateway.answer.encoder import Encoder
from gateway.apis.api import Api
from gateway.apis.responses.encoder import ResponsesEncoder
from gateway.apis.responses.to_chat import to_chat
from gateway.failure import Cause, Refusal
from gateway.json import Json
from gateway.request import Request


class Responses(Api):
    def to_chat(self, body: Json) -> Json:
        if body.get("background"):
            advice = "`background` responses are not routed. Leave it out, and send `stream: true` for a long answer."
            raise Refusal(Cause.INVALID_REQUEST, advice, "background")
        if body.get("max_output_tokens") == 0:
            raise Refusal(Cause.INVALID_REQUEST, "`max_output_tokens` must be at least 1.", "max_output_tokens")
        return to_chat(body)

    def encoder(self, request: Request, body: Json) -> Encoder:
        return ResponsesEncoder(request, body)
