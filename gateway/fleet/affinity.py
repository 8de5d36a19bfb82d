"""Which backend has seen the longest prefix of a prompt. The index holds hashes, never text. No I/O.

A prompt is marked at its last few message ends, and at round offsets that lie closer together toward its end, so it
shares a mark with its previous turn. Each mark's hash picks a row of a fixed-size table, which bounds the index.
"""

from collections.abc import Sequence
from hashlib import blake2b
from itertools import accumulate
from typing import NamedTuple

ROWS = 65_536
MESSAGE_ENDS = 6
FINEST_STRIDE = 128
MIN_SHARED_CHARS = 256
FULLY_HASHED_CHARS = 262_144
"""Past this only the text just before each mark is hashed, which bounds the work."""
COMMON_AFTER = 3
"""A prefix that this many prompts have branched from is a shared one, which every replica will soon have."""


class Mark(NamedTuple):
    offset: int
    row: int
    check: str
    telling: bool
    """Whether finding it would be a reason to prefer a backend."""


class Match(NamedTuple):
    mark: Mark
    branches: int
    seen: float
    backend: str

    @property
    def is_own(self) -> bool:
        return self.mark.telling and self.branches < COMMON_AFTER


def marks_of(model: str, turns: Sequence[str]) -> list[Mark]:
    text = "\n".join(turns)
    ends = list(accumulate((len(turn) + 1 for turn in turns), initial=-1))[1:][-MESSAGE_ENDS:]
    offsets = set(ends)
    stride = FINEST_STRIDE
    while stride <= len(text):
        last = len(text) - len(text) % stride
        offsets.update(offset for offset in (last, last - stride) if offset >= MIN_SHARED_CHARS)
        stride *= 2
    # A short prompt matters only as the start of a conversation, which has since had an answer and a question.
    answered = ends[-3] if len(ends) >= 3 else 0
    marks, hashed, running = [], 0, blake2b(model.encode(), digest_size=8)
    for offset in sorted(offsets - {0}):
        reach = min(offset, FULLY_HASHED_CHARS)
        running.update(text[hashed:reach].encode())
        hashed, here = reach, running.copy()
        if offset > reach:
            here.update(f"{offset}{text[offset - MIN_SHARED_CHARS : offset]}".encode())
        digest = here.hexdigest()
        marks.append(
            Mark(offset, int(digest[:6], 16) % ROWS, digest[6:], offset >= MIN_SHARED_CHARS or offset <= answered)
        )
    return marks


def deepest(marks: Sequence[Mark], rows: Sequence[str | None]) -> Match | None:
    for mark, row in zip(reversed(marks), reversed(rows), strict=True):
        if row and row.startswith(mark.check):
            _, branches, seen, backend = row.split(" ", 3)
            return Match(mark, int(branches), float(seen), backend)
    return None


def rows_after(marks: Sequence[Mark], match: Match | None, backend: str, now: float) -> dict[int, str]:
    """What to write once this prompt has been sent to a backend."""
    known, ending = match.mark.offset if match else 0, f"{now:.3f} {backend}"
    rows = {mark.row: f"{mark.check} 0 {ending}" for mark in marks if mark.offset > known}
    if match:
        rows[match.mark.row] = f"{match.mark.check} {min(match.branches + 1, COMMON_AFTER)} {ending}"
    return rows
