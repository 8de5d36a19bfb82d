"""The answer so far, in no API's terms, and so how another attempt could finish it."""

import math
from dataclasses import replace

from gateway.answer.events import CONTENT, REASONING, Delta, Event, text_of
from gateway.answer.hold import Hold
from gateway.answer.join import request_obstacle, split_at_boundary
from gateway.answer.resume import Afresh, CloseThought, Continue, Impossible, Redo, Start
from gateway.answer.thought import Thought, thought_limit
from gateway.guard import Channel, Prompt, Trip, may_end_in_salad
from gateway.guard.replay import replay
from gateway.request import Request

REASONING_BREAK = "\n\n"
_NEXT_CHARS = 48


class Transcript:
    """Outlives attempts. An unstreamed answer is simply held to its end, so each of its attempts starts afresh."""

    def __init__(self, request: Request) -> None:
        self.held = Hold(request)
        self.shown = False
        """The client has output, so the next attempt cannot simply replace this one."""
        self.tokens = 0
        self.reasoning_chars = 0
        """Of all attempts, as far as they were shown."""
        self.prompt_tokens = 0
        """Of the client's own prompt, once an engine has said."""
        self.earlier_tokens = 0
        """The share of the attempts before the present one."""
        self.limit = request.token_limit
        """Where the client set none, that of the first engine, if it has one."""
        self.meant_chars = 0
        """How much of the text may repeat itself, since the guard waited for a repetition in it, and saw it end."""
        self.redo = Redo()
        self.thought = Thought()
        self._request = request
        self._thought_limit: int | None = None
        self._start: Start = Afresh()
        self._text = bytearray()
        self._reasoning = bytearray()
        self._calls: dict[tuple[int, Channel, int], tuple[Delta, bytearray]] = {}
        self._gap = ""
        """What sets the latest attempt's reasoning off from that before it."""
        self._has_garbage = False
        self._solid_tokens = 0
        """The count without trailing whitespace, which the next attempt writes, and counts, again."""
        self._superseded_tokens = 0
        self._splits_tokens = self._ends_mid_token = False

    @property
    def text(self) -> str:
        return self._text.decode()

    @property
    def size(self) -> int:
        return self.held.size + len(self._text) + len(self._reasoning)

    @property
    def exhausted(self) -> bool:
        """Whether the client already has all the tokens that it allowed."""
        return self.shown and self.limit is not None and self.tokens >= self.limit

    @property
    def parts(self) -> list[Delta]:
        """What the client has, where it has one choice. Calls are among it only where they are not held."""
        calls = [replace(first, text=arguments.decode()) for first, arguments in self._calls.values()]
        return [Delta(0, REASONING, self.reasoning), Delta(0, CONTENT, self.text), *calls]

    @property
    def reasoning(self) -> str:
        """The latest attempt's."""
        return self._reasoning.decode().removeprefix(self._gap)

    def begin(self, start: Start, splits_tokens: bool, holds_text: bool) -> None:
        """An attempt begins. `splits_tokens` is whether its deltas may end inside a token."""
        self.earlier_tokens, self._splits_tokens, self._start = start.tokens, splits_tokens, start
        self._thought_limit = thought_limit(self._request, self.limit)
        earlier = {CONTENT: len(text := self.text), REASONING: self.reasoning_chars}
        self.held, shown_chars, lead = Hold(self._request, earlier, text, holds_text), len(self._reasoning.decode()), ""
        if isinstance(start, CloseThought):
            lead = self.thought.latest[shown_chars:]
        elif isinstance(start, Afresh) and not start.calls_only:
            self.thought.start_anew(shown_chars)
            self._reasoning.clear()
            self._superseded_tokens = start.tokens
            lead = self._gap = REASONING_BREAK * bool(self.reasoning_chars and not start.without_thinking)
        if lead:
            self.held.note(delta := Delta(0, REASONING, lead))
            self.held.add(Event((delta,)))

    def learn_prompt(self, tokens: int, context: int | None) -> None:
        """The engine has said how long this attempt's prompt is, with any prefill."""
        start = self._start
        if isinstance(start, Afresh):
            room = context and start.tokens + context - tokens
            self.prompt_tokens = tokens
            self._thought_limit = thought_limit(self._request, min(filter(None, (self.limit, room)), default=None))
        elif not self.prompt_tokens:
            self.prompt_tokens = max(tokens - start.prefill_tokens, 1)

    def has_thought_enough(self, tokens: int) -> bool:
        """Whether a thought must end, if it is still going on after so many of this attempt's tokens."""
        return self._thought_limit is not None and self.earlier_tokens + tokens >= self._thought_limit

    def show(self, event: Event) -> None:
        for delta in event.deltas:
            self.shown = True
            self.tokens = self.earlier_tokens + (event.tokens or 0)
            if delta.channel is CONTENT:
                self._text += delta.text.encode()
                if delta.text.isspace() or not delta.text:
                    continue
            elif delta.channel is REASONING:
                self._reasoning += delta.text.encode()
                self.reasoning_chars += len(delta.text)
            else:
                self._calls.setdefault(delta.key, (delta, bytearray()))[1].extend(delta.text.encode())
            self._solid_tokens, self._ends_mid_token = self.tokens, self._splits_tokens

    def keep_thought(self, trip: Trip | None, thought_tokens: int, was_cut: bool) -> None:
        """The attempt has failed or is doubtful, after so many tokens of reasoning.

        If it `was_cut` before the guard's last word, what still waited may be the start of a fault.
        """
        if isinstance(self._start, Afresh) and not self._start.calls_only:
            written = self._reasoning.decode() + text_of(self.held.deltas(), REASONING)
            sound = len(self._gap) + self.held.cleared(REASONING) if was_cut else None
            if trip and trip.channel is REASONING:
                sound = len(self._gap) + trip.sound_chars
            tokens = range(self.earlier_tokens, self.earlier_tokens + thought_tokens)
            self.thought.keep(written, sound, tokens, self._thought_limit)
        # A retry for a call cannot be stopped in its thought. If that took all its tokens, the next goes without.
        if self._request.closes_thoughts and thought_tokens >= (self.redo.most_tokens or math.inf):
            channels = {delta.channel for delta in self.held.deltas() if delta.text.strip()}
            self.thought.closing |= channels == {REASONING}

    def abandon(self, trip: Trip | None) -> list[Event]:
        """The attempt has failed. Gives what will now never be shown."""
        self._has_garbage = self._has_garbage or self._spoiled_by(trip)
        return self.held.take()

    def resume(self, trip: Trip | None = None) -> Start | Impossible:
        """How the next attempt would go, were the present one stopped now, perhaps for a trip."""
        if self.shown and self._request.choices > 1:
            return Impossible("it has several choices")
        if self._calls:
            return Impossible("a tool call has already been sent")
        if self._has_garbage or (trip and self._spoiled_by(trip)):
            return Impossible("degenerate text has already been sent")
        text, thought, shown_tokens = self.text, self.thought, self.tokens if self.shown else 0
        if (most := self.redo.most_tokens) is not None:
            # Unstreamed, a thought could not be stopped where the client or the gateway wants it to end.
            too_long = thought.closing or shown_tokens + most > (self._request.thinking_budget or math.inf)
            if text.strip():
                return Afresh(thought.tokens if thought.closing else 0, True, thought.closing)
            return Afresh(shown_tokens, False, too_long)
        if not text.strip():
            closed = CloseThought(max(thought.tokens, shown_tokens), thought.closed, thought.refused)
            return closed if thought.closing else Afresh(shown_tokens)
        if why := request_obstacle(self._request, bool(self._reasoning)):
            return Impossible(why)
        prefix, overlap = split_at_boundary(text, self._ends_mid_token)
        tokens = self._solid_tokens - bool(overlap.strip())
        return Continue(tokens, tokens - self._superseded_tokens, self.reasoning, prefix, overlap)

    def _spoiled_by(self, trip: Trip | None) -> bool:
        """Whether the shown text is unfit to be part of a finished answer."""
        text, turns = self.text.rstrip(), self._request.turns
        if not (text and self._request.enforced) or (isinstance(self._start, Afresh) and self._start.calls_only):
            return False
        # Salad that still waits may have begun in what was shown.
        onward = self.text + text_of(self.held.deltas(), CONTENT)[:_NEXT_CHARS]
        if trip and trip.channel is CONTENT:
            before_trip = onward[: max(trip.onset - len(trip.excerpt), 0)]
            return len(text) > trip.tolerated or may_end_in_salad(before_trip, Prompt(turns))
        if may_end_in_salad(onward, Prompt(turns)):
            return True
        return bool(replay([text[self.meant_chars :]], turns, at_limit=True).trip)
