"""What an API does: it reads its request into chat's terms, decodes an engine's output, and encodes a client's."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import orjson

from gateway.answer.events import Delta, Ending, Event, Finish, Usage
from gateway.apis.presets import add_defaults, limit_tokens, thinks_past_cap
from gateway.config import Settings
from gateway.failure import Failure
from gateway.guard import Turn
from gateway.history import turns_of
from gateway.json import Body, Json, whole_number
from gateway.request import Request, Route, token_limit
from gateway.sse import data_frame

CHAT_PATH = "/v1/chat/completions"


class Decoder:
    """Reads one attempt's output. JSON of the wrong shape makes it raise one of `MALFORMED`."""

    usage_follows_finish = False

    def __init__(self) -> None:
        self.cached_tokens = 0
        self.reasoning_tokens = 0

    def event(self, raw: Body, data: Json) -> Event | None:
        """One frame of a stream. None means that it says nothing."""
        raise TypeError("this API has no stream")

    def done(self) -> Event | None:
        """What a stream's `[DONE]` says, on an API whose events do not show that it has finished."""
        return None

    def whole(self, raw: Body, content_type: str) -> Event:
        """An unstreamed answer."""
        raise NotImplementedError


class Encoder:
    """Writes one answer, however many attempts make it. Native events and bare deltas may come in any order."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.model = request.name_for(request.body["model"])
        self.opened = False
        """The client has the stream's first event."""

    def whole(self, ending: Ending) -> bytes:
        """The unstreamed answer."""
        raise NotImplementedError

    def present(self, event: Event) -> Body:
        """An engine's own unstreamed answer, under the names that the client expects."""
        assert event.data is not None
        event.put(event.data, "model", self.model)
        return event.raw or orjson.dumps(event.data)

    def begin(self) -> Json:
        """Another attempt begins. Gives fields for its request, should that go to this API's own route."""
        return {}

    def abandon(self) -> None:
        """The attempt has failed."""

    def relay(self, event: Event, usage: Usage | None) -> bytes:
        """A native event. `usage` replaces any that it holds, once several attempts have a share in the answer."""
        raise NotImplementedError

    def write(self, delta: Delta, prompt_tokens: int) -> bytes:
        raise NotImplementedError

    def end(self, finishes: Sequence[Finish], usage: Usage) -> bytes:
        """Whatever a whole stream still lacks."""
        raise NotImplementedError

    def keepalive(self, prompt_tokens: int) -> bytes:
        """An event that clients' idle timers count, and that adds nothing to the answer."""
        raise NotImplementedError

    def idle(self) -> bytes | None:
        """A keep-alive that does not begin the answer, if this API's clients are content with one."""
        return None

    def fails_in_stream(self, failure: Failure) -> bool:
        """Whether this client understands the failure only as an event, so that a stream must be opened for it."""
        return False

    def fail(self, failure: Failure) -> bytes:
        """The last bytes of an open stream, which make this API's SDK raise."""
        return data_frame(self.request.api.error_body(failure))


class Api(Route, ABC):
    def read(self, body: Json, settings: Settings) -> Request:
        defaulted = add_defaults(body, settings.model.default_fields)
        if self.limit_keys:
            limit_tokens(body, self.limit_keys, settings.model)
        chat, untranslatable = self.to_chat(body)
        return Request(
            self,
            body,
            chat,
            settings,
            untranslatable,
            streamed=self.guarded and bool(body.get("stream")),
            turns=self.turns(chat) if self.guarded else (),
            choices=max(whole_number(chat.get("n")) or 1, 1),
            token_limit=token_limit(body, self.limit_keys),
            observe_only=bool(body.get("ignore_eos")),
            prefers_chat=self.guarded
            and (not defaulted <= self.sampling_keys or thinks_past_cap(body, settings.model)),
        )

    def to_chat(self, body: Json) -> tuple[Json, str | None]:
        """The request in chat's terms, and a field that those cannot express, if it has one."""
        return body, None

    def turns(self, chat: Json) -> Sequence[Turn]:
        return turns_of(chat.get("messages"))

    @abstractmethod
    def decoder(self, request: Request) -> Decoder: ...

    @abstractmethod
    def encoder(self, request: Request) -> Encoder: ...


def error_in(data: Json) -> object:
    return data.get("error") or (data if data.get("object") == "error" else None)
