"""All that rests on uvicorn's internals: its HTTP connection, with the limits that it lacks, and its signals.

It gains no speed, only behaviour. `pyproject.toml` bounds uvicorn's version, and this module's tests name what is used.
"""

import asyncio
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD_BYTES = 64 * 1024
HEAD_SECONDS = 60
MAX_UNSENT_BYTES = 2**15
"""Left alone, the kernel takes megabytes and asks for more only when a third is gone: a slow client looks stuck."""
TCP_NOTSENT_LOWAT: int = getattr(socket, "TCP_NOTSENT_LOWAT", 25)
"""Linux has the option, but a Python that was built against old headers, as conda's is, has no name for it."""


class Server(uvicorn.Server):
    def connection(self) -> "Connection":
        return Connection(self.config, self.server_state, self.lifespan.state)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Uvicorn would close the socket at once; the gateway keeps it open to say that it is shutting down."""
        yield


class Connection(HttpToolsProtocol):
    _head_bytes: int | None = 0
    """None between the end of one request's head and the end of its body."""
    _head_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        transport.set_write_buffer_limits(MAX_UNSENT_BYTES)
        self._limit_unsent(MAX_UNSENT_BYTES)
        self._head_timer = self.loop.call_later(HEAD_SECONDS, transport.close)

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_head_timer()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        before = self.cycle if self._head_bytes is not None else False
        super().data_received(data)
        if self._head_bytes is not None and self.cycle is before:  # all of it went to a head that is not yet whole
            self._head_bytes += len(data)
            if self._head_bytes > MAX_HEAD_BYTES:
                self.send_400_response(f"The request line and headers are larger than {MAX_HEAD_BYTES // 1024} kB.")
            elif self._head_timer is None:
                self._head_timer = self.loop.call_later(HEAD_SECONDS, self.transport.close)

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        self._stop_head_timer()
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        super().on_message_complete()

    def shutdown(self) -> None:
        """The kernel takes the tail of a finished reply, and goes on sending it after this process has ended."""
        self._limit_unsent(2**30)
        super().shutdown()

    def _limit_unsent(self, size: int) -> None:
        if client := self.transport.get_extra_info("socket"):
            with suppress(OSError):  # it has just been closed
                client.setsockopt(socket.IPPROTO_TCP, TCP_NOTSENT_LOWAT, size)

    def _stop_head_timer(self) -> None:
        if self._head_timer:
            self._head_timer.cancel()
            self._head_timer = None
