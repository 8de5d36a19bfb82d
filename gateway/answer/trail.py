"""The newest text, which is always held, so that a fault is seen before the client has any of it."""

import re
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

LONGEST_WORD = 32
COPIED_CHARS = 40
"""So many characters that stood in the text before are taken for a copy. A short trail must decide on fewer."""
_FEWEST_COPIED_CHARS = 6
_SHORTEST_RUN = 4
"""A first token that is one character so many times may open a flood. A fence or a rule has three."""

# Thai and its neighbours, Chinese and Japanese have no spaces between their words.
_in_word = re.compile(r"[^\W\u0e00-\u109f\u1780-\u17ff\u2e80-\u9fff]").match


class TrailRules(NamedTuple):
    chars: int = 0
    longest_pause: int = 0
    """The most characters that wait for a copy to end."""
    stop_starts: tuple[str, ...] = ()
    """Shown text must not end in one of these: after a join, the next engine would miss the stop string."""


class Trail:
    """Says how far one channel may be shown. `earlier` is how much of it the client has from other attempts."""

    __slots__ = (
        "_breaks",
        "_checked",
        "_copying",
        "_last_break",
        "_origin",
        "_rules",
        "_tail",
        "_tail_chars",
        "cleared",
        "keep",
        "written",
    )

    def __init__(self, rules: TrailRules, earlier: int = 0) -> None:
        self.written = self.cleared = 0
        self.keep = 0
        """How many characters are kept back now: half of what has followed the first token, up to the whole trail."""
        self._rules = rules
        self._origin = -earlier
        self._breaks: deque[int] = deque()
        """The offsets at which another attempt could join."""
        self._last_break = self._checked = 0
        self._tail, self._tail_chars = "", max(map(len, rules.stop_starts), default=1)
        self._copying = False

    def add(self, text: str) -> None:
        at, tail, rules = self.written, self._tail, self._rules
        may_break = at and rules.chars and not tail.endswith(rules.stop_starts)
        if may_break and (text[0].isspace() or not _in_word(tail[-1]) or at - self._last_break >= LONGEST_WORD):
            self._breaks.append(at)
            self._last_break = at
        self._tail = (tail + text)[-self._tail_chars :]
        self.written = at + len(text)
        self._origin = self._origin or self.written
        self.keep = min(rules.chars, (self.written - self._origin + 1) // 2)

    def advance(self, copies: Callable[[int], bool] | None) -> bool:
        """Clear what is old enough, unless the text's last so many characters are `copies`. True if any was."""
        before, written, keep, breaks = self.cleared, self.written, self.keep, self._breaks
        if not keep:
            is_run = self._rules.chars and copies and written >= _SHORTEST_RUN and copies(written - 1)
            return not (is_run or self._tail.endswith(self._rules.stop_starts)) and self.flush()
        sought = max(min(keep // 3, COPIED_CHARS), _FEWEST_COPIED_CHARS)
        if copies and written - self._checked > sought // 4:
            self._checked, self._copying = written, copies(sought)
        if not self._copying or written - before > self._rules.longest_pause:
            while breaks and breaks[0] <= written - keep:
                self.cleared = breaks.popleft()
        return self.cleared > before

    def flush(self) -> bool:
        """Clear it all. True if any was not clear before."""
        before, self.cleared = self.cleared, self.written
        self._breaks.clear()
        return self.cleared > before


def starts_of(stops: object) -> tuple[str, ...]:
    """The beginnings of a request's stop strings. The client chooses them, so only so many are watched."""
    strings = [stop for stop in (stops if isinstance(stops, list) else [stops])[:64] if isinstance(stop, str)]
    return tuple({stop[:length] for stop in strings for length in range(1, min(len(stop), 64))})
