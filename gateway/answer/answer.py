"""The client's side of the middle: what is shown goes into the transcript, and out through the API's encoder."""

from collections.abc import Sequence
from dataclasses import replace

from gateway.answer.encoder import Encoder
from gateway.answer.events import ARGUMENTS, CONTENT, Delta, Ending, Event, Finish, Usage, parts_of, text_of
from gateway.answer.transcript import Transcript
from gateway.failure import Failure
from gateway.guard import Trip
from gateway.json import Body
from gateway.sse import COMMENT

_NO_SALVAGE = 0, None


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
        self._salvage: tuple[int, Ending | None] = _NO_SALVAGE
        """The longest sound text that a failed attempt wrote after what the client has, and its length."""

    def show(self, event: Event) -> bytes:
        transcript = self.transcript
        transcript.show(event)
        self._salvage = _NO_SALVAGE
        return self.encoder.show(event, Usage(transcript.prompt_tokens, transcript.tokens))

    def end(self, ending: Ending) -> Body:
        """The last bytes of the answer."""
        body, self._ended = self._encode(ending), True
        return body

    def abandon(self, trip: Trip | None) -> None:
        """The attempt has failed, so what it holds will not be shown."""
        dropped = self.transcript.abandon(trip)
        self.encoder.abandon()
        if self.request.settings.guard.on_failure == "truncate":
            self._keep_sound_part(dropped, trip)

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
        usage, earlier, events = ending.usage, self.transcript.earlier_tokens, ending.events
        if ending.revised or ending.whole:
            events = [Event([part], tokens=usage.completion - earlier) for part in ending.parts]
        frames = [
            self.encoder.show(event, usage._replace(completion=earlier + (event.tokens or 0))) for event in events
        ]
        return b"".join([*frames, self.encoder.end(ending.finishes, usage)])

    def _keep_sound_part(self, dropped: Sequence[Event], trip: Trip | None) -> None:
        transcript, echoes = self.transcript, self.request.echoes
        if transcript.redo.most_tokens and transcript.text:  # The attempt wrote another text than the client's.
            return
        parts = parts_of(delta for event in dropped for delta in event.deltas if delta.channel is not ARGUMENTS)
        if trip:
            echoed = len(echoes[trip.choice]) if trip.choice < len(echoes) else 0
            shown = len(transcript.text if trip.channel is CONTENT else transcript.reasoning)
            parts = _before(trip, parts, trip.sound_chars + echoed - shown)
        if (length := len(text_of(parts, CONTENT).strip())) > self._salvage[0]:
            self._salvage = length, self._cut(dropped, parts)

    def _cut(self, events: Sequence[Event], parts: Sequence[Delta]) -> Ending:
        transcript = self.transcript
        tokens = max([transcript.tokens, *(transcript.earlier_tokens + (event.tokens or 0) for event in events)])
        finishes = [Finish(index, "length") for index in range(self.request.choices)]
        return Ending(events, parts, finishes, Usage(transcript.prompt_tokens, tokens), revised=True)


def _before(trip: Trip, parts: Sequence[Delta], room: int) -> list[Delta]:
    """The parts, as far as the first so many characters in the trip's channel."""
    sound: list[Delta] = []
    for part in parts:
        if (part.choice, part.channel) == (trip.choice, trip.channel) and (room := room - len(part.text)) <= 0:
            return [*sound, replace(part, text=part.text[: room or None])]
        sound.append(part)
    return sound
