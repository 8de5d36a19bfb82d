"""The order in which waiting requests are served. No I/O."""

from collections import Counter
from itertools import count
from typing import Generic, Protocol, TypeVar


class Waiting(Protocol):
    @property
    def key(self) -> str: ...

    @property
    def model(self) -> str: ...

    @property
    def urgent(self) -> bool: ...


W = TypeVar("W", bound=Waiting)


class Line(Generic[W]):
    """Urgent requests go first. Keys take turns, and each key's requests go in the order they came.

    Requests of one key for one model want the same replicas, so only the first of them need be offered a slot.
    """

    def __init__(self) -> None:
        self.depth: Counter[str] = Counter()
        self._lanes: dict[object, dict[W, int]] = {}
        self._last_served: dict[str, int] = {}
        self._clock = count(1)

    def __bool__(self) -> bool:
        return bool(self._lanes)

    def join(self, waiter: W) -> None:
        self._lanes.setdefault(_lane_of(waiter), {})[waiter] = next(self._clock)
        self.depth[waiter.model] += 1

    def leave(self, waiter: W, served: bool = False) -> None:
        lane = self._lanes.get(_lane_of(waiter), {})
        if lane.pop(waiter, None) is None:
            return
        self.depth[waiter.model] -= 1
        if not self.depth[waiter.model]:
            del self.depth[waiter.model]
        if served:
            self._last_served[waiter.key] = next(self._clock)
        if not lane:
            del self._lanes[_lane_of(waiter)]
        if not self._lanes:
            self._last_served.clear()

    def heads(self) -> list[W]:
        """The first of each lane, in the order in which they deserve a slot."""
        firsts = [next(iter(lane.items())) for lane in self._lanes.values()]
        firsts.sort(key=lambda first: (-1 if first[0].urgent else self._last_served.get(first[0].key, 0), first[1]))
        return [waiter for waiter, _ in firsts]


def _lane_of(waiter: Waiting) -> object:
    return waiter if waiter.urgent else (waiter.key, waiter.model)
