"""Cuts streaming text into sentences and lines, in any script."""

import re
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from gateway.guard.texture import density

# Text with no boundary at all is taken in pieces of this size.
MAX_SENTENCE_CHARS = 512
_NESTED_ITEMS = 8

# A line ends at a line break, at one escaped inside a JSON string, or with such a string. Starting with one set of
# characters lets the search skip ahead, which is several times as fast.
_BOUNDARY = re.compile(
    r'[\n\\".!?。！？।؟](?:((?<=\n)\s*|(?<=\\)n(?:\\n)*|(?<=")[,}\]]+ ?(?=["{\[]))'
    r"|(?<=[.!?])(?<![\d.]\.) |(?<=[。！？।؟])[」”]?(?![」”\n]))"
)
_NUMBERING = re.compile(r"[\W_]{0,8}([^\W\d]{1,12} ?)?(\d{1,5})[.):：、](?!\d)[\W_]{0,4}")


class Sentence(NamedTuple):
    text: str
    """Without its list number."""
    start: int
    size: int
    """Its length with number and separator, times its density."""
    density: int
    numbered: bool
    labelled: bool
    """Its number has a name, as in "Day 3", and so may be what the line is about."""
    opens_line: bool
    is_line: bool


class Sentences:
    __slots__ = ("_numbers", "_opens_line", "_position")

    def __init__(self, position: int) -> None:
        self._position = position
        self._opens_line = True
        self._numbers: deque[int] = deque(maxlen=_NESTED_ITEMS)

    def read(self, text: str, end: int) -> Iterator[Sentence]:
        """Those completed since the last call, given recent text that stops at offset `end`."""
        origin = end - len(text)
        start = self._position - origin
        for boundary in _BOUNDARY.finditer(text, start):
            # The next characters may still belong to this boundary.
            if boundary.end() >= len(text) - 1 and boundary.end() - start < MAX_SENTENCE_CHARS:
                return
            yield self._take(text[start : boundary.start()], origin + boundary.end(), boundary[1] is not None)
            start = boundary.end()
        if len(text) - start >= MAX_SENTENCE_CHARS:
            yield self._take(text[start:], end, closes_line=False)

    def _take(self, text: str, end: int, closes_line: bool) -> Sentence:
        numbered = labelled = False
        if numbering := _NUMBERING.match(text):
            number = int(numbering[2])
            # A number that does not follow on is part of what the line says.
            if number == 1 or number - 1 in self._numbers:
                text, numbered, labelled = text[numbering.end() :], True, bool(numbering[1])
                if (echo := _NUMBERING.match(text)) and echo[2] == numbering[2]:
                    text = text[echo.end() :]
            self._numbers.append(number)
        is_line = self._opens_line and closes_line
        dense = density(text)
        size = dense * (end - self._position)
        sentence = Sentence(text.strip(), self._position, size, dense, numbered, labelled, self._opens_line, is_line)
        self._position, self._opens_line = end, closes_line
        return sentence
