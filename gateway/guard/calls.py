"""A choice's tool calls: each one's arguments, and the same calls being issued again and again."""

from dataclasses import dataclass, replace

from gateway.guard.arguments import Arguments
from gateway.guard.inputs import Channel, Delta, Rules
from gateway.guard.prompt import Prompt
from gateway.guard.repeats import repeated_length
from gateway.guard.track import WELL_ON_ITS_WAY, Track
from gateway.guard.verdict import EXCERPT_CHARS, Finding, Kind

MAX_TRACKED_CALLS = 64
MAX_CYCLE = 16
# A few identical calls are ordinary: rolling dice, pressing a key.
LOOP_CALLS = 16
LOOP_COPIES = 5

_HISTORY = 256
_SIGNATURE_CHARS = 8


@dataclass(slots=True)
class _Call:
    name: str
    offset: int
    track: Track
    arguments: Arguments
    opening: str = ""
    finished: bool = False


class Calls:
    __slots__ = (
        "_broken",
        "_calls",
        "_latest",
        "_loop",
        "_offsets",
        "_prompt",
        "_rules",
        "_signatures",
        "inspected",
        "length",
        "tripped",
        "unfinished",
    )

    def __init__(self, prompt: Prompt, rules: Rules) -> None:
        self.tripped: Finding | None = None
        self.length = 0
        self.inspected = 0
        self.unfinished = 0
        """How many calls have arguments that do not parse yet."""
        self._prompt = prompt
        self._rules = rules
        self._calls: dict[int, _Call] = {}
        self._latest: _Call | None = None
        self._broken = False
        self._signatures = ""
        self._offsets: list[int] = []
        self._loop: Finding | None = None

    def add(self, delta: Delta) -> bool:
        """Take a piece of a call, and say whether it is suspect."""
        call = self._latest = self._calls.get(delta.call) or self._open(delta)
        suspect = False
        if text := delta.text:
            self.inspected = self.length = self.length + len(text)
            if len(call.opening) < EXCERPT_CHARS:
                call.opening += text[:EXCERPT_CHARS]
            suspect = call.track.add(text)
            call.arguments.add(text)
            if call.track.tripped is not None:
                self.tripped = self._placed(call.track.tripped, call)
            elif call.arguments.closed and not call.finished and call.arguments.whole():
                call.finished = True
                self.unfinished -= 1
                self._record(call)
            elif call.finished and not call.arguments.whole():
                suspect = True  # whatever follows a whole document would spoil it
        return suspect or (self._loop is not None and self._loop.hold)

    def cut_short(self) -> Finding | None:
        if self._loop is not None and self._loop.hold and self._loop.progress >= WELL_ON_ITS_WAY:
            return self._loop
        if self._latest is not None and (finding := self._latest.track.cut_short()):
            return self._placed(finding, self._latest)
        return None

    def any_broken(self) -> bool:
        return self._broken or not all(call.arguments.whole() for call in self._calls.values())

    def _open(self, delta: Delta) -> _Call:
        # A call without arguments is known to be over only when the next begins.
        if self._latest is not None and not self._latest.opening and delta.name:
            self._record(self._latest)
        if len(self._calls) >= MAX_TRACKED_CALLS:
            self._forget_oldest()
        track = Track(self._prompt, Channel.TOOL_ARGUMENTS, self._rules.short_answer)
        call = self._calls[delta.call] = _Call(delta.name, self.length, track, Arguments())
        self.unfinished += 1
        return call

    def _forget_oldest(self) -> None:
        call = self._calls.pop(next(iter(self._calls)))
        self._broken |= not call.arguments.whole()
        self.unfinished -= not call.finished

    def _placed(self, finding: Finding, call: _Call) -> Finding:
        self.inspected = call.offset + call.track.inspected
        return replace(finding, onset=call.offset + finding.onset)

    def _record(self, call: _Call) -> None:
        signature = f"{hash((call.name, call.arguments.checksum)) & 0xFFFFFFFF:08x}"
        self._signatures = self._signatures[-_HISTORY * _SIGNATURE_CHARS :] + signature
        self._offsets = [*self._offsets[-_HISTORY:], call.offset]
        repeats, cycle = max(
            (repeated_length(self._signatures, cycle * _SIGNATURE_CHARS) // _SIGNATURE_CHARS, -cycle)
            for cycle in range(1, MAX_CYCLE + 1)
        )
        cycle = -cycle
        if repeats < 2 * cycle:
            self._loop = None
            return
        excerpt = f"{call.name} {call.opening}".strip()
        asked = self._prompt.asks.copies
        onset = self._offsets[-repeats]
        self._loop = Finding(
            Kind.LOOP,
            onset,
            progress=(repeats + cycle) / (max(LOOP_CALLS, LOOP_COPIES * cycle) + asked * cycle),
            hold=repeats >= asked * cycle,
            excerpt=excerpt,
            reason=f"the same tool call issued {repeats // cycle + 1} times",
            period=onset - self._offsets[-repeats - cycle],
        )
        if self._loop.progress >= 1:
            self.tripped = self._loop
