"""A key's limits by the minute. A request's tokens are known only when it ends, so they hold back later ones."""

import math

from gateway.config import ClientKey
from gateway.failure import Cause, Failure, Refusal
from gateway.state import State, Use


async def admit(state: State, name: str, key: ClientKey) -> None:
    """Count a request, or refuse it, which costs the key nothing."""
    limits = (("requests", key.requests_per_minute, 1), ("tokens", key.tokens_per_minute, 0))
    uses = {unit: Use(f"{unit}:{name}", limit, amount) for unit, limit, amount in limits if limit}
    if uses and (seconds := math.ceil(await state.admit(list(uses.values())))):
        allowed = " and ".join(f"{use.per_minute:,} {unit}" for unit, use in uses.items())
        message = f"This key may use {allowed} a minute. Try again in {seconds} s."
        raise Refusal.of(Failure(Cause.RATE_LIMITED, message, retry_after=seconds))


def charge(state: State, name: str, key: ClientKey, tokens: int) -> None:
    if tokens and key.tokens_per_minute:
        state.charge([Use(f"tokens:{name}", key.tokens_per_minute, tokens)])
