"""A longer unit, repeated exactly."""

from gateway.guard.detectors.base import Detector
from gateway.guard.detectors.flood import MAX_UNIT
from gateway.guard.repeats import has_words, repeated_length
from gateway.guard.verdict import Finding, Kind


class Loop(Detector):
    stride = 32

    def inspect(self) -> Finding | None:
        window = self.window
        text = window.text
        period = repeated = 0
        probe = 32
        while (at := text.rfind(text[-probe:], 0, -1)) >= 0:
            period = len(text) - probe - at
            repeated = repeated_length(text, period)
            probe = 2 * repeated
        if period <= MAX_UNIT or repeated < period:
            return None
        unit = text[-repeated:][:period]
        wordy = has_words(unit)
        allowed = period * max(window.prompt.asked_copies(unit), window.prompt.quoted_copies(unit))
        limit = max(600 if wordy else 7000, 3 * period) + allowed
        reason = f"a {period}-character unit repeated {repeated // period + 1} times"
        return Finding(
            Kind.LOOP, window.end - repeated, repeated / limit, wordy and repeated > allowed, unit, reason, period
        )
