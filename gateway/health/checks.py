"""An operator's check of a backend: a probe and canaries now, and a report in time whatever they meet."""

import asyncio
import time
from dataclasses import dataclass, field

from gateway.background import Background
from gateway.fleet import Backend
from gateway.fleet.backend import BackendState
from gateway.fleet.standing import Result
from gateway.fleet.treatment import DOING
from gateway.health.supervisor import Supervisor
from gateway.json import Json

SHARE_OF_THE_TIME = 0.9
"""The rest is for the report to arrive."""
_NO_CANARIES = "it answers its probes, but none of its models takes canaries"


@dataclass(slots=True)
class _Check:
    finished: asyncio.Event = field(default_factory=asyncio.Event)
    probed: bool = False
    replicas: list[Json] = field(default_factory=list)


class Checks:
    """A check that outlasts its report runs on, so that its verdict still counts. Asking again joins it."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._running: dict[Backend, _Check] = {}
        self._tasks = Background()

    async def close(self) -> None:
        await self._tasks.close()

    async def run(self, backend: Backend) -> Json:
        if (check := self._running.get(backend)) is None:
            check = self._running[backend] = _Check()
            self._tasks.spawn(self._check(backend, check))
        timeouts = self._supervisor.roster.config.timeouts
        seconds = SHARE_OF_THE_TIME * min(timeouts.stall, timeouts.first_token)
        try:
            await asyncio.wait_for(check.finished.wait(), seconds)
            result, reason = _finished(backend, check)
        except TimeoutError:
            result, reason = _overdue(backend, check, seconds)
        # A backend that takes no canaries can show nothing more, and a script may be waiting for `ok` to resume it.
        ok = result is Result.PASSED or reason == _NO_CANARIES
        summary = {"backend": backend.name, "ok": ok, "result": result, "state": backend.state, "reason": reason}
        return summary | {"replicas": list(check.replicas)}

    async def _check(self, backend: Backend, check: _Check) -> None:
        try:
            monitor = self._supervisor.monitors[backend]
            await monitor.probe_now()
            check.probed = True
            examinable = [each for each in backend.replicas.values() if each.may_be_checked]
            for replica in () if _trouble(backend) else examinable:
                result, reason = await monitor.canaries.examine(replica, on_demand=True)
                if replica.takes_canaries:  # a canary is how a model that takes none is first told apart
                    verdict = {"result": result, "reason": reason, "quarantined": replica.standing.quarantined}
                    check.replicas.append({"served_as": replica.card.name} | verdict)
        finally:
            del self._running[backend]
            check.finished.set()


def _finished(backend: Backend, check: _Check) -> tuple[Result, str | None]:
    if not check.probed:
        return Result.INCONCLUSIVE, "the gateway could not check it; see the log"
    if trouble := _trouble(backend):
        return trouble
    if not check.replicas:
        return Result.INCONCLUSIVE, _NO_CANARIES
    results = {replica["result"] for replica in check.replicas}
    return next(result for result in (Result.FAILED, Result.INCONCLUSIVE, Result.PASSED) if result in results), None


def _overdue(backend: Backend, check: _Check, seconds: float) -> tuple[Result, str]:
    if any(replica["result"] is Result.FAILED for replica in check.replicas):
        return Result.FAILED, f"a model failed its canaries, and the others took more than {seconds:g} seconds"
    if backend.silence.stuck and backend.clients:
        return Result.INCONCLUSIVE, "it has requests and gives no output: it has hung, or is reading a long prompt"
    if backend.may_be_reading or (check.probed and not backend.load.in_flight):
        return Result.INCONCLUSIVE, f"it is busy, and had no time for its canaries within {seconds:g} seconds"
    if time.monotonic() - backend.server.last_output < seconds / 2:
        return Result.INCONCLUSIVE, f"it is still writing its canaries after {seconds:g} seconds"
    unanswered = "its canaries" if check.probed else "its probe"
    return Result.FAILED, f"it did not answer {unanswered} within {seconds:g} seconds"


def _trouble(backend: Backend) -> tuple[Result, str] | None:
    probe = backend.probed
    if backend.cure:
        return Result.INCONCLUSIVE, f"it is {DOING[backend.cure]}"
    if probe["state"] == BackendState.HEALTHY:
        return None
    return Result.INCONCLUSIVE if backend.reach is BackendState.ASLEEP else Result.FAILED, f"it {probe['reason']}"
