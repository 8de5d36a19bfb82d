"""Seeded English prose of an exact length in tokens, varied enough that no detector should take it for a repeat."""

from collections.abc import Sequence
from functools import lru_cache
from random import Random
from typing import TypeVar

from gateway.simulator.tokens import split_tokens
from gateway.simulator.vocabulary import CLAUSES, JOINS, LEADS, OPENERS, TAILS, WORDS

_Option = TypeVar("_Option")
_Shape = tuple[tuple[str, ...], ...]  # for each token, the texts that it may take


def _compile(shape: str) -> _Shape:
    return tuple(
        (word,) if word in ",;" else tuple(f" {choice}" for choice in WORDS.get(word, (word,)))
        for word in shape.split()
    )


_CLAUSES = [_compile(shape) for shape in CLAUSES]
_LEADS = [_compile(shape) for shape in LEADS]
_TAILS = [_compile(shape) for shape in TAILS]
_JOINS = [_compile(shape) for shape in JOINS]
_SHORTEST_CLAUSE = min(map(len, _CLAUSES))
_LONGEST_CLAUSE = max(map(len, _CLAUSES))
_ROOM_FOR_AN_ENDING = 7  # a paragraph break, a short clause and its full stop


def opener(seed: int) -> str:
    return OPENERS[seed % len(OPENERS)]


@lru_cache(maxsize=256)
def compose(seed: int, length: int) -> tuple[str, ...]:
    """Exactly `length` tokens, beginning with the seed's opener. No sentence comes twice."""
    writer = _Writer(seed)
    tokens = split_tokens(f"{opener(seed)},")
    first_word = len(tokens)
    said: set[tuple[str, ...]] = set()
    while len(tokens) < length:
        sentence = writer.sentence(room=length - len(tokens))
        if tuple(sentence) in said:
            continue
        said.add(tuple(sentence))
        if len(tokens) > first_word:
            gap = writer.gap()
            if len(tokens) + len(sentence) + _ROOM_FOR_AN_ENDING > length:
                gap = ()
            sentence[0] = ("" if gap else " ") + sentence[0].lstrip().capitalize()
            tokens += gap
        tokens += sentence
        tokens.append(writer.full_stop())
    return tuple(tokens[:length])


class _Writer:
    def __init__(self, seed: int) -> None:
        # Only random() is promised to give the same sequence in every version of Python.
        self._random = Random(seed).random

    def sentence(self, room: int) -> list[str]:
        """Words that fill `room` with their full stop, or leave enough of it for another sentence."""
        if room - 1 <= _LONGEST_CLAUSE:
            size = max(room - 1, _SHORTEST_CLAUSE)
            shape = self._pick([clause for clause in _CLAUSES if len(clause) == size])
        else:
            shape = self._shape()
            while len(shape) + _ROOM_FOR_AN_ENDING > room:
                shape = self._shape()
        return [self._pick(texts) for texts in shape]

    def full_stop(self) -> str:
        return "!" if self._random() < 0.04 else "."

    def gap(self) -> tuple[str, ...]:
        """Tokenizers spell a paragraph break in two ways, and a join has to survive both."""
        chance = self._random()
        if chance < 0.12:
            return ("\n\n",)
        return ("\n", "\n") if chance < 0.22 else ()

    def _shape(self) -> _Shape:
        shape = self._pick(_CLAUSES)
        if self._random() < 0.35:
            shape = self._pick(_LEADS) + shape
        chance = self._random()
        if chance < 0.3:
            return shape + self._pick(_TAILS)
        return shape + self._pick(_JOINS) + self._pick(_CLAUSES) if chance < 0.65 else shape

    def _pick(self, options: Sequence[_Option]) -> _Option:
        return options[int(self._random() * len(options))]
