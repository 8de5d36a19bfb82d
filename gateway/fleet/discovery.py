"""From the config to the backends that should exist. `discover: dns` makes one for each address of a host name."""

import asyncio
import logging
import socket
from typing import NamedTuple

import httpx

from gateway.config import BackendConfig, Config

MAX_ADDRESSES = 1024

log = logging.getLogger(__name__)


class Wanted(NamedTuple):
    config: BackendConfig
    address: str | None = None


async def addresses_of(host: str) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return sorted({str(address[0]) for *_, address in found})[:MAX_ADDRESSES]


class Discovery:
    def __init__(self) -> None:
        self.failing: set[str] = set()
        """Host names whose last look-up failed."""
        self._addresses: dict[str, list[str]] = {}

    async def look_up(self, config: Config) -> None:
        """Forgets nothing, because a reload may have added hosts by the time that it ends."""
        await asyncio.gather(*(self._look_up(host, config.timeouts.connect) for host in _hosts(config)))

    def wanted(self, config: Config) -> dict[str, Wanted]:
        """The backends of the config that is in force. Hosts that it does not name are forgotten."""
        hosts = _hosts(config)
        self._addresses = {host: found for host, found in self._addresses.items() if host in hosts}
        self.failing &= hosts
        wanted = {}
        for name, backend in config.backends.items():
            if backend.discover == "static":
                wanted[name] = Wanted(backend)
            else:
                for address in self._addresses.get(_host(backend), ()):
                    wanted[f"{name}@{address}"] = Wanted(backend, address)
        return wanted

    async def _look_up(self, host: str, patience: float) -> None:
        try:
            async with asyncio.timeout(patience):
                self._addresses[host] = await addresses_of(host)
            self.failing.discard(host)
        except (OSError, UnicodeError):
            if host not in self.failing:
                log.warning("the look-up of %s failed; its last known addresses stay in use", host)
            self.failing.add(host)


def _hosts(config: Config) -> set[str]:
    return {_host(backend) for backend in config.backends.values() if backend.discover == "dns"}


def _host(backend: BackendConfig) -> str:
    return httpx.URL(backend.url.get_secret_value()).host
