"""Text that goes round in circles without repeating exactly.

Each sentence or line is new, said before, a rewording, or an old one with other numbers. Three scores follow from that:

- circling: stale sentences add their length and new ones take from it. Prose counts in full and lists for
  less. Code, records and moves repeat by nature, and do not count;
- cycling: list items that come round in a fixed order while their numbers rise;
- counting: numbers that only count up, alone or in one sentence that comes again and again.
"""

import re
from array import array
from itertools import pairwise
from zlib import crc32

from gateway.guard.detectors.base import Detector
from gateway.guard.gibberish import is_notation
from gateway.guard.inputs import Channel
from gateway.guard.repeats import Repeat
from gateway.guard.sentences import Sentence, Sentences
from gateway.guard.texture import has_letters, is_data, is_record
from gateway.guard.verdict import Finding, Kind
from gateway.guard.window import WORD, Window

# The score that trips, in characters.
_CIRCLING = 1400
_CYCLING = 1100
_COUNTING = 5000
_CYCLE_COPIES = 4
# The entries of a plan or a form may well be equal.
_ENTRIES_SLACK = 3
_HOLD_FROM = 0.6
# The prompt is searched only once the score matters.
_WORTH_A_SEARCH = _CIRCLING / 4

# What a stale character weighs, where one of running prose that was said before weighs 1.
_REWORDED = 0.4
_LISTED = 0.45
_LABELLED = 0.6

# A new number or a new heading is progress, however short it is.
_NEW_NUMBER_CREDIT = 150
_NEW_LINE_CREDIT = 80

_REMEMBERED = 512
_TRIVIAL_CHARS = 12
_TRIVIAL_LINE_CHARS = 20
_SHORT_LINE_CHARS = 48
_WIDE_LINE_CHARS = 132
_PARAGRAPH_CHARS = 500
_PROBE_CHARS = 16
_REWORDING_REACH = 3072
_SHARED_PREFIX_CHARS = 20
_LONG_ENUMERATION = 20

_DIGITS = re.compile(r"\d+")
_PADDING = re.compile(r"(.)\1{7,}")


