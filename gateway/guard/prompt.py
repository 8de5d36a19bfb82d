"""What the request says about repetition, by evidence that needs no language."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Literal, NamedTuple

MAX_READ_CHARS = 200_000
"""No more than this is read of the last human turn, or of all the human and tool turns together."""
MISCOUNT = 1.25
"""Models overshoot a count that they are given."""

_MAX_READ_TURNS = 1000
_MAX_SOUGHT_CHARS = 200
# A shorter unit stands in most requests by chance, so it must be in quotation marks.
_TELLING_CHARS = 12
_QUOTES = "\"'`“”„‘’«»「」『』"
_COUNT_WITHIN_CHARS = 80
_NUMBER = re.compile(r"\d{1,3}(?:[,. ]\d{3})(?!\d)|\d{1,6}")
_SENTENCE = re.compile(r"\w(?:[^.!?\u3002\uff01\uff1f\n]|\.(?=\d))*")
_WORDS = re.compile(r"\w(?:.*\w)?")


class Turn(NamedTuple):
    role: Literal["system", "human", "assistant", "tool"]
    text: str
    calls: Sequence[tuple[str, str]] = ()
    """The name and arguments of each."""


class Prompt:
    """A conversation, read only once some output is suspect. A system prompt or an assistant's turn excuses nothing."""

    def __init__(self, turns: Sequence[Turn] = ()) -> None:
        self.turns = turns

    def count(self, text: str) -> int:
        return self._material.count(text)

    @cached_property
    def characters(self) -> set[str]:
        return set(self._material)

    def supplies(self, text: str) -> bool:
        """Whether a human or a tool has supplied this very text."""
        return text in self._material or unescaped(text) in self._material

    def copies_supplied(self, unit: str) -> int:
        """How many times running the unit stands in a human or tool turn, to the nearest power of two above."""
        copies = 2
        while copies * len(unit) <= MAX_READ_CHARS and self.supplies(unit * copies):
            copies *= 2
        return copies if copies > 2 else 0

    def copies_asked(self, unit: str) -> int:
        """The count that the last human turn gives for the unit, in its sentence or else the nearest on each side."""
        words = _words_of(unit)
        start = self._request.find(words) if len(words) >= _TELLING_CHARS else self._find_quoted(words)
        if start < 0:
            return 0
        end = start + len(words)
        before = _SENTENCE.findall(self._request[max(start - _COUNT_WITHIN_CHARS, 0) : start])[-1:]
        after = _SENTENCE.findall(self._request[end : end + _COUNT_WITHIN_CHARS])[:1]
        return max(_numbers("\n".join(before + after)) - _numbers(unit), default=0)

    def names(self, unit: str) -> bool:
        """Whether the unit stands in the last human turn."""
        return _words_of(unit) in self._request

    @cached_property
    def largest_count(self) -> int:
        """The largest number in the last human turn, or its number of lines, each of which may want an answer."""
        return max({*_numbers(self._request), self._request.count("\n") + 1})

    def _find_quoted(self, words: str) -> int:
        found = re.search(rf"(?<=[{_QUOTES}]){re.escape(words)}\W?[{_QUOTES}]", self._request) if words else None
        return found.start() if found else -1

    @cached_property
    def _request(self) -> str:
        text = next((turn.text for turn in reversed(self.turns) if turn.role == "human"), "")
        return _both_ends(text, MAX_READ_CHARS).casefold()

    @cached_property
    def _material(self) -> str:
        texts, room = [], MAX_READ_CHARS
        for turn in reversed(self.turns[-_MAX_READ_TURNS:]):
            if turn.role in ("human", "tool") and room > 1:
                texts.append(_both_ends(turn.text, room))
                room -= len(texts[-1])
        return "\n".join(texts)


def unescaped(text: str) -> str:
    """Text from inside a JSON string, near enough as it will be read."""
    return text.replace("\\n", "\n").replace("\\t", "\t").replace('\\"', '"')


def _words_of(unit: str) -> str:
    """The unit as a person would quote it: its longest line, without the marks that join its copies."""
    unit = unescaped(unit[:_MAX_SOUGHT_CHARS]).casefold()
    line = max((unit * 2).split("\n"), key=len) if "\n" in unit else unit
    words = _WORDS.search(line)
    return words[0] if words else line.strip()


def _numbers(text: str) -> set[int]:
    return {int(re.sub(r"\D", "", number)) for number in set(_NUMBER.findall(text))}


def _both_ends(text: str, chars: int) -> str:
    return text if len(text) <= chars else text[: chars // 2] + text[-(chars // 2) :]
