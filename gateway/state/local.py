"""The interface, and its whole implementation for a gateway that runs alone."""

import os
import secrets
import socket
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import count
from operator import itemgetter
from typing import Any, Literal, NamedTuple

from gateway.background import Background
from gateway.state.rates import Rates, Use
from gateway.state.texts import Address, Texts
from gateway.store import ReadBack, Record, Store, Text

MAX_ENTRIES = 1000

Entry = dict[str, Any]
Tallies = dict[tuple[str, str], list[Sequence[Any]]]
"""Rows of figures, by their day and the id of the gateway that counted them."""


class Slot(NamedTuple):
    pool: str
    holder: str


class State:
    """No method raises, and none waits for long.

    - Slots count the users of something limited.
    - Rates limit what is used in a minute.
    - Texts are large, and are kept for a time. They never change, and are fetched one by one.
    - Records are small facts that every gateway keeps a copy of.
    - Marks settle which gateway does a thing that should be done once.
    - Reports are what each gateway says of itself. They change all the time, so they are fetched only when wanted.
    - The table holds hints. Its rows are numbered, so its size is the caller's choice.
    - The journal holds the latest entries, each under an id.
    - Tallies are what each gateway counted on each day. They outlast it.

    Texts, records and the journal are also written to the store, and read back from it.
    """

    mode: Literal["local", "shared", "degraded"] = "local"

    def __init__(self, store: Store | None = None) -> None:
        self.gateway_id = f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(2)}"
        self.on_records: Callable[[], None] = lambda: None
        """Told when another gateway has changed records."""
        self.on_free_slot: Callable[[], None] = lambda: None
        """Told when another gateway may have freed a slot."""
        self.tasks = Background()
        self._holders = count()
        self._used: Counter[str] = Counter()
        self._rates = Rates()
        self._store = store or Store()
        self._store.on_read_back = self._read_back
        self._texts = Texts(on_gone=lambda address: self._mirror_text(address, None))
        self._records: dict[str, Record] = {}
        self._marks: dict[str, tuple[float, str]] = {}
        self._table: dict[int, str] = {}
        self._journal: dict[str, Entry] = {}

    async def start(self) -> None:
        pass

    async def close(self) -> None:
        pass

    async def take(self, pool: str, limit: int) -> Slot | None:
        if self._used[pool] >= limit:
            return None
        self._used[pool] += 1
        return Slot(pool, f"{self.gateway_id}:{next(self._holders)}")

    async def release(self, slot: Slot) -> None:
        self._free(slot)

    async def admit(self, uses: Sequence[Use]) -> float:
        """Count the uses and give 0, unless a bucket is full: then give the seconds until none is."""
        now = time.monotonic()
        if not (wait := self._rates.wait(uses, now)):
            self._rates.add(uses, now)
        return wait

    def charge(self, uses: Sequence[Use]) -> None:
        """Count the uses, even past their limits."""
        self._rates.add(uses, time.monotonic())

    async def store(self, address: Address, text: bytes, seconds: float, max_bytes: int) -> None:
        """`text` is UTF-8. Past `max_bytes`, the owner's oldest texts make room."""
        kept = Text(now := time.time(), now + seconds, text)
        self._texts.put(address, kept, max_bytes, self._store.retention.text_bytes)
        self._mirror_text(address, kept)

    async def fetch(self, address: Address) -> bytes | None:
        return self._texts.get(address)

    async def erase(self, address: Address, seconds: float) -> None:
        """`seconds` is how long a copy of the text may last elsewhere."""
        self._texts.delete(address)

    def get(self, key: str) -> Any:
        record = self._records.get(key)
        return record.value if record and record.expires > time.time() else None

    def put(self, key: str, value: Any, seconds: float) -> None:
        now = time.time()
        self._drop_expired()
        # This write follows the one that it replaces, even if that came from a clock that runs ahead.
        written = max(now, self._records[key].written + 0.001) if key in self._records else now
        self._keep({key: Record(written, now + seconds, value)})

    async def sync(self) -> None:
        """Write records to the store, and exchange them with the other gateways, now."""
        if self._store.batch.mirror.records:
            await self._store.flush()

    async def mark(self, key: str, value: str, seconds: float) -> bool:
        """Set a mark for a time, unless it already has this value. True if it was set."""
        now = time.monotonic()
        self._marks = {name: mark for name, mark in self._marks.items() if mark[0] > now}
        if key in self._marks and self._marks[key][1] == value:
            return False
        self._marks[key] = now + seconds, value
        return True

    def report(self, view: Any, seconds: float) -> None:
        """Replace this gateway's report. It lasts until the time is up or the state is closed."""

    async def reports(self) -> list[Any]:
        """Those of the other gateways."""
        return []

    async def publish(self, tallies: Tallies, first_day: str) -> bool:
        """Replace these tallies, and forget all from before `first_day`. False if the others cannot be told now."""
        return True

    async def tallies(self) -> Tallies:
        """Those that any gateway has published."""
        return {}

    async def recall(self, rows: Sequence[int]) -> list[str | None]:
        return [self._table.get(row) for row in rows]

    def remember(self, rows: Mapping[int, str]) -> None:
        self._table.update(rows)

    def write_entry(self, entry: Entry) -> None:
        """Add an entry, or replace the one that has its `id`."""
        self._store.batch.add_incident(entry)
        self._journal[entry["id"]] = entry
        if len(self._journal) > MAX_ENTRIES:
            del self._journal[next(iter(self._journal))]

    async def entries(self) -> list[Entry]:
        return newest(self._journal)

    def apply_retention(self) -> None:
        """Drop the text that was kept under more lenient settings than the store's present ones."""
        retention = self._store.retention
        self._texts.limit_age(retention.text_seconds)
        if retention.excerpts:
            return
        for entry in list(filter(has_excerpt, self._journal.values())):
            entry["excerpt"] = None  # In place, since its writer may still hold it and write it again.
            self.write_entry(entry)
        for key, record in list(self._records.items()):
            if has_excerpt(record.value):
                self.put(key, record.value | {"excerpt": None}, record.expires - time.time())

    def _keep(self, records: Mapping[str, Record]) -> None:
        self._records |= records
        for key, record in records.items():
            self._store.batch.mirror.put_record(key, record)

    def _mirror_text(self, address: Address, text: Text | None) -> None:
        self._store.batch.mirror.put_text(address, text)

    def _read_back(self, found: ReadBack) -> None:
        """The file may be opened long after the start, or be a new one, so what is in memory may be the later."""
        self._keep(newer(self._records, found.records))
        self._records |= newer(found.records, self._records)
        self._journal = {
            entry["id"]: entry for entry in newest({each["id"]: each for each in found.incidents} | self._journal)[::-1]
        }
        most = self._store.retention.text_bytes
        for address, text in found.texts.items():
            if self._texts.get(Address(*address)) is None:
                self._texts.put(Address(*address), text, most, most)
        self.apply_retention()
        self.on_records()

    def _free(self, slot: Slot) -> None:
        self._used[slot.pool] -= 1
        if not self._used[slot.pool]:
            del self._used[slot.pool]

    def _drop_expired(self) -> None:
        now = time.time()
        self._records = {key: record for key, record in self._records.items() if record.expires > now}


def has_excerpt(value: object) -> bool:
    return isinstance(value, dict) and value.get("excerpt") is not None


def newer(these: Mapping[str, Record], those: Mapping[str, Record]) -> dict[str, Record]:
    return {key: record for key, record in these.items() if key not in those or those[key].written < record.written}


def newest(entries: Mapping[str, Entry]) -> list[Entry]:
    """Newest first, by their `time`."""
    return sorted(entries.values(), key=itemgetter("time"))[::-1][:MAX_ENTRIES]
