"""Text that goes round in circles without repeating exactly.

Each sentence or line is new, said before, a rewording, or an old one with other numbers. Stale ones add their length
to a score and new ones take from it. Prose counts in full; lists, code and records, which repeat by nature, count for
little unless they come round in a fixed cycle under rising numbers.
"""

import re
from zlib import crc32

from gateway.guard.detectors.base import Detector
from gateway.guard.inputs import Channel
from gateway.guard.repeats import Repeat
from gateway.guard.sentences import Sentence, Sentences
from gateway.guard.texture import has_letters, is_data, is_record
from gateway.guard.verdict import Finding, Kind
from gateway.guard.window import Window

# Characters of each sort that trip.
_CIRCLING = 1400
_CYCLING = 1100
_COUNTING = 5000
_HOLD_FROM = 0.6
# Songs have refrains, and reasoning often goes round a few times before it concludes.
_VERSE_SLACK = 3
_REASONING_SLACK = 1.5

# What a stale character weighs, where one of running prose that was said before weighs 1.
_REWORDED = 0.4
_RECORD = 0.35
_SHORT_LINE = 0.15
_LABELLED = 0.5
_WORKING = 0.15

# A new number or a new heading is progress, however short it is.
_NEW_NUMBER_CHARS = 150
_NEW_LINE_CHARS = 80

_MANY = 20
_REMEMBERED = 512
_SHORT_LINE_BYTES = 56
_TRIVIAL_BYTES = 12
_PARAGRAPH_CHARS = 500
_PROBE_BYTES = 16
_REWORDING_REACH = 3072

_DIGITS = re.compile(rb"\d+")
_WORD = re.compile(r"[^\W\d_]{3,}")


