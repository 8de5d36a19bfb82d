"""One attempt's guard: joins the verdicts on its choices to the hold."""

from collections.abc import Sequence
from typing import Generic, TypeVar

from gateway.guard.choice import Choice
from gateway.guard.hold import Hold
from gateway.guard.inputs import Delta, End, Rules
from gateway.guard.prompt import Prompt
from gateway.guard.verdict import Trip

T = TypeVar("T")

# The backend chooses the indexes, so it must not be able to grow the table. Further open choices pass unwatched.
MAX_OPEN_CHOICES = 256


class Guard(Generic[T]):
    """Takes opaque items with the text they carry, and gives them back in order once that text is cleared.

    `shown` is the content of choice 0 that the client has from an earlier attempt, which this one continues.
    """

    __slots__ = ("_choices", "_dropping", "_hold", "_prompt", "_rules", "_shown", "broken_call", "trip")

    def __init__(self, prompt: Prompt, rules: Rules, shown: str = "") -> None:
        self.trip: Trip | None = None
        self.broken_call = False
        self._prompt = prompt
        self._rules = rules
        self._shown = shown
        self._choices: dict[int, Choice] = {}
        self._hold: Hold[T] | None = None
        self._dropping = False

    def feed(self, item: T, deltas: Sequence[Delta], ends: Sequence[End] = ()) -> Sequence[T]:
        """Judge one item, and return the items that are now released."""
        if self._dropping:
            return ()
        if self.trip is not None:
            return (item,)
        for delta in deltas:
            choice = self._choices.get(delta.choice) or self._open(delta.choice)
            if choice is None:
                continue
            waits = choice.add(delta)
            if choice.trip is not None:
                self.trip = choice.trip
                return self._fail(item)
            if waits:
                self._hold = self._hold or Hold()
                self._hold.block(delta.choice)
            elif self._hold is not None:
                self._hold.unblock(delta.choice)
        for end in ends:
            if not self._ends_soundly(end):
                return self._fail(item)
        if self._hold is None:
            return (item,)
        return self._queue(self._hold, item, deltas)

    def _open(self, index: int) -> Choice | None:
        if len(self._choices) >= MAX_OPEN_CHOICES:
            return None
        choice = self._choices[index] = Choice(index, self._prompt, self._rules, "" if index else self._shown)
        return choice

    def _ends_soundly(self, end: End) -> bool:
        choice = self._choices.pop(end.choice, None) or Choice(end.choice, self._prompt, self._rules, "")
        choice.end(end)
        self.trip = choice.trip
        broken = choice.has_broken_call()
        self.broken_call |= broken
        if self._hold is not None:
            self._hold.unblock(end.choice)
        return self.trip is None and (end.at_limit or not broken)

    def _queue(self, hold: Hold[T], item: T, deltas: Sequence[Delta]) -> Sequence[T]:
        if hold.full:
            for index, choice in self._choices.items():
                choice.stop_waiting()
                hold.unblock(index)
        released = hold.push(item, sum([len(delta.text) for delta in deltas]))
        if not hold.items:
            self._hold = None
        return released

    def _fail(self, item: T) -> Sequence[T]:
        if not self._rules.hold:
            return (item,)
        self._dropping = True
        self._hold = None
        return ()
