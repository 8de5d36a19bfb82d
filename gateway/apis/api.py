"""What an API does: it reads its client's body into a `Request`, and makes the encoder of the answer."""

from abc import ABC, abstractmethod

from gateway.answer.encoder import Encoder
from gateway.apis.errors import openai_shape
from gateway.apis.presets import with_presets
from gateway.config import Settings
from gateway.failure import Failure
from gateway.json import Json
from gateway.request import Caller, Request, Route


class Api(Route, ABC):
    def read(self, body: Json, settings: Settings, caller: Caller) -> Request:
        """Raises a Refusal for a body that cannot be put in the engines' terms."""
        upstream = with_presets(self.to_chat(body), settings.model, limited=self.guarded)
        streamed = (self.guarded or self.multipart) and bool(body.get("stream"))
        return Request(self, upstream, settings, caller, streamed, self.thinking_budget(body))

    def to_chat(self, body: Json) -> Json:
        return body

    def thinking_budget(self, body: Json) -> int | None:
        return None

    def error_body(self, failure: Failure) -> Json:
        return openai_shape(failure)

    @abstractmethod
    def encoder(self, request: Request, body: Json) -> Encoder:
        """`body` is the client's own, which may say how it wants the answer."""
