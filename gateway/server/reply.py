"""The client's end of one request: what is written to it, keep-alives, and noticing that it has gone."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable
from contextlib import suppress
from urllib.parse import quote

import orjson
from starlette.types import Receive, Send

from gateway.answer import Answer
from gateway.apis import Api
from gateway.background import drop_tracebacks
from gateway.config import Timeouts
from gateway.failure import Cause, Failure, Refusal
from gateway.json import Body
from gateway.server import headers
from gateway.telemetry import Trace

PIECE_BYTES = 2**15
"""The most that is written at once. Each piece that the client takes shows that it is still reading."""
PIECES_A_TURN = 32

_JSON = (b"content-type", b"application/json")
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache, no-transform"),
    (b"x-accel-buffering", b"no"),
]
_LEFT = Failure(Cause.CANCELLED, "The client left.")
_NOT_READING = Failure(Cause.CANCELLED, "The client stopped reading.")


class Reply:
    def __init__(self, receive: Receive, send: Send, api: Api, trace: Trace, timeouts: Timeouts) -> None:
        self._receive = receive
        self._send = send
        self._api = api
        self._trace = trace
        self._timeouts = timeouts
        self._scope: asyncio.Timeout | None = None
        self._interruption: Failure | None = None
        self._stream: Answer | None = None
        """Set while the reply is a stream to which events may be added."""
        self._answer_headers = [_JSON]
        self._opened = False
        self._unsent: deque[memoryview] = deque()
        """Kept here, so that a write which is cancelled leaves no half of an event."""
        self._writers = 0
        self._flushing = asyncio.Lock()
        """A keep-alive may be a large event too, and still on its way when output comes."""
        self._last_write = 0.0
        self._watcher: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._keeping_alive: asyncio.Task[None] | None = None

    async def run(self, work: Awaitable[bytes]) -> bytes:
        """Await the work, unless `interrupt` cancels it first: that raises a Refusal."""
        try:
            async with asyncio.timeout(None) as self._scope:
                return await work
        except Refusal as refusal:
            drop_tracebacks(refusal)
            raise
        except TimeoutError as error:
            if self._interruption is None:
                raise
            drop_tracebacks(error)
            raise Refusal.of(self._interruption) from None
        finally:
            for pending in (self._timer, self._watcher):
                if pending:
                    pending.cancel()
            # A cancelled task refers back to this, and the cycle would keep the request's body alive.
            self._scope = self._timer = self._watcher = None

    def interrupt(self, failure: Failure) -> None:
        if self._scope and not self._interruption:
            self._interruption = failure
            self._scope.reschedule(0)

    def watch_client(self) -> None:
        """The body has been read, so the next thing to come from the client is that it has left."""
        self._watcher = asyncio.create_task(self._await_leaving())

    def watch(self, answer: Answer) -> None:
        self._timeouts, self._answer_headers = answer.request.settings.timeouts, answer.headers
        if answer.request.streamed:
            self._stream = answer
            self._start_timer()

    async def emit(self, data: bytes) -> None:
        self._last_write = time.monotonic()
        self._writers += 1
        try:
            if not self._opened:
                await self._start(200, _STREAM_HEADERS)
            if self._unsent or len(data) > PIECE_BYTES:
                await self._write_in_pieces(memoryview(data))
            else:
                await self._send({"type": "http.response.body", "body": data, "more_body": True})
        finally:
            self._writers -= 1

    async def deliver(self, ending: Body) -> bytes:
        """Write a large ending at the client's pace, all but the last piece, which is returned for `finish`."""
        if len(ending) <= PIECE_BYTES:
            return bytes(ending)
        own = self._describing(ending)
        self._stream = None
        self._start_timer()
        self._writers += 1
        if not self._opened:
            await self._start(200, own)
        await self._write_in_pieces(memoryview(ending)[:-PIECE_BYTES])
        return bytes(ending[-PIECE_BYTES:])

    async def finish(self, ending: bytes | Failure) -> None:
        """If nothing more can be said, the response is left incomplete, and so the server closes the connection."""
        keeping_alive, self._keeping_alive = self._keeping_alive, None
        if isinstance(ending, Failure) and (ending.cause is Cause.CANCELLED or (self._opened and not self._stream)):
            if keeping_alive:
                keeping_alive.cancel()
            return
        with suppress(TimeoutError):
            async with asyncio.timeout(self._timeouts.stall):
                if keeping_alive:
                    await keeping_alive
                await self._write_last(ending)

    async def _write_last(self, ending: bytes | Failure) -> None:
        if not isinstance(ending, Failure):
            last = ending
            if not self._opened:
                await self._start(200, self._describing(last))
        elif self._stream and (self._opened or self._stream.encoder.fails_in_stream(ending)):
            last = self._stream.fail(ending)
            if not self._opened:
                await self._start(200, _STREAM_HEADERS)
        else:
            last = orjson.dumps(self._api.error_body(ending))
            await self._start(ending.status, [_JSON, _length(last), *headers.for_failure(ending)])
        await self._send({"type": "http.response.body", "body": b"".join([*self._unsent, last])})

    async def _write_in_pieces(self, data: memoryview) -> None:
        unsent, written = self._unsent, 0
        unsent.extend(data[start : start + PIECE_BYTES] for start in range(0, len(data), PIECE_BYTES))
        async with self._flushing:
            while unsent:
                await self._send({"type": "http.response.body", "body": bytes(unsent[0]), "more_body": True})
                unsent.popleft()
                self._last_write = time.monotonic()
                if (written := written + 1) % PIECES_A_TURN == 0:  # a fast client never makes it wait
                    await asyncio.sleep(0)

    def _describing(self, ending: Body) -> headers.Outgoing:
        return _STREAM_HEADERS if self._stream else [*self._answer_headers, _length(ending)]

    async def _start(self, status: int, own: headers.Outgoing) -> None:
        trace, self._opened = self._trace, True
        fields = [*own, *headers.naming(trace.id, trace.route), (b"x-gateway-attempts", b"%d" % trace.attempts)]
        if trace.backend:
            fields.append((b"x-gateway-backend", quote(trace.backend, safe="@:/[]").encode()))
        await self._send({"type": "http.response.start", "status": status, "headers": fields})

    async def _await_leaving(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        self.interrupt(_LEFT)

    def _start_timer(self) -> None:
        self._last_write = time.monotonic()
        if not self._timer:
            self._tick()

    def _tick(self) -> None:
        """One timer serves the whole request: a write only notes the time, and this works out what is due."""
        quiet, timeouts = time.monotonic() - self._last_write, self._timeouts
        due_in = (timeouts.stall if self._writers else timeouts.heartbeat) - quiet
        if due_in <= 0 and self._writers:
            self.interrupt(_NOT_READING)
            return
        if due_in <= 0:
            self._keeping_alive, due_in = asyncio.create_task(self._keep_alive()), timeouts.heartbeat
        self._timer = asyncio.get_running_loop().call_later(min(due_in, timeouts.heartbeat, timeouts.stall), self._tick)

    async def _keep_alive(self) -> None:
        if self._scope and self._stream and not self._writers and not self._unsent:
            await self.emit(self._stream.keepalive())


def _length(body: Body) -> tuple[bytes, bytes]:
    return b"content-length", b"%d" % len(body)
