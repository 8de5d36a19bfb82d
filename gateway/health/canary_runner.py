"""Runs one backend's canaries, one at a time, and acts on what they show."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from gateway.background import wait_and_clear
from gateway.balance.dispatch import Dispatcher, Waiter
from gateway.balance.pick import Work
from gateway.balance.routing import Offer
from gateway.failure import Cause, Refusal
from gateway.fleet.backend import Backend, BackendState, Replica
from gateway.fleet.roster import Roster
from gateway.fleet.standing import Result
from gateway.health import copy_test
from gateway.health.canary import TOKENS, Canary, CanarySender, examine
from gateway.state import State
from gateway.telemetry import Grounds, Telemetry
from gateway.upstream import Client

TURN_SECONDS = 0.25
"""How often to ask for the turn while another gateway has it."""
CANARY_LANE = ""
"""In place of a model's name, so that a waiting canary is not counted as a client."""
COPIED_SECONDS = 24 * 3600
"""How long a passed copy test binds the model's other replicas. The name may be given to another model."""


class CanaryRunner:
    def __init__(
        self,
        backend: Backend,
        roster: Roster,
        dispatcher: Dispatcher,
        client: Client,
        state: State,
        telemetry: Telemetry,
    ) -> None:
        self.due = asyncio.Event()
        """Set when a canary may have become due."""
        self._backend = backend
        self._roster = roster
        self._dispatcher = dispatcher
        self._client = client
        self._state = state
        self._telemetry = telemetry

    def next_canary(self, replica: Replica) -> float | None:
        config = self._roster.config
        if self._backend.state is not BackendState.HEALTHY or not self._roster.holds(self._backend):
            return None
        # Quarantine changes what clients get, which an operator who is only observing has not asked for.
        enforcing = config.settings(self._roster.catalog.public_name(replica)).guard.mode == "enforce"
        return replica.canary_due(config.health.canary_interval if enforcing else 0)

    async def run_next(self) -> None:
        timed = [
            (due, name)
            for name, replica in self._backend.replicas.items()
            if (due := self.next_canary(replica)) is not None
        ]
        due, name = min(timed, default=(None, ""))
        if due is None or due > time.time():
            await wait_and_clear(self.due, due and due - time.time())
        else:
            await self.examine(self._backend.replicas[name], on_demand=False)

    async def examine(self, replica: Replica, *, on_demand: bool) -> tuple[Result, str]:
        while not (turn := await self._state.take(f"canary:{self._backend.name}", 1)):  # noqa: ASYNC110
            await asyncio.sleep(TURN_SECONDS)
        try:
            await self._state.sync()
            if on_demand or await self._still_due(replica):
                return await self._examine(replica)
            return Result.INCONCLUSIVE, "was examined by another gateway"
        finally:
            await self._state.release(turn)

    async def _still_due(self, replica: Replica) -> bool:
        """Another gateway may have just done this."""
        due = self.next_canary(replica)
        if due is None or due > time.time():
            return False
        if replica.suspected or replica.standing.quarantined:
            return True
        replica.last_checked = time.time()
        return await self._state.mark(f"routine:{replica.key}", "", 0.9 * self._roster.config.health.canary_interval)

    async def _examine(self, replica: Replica) -> tuple[Result, str]:
        standing, cause = replica.standing, None
        verdict, reason = Result.INCONCLUSIVE, "could not be given a canary"
        if replica.takes_canaries:
            with suppress(Refusal):
                verdict, last = await examine(standing, partial(self._canary, replica))
                reason, cause = last.summary, last.attempt
                if last.refused:
                    replica.generates = replica.generates or False
            replica.suspected = False
        now = replica.last_checked = time.time()
        if verdict is Result.FAILED:
            reason = f"{'a canary' if standing.quarantined else 'two canaries'} failed: it {reason}"
        elif verdict is Result.PASSED:
            replica.activity.last_passed = now
            reason = "two canaries were sound" if standing.quarantined else "a canary was sound"
        judged = standing.judged(verdict, reason, now, self._roster.config.health.cooldown)
        if standing.quarantined and not replica.takes_canaries:
            judged = standing.readmitted("it takes no canaries, so it is on trial", now)
        if replica.standing == standing:  # or else strikes have put it out meanwhile
            evidence = (Grounds.CANARY, cause) if judged.quarantined else (None, None)
            self._roster.set_standing(replica, judged, *evidence)
            await self._state.sync()
        return verdict, reason

    async def _canary(self, replica: Replica, decisive: bool) -> Canary:
        backend, config, model = self._backend, self._roster.config, self._roster.catalog.public_name(replica)

        def offer() -> Offer:
            if backend.reach is not BackendState.HEALTHY:
                raise Refusal(Cause.NO_BACKEND, backend.reason)
            return Offer(model, [replica])

        lease = await self._dispatcher.lease(Waiter(offer, Work(0, TOKENS), config.queue, CANARY_LANE, urgent=True))
        settings = config.settings(model)
        timeouts = settings.timeouts
        patience = timeouts.first_token if lease.others else min(timeouts.stall, timeouts.first_token)
        sender = CanarySender(self._client, replica.target, replica.place(model), settings, patience)
        backend.canaries_running += 1
        try:
            canary = await self._copy_test(replica, model, sender, decisive) if config.health.copy_test else None
            # A replica may copy well and still fail in its template or its parsers.
            if canary is None or canary.result is Result.PASSED:
                canary = await sender.chat()
        finally:
            backend.canaries_running -= 1
            await self._dispatcher.release(lease)
        self._telemetry.metrics.canaries.add(backend.name, canary.result)
        if canary.result is Result.FAILED:
            self._telemetry.canary_failed(canary.attempt)
        elif canary.result is Result.PASSED and (pace := canary.attempt.token_seconds):
            # This is how a replica that was once slow, and so gets no traffic, is found to be fast again.
            backend.load.measure_pace(pace, lease.others)
        return canary

    async def _copy_test(self, replica: Replica, model: str, sender: CanarySender, decisive: bool) -> Canary | None:
        """None if it says nothing of this replica. A miss may be chance, unless the words were copied before."""
        server, key = self._backend.server, f"copied:{model}"
        if server.lacks(ability := f"the copy test for {replica.card.name}"):
            return None
        proven: Sequence[str] | None = replica.copied
        if server.engine.completes_raw_text:
            proven = proven or self._state.get(key)
        words = proven if proven and decisive else copy_test.random_words()
        canary = await sender.copy(words)
        if canary.result is Result.PASSED:
            replica.copied, replica.generates = words, True
            if self._state.get(key) is None:
                self._state.put(key, list(words), COPIED_SECONDS)
        elif canary.refused:
            server.note_lack(ability)
        return canary if (proven or replica.copied) and not canary.refused else None
