"""The store as the event loop sees it. Nothing here waits for a disk that has stopped answering."""

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from gateway.background import Background, wait_and_clear
from gateway.store import file
from gateway.store.batch import Batch, ReadBack
from gateway.store.database import Database, Query
from gateway.store.retention import Retention

WRITE_SECONDS = 1
STALL_SECONDS = 5

T = TypeVar("T")

log = logging.getLogger(__name__)


class Store:
    """With no `path`, it keeps a short log in memory. Until it is started it keeps nothing, and finds nothing."""

    def __init__(self, path: Path | None = None, retention: Retention | None = None) -> None:
        self.path = path
        self.retention = retention or Retention()
        self.batch = Batch()
        """Add to this. It is replaced at each write, so keep no reference to it."""
        self.on_read_back: Callable[[ReadBack], None] = lambda found: None
        """Told whenever the file has been opened: at the start, or later if it could not be then."""
        self.tasks = Background()
        self._thread = ThreadPoolExecutor(1, "store")
        self._database: Database | None = None
        self._busy_since: float | None = None
        self._write_now = asyncio.Event()
        self._next_write = asyncio.Event()
        """Set once what is now in the batch has been written."""
        self._logged_problem: str | None = None

    @property
    def problem(self) -> str | None:
        words = self._database and self._database.problem
        if self._database and self._is_stalled():
            words = "is not answering" if self._database.is_checked else "is still being checked"
        return f"the state file {self.path} {words}" if words and self.path else None

    async def start(self) -> None:
        self.path = self.path and file.resolved(self.path)
        self._database = database = Database(self.path)
        self.tasks.keep_running("the writing of the state file", lambda: self._write_next(database))
        await self._unless_stalled(asyncio.ensure_future(self._next_write.wait()))

    async def close(self) -> None:
        await self.tasks.close()
        database, self._database = self._database, None
        if database:
            await self._unless_stalled(self._run(database.write, self.batch, self.retention, True))
            await self._unless_stalled(self._run(database.close))
        self._thread.shutdown(wait=False)

    async def flush(self) -> None:
        """Wait until all that has been added is written, or is known not to be."""
        if self._database:
            self._write_now.set()
            await self._unless_stalled(asyncio.ensure_future(self._next_write.wait()))

    async def read(self, query: Query[T]) -> list[T]:
        """It sees all that has been added. While there is a `problem`, it may miss what is in the file."""
        if self.batch:
            await self.flush()
        if self._database is None or self._is_stalled():
            return []
        return await self._unless_stalled(self._run(self._database.read, query)) or []

    async def _write_next(self, database: Database) -> None:
        written = self._next_write
        try:
            if found := await self._run(database.open, self.retention):
                self.batch.mirror.overrule(found)
                self.on_read_back(found)
            batch, self.batch, self._next_write = self.batch, Batch(), asyncio.Event()
            # The shield keeps a batch that waits behind a read from being lost at shutdown.
            await asyncio.shield(self._run(database.write, batch, self.retention))
        finally:
            written.set()  # Nobody is left waiting by a fault here.
        self._log_problem()
        await wait_and_clear(self._write_now, WRITE_SECONDS)

    def _log_problem(self) -> None:
        problem, before = self.problem, self._logged_problem
        self._logged_problem = problem
        if problem and problem != before:
            log.warning("%s; until that ends, what happens is kept in memory only", problem)
        elif before and not problem:
            log.info("the state file is being written again")

    def _run(self, work: Callable[..., T], *arguments: Any) -> asyncio.Future[T]:
        def timed() -> T:
            self._busy_since = time.monotonic()
            try:
                return work(*arguments)
            finally:
                self._busy_since = None

        return asyncio.get_running_loop().run_in_executor(self._thread, timed)

    def _is_stalled(self) -> bool:
        since = self._busy_since
        return since is not None and time.monotonic() - since > STALL_SECONDS

    async def _unless_stalled(self, work: asyncio.Future[T]) -> T | None:
        try:
            while not work.done() and not self._is_stalled():
                await asyncio.wait([work], timeout=STALL_SECONDS / 10)
            return work.result() if work.done() else None
        finally:
            work.cancel()
