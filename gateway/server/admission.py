"""Starts new requests only as fast as the event loop can afford, so that a crowd does not hold up running ones."""

import asyncio

from gateway.background import Lag
from gateway.failure import Cause, Failure, Refusal

STARTS_A_TURN = 16
MAX_WAIT_SECONDS = 30
MAX_LAG_SECONDS = 0.5
"""While the event loop stays this far behind, new requests are refused, so that running ones can end."""

_OVERLOADED = Failure(Cause.OVERLOADED, "This gateway has more work than it can keep up with. Try again.")


class Admission:
    def __init__(self, lag: Lag) -> None:
        self._lag = lag
        self._starts = asyncio.Semaphore(STARTS_A_TURN)

    async def wait(self) -> None:
        """Returns at once unless many requests came together. Raises a Refusal if the gateway is overloaded."""
        if self._lag.lasting > MAX_LAG_SECONDS:
            raise Refusal.of(_OVERLOADED)
        try:
            async with asyncio.timeout(MAX_WAIT_SECONDS if self._starts.locked() else None):
                await self._starts.acquire()
        except TimeoutError:
            raise Refusal.of(_OVERLOADED) from None
        asyncio.get_running_loop().call_soon(self._starts.release)
