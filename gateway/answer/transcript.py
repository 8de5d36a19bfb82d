"""The answer so far, in no API's terms, and so how another attempt could finish it."""

from dataclasses import dataclass, replace

from gateway.answer.events import CONTENT, REASONING, Delta, Event
from gateway.answer.hold import Hold
from gateway.answer.join import request_obstacle, split_at_boundary
from gateway.guard import Channel, Prompt, Trip, may_end_in_salad
from gateway.request import Request

REASONING_BREAK = "\n\n"
_NEXT_CHARS = 128


@dataclass(frozen=True, slots=True)
class Afresh:
    """The client has no answer text. If it has reasoning, the next attempt's follows that."""

    tokens: int = 0
    """How many the client has."""
    after_reasoning: bool = False


@dataclass(frozen=True, slots=True)
class Continue:
    tokens: int
    """How many the client has, apart from the overlap."""
    prefill_tokens: int
    reasoning: str
    prefix: str
    overlap: str
    """What the client has beyond the prefix. The engine will write it again."""


@dataclass(frozen=True, slots=True)
class Impossible:
    why: str


class Transcript:
    """Outlives attempts. An unstreamed answer is simply held to its end, so each of its attempts starts afresh."""

    def __init__(self, request: Request) -> None:
        self.held = Hold()
        self.shown = False
        """The client has output, so the next attempt cannot simply replace this one."""
        self.tokens = 0
        self.prompt_tokens = 0
        """Of the client's own prompt, once an engine has said."""
        self.earlier_tokens = 0
        """The share of the attempts before the present one."""
        self.limit = request.token_limit
        """Where the client set none, that of the first engine, if it has one."""
        self._request = request
        self._text = bytearray()
        self._reasoning = bytearray()
        self._calls: dict[tuple[int, Channel, int], tuple[Delta, bytearray]] = {}
        self._has_reasoning = self._has_garbage = False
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
    def calls(self) -> list[Delta]:
        """Those that have been shown, which happens only where calls are not held."""
        return [replace(first, text=arguments.decode()) for first, arguments in self._calls.values()]

    @property
    def reasoning(self) -> str:
        """The latest attempt's."""
        return self._reasoning.decode().removeprefix(REASONING_BREAK if self._superseded_tokens else "")

    def begin(self, start: Afresh | Continue, splits_tokens: bool) -> None:
        """An attempt begins. `splits_tokens` is whether its deltas may end inside a token."""
        self.earlier_tokens, self._splits_tokens = start.tokens, splits_tokens
        if isinstance(start, Afresh):
            self._reasoning.clear()
            self._superseded_tokens = start.tokens
            if start.after_reasoning:
                self.held.add(Event((Delta(0, REASONING, REASONING_BREAK),)))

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
                self._has_reasoning = True
            else:
                self._calls.setdefault(delta.key, (delta, bytearray()))[1].extend(delta.text.encode())
            self._solid_tokens, self._ends_mid_token = self.tokens, self._splits_tokens

    def abandon(self, trip: Trip | None) -> list[Event]:
        """The attempt has failed. Gives what it had written that will now never be shown."""
        self._has_garbage = self._has_garbage or self._spoiled_by(trip)
        return self.held.take()

    def resume(self, trip: Trip | None = None) -> Afresh | Continue | Impossible:
        """How the next attempt would go, were the present one stopped now, perhaps for a trip."""
        if not self.shown:
            return Afresh()
        if self._request.choices > 1:
            return Impossible("it has several choices")
        if self._calls:
            return Impossible("a tool call has already been sent")
        if self._has_garbage or (trip and self._spoiled_by(trip)):
            return Impossible("degenerate text has already been sent")
        if not (text := self.text).strip():
            return Afresh(self.tokens, self._has_reasoning)
        if why := request_obstacle(self._request, bool(self._reasoning)):
            return Impossible(why)
        prefix, overlap = split_at_boundary(text, self._ends_mid_token)
        tokens = self._solid_tokens - bool(overlap.strip())
        return Continue(tokens, tokens - self._superseded_tokens, self.reasoning, prefix, overlap)

    def _spoiled_by(self, trip: Trip | None) -> bool:
        text = self.text
        if trip and trip.channel is CONTENT:
            if len(text) > trip.tolerated:
                return True
            text = text[: max(trip.onset - len(trip.excerpt), 0)]  # a repetition is tolerated in any script
        elif text.strip():  # salad that still waits may have begun in what was shown
            text += "".join(delta.text for delta in self.held.deltas() if delta.channel is CONTENT)[:_NEXT_CHARS]
        return self._request.enforced and may_end_in_salad(text, Prompt(self._request.turns))
