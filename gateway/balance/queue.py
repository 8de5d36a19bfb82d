"""The order in which waiting requests are served, and which of them goes when there are too many. No I/O."""

from collections import Counter, OrderedDict
from collections.abc import Collection, Hashable, Iterator
from itertools import count
from operator import attrgetter
from typing import Generic, Protocol, TypeVar


class Waiting(Protocol):
    @property
    def party(self) -> Hashable: ...

    @property
    def model(self) -> str: ...

    @property
    def urgent(self) -> bool: ...

    @property
    def background(self) -> bool: ...


W = TypeVar("W", bound=Waiting)


def slots_for(cap: int, background: bool) -> int:
    """How full a backend may be once a request has joined. Background work leaves room for a person to start."""
    return cap - max(cap // 4, 1) if background and cap > 1 else cap


class FairQueue(Generic[W]):
    """Urgent requests go first. Parties take turns, and each party's requests go in the order they came.

    Background requests keep that order among themselves, behind all others.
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

    def __iter__(self) -> Iterator[W]:
        yield from self._urgent
        for lanes in self._parties.values():
            for lane in lanes.values():
                yield from lane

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
        return sorted(heads, key=attrgetter("background"))

    def most_dispensable(self, model: str, spared: Collection[W] = ()) -> W | None:
        """The newest request of the party that has most waiting for this model. Urgent ones are never chosen."""
        claims: dict[W, tuple[int, bool, int]] = {}
        for lanes in self._parties.values():
            lane = lanes.get(model, OrderedDict())
            if newest := next((waiter for waiter in reversed(lane) if waiter not in spared), None):
                claims[newest] = len(lane), newest.background, lane[newest]
        return max(claims, key=claims.__getitem__, default=None)
