"""Which canaries a replica gets, and what they show together."""

import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import NamedTuple

from gateway.balance.dispatch import Dispatcher, Waiter
from gateway.balance.pick import Work
from gateway.balance.routing import Offer
from gateway.failure import Cause, Refusal
from gateway.fleet.backend import BackendState
from gateway.fleet.replica import Replica
from gateway.fleet.roster import Roster
from gateway.fleet.standing import CanaryKind, Result, Standing
from gateway.health import copy_test, deep
from gateway.health.canary import ROUTINE_TOKENS, TOKENS, Canary, CanarySender, examine
from gateway.state import State
from gateway.telemetry import Telemetry
from gateway.upstream import Client

CANARY_LANE = ""
"""In place of a model's name, so that a waiting canary is not counted as a client."""
PROVEN_SECONDS = 24 * 3600
"""How long a passed copy test or tool canary binds the model's replicas. The name may be given to another model."""


class Finding(NamedTuple):
    result: Result
    last: Canary
    unproven: Canary | None = None
    """A copy test that it missed, but that no replica of the model has passed either."""

    @property
    def only_waited(self) -> bool:
        """Its last canary got no turn, as at the moment when an engine hangs."""
        return self.result is Result.INCONCLUSIVE and self.last.cause is Cause.STALL


class Examination:
    """One replica's canaries, until they settle the matter. Raises a Refusal if the backend goes away."""

    def __init__(
        self,
        replica: Replica,
        roster: Roster,
        dispatcher: Dispatcher,
        client: Client,
        state: State,
        telemetry: Telemetry,
        routine: bool,
    ) -> None:
        self._replica = replica
        self._backend = replica.backend
        self._model = roster.catalog.public_name(replica)
        self._config = roster.config
        self._dispatcher = dispatcher
        self._client = client
        self._state = state
        self._telemetry = telemetry
        self._tokens = ROUTINE_TOKENS if routine else TOKENS
        self._unproven: Canary | None = None

    async def run(self) -> Finding:
        replica, standing = self._replica, self._replica.standing
        result, last = await examine(standing, self._round)
        depth = standing.depth or replica.depth_wanted
        if depth and result is not Result.FAILED:
            # Each costs a long prefill, so one pass is enough even in quarantine.
            deep_result, deepest = await examine(Standing(), lambda _: self._deep(depth))
            if deep_result is not Result.FAILED and not standing.depth:
                replica.no_deep_until = time.time() + deep.REST_SECONDS
            elif deep_result is not Result.PASSED:
                result, last = deep_result, deepest
        if depth:
            replica.depth_wanted = 0
        return Finding(result, last, self._unproven)

    async def _round(self, decisive: bool) -> Canary:
        replica = self._replica
        async with self._slot() as (sender, others):
            if replica.generates is not False:
                canary = await self._written(sender, decisive)
                if canary.refused:
                    replica.generates = replica.generates or False
            if replica.generates is False:
                canary = await self._embedded(sender)
            canary = self._recorded(canary)
        if canary.result is Result.PASSED and (pace := canary.attempt.token_seconds):
            # This is how a replica that was once slow, and so gets no traffic, is found to be fast again.
            self._backend.load.measure_pace(pace, others)
        return canary

    async def _deep(self, depth: int) -> Canary:
        async with self._slot() as (sender, _):
            return self._recorded(await sender.deep(depth))

    async def _written(self, sender: CanarySender, decisive: bool) -> Canary:
        copied = await self._copy_test(sender, decisive) if self._config.health.copy_test else None
        if copied and copied.result is not Result.PASSED:
            return copied
        # A replica may copy well and still fail in its template or its parsers.
        chat = await sender.chat()
        return (chat.result is Result.PASSED and await self._missed_call(sender)) or chat

    async def _copy_test(self, sender: CanarySender, decisive: bool) -> Canary | None:
        """None if it says nothing of this replica. A miss may be chance, unless the words were copied before."""
        replica, server, key = self._replica, self._backend.server, f"copied:{self._model}"
        if server.lacks(ability := f"the copy test for {replica.card.name}"):
            return None
        proven: Sequence[str] | None = replica.copied
        if server.engine.completes_raw_text:
            proven = proven or self._state.get(key)
        words = proven if proven and decisive else copy_test.random_words()
        canary = await sender.copy(words)
        if canary.refused:
            server.note_lack(ability)
            return None
        if canary.result is Result.PASSED:
            replica.copied, replica.generates, self._unproven = words, True, None
            self._prove(key, list(words))
        elif not (proven or replica.standing.never_serves):
            self._unproven = canary if server.engine.completes_raw_text else None
            return None
        return canary

    async def _missed_call(self, sender: CanarySender) -> Canary | None:
        """The tool canary, if it counts against the replica. Until one passes it is only tried now and then."""
        replica, server, key = self._replica, self._backend.server, f"called:{self._model}"
        refused, missed = f"tools for {replica.card.name}", f"the tool canary for {replica.card.name}"
        proven = self._state.get(key)
        if server.lacks(refused) or (server.lacks(missed) and not proven):
            return None
        canary = await sender.tool()
        if canary.result is Result.PASSED:
            self._prove(key, True)
        elif canary.refused or not proven:
            server.note_lack(refused if canary.refused else missed)
        elif canary.result is Result.FAILED or CanaryKind.TOOL in replica.standing.failed:
            return canary
        return None

    async def _embedded(self, sender: CanarySender) -> Canary:
        replica, canary = self._replica, await sender.embedding()
        if canary.result is Result.PASSED:
            replica.embeds = True
        # A model that ranks or transcribes may turn an embedding down with a 500.
        elif not replica.embeds and (canary.refused or canary.cause is Cause.SERVER_ERROR):
            replica.embeds = False
            return replace(canary, result=Result.INCONCLUSIVE)
        return canary

    def _prove(self, key: str, value: object) -> None:
        if self._state.get(key) is None:
            self._state.put(key, value, PROVEN_SECONDS)

    def _recorded(self, canary: Canary) -> Canary:
        first_token = self._config.settings(self._model).timeouts.first_token
        if canary.cause is Cause.STALL and self._backend.may_be_reading and canary.attempt.seconds < first_token:
            canary = replace(canary, result=Result.INCONCLUSIVE)
        self._telemetry.metrics.canaries.add(self._backend.name, canary.result)
        if canary.result is Result.FAILED:
            self._telemetry.canary_failed(canary.attempt)
        return canary

    @asynccontextmanager
    async def _slot(self) -> AsyncIterator[tuple[CanarySender, float]]:
        """Also gives how many other requests the backend had."""
        replica, backend, model = self._replica, self._backend, self._model

        def offer() -> Offer:
            if backend.reach is not BackendState.HEALTHY or backend.cure:
                raise Refusal(Cause.NO_BACKEND, backend.reason)
            return Offer(model, [replica])

        waiter = Waiter(offer, Work(0, self._tokens), self._config.queue, CANARY_LANE, urgent=True)
        lease = await self._dispatcher.lease(waiter)
        backend.canaries_running += 1
        try:
            settings = self._config.settings(model)
            timeouts = settings.timeouts
            patience = timeouts.first_token if backend.may_be_reading else min(timeouts.stall, timeouts.first_token)
            place = replica.place(model)
            yield CanarySender(self._client, replica.target, place, settings, patience, self._tokens), lease.others
        finally:
            backend.canaries_running -= 1
            await self._dispatcher.release(lease)
