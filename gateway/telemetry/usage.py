"""Who has used what, by day, key and model.

Each run of a gateway counts under its own id. The file holds this gateway's runs, and Redis a copy of every gateway's,
so a figure that is in both is still counted once, and a gateway that has stopped keeps its share.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial

from gateway.failure import Cause, Failure
from gateway.json import Json
from gateway.state import State
from gateway.state.local import Tallies
from gateway.store import Store, day_of, queries
from gateway.store.batch import Row
from gateway.telemetry.trace import Trace
from gateway.threads import in_thread

ACCOUNT = ("day", "key", "model")
AMOUNTS = ("requests", "prompt_tokens", "cached_tokens", "completion_tokens")
LAST_DAY = "9999-12-31"
SHARE_SECONDS = 1
RESEND_SECONDS = 600


def is_use(trace: Trace, failure: Failure | None) -> bool:
    """Whether a model worked on the request. One that was refused, or only counted tokens, is in nobody's usage."""
    refused = failure is not None and failure.status < Cause.CANCELLED.status
    return trace.attempts > 0 and not refused and not trace.only_counts


class Usage:
    def __init__(self, store: Store, state: State) -> None:
        self._store = store
        self._state = state
        self._unshared_from: str | None = None
        """The earliest day on which Redis lacks some of this gateway's figures."""

    def changed(self, now: float) -> None:
        self._unshared_from = self._unshared_from or day_of(now)

    @property
    def first_day(self) -> str:
        return day_of(self._store.retention.oldest(time.time()))

    async def by_day(self, first_day: str, last_day: str) -> list[Json]:
        """In order of day, key and model."""
        return await self._summed_by(ACCOUNT, max(first_day, self.first_day), last_day)

    async def totals(self) -> list[Json]:
        """For all the days that are kept. The heaviest come first."""
        rows = await self._summed_by(ACCOUNT[1:], self.first_day, LAST_DAY)
        return sorted(rows, key=lambda row: -row["prompt_tokens"] - row["completion_tokens"])

    async def keep_sharing(self) -> None:
        await self.share()
        await asyncio.sleep(SHARE_SECONDS)

    async def share(self) -> None:
        if self._state.mode != "shared":
            return
        # This mark is gone now and then, and also when Redis has been emptied.
        if await self._state.mark(f"usage:{self._state.gateway_id}", "", RESEND_SECONDS):
            self._unshared_from = self.first_day
        first_day, self._unshared_from, sent = self._unshared_from, None, False
        if first_day is None:
            return
        try:
            own = await self._own(first_day, LAST_DAY)
            # Figures that are read while the file is out of reach may be too low, so they are sent again.
            sent = await self._state.publish(own, self.first_day) and not self._store.problem
        finally:
            if not sent:
                self._unshared_from = first_day

    async def _summed_by(self, names: Sequence[str], first_day: str, last_day: str) -> list[Json]:
        """`names` is ACCOUNT, or its end. The rows grow with days, keys and models, so a thread goes through them."""
        shared, own = await asyncio.gather(self._state.tallies(), self._own(first_day, last_day))
        wanted = ((day, tally) for (day, _), tally in (shared | own).items() if first_day <= day <= last_day)
        rows = ((day, *row)[len(ACCOUNT) - len(names) :] for day, tally in wanted for row in tally)
        return await in_thread(partial(_summed, rows, names))

    async def _own(self, first_day: str, last_day: str) -> Tallies:
        rows = await self._store.read(partial(queries.usage, first_day=first_day, last_day=last_day))
        return await in_thread(partial(_as_tallies, rows))


def _as_tallies(rows: Iterable[Row]) -> Tallies:
    tallies: Tallies = defaultdict(list)
    for row in rows:
        tallies[row[0], row[1]].append(row[2:])
    return tallies


def _summed(rows: Iterable[Row], names: Sequence[str]) -> list[Json]:
    """Each row holds values for `names`, and then the AMOUNTS."""
    groups = defaultdict[tuple[str, ...], list[Row]](list)
    for row in rows:
        groups[tuple(row[: len(names)])].append(row[len(names) :])
    return [
        dict(zip((*names, *AMOUNTS), (*account, *map(sum, zip(*amounts, strict=True))), strict=True))
        for account, amounts in sorted(groups.items())
    ]
