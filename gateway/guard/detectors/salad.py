"""Text that has stopped being language: corrupted tokens, streams of symbols, and words that never make a sentence.

Each block of text is weighed for these signs. The score grows while blocks show one, and falls when they do not.
"""

import re
from typing import NamedTuple

from gateway.guard import gibberish
from gateway.guard.detectors.base import Detector
from gateway.guard.detectors.flood import MAX_UNIT
from gateway.guard.scripts import CJK, UNPUNCTUATED, scripts_of
from gateway.guard.verdict import Finding, Kind
from gateway.guard.window import Window

# Characters that trip, at a weight of 1.
_LIMIT = 768
_HOLD_FROM = 0.6
# Unpunctuated text may be meant: fluent speech, the few words of a move list, the arguments of a command.
_PLAUSIBLE = 0.3
_CHARS_IN_AN_ITEM = 12

_OPERATOR = re.compile(r" [+*/] ?\d")
# Minified code, markup and LaTeX have long lines too.
_SYNTAX = re.compile(r"""</[a-z]|><[a-z]|\w=["'\w]|\w[({:;|.][\w)`"'-]|\\[a-z]{3}""")


class _Sign(NamedTuple):
    weight: float
    reason: str = ""


_SOUND = _Sign(-1)
_UNCLEAR = _Sign(0)
_CORRUPTED = _Sign(2, "corrupted characters")
_MIXED = _Sign(2, "words pieced together from several scripts")
_BABBLE = _Sign(1.5, "scraps of words among digits and spaces")
_STUTTERED = _Sign(1, "one stuttered piece after another")
_SYMBOLS = _Sign(_PLAUSIBLE, "a stream of symbols")
_RUN_ON = _Sign(1, "words that never make a sentence")
_FORMULA = _Sign(0.4, "a formula that never ends")


class Salad(Detector):
    stride = 128

    def __init__(self, window: Window) -> None:
        super().__init__(window)
        self._score = 0.0
        self._onset = 0
        self._reason = ""

    def inspect(self) -> Finding | None:
        window = self.window
        block = window.text[-self.stride :]
        if window.short_answer and window.cut and self._is_short_salad():
            return Finding(Kind.SALAD, 0, 1, True, window.text, "a short answer that is not language")
        if len(block) < self.stride:
            return None
        sign = self._weigh(block)
        if not self._score:
            # The block before may already hold the first of it.
            self._onset = max(0, window.end - 2 * self.stride)
        if sign.weight < 0 or (sign.weight > 0 and not self._is_quoted(block)):
            self._score = max(0, self._score + sign.weight * self.stride)
            self._reason = sign.reason or self._reason
        if self._score < _LIMIT * _HOLD_FROM or window.prompt.asks.noise:
            return None
        progress = self._score / self._limit()
        return Finding(Kind.SALAD, self._onset, progress, True, block, self._reason) if progress >= _HOLD_FROM else None

    def _is_short_salad(self) -> bool:
        window = self.window
        loops = window.repeat.period > MAX_UNIT and window.repeats_exactly(len(window.text) // 2)
        return not loops and gibberish.cannot_be_prose(window.text)

    def _limit(self) -> int:
        asks = self.window.prompt.asks
        may_be_listing = self._reason == _FORMULA.reason or (asks.exhaustive and self._reason == _RUN_ON.reason)
        return max(_LIMIT, asks.items * _CHARS_IN_AN_ITEM) if may_be_listing else _LIMIT

    def _weigh(self, block: str) -> _Sign:
        window = self.window
        if gibberish.is_shapeless(recent := window.text[-2 * self.stride :]):
            babbling = self._score > 0 and self._reason == _BABBLE.reason
            if babbling or (gibberish.babbles(recent) and not window.in_code()):
                return _BABBLE
        if window.repeats_exactly(self.stride):
            # Salad often sticks on one piece for a while.
            return _STUTTERED if self._score >= _LIMIT / 2 and "\n" not in block else _UNCLEAR
        if not block.isascii():
            if block.count("\ufffd") >= 6 and not window.prompt.contains("\ufffd"):
                return _CORRUPTED
            if gibberish.mixes_scripts(block):
                return _MIXED
        return self._breathlessness(block, recent)

    def _breathlessness(self, block: str, recent: str) -> _Sign:
        """Weighs a block that no line break or punctuation divides."""
        if "\n" in block:
            return _SOUND
        if gibberish.stammers(block):
            return _UNCLEAR if self.window.prompt.asks.exhaustive else _RUN_ON._replace(weight=_PLAUSIBLE / 2)
        if not self._score and gibberish.BREAK.search(block):
            return _SOUND
        if "\\n" not in block and gibberish.stutters(recent):
            return _STUTTERED
        if gibberish.is_symbol_soup(block):
            return _SYMBOLS
        scripts = scripts_of(block)
        letters = len(block) - scripts.count(" ")
        if breaks := len(gibberish.BREAK.findall(block)):
            return _UNCLEAR if breaks == 1 or letters < len(block) * 0.4 else _SOUND
        if len(_SYNTAX.findall(block)) >= 2 or gibberish.is_inventory(self.window.text[-3 * self.stride :]):
            return _SOUND
        if letters < len(block) * 0.05 and len(_OPERATOR.findall(block)) >= 4:
            return _FORMULA
        if gibberish.is_encoded(block) or letters < len(block) * 0.55 or scripts.count(UNPUNCTUATED) > letters / 2:
            return _UNCLEAR
        return _RUN_ON._replace(weight=self._run_on_weight(recent, spaced=CJK not in scripts))

    def _run_on_weight(self, recent: str, spaced: bool) -> float:
        window = self.window
        if gibberish.is_notation(recent):
            return _PLAUSIBLE / 2
        words = gibberish.words_of(recent)
        fluent = gibberish.short_word_share(words) > 0.3
        plausible = spaced and (fluent or window.in_code() or len(set(words)) <= 8)
        if window.prompt.asks.unpunctuated:
            return 0 if plausible else _PLAUSIBLE**2
        return _PLAUSIBLE if plausible else 1

    def _is_quoted(self, block: str) -> bool:
        """Whether the block is copied from the prompt, or made of its words in another order."""
        prompt = self.window.prompt
        longest = sorted(set(block.split()[1:-1]), key=lambda word: (len(word), word))[-4:]
        return prompt.contains(block[-32:]) or (len(longest) == 4 and all(map(prompt.contains, longest)))
