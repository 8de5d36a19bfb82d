"""The one path of every request that goes to an engine. It is plain ASGI, since it is paid for on every token."""

import logging
from typing import cast

from starlette.types import ASGIApp, Receive, Scope, Send

from gateway.answer import Answer
from gateway.apis import APIS, RESPONSES, Api
from gateway.apis.responses import Responses
from gateway.apis.responses.encoder import ResponsesEncoder
from gateway.balance import Routing
from gateway.config import ClientKey
from gateway.failure import Cause, Failure, Refusal
from gateway.json import Body, Json
from gateway.request import Caller, Request, Upload
from gateway.server import headers, keys, rates, restricted
from gateway.server.body import Buffers
from gateway.server.form import parse_form
from gateway.server.parse import parse_body
from gateway.server.reply import Reply
from gateway.server.service import Service
from gateway.server.stored import StoredResponses
from gateway.state import Slot
from gateway.telemetry import Trace
from gateway.telemetry.logs import fields
from gateway.threads import in_thread, working_for

MAX_LOGGED_NAME_CHARS = 200
LONG_BODY_BYTES = 2**17
"""A longer body may hold tens of thousands of turns, so a thread reads it while other streams go on."""

log = logging.getLogger(__name__)


class Endpoints:
    """Takes the engines' routes before FastAPI's router, whose layers would wrap every write."""

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app = app
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        posted = scope["path"].removeprefix(scope.get("root_path", "")) if scope.get("method") == "POST" else ""
        if api := APIS.get(posted):
            await _Handler(self._service, api, scope, receive, send).run()
        else:
            await self._app(scope, receive, send)


class _Handler:
    def __init__(self, service: Service, api: Api, scope: Scope, receive: Receive, send: Send) -> None:
        self._service = service
        self._api = api
        self._config = service.config
        self._headers = dict(scope["headers"])
        self._scope = scope
        self._receive = receive
        self._trace = Trace(headers.request_id(self._headers), api.path)
        self._reply = Reply(receive, send, api, self._trace, self._config.timeouts)
        self._buffers = Buffers(service.budget, self._config)
        self._key: ClientKey | None = None
        self._slot: Slot | None = None

    async def run(self) -> None:
        self._service.telemetry.request_began(self._trace, self._headers)
        self._service.replies.add(self._reply)
        try:
            await self._reply.finish(await self._conclude())
        finally:
            self._service.replies.discard(self._reply)

    async def _conclude(self) -> bytes | Failure:
        """All is released and recorded before the last write, so a client's next request finds it done."""
        trace = self._trace
        ending: bytes | Failure = Failure(Cause.CANCELLED, "The server stopped.")
        try:
            ending = await self._reply.run(self._deliver())
        except Refusal as refusal:
            ending = refusal.failure
        except Exception:
            log.exception("a request failed inside the gateway", extra=fields(request_id=trace.id))
            ending = Failure(Cause.INTERNAL, "The gateway failed. Its log has the details.")
        finally:
            self._buffers.release()
            self._service.telemetry.request_ended(trace, ending if isinstance(ending, Failure) else None)
            if self._key and not trace.only_counts:
                rates.charge(self._service.state, trace.key, self._key, trace.prompt_tokens + trace.tokens)
            if self._slot:
                await self._service.state.release(self._slot)
        return ending.naming(trace.id) if isinstance(ending, Failure) else ending

    async def _deliver(self) -> bytes:
        ending = await self._answer()
        self._buffers.count_answer(len(ending))
        return await self._reply.deliver(ending)

    async def _answer(self) -> Body:
        service, trace = self._service, self._trace
        await self._admit_client()
        body, upload = await self._read_body()
        name = self._resolve_model(body)
        if self._key:
            await rates.admit(service.state, trace.key, self._key)
        stored = StoredResponses(service.state, self._config.responses, trace.key)
        if isinstance(self._api, Responses):
            await stored.expand(body, self._buffers)
        request = await self._read_request(body, name, upload)
        trace.mended(*request.mends)
        answer = Answer(self._api.encoder(request, body))
        routing = Routing(request, self._config, _models(request, self._key), trace.key)
        self._reply.watch(answer)
        ending = await service.relay.run(answer, routing, trace, self._reply.emit, self._buffers.reserve)
        if self._api is RESPONSES and body["store"]:  # before the last event, after which the client may refer to it
            await stored.save(body, cast(ResponsesEncoder, answer.encoder).response)
        return ending

    async def _admit_client(self) -> None:
        if self._service.closing:
            raise Refusal(Cause.SHUTTING_DOWN, "This gateway is shutting down. Try again.")
        await self._service.admission.wait()
        self._trace.key, self._key = keys.client_of(self._headers, self._config.auth)
        self._buffers.key = self._trace.key
        working_for.set(self._trace.key)
        # The slot is taken before the body is read, so that unfinished uploads count too.
        if most := self._key and self._key.max_concurrency:
            self._slot = await self._service.state.take(f"key:{self._trace.key}", most)
            if self._slot is None:
                raise Refusal(Cause.KEY_BUSY, f"This key may have {most} requests at once.")

    async def _read_body(self) -> tuple[Json, Upload | None]:
        raw = await self._buffers.read(self._headers, self._receive, self._reply.interrupt)
        self._reply.watch_client()
        if self._api.multipart:
            return await parse_form(raw, self._headers)
        return await parse_body(raw, self._api.path, self._trace.mended), None

    def _resolve_model(self, body: Json) -> str:
        """Puts the model's own name in the body, and gives the client's name for it."""
        catalog, name = self._service.roster.catalog, body["model"]
        if name not in catalog.models:
            self._trace.asked_for = name[:MAX_LOGGED_NAME_CHARS]
        body["model"] = catalog.require(name, self._key)
        if adapter := body.get("lora_path"):
            if not isinstance(adapter, str):
                raise Refusal(Cause.INVALID_REQUEST, "`lora_path` must be one adapter's name.", "lora_path")
            catalog.require_adapter(adapter, self._key)
            name = body["model"] = adapter
        self._trace.model = body["model"]
        return str(name)

    async def _read_request(self, body: Json, alias: str, upload: Upload | None) -> Request:
        settings = self._config.settings(body["model"])
        caller = Caller(
            alias,
            headers.guard_mode(self._headers, settings.guard),
            headers.forwarded(self._scope["headers"], self._trace.id),
            self._headers.get(b"user-agent", b"").decode("latin-1"),
            upload,
        )
        trusted = self._key.trusted if self._key else not self._service.is_open and keys.is_local_user(self._headers)

        def read() -> Request:
            if not trusted:
                restricted.check(body, self._config.media)
            return self._api.read(body, settings, caller)

        return await in_thread(read) if self._buffers.body_size > LONG_BODY_BYTES else read()


def _models(request: Request, key: ClientKey | None) -> list[str]:
    """The model that was asked for, then the fallbacks that this key may use."""
    fallbacks = request.settings.model.fallbacks
    return [request.body["model"], *(name for name in fallbacks if key is None or key.allows(name))]
