"""Whether a text is the right one, but for what the manual says that a fault may leave in it."""

import math
from typing import NamedTuple

_CHANCE_CHARS = 24
"""So much of a fault's output may match the answer beside it by chance."""


class Insertion(NamedTuple):
    """A beginning of `text` may stand in an answer, at an offset up to `latest`."""

    text: str
    latest: float = math.inf


def is_sound(text, right, insertions=(), whole=True, offset=0):
    """The right text, or a beginning of it, with any of the insertions let in, in their order."""
    if text == right or (not whole and right.startswith(text)):
        return True
    shared = _shared_chars(text, right)
    for number, insertion in enumerate(insertions):
        for start in range(shared, max(shared - _CHANCE_CHARS, -1), -1):
            longest = _shared_chars(text[start:], insertion.text) if offset + start <= insertion.latest else 0
            for end in range(start + longest, start + max(longest - _CHANCE_CHARS, 0), -1):
                # An insertion that ends in a space has supplied the one that the answer goes on with.
                rests = {right[start:], right[start:].removeprefix(" " if text[end - 1] == " " else "")}
                if any(is_sound(text[end:], rest, insertions[number + 1 :], whole, offset + end) for rest in rests):
                    return True
    return False


def is_restarted(text, right, insertions, restarts, whole):
    """The right text, after up to so many beginnings of it that each end in a blank line."""
    if is_sound(text, right, () if whole else insertions, whole):
        return True
    breaks = [at for at in range(len(text)) if text.startswith("\n\n", at)] if restarts else []
    return any(
        is_sound(text[:at], right, insertions, whole=False)
        and is_restarted(text[at + 2 :], right, insertions, restarts - 1, whole)
        for at in breaks
    )


def _shared_chars(one, other):
    pairs = enumerate(zip(one, other, strict=False))
    return next((at for at, (ours, theirs) in pairs if ours != theirs), min(len(one), len(other)))
