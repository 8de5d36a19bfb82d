"""Runs saved output through a guard, as if it were streaming to a first attempt."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from gateway.guard.guard import ChoiceGuard
from gateway.guard.prompt import Prompt, Turn
from gateway.guard.verdict import Channel, Trip
from gateway.text import CHARS_PER_TOKEN


@dataclass(frozen=True, slots=True)
class Outcome:
    trip: Trip | None
    held: int
    """How many characters had to wait for more than one further delta."""


def as_tokens(text: str) -> Iterator[str]:
    return (text[start : start + CHARS_PER_TOKEN] for start in range(0, len(text), CHARS_PER_TOKEN))


def replay(
    pieces: Iterable[str], turns: Sequence[Turn] = (), channel: Channel = Channel.CONTENT, at_limit: bool = False
) -> Outcome:
    guard = ChoiceGuard(Prompt(turns))
    held = 0
    waiting: list[int] = []
    for piece in pieces:
        # Whatever is still waiting from before the previous delta now waits for its second.
        if len(waiting) >= 2:
            held += waiting[-2]
        waiting = [*waiting[-1:], len(piece)] if guard.add(channel, piece) else []
        if guard.trip is not None:
            return Outcome(guard.trip, held)
    guard.end(at_limit, hidden_tokens=0)
    return Outcome(guard.trip, held)
