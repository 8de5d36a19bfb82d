"""What an API does: it reads its client's body into a `Request`, and makes the encoder of the answer."""

from abc import ABC, abstractmethod
from typing import ClassVar

from gateway.answer.encoder import Encoder
from gateway.apis.billing import without_billing
from gateway.apis.errors import openai_shape
from gateway.apis.files import without_files
from gateway.apis.presets import with_presets
from gateway.config import Settings
from gateway.failure import Failure
from gateway.json import Json
from gateway.mend import Mend
from gateway.request import Caller, Request, Route


class Api(Route, ABC):
    turns_field: ClassVar[str | None] = None
    """Where the client's body has its conversation, on a route that takes one."""

    def read(self, body: Json, settings: Settings, caller: Caller) -> Request:
        """Raises a Refusal for a body that cannot be put in the engines' terms."""
        upstream = with_presets(self.to_chat(body), settings.model, limited=self.guarded)
        mends: list[Mend] = []
        if self.turns_field and isinstance(messages := upstream.get("messages"), list):
            messages, mends = without_files(without_billing(messages), self.turns_field)
            upstream = upstream | {"messages": messages}
        return Request(self, upstream, settings, caller, self.streams(body), self.thinking_budget(body), mends)

    def streams(self, body: Json) -> bool:
        return (self.guarded or self.multipart) and bool(body.get("stream"))

    def to_chat(self, body: Json) -> Json:
        return body

    def thinking_budget(self, body: Json) -> int | None:
        return None

    def error_body(self, failure: Failure) -> Json:
        return openai_shape(failure)

    @abstractmethod
    def encoder(self, request: Request, body: Json) -> Encoder:
        """`body` is the client's own, which may say how it wants the answer."""
