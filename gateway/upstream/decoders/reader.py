"""From an engine's bytes to events.

Only here is an exception the engine's doing. Anywhere else it is a bug, which must blame no replica.
"""

from collections.abc import Iterator

import orjson

from gateway.answer.events import Event
from gateway.answer.hold import Hold
from gateway.failure import Cause, Refusal
from gateway.json import MALFORMED, Body
from gateway.sse import Framer, payload_of
from gateway.upstream.decoders.base import Decoder


class Reader:
    def __init__(self, decoder: Decoder) -> None:
        self.decoder = decoder
        self.ended = False
        """The stream has said `[DONE]`."""
        self._framer = Framer()

    def events(self, chunk: bytes, hold: Hold) -> Iterator[Event]:
        """Plain text that came together is one event, as long as the hold allows, so that it is handled once."""
        run = None
        for frame in self._framer.feed(chunk):
            if not (payload := payload_of(frame)):
                continue
            if payload == b"[DONE]":
                self.ended = True
                break
            try:
                event = self.decoder.event(orjson.loads(payload))
            except MALFORMED:
                raise _not_its_api() from None
            if run and not run.absorb(event, hold.run_chars):
                yield run
                run = None
            if not event.plain:
                yield event
            elif run is None:
                run = event
        if run:
            yield run
        if self.ended and (last := self.decoder.done()):
            yield last

    def whole(self, body: Body, content_type: str) -> Event:
        try:
            return self.decoder.whole(body, content_type)
        except MALFORMED:
            raise _not_its_api() from None


def _not_its_api() -> Refusal:
    return Refusal(Cause.BAD_RESPONSE, "sent something that is not this API's JSON")
