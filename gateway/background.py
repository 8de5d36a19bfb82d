"""Tasks that outlive the call that started them, and ways to wait."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, NamedTuple

from tenacity import AsyncRetrying, RetryCallState, wait_exponential

LATE_SECONDS = 0.1
"""A timer that is later than this shows that the event loop was held up."""
RECOVERED_SECONDS = 10
"""A step that has run this long since it last raised counts as sound, since some steps wait for hours."""
_BACKOFF = wait_exponential(multiplier=0.1, max=30)

log = logging.getLogger(__name__)


class FailingLoop(NamedTuple):
    name: str
    error: str
    """Only the exception's type, since its message may quote a secret."""
    times: int
    """How many steps in a row have raised."""
    until: float


class Background:
    """Owns a set of tasks, so that none is collected early, fails unseen or survives its owner."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()
        self._failing: dict[AsyncRetrying, FailingLoop] = {}

    def __len__(self) -> int:
        return len(self._tasks)

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._reap)
        return task

    def keep_running(self, name: str, step: Callable[[], Awaitable[object]]) -> asyncio.Task[None]:
        """Run `step` again and again until the task is cancelled. If it raises: log, back off, and go on.

        A step does its work first and then waits for more, so that what a failure left undone is tried again.
        `name` is what an operator reads, such as "the probe of gpu-1".
        """
        return self.spawn(self._repeat(name, step))

    @property
    def failing(self) -> list[FailingLoop]:
        return [loop for loop in self._failing.values() if loop.until > time.monotonic()]

    async def close(self, grace: float = 0) -> None:
        if grace and self._tasks:
            await asyncio.wait(self._tasks, timeout=grace)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _repeat(self, name: str, step: Callable[[], Awaitable[object]]) -> None:
        def note(state: RetryCallState) -> None:
            error = state.outcome.exception() if state.outcome else None
            log.error("%s failed, and will run again in %.1f s", name, state.upcoming_sleep, exc_info=error)
            until = time.monotonic() + state.upcoming_sleep + RECOVERED_SECONDS
            self._failing[retrying] = FailingLoop(name, type(error).__name__, state.attempt_number, until)

        retrying = AsyncRetrying(wait=_BACKOFF, before_sleep=note)
        while True:
            try:
                async for attempt in retrying:
                    with attempt:
                        await step()
            finally:
                self._failing.pop(retrying, None)

    def _reap(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("a background task failed", exc_info=error)


async def wait_and_clear(event: asyncio.Event, seconds: float | None) -> bool:
    """Wait until the event is set or the time is up, and leave it clear. True if it was set."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    was_set = event.is_set()
    event.clear()
    return was_set


def drop_tracebacks(error: BaseException | None) -> None:
    """For an expected error. One that a future has kept is in a cycle with its frames, which hold a request's body.

    The garbage collector counts objects and not bytes, so it would let gigabytes of those wait.
    """
    while error and error.__traceback__:
        error.__traceback__, error = None, error.__cause__ or error.__context__


class Deadline:
    """A timeout that is cheap to move: assign to `at`, a `time.monotonic` value.

    Its one timer looks again at least every `period` seconds, so a nearer time must be set with `expire_in`.
    If the event loop is late for it, what it waits for may be here unread, so it waits as long again, once.
    """

    __slots__ = ("_excused", "_on_expiry", "_period", "_timer", "at")

    def __init__(self, seconds: float, period: float, on_expiry: Callable[[], None]) -> None:
        self.at = time.monotonic() + seconds
        self._period = period
        self._excused = 0.0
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
        elif -left > LATE_SECONDS and self._excused != self.at:
            self._excused = self.at
            self._arm(-left)
        else:
            self._on_expiry()


class Lag:
    """How far the event loop is behind, while `measure` is kept running."""

    def __init__(self) -> None:
        self.total = 0.0
        """The seconds for which it has been held up so far."""
        self.lasting = 0.0
        """The least of its last few delays, which one pause does not raise."""
        self._delays = deque([0.0], maxlen=3)

    def explains(self, timeout: float, total_before: float) -> bool:
        """Whether a wait that ran out may have done so only because nothing here was listening."""
        return self.total - total_before > timeout / 2

    async def measure(self) -> None:
        due = time.monotonic() + LATE_SECONDS
        await asyncio.sleep(LATE_SECONDS)
        self._delays.append(late := time.monotonic() - due)
        self.total += late if late > LATE_SECONDS else 0
        self.lasting = min(self._delays)
