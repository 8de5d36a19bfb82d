"""An operator's check of a backend: a probe and canaries now, and a report in time whatever they meet."""

import asyncio
from dataclasses import dataclass, field

from gateway.background import Background
from gateway.fleet import Backend
from gateway.fleet.backend import BackendState
from gateway.fleet.standing import Result
from gateway.health.supervisor import Supervisor
from gateway.json import Json

SHARE_OF_THE_TIME = 0.9
"""The rest is for the report to arrive."""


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
            trouble = _trouble(backend) if check.probed else "the gateway could not check it; see the log"
        except TimeoutError:
            trouble = f"it did not answer {'its canaries' if check.probed else 'its probe'} within {seconds:g} seconds"
        passed = trouble is None and all(replica["result"] is Result.PASSED for replica in check.replicas)
        summary = {"backend": backend.name, "ok": passed, "state": backend.state, "reason": trouble}
        return summary | {"replicas": list(check.replicas)}

    async def _check(self, backend: Backend, check: _Check) -> None:
        try:
            monitor = self._supervisor.monitors[backend]
            await monitor.probe_now()
            check.probed = True
            writers = [each for each in backend.replicas.values() if each.may_be_checked]
            for replica in () if _trouble(backend) else writers:
                result, reason = await monitor.canaries.examine(replica, on_demand=True)
                if replica.generates is not False:  # a canary is how an embedding model is first told apart
                    verdict = {"result": result, "reason": reason, "quarantined": replica.standing.quarantined}
                    check.replicas.append({"served_as": replica.card.name} | verdict)
        finally:
            del self._running[backend]
            check.finished.set()


def _trouble(backend: Backend) -> str | None:
    probe = backend.probed
    return None if probe["state"] == BackendState.HEALTHY else f"it {probe['reason']}"
