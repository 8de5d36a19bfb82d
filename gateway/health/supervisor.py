"""Keeps the roster in step with the config and with DNS, and gives each backend a monitor."""

import asyncio
import time
from contextlib import suppress
from statistics import median_low

from gateway.background import Background
from gateway.balance.dispatch import Dispatcher
from gateway.config import Config
from gateway.fleet.backend import Backend
from gateway.fleet.discovery import Discovery, Wanted
from gateway.fleet.replica import Replica
from gateway.fleet.roster import Roster
from gateway.health.canary_runner import CanaryRunner
from gateway.health.examination import Examination
from gateway.health.mender import Mender
from gateway.health.monitor import Monitor
from gateway.health.probe import Probe
from gateway.state import State
from gateway.telemetry import Telemetry
from gateway.upstream import Client

FIRST_PROBE_SECONDS = 1
"""How long a start or a reload waits for new backends, so that those which are up serve the very next request.

A reload that also removes one waits for up to `timeouts.connect`, or a slow first answer would be an outage.
"""


class Supervisor:
    def __init__(
        self, roster: Roster, dispatcher: Dispatcher, client: Client, state: State, telemetry: Telemetry
    ) -> None:
        self.roster = roster
        self.dispatcher = dispatcher
        self.discovery = Discovery()
        self.monitors: dict[Backend, Monitor] = {}
        self._client = client
        self._state = state
        self._telemetry = telemetry
        self.tasks = Background()
        self._applying = asyncio.Lock()
        roster.listeners.append(self._changed)

    async def start(self) -> None:
        self.tasks.keep_running("the queue", self.dispatcher.serve_queue)
        await self.apply(self.roster.config)
        self.tasks.keep_running("the DNS look-up", self._follow_dns)

    async def close(self) -> None:
        await self.tasks.close()

    async def apply(self, config: Config) -> None:
        """Make the fleet match a config. Attempts on a backend that is removed run to their end."""
        async with self._applying:
            with suppress(TimeoutError):
                async with asyncio.timeout(FIRST_PROBE_SECONDS):
                    await self.discovery.look_up(config)
            hastened = config.health.interval < self.roster.config.health.interval
            await self._match(config)
            for monitor in self.monitors.values() if hastened else ():
                monitor.probe_due.set()

    def _changed(self) -> None:
        for monitor in self.monitors.values():
            monitor.review()

    async def _follow_dns(self) -> None:
        await self.discovery.look_up(self.roster.config)
        async with self._applying:
            if self.discovery.wanted(self.roster.config).keys() != self.roster.backends.keys():
                await self._match(self.roster.config)
        await asyncio.sleep(self.roster.config.health.interval)

    async def _match(self, config: Config) -> None:
        """New backends are probed first. Then all changes at once, so that no request sees half a config."""
        wanted = self.discovery.wanted(config)
        backends = {name: self._backend(name, each) for name, each in wanted.items()}
        new = [self._monitor(backend) for backend in backends.values() if backend not in self.monitors]
        replacing = any(backends.get(name) is not old for name, old in self.roster.backends.items())
        with suppress(TimeoutError):
            async with asyncio.timeout(max(config.timeouts.connect if replacing else 0, FIRST_PROBE_SECONDS)):
                for monitor in new:
                    await monitor.probed.wait()
        usual_weight = median_low([backend.weight for backend in config.backends.values()])
        for name, backend in backends.items():
            backend.reconfigure(wanted[name].config, usual_weight)
        self.roster.replace(config, backends)
        for backend in [backend for backend in self.monitors if not self.roster.holds(backend)]:
            self.monitors.pop(backend).stop()

    def _backend(self, name: str, wanted: Wanted) -> Backend:
        known = self.roster.backends.get(name)
        if known and known.is_reached_by(wanted.config):
            return known
        backend = Backend(name, *wanted)
        if known:  # the index goes by name, and this may be another machine
            backend.cache_lost = time.time()
        return backend

    def _monitor(self, backend: Backend) -> Monitor:
        roster, state = self.roster, self._state
        canaries = CanaryRunner(backend, roster, state, self._examination)
        mender = Mender(backend, roster, self._client, state, self._telemetry)
        probe = Probe(self._client, backend)
        self.monitors[backend] = Monitor(backend, roster, self.dispatcher, state, probe, canaries, mender, self.tasks)
        return self.monitors[backend]

    def _examination(self, replica: Replica, routine: bool) -> Examination:
        return Examination(replica, self.roster, self.dispatcher, self._client, self._state, self._telemetry, routine)
