"""Little of the recent text is new: drift.

A block's *cost* is the bytes that it compresses to, given all that came before it. Fresh prose costs about 120.
"""

import codecs
import re
import zlib
from collections import deque
from itertools import accumulate, islice, pairwise
from typing import NamedTuple

from gateway.guard.verdict import EXCERPT_CHARS, Finding, Kind
from gateway.guard.window import Window, looks_structured

BLOCK = 256

_NUMBER = re.compile("[{}]+".format("".join(filter(str.isnumeric, map(chr, range(0x10000))))))
_DIGITS = re.compile(r"\d+")
_PADDING = re.compile("  +")
_WORD = re.compile(r"[A-Z]?[a-z]+|\d+|[^\W\d_\u3040-\u9fff]+|[\u3040-\u9fff]")
_DENSE = re.compile("[\u3040-\u9fff]")
# Python reads a codec from a file at its first use, when there may be no descriptor to spare.
_utf_16 = codecs.getencoder("utf-16-le")
_FLUSH_BYTES = 6
_PRIMED_CHARS = 4096
# A counter on each line adds next to nothing, but a table of numbers is new.
_COST_OF_A_NUMBER = 0.5
_COPIED = 40
_ORDERED = 60
_SHUFFLED = 90
_NUMBERS_IN_DATA = BLOCK / 16


class Limit(NamedTuple):
    """So many blocks in a row trip, if their mean cost is below `cost`."""

    blocks: int
    cost: float


_PROSE = (Limit(3, 8), Limit(16, 22))
# A block of Chinese or Japanese says about three times as much, and costs about 200 when fresh.
_DENSE_PROSE = (Limit(3, 33),)
_STRUCTURED = (Limit(12, 8), Limit(24, 14))
# A few words in a random order compress badly, but bring nothing new. Sound code and data have few words too,
# but in a fixed order, which costs less.
_POOL = Limit(10, _SHUFFLED / 2)
_POOL_WORDS = 40
_POOL_WORDS_IN_ORDER = 14
_NEW_WORDS = 0.08
_SUSPECT_BLOCKS = 2


class Novelty:
    def __init__(self, window: Window) -> None:
        self._window = window
        self._compressor = zlib.compressobj(wbits=-15, memLevel=5)
        self._costs: deque[float] = deque(maxlen=_STRUCTURED[-1].blocks)
        self._seen = self._numbers = self._cheap_blocks = 0
        self._found: Finding | None = None
        self._ends_above = 0.0
        self.copied = False
        """The last block could be a copy of earlier text."""

    def measure(self) -> None:
        """Takes in the latest block."""
        window = self._window
        block = window.text[-min(window.end - self._seen, _PRIMED_CHARS) :]
        self._seen = window.end
        unpadded = _PADDING.sub(" ", block) if "  " in block else block
        folded, numbers = _NUMBER.subn("0", unpadded)
        # One byte for a character, so that every script costs about the same.
        packed = self._compressor.compress(_utf_16(folded, "replace")[0][::2])
        cost = len(packed + self._compressor.flush(zlib.Z_SYNC_FLUSH)) - _FLUSH_BYTES
        self.copied = cost < _COPIED
        self._numbers = numbers
        charge = 0 if self.copied and _only_counts(block) else _COST_OF_A_NUMBER * numbers
        self._costs.appendleft((cost + charge) * BLOCK / max(len(unpadded), BLOCK // 2))
        self._cheap_blocks = self._cheap_blocks + 1 if cost < _SHUFFLED else 0

    def forget(self) -> None:
        """The text so far is explained, and does not count towards a trip."""
        self._costs.clear()
        self._found, self._cheap_blocks = None, 0

    def inspect(self) -> Finding | None:
        if self._found and self._found.progress >= 1 and self._mean(_SUSPECT_BLOCKS) < self._ends_above:
            return self._found
        self._found = None
        if self._cheap_blocks < _SUSPECT_BLOCKS:
            return None
        window = self._window
        in_code, has_syntax = window.in_code(), looks_structured(window.text)
        structured = in_code or has_syntax
        prose = _DENSE_PROSE if len(_DENSE.findall(window.text[-BLOCK:])) > BLOCK / 2 else _PROSE
        runs = {limit: self._run_below(limit) for limit in (_STRUCTURED if structured else prose)}
        cheap = min(self._cheap_blocks, _POOL.blocks)
        ordered = has_syntax and (in_code or self._mean(cheap) < _ORDERED)
        runs[_POOL] = self._run_of_few_words(cheap, _POOL_WORDS_IN_ORDER if ordered else _POOL_WORDS)
        limit, blocks = max(runs.items(), key=lambda run: run[1] / run[0].blocks)
        # So much sound code and data is cheap that it waits only once it has tripped.
        if blocks < (limit.blocks if structured else _SUSPECT_BLOCKS):
            return None
        if window.prompt.supplies(window.text[-BLOCK // 2 :]):
            self.forget()
            return None
        chars, sample = blocks * BLOCK, window.text[-EXCERPT_CHARS:]
        reason = f"{chars} characters with almost nothing new"
        is_data = structured or self._numbers > _NUMBERS_IN_DATA
        self._found = Finding(Kind.DRIFT, window.end - chars, blocks / limit.blocks, sample, reason, structured=is_data)
        self._ends_above = 2 * limit.cost
        return self._found

    def _mean(self, blocks: int) -> float:
        return sum(islice(self._costs, blocks)) / blocks

    def _run_below(self, limit: Limit) -> int:
        """How many of the latest blocks are within the limit's cost."""
        totals = enumerate(accumulate(islice(self._costs, limit.blocks)), start=1)
        return max((blocks for blocks, total in totals if total < limit.cost * blocks), default=0)

    def _run_of_few_words(self, blocks: int, most: int) -> int:
        if self._numbers > _NUMBERS_IN_DATA:
            return 0
        text = self._window.text[-blocks * BLOCK :]
        first, rest = set(_WORD.findall(text[: len(text) // 2])), _WORD.findall(text[len(text) // 2 :])
        new = [word for word in rest if word not in first]
        if len(first) > most or len(new) > 2 * _NEW_WORDS * len(rest) or any(map(str.isdigit, new)):
            return 0
        # A near miss does not trip, but neither does it let the text go.
        return blocks if len(new) <= _NEW_WORDS * len(rest) else min(blocks, _POOL.blocks - 1)


def _only_counts(block: str) -> bool:
    """Whether the block's numbers just go up or down by a fixed step. Its first and last may be cut."""
    numbers = [int(digits[-9:]) for digits in _DIGITS.findall(block)[1:-1]]
    steps = {later - earlier for earlier, later in pairwise(numbers)}
    return len(steps) == 1 and steps != {0}
