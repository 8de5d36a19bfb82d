"""What is known of one request, for the record."""

import time
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from gateway.failure import Cause, Failure
from gateway.guard import Trip
from gateway.mend import Mend

OUTCOMES = (
    "ok",
    "rescued",
    "doubtful",
    "truncated",
    "degenerate",
    "failed",
    "unavailable",
    "busy",
    "client_error",
    "cancelled",
)
UNKNOWN_MODEL = "unknown"
NO_KEY = "anonymous"
"""Whose requests they are, where the gateway has no keys."""


class Grounds(StrEnum):
    """Of a quarantine."""

    STRIKES = "strikes"
    HABIT = "habit"
    CANARY = "canary"


class Place(NamedTuple):
    """A replica, under the model name that led to it."""

    backend: str
    engine: str
    version: str | None
    model: str | None = None
    served_as: str | None = None


@dataclass(slots=True)
class AttemptReport:
    """One attempt, once it has ended."""

    place: Place
    method: str | None
    """How it tried to rescue the answer: retry or continue. None for a first attempt."""
    failure: Failure | None
    trip: Trip | None
    """With no failure, the guard was only observing."""
    seconds: float
    first_token_seconds: float | None
    token_seconds: float | None
    prompt_tokens: int
    tokens: int
    discarded_tokens: int
    spared: Trip | None = None
    """A first trip that the attempt was patient with. With no failure, that text was delivered."""
    output: str | None = None
    """What a canary wrote, if that is the evidence against it and yet no trip."""

    @property
    def outcome(self) -> str:
        return self.failure.cause.label if self.failure else "ok"


@dataclass(slots=True)
class Trace:
    id: str
    route: str
    started: float = field(default_factory=time.monotonic)
    key: str = ""
    """The name of the client's key."""
    model: str = UNKNOWN_MODEL
    """Set only once the name is known to be a real one, so a client's text never reaches a label."""
    asked_for: str = ""
    """The client's name for the model, where that is an alias or unknown. It is logged, but is never a label."""
    backend: str | None = None
    attempts: int = 0
    steps: list[AttemptReport] = field(default_factory=list)
    incidents: list[dict[str, Any]] = field(default_factory=list)
    truncated: bool = False
    doubtful: bool = False
    """A doubtful answer was delivered."""
    prompt_tokens: int = 0
    tokens: int = 0
    """The client's own prompt, once, and the tokens that it received, however the request ended."""
    cached_tokens: int = 0
    """Those of the prompt that the engine found in its prefix cache."""
    finish_reason: str | None = None
    """In chat's terms."""
    mends: dict[Mend, int] = field(default_factory=dict)
    """Each kind that was made, and how many attempts had begun by then."""
    queue_seconds: float = 0
    """The wait for a replica, over all attempts."""
    first_token_seconds: float | None = None
    """From the request's arrival to the first output of any attempt."""
    result: str | None = None
    """One of `endings.RESULTS`, once it has ended. None if it says nothing of its model."""
    spans: list[Any] = field(default_factory=list)
    """OpenTelemetry's, if it is on: the request's, then the running attempt's."""

    def mended(self, *kinds: Mend) -> None:
        """Each kind counts once for a request, and is laid to the replica of the attempt that began last."""
        for kind in kinds:
            self.mends.setdefault(kind, self.attempts)

    @property
    def only_counts(self) -> bool:
        """Its route counts or splits tokens, which takes no work of the model's."""
        return self.route.endswith(("tokenize", "_tokens"))

    def outcome(self, failure: Failure | None) -> str:
        if failure is None and self.doubtful:
            return "doubtful"
        if failure is None:
            return "truncated" if self.truncated else "rescued" if any(step.method for step in self.steps) else "ok"
        if failure.cause is Cause.CANCELLED:
            return "cancelled"
        if failure.cause.code == "degenerate_output":
            return "degenerate"
        general = "failed" if failure.status >= 500 else "client_error"
        return {429: "busy", 503: "unavailable"}.get(failure.status, general)
