"""POST /v1/responses."""

from gateway.apis.api import Api, Decoder, Encoder
from gateway.apis.responses.decoder import ResponsesDecoder
from gateway.apis.responses.encoder import ResponsesEncoder
from gateway.apis.responses.to_chat import to_chat
from gateway.config import Settings
from gateway.failure import Cause, Refusal
from gateway.json import Json
from gateway.request import Request


class Responses(Api):
    def read(self, body: Json, settings: Settings) -> Request:
        if body.get("background"):
            advice = "`background` responses are not routed. Leave it out, and send `stream: true` for a long answer."
            raise Refusal(Cause.INVALID_REQUEST, advice, "background")
        # Engines store a response under this id, and SGLang aborts by its prefix: it could reach other people's.
        body.pop("request_id", None)
        request = super().read(body, settings)
        request.may_be_stored = body.get("store") is not False
        return request

    def to_chat(self, body: Json) -> tuple[Json, str | None]:
        return to_chat(body)

    def uses_stored_state(self, request: Request) -> bool:
        return bool(request.body.get("previous_response_id"))

    def decoder(self, request: Request) -> Decoder:
        return ResponsesDecoder()

    def encoder(self, request: Request) -> Encoder:
        return ResponsesEncoder(request)
