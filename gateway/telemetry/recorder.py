"""Where the rest of the gateway reports what happened, once, for every kind of record."""

import asyncio
import logging
import time
from collections.abc import Mapping, Sequence
from enum import StrEnum
from pathlib import Path

import httpx

from gateway.background import Background
from gateway.config import Config
from gateway.failure import Cause, Failure
from gateway.mend import OF_REQUESTS
from gateway.request import Headers
from gateway.state import State
from gateway.store import Store, Story
from gateway.telemetry import captures, incidents, plots
from gateway.telemetry.activity import Trips
from gateway.telemetry.endings import Endings, result_of
from gateway.telemetry.incidents import Incident
from gateway.telemetry.logs import fields
from gateway.telemetry.metrics import Metrics
from gateway.telemetry.story import log_fields, story_of
from gateway.telemetry.trace import NO_KEY, AttemptReport, Grounds, Place, Trace
from gateway.telemetry.tracing import spans_if_wanted
from gateway.telemetry.usage import Usage, is_use
from gateway.telemetry.webhook import Webhook

MAX_WAITING_CAPTURES = 8
EVIDENCE_SECONDS = 30 * 24 * 3600

log = logging.getLogger("gateway")


class Change(StrEnum):
    HEALTHY = "healthy"
    """A backend answered for the first time."""
    DOWN = "down"
    RETURNED = "returned"
    ASLEEP = "asleep"
    AWAKE = "awake"
    DRAINING = "draining"
    RESUMED = "resumed"
    QUARANTINED = "quarantined"
    READMITTED = "readmitted"
    FLUSHED = "flushed"
    RESTARTED = "restarted"
    GAVE_UP = "gave_up"
    CURE_FAILED = "cure_failed"
    FAILING = "failing"
    SUSPECT = "suspect"
    CLEARED = "cleared"
    """It is no longer failing, silent or suspect."""


_BAD_NEWS = (
    Change.DOWN,
    Change.QUARANTINED,
    Change.FAILING,
    Change.SUSPECT,
    Change.RESTARTED,
    Change.GAVE_UP,
    Change.CURE_FAILED,
)
# These say nothing against a replica. Listing them would let any client push real evidence off the list.
_UNREMARKABLE = (Cause.CANCELLED, Cause.REJECTED, Cause.OVERFLOW, Cause.MENDED, Cause.LONG_THOUGHT)


