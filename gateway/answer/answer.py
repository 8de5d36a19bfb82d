"""The client's side of the middle: what is shown goes into the transcript, and out through the API's encoder."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from gateway.answer.events import ARGUMENTS, CONTENT, Delta, Ending, Event, Finish, Usage, parts_of, text_of
from gateway.answer.transcript import Afresh, Continue, Transcript
from gateway.failure import Failure
from gateway.guard import Kind, Trip
from gateway.json import Body, Json
from gateway.request import Request
from gateway.sse import COMMENT

if TYPE_CHECKING:
    from gateway.apis.api import Api


class Answer:
    def __init__(self, api: "Api", request: Request) -> None:
        self.api = api
        self.request = request
        self.transcript = Transcript(request)
        self.encoder = api.encoder(request)
        self.headers: list[tuple[bytes, bytes]] = [(b"content-type", b"application/json")]
        """Those that describe an unstreamed answer."""
        self.begun = False
        """Some engine has begun to write, though the client may have none of it."""
        self._joined = self._ended = False
        self._salvage: tuple[int, Ending | None] = (0, None)

    def begin(self, model: str, start: Afresh | Continue, splits_tokens: bool) -> Json:
        """An attempt begins. Gives fields for its request, should that go to this API's own route."""
        self.encoder.model, self._joined = self.request.name_for(model), self.transcript.shown
        self.transcript.begin(start, splits_tokens)
        return self.encoder.begin()

    def show(self, event: Event) -> bytes:
        transcript = self.transcript
        transcript.show(event)
        if event.data is None:
            said = [delta for delta in event.deltas if delta.text or delta.opens]
            return b"".join([self.encoder.write(delta, transcript.prompt_tokens) for delta in said])
        if not self._joined:
            return self.encoder.relay(event, None)
        # An engine's own usage would describe another prompt than the client's, and only part of the answer.
        return self.encoder.relay(
            event, Usage(transcript.prompt_tokens, transcript.earlier_tokens + (event.tokens or 0))
        )

    def end(self, ending: Ending) -> Body:
        """The last bytes of the answer."""
        body, self._ended = self._encode(ending), True
        return body

    def abandon(self, trip: Trip | None) -> list[Event]:
        """The attempt has failed. Gives what it had written that will now never be shown."""
        guard, dropped = self.request.settings.guard, self.transcript.abandon(trip)
        self.encoder.abandon()
        if guard.on_failure == "truncate" and (guard.hold == "all" or not self.request.streamed):
            self._keep_sound_part(dropped, trip)
        return dropped

    def truncate(self) -> Body | None:
        """The last bytes of an answer that stops at its sound part, if it has one."""
        ending = self._salvage[1] or (self._cut((), ()) if self.transcript.shown else None)
        return self.end(ending) if ending else None

    def keepalive(self) -> bytes:
        encoder, held = self.encoder, self.transcript.held.events
        if self._ended:  # the last bytes may wait for Redis, and no event may overtake them
            return COMMENT
        if not self.begun and (idle := encoder.idle()):
            return idle
        # The engine's own opening has the id that it stores the answer under, and the size of the prompt.
        has_opening = not encoder.opened and held and held[0].data is not None and not held[0].deltas
        opening = encoder.relay(held.pop(0), None) if has_opening and not held[0].finishes else b""
        return opening + encoder.keepalive(self.transcript.prompt_tokens)

    def fail(self, failure: Failure) -> bytes:
        return self.encoder.fail(failure)

    def _encode(self, ending: Ending) -> Body:
        native = not ending.revised and any(event.data is not None for event in ending.events)
        if not self.request.streamed:
            self.transcript.tokens = ending.usage.completion
            return self.encoder.present(ending.events[0]) if native and ending.whole else self.encoder.whole(ending)
        if native:
            frames = [self.show(event) for event in ending.events]
        else:
            frames = [self.encoder.write(part, ending.usage.prompt) for part in ending.parts]
        self.transcript.tokens = ending.usage.completion
        return b"".join([*frames, self.encoder.end(ending.finishes, ending.usage)])

    def _keep_sound_part(self, dropped: Sequence[Event], trip: Trip | None) -> None:
        parts = _sound_parts(parts_of(delta for event in dropped for delta in event.deltas), trip, self.request.echoes)
        if (length := len(text_of(parts, CONTENT).strip())) > self._salvage[0]:
            self._salvage = length, self._cut(dropped, parts)

    def _cut(self, events: Sequence[Event], parts: Sequence[Delta]) -> Ending:
        transcript = self.transcript
        tokens = max([transcript.tokens, *(transcript.earlier_tokens + (event.tokens or 0) for event in events)])
        finishes = [Finish(index, "length") for index in range(self.request.choices)]
        return Ending(events, parts, finishes, Usage(transcript.prompt_tokens, tokens), revised=True)


def _sound_parts(parts: Sequence[Delta], trip: Trip | None, echoes: Sequence[str]) -> list[Delta]:
    """Without the calls, and without whatever was written from the trip's onset on."""
    sound = []
    room = trip.onset + (len(echoes[trip.choice]) if trip.choice < len(echoes) else 0) if trip else 0
    for part in parts:
        if trip and (part.choice, part.channel) == (trip.choice, trip.channel) and (room := room - len(part.text)) <= 0:
            # The onset is that of the second copy, and a flood's first copy is garbage too.
            text = part.text[: room or None].removesuffix(trip.excerpt if trip.kind is Kind.FLOOD else "")
            sound.append(replace(part, text=text))
            break
        sound.append(part)
    return [part for part in sound if part.channel is not ARGUMENTS]
