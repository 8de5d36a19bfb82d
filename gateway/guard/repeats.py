"""Exact repetition at the end of a growing text."""

from dataclasses import dataclass

# Bounds one search, however repetitive the text.
_LONGEST_PROBE = 1024


@dataclass(slots=True)
class Repeat:
    """The last `length` characters equal those `period` before them. `length` may outgrow the text that is kept."""

    period: int = 0
    length: int = 0

    @property
    def whole(self) -> bool:
        """The unit has come at least twice."""
        return 0 < self.period <= self.length

    def follow(self, text: str, added: int, probe: int, reach: int) -> None:
        """Catch up with `added` new characters. A new repeat has `probe` characters or more, within `reach`."""
        if self.period and text.endswith(text[len(text) - added :], 0, -self.period):
            self.length += added
            return
        self.period = self.length = 0
        # The nearest match may be an echo within the unit, so look further back for a longer one.
        while probe <= _LONGEST_PROBE and (at := text.rfind(text[-probe:], -reach, -1)) >= 0:
            self.period = len(text) - probe - at
            self.length = repeated_length(text, self.period)
            probe = self.length + max(1, self.length // 2)


def repeated_length(text: str, period: int) -> int:
    """How many characters at the end of `text` equal those `period` before them."""
    end = len(text)
    length, step = 0, 16
    while step:
        start = end - length - step
        if start >= period and text.startswith(text[start : end - length], start - period):
            length += step
            step *= 2
        else:
            step //= 2
    return length
