"""The simulated server: its life, its routes, and what it lets a test see and break."""

import asyncio
import json
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import orjson
from aiohttp import web

from gateway.simulator.apis import APIS, Api
from gateway.simulator.controls import control_for
from gateway.simulator.faults import (
    Fault,
    FaultQueue,
    Flood,
    HttpError,
    Json,
    NullVectors,
    Salad,
    StubbornLoop,
    TokenFault,
    Until,
)
from gateway.simulator.generation import Generation
from gateway.simulator.probes import answer_probe
from gateway.simulator.record import Record
from gateway.simulator.refusals import Refusal, chosen_adapter
from gateway.simulator.reply import Reply, json_response
from gateway.simulator.scheduler import POLL_SECONDS, Scheduler
from gateway.simulator.settings import Settings
from gateway.simulator.utilities import AUDIO, UTILITIES, embed, read_form, transcribe

_EMBEDDINGS = "/v1/embeddings"
_POST_ROUTES = {*APIS, *UTILITIES, *AUDIO, _EMBEDDINGS}
_RECORDS_KEPT = 1000
_MAX_BODY_BYTES = 100 * 1024 * 1024
_IDLE_SECONDS = 5  # when both engines close an unused connection


@dataclass(eq=False)
class SimulatedEngine(Settings):
    """A vLLM or SGLang server in the caller's event loop. See `Settings` for its arguments.

    `requests` holds the latest POSTs and `probes` the latest GETs and questions about the template. Calls to
    /abort_request are in `aborts` instead.
    `fault_for` is asked about each generation request that no queued fault applies to, and `on_request` is told of
    every request.
    """

    def __post_init__(self) -> None:
        self.requests: deque[Record] = deque(maxlen=_RECORDS_KEPT)
        self.probes: deque[Record] = deque(maxlen=_RECORDS_KEPT)
        self.aborts: list[str] = []
        self.flushes = self.restarts = 0
        self.peak_running = 0
        self.fault_for: Callable[[Json], Fault | None] | None = None
        self.on_request: Callable[[Record], None] = lambda record: None
        self._faults = FaultQueue()
        self._scheduler = Scheduler(self)
        self._generations: set[Generation] = set()
        self._server: web.Server | None = None
        self._listener: asyncio.Server | None = None

    @property
    def url(self) -> str:
        return f"http://[{self.host}]:{self.port}" if ":" in self.host else f"http://{self.host}:{self.port}"

    @property
    def running(self) -> int:
        """Generations in progress, those waiting for a slot included."""
        return sum(not generation.task.done() for generation in self._generations)

    @property
    def connections(self) -> int:
        return len(self._transports())

    def fail(
        self, fault: Fault, times: int | None = 1, when: Callable[[Json], bool] | None = None, until: Until = "healed"
    ) -> None:
        """Queues a fault for the next `times` generation requests (None: all) whose body satisfies `when`.

        An `HttpError` also strikes embeddings and the other routes that generate nothing.
        `until` names the mildest cure that clears it.
        """
        self._faults.add(fault, times, when, until)

    def heal(self) -> None:
        """Clears the queued faults."""
        self._faults.clear()

    async def start(self) -> None:
        if self._listener:
            return
        self._server = web.Server(
            self._handle, handler_cancellation=True, access_log=None, keepalive_timeout=_IDLE_SECONDS
        )
        loop = asyncio.get_running_loop()
        self._listener = await loop.create_server(self._server, self.host, self.port, backlog=4096)
        self.port = self._listener.sockets[0].getsockname()[1]

    async def stop(self) -> None:
        """Dies as if killed: connections are cut and the prefix cache is lost."""
        listener, self._listener = self._listener, None
        if listener is None:
            return
        listener.close()
        # A connection that was accepted a moment ago takes a few turns of the loop to appear.
        for _ in range(4):
            for transport in self._transports():
                transport.abort()
            for generation in self._generations:
                generation.task.cancel()
            await asyncio.sleep(0)
        self._scheduler.forget_prefixes()

    def flush(self) -> None:
        self.flushes += 1
        self._scheduler.forget_prefixes()
        self._faults.clear("flushed")

    async def restart(self, loading_seconds: float = 0) -> None:
        await self.stop()
        self.restarts += 1
        self._faults.clear("flushed", "restarted")
        self.asleep = self.weights_discarded = self.hung = False
        await asyncio.sleep(loading_seconds)
        await self.start()

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.stop()

    def _transports(self) -> list[asyncio.Transport]:
        return [handler.transport for handler in self._server.connections if handler.transport] if self._server else []

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        record = Record(request.path, dict(request.query), request.headers)
        try:
            raw = await request.clone(client_max_size=_MAX_BODY_BYTES).read()
        except ConnectionError:
            return web.Response(status=400)
        body = read_form(raw, request.headers.get("content-type", "")) if record.path in AUDIO else _parse(raw)
        record.body = body or {}
        if record.path != "/abort_request":
            (self.probes if request.method == "GET" or record.asks_for_template else self.requests).append(record)
            self.on_request(record)
        while self.hung:  # noqa: ASYNC110
            await asyncio.sleep(POLL_SECONDS)
        if not self._authorized(record):
            return json_response({"error": "Unauthorized"}, 401)
        try:
            response = await self._route(request, record, well_formed=body is not None)
        except Refusal as refusal:
            return json_response(refusal.body(self.flavor), refusal.status)
        return json_response({"detail": "Not Found"}, 404) if response is None else response

    def _authorized(self, record: Record) -> bool:
        if self.admin_key and (record.path == "/abort_request" or control_for(record.path, self)):
            return record.headers.get("authorization") == f"Bearer {self.admin_key}"
        if self.flavor == "vllm":
            needs_key = record.path.startswith("/v1")
        else:
            needs_key = not record.path.startswith(("/health", "/metrics", "/ready"))
        return not (self.api_key and needs_key) or record.headers.get("authorization") == f"Bearer {self.api_key}"

    async def _route(self, request: web.BaseRequest, record: Record, *, well_formed: bool) -> web.StreamResponse | None:
        path = record.path
        if path in self.missing_routes:
            return None
        control = control_for(path, self)
        if request.method == "GET" and (path in _POST_ROUTES or control):
            return json_response({"detail": "Method Not Allowed"}, 405)
        if request.method == "GET":
            return answer_probe(path, self, self._scheduler)
        if control:
            return await control(self, record)
        if path == "/abort_request" and self.flavor == "sglang":
            return self._abort(record.body)
        if path == "/v1/load_lora_adapter":
            return web.Response(text="Success")
        if path not in _POST_ROUTES:
            return None
        if not well_formed:
            raise Refusal("1 validation error:\n  {'type': 'json_invalid', 'loc': 'body', 'msg': 'JSON decode error'}")
        record.adapter = chosen_adapter(self, record.body)
        if path in APIS:
            return await self._generate(APIS[path](self, record), request)
        if not record.asks_for_template:
            if isinstance(fault := self._faults.take(record.body, HttpError), HttpError):
                return self._http_error(fault, record)
            await self._scheduler.awake()
        with _refusing_malformed_fields():
            if path in AUDIO:
                return transcribe(path, record.body)
            if path == _EMBEDDINGS:
                record.fault = self._faults.take(record.body, NullVectors)
                return embed(self, record.body, null=record.fault is not None)
            return json_response(UTILITIES[path](self, record.body))

    async def _generate(self, api: Api, request: web.BaseRequest) -> web.StreamResponse:
        reply = Reply(request, streamed=api.streamed)
        try:
            with _refusing_malformed_fields():
                api.read()
            self._check_request_id(api.record)
        except Refusal as refusal:
            if not (refusal.late and api.streamed):
                raise
            await reply.write(api.opening() + api.error(refusal))
            return reply.response
        fault = self._choose_fault(api.body)
        if isinstance(fault, HttpError):
            return self._http_error(fault, api.record)
        generation = Generation(api, reply, self._scheduler, fault if isinstance(fault, TokenFault) else None)
        self._generations.add(generation)
        generation.task.add_done_callback(lambda _: self._generations.discard(generation))
        if len(self._generations) > self.peak_running:
            self.peak_running = max(self.peak_running, self.running)
        return await generation.respond()

    def _choose_fault(self, body: Json) -> Fault | None:
        if self.weights_discarded:
            return Salad()
        if body.get("logit_bias"):
            return Flood()
        fault = self._faults.take(body, HttpError, TokenFault) or (self.fault_for(body) if self.fault_for else None)
        return None if isinstance(fault, StubbornLoop) and body.get("repetition_penalty") not in (None, 1) else fault

    def _check_request_id(self, record: Record) -> None:
        request_id = record.headers.get("x-request-id")
        if not request_id or not self.has("refuses_live_request_id"):
            return
        live = (each.record for each in self._generations if not each.task.done())
        if any(other.headers.get("x-request-id") == request_id for other in live):
            raise Refusal(f"Request id {request_id} already running.", late=True)

    def _http_error(self, fault: HttpError, record: Record) -> web.Response:
        record.fault = fault
        body = fault.body
        if body is None:
            body = orjson.dumps(Refusal(fault.message, fault.status).body(self.flavor))
        headers = {"content-type": fault.content_type, **fault.headers}
        return web.Response(status=fault.status, body=body, headers=headers)

    def _abort(self, body: Json) -> web.Response:
        rid = str(body.get("rid", ""))
        self.aborts.append(rid)
        for generation in self._generations:
            generation.abort("" if body.get("abort_all") else rid)
        return web.Response()


def _parse(raw: bytes) -> Json | None:
    try:
        body = json.loads(raw)
    except ValueError:
        return None
    return body if isinstance(body, dict) else None


@contextmanager
def _refusing_malformed_fields() -> Iterator[None]:
    """Stands in for the engines' schemas: a field of the wrong shape is a 400, never a 500."""
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
        raise Refusal(f"1 validation error:\n  {error!r}") from error
