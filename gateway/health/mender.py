"""Carries out one backend's cures, one at a time and on one gateway only."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import orjson

from gateway.background import wait_and_clear
from gateway.engines import Order
from gateway.failure import Refusal
from gateway.fleet.backend import Backend
from gateway.fleet.roster import Roster
from gateway.fleet.treatment import Cure
from gateway.health import cures, peers
from gateway.health.command import run_command
from gateway.health.cures import Case, Step
from gateway.json import dig
from gateway.state import State
from gateway.telemetry import Change, Telemetry
from gateway.upstream import Client
from gateway.upstream.client import MAX_ERROR_BYTES, NETWORK_ERRORS, connection_failure

COMMAND_SECONDS = 300
"""The time limit of a restart command, and of each order to sleep or wake."""
FLUSH_SECONDS = 15
LEASE_SECONDS = 15
"""How long a cure keeps its backend out after the gateway that ran it was last heard of."""
POLL_SECONDS = 0.1


class Mender:
    def __init__(self, backend: Backend, roster: Roster, client: Client, state: State, telemetry: Telemetry) -> None:
        self._backend = backend
        self._roster = roster
        self._client = client
        self._state = state
        self._telemetry = telemetry
        self._due = asyncio.Event()
        self._restart_ordered = False

    def review(self) -> Step | None:
        """Call it after any change, so that waiting requests know at once whether a cure may come."""
        backend, case = self._backend, self._case()
        backend.curable = cures.could_follow(case)
        step = cures.next_step(case) if self._roster.holds(backend) else None
        backend.cure_is_due = step is not None and step.at <= case.now and step.cure in (Cure.FLUSH, Cure.RESTART)
        if step or backend.cure:
            self._due.set()
        return step

    def order_restart(self) -> None:
        """An operator has judged the backend, so no limit or state stands in the way."""
        if self._backend.cure is not Cure.RESTART:
            self._restart_ordered = True
            self._due.set()

    async def run_next(self, probe: Callable[[], Awaitable[None]]) -> None:
        backend, step, now = self._backend, self.review(), time.time()
        self._due.clear()
        if backend.cure and backend.treatment.doing(now):
            await wait_and_clear(self._due, backend.treatment.ends - now)
        elif backend.cure:  # the gateway that began it has died
            self._roster.set_treatment(backend, backend.treatment)
        elif not self._restart_ordered and (step is None or step.at > now):
            await wait_and_clear(self._due, step and step.at - now)
        elif turn := await self._state.take(f"cure:{backend.name}", 1):
            try:
                await self._take_step(probe)
            finally:
                await self._state.release(turn)
        else:
            await asyncio.sleep(POLL_SECONDS)

    def _case(self) -> Case:
        backend, health = self._backend, self._roster.config.health
        config, server, convicted = backend.config, backend.server, backend.convicted
        wanted = backend.may_be_woken and (backend.last_used > backend.since or backend.clients > 0)
        last_active = max(backend.last_used, backend.since, backend.treatment.ends)
        return Case(
            time.time(),
            backend.treatment,
            health.max_restarts,
            health.cooldown,
            up=backend.is_up,
            asleep_since=backend.since if wanted else None,
            quarantined_since=min((standing.since for standing in convicted), default=None),
            last_failed=max((standing.recent[-1] for standing in convicted), default=None),
            awaits_canaries=any(replica.unvetted for replica in backend.replicas.values()),
            salted_conversations=len(backend.salted),
            idle_since=None if backend.clients or backend.load.outside else last_active,
            can_flush=backend.flushes and not server.lacks(Cure.FLUSH),
            # Without Redis, gateways could neither take turns nor count each other's restarts.
            can_restart=bool(config.restart and health.max_restarts) and self._state.mode != "degraded",
            sleep_after=config.sleep_after if server.engine.sleep and not server.lacks(Cure.SLEEP) else None,
        )

    async def _take_step(self, probe: Callable[[], Awaitable[None]]) -> None:
        """Decide again on fresh facts, since the engine may have gone, or another gateway have acted."""
        backend = self._backend
        ordered = self._restart_ordered
        if not ordered:
            await probe()
            backend.last_used = max(backend.last_used, (await peers.seen(self._state, backend)).used)
        await self._state.sync()
        step = Step(Cure.RESTART, 0) if ordered else self.review()
        if step is None or step.at > time.time() or backend.cure:
            return
        if step.cure is Cure.GIVE_UP:
            self._give_up()
            return
        self._restart_ordered = self._restart_ordered and not ordered
        self._roster.set_treatment(backend, backend.treatment.begun(step.cure, time.time(), LEASE_SECONDS))
        renewing = asyncio.create_task(self._renew_lease())
        try:
            await self._apply(step.cure, ordered)
            await probe()
        finally:
            renewing.cancel()
            self._roster.set_treatment(backend, replace(backend.treatment, ends=time.time()))
        await self._state.sync()

    async def _renew_lease(self) -> None:
        while True:
            await asyncio.sleep(LEASE_SECONDS / 3)
            self._roster.set_treatment(
                self._backend, replace(self._backend.treatment, ends=time.time() + LEASE_SECONDS)
            )

    async def _apply(self, cure: Cure, ordered: bool) -> None:
        backend, engine = self._backend, self._backend.server.engine
        if cure is Cure.RESTART:
            await self._let_requests_end()
            if ordered or (backend.is_up and backend.convicted and self._case().can_restart):
                await self._restart(ordered)
        elif cure is Cure.FLUSH:
            why = "its canaries failed" if backend.convicted else "new salts had helped several conversations"
            backend.salted.clear()
            if await self._order(cure, engine.flush, FLUSH_SECONDS):
                self._telemetry.changed(Change.FLUSHED, backend.place, f"had its prefix cache flushed, since {why}")
        elif cure is Cure.WAKE:
            await self._order(cure, engine.reload if backend.weights_discarded else engine.wake, COMMAND_SECONDS)
        else:
            await self._let_requests_end()
            await self._order(cure, engine.sleep, COMMAND_SECONDS)

    async def _let_requests_end(self) -> None:
        backend = self._backend
        await self._state.sync()
        with suppress(TimeoutError):
            async with asyncio.timeout(self._roster.config.timeouts.stall):
                while backend.clients or (await peers.seen(self._state, backend)).clients:  # noqa: ASYNC110
                    await asyncio.sleep(POLL_SECONDS)

    async def _restart(self, ordered: bool) -> None:
        backend = self._backend
        if (command := backend.config.restart) is None:  # a reload has removed it
            return
        if not ordered:
            self._roster.set_treatment(backend, backend.treatment.with_restart(time.time()))
            await self._state.sync()
        environment = {"LLM_GATEWAY_BACKEND": backend.name, "LLM_GATEWAY_BACKEND_URL": backend.server.root}
        status, summary, output = await run_command(command, environment, COMMAND_SECONDS)
        message = f"{'an operator asked' if ordered else 'its canaries failed'}, and its restart command {summary}"
        self._telemetry.changed(Change.RESTARTED, backend.place, message, exit_status=status, output=output)

    def _give_up(self) -> None:
        backend = self._backend
        now = max(time.time(), *(standing.since for standing in backend.convicted))  # Another's clock may be ahead.
        self._roster.set_treatment(backend, replace(backend.treatment, gave_up=now))
        self._telemetry.changed(Change.GAVE_UP, backend.place, backend.gave_up or "")

    async def _order(self, cure: Cure, orders: Sequence[Order], seconds: float) -> bool:
        """False if the engine did not do as it was told. Flush and sleep are then not tried for a while."""
        for order in orders:
            if trouble := await self._send(order, seconds):
                self._backend.server.note_lack(cure)
                message = f"was told to {cure}, but {trouble}"
                self._telemetry.changed(Change.CURE_FAILED, self._backend.place, message)
                return False
        return True

    async def _send(self, order: Order, seconds: float) -> str | None:
        server, connect = self._backend.server, self._roster.config.timeouts.connect
        fetch = partial(self._client.fetch, connect=connect, limit=MAX_ERROR_BYTES)
        deadline, sent = asyncio.timeout(seconds), order.body
        try:
            async with deadline:
                if order.echoes and (path := server.engine.model_info_path):
                    _, about = await fetch(server, path)
                    sent = orjson.dumps({order.echoes: dig(_parsed(about), order.echoes)})
                status, body = await fetch(server.as_admin(), order.path, sent)
        except Refusal as refusal:
            return refusal.failure.message
        except NETWORK_ERRORS as error:
            return f"did not within {seconds:g} seconds" if deadline.expired() else connection_failure(error).message
        if status != 200:
            return f"answered {order.path} with status {status}"
        return "said that it could not" if dig(_parsed(body), "success") is False else None


def _parsed(body: bytes) -> object:
    with suppress(orjson.JSONDecodeError):
        return orjson.loads(body)
    return None
