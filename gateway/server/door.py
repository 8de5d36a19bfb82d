"""Keeps a gateway that has no keys to its own machine."""

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from gateway.apis import errors
from gateway.failure import Cause, Failure
from gateway.server import headers, keys
from gateway.server.service import Service

_FOR_ANYONE = ("/health", "/ready", "/ui", "/admin")
"""Load balancers ask the first two. The page holds no data, and admin has stricter rules of its own."""
_OWN_MACHINE = (
    "This gateway has no auth.keys, so it serves only its own machine, as localhost or 127.0.0.1. "
    "Set auth.keys, or let anyone in with auth.open (serve --open)."
)


class Door:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app = app
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or self._service.config.auth.keys or not (reason := self._objection(scope)):
            await self._app(scope, receive, send)
            return
        failure = Failure(Cause.FORBIDDEN, reason)
        shape = errors.anthropic_shape if "/messages" in scope["path"] else errors.openai_shape
        response = JSONResponse(shape(failure), failure.status)
        response.raw_headers += headers.naming(headers.request_id(dict(scope["headers"])), scope["path"])
        await response(scope, receive, send)

    def _objection(self, scope: Scope) -> str | None:
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        if any(path == each or path.startswith(f"{each}/") for each in _FOR_ANYONE):
            return None
        given, allowed = dict(scope["headers"]), self._service.config.cors.origins
        if not self._service.is_open and not (came_by_loopback(scope) and keys.has_loopback_host(given)):
            return _OWN_MACHINE
        if (origin := keys.foreign_origin(given)) and origin not in allowed and "*" not in allowed:
            return f"This gateway has no auth.keys, so a page from {origin[:200]} may use it only if in cors.origins."
        return None


def came_by_loopback(scope: Scope) -> bool:
    """Under a server that it did not start, the gateway knows only the address that this connection came in on."""
    return keys.is_loopback((scope.get("server") or (None,))[0])
