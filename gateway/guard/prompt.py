"""The request as evidence: repetition that it asks for, or holds itself, is no fault."""

from bisect import bisect_left
from functools import cached_property
from itertools import groupby

from gateway.guard.asks import Asks
from gateway.guard.texture import has_letters, is_damage, is_drawn, is_record

# Models count badly, so a quarter more copies than expected is no fault.
MISCOUNT = 1.25

# Instructions stand at either end of a long prompt, and searching all of it would stall other streams.
_ASK_CHARS = 4_000
_CONTEXT_CHARS = 100_000
_MATERIAL_CHARS = 1500
_FRAGMENT_CHARS = 24
_REMEMBERED_UNITS = 16
# A request that quotes the unit may be counting it in a way that is not understood here.
_UNCOUNTED_CHARS = 3200


class Prompt:
    """`context` is all the text of the request; `ask` is the system prompt and the last user turn.

    Nothing is read until some output looks suspect.
    """

    def __init__(self, context: str = "", ask: str = "") -> None:
        self._whole_context = context
        self._whole_ask = ask
        self._copies: dict[int, int] = {}

    @cached_property
    def asks(self) -> Asks:
        return Asks.read(_both_ends(self._whole_ask, _ASK_CHARS))

    @property
    def brings_material(self) -> bool:
        """Whether it is long enough to hold data that the answer has to go through."""
        return len(self._whole_context) > _MATERIAL_CHARS

    def contains(self, text: str) -> bool:
        return any(self._whole_context.find(text, start, end) >= 0 for start, end in self._searched())

    def count(self, text: str) -> int:
        return sum(self._whole_context.count(text, start, end) for start, end in self._searched())

    def expected_copies(self, unit: str) -> int:
        """How many copies of `unit` in a row the request accounts for."""
        key = hash(unit)
        if key not in self._copies:
            if len(self._copies) >= _REMEMBERED_UNITS:
                self._copies.clear()
            self._copies[key] = max(self._asked_copies(unit), self._quoted_copies(unit))
        return self._copies[key]

    @cached_property
    def _equal_lines(self) -> int:
        """The longest run of equal lines in the request, which a translation of it will have too."""
        lines = filter(has_letters, _both_ends(self._whole_ask, _ASK_CHARS).splitlines())
        longest = max((len(list(run)) for _, run in groupby(lines)), default=0)
        return longest if longest > 2 else 0

    def _asked_copies(self, unit: str) -> int:
        asks = self.asks
        if is_damage(unit):
            return max(asks.copies, asks.items) * asks.names(unit)
        if asks.names(unit):
            uncounted = _UNCOUNTED_CHARS // len(unit) if sum(map(str.isalpha, unit)) >= 3 else 0
            return max(asks.copies or uncounted, asks.largest_number)
        countable = is_drawn(unit) or is_record(unit) or asks.mentions(unit)
        return max(asks.copies, asks.items * countable, asks.echoes(unit), self._equal_lines * ("\n" in unit))

    def _quoted_copies(self, unit: str) -> int:
        if len(unit) > _FRAGMENT_CHARS and not is_drawn(unit):
            # Repeated lines may come back in another layout, so a part of the unit stands for it.
            starts = (0, len(unit) // 3, 2 * len(unit) // 3)
            fragments = ((unit + unit)[start : start + _FRAGMENT_CHARS] for start in starts)
            return max((self.count(part) for part in fragments if not is_drawn(part)), default=0)
        absent = 2
        while self.contains(unit * absent):
            absent *= 2
        copies = bisect_left(range(absent), True, absent // 2, key=lambda n: not self.contains(unit * n)) - 1
        return copies if copies > 1 else 0

    def _searched(self) -> tuple[tuple[int, int], ...]:
        length = len(self._whole_context)
        return (0, _CONTEXT_CHARS), (max(_CONTEXT_CHARS, length - _CONTEXT_CHARS), length)


def _both_ends(text: str, chars: int) -> str:
    return text if len(text) <= 2 * chars else f"{text[:chars]}\n{text[-chars:]}"
