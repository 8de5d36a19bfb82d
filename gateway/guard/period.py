"""The text ends in an exact repeat: a flood if the unit is short, and otherwise a loop."""

from gateway.guard.prompt import MISCOUNT, unescaped
from gateway.guard.verdict import Finding, Kind
from gateway.guard.window import Window, looks_structured

MAX_FLOOD_UNIT = 8

_PROBE_CHARS = 32
_NEAR_CHARS = 320
_TRIES = 4
_MAX_EXCUSED_CHARS = 40_000

# How many characters may repeat before a trip. Sound text almost never repeats exactly, except in the rows of a grid.
_FLOOD_CHARS = 384
_LOOP_CHARS = 512
_GRID_CHARS = 6000
_SHORTEST_GRID_ROW = 24


class Period:
    __slots__ = ("_excused", "_limit", "_onset", "_period", "_seen", "_structured", "_unit", "_window")

    def __init__(self, window: Window) -> None:
        self._window = window
        self._period = self._onset = self._seen = self._limit = self._excused = 0
        self._structured = False
        self._unit = ""

    @property
    def repeated(self) -> int:
        """How many of the last characters are a copy of earlier ones, even if they are less than a whole unit."""
        return self._seen - self._onset if self._period else 0

    def inspect(self, look_far: bool) -> Finding | None:
        """Searching the whole window is slow, so it is done only when the caller knows that the text is not new."""
        text, end, period = self._window.text, self._window.end, self._period
        if period and not text.endswith(text[self._seen - end - period : -period]):
            self._period = period = 0
        self._seen = end
        if look_far or self.repeated <= period:
            self._search(len(text) if look_far else _NEAR_CHARS)
        return self._finding() if self.repeated >= max(self._period, 2 * _PROBE_CHARS) else None

    def _search(self, reach: int) -> None:
        """Tries the nearest places where the last characters stood before, and keeps the longest repeat."""
        text, end = self._window.text, self._window.end
        longest = self.repeated
        # A probe that is as long as the best repeat so far skips every place that cannot improve on it.
        for _ in range(_TRIES):
            probe = text[-max(longest + 1, _PROBE_CHARS) :]
            found = text.rfind(probe, max(len(text) - reach, 0), -1)
            if found < 0:
                return
            self._period = len(text) - len(probe) - found
            longest = _repeated_chars(text, self._period, len(probe))
            self._onset, self._unit = end - longest, ""

    def _finding(self) -> Finding:
        window, period = self._window, self._period
        repeated = self.repeated
        if not self._unit:
            start = len(window.text) - period - repeated % period
            self._unit = unit = window.text[start - period : start] if start >= period else window.text[-period:]
            self._structured = window.in_code() or looks_structured(window.text[-repeated:])
            self._limit = _limit(unit)
            copies = max(window.prompt.copies_asked(unit) * MISCOUNT, window.prompt.copies_supplied(unit))
            self._excused = min(int(copies * period), _MAX_EXCUSED_CHARS)
        return Finding(
            Kind.FLOOD if period <= MAX_FLOOD_UNIT else Kind.LOOP,
            self._onset,
            (repeated - self._excused) / self._limit,
            self._unit,
            f"a {period}-character unit repeated {repeated // period + 1} times",
            hold=repeated > self._excused,
            structured=self._structured,
            may_be_meant=not unescaped(self._unit * 3)[1:-1].isspace(),
            repeats=True,
        )


def _limit(unit: str) -> int:
    period, read = len(unit), unescaped(unit)
    if period <= MAX_FLOOD_UNIT and any(map(str.isalpha, read)):
        return _FLOOD_CHARS
    if period >= (_SHORTEST_GRID_ROW if "\n" in read else 2 * _SHORTEST_GRID_ROW) and not any(map(str.isalpha, read)):
        return _GRID_CHARS
    return max(_LOOP_CHARS, period * 3 // 2)


def _repeated_chars(text: str, period: int, known: int) -> int:
    """How many of the last characters equal those one period earlier, by bisection."""
    low, high = known, len(text) - period
    while low < high:
        middle = min((low + high + 1) // 2, 2 * low)
        if text.endswith(text[-middle - period : -period]):
            low = middle
        else:
            high = middle - 1
    return low
