"""A unit of more than eight characters, repeated exactly."""

import re

from gateway.guard.detectors.base import Detector
from gateway.guard.detectors.flood import MAX_UNIT
from gateway.guard.texture import is_drawn
from gateway.guard.verdict import Finding, Kind

# How many characters may follow the first copy.
_WORDS = 640
_VERSE = 1600
_CELLS = 1500
# Four copies of a paragraph make a loop, and nearly three of a page.
_PARAGRAPH = 400
_PAGE_REPEATS = 1.8
# Correct grids hold dozens of equal rows.
_ROWS = 100
_PLAIN_GRID = 12_000
_VARIED_GRID = 4000
_PLAIN_SYMBOLS = 8

_ROW_END = re.compile(r"\n|\\n|[\]}>]")
_NO_CELL = re.compile(r"\w\w|\d")


class Loop(Detector):
    stride = 32

    def inspect(self) -> Finding | None:
        window = self.window
        period, repeated = window.repeat.period, window.repeat.length
        if period <= MAX_UNIT or repeated < period:
            return None
        unit = window.unit()
        expected = period * window.prompt.expected_copies(unit)
        drawn = is_drawn(unit) or len(set(unit)) <= 2 or _is_board(unit)
        limit = _grid_limit(unit) if drawn else _VERSE if window.prompt.asks.verse else _WORDS
        limit = max(limit, 3 * min(period, _PARAGRAPH), int(_PAGE_REPEATS * period))
        return Finding(
            Kind.LOOP,
            window.end - repeated,
            progress=repeated / (limit + expected * 5 // 4),
            hold=not drawn and repeated > expected,
            excerpt=unit,
            reason=f"a {period}-character unit repeated {repeated // period + 1} times",
            period=period,
        )


def _is_board(unit: str) -> bool:
    """Whether a unit is rows of single letters."""
    return _ROW_END.search(unit) is not None and _NO_CELL.search(unit) is None


def _grid_limit(unit: str) -> int:
    if not _ROW_END.search(unit + unit[0]):
        return _CELLS
    return min(_ROWS * len(unit), _PLAIN_GRID if len(set(unit)) <= _PLAIN_SYMBOLS else _VARIED_GRID)
