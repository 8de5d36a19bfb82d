"""Keeps the verdict up to date, and tells the log and the webhook when it changes, though nobody has the page open."""

import asyncio

from gateway.server import status
from gateway.server.service import Service
from gateway.server.verdict import Kind, Problem, Verdict
from gateway.telemetry import Change

WATCH_SECONDS = 1
REPORT_LIFE_SECONDS = 10
AGREEING_SECONDS = 60
"""Every gateway sees a change within this time, and only the first tells of it."""

_EVENTS = {Kind.FAILING: Change.FAILING, Kind.SILENT: Change.SUSPECT, Kind.SUSPECT: Change.SUSPECT}
"""The other kinds of problem begin with a change of state, which is an event already."""


class Watch:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._open: dict[str, Problem] = {}
        """The problems that have been told of, and not yet told to be over."""

    async def look(self) -> None:
        service = self._service
        service.state.report(status.own_view(service), REPORT_LIFE_SECONDS)
        _, service.verdict = await status.survey(service)
        current = _by_subject(service.verdict)
        for subject in current.keys() - self._open.keys():
            problem = self._open[subject] = current[subject]
            await self._tell(subject, problem, _EVENTS[problem.kind], problem.text)
        for subject in self._open.keys() - current.keys():
            if self._serves_again(problem := self._open[subject]):
                del self._open[subject]
                await self._tell(subject, problem, Change.CLEARED, f"it is no longer {problem.kind}")
        await asyncio.sleep(WATCH_SECONDS)

    def _serves_again(self, problem: Problem) -> bool:
        """A silent or suspect replica that has left the rotation is neither any more, and that is no good news."""
        backend = self._service.roster.backends.get(problem.backend or "")
        replicas = backend.replicas if backend else {}
        return all(replica.in_rotation for name, replica in replicas.items() if problem.served_as in (None, name))

    async def _tell(self, subject: str, problem: Problem, change: Change, words: str) -> None:
        service = self._service
        if await service.state.mark(f"verdict:{subject}", change, AGREEING_SECONDS):
            backend = service.roster.backends.get(problem.backend or "")
            place = backend.place._replace(served_as=problem.served_as) if backend else None
            service.telemetry.verdict_changed(change, place, problem.model, words)


def _by_subject(verdict: Verdict) -> dict[str, Problem]:
    """A problem's words change with its figures, and that is no news."""
    return {
        f"{problem.kind}:{problem.backend}:{problem.served_as or problem.model}": problem
        for problem in verdict.problems
        if problem.kind in _EVENTS
    }
