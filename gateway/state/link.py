"""One connection to Redis that keeps commands in order, never raises, and is remade when it fails.

Callers hold a future and never the connection. So a caller that is cancelled breaks nothing, the release of a slot
cannot overtake its taking or renewal, and the commands of concurrent requests share one round trip.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from redis.asyncio import ConnectionPool
from redis.exceptions import RedisError

TICK_SECONDS = 0.1
PATIENCE_TICKS = 10
RETRY_SECONDS = 0.5

Command = tuple[str | bytes | float, ...]

log = logging.getLogger(__name__)


class _Call(NamedTuple):
    command: Command
    reply: asyncio.Future[Any]
    tick: int


class Link:
    """Redis is up once it has carried out `greeting`. `on_change` is told when that begins and ends."""

    def __init__(self, url: str, greeting: Command, on_change: Callable[[bool], None]) -> None:
        pool = ConnectionPool.from_url(url, decode_responses=True, protocol=2, socket_timeout=None)
        self._commands, self._messages = pool.make_connection(), pool.make_connection()  # type: ignore[no-untyped-call]
        self._greeting = greeting
        self._on_change = on_change
        self._up: bool | None = None
        self._calls: deque[_Call] = deque()
        self._called = asyncio.Event()
        self._tick = 0
        self.tried = asyncio.Event()
        """Set once the first connection has been made or has failed."""

    def send(self, command: Command) -> asyncio.Future[Any]:
        """The reply, which need not be awaited. It is None if Redis fails, and at once while Redis is down."""
        if self._up:
            return self._enqueue(command)
        unanswered = asyncio.Future[Any]()
        unanswered.set_result(None)
        return unanswered

    async def run(self, channel: str, on_message: Callable[[], None]) -> None:
        """One connection, from its making to its failure, and the pause before the next."""
        tasks = list(map(asyncio.create_task, (self._carry(), self._watch(), self._attend(channel, on_message))))
        try:
            failed, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
            self._note(failed.pop().exception())
        finally:
            self._up = False
            for task in tasks:
                task.cancel()
            while self._calls:
                self._answer(None)
            await asyncio.gather(*tasks, return_exceptions=True)
            await self._commands.disconnect(nowait=True)
            await self._messages.disconnect(nowait=True)
        await asyncio.sleep(RETRY_SECONDS)

    def _note(self, error: BaseException | None) -> None:
        if error and self._up is not False:
            # Its message may quote a command, and so the password.
            log.warning("Redis is not answering (%s); serving on this gateway's own state", type(error).__name__)
        elif not error:
            log.info("Redis is answering; state is shared")
        self._up = error is None
        self._on_change(self._up)
        self.tried.set()

    def _enqueue(self, command: Command) -> asyncio.Future[Any]:
        reply = asyncio.Future[Any]()
        self._calls.append(_Call(command, reply, self._tick))
        self._called.set()
        return reply

    def _answer(self, value: Any) -> None:
        reply = self._calls.popleft().reply
        if not reply.cancelled():
            reply.set_result(value)

    async def _carry(self) -> None:
        connection = self._commands
        while await self._called.wait():
            self._called.clear()
            batch = [call.command for call in self._calls]
            await connection.send_packed_command(connection.pack_commands(batch))
            for _ in batch:
                self._answer(await connection.read_response())

    async def _watch(self) -> None:
        """Patience is counted in ticks, so that a pause of this process is not taken for Redis's silence."""
        while not self._calls or self._tick - self._calls[0].tick <= PATIENCE_TICKS:
            await asyncio.sleep(TICK_SECONDS)
            self._tick += 1
        raise TimeoutError

    async def _attend(self, channel: str, on_message: Callable[[], None]) -> None:
        await self._enqueue(self._greeting)
        self._note(None)
        while True:
            # Messages only save waiting for the next poll, so losing them is no outage.
            with suppress(RedisError, OSError):
                await self._messages.send_command("SUBSCRIBE", channel)
                while await self._messages.read_response():
                    on_message()
            await asyncio.sleep(RETRY_SECONDS)
