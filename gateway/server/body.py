"""Reads a request's body, within the limits on its size, its pace, and all bodies together."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from starlette.types import Receive

from gateway.background import Deadline
from gateway.config import Config
from gateway.failure import Cause, Failure, Refusal
from gateway.server.headers import Incoming

MEGABYTE = 2**20
MIN_BYTES_PER_SECOND = 16_384
SMALL_ANSWER_BYTES = MEGABYTE
"""Up to this an answer is counted but never refused, so that others' large ones cannot end an ordinary stream."""

_NO_ROOM = "sent an answer that does not fit in what is free of limits.max_buffered_mb"
_TOO_SLOW = Failure(Cause.SLOW_BODY, "The body arrived too slowly.")


@dataclass(slots=True)
class Budget:
    used: int = 0
    by_key: Counter[str] = field(default_factory=Counter)


class Buffers:
    """One request's body and answer, which count against the budget as they arrive and until `release`.

    Where there are several keys, none may hold more than it leaves free, unless in a single request.
    """

    def __init__(self, budget: Budget, config: Config) -> None:
        self._budget = budget
        self._config = config
        self.body_size = self._answer_size = 0
        self.key = ""
        """Whose they are. It is set before anything is counted."""

    async def read(self, headers: Incoming, receive: Receive, interrupt: Callable[[Failure], None]) -> bytearray:
        declared = headers.get(b"content-length", b"")
        self._check(int(declared[:20]) if declared.isdigit() else 0)
        patience, body = self._config.timeouts.stall, bytearray()
        deadline = Deadline(patience, patience, lambda: interrupt(_TOO_SLOW))
        try:
            while True:
                message = await receive()
                if message["type"] == "http.disconnect":
                    raise Refusal(Cause.CANCELLED, "The client left.")
                self.add(len(chunk := message.get("body", b"")))
                body += chunk
                if not message.get("more_body"):
                    return body
                deadline.extend(len(chunk) / MIN_BYTES_PER_SECOND, at_most=patience)
        finally:
            deadline.cancel()

    def add(self, size: int) -> None:
        """The request's body has grown. Raises a Refusal if there is no room for that."""
        self._check(size)
        self.body_size += size
        self._count(size)

    def reserve(self, size: int) -> None:
        """The request's answer now takes this many bytes. Raises a Refusal if there is no room for them."""
        more = size - self._answer_size
        if size > SMALL_ANSWER_BYTES and more > 0 and (more > self._free or self._passes_share(more)):
            raise Refusal(Cause.OVERLOADED, _NO_ROOM)
        self.count_answer(size)

    def count_answer(self, size: int) -> None:
        self._count(size - self._answer_size)
        self._answer_size = size

    def release(self) -> None:
        self._count(-self.body_size - self._answer_size)
        self.body_size = self._answer_size = 0

    @property
    def _free(self) -> float:
        return self._config.limits.max_buffered_mb * MEGABYTE - self._budget.used

    def _passes_share(self, more: int) -> bool:
        held = self._budget.by_key[self.key]
        is_one_of_several = held > self.body_size + self._answer_size
        return len(self._config.auth.keys) > 1 and is_one_of_several and held + more > self._free - more

    def _count(self, size: int) -> None:
        self._budget.used += size
        self._budget.by_key[self.key] += size

    def _check(self, more: int) -> None:
        limits = self._config.limits
        largest = min(limits.max_body_mb, limits.max_buffered_mb)
        if self.body_size + more > largest * MEGABYTE:
            key = "max_body_mb" if largest == limits.max_body_mb else "max_buffered_mb"
            raise Refusal(Cause.TOO_LARGE, f"The body is larger than {largest:g} MB (limits.{key}).")
        if more > self._free:
            raise Refusal(
                Cause.OVERLOADED, "The gateway holds as many bodies and answers as limits.max_buffered_mb allows."
            )
        if self._passes_share(more):
            raise Refusal(Cause.KEY_BUSY, "This key's requests hold its share of limits.max_buffered_mb. Try again.")
