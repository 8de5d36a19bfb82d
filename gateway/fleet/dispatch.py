"""Hands out slots: at once if one is free and nobody is waiting, and otherwise through the line."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from gateway.background import nap
from gateway.config.schema import Queue
from gateway.failure import Cause, Refusal
from gateway.fleet.backend import Replica
from gateway.fleet.choice import Work, choose
from gateway.fleet.line import Line
from gateway.fleet.need import Offer
from gateway.state import Slot, State
from gateway.telemetry import Step


@dataclass(slots=True)
class Lease:
    model: str
    replica: Replica
    slot: Slot | None
    others: float
    """How many other requests the backend had when this one joined them."""
    uncached_tokens: int
    waited: float = 0

    def succeeded(self, step: Step, choices: int) -> None:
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
class Ticket:
    offer: Callable[[], Offer]
    """The replicas that would do at this moment. Raises a Refusal if there are none."""
    work: Work
    queue: Queue
    model: str
    party: Hashable = None
    """Whose turn it spends."""
    urgent: bool = False
    granted: asyncio.Future[Lease] = field(init=False)


class Dispatcher:
    def __init__(self, state: State) -> None:
        self.line: Line[Ticket] = Line()
        self._state = state
        self._stirred = asyncio.Event()
        self._newcomers: list[Ticket] = []

    def stir(self) -> None:
        """Something has changed that may let a waiting request go."""
        if self.line:
            self._stirred.set()

    async def lease(self, ticket: Ticket) -> Lease:
        if not self.line and (lease := await self._try(ticket)):
            return lease
        granted = ticket.granted = asyncio.Future[Lease]()
        self.line.join(ticket)
        self._newcomers.append(ticket)
        self.stir()
        joined = time.monotonic()
        try:
            async with asyncio.timeout(ticket.queue.timeout):
                lease = await granted
        except (asyncio.CancelledError, TimeoutError) as error:
            self.line.leave(ticket)
            self.stir()
            if granted.done() and not granted.cancelled() and not granted.exception():
                await self.release(granted.result())
            if isinstance(error, TimeoutError):
                waited = f"No replica of {ticket.model} had a free slot within {ticket.queue.timeout:g} seconds."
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
            self.stir()

    async def serve_line(self) -> None:
        while True:
            await nap(self._stirred, None)
            newcomers, self._newcomers = self._newcomers, []
            blocked: set[Ticket] = set()
            while await self._serve_next(blocked):
                pass
            self._turn_away(newcomers)

    async def _serve_next(self, blocked: set[Ticket]) -> bool:
        """False if all who are left must go on waiting."""
        for ticket in self.line.heads():
            if ticket not in blocked and await self._serve(ticket):
                return True
            blocked.add(ticket)
        return False

    async def _serve(self, ticket: Ticket) -> bool:
        """False if it must go on waiting."""
        if ticket.granted.done():  # its client has left, and its task has yet to notice
            self.line.leave(ticket)
            return True
        try:
            lease = await self._try(ticket)
        except Exception as error:  # it belongs to the request, and must not end the line for everyone
            self._refuse(ticket, error)
            return True
        if lease is None:
            return False
        self.line.leave(ticket, served=True)
        if ticket.granted.done():
            await self.release(lease)
        else:
            ticket.granted.set_result(lease)
        return True

    def _turn_away(self, newcomers: list[Ticket]) -> None:
        """The size is checked only now, so that a request which could be served at once is never refused."""
        later = Counter(ticket.model for ticket in self._newcomers if ticket in self.line)
        for ticket in reversed(newcomers):
            if not ticket.urgent and self.line.depth[ticket.model] - later[ticket.model] > ticket.queue.size:
                full = f"Every replica of {ticket.model} is full, and so is its queue of {ticket.queue.size}."
                self._refuse(ticket, Refusal(Cause.QUEUE_FULL, full))

    def _refuse(self, ticket: Ticket, error: Exception) -> None:
        self.line.leave(ticket)
        if not ticket.granted.done():
            ticket.granted.set_exception(error)

    async def _try(self, ticket: Ticket) -> Lease | None:
        model, replicas = ticket.offer()
        free = {load: replica for replica in replicas if (load := replica.backend.load).has_room}
        while free:
            load = choose(free, ticket.work, time.time())
            load.take_turn(free)
            lease = Lease(model, free.pop(load), None, load.total, ticket.work.uncached_on(load))
            load.add(1)
            if load.cap is None:
                return lease
            try:
                lease.slot = await self._state.take(f"backend:{lease.replica.backend.name}", load.cap)
            finally:
                if lease.slot is None:  # other gateways have filled it
                    load.add(-1)
            if lease.slot:
                return lease
            free = {load: replica for load, replica in free.items() if load.has_room}
        return None
