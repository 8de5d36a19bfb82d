"""The routes that tell the length of a Messages or Responses prompt."""

from gateway.answer.encoder import Encoder
from gateway.answer.events import Ending
from gateway.apis.api import Api
from gateway.json import Json, dumps
from gateway.request import Request


class Count(Api):
    """A subclass names this first, and then the API whose prompts it reads."""

    def to_chat(self, body: Json) -> Json:
        # Where an engine cannot tokenize, the count comes from the usage of the shortest answer.
        return super().to_chat(body) | {"max_tokens": 1}

    def encoder(self, request: Request, body: Json) -> Encoder:
        return _CountEncoder(request, self)

    def answer(self, tokens: int) -> Json:
        return {"input_tokens": tokens}


class _CountEncoder(Encoder):
    def __init__(self, request: Request, api: Count) -> None:
        super().__init__(request)
        self._api = api

    def whole(self, ending: Ending) -> bytes:
        return dumps(self._api.answer(ending.usage.prompt))
