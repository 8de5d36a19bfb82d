"""Finds a request a replica for its next attempt."""

import time
from collections.abc import Sequence
from functools import partial

from gateway.balance import affinity
from gateway.balance.conversations import Unanswered
from gateway.balance.dispatch import Dispatcher, Lease, Waiter
from gateway.balance.pick import Work
from gateway.balance.routing import Offer, Routing
from gateway.balance.salts import Salts
from gateway.failure import Cause, Refusal
from gateway.fleet import Replica, Roster
from gateway.fleet.load import Load
from gateway.state import State
from gateway.telemetry import Telemetry


class Balancer:
    def __init__(self, roster: Roster, state: State, telemetry: Telemetry) -> None:
        self.roster = roster
        self.dispatcher = Dispatcher(state)
        self.unanswered = Unanswered()
        self.salts = Salts()
        self._closing = False
        self._state = state
        self._telemetry = telemetry
        state.on_free_slot = self.dispatcher.wake
        roster.listeners.append(self.dispatcher.wake)

    def close(self) -> None:
        """The gateway is shutting down, so no request is to wait for a replica that is away."""
        self._closing = True
        self.dispatcher.wake()

    async def lease(self, routing: Routing) -> Lease:
        """May wait in the queue. Raises a Refusal if no replica can take the request."""
        request, model = routing.request, routing.models[0]
        if routing.marks is None and len(self.roster.catalog.models.get(model, ())) > 1:
            routing.marks = affinity.marks_of(model, request.texts)
            if any(mark.telling for mark in routing.marks):
                routing.match = affinity.deepest(
                    routing.marks, await self._state.recall([mark.row for mark in routing.marks])
                )
        work = Work.of(request.texts, request.token_limit, routing.match, self._home(routing.match))
        if failed_by := self.unanswered.failed_by(request):
            backends = self.roster.backends
            work = work._replace(failed_by=[backends[name].load for name in failed_by if name in backends])
        # A key's turns on some backends must not cost it its turns on others.
        party = routing.key, self.roster.catalog.pool(model)
        offer = partial(self._offer, routing, time.time())
        key = routing.config.auth.keys.get(routing.key)
        urgent, background = bool(routing.tried), bool(key and key.background)
        waiter = Waiter(offer, work, routing.config.queue, model, party, urgent, background, routing.key)
        lease = await self.dispatcher.lease(waiter)
        lease.replica.backend.last_used = time.time()
        self._telemetry.metrics.queue_wait.observe(model, seconds=lease.waited)
        if routing.marks:
            self._state.remember(
                affinity.rows_after(routing.marks, routing.match, lease.replica.backend.name, time.time())
            )
        return lease

    def _home(self, match: affinity.Match | None) -> Load | None:
        backend = self.roster.backends.get(match.backend) if match else None
        return backend.load if match and backend and match.seen > backend.cache_lost else None

    def _offer(self, routing: Routing, since: float) -> Offer:
        model = routing.models[0]
        if not routing.tried and model in self.roster.catalog.models:
            # Until it has begun it follows reloads, since the backends that its own config named may be gone.
            routing.config = self.roster.config
        routing.take_back_if_cured()
        if offer := routing.offer(self.roster.catalog):
            return offer
        if not self._closing and (expected := routing.expected(self.roster.catalog, since)):
            self._ask_to_wake(expected)
            return Offer(model, (), ", ".join(f"{each.backend.name} is {each.absence}" for each in expected))
        states = {replica.absence for replica in self.roster.catalog.models.get(model, ())}
        why = f"its replicas are {' or '.join(sorted(states))}" if states else "no backend has listed it"
        raise Refusal(Cause.NO_BACKEND, f"No replica of {model} is available: {why}.")

    def _ask_to_wake(self, expected: Sequence[Replica]) -> None:
        """One is enough. `health` wakes a backend that has been wanted since it fell asleep."""
        sleeping = [replica.backend for replica in expected if replica.backend.may_be_woken]
        # One that has failed to wake is being tried again, and must not keep the others asleep.
        hopeful = [backend for backend in sleeping if not backend.failed_to_wake]
        for backend in hopeful[:1] or sleeping:
            if backend.last_used <= backend.since and not any(each.unvetted for each in expected):
                backend.last_used = time.time()
                self.roster.refresh()
