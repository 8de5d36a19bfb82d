"""Accepts connections, and turns them away with a reason when file descriptors run short.

The event loop's own server would close them without a word. Here they wait in the kernel's backlog for their refusal.
"""

import asyncio
import resource
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import cast

import orjson

from gateway.apis.errors import openai_shape
from gateway.background import Background
from gateway.failure import Cause, Failure
from gateway.server.headers import for_failure

SPARE_DESCRIPTORS = 24
"""Not given to clients: half may be busy with refusals, and the rest are left for reaching engines."""
REFUSAL_SECONDS = 5
HANDSHAKE_SECONDS = 30
PAUSE_SECONDS = 0.02
BURST = 16
"""Connections taken in one turn of the event loop, so that a crowd does not hold up running streams."""

_FULL = Failure(Cause.OVERLOADED, "The gateway has run out of file descriptors. Try again, or raise its limit.")
_BODY = orjson.dumps(openai_shape(_FULL))
_HEADERS = [(b"content-type", b"application/json"), *for_failure(_FULL), (b"content-length", b"%d" % len(_BODY))]
_REFUSAL = b"\r\n".join([b"HTTP/1.1 503 Service Unavailable", *map(b": ".join, _HEADERS), b"", _BODY])


class Acceptor:
    def __init__(
        self, listener: socket.socket, protocol: Callable[[], asyncio.Protocol], tls: ssl.SSLContext | None = None
    ) -> None:
        self._listener = listener
        self._protocol = protocol
        self._tls = tls
        self._loop = asyncio.get_running_loop()
        self._admitting = Background()
        self._refusing = Background()
        listener.setblocking(False)
        self._opening: asyncio.Handle = self._loop.call_soon(self._open)

    async def close(self) -> None:
        self._opening.cancel()
        self._loop.remove_reader(self._listener.fileno())
        self._listener.close()
        await self._admitting.close(grace=1)
        await self._refusing.close()

    def _open(self) -> None:
        self._loop.add_reader(self._listener.fileno(), self._accept)

    def _pause(self) -> None:
        self._loop.remove_reader(self._listener.fileno())
        self._opening = self._loop.call_later(PAUSE_SECONDS, self._open)

    def _accept(self) -> None:
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        for _ in range(BURST):
            if len(self._refusing) >= SPARE_DESCRIPTORS // 2:
                return self._pause()
            try:
                client, _address = self._listener.accept()
            except BlockingIOError:
                return None
            except OSError:
                return self._pause()
            client.setblocking(False)
            # The lowest free number is always the one given out, so it says how many are in use.
            if 0 < limit <= client.fileno() + SPARE_DESCRIPTORS:
                self._refusing.spawn(self._refuse(client))
            else:
                self._admitting.spawn(self._connect(client, self._protocol))
        return None

    async def _connect(self, client: socket.socket, protocol: Callable[[], asyncio.Protocol]) -> None:
        patience = HANDSHAKE_SECONDS if self._tls else None
        try:
            await self._loop.connect_accepted_socket(protocol, client, ssl=self._tls, ssl_handshake_timeout=patience)
        except OSError:
            client.close()

    async def _refuse(self, client: socket.socket) -> None:
        refusal = _Refusal()
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(REFUSAL_SECONDS):
                    await self._connect(client, lambda: refusal)
                    if refusal.transport:
                        await refusal.closed.wait()
        finally:
            if refusal.transport:
                refusal.transport.abort()


class _Refusal(asyncio.Protocol):
    """It reads on after answering: closing with part of the request unread would reset the connection."""

    def __init__(self) -> None:
        self.transport: asyncio.Transport | None = None
        self.closed = asyncio.Event()
        self._answered = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self.transport and not self._answered:
            self._answered = True
            self.transport.write(_REFUSAL)

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()
