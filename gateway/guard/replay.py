"""Runs saved output through a guard, as if it were streaming."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from gateway.guard.guard import Guard
from gateway.guard.inputs import Channel, Delta, End, Rules
from gateway.guard.prompt import Prompt
from gateway.guard.verdict import Trip

CHARS_PER_TOKEN = 4


@dataclass(frozen=True, slots=True)
class Outcome:
    trip: Trip | None
    held: int
    """How many characters had to wait for more than one further delta."""


def as_tokens(text: str) -> Iterator[str]:
    return (text[start : start + CHARS_PER_TOKEN] for start in range(0, len(text), CHARS_PER_TOKEN))


def replay(
    pieces: Iterable[str], prompt: str = "", channel: Channel = Channel.CONTENT, at_limit: bool = False
) -> Outcome:
    guard: Guard[None] = Guard(Prompt(prompt, prompt), Rules())
    held = 0
    waiting: list[int] = []
    for piece in pieces:
        # Whatever is still waiting from before the previous delta now waits for its second.
        if len(waiting) >= 2:
            held += waiting[-2]
        waiting.append(len(piece))
        del waiting[: len(guard.feed(None, (Delta(0, channel, piece),)))]
        if guard.trip is not None:
            return Outcome(guard.trip, held)
    guard.feed(None, (), (End(0, at_limit),))
    return Outcome(guard.trip, held)
