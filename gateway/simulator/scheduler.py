"""The engine's time: slots, prefill with its prefix cache, and the pace of decoding."""

import asyncio
import time
from collections import OrderedDict, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from gateway.simulator.prompts import Prompt
from gateway.simulator.settings import Settings

POLL_SECONDS = 0.01  # settings are plain attributes, so nothing announces a change
_BLOCK_CHARS = 64
_CACHE_BLOCKS = 32_768
_CATCH_UP_SECONDS = 0.02  # enough to make up for late timers, too little to burst after a pause


class Scheduler:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._queue: deque[asyncio.Future[None]] = deque()
        self._blocks: OrderedDict[int, None] = OrderedDict()
        self._prefills: list[float] = []
        self.decoding = 0
        self.generated = 0

    @property
    def prefill_seconds(self) -> float:
        """How long the prompts now being read have taken so far."""
        return sum(time.monotonic() - began for began in self._prefills)

    @property
    def waiting(self) -> int:
        return sum(not turn.done() for turn in self._queue)

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        turn = asyncio.get_running_loop().create_future()
        self._queue.append(turn)
        self._admit()
        try:
            await turn
            yield
        finally:
            if not turn.cancelled():
                self.decoding -= 1
            self._admit()

    def _admit(self) -> None:
        slots = self._settings.slots
        while self._queue and (slots is None or self.decoding < slots):
            turn = self._queue.popleft()
            if not turn.cancelled():
                self.decoding += 1
                turn.set_result(None)

    async def prefill(self, prompt: Prompt) -> int:
        """Reads the prompt, and returns how many of its tokens were cached."""
        cached = prompt.tokens * self._cache(prompt.text) // max(len(prompt.text), 1)
        if speed := self._settings.prefill_tokens_per_second:
            self._prefills.append(began := time.monotonic())
            try:
                await asyncio.sleep((prompt.tokens - cached) / speed)
            finally:
                self._prefills.remove(began)
        return cached

    def _cache(self, text: str) -> int:
        """Stores the text's blocks, and returns the length of the prefix that was there already."""
        key = known = 0
        for start in range(0, len(text) - _BLOCK_CHARS + 1, _BLOCK_CHARS):
            key = hash((key, text[start : start + _BLOCK_CHARS]))
            if known == start and key in self._blocks:
                known += _BLOCK_CHARS
            self._blocks[key] = None
            self._blocks.move_to_end(key)
        while len(self._blocks) > _CACHE_BLOCKS:
            self._blocks.popitem(last=False)
        return known

    def forget_prefixes(self) -> None:
        self._blocks.clear()

    async def awake(self) -> None:
        while self._settings.asleep or self._settings.hung:  # noqa: ASYNC110
            await asyncio.sleep(POLL_SECONDS)

    async def step(self, last_due: float) -> float:
        """Waits out the decoding of one `stream_interval`, and returns when it was due."""
        settings = self._settings
        if settings.asleep or settings.hung:
            await self.awake()
        self.generated += settings.stream_interval
        if settings.tokens_per_second is None:
            await asyncio.sleep(0)
            return last_due
        now = time.monotonic()
        slowdown = 1 + settings.batch_slowdown * (self.decoding - 1)
        interval = slowdown * settings.stream_interval / settings.tokens_per_second
        due = max(last_due, now - _CATCH_UP_SECONDS) + interval
        await asyncio.sleep(due - now)
        return due
