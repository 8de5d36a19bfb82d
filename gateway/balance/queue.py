"""The order in which waiting requests are served. No I/O."""

from collections import Counter, OrderedDict
from collections.abc import Hashable
from itertools import count
from typing import Generic, Protocol, TypeVar


class Waiting(Protocol):
    @property
    def party(self) -> Hashable: ...

    @property
    def model(self) -> str: ...

    @property
    def urgent(self) -> bool: ...


W = TypeVar("W", bound=Waiting)


class FairQueue(Generic[W]):
    """Urgent requests go first. Parties take turns, and each party's requests go in the order they came.

    A party's requests for one model want the same replicas, so only the first of them need be offered a slot.
    """

    def __init__(self) -> None:
        self.depth: Counter[str] = Counter()
        self._urgent: dict[W, None] = {}
        self._parties: dict[Hashable, dict[str, OrderedDict[W, int]]] = {}
        """The next to have a turn is first. Each has a lane for each model, with its requests' order of arrival."""
        self._arrivals = count()

    def __bool__(self) -> bool:
        return bool(self.depth)

    def __contains__(self, waiter: W) -> bool:
        return waiter in self._urgent or waiter in self._parties.get(waiter.party, {}).get(waiter.model, ())

    def join(self, waiter: W) -> None:
        self.depth[waiter.model] += 1
        if waiter.urgent:
            self._urgent[waiter] = None
        else:
            lanes = self._parties.setdefault(waiter.party, {})
            lanes.setdefault(waiter.model, OrderedDict())[waiter] = next(self._arrivals)

    def leave(self, waiter: W, served: bool = False) -> None:
        if waiter not in self:
            return
        self.depth -= Counter([waiter.model])
        if waiter.urgent:
            del self._urgent[waiter]
            return
        lanes = self._parties[waiter.party]
        del lanes[waiter.model][waiter]
        if not lanes[waiter.model]:
            del lanes[waiter.model]
        if served or not lanes:
            del self._parties[waiter.party]
        if lanes:
            self._parties[waiter.party] = lanes

    def heads(self) -> list[W]:
        """Those that may be offered a slot, in the order in which they deserve one."""
        heads = list(self._urgent)
        for lanes in self._parties.values():
            firsts = [next(iter(lane.items())) for lane in lanes.values()]
            heads += [waiter for waiter, _ in sorted(firsts, key=lambda first: first[1])]
        return heads
