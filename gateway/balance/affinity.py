"""Which backend has seen the longest prefix of a prompt. The index holds hashes, never text. No I/O.

A prompt is marked at its last few message ends, and at round offsets that lie closer together toward its end, so it
shares a mark with its previous turn. Each mark's hash picks a row of a fixed-size table, which bounds the index.
"""

from bisect import bisect_right
from collections.abc import Sequence
from hashlib import blake2b
from itertools import accumulate
from typing import NamedTuple

ROWS = 65_536
MESSAGE_ENDS = 6
FINEST_STRIDE = 128
MIN_SHARED_CHARS = 256
FULLY_HASHED_CHARS = 65_536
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
    def is_shared(self) -> bool:
        return self.branches >= COMMON_AFTER


def marks_of(model: str, turns: Sequence[str]) -> list[Mark]:
    """Shortest first. Offsets count the characters of the turns laid end to end."""
    ends = list(accumulate(map(len, turns)))
    offsets, length, stride = set(ends[-MESSAGE_ENDS:]), ends[-1] if ends else 0, FINEST_STRIDE
    while stride <= length:
        last = length - length % stride
        offsets.update(offset for offset in (last, last - stride) if offset >= MIN_SHARED_CHARS)
        stride *= 2
    # A short prompt matters only as the start of a conversation, which has since had an answer and a question.
    answered = ends[-3] if len(ends) >= 3 else 0
    opening = _between(turns, ends, 0, FULLY_HASHED_CHARS)
    marks, hashed, running = [], 0, blake2b(f"{model}\n".encode(), digest_size=8)
    for offset in sorted(offsets - {0}):
        running.update(opening[hashed:offset].encode())
        hashed, here = offset, running
        if offset > FULLY_HASHED_CHARS:
            here = running.copy()
            here.update(f"{offset}{_between(turns, ends, offset - MIN_SHARED_CHARS, offset)}".encode())
        digest = here.hexdigest()
        telling = offset >= MIN_SHARED_CHARS or offset <= answered
        marks.append(Mark(offset, int(digest[:6], 16) % ROWS, digest[6:], telling))
    return marks


def _between(turns: Sequence[str], ends: Sequence[int], start: int, stop: int) -> str:
    """A slice of the turns laid end to end, without the cost of joining them all."""
    first, last = bisect_right(ends, start), bisect_right(ends, stop)
    pieces = list(turns[first : last + 1])
    for index in {first, last} - {len(turns)}:
        begins = ends[index] - len(turns[index])
        pieces[index - first] = turns[index][max(start - begins, 0) : stop - begins]
    return "".join(pieces)


def deepest(marks: Sequence[Mark], rows: Sequence[str | None]) -> Match | None:
    """`rows` are what the table holds for each mark."""
    for mark, row in zip(reversed(marks), reversed(rows), strict=True):
        if mark.telling and row and row.startswith(mark.check):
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
