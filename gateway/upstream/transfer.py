"""An attempt's connection and its clocks. The engine is stopped if the attempt is given up."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from urllib.parse import quote

import httpx

from gateway.answer.checks import check
from gateway.background import Deadline, drop_tracebacks
from gateway.engines import errors
from gateway.failure import Cause, Failure, Refusal
from gateway.json import Json, dumps
from gateway.request import Upload
from gateway.telemetry import AttemptReport, Place
from gateway.threads import in_thread
from gateway.upstream.attempt import Attempt
from gateway.upstream.client import MAX_ERROR_BYTES, NETWORK_ERRORS, Client, connection_failure, read_whole
from gateway.upstream.transport import reader_of, rest_of

USAGE_SECONDS = 5
"""How long to wait for the usage that follows the last finish."""
LINGER_SECONDS = 0.25
"""How long to wait for the end of a finished body, which lets its connection be used again."""
ABORT_SECONDS = 5
"""How long an engine has to take the order to stop. Some heed it only while the attempt's connection is open."""
ABORT_WAIT_SECONDS = 0.5
"""How much of that the rescue waits for, since the engine may be dead."""
ASSUMED_TOKEN_SECONDS = 0.1
ASSUMED_TOKEN_LIMIT = 4096
TURN_BYTES = 2**14
"""After so much of a stream, its memory is counted and other requests get a turn."""

RESTFUL_BYTES = 2**13
"""A longer read already holds many tokens, and resting after it would hold up an engine that is so fast."""

_CANCELLED = Failure(Cause.CANCELLED, "was stopped, because the request had ended")
# vLLM says in `metadata` how to read embeddings that come as bytes.
_DESCRIBE_BODY = ("content-type", "metadata")

Emit = Callable[[bytes], Awaitable[None]]
Reserve = Callable[[int], None]
"""Told how many bytes the answer takes. Raises a Refusal if there is no room for them."""


