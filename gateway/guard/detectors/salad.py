"""Text that has stopped being language: corrupted tokens, streams of symbols, and words that never make a sentence.

Each block of text is weighed for these signs. The score grows while blocks show one, and falls when they do not.
"""

import re
from typing import NamedTuple

from gateway.guard.detectors.base import Detector
from gateway.guard.inputs import Channel
from gateway.guard.scripts import CJK, GREEK, LATIN, UNPUNCTUATED, scripts_of, seams
from gateway.guard.verdict import Finding, Kind
from gateway.guard.window import Window

# Characters that trip, at a weight of 1.
_LIMIT = 768
_HOLD_FROM = 0.6
# Unpunctuated text may be meant: fluent speech, the few words of a move list, the arguments of a command.
_PLAUSIBLE = 0.3
_CHARS_IN_AN_ITEM = 12

_BREAK = re.compile(r"""\n|\\n|[。、，！？；।،؛۔።፣։]|[\w)\]"'”*][.,;:!?][\s"']|\w,\w""")
_STUTTER = re.compile(r"(.{1,12}?)\1{2,}")
_OPERATOR = re.compile(r" [+*/-] ?\d|\\[a-z]{3}")
_WORD = re.compile(r"[^\W\d_]+")


class _Sign(NamedTuple):
    weight: float
    reason: str = ""


_SOUND = _Sign(-1)
_UNCLEAR = _Sign(0)
_CORRUPTED = _Sign(2, "corrupted characters")
_MIXED = _Sign(2, "words pieced together from several scripts")
_STUTTERED = _Sign(1, "one stuttered piece after another")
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
        if not window.repeats_exactly(self.stride):
            sign = self._corruption(block) or self._breathlessness(block)
            if not self._score:
                # The block before may already hold the first of it.
                self._onset = max(0, window.end - 2 * self.stride)
            if sign.weight <= 0 or not self._is_quoted(block):
                self._score = max(0, self._score + sign.weight * self.stride)
                self._reason = sign.reason or self._reason
        if self._score < _LIMIT * _HOLD_FROM or window.prompt.asks.noise:
            return None
        asks = window.prompt.asks
        may_be_listing = self._reason == _FORMULA.reason or (asks.exhaustive and self._reason == _RUN_ON.reason)
        progress = self._score / max(_LIMIT, may_be_listing * asks.items * _CHARS_IN_AN_ITEM)
        return Finding(Kind.SALAD, self._onset, progress, True, block, self._reason) if progress >= _HOLD_FROM else None

    def _corruption(self, block: str) -> _Sign | None:
        if block.isascii():
            return None
        if block.count("\ufffd") >= 6 and not self.window.prompt.contains("\ufffd"):
            return _CORRUPTED
        scripts = scripts_of(block)
        if len(set(scripts) - {" "}) < 4 or scripts.count(" ") > len(block) * 0.4:
            return None
        # Translations stand apart from each other, and formulas mix Greek with Latin.
        odd = [seam for seam in seams(scripts) if CJK not in seam and seam != {LATIN, GREEK}]
        return _MIXED if len(odd) >= 2 else None

    def _breathlessness(self, block: str) -> _Sign:
        """Weighs a block that no line break or punctuation divides."""
        if "\n" in block or (not self._score and _BREAK.search(block)):
            return _SOUND
        recent = self.window.text[-2 * self.stride :]
        if "\\n" not in block and _stutters(recent):
            return _STUTTERED
        scripts = scripts_of(block)
        letters = len(block) - scripts.count(" ")
        if breaks := len(_BREAK.findall(block)):
            return _UNCLEAR if breaks == 1 or letters < len(block) * 0.4 else _SOUND
        if len(_OPERATOR.findall(block)) >= 4:
            return _FORMULA
        encoded = block.isascii() and " " not in block and block.count("_") < 8
        if encoded or letters < len(block) * 0.55 or scripts.count(UNPUNCTUATED) > letters / 2:
            return _UNCLEAR
        return _RUN_ON._replace(weight=self._run_on_weight(recent, spaced=CJK not in scripts))

    def _run_on_weight(self, recent: str, spaced: bool) -> float:
        window = self.window
        words = _WORD.findall(recent.lower())
        fluent = sum(len(word) <= 3 for word in words) > len(words) * 0.3
        in_code = window.channel is Channel.TOOL_ARGUMENTS or window.in_code_block()
        plausible = spaced and (fluent or in_code or len(set(words)) <= 8)
        if window.prompt.asks.unpunctuated:
            return 0 if plausible else _PLAUSIBLE**2
        return _PLAUSIBLE if plausible else 1

    def _is_quoted(self, block: str) -> bool:
        """Whether the block is copied from the prompt, or made of its words in another order."""
        prompt = self.window.prompt
        longest = sorted(set(block.split()[1:-1]), key=lambda word: (len(word), word))[-4:]
        return prompt.contains(block[-32:]) or (len(longest) == 4 and all(map(prompt.contains, longest)))


def _stutters(text: str) -> bool:
    """Whether much of the text is short runs of many different units. Numbers, Morse and the like have few."""
    if len(set(text)) <= 8:
        return False
    runs = [run for run in _STUTTER.finditer(text) if not run[1].strip(" ,.").isdigit()]
    return sum(len(run[0]) for run in runs) > len(text) * 0.4 and len({run[1] for run in runs}) >= 3
