"""Uvicorn's HTTP connection, with the limits that it lacks: on a request's head, and on file descriptors."""

import asyncio
import resource

import orjson
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from gateway.failure import Cause, Failure
from gateway.wire.errors import openai_shape

MAX_HEAD_BYTES = 64 * 1024
HEAD_SECONDS = 60
SPARE_DESCRIPTORS = 24
"""With none left the event loop closes new connections without a word, so the last are kept for refusals."""
LAST_DESCRIPTORS = 4
REFUSAL_SECONDS = 0.5

_FULL = Failure(Cause.OVERLOADED, "The gateway has run out of file descriptors. Try again, or raise its limit.")
_BODY = orjson.dumps(openai_shape(_FULL))
_REFUSAL = (
    b"HTTP/1.1 503 Service Unavailable\r\ncontent-type: application/json\r\nretry-after: 2\r\n"
    b"connection: close\r\ncontent-length: %d\r\n\r\n%b" % (len(_BODY), _BODY)
)


class Connection(HttpToolsProtocol):
    _head_bytes: int | None = 0
    """None between the end of one request's head and the end of its body."""
    _head_timer: asyncio.TimerHandle | None = None
    _refusing = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        # The lowest free number is always the one given out, so it says how many are in use.
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        left = limit - transport.get_extra_info("socket").fileno()
        self._refusing = limit > 0 and left <= SPARE_DESCRIPTORS
        if self._refusing:
            # Closing before the request has come can lose the answer, so that is the last resort.
            self._head_timer = self.loop.call_later(REFUSAL_SECONDS * (left > LAST_DESCRIPTORS), self._refuse)
        else:
            self._head_timer = self.loop.call_later(HEAD_SECONDS, transport.close)

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_head_timer()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._refusing:
            self._refuse()
            return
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

    def _refuse(self) -> None:
        if not self.transport.is_closing():
            self.transport.write(_REFUSAL)
            self.transport.close()

    def _stop_head_timer(self) -> None:
        if self._head_timer:
            self._head_timer.cancel()
            self._head_timer = None
