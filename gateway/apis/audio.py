"""Transcription and translation. The request is a form, and the answer passes as it is, streamed or whole."""

from collections.abc import Sequence

from gateway.answer.events import CONTENT, Delta, Event, Finish, Usage
from gateway.apis.api import Api, Decoder, Encoder, error_in
from gateway.apis.relayed import FINISHED, RelayedDecoder, RelayedEncoder
from gateway.config import Settings
from gateway.json import Body, Json, count_in, text_in
from gateway.request import Request
from gateway.sse import COMMENT, data_frame, framed

TEXT_TYPES = ("text/plain", "text/vtt", "application/x-subrip")
_DONE = b"data: [DONE]\n\n"


class Audio(Api):
    def read(self, body: Json, settings: Settings) -> Request:
        request = super().read(body, settings)
        request.streamed = bool(body.get("stream"))
        return request

    def to_chat(self, body: Json) -> tuple[Json, str | None]:
        """None of it means what it would in chat. Without a `prompt`, no rescue tries to continue from one."""
        return {}, None

    def decoder(self, request: Request) -> Decoder:
        return _AudioDecoder(request)

    def encoder(self, request: Request) -> Encoder:
        return _AudioEncoder(request)


class _AudioDecoder(RelayedDecoder):
    def event(self, raw: Body, data: Json) -> Event:
        choice = (data.get("choices") or [{}])[0]
        text = text_in(choice["delta"].get("content") if choice.get("delta") else data.get("delta"))
        event = Event(raw, data, [Delta(0, CONTENT, text)] if text else (), error=error_in(data))
        event.prompt_tokens = count_in(data, "usage", "prompt_tokens")
        event.tokens = count_in(data, "usage", "completion_tokens")
        # Long audio is cut into clips, and each of them finishes. Only a finish that is a failure ends the stream.
        if (reason := choice.get("finish_reason")) not in (None, "stop", "length"):
            event.finishes = (Finish(0, text_in(reason)),)
        elif data.get("type") == "transcript.text.done":
            event.finishes = FINISHED
        return event

    def done(self) -> Event:
        return Event(None, None, finishes=FINISHED)

    def whole(self, raw: Body, content_type: str) -> Event:
        return Event(raw, {}, finishes=FINISHED) if content_type in TEXT_TYPES else super().whole(raw, content_type)


class _AudioEncoder(RelayedEncoder):
    def relay(self, event: Event, usage: Usage | None) -> bytes:
        assert event.data is not None
        event.put(event.data, "model", self.model)
        return framed(event.raw) if event.raw else data_frame(event.data)

    def end(self, finishes: Sequence[Finish], usage: Usage) -> bytes:
        cut = {"model": self.model, "choices": [{"delta": {"content": ""}, "finish_reason": "length"}]}
        return data_frame(cut) + _DONE if finishes[0].reason == "length" else _DONE

    def keepalive(self, prompt_tokens: int) -> bytes:
        return COMMENT
