"""Texts that are kept in memory for a time, within a number of bytes for each owner and for all together."""

import asyncio
import time
from collections import Counter, OrderedDict
from collections.abc import Callable
from typing import NamedTuple

from gateway.store import Text

OVERHEAD_BYTES = 512
"""What keeping a text costs besides its own bytes."""


class Address(NamedTuple):
    owner: str
    name: str


class Texts:
    def __init__(self, on_gone: Callable[[Address], None]) -> None:
        self._on_gone = on_gone
        self._texts: dict[str, OrderedDict[str, tuple[Text, asyncio.TimerHandle]]] = {}
        self._used = Counter[str]()
        self._total = 0

    def put(self, address: Address, text: Text, max_bytes: int, max_total_bytes: int) -> None:
        """The owner's oldest texts make room, and then those of whoever has most. The newest stays, however large."""
        self.delete(address)
        owner, size = address.owner, len(text.content) + OVERHEAD_BYTES
        while owner in self._texts and self._used[owner] + size > max_bytes:
            self._delete_oldest(owner)
        while self._texts and self._total + size > max_total_bytes:
            self._delete_oldest(max(self._used, key=self._used.__getitem__))
        self._hold(address, text)
        self._used[owner] += size
        self._total += size

    def get(self, address: Address) -> bytes | None:
        texts = self._texts.get(address.owner)
        return texts[address.name][0].content if texts and address.name in texts else None

    def delete(self, address: Address) -> None:
        if self.get(address) is None:
            return
        text, timer = self._texts[address.owner].pop(address.name)
        timer.cancel()
        self._used[address.owner] -= len(text.content) + OVERHEAD_BYTES
        self._total -= len(text.content) + OVERHEAD_BYTES
        if not self._texts[address.owner]:
            del self._texts[address.owner], self._used[address.owner]
        self._on_gone(address)

    def limit_age(self, seconds: float) -> None:
        for owner, texts in self._texts.items():
            for name, (text, timer) in texts.items():
                if (expires := text.written + seconds) < text.expires:
                    timer.cancel()
                    self._hold(Address(owner, name), text._replace(expires=expires))

    def _hold(self, address: Address, text: Text) -> None:
        # A timer, so that a prompt leaves memory on time even if no further request comes.
        timer = asyncio.get_running_loop().call_later(text.expires - time.time(), self.delete, address)
        self._texts.setdefault(address.owner, OrderedDict())[address.name] = text, timer

    def _delete_oldest(self, owner: str) -> None:
        self.delete(Address(owner, next(iter(self._texts[owner]))))
