"""The count of one attempt's tokens, and of how many of them were visible."""

from gateway.failure import Cause, Refusal
from gateway.guard import End
from gateway.wire.events import Event, Finish

MAX_CHOICES = 65_536


class Tally:
    __slots__ = ("_context", "_counted", "_ended", "_limit", "_steps", "_total", "_visible", "outputs", "prompt_tokens")

    def __init__(self, limit: int | None, context: int | None) -> None:
        self.outputs = 0
        """How many deltas held text."""
        self.prompt_tokens = 0
        self._limit = limit
        self._context = context
        self._steps = 0
        self._total: int | None = None
        self._counted: dict[int, int] = {}
        """The engine's running count for each choice."""
        self._visible: dict[int, int] = {}
        """At most this many of each choice's tokens had been generated at its last visible output."""
        self._ended: set[int] = set()

    @property
    def tokens(self) -> int:
        """The engine's count if it gave one, and otherwise one for each delta."""
        return self._total if self._total is not None else sum(self._counted.values()) or self._steps

    def add(self, event: Event) -> None:
        count, visible = event.tokens, self._visible
        running = None if event.whole else count
        for delta in event.deltas:
            self._steps += 1
            if running is not None:
                self._counted[delta.choice] = running
            if delta.text or delta.name:
                self.outputs += 1
                # Without a running count, all that is known is that a visible token has at least one byte.
                visible[delta.choice] = running or visible.get(delta.choice, 0) + len(delta.text.encode())
            if delta.choice:
                _check_index(delta.choice)
        self.prompt_tokens = event.prompt_tokens or self.prompt_tokens
        for finish in event.finishes:
            _check_index(finish.choice)
            self._ended.add(finish.choice)
        if count is not None and (event.whole or (self._ended and not event.data.get("choices"))):
            self._total = count

    def complete(self, choices: int) -> bool:
        return len(self._ended) >= choices and self._ended >= self._visible.keys()

    def ends(self, event: Event) -> list[End]:
        return [self._end(finish, event) for finish in event.finishes]

    def _end(self, finish: Finish, event: Event) -> End:
        # A choice that reached the limit has at least its share of the total.
        share = (self._total or 0) // len(self._ended)
        own = max(share, 0 if event.whole else event.tokens or 0, self._counted.get(finish.choice, 0))
        room = [self._limit, self._context and self._context - self.prompt_tokens]
        ran_out = finish.in_tool_call and any(limit and own >= limit for limit in room)
        return End(finish.choice, finish.at_limit or ran_out, max(own - self._visible.get(finish.choice, 0), 0))


def _check_index(choice: int) -> None:
    """The backend chooses the indexes, so it must not be able to grow the tables without bound."""
    if not (isinstance(choice, int) and 0 <= choice < MAX_CHOICES):
        raise Refusal(Cause.BAD_RESPONSE, "sent a choice with an impossible index")
