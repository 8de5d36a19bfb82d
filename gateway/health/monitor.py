"""The tasks that keep watch on one backend, so that a hung one delays no other."""

import asyncio
import math
import time
from collections.abc import Callable, Hashable
from functools import partial

from gateway.background import Background, wait_and_clear
from gateway.balance.dispatch import Dispatcher
from gateway.engines import Gauges
from gateway.failure import Cause, Failure
from gateway.fleet.backend import Backend, BackendState
from gateway.fleet.roster import Roster
from gateway.fleet.silence import Signs
from gateway.health import peers
from gateway.health.canary_runner import CanaryRunner
from gateway.health.mender import Mender
from gateway.health.probe import Probe, Probed
from gateway.state import State

REPROBE_SECONDS = 1
"""The longest wait for the next probe while a backend's state is in doubt, or requests may be waiting for it."""


class Monitor:
    def __init__(
        self,
        backend: Backend,
        roster: Roster,
        dispatcher: Dispatcher,
        state: State,
        probe: Probe,
        canaries: CanaryRunner,
        mender: Mender,
        tasks: Background,
    ) -> None:
        self.backend = backend
        self.canaries = canaries
        self.mender = mender
        self.probed = asyncio.Event()
        self.probe_due = asyncio.Event()
        """Set to probe now."""
        self._roster = roster
        self._dispatcher = dispatcher
        self._state = state
        self._probe = probe
        self._after_probe: dict[Hashable, Callable[[], None]] = {}
        self._unexplained_silence = False
        self._tasks = [
            tasks.keep_running(f"the probe of {backend.name}", self._watch),
            tasks.keep_running(f"the canary of {backend.name}", canaries.run_next),
            tasks.keep_running(f"the cure of {backend.name}", partial(mender.run_next, self.probe_now)),
        ]

    def stop(self) -> None:
        for task in self._tasks:
            task.cancel()

    def review(self) -> None:
        """Something has changed that may make a canary or a cure due."""
        if self.backend.cure:
            self.canaries.interrupt()
        self.canaries.due.set()
        self.mender.review()

    def after_next_probe(self, key: Hashable, action: Callable[[], None]) -> None:
        """Probe now, and then act. A later action takes the place of one with the same key."""
        self._after_probe[key] = action
        self.probe_due.set()

    async def probe_now(self) -> None:
        backend, began = self.backend, time.monotonic()
        asked_at = time.time()
        actions, self._after_probe = self._after_probe, {}
        found = await self._probe.run(self._roster.config.timeouts.connect)
        timed_out = isinstance(found, Failure) and found.cause is Cause.STALL
        # Its stuck requests excuse a hung engine for as long as `first_token`, and more must not join them.
        backend.load.silent = timed_out and backend.server.last_output < began
        if isinstance(found, Probed):
            self._answered(found)
        else:
            self._missed(found)
        self._listen(found.gauges if isinstance(found, Probed) else Gauges())
        backend.last_probed = max(backend.last_probed, asked_at)
        self.probed.set()
        for action in actions.values():
            action()
        backend.reached_by_peers = backend.reach is BackendState.DOWN and await self._peers_reached(before=asked_at)
        self.review()
        self._dispatcher.wake()

    async def _peers_reached(self, before: float) -> bool:
        """Whether the fault is in this gateway's own path to it, so that a client would do better to ask another."""
        config = self._roster.config
        # A peer's probe that began before the engine went may end well after.
        lately = max(self.backend.since + config.timeouts.connect, before - 3 * config.health.interval)
        return lately < (await peers.seen(self._state, self.backend)).reached < before

    async def _watch(self) -> None:
        backend = self.backend
        await self.probe_now()
        interval = self._roster.config.health.interval
        in_doubt = backend.failures and (backend.reach is not BackendState.DOWN or self._dispatcher.queue)
        await wait_and_clear(self.probe_due, min(interval, REPROBE_SECONDS) if in_doubt else interval)

    def _answered(self, probed: Probed) -> None:
        backend = self.backend
        backend.version = probed.version
        if backend.list_models(probed.cards, probed.engine, probed.generates) and self._roster.holds(backend):
            self._roster.models_changed()
        backend.load.read_gauges(probed.gauges)
        backend.weights_discarded = probed.gauges.weights_discarded
        backend.flushes = backend.flushes if probed.flushes is None else probed.flushes
        if backend.load.outside and self._state.mode == "local":  # with Redis, it may be another gateway's canary
            backend.last_used = backend.last_used if probed.asleep else time.time()
        # A restart can be over before the backend counts as down.
        restarted = backend.reach is BackendState.HEALTHY and backend.last_gone > backend.last_reached
        self._roster.reach_changed(backend, backend.probe_passed(probed.asleep, time.time()))
        if restarted:
            self._roster.vet(backend)
            self._roster.refresh()

    def _listen(self, gauges: Gauges) -> None:
        backend, roster, now = self.backend, self._roster, time.monotonic()
        silence, server = backend.silence, backend.server
        before = silence.since, silence.stuck
        if backend.reach is BackendState.HEALTHY:
            served = map(roster.catalog.public_name, backend.replicas.values())
            stall = max([roster.config.settings(model).timeouts.stall for model in served] or [math.inf])
            signs = Signs(server.awaited_since, server.last_output, gauges.progress, backend.load.silent)
            silence.listen(signs, stall, now)
        else:
            silence.clear(now)
        self._examine_silence()
        if before != (silence.since, silence.stuck):
            roster.refresh()

    def _examine_silence(self) -> None:
        """Once its clients have gone, no long prompt can explain it, so canaries settle the matter."""
        backend, was_unexplained = self.backend, self._unexplained_silence
        self._unexplained_silence = backend.silence.since is not None and not backend.clients
        if not self._unexplained_silence:
            return
        # Canaries that began beside those clients were given `first_token`. Others are left to reach their verdict.
        if not was_unexplained and (self.canaries.began or 0) <= backend.last_used:
            self.canaries.interrupt()
            self._roster.vet(backend)
            self._roster.refresh()
        if self.canaries.began is None and not any(replica.in_doubt for replica in backend.replicas.values()):
            backend.silence.clear(time.monotonic())  # Nothing more can be learnt without a client.

    def _missed(self, failure: Failure) -> None:
        backend = self.backend
        backend.load.read_gauges(Gauges())
        backend.probe_failure = failure.message
        if failure.cause is Cause.OVERLOADED or (failure.cause is Cause.STALL and backend.excused_if_slow):
            return
        if failure.cause is Cause.UNREACHABLE:
            backend.last_gone = time.time()
        self._roster.reach_changed(backend, backend.unreachable(failure.message, time.time()))
