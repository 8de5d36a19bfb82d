"""POST /v1/chat/completions, and /v1/completions, whose chunks differ only in where the text stands."""

from gateway.answer.encoder import Encoder
from gateway.apis.api import Api
from gateway.apis.chat.encoder import ChatEncoder, CompletionEncoder
from gateway.json import Json
from gateway.request import Request


class Chat(Api):
    turns_field = "messages"

    def encoder(self, request: Request, body: Json) -> Encoder:
        return ChatEncoder(request)


class Completions(Api):
    def encoder(self, request: Request, body: Json) -> Encoder:
        return CompletionEncoder(request)
