"""The evidence that a model is well: a recent whole answer, or else a sound canary."""

import asyncio
from collections.abc import Iterable, Sequence
from weakref import WeakSet

from gateway.background import Background
from gateway.fleet import Replica
from gateway.health import Supervisor
from gateway.telemetry.activity import RECENT_SECONDS

FIRST_LOOK_SECONDS = 3
"""How long a reader of the status waits for a first canary, which then runs on without them."""


def evidence_for(
    replicas: Sequence[Replica], answered: float | None, passed: float | None, canary_interval: float, now: float
) -> str | None:
    """Gives `answers`, `canary`, or `idle` for a model that must not be loaded or woken just to test it.

    `canary_interval` is 0 where no routine canary renews the evidence, which then lasts until an engine goes away.
    """
    serving = [replica for replica in replicas if replica.in_rotation]
    if not serving:
        sleeping = [replica.backend for replica in replicas if replica.backend.may_be_woken]
        return "idle" if sleeping and not any(backend.told_to_wake for backend in sleeping) else None
    oldest = min(replica.backend.since for replica in serving)
    if canary_interval and any(replica.takes_routine_canaries for replica in serving):
        oldest = max(oldest, now - max(RECENT_SECONDS, 2 * canary_interval))
    if answered and answered > oldest:
        return "answers"
    if passed and passed > oldest:
        return "canary"
    return None if any(replica.may_be_checked and not replica.card.parent for replica in serving) else "idle"


class FirstLook:
    """Brings a replica's first routine canary forward, so that a new gateway's top line need not wait for it."""

    def __init__(self, supervisor: Supervisor, tasks: Background) -> None:
        self._supervisor = supervisor
        self._tasks = tasks
        self._asked: WeakSet[Replica] = WeakSet()

    async def at(self, models: Iterable[str]) -> bool:
        """True if any canary was sent."""
        catalog = self._supervisor.roster.catalog
        replicas = {each for name in models for each in catalog.models.get(name, ()) if self._is_due_one(each)}
        self._asked.update(replicas)
        if replicas:
            await asyncio.wait(
                [self._tasks.spawn(self._examine(each)) for each in replicas], timeout=FIRST_LOOK_SECONDS
            )
        return bool(replicas)

    def _is_due_one(self, replica: Replica) -> bool:
        """A busy replica's own answers will soon be the evidence."""
        if replica in self._asked or not replica.in_rotation or replica.backend.load.in_flight:
            return False
        return self._supervisor.monitors[replica.backend].canaries.next_canary(replica) is not None

    async def _examine(self, replica: Replica) -> None:
        if monitor := self._supervisor.monitors.get(replica.backend):
            await monitor.canaries.examine(replica, on_demand=True)