class Transfer:
    def __init__(self, client: Client, attempt: Attempt, emit: Emit, reserve: Reserve) -> None:
        self.started = self._ended = time.monotonic()
        self._client = client
        self._attempt = attempt
        self._request = attempt.answer.request
        self._server = attempt.target.server
        self._emit = emit
        self._reserve = reserve
        self._first_output: float | None = None
        self._last_output = 0.0
        self._writing_seconds = 0.0
        self._response: httpx.Response | None = None
        self._engine_is_done = False
        self._over = asyncio.Future[Exception | None]()
        """Done once nothing more may be added to the answer, with what cut the reading short."""

    async def run(self) -> None:
        """Afterwards the attempt is closed, unless this was cancelled."""
        attempt, timeouts = self._attempt, self._request.settings.timeouts
        period = min(timeouts.stall, timeouts.first_token)
        deadline = Deadline(self._first_wait(), period, lambda: self._end_reading(_Silence()))
        self._server.awaited[deadline] = deadline.at - timeouts.first_token
        # In a task of its own, each token wakes two frames instead of the whole server's, and a cancelled request
        # can tell the engine to stop before the connection closes.
        reader = asyncio.create_task(self._read(deadline))
        try:
            self._take_error(await self._over)
            verdict = None
            if draft := attempt.draft():
                verdict = await in_thread(partial(check, draft)) if draft.needs_schemas else check(draft)
            if unsent := attempt.close(verdict):  # With any pause here, a keep-alive could overtake it.
                await self._emit(unsent)
        except BaseException:
            attempt.failure = _CANCELLED
            raise
        finally:
            self._ended = time.monotonic()
            deadline.cancel()
            del self._server.awaited[deadline]
            await self._stop(reader)

    def report(self, place: Place, method: str | None = None) -> AttemptReport:
        attempt, transcript = self._attempt, self._attempt.answer.transcript
        tokens, kept = attempt.tally.tokens, max(transcript.tokens - transcript.earlier_tokens, 0)
        return AttemptReport(
            place,
            method,
            attempt.failure,
            attempt.trip,
            self._ended - self.started,
            self._first_output and self._first_output - self.started,
            self._token_seconds(tokens),
            attempt.tally.prompt_tokens,
            tokens,
            max(tokens - kept, 0) if attempt.failure else 0,
            attempt.judge.spared,
        )

    def _token_seconds(self, tokens: int) -> float | None:
        """The engine's pace, unless there were too few tokens to tell or a slow client set it."""
        span = self._last_output - (self._first_output or math.inf)
        if self._attempt.tally.outputs < 2 or span <= 0 or self._writing_seconds > max(span / 2, 0.1):
            return None
        return span / max(tokens / self._request.choices - 1, 1)

    def _first_wait(self) -> float:
        request, target = self._request, self._attempt.target
        if self._attempt.plan.streamed or not request.route.guarded:
            return request.settings.timeouts.first_token
        tokens = min(filter(None, (self._attempt.plan.token_limit, target.card.context)), default=ASSUMED_TOKEN_LIMIT)
        return request.settings.timeouts.first_token + max(tokens, 0) * (target.token_seconds or ASSUMED_TOKEN_SECONDS)

    def _end_reading(self, error: Exception | None) -> None:
        if not self._over.done():
            self._over.set_result(error)

    async def _read(self, deadline: Deadline) -> None:
        request, plan = self._request, self._attempt.plan
        path, connect = plan.path, request.settings.timeouts.connect
        try:
            packed_as, body = _packed(plan.body, request.caller.upload)
            response = self._response = await self._client.send(
                self._server, path, body, connect=connect, headers=plan.headers, content_type=packed_as
            )
            content_type = response.headers.get("content-type", "").partition(";")[0]
            may_stream = request.route.guarded or request.streamed
            if response.status_code == 200 and content_type == "text/event-stream" and may_stream:
                await self._read_stream(response, deadline)
            else:
                await self._read_whole(response, content_type, deadline)
        except (Refusal, *NETWORK_ERRORS) as error:
            drop_tracebacks(error)
            self._end_reading(error)
        except Exception as error:
            self._end_reading(error)
        self._end_reading(None)

    async def _read_whole(self, response: httpx.Response, content_type: str, deadline: Deadline) -> None:
        self._engine_is_done = True
        if response.status_code != 200:
            raise Refusal.of(errors.from_response(response.status_code, await read_whole(response, MAX_ERROR_BYTES)))
        if self._request.streamed and self._attempt.plan.streamed:
            raise Refusal(Cause.BAD_RESPONSE, "answered a streamed request with something that is not a stream")
        read, body = reader_of(response), bytearray()
        while (chunk := await read()) and not self._over.done():
            body += chunk
            self._reserve(len(body))
        if self._over.done():  # An engine's answer to being stopped is no sign that it can generate.
            return
        self._server.last_output, deadline.at = time.monotonic(), math.inf
        if content_type in self._request.route.other_types:
            said = [(name, response.headers[name]) for name in _DESCRIBE_BODY if name in response.headers]
            self._attempt.answer.headers[:] = [(name.encode(), value.encode()) for name, value in said]
        for _ in self._attempt.feed_whole(body, content_type):
            await asyncio.sleep(0)
            if self._over.done():
                return

    async def _read_stream(self, response: httpx.Response, deadline: Deadline) -> None:
        attempt, server, timeouts = self._attempt, self._server, self._request.settings.timeouts
        silence = timeouts.first_token if self._request.has_tools else timeouts.stall
        read, rest, feed, emit = reader_of(response), rest_of(response), attempt.feed, self._emit
        is_over, clock = self._over.done, time.monotonic
        outputs = in_turn = 0
        while chunk := await read():
            if attempt.done or is_over():
                continue
            now = clock()
            # The clock stops while the client is written to, since the engine is not to blame for a slow one.
            left, deadline.at = deadline.at - now, math.inf
            for data in feed(chunk):
                await (emit(data) if data else asyncio.sleep(0))
                if is_over():
                    return
            later = clock()
            self._writing_seconds += later - now
            if attempt.tally.outputs != outputs:
                outputs, left = attempt.tally.outputs, silence
                self._first_output = self._first_output or now
                self._last_output = server.last_output = now
            deadline.at = later + left
            if attempt.failure:
                return
            if attempt.tally.finished or attempt.done:
                self._engine_is_done = True
                deadline.expire_in(min(left, LINGER_SECONDS if attempt.done else min(USAGE_SECONDS, timeouts.stall)))
            elif len(chunk) < RESTFUL_BYTES and attempt.trails:
                rest()
            if (in_turn := in_turn + len(chunk)) > TURN_BYTES:
                in_turn = 0
                self._reserve(attempt.answer.transcript.size)
                await asyncio.sleep(0)

    def _take_error(self, error: Exception | None) -> None:
        attempt = self._attempt
        if isinstance(error, Refusal):
            attempt.fail(error.failure)
        elif error and not isinstance(error, (_Silence, *NETWORK_ERRORS)):
            raise error
        elif error and not (attempt.tally.finished or attempt.done):
            attempt.fail(self._cut_off(error))

    def _cut_off(self, error: Exception) -> Failure:
        attempt = self._attempt
        if isinstance(error, _Silence):
            return Failure(Cause.STALL, "stalled mid-answer" if attempt.tally.outputs else "sent no output in time")
        failure = connection_failure(error)
        if failure.cause is Cause.OVERLOADED and self._response:
            return Failure(
                Cause.OVERLOADED, "was stopped, because the gateway has run out of file descriptors or memory"
            )
        if attempt.tally.outputs:
            return Failure(Cause.LOST, "dropped the connection mid-answer")
        if failure.cause is not Cause.LOST and self._response is None:
            self._engine_is_done = True
            return failure
        if self._request.route.guarded and not attempt.plan.streamed:  # it may have been generating all along
            return Failure(Cause.LOST, "dropped the connection")
        return Failure(Cause.BAD_RESPONSE, "dropped the connection before any output")

    async def _stop(self, reader: asyncio.Task[None]) -> None:
        path = self._server.engine.abort_path
        if path is None or "rid" not in self._attempt.plan.body or self._engine_is_done:
            return await self._hang_up(reader)
        try:
            await asyncio.wait([self._client.aborts.spawn(self._abort(path, reader))], timeout=ABORT_WAIT_SECONDS)
        finally:
            if self._response:  # Its connection stays open, and nothing more can reach the client.
                reader.cancel()

    async def _abort(self, path: str, reader: asyncio.Task[None]) -> None:
        """Tell the engine to stop, where closing the connection is not enough. This may outlast the request."""

        async def abort(rid: str) -> None:
            with suppress(Refusal, *NETWORK_ERRORS):
                order = dumps({"rid": rid})
                await self._client.fetch(
                    self._server.as_admin(), path, order, connect=ABORT_SECONDS, limit=MAX_ERROR_BYTES
                )

        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(ABORT_SECONDS):
                    await asyncio.gather(*map(abort, {self._attempt.plan.body["rid"], *self._attempt.tally.ids}))
        finally:
            await self._hang_up(reader)

    async def _hang_up(self, reader: asyncio.Task[None]) -> None:
        try:
            if reader.cancel():
                await asyncio.wait([reader])
        finally:
            if self._response:
                with suppress(*NETWORK_ERRORS):
                    await self._response.aclose()


def _packed(body: Json, upload: Upload | None) -> tuple[bytes, bytes]:
    """The content type and the bytes of a request's body."""
    if upload is None:
        return b"application/json", dumps(body)
    fields = {name: dumps(value).decode() if isinstance(value, dict) else value for name, value in body.items()}
    # httpx escapes the file's name but not its type, which must not be able to end a header.
    file = upload.file_name or "audio", upload.content, quote(upload.content_type, safe="/+;=, ")
    form = httpx.Request("POST", "/", data=fields, files={"file": file})
    return form.headers["content-type"].encode(), form.read()


class _Silence(Exception):
    """An attempt's clock ran out."""
