"""Tasks that outlive the call that started them, and ways to wait."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

log = logging.getLogger(__name__)


class Background:
    """Owns a set of tasks, so that none is collected early, fails unseen or survives its owner."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()

    def __len__(self) -> int:
        return len(self._tasks)

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._reap)
        return task

    async def close(self, grace: float = 0) -> None:
        if grace and self._tasks:
            await asyncio.wait(self._tasks, timeout=grace)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _reap(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("a background task failed", exc_info=error)


async def nap(alarm: asyncio.Event, seconds: float | None) -> bool:
    """Sleep until the alarm is set or the time is up, and leave the alarm clear. True if it was set."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await alarm.wait()
    rang = alarm.is_set()
    alarm.clear()
    return rang


class Deadline:
    """A timeout that is cheap to move: assign to `at`, a `time.monotonic` value.

    Its one timer looks again at least every `period` seconds, so a nearer time must be set with `expire_in`.
    """

    __slots__ = ("_on_expiry", "_period", "_timer", "at")

    def __init__(self, seconds: float, period: float, on_expiry: Callable[[], None]) -> None:
        self.at = time.monotonic() + seconds
        self._period = period
        self._on_expiry = on_expiry
        self._arm(seconds)

    def cancel(self) -> None:
        self._timer.cancel()

    def extend(self, seconds: float, at_most: float) -> None:
        """Move it later, but to no more than `at_most` from now."""
        self.at = min(self.at + seconds, time.monotonic() + at_most)

    def expire_in(self, seconds: float) -> None:
        self.at = time.monotonic() + seconds
        self.cancel()
        self._arm(seconds)

    def _arm(self, seconds: float) -> None:
        self._timer = asyncio.get_running_loop().call_later(min(seconds, self._period), self._look)

    def _look(self) -> None:
        if (left := self.at - time.monotonic()) > 0:
            self._arm(left)
        else:
            self._on_expiry()
