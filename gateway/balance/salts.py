"""The mildest cure: a new cache salt, which takes a conversation past a bad entry in the prefix cache. No I/O."""

import secrets
from collections.abc import Sequence

from gateway.balance.conversations import MAX_CONVERSATIONS, conversation_of
from gateway.balance.routing import PastAttempt, Routing
from gateway.failure import Cause
from gateway.fleet import Replica


class Salts:
    """A salt evicts nothing, so a conversation that one has helped must keep it, or meet the bad entry again."""

    def __init__(self) -> None:
        self._kept: dict[tuple[str, int], str] = {}

    def for_attempt(self, routing: Routing, replica: Replica) -> str | None:
        if not replica.backend.server.engine.takes_salt:
            return None
        last = _last_on(replica, routing.tried)
        if last and _wrote_garbage(last):
            return secrets.token_hex(8)
        if last:
            return last.salt
        return self._kept.get(_owner(routing)) if self._kept and routing.request.turns else None

    def request_ended(self, routing: Routing) -> bool:
        """True if a new salt is what got the request its answer."""
        if not routing.tried or (last := routing.tried[-1]).failure or last.salt is None:
            return False
        owner = _owner(routing)
        is_new = self._kept.pop(owner, None) != last.salt
        self._kept[owner] = last.salt
        if len(self._kept) > MAX_CONVERSATIONS:
            del self._kept[next(iter(self._kept))]
        return is_new and not routing.given_back


def _owner(routing: Routing) -> tuple[str, int]:
    return routing.key, conversation_of(routing.request)


def _last_on(replica: Replica, tried: Sequence[PastAttempt]) -> PastAttempt | None:
    return next((each for each in reversed(tried) if each.replica is replica), None)


def _wrote_garbage(attempt: PastAttempt) -> bool:
    return attempt.failure is not None and attempt.failure.cause in (Cause.FLOOD, Cause.SALAD)
