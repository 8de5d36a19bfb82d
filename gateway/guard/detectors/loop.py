"""A unit of more than eight characters, repeated exactly."""

from gateway.guard.detectors.base import Detector
from gateway.guard.detectors.flood import MAX_UNIT
from gateway.guard.texture import is_drawn
from gateway.guard.verdict import Finding, Kind

# How many characters may follow the first copy.
_WORDS = 640
_VERSE = 1600
_CELLS = 1500
# Four copies of a paragraph make a loop, and three of a page.
_PAGE = 600
# Correct grids hold dozens of equal rows.
_ROWS = 100
_PLAIN_GRID = 12_000
_VARIED_GRID = 4000
_PLAIN_SYMBOLS = 8


class Loop(Detector):
    stride = 32

    def inspect(self) -> Finding | None:
        window = self.window
        period, repeated = window.repeat.period, window.repeat.length
        if period <= MAX_UNIT or repeated < period:
            return None
        unit = window.unit()
        expected = period * window.prompt.expected_copies(unit)
        drawn = is_drawn(unit) or len(set(unit)) <= 2
        limit = _grid_limit(unit) if drawn else _VERSE if window.prompt.asks.verse else _WORDS
        limit = max(limit, 3 * min(period, _PAGE), 2 * period)
        return Finding(
            Kind.LOOP,
            window.end - repeated,
            progress=repeated / (limit + expected * 5 // 4),
            hold=not drawn and repeated > expected,
            excerpt=unit,
            reason=f"a {period}-character unit repeated {repeated // period + 1} times",
            period=period,
        )


def _grid_limit(unit: str) -> int:
    if not any(row_end in unit + unit[0] for row_end in ("\n", "\\n", "]", "}", ">")):
        return _CELLS
    return min(_ROWS * len(unit), _PLAIN_GRID if len(set(unit)) <= _PLAIN_SYMBOLS else _VARIED_GRID)
