"""The one place that says what waits.

Each channel of each choice is a *lane*, which is cleared up to some offset. Events leave in their order, each once all
its text is cleared, so a lane that waits also holds what follows it. A lane waits:

- by its trail;
- while the guard suspects it, or its text may be the start of markup;
- to the end of the turn, if it holds calls or markup, or if the request or the attempt asks for that.

An event with no output leaves only with a later one that has some. So whatever only opens or closes something, such
as a role chunk or a blank line before the first word, is never shown by an attempt that then fails.
"""

import math
from collections.abc import Iterator, Mapping

from gateway.answer.backlog import MERGED_CHARS, Backlog
from gateway.answer.events import ARGUMENTS, CONTENT, REASONING, Delta, Event, text_of
from gateway.answer.markup import MarkupWatch
from gateway.answer.trail import Trail, TrailRules, starts_of
from gateway.guard import Channel, ChoiceGuard
from gateway.request import Request

LONGEST_RUN = 32
LAPSE_CHARS = 64
"""A suspect lane has ended by itself once the model has written so much in another."""


class _Lane:
    __slots__ = ("choice", "left_for", "markup", "shown", "to_the_end", "trail")

    def __init__(self, choice: int, trail: Trail, to_the_end: bool, markup: MarkupWatch | None) -> None:
        self.choice = choice
        self.trail = trail
        self.to_the_end = to_the_end
        self.markup = markup
        self.shown = 0
        self.left_for = 0
        """How many characters its choice has written elsewhere since."""


class Hold(Backlog):
    """One attempt's. `earlier` is how much the client has of each channel, and `text` its answer so far."""

    def __init__(
        self, request: Request, earlier: Mapping[Channel, int] = {}, text: str = "", holds_text: bool = False
    ) -> None:
        super().__init__()
        guard, enforced = request.settings.guard, request.enforced
        # Nothing could continue several choices, and logprobs belong to their own chunks.
        trails = enforced and request.choices == 1 and not request.wants_logprobs
        self.trail_chars = guard.trail_chars if trails else 0
        self.run_chars = 0
        """Text may be judged in runs of up to this length, which is a small part of the trail."""
        self._request, self._earlier, self._text = request, earlier, text
        self._holds_text = holds_text or (enforced and (guard.hold == "all" or request.forces_call))
        self._lanes: dict[int, dict[Channel, _Lane]] = {}
        self._suspects: set[_Lane] = set()
        self._has_cleared = False

    @property
    def is_suspect(self) -> bool:
        return bool(self._suspects)

    def cleared(self, channel: Channel) -> int:
        """How many characters of the first choice may be shown."""
        lane = self._lanes.get(0, {}).get(channel)
        return lane.trail.cleared if lane else 0

    def note(self, delta: Delta, suspect: bool = False, guard: ChoiceGuard | None = None) -> None:
        """Take account of a delta, and of the guard's word on it, before its event is added."""
        lanes = self._lanes.get(delta.choice) or self._lanes.setdefault(delta.choice, {})
        lane, text = lanes.get(delta.channel), delta.text
        if not (text or delta.opens) or (lane is None and text.isspace() and not delta.opens):
            self.run_chars = 0
            return
        if lane is None or delta.opens:
            self._flush(delta.choice)
            lane = lane or lanes.setdefault(delta.channel, self._open(delta))
        trail = lane.trail
        trail.add(_counted(delta))
        if (markup := lane.markup) and not lane.to_the_end:
            suspect = markup.add(text) or suspect
            lane.to_the_end = markup.found
        if self._suspects:
            self._lapse(lane, len(text))
        if suspect and self._request.enforced:
            self._suspects.add(lane)
            lane.left_for = 0
        elif not lane.to_the_end and trail.advance(guard.copies if guard else None):
            self._has_cleared = True
        self.run_chars = min(self.trail_chars if lane.to_the_end else trail.keep, 4 * LONGEST_RUN) // 4

    def end(self, choice: int) -> None:
        """One of several choices has ended soundly."""
        self._suspects = {lane for lane in self._suspects if lane.choice != choice}
        self._flush(choice)

    def release(self) -> list[Event]:
        """The events that may be shown now."""
        if not self._has_cleared:
            return []
        self._has_cleared, count = False, 0
        for position, event in enumerate(self.events, 1):
            output = [*self._output_of(event)]
            if any(lane.shown + size > lane.trail.cleared for lane, size in output):
                break
            for lane, size in output:
                lane.shown, count = lane.shown + size, position
        released: list[Event] = []
        for event in self.take(count):
            if not (self.trail_chars and released and released[-1].absorb(event, MERGED_CHARS)):
                released.append(event)
        return released

    def as_one_event(self, text: str) -> Event:
        """The start of the answer text that waits, with the count of tokens at its end."""
        tokens, left = None, len(text)
        for event in self.events:
            if left > 0 and (held := text_of(event.deltas, CONTENT)):
                before = tokens or max((event.tokens or 0) - event.chunks, 0)
                tokens = before + math.ceil(((event.tokens or before) - before) * min(left / len(held), 1))
                left -= len(held)
        return Event((Delta(0, CONTENT, text),), tokens=tokens)

    def _output_of(self, event: Event) -> Iterator[tuple[_Lane, int]]:
        """How much it adds to each lane. Blanks before a lane's first word were not counted."""
        for delta in event.deltas:
            lane = self._lanes[delta.choice].get(delta.channel)
            if lane and (delta.opens or (delta.text if lane.shown else delta.text.strip())):
                yield lane, len(_counted(delta))

    def _open(self, delta: Delta) -> _Lane:
        request, channel, markup = self._request, delta.channel, None
        settings = request.settings.guard
        if channel is ARGUMENTS:
            held = self._holds_text or (request.enforced and settings.hold_tool_calls)
            return _Lane(delta.choice, Trail(TrailRules()), held, None)
        rules = TrailRules(self.trail_chars, settings.max_held_chars)
        if channel is CONTENT and request.enforced:
            rules = rules._replace(stop_starts=starts_of(request.body.get("stop")))
            thought = REASONING in self._lanes[delta.choice] or bool(self._earlier.get(REASONING))
            if thought or request.offers_tools:
                markup = MarkupWatch(self._text, calls=request.offers_tools, thought=thought)
        trail = Trail(rules, self._earlier.get(channel, 0))
        return _Lane(delta.choice, trail, channel is CONTENT and self._holds_text, markup)

    def _flush(self, choice: int) -> None:
        """The choice has moved on, so what it wrote before needs no trail."""
        for lane in self._lanes.get(choice, {}).values():
            if not (lane.to_the_end or lane in self._suspects) and lane.trail.flush():
                self._has_cleared = True

    def _lapse(self, writing: _Lane, chars: int) -> None:
        self._suspects.discard(writing)
        for lane in self._lanes[writing.choice].values():
            if lane in self._suspects:
                lane.left_for += chars
                if lane.left_for >= LAPSE_CHARS:
                    self._suspects.discard(lane)
                    self._has_cleared = (not lane.to_the_end and lane.trail.flush()) or self._has_cleared


def _counted(delta: Delta) -> str:
    """The opening of a call is output too, though it may have no text."""
    return f"({delta.text}" if delta.opens else delta.text
