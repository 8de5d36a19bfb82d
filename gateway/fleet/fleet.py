"""Joins the fleet's parts: keeps its backends in step with the config, and finds a request a replica."""

import asyncio
import time
from contextlib import suppress
from functools import partial

from gateway.background import Background
from gateway.config import Config
from gateway.failure import Cause, Refusal
from gateway.fleet import affinity
from gateway.fleet.backend import Backend
from gateway.fleet.blame import Blame
from gateway.fleet.catalog import Catalog
from gateway.fleet.choice import Work
from gateway.fleet.discovery import Discovery, Wanted
from gateway.fleet.dispatch import Dispatcher, Lease, Ticket
from gateway.fleet.examiner import Examiner
from gateway.fleet.monitor import Monitor
from gateway.fleet.need import Need, Offer
from gateway.fleet.probe import Probe
from gateway.fleet.roster import Roster
from gateway.state import State
from gateway.telemetry import Telemetry
from gateway.upstream import Client

FIRST_PROBE_SECONDS = 1
"""How long a start or a reload waits for new backends, so that those which are up serve the very next request."""
CHARS_PER_TOKEN = 4
TYPICAL_ANSWER_TOKENS = 256


class Fleet:
    def __init__(self, config: Config, client: Client, state: State, telemetry: Telemetry) -> None:
        self.roster = Roster(config, state, telemetry, self._changed)
        self.dispatcher = Dispatcher(state)
        self.discovery = Discovery()
        self.monitors: dict[Backend, Monitor] = {}
        self.blame = Blame(self.roster, self.monitors)
        self._client = client
        self._state = state
        self._telemetry = telemetry
        self._tasks = Background()
        self._applying = asyncio.Lock()
        state.on_free_slot = self.dispatcher.stir

    @property
    def catalog(self) -> Catalog:
        return self.roster.catalog

    async def start(self) -> None:
        self._tasks.spawn(self.dispatcher.serve_line())
        await self.apply(self.roster.config)
        self._tasks.spawn(self._follow_dns())

    async def close(self) -> None:
        await self._tasks.close()
        await asyncio.gather(*(monitor.close() for monitor in self.monitors.values()))

    async def apply(self, config: Config) -> None:
        """Make the fleet match a config. Attempts on a backend that is removed run to their end."""
        async with self._applying:
            with suppress(TimeoutError):
                async with asyncio.timeout(FIRST_PROBE_SECONDS):
                    await self.discovery.look_up(config)
            hastened = config.health.interval < self.roster.config.health.interval
            await self._match(config)
            for monitor in self.monitors.values() if hastened else ():
                monitor.alarm.set()

    async def lease(self, need: Need) -> Lease:
        """May wait in the queue. Raises a Refusal if no replica can take the request."""
        call, model = need.call, need.models[0]
        if need.marks is None and len(self.catalog.models.get(model, ())) > 1:
            need.marks = affinity.marks_of(model, call.turns)
            if any(mark.telling for mark in need.marks):
                need.match = affinity.deepest(need.marks, await self._state.recall([mark.row for mark in need.marks]))
        ticket = Ticket(
            partial(self._offer, need), self._work(need), need.config.queue, model, need.key, bool(need.tried)
        )
        lease = await self.dispatcher.lease(ticket)
        self._telemetry.metrics.queue_wait.observe(model, seconds=lease.waited)
        if need.marks:
            self._state.remember(affinity.rows_after(need.marks, need.match, lease.replica.backend.name, time.time()))
        return lease

    def _work(self, need: Need) -> Work:
        call, match = need.call, need.match
        prompt_tokens = sum(map(len, call.turns)) // CHARS_PER_TOKEN
        answer_tokens = max(min(call.token_limit or TYPICAL_ANSWER_TOKENS, TYPICAL_ANSWER_TOKENS), 1)
        if (
            match
            and match.is_own
            and (home := self.roster.backends.get(match.backend))
            and match.seen > home.cache_lost
        ):
            return Work(prompt_tokens, answer_tokens, home.load, match.mark.offset // CHARS_PER_TOKEN)
        return Work(prompt_tokens, answer_tokens)

    def _offer(self, need: Need) -> Offer:
        if offer := need.offer(self.catalog):
            return offer
        model = need.models[0]
        states = {
            "quarantined" if replica.standing.quarantined else replica.backend.state.value
            for replica in self.catalog.models.get(model, ())
        }
        why = f"its replicas are {' or '.join(sorted(states))}" if states else "no backend has listed it"
        raise Refusal(Cause.NO_BACKEND, f"No replica of {model} is available: {why}.")

    def _changed(self) -> None:
        self.dispatcher.stir()
        for monitor in self.monitors.values():
            monitor.examiner.alarm.set()

    async def _follow_dns(self) -> None:
        while True:
            await asyncio.sleep(self.roster.config.health.interval)
            await self.discovery.look_up(self.roster.config)
            async with self._applying:
                if self.discovery.wanted(self.roster.config).keys() != self.roster.backends.keys():
                    await self._match(self.roster.config)

    async def _match(self, config: Config) -> None:
        backends = {name: self._backend(name, wanted) for name, wanted in self.discovery.wanted(config).items()}
        with suppress(TimeoutError):
            async with asyncio.timeout(FIRST_PROBE_SECONDS):
                for backend in backends.values():
                    await self.monitors[backend].probed.wait()
        self.roster.replace(config, backends)
        gone = [self.monitors.pop(backend) for backend in list(self.monitors) if not self.roster.holds(backend)]
        await asyncio.gather(*(monitor.close() for monitor in gone))

    def _backend(self, name: str, wanted: Wanted) -> Backend:
        if (known := self.roster.backends.get(name)) and known.is_reached_by(wanted.config):
            known.reconfigure(wanted.config)
            return known
        backend = Backend(name, *wanted)
        examiner = Examiner(backend, self.roster, self.dispatcher, self._client, self._state, self._telemetry)
        self.monitors[backend] = Monitor(backend, self.roster, Probe(self._client, backend), examiner)
        return backend
