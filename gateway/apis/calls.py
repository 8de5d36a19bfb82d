"""What Messages and Responses have in common when they write a tool call."""

from contextlib import suppress

from gateway.failure import Cause, Failure
from gateway.json import Json, loads

INTERLEAVED = Failure(Cause.BAD_RESPONSE, "interleaved two calls, which this API cannot show")


def object_in(arguments: str) -> Json:
    """Empty if the arguments are not an object, as when the token limit has cut them."""
    with suppress(ValueError):
        if isinstance(parsed := loads(arguments), dict):
            return parsed
    return {}
