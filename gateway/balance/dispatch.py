"""Hands out slots: at once if one is free and nobody is waiting, and otherwise through the queue."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from gateway.background import wait_and_clear
from gateway.balance.pick import Work, choose
from gateway.balance.queue import FairQueue, slots_for
from gateway.balance.routing import Offer
from gateway.config.schema import Queue
from gateway.failure import Cause, Refusal
from gateway.fleet.load import Load
from gateway.fleet.replica import Replica
from gateway.state import Slot, State
from gateway.telemetry import AttemptReport


@dataclass(slots=True)
class Lease:
    model: str
    replica: Replica
    slot: Slot | None
    others: float
    """How many other requests the backend had when this one joined them."""
    uncached_tokens: int
    waited: float = 0

    def succeeded(self, step: AttemptReport, choices: int) -> None:
        """Learn the backend's speed from a sound attempt, before its slot is released."""
        load = self.replica.backend.load
        others = (self.others + load.total - 1) / 2
        load.succeeded()
        if step.first_token_seconds is None:
            load.measure_whole(step.seconds, self.uncached_tokens, step.tokens / choices, others)
            return
        if step.token_seconds:
            load.measure_pace(step.token_seconds, others)
        load.measure_prefill(step.first_token_seconds, self.uncached_tokens)


@dataclass(eq=False, slots=True)
class Waiter:
    offer: Callable[[], Offer]
    """The replicas that would do at this moment. Raises a Refusal if there are none, and none to wait for."""
    work: Work
    queue: Queue
    model: str
    party: Hashable = None
    """Whose turn it spends."""
    urgent: bool = False
    background: bool = False
    key: str = ""
    since: float = field(default_factory=time.time)
    awaiting: str | None = None
    """If it waits for a replica to come back and not for a slot: which, and why."""
    granted: asyncio.Future[Lease] = field(init=False)

    def fits(self, load: Load) -> bool:
        return load.cap is None or load.in_flight < slots_for(load.cap, self.background)


class Dispatcher:
    def __init__(self, state: State) -> None:
        self.queue: FairQueue[Waiter] = FairQueue()
        self._state = state
        self._woken = asyncio.Event()
        self._newcomers: list[Waiter] = []

    def wake(self) -> None:
        """Something has changed that may let a waiting request go."""
        if self.queue:
            self._woken.set()

    async def lease(self, waiter: Waiter) -> Lease:
        if not self.queue and (lease := await self._try(waiter, set())):
            return lease
        granted = waiter.granted = asyncio.Future[Lease]()
        self.queue.join(waiter)
        self._newcomers.append(waiter)
        self.wake()
        joined = time.monotonic()
        try:
            async with asyncio.timeout(waiter.queue.timeout):
                lease = await granted
        except (asyncio.CancelledError, TimeoutError) as error:
            self.queue.leave(waiter)
            self.wake()
            if granted.done() and not granted.cancelled() and not granted.exception():
                await self.release(granted.result())
            if isinstance(error, TimeoutError):
                lacked = f"was back ({waiter.awaiting})" if waiter.awaiting else "had a free slot"
                waited = f"No replica of {waiter.model} {lacked} within {waiter.queue.timeout:g} seconds."
                raise Refusal(Cause.NO_BACKEND, waited) from None
            raise
        lease.waited = time.monotonic() - joined
        return lease

    async def release(self, lease: Lease) -> None:
        lease.replica.backend.load.add(-1)
        try:
            if lease.slot:
                await self._state.release(lease.slot)
        finally:
            self.wake()

    async def serve_queue(self) -> None:
        """Serve all who can go now, and then wait for a change."""
        newcomers, self._newcomers = self._newcomers, []
        blocked: set[Waiter] = set()
        reserved: set[Replica] = set()
        while await self._serve_next(blocked, reserved):
            pass
        self._turn_away(newcomers)
        await wait_and_clear(self._woken, None)

    async def _serve_next(self, blocked: set[Waiter], reserved: set[Replica]) -> bool:
        """False if all who are left must go on waiting."""
        for waiter in self.queue.heads():
            if waiter not in blocked and await self._serve(waiter, reserved):
                return True
            blocked.add(waiter)
        return False

    async def _serve(self, waiter: Waiter, reserved: set[Replica]) -> bool:
        """False if it must go on waiting."""
        if waiter.granted.done():  # its client has left, and its task has yet to notice
            self.queue.leave(waiter)
            return True
        try:
            lease = await self._try(waiter, reserved)
        except Exception as error:  # it belongs to the request, and must not end the queue for everyone
            self._refuse(waiter, error)
            return True
        if lease is None:
            return False
        self.queue.leave(waiter, served=True)
        if waiter.granted.done():
            await self.release(lease)
        else:
            waiter.granted.set_result(lease)
        return True

    def _turn_away(self, newcomers: list[Waiter]) -> None:
        """The size is checked only now, so that a request which could be served at once is never refused."""
        later = {waiter for waiter in self._newcomers if waiter in self.queue}
        unjudged = Counter(waiter.model for waiter in later)
        for waiter in [waiter for waiter in newcomers if waiter in self.queue and not waiter.urgent]:
            model, size = waiter.model, waiter.queue.size
            if self.queue.depth[model] - unjudged[model] <= size:
                continue
            if refused := self.queue.most_dispensable(model, spared=later):
                full = f"Every replica of {model} is full, and so is its queue of {size}."
                self._refuse(refused, Refusal(Cause.QUEUE_FULL, full))

    def _refuse(self, waiter: Waiter, error: Exception) -> None:
        self.queue.leave(waiter)
        if not waiter.granted.done():
            waiter.granted.set_exception(error)

    async def _try(self, waiter: Waiter, reserved: set[Replica]) -> Lease | None:
        model, replicas, waiter.awaiting, after_probe = waiter.offer()
        reserved.update(replica for replica in after_probe if replica.backend.load.cap)
        free = {load: each for each in replicas if waiter.fits(load := each.backend.load) and each not in reserved}
        while free:
            load = choose(free, waiter.work, time.time())
            load.take_turn(free)
            lease = Lease(model, free.pop(load), None, load.total, waiter.work.uncached_on(load))
            load.add(1)
            if load.cap is None:
                return lease
            try:
                lease.slot = await self._state.take(
                    f"backend:{lease.replica.backend.name}", slots_for(load.cap, waiter.background)
                )
            finally:
                if lease.slot is None:  # other gateways have filled it
                    load.add(-1)
            if lease.slot:
                return lease
            free = {load: replica for load, replica in free.items() if waiter.fits(load)}
        return None
