"""The recent text of a track, as detectors see it."""

import re
from dataclasses import dataclass, field

from gateway.guard.inputs import Channel
from gateway.guard.prompt import Prompt
from gateway.guard.repeats import Repeat
from gateway.guard.texture import BLANK, is_damage, is_record

# A loop is found only if one copy fits. The longest seen in real output has 19,000 characters.
WINDOW_CHARS = 24_576

_PROBE_CHARS = 24
# Searching the whole window is the guard's dearest step, and a long unit can wait for it.
_NEAR_CHARS = 1024
_FAR_EVERY = 8

# Songs have refrains, code has boilerplate, and reasoning often goes round a few times before it concludes.
_REFRAIN_SLACK = 2.5
_REASONING_SLACK = 1.5

# How long an exact repeat may be when there is a sign that it is meant. The hold covers all but long records.
_FILL_CHARS = 3200
_FILLER_CHARS = 3800
_EQUAL_RECORDS = 32
_EQUAL_RECORDS_CHARS = 5600
_INTRODUCTION_CHARS = 120
_PHRASE_CHARS = 8

_ARRAY_OPENING = re.compile(r"""(?:\[|= ?\{)(?:\s|\\n)*\Z""")
_CELL = re.compile(r'\n[ \t"-]*(?:null|none|nan|n/a|true|false|\d[\d., ]*)[",]*\n', re.I)
_BASES = re.compile(r"(?!(.)\1*$)[ACGTU\n]+")

WORD = re.compile(r"[^\W\d_]{3,}")


@dataclass(slots=True)
class Window:
    prompt: Prompt
    channel: Channel
    short_answer: bool
    text: str
    end: int
    """The offset in the track at which `text` ends."""
    cut: bool = False
    """The answer was cut off here, and this is the last inspection."""
    repeat: Repeat = field(default_factory=Repeat)
    _extensions: int = 0

    def extend(self, text: str) -> None:
        self.text += text
        self.end += len(text)
        if len(self.text) > WINDOW_CHARS + _NEAR_CHARS:
            self.text = self.text[-WINDOW_CHARS:]
        self._extensions += 1
        reach = _NEAR_CHARS if self._extensions % _FAR_EVERY else WINDOW_CHARS
        self.repeat.follow(self.text, len(text), _PROBE_CHARS, reach)

    def unit(self) -> str:
        """The repeated unit, starting where its copies do."""
        period = self.repeat.period
        last = self.text[-period:]
        start = -self.repeat.length % period
        return last[start:] + last[:start]

    def before_repeat(self) -> str:
        """The end of the text before the first copy, if that is still in the window."""
        run = self.repeat.length + self.repeat.period
        return self.text[-run - 400 : -run]

    def allowance(self, unit: str, before: str) -> int:
        """How far the present repeat may run with no count in the request, or 0 with no sign that it is meant."""
        if is_damage(unit) or BLANK.fullmatch(unit):
            return 0
        asks = self.prompt.asks
        # A model falls into a loop after some sound entries, but fills an array from its first.
        fills = "," in unit and _ARRAY_OPENING.search(before)
        is_column = unit.count("\n") == 1 and _CELL.search(unit + unit)
        if not (asks.filler or fills or is_column or _BASES.fullmatch(unit) or self._recites(unit)):
            return 0
        records = min(_EQUAL_RECORDS * len(unit), _EQUAL_RECORDS_CHARS) if is_record(unit) else 0
        return max(records, _FILLER_CHARS if asks.filler else _FILL_CHARS)

    def _recites(self, unit: str) -> bool:
        """Whether the whole answer is a phrase from the request, and not an echo of all of it."""
        asks = self.prompt.asks
        from_the_start = self.end - self.repeat.length - len(unit) < _INTRODUCTION_CHARS
        is_phrase = _PHRASE_CHARS <= len(unit) < len(asks.letters)
        return from_the_start and is_phrase and not asks.copies and asks.mentions(unit)

    def in_code(self) -> bool:
        return self.channel is Channel.TOOL_ARGUMENTS or self.text.count("```") % 2 == 1

    def slack(self) -> float:
        """How many times longer than an answer in prose this text may go round."""
        if self.prompt.asks.verse or self.in_code():
            return _REFRAIN_SLACK
        return _REASONING_SLACK if self.channel is Channel.REASONING else 1

    def new_words(self, piece: str, offset: int) -> list[str]:
        """The words of the piece at `offset` that the text before it lacks."""
        stop = len(self.text) - (self.end - offset)
        return [word for word in WORD.findall(piece)[:48] if self.text.rfind(word, 0, stop) < 0]

    def repeats_exactly(self, chars: int) -> bool:
        """Whether the last `chars` characters belong to a flood or a loop, whose own detectors judge them."""
        return self.repeat.whole and self.repeat.length >= chars
