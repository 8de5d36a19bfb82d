"""The client's side of the middle: what is shown goes into the transcript, and out through the API's encoder."""

from collections.abc import Sequence
from dataclasses import replace

from gateway.answer.encoder import Encoder
from gateway.answer.events import ARGUMENTS, CONTENT, Delta, Ending, Event, Finish, Usage, parts_of, text_of
from gateway.answer.transcript import Transcript
from gateway.failure import Failure
from gateway.guard import Kind, Trip
from gateway.json import Body
from gateway.sse import COMMENT


class Answer:
    def __init__(self, encoder: Encoder) -> None:
        self.encoder = encoder
        self.request = encoder.request
        self.transcript = Transcript(self.request)
        self.headers: list[tuple[bytes, bytes]] = [(b"content-type", b"application/json")]
        """Those that describe an unstreamed answer."""
        self.begun = False
        """Some engine has begun to write, though the client may have none of it."""
        self._ended = False
        self._salvage: tuple[int, Ending | None] = (0, None)

    def show(self, event: Event) -> bytes:
        transcript = self.transcript
        transcript.show(event)
        return self.encoder.show(event, Usage(transcript.prompt_tokens, transcript.tokens))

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
        if self._ended:  # The last bytes may wait for the store, and no event may overtake them.
            return COMMENT
        return (not self.begun and self.encoder.idle()) or self.encoder.keepalive(self.transcript.prompt_tokens)

    def fail(self, failure: Failure) -> bytes:
        return self.encoder.fail(failure)

    def _encode(self, ending: Ending) -> Body:
        self.transcript.tokens = ending.usage.completion
        if not self.request.streamed:
            return self.encoder.whole(ending)
        events = [Event([part]) for part in ending.parts] if ending.revised or ending.whole else ending.events
        usage, earlier = ending.usage, self.transcript.earlier_tokens
        frames = [
            self.encoder.show(event, usage._replace(completion=earlier + (event.tokens or 0))) for event in events
        ]
        return b"".join([*frames, self.encoder.end(ending.finishes, usage)])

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
