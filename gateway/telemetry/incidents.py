"""The form of an incident. It holds no prompt, and a model's output only as an excerpt."""

import secrets
import time
from collections.abc import Iterable
from typing import Any

from gateway.telemetry.trace import Place, Step

Incident = dict[str, Any]

_OF_A_REQUEST = ("request_id", "tokens", "discarded_tokens", "outcome")
_OF_A_TRIP = ("channel", "choice", "onset", "detected_at", "excerpt", "capture")


def incident(kind: str, place: Place, message: str, **details: object) -> Incident:
    known = {"id": secrets.token_hex(8), "time": time.time(), "kind": kind, **place._asdict(), "message": message}
    return known | dict.fromkeys(_OF_A_REQUEST + _OF_A_TRIP) | details


def of_step(step: Step, request_id: str | None, excerpts: bool) -> Incident:
    """For an attempt that failed, or that the guard would have stopped."""
    message = step.failure.message if step.failure else "was only observed"
    details: Incident = {"request_id": request_id, "discarded_tokens": step.discarded_tokens, "tokens": step.tokens}
    if (trip := step.trip) is None:
        return incident(step.outcome, step.place, message, **details)
    if step.outcome != trip.kind:
        message = f"degenerated ({trip.kind}: {trip.reason}), which was only observed"
    details |= {"channel": trip.channel.value, "choice": trip.choice, "onset": trip.onset}
    details |= {"detected_at": trip.detected_at, "excerpt": trip.excerpt if excerpts else None}
    return incident(trip.kind.value, step.place, message, **details)


def matching(
    incidents: Iterable[Incident], backend: str | None, model: str | None, request_id: str | None
) -> list[Incident]:
    return [
        found
        for found in incidents
        if backend in (None, found["backend"])
        and (model is None or model in (found["model"], found["served_as"]))
        and request_id in (None, found["request_id"])
    ]
