"""The exact list of routes. Engines keep admin routes under /v1 too, so nothing passes by its prefix."""

import re
from functools import partial
from typing import Annotated, Literal

from fastapi import FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Lifespan

from gateway.apis import APIS, errors
from gateway.apis.responses import record
from gateway.failure import Cause, Failure, Refusal
from gateway.json import Json
from gateway.server import headers, keys, status, ui
from gateway.server.admin import admin_routes
from gateway.server.cors import Cors
from gateway.server.door import Door
from gateway.server.endpoint import Endpoints
from gateway.server.service import Service
from gateway.server.stored import StoredResponses
from gateway.threads import in_thread, working_for

UNREADY_FAILURES = 3
"""A loop that fails once and goes on is no reason for a load balancer to drop the gateway."""


def build_app(service: Service, lifespan: Lifespan[FastAPI]) -> FastAPI:
    """The gateway's own routes."""
    app = FastAPI(title="llm-gateway", lifespan=lifespan, openapi_url=None, redirect_slashes=False)
    _add_own_routes(app, service)
    app.include_router(admin_routes(service))
    ui.add_page(app)
    for kind in (Refusal, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _refuse)
    return app


def with_endpoints(app: ASGIApp, service: Service) -> ASGIApp:
    """Adds the engines' routes, CORS for all of the clients', and the rules of a gateway with no keys."""
    return Door(Cors(Endpoints(app, service), service), service)


def _add_own_routes(app: FastAPI, service: Service) -> None:
    @app.get("/v1/models")
    async def list_models(request: Request) -> Response:
        _, key = keys.client_of(dict(request.scope["headers"]), service.config.auth)
        catalog = service.roster.catalog
        return _json(request, {"object": "list", "data": [catalog.card(name) for name in catalog.names(key)]})

    @app.get("/v1/models/{name:path}")
    async def get_model(request: Request, name: str) -> Response:
        _, key = keys.client_of(dict(request.scope["headers"]), service.config.auth)
        catalog = service.roster.catalog
        # Clients and proxies merge the two slashes of /v1/models//models/grok-2.
        name = f"/{name}" if name not in catalog.models and f"/{name}" in catalog.models else name
        catalog.require(name, key)
        return _json(request, catalog.card(name))

    def stored_for(request: Request) -> StoredResponses:
        name, _ = keys.client_of(dict(request.scope["headers"]), service.config.auth)
        working_for.set(name)
        return StoredResponses(service.state, service.config.responses, name)

    @app.get("/v1/responses/{response_id}")
    async def get_response(request: Request, response_id: str, stream: bool = False) -> Response:
        response = await stored_for(request).get(response_id)
        if stream:
            raise Refusal(Cause.INVALID_REQUEST, "A stored response cannot be streamed. Leave `stream` out.", "stream")
        return _json(request, response)

    @app.get("/v1/responses/{response_id}/input_items")
    async def list_input_items(
        request: Request,
        response_id: str,
        after: str | None = None,
        limit: Annotated[int, Query(ge=1, le=100)] = 20,
        order: Literal["asc", "desc"] = "desc",
    ) -> Response:
        items = await stored_for(request).input_items(response_id)
        return _json(request, record.page(items if order == "asc" else items[::-1], after, limit))

    @app.get("/v1/responses")
    async def refuse_websocket() -> Response:
        raise Refusal(Cause.NO_WEBSOCKET, "This gateway has no WebSocket. Use POST /v1/responses.")

    @app.delete("/v1/responses/{response_id}")
    async def delete_response(request: Request, response_id: str) -> Response:
        await stored_for(request).delete(response_id)
        return _json(request, {"id": response_id, "object": "response", "deleted": True})

    @app.api_route("/health", methods=["GET", "HEAD"])
    async def health(request: Request) -> Response:
        return _json(request, {"status": "ok"})

    @app.api_route("/ready", methods=["GET", "HEAD"])
    async def ready(request: Request) -> Response:
        if service.closing or not service.started:
            raise Refusal(Cause.SHUTTING_DOWN, f"This gateway is {'shutting down' if service.closing else 'starting'}.")
        if any(loop.times >= UNREADY_FAILURES for loop in service.failing_loops()):
            raise Refusal(Cause.NO_BACKEND, "A part of this gateway keeps failing. Its status and its log say which.")
        return _json(request, {"status": "ready"})

    @app.get("/metrics")
    async def metrics(request: Request) -> Response:
        levels = status.levels(service)
        name_keys = keys.may_see_key_names(dict(request.scope["headers"]), service.config.auth)
        # A large fleet's page takes long enough to write that streams would notice.
        text = await in_thread(partial(service.telemetry.metrics.render, levels, name_keys))
        return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)


def _json(request: Request, body: Json, status_code: int = 200) -> Response:
    return JSONResponse(body, status_code, {"x-request-id": headers.request_id(dict(request.scope["headers"]))})


async def _refuse(request: Request, error: Exception) -> Response:
    path = request.scope["path"]
    if isinstance(error, Refusal):
        failure = error.failure
    elif isinstance(error, RequestValidationError):
        failure = Failure(
            Cause.INVALID_REQUEST, "; ".join(f"{each['loc'][-1]}: {each['msg']}" for each in error.errors())
        )
    else:
        failure = Failure(Cause.NOT_FOUND, no_such_route(request.method, path))
    shape = errors.anthropic_shape if "/messages" in path else errors.openai_shape
    response = _json(request, shape(failure), failure.status)
    response.raw_headers += headers.for_failure(failure)
    return response


def no_such_route(method: str, path: str) -> str:
    routes = {"/v1/models": "GET"} | dict.fromkeys(APIS, "POST")
    said = f"There is no route {method} {path[:200]}."
    tidy = re.sub(r"/+", "/", path).rstrip("/")
    if tidy in routes:
        return f"{said} Use {routes[tidy]} {tidy}."
    if f"/v1{tidy}" in routes:
        return f"{said} Add /v1 to the end of the client's base URL: the route is /v1{tidy}."
    if tidy.removeprefix("/v1") in routes:
        return f"{said} Remove /v1 from the end of the client's base URL: the route is {tidy.removeprefix('/v1')}."
    return f"{said} The routes for clients are {', '.join(routes)}. The status page is /ui."
