"""A unit of up to eight characters over and over, endless whitespace, or a stream of special tokens."""

import re

from gateway.guard.detectors.base import Detector
from gateway.guard.prompt import MISCOUNT
from gateway.guard.texture import BLANK, SPECIAL_TOKEN, fits_a_drawing, has_letters, is_drawn, last_line
from gateway.guard.verdict import Finding, Kind
from gateway.guard.window import Window

MAX_UNIT = 8

# How many characters each sort of run may reach.
_WORDS = 480
_DRAWING = 704
_ARRAY = 1400
_BASE64 = 6000
_SPECIAL_TOKENS = 256
_WHITESPACE = 960
_SHORT_ANSWER = 24
# "!" is token 0, which NaN logits produce. Fortran makes banners of it, 80 columns wide and at most 132.
_BANGS = 81
_BANGS_IN_A_BANNER = 136
# The engine must stop within 150 tokens, so the widest banners pass only if their end has already arrived.
_UNENDED_BANGS = 112
_BANGS_AT_THE_LIMIT = 8
_BANGS_ALONE = 4

_ENCODED_CHARS = 80
_ENCODED = re.compile(r"(?:.*[^A-Za-z0-9+/])?(?=.*[a-z\d])(?=(?:.*?[A-Z]){5})[A-Za-z0-9+/]{16,}")
_PADDED_HEX = re.compile(r"\b(?:0x|(?=\d*[a-f])[\da-f]{16})[\da-f]*[0f]$", re.I)
_BLANK_LINES = 4
_SPECIAL = re.compile(rf"(?:(?:{SPECIAL_TOKEN.pattern}) ?)+")
_LONGEST_SPECIAL_TOKEN = 44
_SPECIAL_TOKENS_IN_A_TEMPLATE = 4


class Flood(Detector):
    stride = 32

    def __init__(self, window: Window) -> None:
        super().__init__(window)
        self._blanks = 0

    def inspect(self) -> Finding | None:
        window = self.window
        if window.cut and (finding := self._last_bangs()):
            return finding
        tail = window.text[-self.stride :]
        self._blanks = self._blanks + len(tail) if BLANK.fullmatch(tail) else 0
        if 0 < window.repeat.period <= MAX_UNIT and window.repeat.length + self.stride >= self._blanks:
            return self._short_unit()
        if self._blanks:
            return self._whitespace()
        return self._special_tokens() if ">" in tail or "]" in tail else None

    def _last_bangs(self) -> Finding | None:
        window = self.window
        run = _bangs_ending(window.text)
        if run < (_BANGS_ALONE if run == window.end else _BANGS_AT_THE_LIMIT) or window.prompt.expected_copies("!"):
            return None
        return _bang_flood(window.end, run)

    def _short_unit(self) -> Finding:
        window = self.window
        period, repeated = window.repeat.period, window.repeat.length
        unit, before = window.unit(), window.before_repeat()
        run = repeated + period
        expected = period * window.prompt.expected_copies(unit)
        limit = self._limit(unit, before)
        hold = run > expected and limit < _ARRAY and not fits_a_drawing(unit, before)
        allowance = 0 if window.short_answer else window.allowance(unit, before)
        limit = max(limit, allowance)
        # An answer that is one run from its start to the token limit is no drawing of anything.
        hold |= window.cut and len(before) < _SHORT_ANSWER and not (allowance or _may_be_cells(window))
        reason = f"a {period}-character unit repeated {run // period} times"
        return Finding(
            Kind.FLOOD, window.end - repeated, run / (limit + expected * MISCOUNT), hold, unit, reason, period
        )

    def _whitespace(self) -> Finding:
        window, run = self.window, self._blanks
        blanks = window.text[-run:]
        limit = _SHORT_ANSWER if window.short_answer else _WHITESPACE
        hold = blanks.count("\n") + blanks.count("\\n") >= _BLANK_LINES
        return Finding(Kind.FLOOD, window.end - run, run / limit, hold, blanks, f"{run} characters of whitespace")

    def _special_tokens(self) -> Finding | None:
        window = self.window
        if not SPECIAL_TOKEN.search(window.text[-_LONGEST_SPECIAL_TOKEN:]):
            return None
        recent = window.text[-2 * _SPECIAL_TOKENS :]
        *_, run = _SPECIAL.finditer(recent)
        tokens = SPECIAL_TOKEN.findall(run[0])
        if len(tokens) < _SPECIAL_TOKENS_IN_A_TEMPLATE or window.prompt.contains(run[0]):
            return None
        first = len(tokens[0])
        return Finding(
            Kind.FLOOD,
            window.end - len(recent) + run.start() + first,
            len(run[0]) / _SPECIAL_TOKENS if window.prompt.expected_copies(tokens[0]) < len(tokens) else 0,
            True,
            run[0],
            f"{len(tokens)} special tokens in a row",
            first if len(set(tokens)) == 1 else 0,
        )

    def _limit(self, unit: str, before: str) -> int:
        window = self.window
        if window.short_answer and (not fits_a_drawing(unit, before) or (window.cut and len(before) < _SHORT_ANSWER)):
            return _SHORT_ANSWER
        line = last_line(before)
        if unit == "!":
            return _BANGS if has_letters(line) else _BANGS_IN_A_BANNER
        # Equal bytes encode to a unit of one or four characters.
        if len(unit) in (1, 4) and _ENCODED.fullmatch(line[-_ENCODED_CHARS:] + unit):
            return _BASE64
        if unit in ("0", "f", "F") and _PADDED_HEX.search(line + unit):
            return _BASE64
        if unit == "A" and line.endswith(('": "', '":"', "base64,")):
            return _BASE64
        if is_drawn(unit):
            return _ARRAY if "," in unit else _DRAWING
        unrolled = "\n" in unit and window.in_code()
        return _ARRAY if unrolled or window.prompt.asks.verse else _WORDS


def _may_be_cells(window: Window) -> bool:
    asks, unit = window.prompt.asks, window.unit()
    counts = asks.largest_number or asks.copies or asks.exhaustive
    return bool(counts or asks.marks or asks.names(unit) or window.prompt.contains(unit * 2))


def unended_bangs(window: Window, fresh: str) -> Finding | None:
    """Judges a run of "!" between inspections, where `fresh` is the text that follows the window."""
    if not window.text.endswith("!" * (_UNENDED_BANGS - len(fresh))):
        return None
    run = _bangs_ending(window.text + fresh)
    if run < max(_UNENDED_BANGS, window.prompt.expected_copies("!") * MISCOUNT):
        return None
    return _bang_flood(window.end + len(fresh), run)


def _bangs_ending(text: str) -> int:
    return len(text) - len(text.rstrip("!"))


def _bang_flood(end: int, run: int) -> Finding:
    return Finding(Kind.FLOOD, end - run + 1, 1, True, "!", f"a 1-character unit repeated {run} times", 1)
