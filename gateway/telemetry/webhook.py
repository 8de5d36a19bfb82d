"""Tells an operator's script what has gone wrong with a model, a replica or a backend, and what was done."""

import asyncio
import logging
import time
from dataclasses import dataclass, field

import httpx
from tenacity import AsyncRetrying, retry_if_result, stop_after_attempt, wait_exponential

from gateway.background import Background
from gateway.json import Json
from gateway.state import State
from gateway.telemetry.incidents import Incident

BURST = 4
REFILL_SECONDS = 60
SEND_SECONDS = 10
MEMORY_SECONDS = 3600
MAX_SUBJECTS = 4096
EVENTS = {
    "quarantined": "standing",
    "readmitted": "standing",
    "down": "reach",
    "returned": "reach",
    "suspect": "verdict",
    "failing": "verdict",
    "restarted": "cure",
    "gave_up": "cure",
}
"""Each with its topic. News on one topic never takes the place of news on another."""
_TOLD_BY_ONE_GATEWAY = ("suspect", "failing", "restarted", "gave_up")
"""Two of these running are two events, and not one that two gateways saw."""

log = logging.getLogger(__name__)


@dataclass(slots=True)
class Allowance:
    """A burst of messages, then one a minute."""

    paid_until: float = float("-inf")

    def delay(self, now: float) -> float:
        return max(self.paid_until - (BURST - 1) * REFILL_SECONDS - now, 0)

    def spend(self, now: float) -> None:
        self.paid_until = max(self.paid_until, now) + REFILL_SECONDS


@dataclass(slots=True)
class _Subject:
    allowance: Allowance = field(default_factory=Allowance)
    unsent: list[tuple[str, Incident]] = field(default_factory=list)
    sending: bool = False
    down: bool = False


class Webhook:
    """While a subject must wait its turn only its latest change is kept, so the receiver ends up with the truth."""

    def __init__(self, state: State, background: Background, transport: httpx.AsyncBaseTransport | None = None) -> None:
        self._http = httpx.AsyncClient(
            transport=transport, timeout=None, trust_env=False, verify=httpx.create_ssl_context()
        )
        self._state = state
        self._background = background
        self._subjects: dict[str, _Subject] = {}

    async def close(self) -> None:
        await self._http.aclose()

    def announce(self, url: str, incident: Incident) -> None:
        """Takes every change of state, and sends those that are events."""
        # A backend may also come back asleep, or as a new one after a reload.
        returned = incident | {"kind": "returned"}
        if incident["kind"] in ("asleep", "healthy") and self._subjects.get(_name(returned), _Subject()).down:
            incident = returned
        if incident["kind"] not in EVENTS:
            return
        name = _name(incident)
        if name not in self._subjects and len(self._subjects) >= MAX_SUBJECTS:
            del self._subjects[next(iter(self._subjects))]
        subject = self._subjects.setdefault(name, _Subject())
        subject.down = incident["kind"] == "down"
        subject.unsent = [*subject.unsent[1 - BURST :], (url, incident)]
        if not subject.sending:
            subject.sending = True
            self._background.spawn(self._deliver(subject))

    async def _deliver(self, subject: _Subject) -> None:
        while subject.unsent:
            if delay := subject.allowance.delay(time.monotonic()):
                await asyncio.sleep(delay)
                del subject.unsent[:-1]
            url, incident = subject.unsent.pop(0)
            # Other gateways see the same change; whoever marks it first sends it.
            news = incident["id" if incident["kind"] in _TOLD_BY_ONE_GATEWAY else "kind"]
            if await self._state.mark(_name(incident), news, MEMORY_SECONDS):
                subject.allowance.spend(time.monotonic())
                await self._send(url, incident)
        subject.sending = False

    async def _send(self, url: str, incident: Incident) -> None:
        fields = {key: incident[key] for key in ("id", "time", "backend", "engine", "version", "model", "served_as")}
        subject = " on ".join(filter(None, (incident["model"], incident["backend"])))
        names_itself = EVENTS[incident["kind"]] == "verdict"
        text = incident["message"] if names_itself else f"{subject}: {incident['kind']}: {incident['message']}"
        body = {"event": incident["kind"], **fields, "reason": incident["message"], "text": text}
        retrying = AsyncRetrying(
            retry=retry_if_result(bool),
            stop=stop_after_attempt(3),
            wait=wait_exponential(),
            retry_error_callback=lambda state: state.outcome and state.outcome.result(),
        )
        problem: str | None = await retrying(self._try, url, body)
        if problem:
            log.warning("the webhook did not take incident %s: %s", incident["id"], problem)

    async def _try(self, url: str, body: Json) -> str | None:
        try:
            # The reply's body is never read, since a receiver could send any amount.
            async with asyncio.timeout(SEND_SECONDS), self._http.stream("POST", url, json=body) as response:
                status = response.status_code
        except Exception as error:  # its message may hold the URL, which is often a secret
            return type(error).__name__
        return f"status {status}" if status >= 300 else None


def _name(incident: Incident) -> str:
    return f"webhook:{EVENTS[incident['kind']]}:{incident['backend']}:{incident['served_as'] or incident['model']}"
