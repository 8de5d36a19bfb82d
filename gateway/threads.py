"""Worker threads, shared so that no key can take them all."""

import asyncio
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")

working_for: ContextVar[str | None] = ContextVar("working_for", default=None)
"""The name of the key whose request this task serves."""

_turns: WeakValueDictionary[tuple[asyncio.AbstractEventLoop, str | None], asyncio.Lock] = WeakValueDictionary()


async def in_thread(work: Callable[[], T]) -> T:
    """For processor work on a client's behalf. Each key has one thread at a time, and more would not be faster.

    Work that is cancelled while it waits never runs. A thread cannot be stopped, so it keeps its turn until it ends.
    """
    loop = asyncio.get_running_loop()
    turn = _turns.setdefault((loop, working_for.get()), asyncio.Lock())
    await turn.acquire()
    running = loop.run_in_executor(None, work)

    def pass_on(ended: asyncio.Future[T]) -> None:
        turn.release()
        if not ended.cancelled():
            ended.exception()  # Its caller may have left, and asyncio would log an exception that nobody read.

    running.add_done_callback(pass_on)
    return await asyncio.shield(running)
