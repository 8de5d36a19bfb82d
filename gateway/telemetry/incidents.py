"""The form of an incident. It holds no prompt, and a model's output only as an excerpt."""

import re
import secrets
import time
from collections.abc import Iterable, Iterator
from typing import Any

from gateway.guard import Kind
from gateway.telemetry.trace import AttemptReport, Place, Trace

Incident = dict[str, Any]

MAX_EXCERPT_CHARS = 200
SHORT_ID_CHARS = 12
"""So many of a generated request id's first characters stand for all of it, as they do on the status page."""
FLOOD_CHARS = 32

_SHORT_ID = re.compile(f"[0-9a-f]{{{SHORT_ID_CHARS}}}")
_OF_A_REQUEST = ("request_id", "tokens", "discarded_tokens", "outcome", "mend")
_OF_A_TRIP = ("channel", "choice", "onset", "detected_at", "excerpt", "confirmed", "meant", "capture")


def incident(kind: str, place: Place | None, message: str, **details: object) -> Incident:
    """One that concerns a whole model has no place."""
    where = place._asdict() if place else dict.fromkeys(Place._fields)
    known = {"id": secrets.token_hex(8), "time": time.time(), "kind": kind, **where, "message": message}
    return known | dict.fromkeys(_OF_A_REQUEST + _OF_A_TRIP) | details


def of_step(step: AttemptReport, request_id: str | None, excerpts: bool) -> Incident:
    """For an attempt that failed, that the guard would have stopped, or whose repetition turned out to be meant."""
    details: Incident = {"request_id": request_id, "discarded_tokens": step.discarded_tokens, "tokens": step.tokens}
    trip, failure = step.trip or (None if step.failure else step.spared), step.failure
    if trip is None:
        details["excerpt"] = step.output[:MAX_EXCERPT_CHARS] if step.output and excerpts else None
        return incident(step.outcome, step.place, failure.message if failure else "", **details)
    verdict = f"({trip.kind}: {trip.reason})"
    if step.trip is None:
        message = f"tripped the guard {verdict}, but that ended, so it was delivered"
    elif failure and step.outcome == trip.kind:
        message = failure.message
    else:
        message = f"degenerated {verdict}{' past all patience' * trip.confirmed}, which was only observed"
    # `scan` reports the first trip, so its offsets are the ones to give.
    first = step.spared if trip.confirmed and step.spared else trip
    details |= {"channel": first.channel.value, "choice": first.choice, "onset": first.onset}
    details |= {"detected_at": first.detected_at, "excerpt": first.excerpt if excerpts else None}
    return incident(trip.kind.value, step.place, message, confirmed=trip.confirmed, meant=step.trip is None, **details)


def as_written(evidence: Incident) -> str | None:
    """A flood's excerpt is only its unit. Without the trip's offsets beside it, one `!` would not read as a flood."""
    excerpt: str | None = evidence["excerpt"]
    if not excerpt or evidence["kind"] != Kind.FLOOD:
        return excerpt
    return excerpt * max(min(FLOOD_CHARS, evidence["detected_at"] - evidence["onset"]) // len(excerpt), 1)


def of_mends(trace: Trace, outcome: str) -> Iterator[Incident]:
    for kind, attempts in trace.mends.items():
        if steps := trace.steps[: max(attempts, 1)]:
            yield incident("mended", steps[-1].place, kind.meaning, request_id=trace.id, outcome=outcome, mend=kind)


def matching(
    incidents: Iterable[Incident], backend: str | None, model: str | None, request_id: str | None
) -> list[Incident]:
    return [
        found
        for found in incidents
        if backend in (None, found["backend"])
        and (model is None or model in (found["model"], found["served_as"]))
        and (request_id is None or _is_named(found["request_id"] or "", request_id))
    ]


def is_short_id(given: str) -> bool:
    """A client's own ids often begin alike, as `nightly-ev-1` and `nightly-ev-17` do, so none is taken as short."""
    return _SHORT_ID.fullmatch(given) is not None


def _is_named(request_id: str, given: str) -> bool:
    return request_id.startswith(given) if is_short_id(given) else bool(given) and request_id == given
