"""A unit of up to eight characters, over and over."""

from gateway.guard.detectors.base import Detector
from gateway.guard.repeats import has_words, looks_drawn, repeated_length
from gateway.guard.verdict import Finding, Kind

MAX_UNIT = 8


class Flood(Detector):
    stride = 32

    def inspect(self) -> Finding | None:
        window = self.window
        text = window.text
        if window.cut and len(text) >= 4 and not text.strip("!"):
            return Finding(Kind.FLOOD, 0, 1, True, "!", f"a 1-character unit repeated {len(text)} times", 1)
        at = text.rfind(text[-16:], -16 - MAX_UNIT, -1)
        if at < 0:
            return None
        period = len(text) - 16 - at
        run = repeated_length(text, period) + period
        unit = text[-run:][:period]
        drawn = looks_drawn(unit, text[:-run])
        limit = 24 if window.short_answer else 84 if unit == "!" else 700 if has_words(unit) else 7000
        allowed = period * max(window.prompt.asked_copies(unit), window.prompt.quoted_copies(unit))
        reason = f"a {period}-character unit repeated {run // period} times"
        hold = not drawn and run > allowed
        return Finding(Kind.FLOOD, window.end - run + period, run / (limit + allowed), hold, unit, reason, period)
