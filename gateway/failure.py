"""What went wrong, whose fault it is, and whether to try again.

Routing, health, metrics and the client's error all read the one table below, so they cannot disagree.
"""

from dataclasses import dataclass, replace
from enum import Enum, Flag, auto
from typing import Self


class Trait(Flag):
    NONE = 0
    RETRY = auto()
    """Another attempt may succeed."""
    FREE = auto()
    """It only showed how or where the request must go, so it costs no attempt."""
    RESHAPED = auto()
    """Nothing failed: the same replica gets the request again, in another form."""
    MISFIT = auto()
    """This replica can never serve this request."""
    UNWILLING = auto()
    """The replica did not take the request, so asking it again is the last resort."""
    CANARY = auto()
    """The replica may be broken. It gets a canary now, and a canary that ends this way has failed."""
    STRIKE = auto()
    """Counts against the replica if another then answers the same request soundly."""
    OUTAGE = auto()
    """A backend that is going down fails this way too."""
    HABIT = auto()
    """Usually the model's doing, so it counts against a replica only beside its peers."""


_ENGINE_GARBAGE = Trait.RETRY | Trait.CANARY | Trait.STRIKE
_MODEL_GARBAGE = Trait.RETRY | Trait.HABIT
_RESHAPED = Trait.RETRY | Trait.FREE | Trait.RESHAPED
_BREAKDOWN = Trait.RETRY | Trait.STRIKE | Trait.OUTAGE


class Cause(Enum):
    """Each cause has a label for logs and metrics, the status and code that the client gets, and its traits."""

    # How an attempt can end.
    FLOOD = "flood", 502, "degenerate_output", _ENGINE_GARBAGE
    SALAD = "salad", 502, "degenerate_output", _ENGINE_GARBAGE
    LOOP = "loop", 502, "degenerate_output", _MODEL_GARBAGE
    DRIFT = "drift", 502, "degenerate_output", _MODEL_GARBAGE
    STALL = "stall", 504, "backend_timeout", _BREAKDOWN | Trait.CANARY
    UNREACHABLE = "unreachable", 502, "backend_failed", Trait.RETRY | Trait.UNWILLING
    LOST = "lost", 502, "backend_failed", _BREAKDOWN
    SERVER_ERROR = "server_error", 502, "backend_failed", _BREAKDOWN | Trait.CANARY
    BAD_RESPONSE = "bad_response", 502, "backend_failed", _BREAKDOWN
    BROKEN_CALL = "broken_call", 502, "backend_failed", _MODEL_GARBAGE
    BROKEN_JSON = "broken_json", 502, "backend_failed", _MODEL_GARBAGE
    LONG_THOUGHT = "long_thought", 502, "backend_failed", _RESHAPED
    NULL_VECTOR = "null_vector", 502, "backend_failed", Trait.RETRY | Trait.STRIKE
    DOUBT = "doubtful", 502, "backend_failed", _MODEL_GARBAGE
    BAD_JOIN = "bad_join", 502, "backend_failed", Trait.RETRY
    MISCONFIGURED = "misconfigured", 502, "backend_failed", Trait.RETRY | Trait.UNWILLING
    BUSY = "busy", 429, "rate_limited", Trait.RETRY | Trait.UNWILLING
    NO_ROUTE = "no_route", 404, "route_not_supported", Trait.RETRY | Trait.FREE | Trait.MISFIT
    MENDED = "mended", 400, "invalid_request", _RESHAPED
    OVERFLOW = "overflow", 400, "invalid_request", Trait.RETRY | Trait.FREE | Trait.MISFIT
    REJECTED = "rejected", 400, "invalid_request"
    OVERLOADED = "overloaded", 503, "gateway_overloaded"
    CANCELLED = "cancelled", 499, "client_closed"

    # The gateway's own refusals.
    INVALID_REQUEST = "invalid_request", 400, "invalid_request"
    UNKNOWN_RESPONSE = "unknown_response", 400, "previous_response_not_found"
    INVALID_KEY = "invalid_key", 401, "invalid_api_key"
    FORBIDDEN = "forbidden", 403, "forbidden"
    UNKNOWN_MODEL = "unknown_model", 404, "model_not_found"
    NOT_FOUND = "not_found", 404, "not_found"
    SLOW_BODY = "slow_body", 408, "request_timeout"
    TOO_LARGE = "too_large", 413, "request_too_large"
    NO_WEBSOCKET = "no_websocket", 426, "upgrade_required"
    KEY_BUSY = "key_busy", 429, "rate_limited"
    RATE_LIMITED = "rate_limited", 429, "rate_limited"
    QUEUE_FULL = "queue_full", 429, "queue_full"
    NO_BACKEND = "no_backend", 503, "no_healthy_backend"
    SHUTTING_DOWN = "shutting_down", 503, "shutting_down"
    INTERNAL = "internal", 500, "internal_error"

    def __init__(self, label: str, status: int, code: str, traits: Trait = Trait.NONE) -> None:
        self.label = label
        self.status = status
        self.code = code
        self.traits = traits


ATTEMPT_CAUSES = tuple(Cause)[: tuple(Cause).index(Cause.INVALID_REQUEST)]


@dataclass(frozen=True, slots=True)
class Failure:
    cause: Cause
    message: str
    """The gateway's own words. Those of an attempt's failure are logged, so they quote no client and no engine."""
    engine_message: str = ""
    """What the engine said. It may quote the prompt, so only the client sees it."""
    engine_status: int | None = None
    param: str | None = None
    retry_after: int | None = None
    """Seconds until the request would be taken, where that is known."""

    def has(self, trait: Trait) -> bool:
        return trait in self.cause.traits

    @property
    def is_clients_mistake(self) -> bool:
        return self.cause in (Cause.REJECTED, Cause.OVERFLOW)

    @property
    def status(self) -> int:
        return (self.is_clients_mistake and self.engine_status) or self.cause.status

    @property
    def text(self) -> str:
        """The message for the client."""
        if not self.engine_message:
            return self.message
        return (
            self.engine_message if self.is_clients_mistake else f"{self.message} The engine said: {self.engine_message}"
        )

    def naming(self, request_id: str) -> "Failure":
        """An error inside a stream has no headers of its own, and the id leads to the log and the incident."""
        return replace(self, message=f"{self.message} Request id: {request_id}.") if self.status >= 500 else self


class Refusal(Exception):
    """Ends a request, or one of its attempts, with a failure."""

    def __init__(self, cause: Cause, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.failure = Failure(cause, message, param=param)

    @classmethod
    def of(cls, failure: Failure) -> Self:
        refusal = cls(failure.cause, failure.message)
        refusal.failure = failure
        return refusal
