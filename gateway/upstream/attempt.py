"""One request to one replica, with its clocks, and the engine stopped if it is given up."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import httpx
import orjson

from gateway.background import Deadline
from gateway.engines import Card
from gateway.failure import Cause, Failure, Refusal
from gateway.guard import Rules
from gateway.telemetry import Place, Step
from gateway.upstream.client import NETWORK_ERRORS, Client, Headers, chunks_of, connection_failure, read_whole
from gateway.upstream.reading import MALFORMED, Reading
from gateway.upstream.server import Server
from gateway.upstream.tally import Tally
from gateway.wire import Answer, Event, Guarded, Json, errors
from gateway.wire.call import encode_body

MAX_WHOLE_BYTES = 128 * 2**20
MAX_ERROR_BYTES = 2**20
ABORT_SECONDS = 0.5
USAGE_SECONDS = 5
"""How long to wait for the usage that follows the last finish."""
LINGER_SECONDS = 0.25
"""How long to wait for the end of a finished body, which lets its connection be used again."""
ASSUMED_TOKEN_SECONDS = 0.1
ASSUMED_TOKEN_LIMIT = 4096

Emit = Callable[[bytes], Awaitable[None]]


@dataclass(frozen=True, slots=True)
class Target:
    server: Server
    card: Card
    token_seconds: float | None = None
    """Its measured time for each token."""


class Attempt:
    """Adds one replica's output to an answer. After `run`, its attributes say what happened."""

    def __init__(
        self,
        client: Client,
        target: Target,
        answer: Answer,
        model: str,
        rules: Rules | None,
        *,
        overrides: Json | None = None,
        keep_transcript: bool = False,
    ) -> None:
        call, engine = answer.call, target.server.engine
        self.body = engine.prepare(answer.begin(model, engine) | (overrides or {}), call, target.card)
        self.tally = Tally(call.dialect.token_limit(self.body), target.card.context)
        self.reading = Reading(call, self.tally, rules, answer.text, keep_transcript)
        self.failure: Failure | None = None
        self.ending = b""
        """The answer's last bytes, if this attempt made it whole."""
        self.started = self._ended = time.monotonic()
        self.first_output: float | None = None
        self._last_output = 0.0
        self._writing_seconds = 0.0
        self._client = client
        self._target = target
        self._answer = answer
        self._response: httpx.Response | None = None
        self._sending: asyncio.Task[httpx.Response] | None = None
        self._engine_is_done = False
        self._ids: set[str] = {self.body["rid"]} if engine.abort_path and "rid" in self.body else set()

    @property
    def token_seconds(self) -> float | None:
        """The engine's pace, unless there were too few tokens to tell or a slow client set it."""
        span = self._last_output - (self.first_output or math.inf)
        if self.tally.outputs < 2 or span <= 0 or self._writing_seconds > max(span / 2, 0.1):
            return None
        return span / max(self.tally.tokens / self._answer.call.choices - 1, 1)

    def report(self, place: Place, method: str | None = None) -> Step:
        tokens = self.tally.tokens
        return Step(
            place,
            method,
            self.failure,
            self.reading.trip,
            self._ended - self.started,
            self.first_output and self.first_output - self.started,
            self.token_seconds,
            self.tally.prompt_tokens,
            tokens,
            max(tokens - self._answer.kept_tokens, 0) if self.failure else 0,
        )

    async def run(self, emit: Emit, headers: Headers = (), query: str = "") -> Failure | None:
        timeouts = self._answer.call.settings.timeouts
        deadline = Deadline(self._first_wait(), period=min(timeouts.stall, timeouts.first_token))
        self.failure = Failure(Cause.CANCELLED, "was stopped, because the request had ended")
        try:
            try:
                async with deadline:
                    await self._exchange(deadline, emit, headers, query)
            except NETWORK_ERRORS as error:
                if not (self.reading.finished or self.reading.done):
                    raise self._cut_off(error, deadline.expired) from None
            if (released := self.reading.close()) and (data := _fitting(self._answer.accept, released)):
                await emit(data)
            if self.reading.failure is None:
                self.ending = _fitting(self._answer.end)
            self.failure = self.reading.failure
        except Refusal as refusal:
            self.failure = refusal.failure
        finally:
            self._ended = time.monotonic()
            await self._stop_engine()
        if self.failure:
            self.failure = self._target.server.redacted(self.failure)
            with suppress(*MALFORMED):  # there is then no sound part to keep
                self._answer.abandon(self.reading.trip, self.reading.rejected)
        return self.failure

    def _first_wait(self) -> float:
        call = self._answer.call
        if call.streams_upstream or not call.dialect.guarded:
            return call.settings.timeouts.first_token
        tokens = min(call.token_limit or math.inf, self._target.card.context or call.token_limit or ASSUMED_TOKEN_LIMIT)
        return call.settings.timeouts.first_token + max(tokens, 0) * (
            self._target.token_seconds or ASSUMED_TOKEN_SECONDS
        )

    async def _exchange(self, deadline: Deadline, emit: Emit, headers: Headers, query: str) -> None:
        call = self._answer.call
        path, connect = call.dialect.path + query, call.settings.timeouts.connect
        sending = self._client.send(self._target.server, path, encode_body(self.body), connect=connect, headers=headers)
        if self._ids:
            # Cancelling the call would close the connection, and such an engine must be told first.
            self._sending = asyncio.create_task(sending)
            response = self._response = await asyncio.shield(self._sending)
        else:
            response = self._response = await sending
        streaming = response.headers.get("content-type", "").startswith("text/event-stream")
        if response.status_code == 200 and streaming and isinstance(call.dialect, Guarded):
            await self._read_stream(response, call.dialect, deadline, emit)
            return
        self._engine_is_done = True
        if response.status_code != 200:
            raise Refusal.of(errors.from_response(response.status_code, await read_whole(response, MAX_ERROR_BYTES)))
        if call.streamed:
            raise Refusal(Cause.BAD_RESPONSE, "answered a streamed request with something that is not a stream")
        _fitting(self._answer.accept, self.reading.feed_whole(await read_whole(response, MAX_WHOLE_BYTES)))

    async def _read_stream(self, response: httpx.Response, dialect: Guarded, deadline: Deadline, emit: Emit) -> None:
        call, reading, tally, server = self._answer.call, self.reading, self.tally, self._target.server
        timeouts = call.settings.timeouts
        silence = timeouts.first_token if call.silence_expected else timeouts.stall
        clock, outputs = time.monotonic, 0
        async for chunk in chunks_of(response):
            if reading.done:
                continue
            released = reading.feed(dialect, chunk)
            now = clock()
            patience = deadline.at - now
            if tally.outputs != outputs:
                outputs, patience = tally.outputs, silence
                self.first_output = self.first_output or now
                self._last_output = server.last_output = now
            if released and (data := _fitting(self._answer.accept, released)):
                deadline.at = math.inf  # the engine is not to blame for a slow client
                await emit(data)
                now, before = clock(), now
                self._writing_seconds += now - before
            deadline.at = now + patience
            if reading.failure:
                return
            if reading.done or reading.finished:
                self._engine_is_done = True
                deadline.expire_in(LINGER_SECONDS if reading.done else min(USAGE_SECONDS, timeouts.stall))

    def _cut_off(self, error: Exception, timed_out: bool) -> Refusal:
        if timed_out:
            return Refusal(Cause.STALL, "stalled mid-answer" if self.tally.outputs else "sent no output in time")
        if self.tally.outputs:
            return Refusal(Cause.LOST, "dropped the connection mid-answer")
        if self._response:
            return Refusal(Cause.BAD_RESPONSE, "dropped the connection before any output")
        self._engine_is_done = True
        return Refusal.of(connection_failure(error))

    async def _stop_engine(self) -> None:
        try:
            if self._ids and not self._engine_is_done:
                with suppress(TimeoutError):
                    async with asyncio.timeout(ABORT_SECONDS):
                        await asyncio.gather(*map(self._abort, self._ids | self.reading.ids))
        finally:
            if self._sending and self._response is None:
                self._sending.cancel()
                (outcome,) = await asyncio.gather(self._sending, return_exceptions=True)
                self._response = outcome if isinstance(outcome, httpx.Response) else None
            if self._response:
                with suppress(*NETWORK_ERRORS):
                    await self._response.aclose()

    async def _abort(self, rid: str) -> None:
        server, body = self._target.server, orjson.dumps({"rid": rid})
        with suppress(Refusal, *NETWORK_ERRORS):
            await self._client.fetch(
                server, server.engine.abort_path or "", body, connect=ABORT_SECONDS, limit=MAX_ERROR_BYTES
            )


def _fitting(render: Callable[..., bytes], *events: Sequence[Event]) -> bytes:
    """Each event may be well formed and the whole still not, which is the backend's failure too."""
    try:
        return render(*events)
    except MALFORMED:
        raise Refusal(Cause.BAD_RESPONSE, "sent events that do not fit together") from None
