"""State shared through Redis or Valkey. The local state is always kept too, and serves alone while Redis fails."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import orjson

from gateway.background import wait_and_clear
from gateway.state import commands
from gateway.state.link import Command, Link
from gateway.state.local import Entry, Slot, State, Tallies, has_excerpt, newer, newest
from gateway.state.rates import Use
from gateway.state.texts import Address
from gateway.store import ReadBack, Record, Store, Text

LEASE_SECONDS = 20.0
RENEW_SECONDS = 5.0
POLL_SECONDS = 0.5
MAX_OWED_COMMANDS = 4096


class SharedState(State):
    def __init__(self, url: str, store: Store | None = None) -> None:
        super().__init__(store)
        self.mode = "degraded"
        self._link = Link(url, commands.greet(), self._link_changed)
        self._poll_now = asyncio.Event()
        self._held: set[Slot] = set()
        self._owed: list[Command] = []
        """Releases and erasures that Redis may have missed."""
        self._edition = ""
        """Of the records, as Redis last gave them."""
        self._unsent: set[str] = set()
        self._all_entries: dict[str, Entry] = {}
        self._read_up_to = "0"

    async def start(self) -> None:
        self.tasks.keep_running("the link to Redis", lambda: self._link.run(commands.FREED, self._slot_freed))
        await self._link.tried.wait()
        await self.sync()
        self.tasks.keep_running("the poll of Redis", self._poll)

    async def close(self) -> None:
        self.report(None, 0)
        await self.sync()  # its reply follows those to all that was sent before
        await self.tasks.close()

    async def take(self, pool: str, limit: int) -> Slot | None:
        if (slot := await super().take(pool, limit)) is None:
            return None
        try:
            granted = await self._link.send(commands.take(slot, limit, LEASE_SECONDS))
        except asyncio.CancelledError:
            self._give_back(slot)
            raise
        if granted == 0:
            self._free(slot)
            return None
        self._held.add(slot)
        return slot

    async def release(self, slot: Slot) -> None:
        await self._give_back(slot)

    async def admit(self, uses: Sequence[Use]) -> float:
        milliseconds: int | None = await self._link.send(commands.spend(uses, forced=False))
        if milliseconds is None:
            return await super().admit(uses)
        if not milliseconds:
            super().charge(uses)
        return milliseconds / 1000

    def charge(self, uses: Sequence[Use]) -> None:
        super().charge(uses)
        self._link.send(commands.spend(uses, forced=True))

    async def store(self, address: Address, text: bytes, seconds: float, max_bytes: int) -> None:
        await super().store(address, text, seconds, max_bytes)
        await self._link.send(commands.store(address, text, seconds, max_bytes, self._store.retention.text_bytes))

    async def fetch(self, address: Address) -> bytes | None:
        shared: str | None = await self._link.send(commands.fetch(address))
        if shared == "":
            self._texts.delete(address)
        return shared.encode() if shared else await super().fetch(address)

    async def erase(self, address: Address, seconds: float) -> None:
        await super().erase(address, seconds)
        await asyncio.shield(self._send_or_owe(commands.erase(address, seconds)))

    def put(self, key: str, value: Any, seconds: float) -> None:
        super().put(key, value, seconds)
        self._unsent.add(key)
        self._poll_now.set()

    async def sync(self) -> None:
        await super().sync()
        await self._exchange_records()

    async def _exchange_records(self) -> None:
        self._drop_expired()
        unsent = {key: self._records[key] for key in self._unsent & self._records.keys()}
        self._unsent.clear()
        # The answer is adopted even if the caller leaves, since it may show that Redis has lost records.
        reply = self._link.send(commands.merge(unsent, self._edition, time.time()))
        reply.add_done_callback(self._adopt)
        await asyncio.shield(reply)

    async def mark(self, key: str, value: str, seconds: float) -> bool:
        was_set = await self._link.send(commands.mark(key, value, seconds))
        return await super().mark(key, value, seconds) if was_set is None else bool(was_set)

    def report(self, view: Any, seconds: float) -> None:
        self._link.send(commands.report(self.gateway_id, view, seconds))

    async def reports(self) -> list[Any]:
        views = commands.decoded(await self._link.send(commands.read_reports()) or ())
        return [view for gateway, view in sorted(views.items()) if gateway != self.gateway_id]

    async def publish(self, tallies: Tallies, first_day: str) -> bool:
        return await self._link.send(commands.publish(tallies, first_day)) is not None

    async def tallies(self) -> Tallies:
        named = commands.decoded(await self._link.send(commands.read_tallies()) or ())
        return {name.partition(" ")[::2]: rows for name, rows in named.items()}

    async def recall(self, rows: Sequence[int]) -> list[str | None]:
        shared = rows and await self._link.send(commands.recall(rows))
        own = await super().recall(rows)
        return [theirs or ours for theirs, ours in zip(shared, own, strict=True)] if shared else own

    def remember(self, rows: Mapping[int, str]) -> None:
        super().remember(rows)
        if rows:
            self._link.send(commands.remember(rows))

    def write_entry(self, entry: Entry) -> None:
        super().write_entry(entry)
        self._link.send(commands.write_entry(entry))

    async def entries(self) -> list[Entry]:
        for position, (_, text) in await self._link.send(commands.read_entries(self._read_up_to)) or ():
            entry = orjson.loads(text)
            self._all_entries[entry["id"]], self._read_up_to = entry, position
        found = newest(self._all_entries | self._journal)
        self._all_entries = {entry["id"]: entry for entry in reversed(found)}
        return found

    def apply_retention(self) -> None:
        retention = self._store.retention
        self._link.send(commands.limit_lives(retention.text_seconds))
        if not retention.excerpts:
            self._link.send(commands.drop_excerpts())
            for entry in filter(has_excerpt, self._all_entries.values()):
                self._link.send(commands.write_entry(entry | {"excerpt": None}))
            self._all_entries, self._read_up_to = {}, "0"
        super().apply_retention()

    def _mirror_text(self, address: Address, text: Text | None) -> None:
        """No text goes to the file, where it would stay after another gateway had been asked to erase it."""
        if text is None:  # The file may hold it from a time without Redis.
            super()._mirror_text(address, None)

    def _read_back(self, found: ReadBack) -> None:
        super()._read_back(found)
        self._unsent |= found.records.keys()

    def _give_back(self, slot: Slot) -> asyncio.Future[Any]:
        self._free(slot)
        self._held.discard(slot)
        return self._send_or_owe(commands.release(slot))

    def _send_or_owe(self, command: Command) -> asyncio.Future[Any]:
        reply = self._link.send(command)
        reply.add_done_callback(partial(self._owe_unless_done, command))
        return reply

    def _owe_unless_done(self, command: Command, reply: asyncio.Future[Any]) -> None:
        # The first are kept, because Redis never heard of slots that were taken later in an outage.
        if not reply.cancelled() and reply.result() is None and len(self._owed) < MAX_OWED_COMMANDS:
            self._owed.append(command)

    def _adopt(self, reply: asyncio.Future[Any]) -> None:
        if reply.result() is None:
            return
        self._edition, flat = reply.result()
        stored = {key: Record(*fields) for key, fields in commands.decoded(flat).items()}
        self._unsent |= newer(self._records, stored).keys()
        if news := newer(stored, self._records):
            self._keep(news)
            self.on_records()

    def _link_changed(self, up: bool) -> None:
        self.mode = "shared" if up else "degraded"
        if up:
            self._restore()

    def _restore(self) -> None:
        """Redis has missed what happened without it, and may have lost the rest. This goes before any new slot."""
        send, now = self._link.send, time.monotonic()
        send(commands.renew(self._held, LEASE_SECONDS))
        for command in self._owed:
            send(command)
        for key, (expires, value) in self._marks.items():
            if expires > now:
                send(commands.mark(key, value, expires - now))
        for entry in self._journal.values():
            send(commands.write_entry(entry))
        self.apply_retention()
        self._owed.clear()
        self._marks.clear()
        self._read_up_to = "0"
        self._unsent |= self._records.keys()
        self._poll_now.set()

    def _slot_freed(self) -> None:
        self.on_free_slot()

    async def _poll(self) -> None:
        # This mark is gone when renewal is due, and also when Redis has been emptied.
        if self._held and await self._link.send(commands.mark(f"renewed:{self.gateway_id}", "", RENEW_SECONDS)):
            self._link.send(commands.renew(self._held, LEASE_SECONDS))
        await self._exchange_records()
        self.on_free_slot()  # a lease that runs out is not announced
        await wait_and_clear(self._poll_now, POLL_SECONDS)