class Drift(Detector):
    stride = 256

    def __init__(self, window: Window) -> None:
        super().__init__(window)
        self._sentences = Sentences(max(0, window.end - self.stride))
        # One character stands for each recent sentence, so that string searches do the counting.
        self._said = ""
        self._templates = ""
        self._previous = ("", "")
        self._line_start = 0
        self._circling = _Score()
        self._cycle = _Cycle()
        self._counting = _Score()
        self._counted = 0
        self._numbers: list[int] = []

    def inspect(self) -> Finding | None:
        window = self.window
        exact = window.repeats_exactly(self.stride)
        for sentence in self._sentences.read(window.text, window.end):
            if sentence.opens_line:
                self._line_start = sentence.start
            if sentence.text:
                self._take(sentence, exact)
                self._previous = (sentence.text, self._previous[0])
        progress, onset, reason = max(
            (0 if exact else self._cycling_progress(), self._cycle.onset, "the same items under rising numbers"),
            (self._circling_progress(), self._circling.onset, "the same sentences again and again"),
            (self._counting_progress(), self._counting.onset, "a runaway counter"),
        )
        if progress < _HOLD_FROM:
            return None
        return Finding(Kind.DRIFT, onset, progress, True, window.text[-self.stride :], reason)

    def _take(self, sentence: Sentence, exact: bool) -> None:
        text = sentence.text
        bare = _PADDING.sub(r"\1", text) if len(text) > _WIDE_LINE_CHARS else text
        symbol, template = _symbol(text), _symbol(_DIGITS.sub("0", bare))
        said, filled_in = self._said.count(symbol), self._templates.count(template)
        self._said = self._said[-_REMEMBERED:] + symbol
        self._templates = self._templates[-_REMEMBERED:] + template
        self._cycle.add(sentence, self._said, said > 0)
        if exact or said == 1:
            return
        if len(text) > _PARAGRAPH_CHARS and _counts_up(text) and not self._may_enumerate():
            self._counting.add(sentence, 1 / sentence.density)
            self._counted += _LONG_ENUMERATION
        elif said:
            self._circling.add(sentence, self._stale_weight(sentence, said))
        elif filled_in:
            self._circling.credit(sentence, _NEW_NUMBER_CREDIT)
            if self._is_idle(text, stretched=len(bare) < len(text) / 2) and not self._may_enumerate():
                self._counting.add(sentence, 1)
            self._counted = filled_in
        else:
            self._weigh_unsaid(sentence)
            self._counting.credit(sentence, _COUNTING // 10)

    def _stale_weight(self, sentence: Sentence, said: int) -> float:
        text, prompt = sentence.text, self.window.prompt
        size = len(text) * sentence.density
        trivial = size < (_TRIVIAL_LINE_CHARS if sentence.is_line else _TRIVIAL_CHARS) or not has_letters(text)
        entry = sentence.labelled and (prompt.asks.one_for_each or prompt.asks.exhaustive)
        if trivial or entry or said < prompt.asks.copies:
            return 0
        if self._circling.chars > _WORTH_A_SEARCH and said < max(prompt.asks.items, prompt.count(text)):
            return 0
        if is_data(text) or self._is_next_move(sentence):
            return 0
        return _LISTED if sentence.is_line and size < _SHORT_LINE_CHARS else 1

    def _is_next_move(self, sentence: Sentence) -> bool:
        """Moves, log lines and the like draw on a small stock of lines that look alike."""
        text = sentence.text
        if not sentence.is_line or not (word := WORD.search(text)):
            return False
        opening = text[: word.end()]
        return any(
            text != line and line.startswith(opening) and abs(len(line) - len(text)) <= 8 for line in self._previous
        )

    def _weigh_unsaid(self, sentence: Sentence) -> None:
        score, text = self._circling, sentence.text
        if score.chars > _WORTH_A_SEARCH and self._draws_on_prompt(sentence):
            score.chars = 0
        elif not self._is_rewording(sentence) or is_data(text) or is_notation(text):
            score.credit(sentence, _NEW_LINE_CREDIT if sentence.is_line else 0)
        elif sentence.start - self._line_start > _PARAGRAPH_CHARS:
            score.add(sentence, 1)
        elif not (sentence.is_line and self._previous[0].startswith(text[:_SHARED_PREFIX_CHARS])):
            score.add(sentence, 0 if self._is_next_move(sentence) else _REWORDED)

    def _is_rewording(self, sentence: Sentence) -> bool:
        """Whether four of six samples of the sentence have each come several times of late."""
        text, probe = sentence.text, _PROBE_CHARS // sentence.density
        if len(text) < 2 * probe:
            return False
        stop = len(self.window.text) - (self.window.end - sentence.start)
        recent = self.window.text[max(0, stop - _REWORDING_REACH) : stop]
        misses = 0
        # Most sentences are new at both ends, and are dismissed after two searches.
        for sample, misses_allowed in ((0, 1), (5, 1), (2, 2), (3, 2), (1, 2), (4, 2)):
            at = sample * (len(text) - probe) // 5
            misses += recent.count(text[at : at + probe]) < 3
            if misses > misses_allowed:
                return False
        return has_letters(text)

    def _draws_on_prompt(self, sentence: Sentence) -> bool:
        """Whether the answer is working through the prompt's material, as a mail merge goes through its names."""
        return any(map(self.window.prompt.contains, self.window.new_words(sentence.text, sentence.start)[:3]))

    def _is_idle(self, text: str, stretched: bool) -> bool:
        """Numbers that only count up say nothing, nor does ever longer padding. Other numbers may be real results."""
        if stretched:
            return any(0 < len(text) - len(line) <= 8 for line in self._previous)
        if not WORD.search(text) or is_record(text + "\n"):
            return False
        before, self._numbers = self._numbers, _numbers_in(text)
        return {now - then for now, then in zip(self._numbers, before, strict=False)} - {0} == {1}

    def _may_enumerate(self) -> bool:
        prompt = self.window.prompt
        if self.window.channel is not Channel.CONTENT or prompt.brings_material:
            return True
        asks = prompt.asks
        return asks.exhaustive or asks.verse or asks.filler or asks.largest_number >= _LONG_ENUMERATION

    def _cycling_progress(self) -> float:
        chars, copies = self._cycle.measure()
        if chars < _CYCLING * _HOLD_FROM:
            return 0
        prompt = self.window.prompt
        if copies <= 1 + max(prompt.asks.items, prompt.asks.copies, min(map(prompt.expected_copies, self._previous))):
            return 0
        if self._cycle.labelled and prompt.asks.one_for_each:
            return 0
        if prompt.asks.filler or (self._cycle.labelled and prompt.asks.exhaustive):
            chars /= _ENTRIES_SLACK
        return min(chars / _CYCLING, copies / _CYCLE_COPIES) / self.window.slack()

    def _circling_progress(self) -> float:
        share = self._circling.chars / _CIRCLING
        return share / self.window.slack() if share >= _HOLD_FROM else 0

    def _counting_progress(self) -> float:
        share = self._counting.chars / _COUNTING
        return share if share >= _HOLD_FROM and self._counted > self.window.prompt.asks.items else 0


class _Score:
    """Weighted characters of stale text since `onset`, where the score last stood at zero."""

    __slots__ = ("chars", "onset")

    def __init__(self) -> None:
        self.chars = 0.0
        self.onset = 0

    def add(self, sentence: Sentence, weight: float) -> None:
        if not self.chars:
            self.onset = sentence.start
        self.chars += weight * sentence.size

    def credit(self, sentence: Sentence, at_least: int) -> None:
        if self.chars:
            self.chars = max(0, self.chars - max(at_least, sentence.size))


class _Cycle:
    """The latest sentences, as far as they repeat earlier ones in order once their list numbers are taken off."""

    __slots__ = ("_repeat", "_since_numbered", "_sizes", "_starts", "labelled")

    def __init__(self) -> None:
        self.labelled = False
        self._repeat = Repeat()
        self._since_numbered = _REMEMBERED
        self._starts = array("q")
        self._sizes = array("q")

    @property
    def onset(self) -> int:
        return self._starts[-min(self._repeat.length, len(self._starts))] if self._starts else 0

    def add(self, sentence: Sentence, symbols: str, said_before: bool) -> None:
        if said_before or self._repeat.period:
            self._repeat.follow(symbols, 1, 1, _REMEMBERED)
        self._since_numbered += 1
        if sentence.numbered and WORD.search(sentence.text):
            self._since_numbered, self.labelled = 0, sentence.labelled
        self._starts.append(sentence.start)
        self._sizes.append(sentence.size)
        if len(self._starts) > 2 * _REMEMBERED:
            del self._starts[:_REMEMBERED], self._sizes[:_REMEMBERED]

    def measure(self) -> tuple[float, float]:
        """The weighted characters after the first round, and the number of rounds."""
        repeat = self._repeat
        if not repeat.whole or self._since_numbered >= repeat.period:
            return 0, 0
        return sum(self._sizes[-repeat.length :]) * (
            _LABELLED if self.labelled else 1
        ), repeat.length / repeat.period + 1


def _counts_up(text: str) -> bool:
    """Whether text is a run of numbers that rise by one. Those at its ends may have been cut."""
    numbers = _numbers_in(text)[1:-1]
    return len(numbers) > _LONG_ENUMERATION and all(now - before == 1 for before, now in pairwise(numbers))


def _numbers_in(text: str) -> list[int]:
    return [int(digits[-9:]) for digits in _DIGITS.findall(text)]


def _symbol(text: str) -> str:
    return chr(crc32(text.encode(errors="replace")) & 0xFFFFF)
