"""Feeds a guard as an attempt would, with each delta as its own item."""

from collections.abc import Iterable
from dataclasses import dataclass
from random import Random

from gateway.guard import Channel, Delta, End, Guard, Prompt, Rules, Trip


@dataclass
class Run:
    shown: str
    trip: Trip | None


def stream(
    pieces: Iterable[str],
    prompt: str = "",
    channel: Channel = Channel.CONTENT,
    end: End | None = None,
    shown: str = "",
    **rules: int,
) -> Run:
    guard: Guard[str] = Guard(Prompt(prompt, prompt), Rules(**rules), shown)
    released: list[str] = []
    for piece in pieces:
        released += guard.feed(piece, [Delta(0, channel, piece)])
    released += guard.feed("", [], [end or End(0)])
    return Run("".join(released), guard.trip)


def cut_at_random(text: str, seed: int) -> list[str]:
    random = Random(seed)
    longest = random.choice((3, 12, 100, 3000))
    pieces, start = [], 0
    while start < len(text):
        pieces.append(text[start : start + random.randint(1, longest)])
        start += len(pieces[-1])
    return pieces
