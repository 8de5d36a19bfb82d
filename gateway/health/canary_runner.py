"""Says when one backend's canaries are due, runs them one at a time, and acts on what they show."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from gateway.background import wait_and_clear
from gateway.failure import Refusal
from gateway.fleet.backend import Backend
from gateway.fleet.replica import Replica
from gateway.fleet.roster import Roster
from gateway.fleet.standing import CanaryKind, Result, Standing
from gateway.health.examination import Examination, Finding
from gateway.state import State
from gateway.telemetry import Grounds

TURN_SECONDS = 0.25
"""How often to ask for the turn while another gateway has it."""


class Verdict(NamedTuple):
    result: Result
    reason: str


class CanaryRunner:
    def __init__(
        self, backend: Backend, roster: Roster, state: State, examination: Callable[[Replica, bool], Examination]
    ) -> None:
        self.due = asyncio.Event()
        """Set when a canary may have become due."""
        self.began: float | None = None
        """When the canaries that are running did."""
        self._backend = backend
        self._roster = roster
        self._state = state
        self._examination = examination
        self._running: asyncio.Timeout | None = None

    def interrupt(self) -> None:
        """Drop the canaries that are running, with no verdict. Those that were due are then due again."""
        if self._running and not self._running.expired():
            self._running.reschedule(0)

    def next_canary(self, replica: Replica) -> float | None:
        if not self._backend.is_up or self._backend.cure or not self._roster.holds(self._backend):
            return None
        return replica.canary_due(self._roster.config.health.canary_interval if self._roster.judges(replica) else 0)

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

    async def examine(self, replica: Replica, *, on_demand: bool) -> Verdict:
        while not (turn := await self._state.take(f"canary:{self._backend.name}", 1)):  # noqa: ASYNC110
            await asyncio.sleep(TURN_SECONDS)
        try:
            await self._state.sync()
            if on_demand or await self._still_due(replica):
                return await self._examine(replica, routine=not (on_demand or replica.in_doubt))
            return Verdict(Result.INCONCLUSIVE, "was examined by another gateway")
        finally:
            await self._state.release(turn)

    async def _still_due(self, replica: Replica) -> bool:
        """Another gateway may have just done this."""
        due = self.next_canary(replica)
        if due is None or due > time.time():
            return False
        if replica.in_doubt:
            return True
        replica.last_checked = time.time()
        return await self._state.mark(f"routine:{replica.key}", "", 0.9 * self._roster.config.health.canary_interval)

    async def _examine(self, replica: Replica, routine: bool) -> Verdict:
        backend, standing, began, finding = self._backend, replica.standing, time.time(), None
        self.began = began
        was_suspected = replica.suspected
        running = self._running = asyncio.timeout(None)
        try:
            with suppress(Refusal, TimeoutError):
                async with running:
                    finding = await self._examination(replica, routine).run() if replica.takes_canaries else None
        finally:
            self._running = self.began = None
        if running.expired() or backend.cure or replica.unvetted > began:
            return Verdict(Result.INCONCLUSIVE, "its canaries were interrupted")
        now = replica.last_checked = time.time()
        verdict = _verdict(finding, standing)
        judged = self._judged(replica, standing, finding, verdict, now)
        # A suspicion during routine canaries, or a stall during any, may be of a fault that began after them.
        is_settled = was_suspected and replica.last_stalled < began and not (finding and finding.only_waited)
        replica.suspected, replica.unvetted = replica.suspected and not is_settled, 0
        if finding and finding.unproven and verdict.result is Result.PASSED:
            doubt = f"it {finding.unproven.summary} in the copy test, which no replica of the model has passed"
            verdict = Verdict(Result.INCONCLUSIVE, doubt)
        if verdict.result is Result.PASSED:
            replica.activity.last_passed = now
        if replica.standing == standing:  # or else strikes have put it out meanwhile
            evidence = (Grounds.CANARY, finding.last.attempt) if finding and judged.quarantined else (None, None)
            self._roster.set_standing(replica, judged, *evidence)
        self._roster.refresh()
        await self._state.sync()
        return verdict

    def _judged(
        self, replica: Replica, standing: Standing, finding: Finding | None, verdict: Verdict, now: float
    ) -> Standing:
        if standing.quarantined and not replica.takes_canaries:
            return standing.readmitted("it takes no canaries, so it is on trial", now)
        judged = standing.judged(*verdict, now, self._roster.config.health.cooldown)
        if finding and verdict.result is Result.FAILED:
            return judged.failing(finding.last.kind, finding.last.depth)
        only_repeats = finding and verdict.result is Result.INCONCLUSIVE and finding.last.attempt.trip
        if only_repeats and replica.unvetted and list(standing.failed) == [CanaryKind.CHAT]:
            return standing.readmitted("it is back, and its canaries only repeat themselves, so it is on trial", now)
        return judged


def _verdict(finding: Finding | None, standing: Standing) -> Verdict:
    if finding is None:
        return Verdict(Result.INCONCLUSIVE, "could not be given a canary")
    result, last, _ = finding
    if result is Result.PASSED:
        return Verdict(result, "two canaries were sound" if standing.quarantined else "a canary was sound")
    if result is Result.INCONCLUSIVE:
        return Verdict(result, f"its canaries were inconclusive: it {last.summary}")
    if last.depth:
        return Verdict(result, f"two canaries with {last.depth:,} tokens of prompt failed: it {last.summary}")
    return Verdict(result, f"{'a canary' if standing.quarantined else 'two canaries'} failed: it {last.summary}")
