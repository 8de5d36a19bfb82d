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


async def watch(service: Service) -> None:
    service.state.report(status.own_view(service), REPORT_LIFE_SECONDS)
    _, verdict = await status.survey(service)
    before, now = _by_subject(service.verdict), _by_subject(verdict)
    service.verdict = verdict
    for subject in now.keys() - before.keys():
        await _tell(service, subject, now[subject], _EVENTS[now[subject].kind], now[subject].text)
    for subject in before.keys() - now.keys():
        ended = before[subject]
        await _tell(service, subject, ended, Change.CLEARED, f"it is no longer {ended.kind}")
    await asyncio.sleep(WATCH_SECONDS)


def _by_subject(verdict: Verdict) -> dict[str, Problem]:
    """A problem's words change with its figures, and that is no news."""
    return {
        f"{problem.kind}:{problem.backend}:{problem.served_as or problem.model}": problem
        for problem in verdict.problems
        if problem.kind in _EVENTS
    }


async def _tell(service: Service, subject: str, problem: Problem, change: Change, words: str) -> None:
    if await service.state.mark(f"verdict:{subject}", change, AGREEING_SECONDS):
        backend = service.roster.backends.get(problem.backend or "")
        place = backend.place._replace(served_as=problem.served_as) if backend else None
        service.telemetry.verdict_changed(change, place, problem.model, words)
