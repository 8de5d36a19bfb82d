"""The line of items that wait to be released."""

from collections.abc import Sequence
from typing import Generic, TypeVar

T = TypeVar("T")

# Room for a long file written by a tool call, a token to an item.
MAX_ITEMS = 16_384
MAX_CHARS = 1_000_000


class Hold(Generic[T]):
    """Items leave in the order they came, so a choice that waits also delays whatever follows it."""

    __slots__ = ("_blocked_at", "_chars", "_released", "_sizes", "items")

    def __init__(self) -> None:
        self.items: list[T] = []
        self._sizes: list[int] = []
        self._chars = 0
        self._released = 0
        self._blocked_at: dict[int, int] = {}

    @property
    def full(self) -> bool:
        return len(self.items) >= MAX_ITEMS or self._chars >= MAX_CHARS

    def block(self, choice: int) -> None:
        """Make the next item wait for this choice, unless an earlier one already does."""
        self._blocked_at.setdefault(choice, self._released + len(self.items))

    def unblock(self, choice: int) -> None:
        self._blocked_at.pop(choice, None)

    def push(self, item: T, chars: int) -> Sequence[T]:
        """Put an item in line, and return those that nothing blocks."""
        self.items.append(item)
        self._sizes.append(chars)
        self._chars += chars
        free = min(self._blocked_at.values()) - self._released if self._blocked_at else len(self.items)
        if not free:
            return ()
        released = self.items[:free]
        self._released += free
        self._chars -= sum(self._sizes[:free])
        del self.items[:free], self._sizes[:free]
        return released