class Telemetry:
    def __init__(
        self,
        config: Config,
        state: State,
        store: Store,
        routes: Sequence[str],
        transport: httpx.AsyncBaseTransport | None = None,
    ) -> None:
        self.metrics = Metrics(routes)
        self.usage = Usage(store, state)
        self.endings = Endings()
        self.trips = Trips()
        self.config = config
        self._spans = spans_if_wanted()
        self._state = state
        self._store = store
        self._background = Background()
        self._webhook = Webhook(state, self._background, transport)
        self._saving = asyncio.Lock()
        self._waiting_captures = 0
        self._mends_hour = 0
        self._mends_told: set[tuple[str, str, str]] = set()

    @property
    def config(self) -> Config:
        return self._config

    @config.setter
    def config(self, config: Config) -> None:
        self._config = config
        self.metrics.follow_keys(config.auth.keys)

    async def close(self) -> None:
        await self._background.close(grace=1)
        await self._webhook.close()
        await self.usage.share()
        if self._spans:
            await asyncio.to_thread(self._spans.close)

    def request_began(self, trace: Trace, headers: Mapping[bytes, bytes]) -> None:
        if self._spans:
            self._spans.request_began(trace, headers)

    def attempt_began(self, trace: Trace, place: Place, headers: Headers) -> Headers:
        """Takes the headers that are to go upstream, and gives them with this attempt's trace context."""
        return self._spans.attempt_began(trace, place, headers) if self._spans and trace.spans else headers

    def attempt_ended(self, trace: Trace, step: AttemptReport, evidence: captures.Evidence | None = None) -> None:
        trace.steps.append(step)
        if trace.first_token_seconds is None and step.first_token_seconds is not None:
            trace.first_token_seconds = time.monotonic() - trace.started - step.seconds + step.first_token_seconds
        self.metrics.count_attempt(step)
        if self._spans and len(trace.spans) > 1:
            self._spans.attempt_ended(trace, step)
        if step.trip or step.spared or (step.failure and step.failure.cause not in _UNREMARKABLE):
            incident = self._file(incidents.of_step(step, trace.id, self.config.incidents.excerpts), trace)
            folder = self.config.incidents.capture_dir
            if evidence and folder and self._waiting_captures < MAX_WAITING_CAPTURES:
                self._waiting_captures += 1
                self._background.spawn(self._capture(folder, incident, evidence))
        if step.method and step.failure is None:
            how = "carried on the answer" if step.method == "continue" else "answered afresh"
            message = f"{how} after {trace.steps[-2].place.backend} failed"
            self._file(incidents.incident("rescue", step.place, message, request_id=trace.id), trace)

    def request_ended(self, trace: Trace, failure: Failure | None) -> None:
        outcome, now = trace.outcome(failure), time.time()
        waited_long = time.monotonic() - trace.started >= self.config.settings(trace.model).timeouts.stall
        trace.result = result_of(trace, failure, waited_long)
        self.endings.add(trace, failure, now)
        key = trace.key or (None if self.config.auth.keys else NO_KEY)
        self.metrics.count_request(trace, key, outcome)
        story = story_of(trace, key or "", failure, now)
        if key:  # Strangers must not be able to push others' requests out of the store.
            self._remember(story, trace, is_use(trace, failure), now)
        if self._spans and trace.spans:
            self._spans.request_ended(trace, failure)
        for incident in trace.incidents:
            self._amend(incident, outcome=outcome)
        for incident in incidents.of_mends(trace, outcome):
            if self._is_news(incident, now):
                self._file(incident)
        troubled = trace.incidents or (failure and failure.status >= 500)
        if troubled or log.isEnabledFor(logging.INFO):
            log.log(logging.WARNING if troubled else logging.INFO, "request", extra=log_fields(trace, story))

    def calls_repeated(self, trace: Trace, place: Place, times: int) -> None:
        message = f"was given a conversation that ends in the same calls and results {times} times running"
        self._file(incidents.incident("repeated_calls", place, message, request_id=trace.id), trace)

    def canary_failed(self, step: AttemptReport) -> None:
        incident = incidents.of_step(step, None, self.config.incidents.excerpts)
        self._file(incident | {"kind": "canary", "message": f"a canary {incident['message']}"})

    def changed(
        self,
        change: Change,
        place: Place,
        reason: str,
        grounds: Grounds | None = None,
        cause: AttemptReport | None = None,
        **details: object,
    ) -> None:
        """A quarantine has its `grounds`, and the attempt that was its `cause`. Only the incident gets `details`."""
        evidence = cause and incidents.of_step(cause, None, self.config.incidents.excerpts)
        excerpt = incidents.as_written(evidence) if evidence else None
        incident = self._file(incidents.incident(change.value, place, reason, excerpt=excerpt, **details))
        if change in (Change.QUARANTINED, Change.READMITTED):
            # A record, since a quarantine outlasts the list of incidents.
            self._state.put(_evidence_key(place), evidence, EVIDENCE_SECONDS)
        if grounds:
            self.metrics.quarantines.add(place.backend, place.model or "", grounds)
        self._announce(incident)

    def verdict_changed(self, change: Change, place: Place | None, model: str | None, reason: str) -> None:
        """A verdict on a whole model has no place."""
        self._announce(self._file(incidents.incident(change.value, place, reason, model=model)))

    def evidence(self, place: Place, since: float) -> Incident | None:
        """What caused the quarantine that began at this time, whichever gateway saw it."""
        found: Incident | None = self._state.get(_evidence_key(place))
        return found if found and found["time"] >= since else None

    def _remember(self, story: Story, trace: Trace, charged: bool, now: float) -> None:
        batch = self._store.batch
        batch.add_request(story)
        plots.count(batch, trace, story.key if charged else None, now)
        if charged:
            batch.add_usage(now, self._state.gateway_id, story)
            self.usage.changed(now)

    def _is_news(self, mend: Incident, now: float) -> bool:
        """A conversation needs the same mend of its request in every turn, which would bury the other incidents."""
        if mend["mend"] not in OF_REQUESTS:
            return True
        if (hour := int(now // 3600)) != self._mends_hour:
            self._mends_hour, self._mends_told = hour, set()
        is_new = (which := (mend["backend"], mend["served_as"], mend["mend"])) not in self._mends_told
        self._mends_told.add(which)
        return is_new

    def _announce(self, incident: Incident) -> None:
        level = logging.WARNING if incident["kind"] in _BAD_NEWS else logging.INFO
        details = fields(backend=incident["backend"], model=incident["model"], reason=incident["message"])
        log.log(level, incident["kind"], extra=details)
        if url := self.config.webhook.url:
            self._webhook.announce(url.get_secret_value(), incident)

    def _file(self, incident: Incident, trace: Trace | None = None) -> Incident:
        incident["gateway"] = self._state.gateway_id
        self._state.write_entry(incident)
        self.trips.note(incident)
        if trace:
            trace.incidents.append(incident)
        return incident

    def _amend(self, incident: Incident, **details: object) -> None:
        incident.update(details)
        self._state.write_entry(incident)

    async def _capture(self, folder: Path, incident: Incident, evidence: captures.Evidence) -> None:
        try:
            async with self._saving:
                if name := await asyncio.to_thread(captures.save, folder, dict(incident), evidence):
                    self._amend(incident, capture=name)
        finally:
            self._waiting_captures -= 1


def _evidence_key(place: Place) -> str:
    return f"evidence:{place.backend}\n{place.served_as}"
