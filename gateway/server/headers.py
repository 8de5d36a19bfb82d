"""What the gateway reads from a request's headers, and adds to a response's. No I/O."""

import re
import secrets
from collections.abc import Iterable, Mapping

from gateway.config import GuardMode
from gateway.config.schema import Guard
from gateway.failure import Cause, Failure, Refusal

Incoming = Mapping[bytes, bytes]
Outgoing = list[tuple[bytes, bytes]]

RETRY_AFTER_SECONDS = {429: 1, 503: 2}

# A list of what may pass, so that keys and cookies cannot.
_FORWARDED = (b"traceparent", b"tracestate")
_REQUEST_ID = re.compile(rb"[ -~]{1,128}")
_PRINTABLE = re.compile(rb"[ -~]{1,4096}")
_MODES: dict[bytes, GuardMode] = {b"enforce": "enforce", b"observe": "observe", b"disabled": "disabled"}


def request_id(headers: Incoming) -> str:
    given = headers.get(b"x-request-id", b"")
    return given.decode() if _REQUEST_ID.fullmatch(given) else secrets.token_hex(16)


def naming(request_id: str, path: str) -> Outgoing:
    """Anthropic's SDKs read the id under a name of their own."""
    names = (b"x-request-id", b"request-id") if "/messages" in path else (b"x-request-id",)
    return [(name, request_id.encode()) for name in names]


def forwarded(lines: Iterable[tuple[bytes, bytes]], request_id: str) -> Outgoing:
    """Takes the lines as they came, since `tracestate` may have several."""
    passed = [(name, value) for name, value in lines if name in _FORWARDED and _PRINTABLE.fullmatch(value)]
    return [(b"x-request-id", request_id.encode()), *passed]


def guard_mode(headers: Incoming, guard: Guard) -> GuardMode:
    asked = headers.get(b"x-gateway-guard") if guard.client_override else None
    if asked is None:
        return guard.mode
    if asked.lower() not in _MODES:
        raise Refusal(Cause.INVALID_REQUEST, "The x-gateway-guard header must be enforce, observe or disabled.")
    return _MODES[asked.lower()]


def for_failure(failure: Failure) -> Outgoing:
    headers = []
    if wait := failure.retry_after or RETRY_AFTER_SECONDS.get(failure.status):
        headers.append((b"retry-after", b"%d" % wait))
    elif failure.status >= 500:
        # An SDK's own retries would multiply the gateway's.
        headers.append((b"x-should-retry", b"false"))
    elif failure.status == 401:
        headers.append((b"www-authenticate", b"Bearer"))
    if failure.cause in (Cause.SHUTTING_DOWN, Cause.SLOW_BODY, Cause.OVERLOADED):
        headers.append((b"connection", b"close"))
    return headers