class Drift(Detector):
    stride = 256

    def __init__(self, window: Window) -> None:
        super().__init__(window)
        self._sentences = Sentences(max(0, window.end - self.stride))
        # One character stands for each recent sentence, so that string searches do the counting.
        self._said = ""
        self._templates = ""
        self._previous = ""
        self._line_start = 0
        self._cycle = Repeat()
        self._cycle_numbered = False
        self._cycling = _Score()
        self._circling = _Score()
        self._counting = _Score()
        self._counted = 0
        self._values: list[int] = []

    def inspect(self) -> Finding | None:
        window = self.window
        for sentence in self._sentences.read(window.text, window.end):
            if sentence.opens_line:
                self._line_start = sentence.start
            if sentence.text:
                self._weigh(sentence)
                self._previous = sentence.text
        progress, score, reason = max(
            (self._cycle_progress(), self._cycling, "the same items under rising numbers"),
            (self._circling_progress(), self._circling, "the same sentences again and again"),
            (self._counting_progress(), self._counting, "a runaway counter"),
            key=lambda candidate: candidate[0],
        )
        if progress < _HOLD_FROM:
            return None
        hold = score is not self._counting
        return Finding(Kind.DRIFT, score.onset, progress, hold, window.text[-self.stride :], reason)

    def _weigh(self, sentence: Sentence) -> None:
        encoded = sentence.text.encode(errors="replace")
        symbol, template = _symbol(encoded), _symbol(_DIGITS.sub(b"0", encoded))
        said, filled_in = self._said.count(symbol), self._templates.count(template)
        self._said = self._said[-_REMEMBERED:] + symbol
        self._templates = self._templates[-_REMEMBERED:] + template
        self._follow_cycle(sentence, said)
        if self.window.repeats_exactly(self.stride):
            return
        if said >= 2:
            self._circling.add(sentence, self._stale_weight(sentence, len(encoded), said))
        elif said:
            return
        elif filled_in:
            self._circling.credit(sentence, _NEW_NUMBER_CHARS)
            self._counting.add(sentence, self._counting_weight(sentence, _DIGITS.findall(encoded)))
            self._counted = max(self._counted, filled_in)
        else:
            self._weigh_unsaid(sentence, len(encoded))
            self._counting.credit(sentence, _COUNTING // 10)

    def _follow_cycle(self, sentence: Sentence, said: int) -> None:
        if not said and not self._cycle.period:
            return
        period = self._cycle.period
        self._cycle.follow(self._said, 1, 1, _REMEMBERED)
        if self._cycle.period != period:
            self._cycling.chars = 0
            self._cycle_numbered = False
        self._cycling.add(sentence, _LABELLED if sentence.labelled else 1)
        self._cycle_numbered |= sentence.numbered and has_letters(sentence.text)

    def _stale_weight(self, sentence: Sentence, size: int, said: int) -> float:
        if size < _TRIVIAL_BYTES or not has_letters(sentence.text):
            return 0
        prompt = self.window.prompt
        if self._is_next_move(sentence) or said < prompt.asks.copies:
            return 0
        # The prompt is searched only once the score matters.
        if self._circling.chars > _CIRCLING / 4 and said < max(prompt.asks.items, prompt.count(sentence.text)):
            return 0
        if sentence.is_line and size < _SHORT_LINE_BYTES:
            return _SHORT_LINE
        return _RECORD if is_data(sentence.text) else 1

    def _is_next_move(self, sentence: Sentence) -> bool:
        """Moves, log lines and the like draw on a small stock of lines that begin alike."""
        text, previous = sentence.text, self._previous
        return sentence.is_line and text != previous and text[:4] == previous[:4]

    def _weigh_unsaid(self, sentence: Sentence, size: int) -> None:
        score = self._circling
        if score.chars > _CIRCLING / 4 and self._draws_on_prompt(sentence):
            score.chars = 0
        elif not self._is_rewording(sentence, size) or is_data(sentence.text):
            score.credit(sentence, _NEW_LINE_CHARS if sentence.is_line else 0)
        elif not self._is_next_move(sentence):
            score.add(sentence, 1 if sentence.start - self._line_start > _PARAGRAPH_CHARS else _REWORDED)

    def _counting_weight(self, sentence: Sentence, numbers: list[bytes]) -> float:
        """Numbers that only count up say nothing. Any others may be the results of real work."""
        if not _WORD.search(sentence.text):
            return 0
        values = [int(number[-9:]) for number in numbers]
        steps = {value - before for value, before in zip(values, self._values, strict=False)}
        self._values = values
        if is_record(sentence.text + "\n"):
            return _WORKING**2
        return 1 if steps - {0} == {1} and not self._may_enumerate() else _WORKING

    def _may_enumerate(self) -> bool:
        prompt = self.window.prompt
        if self.window.channel is not Channel.CONTENT or prompt.brings_material:
            return True
        return prompt.asks.exhaustive or prompt.asks.verse or prompt.asks.largest_number >= _MANY

    def _is_rewording(self, sentence: Sentence, size: int) -> bool:
        """Whether at least half of six samples of the sentence have each come several times of late."""
        text, window = sentence.text, self.window
        if size < 2 * _PROBE_BYTES:
            return False
        probe = _PROBE_BYTES * len(text) // size + 2 * (size > len(text))
        stop = len(window.text) - (window.end - sentence.start)
        recent = window.text[max(0, stop - _REWORDING_REACH) : stop]
        misses = 0
        for sample in (0, 5, 2, 3, 1, 4):
            at = sample * (len(text) - probe) // 5
            misses += recent.count(text[at : at + probe]) < 3
            if misses > 2 or (sample == 5 and misses == 2):
                return False
        return has_letters(text)

    def _draws_on_prompt(self, sentence: Sentence) -> bool:
        """Whether the answer is working through the prompt's material, as a mail merge goes through its names."""
        window = self.window
        stop = len(window.text) - (window.end - sentence.start)
        unused = [word for word in _WORD.findall(sentence.text)[:24] if window.text.find(word, 0, stop) < 0]
        return any(map(window.prompt.contains, unused[:3]))

    def _cycle_progress(self) -> float:
        cycle = self._cycle
        if not (self._cycle_numbered and cycle.whole) or self.window.repeats_exactly(self.stride):
            return 0
        prompt, copies = self.window.prompt, cycle.length / cycle.period + 1
        if copies <= max(prompt.asks.items, prompt.expected_copies(self._previous)) + 1:
            return 0
        return min(self._cycling.chars / _CYCLING, copies / 4) / self._slack()

    def _circling_progress(self) -> float:
        chars = self._circling.chars
        return chars / _CIRCLING / self._slack() if chars > _CIRCLING * _HOLD_FROM else 0

    def _counting_progress(self) -> float:
        chars = self._counting.chars
        return (
            chars / _COUNTING if chars > _COUNTING * _HOLD_FROM and self._counted > self.window.prompt.asks.items else 0
        )

    def _slack(self) -> float:
        if self.window.prompt.asks.verse:
            return _VERSE_SLACK
        return _REASONING_SLACK if self.window.channel is Channel.REASONING else 1


class _Score:
    """Weighted characters of stale text since `onset`, where the score last stood at zero."""

    __slots__ = ("chars", "onset")

    def __init__(self) -> None:
        self.chars = 0.0
        self.onset = 0

    def add(self, sentence: Sentence, weight: float) -> None:
        if not self.chars:
            self.onset = sentence.start
        self.chars += weight * (sentence.end - sentence.start)

    def credit(self, sentence: Sentence, at_least: int) -> None:
        if self.chars:
            self.chars = max(0, self.chars - max(at_least, sentence.end - sentence.start))


def _symbol(text: bytes) -> str:
    return chr(crc32(text) & 0xFFFFF)
