"""One stream of text. Runs the detectors at fixed offsets, and does as little as possible in between."""

from gateway.guard.detectors import DETECTORS, Detector
from gateway.guard.detectors.flood import MAX_UNIT, unended_bangs
from gateway.guard.inputs import Channel
from gateway.guard.prompt import Prompt
from gateway.guard.repeats import repeated_length
from gateway.guard.texture import fits_a_drawing
from gateway.guard.verdict import Finding, Kind
from gateway.guard.window import WINDOW_CHARS, Window

STRIDE = 32
# At the token limit nothing more can clear held text, so this much progress is enough.
WELL_ON_ITS_WAY = 0.5

_TELLING_CHARS = 24
_CONTEXT = 96
_STUTTER_COPIES = 4


class Track:
    __slots__ = ("_detectors", "_due", "_findings", "_held_by", "_start", "_tail", "_window", "tripped")

    def __init__(self, prompt: Prompt, channel: Channel, short_answer: bool, shown: str = "") -> None:
        self.tripped: Finding | None = None
        self._window = Window(prompt, channel, short_answer, shown[-WINDOW_CHARS:], len(shown))
        self._start = len(shown)
        # The end of the window, then the text that is not in it yet. An inspection is due at `_due` characters.
        self._tail = shown[-_CONTEXT:]
        self._due = len(self._tail) + STRIDE
        self._detectors: list[Detector] | None = None
        self._findings: dict[Detector, Finding] = {}
        self._held_by: Finding | None = None

    @property
    def length(self) -> int:
        return self._window.end + len(self._tail) - (self._due - STRIDE)

    @property
    def inspected(self) -> int:
        return self._window.end

    @property
    def decayed_at(self) -> int | None:
        """Where the drift or salad that is now suspected began, whatever else has tripped since."""
        onsets = [found.onset for found in self._findings.values() if found.kind in (Kind.DRIFT, Kind.SALAD)]
        return min(onsets, default=None)

    def add(self, text: str) -> bool:
        """Take some text, and say whether it is suspect."""
        tail = self._tail = self._tail + text
        if len(tail) >= self._due:
            self._catch_up()
            tail = self._tail
        # NaN logits give token 0, which is "!" in most vocabularies.
        if text[-1] == "!" and (len(text) == 1 or text[-2] == "!"):
            if self.tripped is None and (flood := unended_bangs(self._window, tail[self._due - STRIDE :])):
                self._flush()
                self.tripped = flood
            return True
        if self._held_by is not None and self._continues(self._held_by):
            return True
        # Waiting for the next inspection would show dozens of a flood's units.
        return tail[-MAX_UNIT:] in tail[-2 * MAX_UNIT : -1] and self._stutters()

    def cut_short(self) -> Finding | None:
        """The verdict on text that will get no chance to recover."""
        # In a few characters the only thing that can be told is a flood of "!".
        if self.length == self._start or (self.length < _TELLING_CHARS and not self._tail.endswith("!")):
            return None
        self._flush()
        self._window.cut = True
        self._inspect()
        if self.tripped is not None:
            return self.tripped
        return next(
            (found for found in self._findings.values() if found.hold and found.progress >= WELL_ON_ITS_WAY), None
        )

    def _flush(self) -> None:
        self._window.extend(self._tail[self._due - STRIDE :])
        self._due = len(self._tail) + STRIDE

    def _catch_up(self) -> None:
        tail, position = self._tail, self._due - STRIDE
        while position + STRIDE <= len(tail) and self.tripped is None:
            self._window.extend(tail[position : position + STRIDE])
            position += STRIDE
            self._inspect()
        kept = min(position, _CONTEXT)
        self._tail = tail[position - kept :]
        self._due = kept + STRIDE

    def _inspect(self) -> None:
        window, findings = self._window, self._findings
        if self._detectors is None:
            self._detectors = [detector(window) for detector in DETECTORS]
        seen = window.end - self._start
        for detector in self._detectors:
            if seen % detector.stride and not window.cut:
                continue
            if finding := detector.inspect():
                findings[detector] = finding
                if finding.progress >= 1:
                    self.tripped = finding
                    return
            elif findings:
                findings.pop(detector, None)
        self._held_by = next((found for found in findings.values() if found.hold), None) if findings else None

    def _continues(self, finding: Finding) -> bool:
        """An exact repeat is cleared by the first character that differs, without waiting for an inspection."""
        if not finding.period:
            return True
        fresh = self._tail[self._due - STRIDE :]
        return (self._window.text[-finding.period :] + fresh).startswith(fresh)

    def _in_loop(self) -> bool:
        repeat = self._window.repeat
        return repeat.whole and repeat.period > MAX_UNIT

    def _stutters(self) -> bool:
        tail = self._tail
        period = len(tail) - MAX_UNIT - tail.rfind(tail[-MAX_UNIT:], 0, -1)
        run = repeated_length(tail, period) + period
        # The start of a longer run is out of sight here, and the detectors have had their say on it.
        if run < _STUTTER_COPIES * period or run >= _CONTEXT or self._in_loop():
            return False
        unit = tail[-period:]
        return not fits_a_drawing(unit, tail[:-run]) and self._window.prompt.expected_copies(unit) * period < run
