"""One choice of an answer: its tracks, its silences, and whether its latest output must wait."""

from gateway.guard.calls import Calls
from gateway.guard.inputs import Channel, Delta, End, Rules
from gateway.guard.prompt import Prompt
from gateway.guard.track import STRIDE, Track
from gateway.guard.verdict import EXCERPT_CHARS, Finding, Kind, Trip

MAX_EMPTY_DELTAS = 512
MAX_HIDDEN_TOKENS = 64
MAX_HIDDEN_TOKENS_IN_SHORT_ANSWER = 24

# Looking a member up on its enum costs more than the comparison that follows, on every token.
_CONTENT = Channel.CONTENT
_TOOL_ARGUMENTS = Channel.TOOL_ARGUMENTS


class Choice:
    __slots__ = (
        "_calls",
        "_channel",
        "_empty_deltas",
        "_flowing",
        "_held_chars",
        "_index",
        "_prompt",
        "_rules",
        "_shown",
        "_suspect_chars",
        "_tracks",
        "_waits",
        "trip",
    )

    def __init__(self, index: int, prompt: Prompt, rules: Rules, shown: str) -> None:
        self.trip: Trip | None = None
        self._index = index
        self._prompt = prompt
        self._rules = rules
        self._shown = shown
        self._tracks: dict[Channel, Track] = {}
        self._calls: Calls | None = None
        self._channel = _CONTENT
        self._empty_deltas = 0
        self._suspect_chars = 0
        self._held_chars = 0
        self._waits = False
        self._flowing = False

    def add(self, delta: Delta) -> bool:
        """Judge a delta, and say whether it must wait."""
        text, channel = delta.text, delta.channel
        source: Track | Calls
        if channel is _TOOL_ARGUMENTS:
            source = self._calls = self._calls or Calls(self._prompt, self._rules)
            suspect = source.add(delta)
        elif text:
            source = self._tracks.get(channel) or self._open(channel)
            suspect = source.add(text)
        else:
            return self._add_empty() if channel is _CONTENT else self._waits
        self._channel = channel
        self._empty_deltas = 0
        if source.tripped is not None:
            self._trip(source.tripped, source, self._held_chars + len(text))
        elif suspect or self._waits or self._flowing or self._calls is not None:
            self._decide(suspect, len(text))
        return self._waits

    def end(self, end: End) -> None:
        if not (end.at_limit or self._rules.short_answer):
            return
        source = self._calls if self._channel is _TOOL_ARGUMENTS else self._tracks.get(self._channel)
        if source is not None and (finding := source.cut_short()):
            self._trip(finding, source, self._held_chars)
            return
        hidden = max(end.hidden_tokens, self._empty_deltas)
        limit = MAX_HIDDEN_TOKENS_IN_SHORT_ANSWER if self._rules.short_answer else MAX_HIDDEN_TOKENS
        if end.at_limit and hidden >= limit and not self._rules.silence_expected:
            self._trip_on_silence(f"{hidden} tokens with no visible output")

    def has_broken_call(self) -> bool:
        return self._calls is not None and self._calls.any_broken()

    def stop_waiting(self) -> None:
        """Let output flow, still watched, until the present cause for waiting has passed."""
        self._flowing = self._flowing or self._waits
        self._waits = False
        self._held_chars = 0

    def _open(self, channel: Channel) -> Track:
        shown = self._shown if channel is _CONTENT else ""
        track = self._tracks[channel] = Track(self._prompt, channel, self._rules.short_answer, shown)
        return track

    def _decide(self, suspect: bool, chars: int) -> None:
        self._suspect_chars = self._suspect_chars + chars if suspect else 0
        mid_call = self._calls is not None and self._calls.unfinished > 0 and self._rules.hold_tool_calls
        if not (suspect or mid_call):
            self._waits = self._flowing = False
            self._held_chars = 0
        elif self._rules.hold and not self._flowing:
            self._waits = True
            self._held_chars += chars
            if not mid_call and self._suspect_chars > self._rules.max_held_chars:
                self.stop_waiting()

    def _add_empty(self) -> bool:
        if self._rules.silence_expected:
            return self._waits
        self._empty_deltas += 1
        if self._empty_deltas >= MAX_EMPTY_DELTAS:
            self._trip_on_silence(f"{self._empty_deltas} empty deltas in a row")
        return self._rules.hold

    def _trip_on_silence(self, reason: str) -> None:
        track = self._tracks.get(_CONTENT)
        offset = track.length if track else len(self._shown)
        self.trip = Trip(Kind.FLOOD, self._index, _CONTENT, offset, offset, "", reason, leaked=False)

    def _trip(self, finding: Finding, source: Track | Calls, unreleased: int) -> None:
        released = source.length - (unreleased if self._rules.hold else 0)
        decayed_at = source.decayed_at if isinstance(source, Track) else None
        self.trip = Trip(
            finding.kind,
            self._index,
            self._channel,
            finding.onset,
            source.inspected,
            finding.excerpt[:EXCERPT_CHARS],
            finding.reason,
            leaked=released > finding.onset + _let_through(finding)
            or (decayed_at is not None and released > decayed_at),
        )


def _let_through(finding: Finding) -> int:
    """How many characters past the onset reach the client even when the hold does its work."""
    if finding.kind is Kind.LOOP:
        # The second copy, which is noticed at the next inspection.
        return finding.period + 2 * STRIDE
    if finding.kind is Kind.FLOOD and finding.excerpt != "!":
        return 2 * ((finding.period or STRIDE) + STRIDE)
    return 0
