"""The guard of one choice: its tracks, its calls and its silences."""

from gateway.guard.calls import Calls
from gateway.guard.debris import FIRST_CHARS, may_begin
from gateway.guard.prompt import Prompt
from gateway.guard.track import LONG_PATIENCE, STRIDE, Track
from gateway.guard.verdict import EXCERPT_CHARS, Channel, Finding, Kind, Trip

MAX_EMPTY_DELTAS = 512
MAX_HIDDEN_TOKENS = 64
MAX_HIDDEN_TOKENS_IN_SHORT_ANSWER = 24

# The backend numbers the calls, so it must not be able to grow the table.
_MAX_CALL_TRACKS = 16


class ChoiceGuard:
    """Watches one choice of one attempt.

    `shown` is answer text that the client has from an earlier attempt, which this one continues. `silence_expected`
    says that a tool parser or hidden reasoning explains empty deltas and hidden tokens. `short_answer` is for a canary.
    """

    def __init__(
        self,
        prompt: Prompt,
        *,
        choice: int = 0,
        shown: str = "",
        max_held_chars: int = LONG_PATIENCE,
        silence_expected: bool = False,
        short_answer: bool = False,
    ) -> None:
        self.trip: Trip | None = None
        self.spared: Trip | None = None
        """The latest trip that was met with patience."""
        self._prompt, self._choice, self._max_held_chars = prompt, choice, max_held_chars
        self._silence_expected, self._short_answer = silence_expected, short_answer
        self._content = Track(prompt, False, max_held_chars, shown)
        self._reasoning = Track(prompt, False, max_held_chars)
        self._arguments: dict[int, Track] = {}
        self._calls = Calls(patience=min(LONG_PATIENCE, max_held_chars))
        self._track, self._channel, self._call = self._content, Channel.CONTENT, 0
        self._clear: Channel | None = None
        """The channel of the latest delta, if nothing is suspect."""
        self._other_arguments = 0
        """How many characters of tool arguments are not in the present track."""
        self._waited = self._empty_deltas = 0
        self._may_be_meant = False

    def add(self, channel: Channel, text: str, call: int = 0) -> bool:
        """Judges a delta, and says whether the output is suspect now and must wait."""
        if channel is self._clear and call == self._call and FIRST_CHARS.isdisjoint(text) and text.strip():
            track = self._track
            track.fresh += text
            return len(track.fresh) >= STRIDE and self._judge(text, may_be_debris=False)
        if self.trip is not None:
            self._track.fresh += text  # the call that tripped may bring its arguments, and patience needs them
            return True
        if not text:
            return self._add_empty(channel)
        self._empty_deltas = 0
        if channel is not self._channel or call != self._call:
            self._turn_to(channel, call)
        self._track.fresh += text
        return self._judge(text, may_be_debris=True)

    def copies(self, chars: int) -> bool:
        """Whether the last so many characters of the latest delta's channel have stood in it before."""
        text = self._track.window.text + self._track.fresh
        return text.find(text[-chars:], 0, -1) >= 0

    def open_call(self, name: str, call: int) -> bool:
        """A tool call begins. Says whether the output must wait."""
        if self.trip is None:
            self._turn_to(Channel.TOOL_ARGUMENTS, call)
            if found := self._calls.open(name, self._track, self._other_arguments):
                self._trip_on_calls(found)
        return self.trip is not None or self._calls.spared

    def end(self, at_limit: bool, hidden_tokens: int) -> None:
        """The choice finished. `hidden_tokens` is how many the engine counted since the last visible output."""
        if self.trip is not None:
            return
        hidden = max(hidden_tokens, self._empty_deltas)
        too_many = MAX_HIDDEN_TOKENS_IN_SHORT_ANSWER if self._short_answer else MAX_HIDDEN_TOKENS
        # Text that stopped long before the limit did not run into it.
        self._track.end(at_limit and hidden < too_many, self._short_answer)
        if self._track.tripped:
            self._trip_on_text(self._track.tripped)
        elif at_limit and (found := self._calls.at_limit()):
            self._trip_on_calls(found)
        elif at_limit and hidden >= too_many and not self._silence_expected:
            self._trip_on_silence(f"{hidden} tokens with no visible output")
        self._may_be_meant = False

    def be_patient(self) -> bool:
        """Takes back the trip, if it may have been meant, and waits to see whether the repetition ends."""
        if self.trip is None or self.trip.confirmed or not self._may_be_meant:
            return False
        self.spared, self.trip = self.trip, None
        if self._track.tripped:
            self._track.be_patient(self._track.tripped)
            self._judge("", may_be_debris=False)
        else:
            self._calls.spared = True
        return True

    def _turn_to(self, channel: Channel, call: int) -> None:
        if self._track.window.in_call:
            self._other_arguments += self._track.length
        if channel is Channel.TOOL_ARGUMENTS:
            known = self._arguments.pop(call, None)
            self._track = self._arguments[call] = known or Track(self._prompt, True, self._max_held_chars)
            self._other_arguments -= self._track.length
            if len(self._arguments) > _MAX_CALL_TRACKS:
                del self._arguments[next(iter(self._arguments))]
        else:
            self._track = self._content if channel is Channel.CONTENT else self._reasoning
        self._channel, self._call, self._clear = channel, call, None

    def _judge(self, text: str, may_be_debris: bool) -> bool:
        track = self._track
        track.catch_up()
        if self._waited + len(text) > self._max_held_chars:  # going on would spill all that is held
            track.end_patience()
        if track.tripped:
            self._trip_on_text(track.tripped)
            return True
        if track.holds or self._calls.spared or (may_be_debris and may_begin(track.tail())):
            self._clear = None
            self._waited += len(text)
            return self._waited <= self._max_held_chars
        self._clear, self._waited = self._channel, 0
        return False

    def _add_empty(self, channel: Channel) -> bool:
        if channel is Channel.CONTENT and not self._silence_expected:
            self._clear = None
            self._empty_deltas += 1
            if self._empty_deltas >= MAX_EMPTY_DELTAS:
                self._trip_on_silence(f"{self._empty_deltas} empty deltas in a row")
        return self.trip is not None or 0 < self._waited <= self._max_held_chars

    def _trip_on_text(self, found: Finding) -> None:
        track = self._track
        start = self._other_arguments if track.window.in_call else 0
        self._set_trip(found, self._channel, start, track.window.end, confirmed=track.is_spared(found))

    def _trip_on_calls(self, found: Finding) -> None:
        self._set_trip(found, Channel.TOOL_ARGUMENTS, 0, self._other_arguments, confirmed=self._calls.spared)

    def _trip_on_silence(self, reason: str) -> None:
        end = self._content.length
        self._set_trip(Finding(Kind.FLOOD, end, 1, "", reason, may_be_meant=False), Channel.CONTENT, 0, end, False)

    def _set_trip(self, found: Finding, channel: Channel, start: int, end: int, confirmed: bool) -> None:
        """`start` is the offset in the channel from which the finding, and `end`, are counted."""
        self._may_be_meant, self._clear = found.may_be_meant, None
        self.trip = Trip(
            kind=found.kind,
            choice=self._choice,
            channel=channel,
            onset=start + found.onset,
            detected_at=start + end,
            excerpt=found.unit[:EXCERPT_CHARS],
            reason=found.reason,
            tolerated=start + found.tolerated,
            structured=found.structured or channel is Channel.TOOL_ARGUMENTS,
            confirmed=confirmed,
            repeats=found.repeats,
        )
