"""State shared through Redis or Valkey. The local state is always kept too, and serves alone while Redis fails."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import orjson
from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

from gateway.background import Background, nap
from gateway.state import scripts
from gateway.state.local import MAX_ENTRIES, Record, Slot, State

PREFIX = "llm-gateway:v1:"
LEASE_SECONDS = 20
RENEW_SECONDS = 5
SYNC_SECONDS = 0.5
PATIENCE_SECONDS = 1
MAX_CONNECTIONS = 32
MAX_UNSENT_ROWS = 4096
TABLE_SECONDS = 3600

_FREED = f"{PREFIX}freed"
_TABLE = f"{PREFIX}table"
_JOURNAL = f"{PREFIX}journal"
_FAILURES = (RedisError, OSError, TimeoutError)

log = logging.getLogger(__name__)


class SharedState(State):
    def __init__(self, url: str) -> None:
        super().__init__()
        self.mode = "shared"
        # Every command is safe to repeat, and one repeat covers a pooled connection that Redis has closed.
        pool = BlockingConnectionPool.from_url(
            url, max_connections=MAX_CONNECTIONS, decode_responses=True, protocol=2, retry=Retry(NoBackoff(), 1)
        )
        self._redis = Redis.from_pool(pool)
        self._background = Background()
        self._news = asyncio.Event()
        self._held: set[Slot] = set()
        self._renewed = 0.0
        self._stored: dict[str, str] = {}
        """The records as Redis last gave them."""
        self._unsent_records: set[str] = set()
        self._unsent_rows: dict[int, str] = {}
        self._unsent_entries: deque[bytes] = deque(maxlen=MAX_ENTRIES)
        self._unsent_releases: deque[Slot] = deque(maxlen=MAX_UNSENT_ROWS)

    async def start(self) -> None:
        await self.sync()
        self._background.spawn(self._keep_in_step())
        self._background.spawn(self._listen())

    async def close(self) -> None:
        await self._background.close()
        await self._ask(self._exchange)
        await self._redis.aclose()

    async def take(self, pool: str, limit: int) -> Slot | None:
        if (slot := await super().take(pool, limit)) is None:
            return None
        try:
            granted = await self._ask(self._run, scripts.TAKE, [_pool(slot)], slot.holder, limit, LEASE_SECONDS * 1000)
        except asyncio.CancelledError:
            await super().release(slot)
            self._release_later(slot)
            raise
        if granted == 0:
            await super().release(slot)
            return None
        self._held.add(slot)
        return slot

    async def release(self, slot: Slot) -> None:
        await super().release(slot)
        self._held.discard(slot)
        released = None
        try:
            released = await self._ask(self._release, slot)
        finally:
            if not released:
                self._release_later(slot)

    def put(self, key: str, value: Any, seconds: float) -> None:
        super().put(key, value, seconds)
        self._unsent_records.add(key)
        self._news.set()

    async def sync(self) -> None:
        await self._ask(self._exchange)

    async def mark(self, key: str, value: str, seconds: float) -> bool:
        alone = await super().mark(key, value, seconds)
        shared = await self._ask(self._run, scripts.MARK, [f"{PREFIX}mark:{key}"], value, int(seconds * 1000) + 1)
        return alone if shared is None else bool(shared)

    async def recall(self, rows: Sequence[int]) -> list[str | None]:
        shared = await self._ask(self._redis.hmget, _TABLE, rows)
        own = await super().recall(rows)
        return [theirs or ours for theirs, ours in zip(shared, own, strict=True)] if shared else own

    def remember(self, rows: Mapping[int, str]) -> None:
        super().remember(rows)
        if len(self._unsent_rows) < MAX_UNSENT_ROWS:
            self._unsent_rows.update(rows)
            self._news.set()

    def write_entry(self, entry: dict[str, Any]) -> None:
        super().write_entry(entry)
        self._unsent_entries.append(orjson.dumps(entry))
        self._news.set()

    async def entries(self) -> list[dict[str, Any]]:
        shared = await self._ask(self._redis.lrange, _JOURNAL, 0, -1) or ()
        by_id = {entry["id"]: entry for entry in map(orjson.loads, shared)} | self._journal
        return sorted(by_id.values(), key=lambda entry: entry["time"], reverse=True)[:MAX_ENTRIES]

    async def _ask(self, command: Callable[..., Any], *arguments: Any) -> Any:
        """None if Redis does not answer. After that nothing waits for it until it has answered in the background."""
        return await self._try(command, *arguments) if self.mode == "shared" else None

    async def _try(self, command: Callable[..., Awaitable[Any]], *arguments: Any) -> Any:
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                return await command(*arguments)
        except _FAILURES as error:
            if self.mode == "shared":
                self.mode = "degraded"
                log.warning("Redis is not answering (%s); serving on this gateway's own state", type(error).__name__)
            return None

    async def _run(self, script: str, keys: Sequence[str], *arguments: str | float | bytes) -> Any:
        return await self._redis.eval(script, len(keys), *keys, *arguments)

    async def _release(self, slot: Slot) -> bool:
        await self._run(scripts.RELEASE, [_pool(slot)], slot.holder, _FREED)
        return True

    def _release_later(self, slot: Slot) -> None:
        self._unsent_releases.append(slot)
        self._news.set()

    async def _keep_in_step(self) -> None:
        synced = 0.0
        while True:
            await nap(self._news, SYNC_SECONDS)
            if self.mode == "degraded":
                await asyncio.sleep(SYNC_SECONDS)
                if await self._try(self._rejoin):
                    self.mode = "shared"
                    self._renewed = 0  # slots may have been taken meanwhile
                    log.info("Redis is answering again; state is shared")
            elif self._unsent_records or time.monotonic() - synced >= SYNC_SECONDS:
                synced = time.monotonic()
                await self._ask(self._exchange)
                self.on_free_slot()  # a lease that runs out is not announced
            else:
                await self._ask(self._flush)

    async def _rejoin(self) -> bool:
        self._renewed = 0
        self._unsent_records |= self._records.keys()
        await self._exchange()
        return True

    async def _exchange(self) -> None:
        await self._merge_records()
        await self._flush()
        if self._held and time.monotonic() - self._renewed >= RENEW_SECONDS:
            self._renewed = time.monotonic()
            held = list(self._held)
            await self._run(
                scripts.RENEW, list(map(_pool, held)), *(slot.holder for slot in held), LEASE_SECONDS * 1000
            )
            # One that was released during the call may just have been restored.
            self._unsent_releases.extend(slot for slot in held if slot not in self._held)

    async def _merge_records(self) -> None:
        now = time.time()
        self._drop_expired(now)
        unsent, self._unsent_records = self._unsent_records & self._records.keys(), set()
        pairs = [item for key in unsent for item in (key, orjson.dumps(tuple(self._records[key])))]
        flat = await self._run(scripts.MERGE, [f"{PREFIX}records"], now, *pairs)
        known, self._stored = self._stored, dict(zip(flat[::2], flat[1::2], strict=True))
        for key, text in self._stored.items():
            if known.get(key) == text:
                continue
            theirs = Record(*orjson.loads(text))
            if key not in self._records or self._records[key].written < theirs.written:
                self._records[key] = theirs
                self.on_record(key)
            elif self._records[key].written > theirs.written:
                self._unsent_records.add(key)
        if lost := self._records.keys() - self._stored.keys():  # Redis came back empty
            self._unsent_records |= lost
            self._renewed = 0

    async def _flush(self) -> None:
        rows, self._unsent_rows = self._unsent_rows, {}
        entries, releases = list(self._unsent_entries), list(self._unsent_releases)
        self._unsent_entries.clear()
        self._unsent_releases.clear()
        async with self._redis.pipeline(transaction=False) as batch:
            if rows:
                batch.hset(_TABLE, mapping={str(row): value for row, value in rows.items()})
                batch.expire(_TABLE, TABLE_SECONDS)
            if entries:
                # An entry is written again when its request ends.
                batch.rpush(_JOURNAL, *entries)
                batch.ltrim(_JOURNAL, -2 * MAX_ENTRIES, -1)
            for slot in releases:
                batch.eval(scripts.RELEASE, 1, _pool(slot), slot.holder, _FREED)
            await batch.execute()

    async def _listen(self) -> None:
        while True:
            with suppress(*_FAILURES):
                async with self._redis.pubsub(ignore_subscribe_messages=True) as subscription:
                    await subscription.subscribe(_FREED)
                    while self.mode == "shared":
                        if await subscription.get_message(timeout=SYNC_SECONDS):
                            self.on_free_slot()
            await asyncio.sleep(SYNC_SECONDS)


def _pool(slot: Slot) -> str:
    return f"{PREFIX}slots:{slot.pool}"
