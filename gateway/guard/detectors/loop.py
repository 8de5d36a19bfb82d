"""A unit of more than eight characters, repeated exactly."""

import math
import re
from typing import NamedTuple

from gateway.guard.detectors.base import Detector
from gateway.guard.detectors.flood import MAX_UNIT
from gateway.guard.prompt import MISCOUNT
from gateway.guard.texture import is_data, is_drawn, is_record
from gateway.guard.verdict import EXCERPT_CHARS, Finding, Kind
from gateway.guard.window import Window

# How many characters may follow the first copy.
_WORDS = 640
_LINES = 2000
_CELLS = 1500
# Four copies of a paragraph make a loop, and nearly three of a page.
_PARAGRAPH = 320
_PAGE_REPEATS = 1.8
# Correct grids hold dozens of equal rows.
_ROWS = 100
_PLAIN_GRID = 12_000
_VARIED_GRID = 4000
_PLAIN_SYMBOLS = 8

_ROW_END = re.compile(r"\n|\\n|[\]}>]")
_WORD = re.compile(r"[^\W\d_]{2}")
_SONG_PART = re.compile(r"[\[(*](?:\w+ )?(?:chorus|outro|refrain|hook)\b", re.I)
_DIGIT = re.compile(r"\d")


class _Run(NamedTuple):
    """What stays the same while one repeat grows. A unit may be pages long, so it is studied once."""

    onset: int
    period: int
    excerpt: str
    hold_from: float
    limit: int


class Loop(Detector):
    stride = 32

    def __init__(self, window: Window) -> None:
        super().__init__(window)
        self._run: _Run | None = None

    def inspect(self) -> Finding | None:
        period, repeated = self.window.repeat.period, self.window.repeat.length
        if period <= MAX_UNIT or repeated < period:
            return None
        onset, run = self.window.end - repeated, self._run
        if run is None or (run.onset, run.period) != (onset, period):
            run = self._run = self._study(onset)
        reason = f"a {period}-character unit repeated {repeated // period + 1} times"
        return Finding(Kind.LOOP, onset, repeated / run.limit, repeated > run.hold_from, run.excerpt, reason, period)

    def _study(self, onset: int) -> _Run:
        prompt, unit = self.window.prompt, self.window.unit()
        period = len(unit)
        expected = period * prompt.expected_copies(unit)
        drawn = is_drawn(unit) or len(set(unit)) <= 2 or _is_board(unit)
        limit = _grid_limit(unit) if drawn else self._text_limit(unit)
        limit = max(limit, 3 * min(period, _PARAGRAPH), int(_PAGE_REPEATS * period))
        limit = max(limit, self.window.allowance(unit, self.window.before_repeat()))
        hold_from = math.inf if drawn else expected
        return _Run(onset, period, unit[:EXCERPT_CHARS], hold_from, limit + int(expected * MISCOUNT))

    def _text_limit(self, unit: str) -> int:
        window = self.window
        if window.prompt.asks.verse or _SONG_PART.search(window.before_repeat() + unit):
            return _LINES
        # Templates and unrolled code have equal lines, also inside a JSON string.
        unit = unit.replace("\\n", "\n")
        if "\n" in unit and is_data(unit) and (is_record(unit) or window.in_code()):
            return _LINES
        return _LINES if unit.count("\n") == 1 and window.in_code() else _WORDS


def _is_board(unit: str) -> bool:
    """Whether a unit is rows of single letters, or a drawing that has a few as labels."""
    if not _ROW_END.search(unit) or _WORD.search(unit):
        return False
    return not _DIGIT.search(unit) or unit.count("-") > len(unit) / 2


def _grid_limit(unit: str) -> int:
    if not _ROW_END.search(unit + unit[0]):
        return _CELLS
    return min(_ROWS * len(unit), _PLAIN_GRID if len(set(unit)) <= _PLAIN_SYMBOLS else _VARIED_GRID)
