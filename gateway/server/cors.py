"""CORS for the clients' routes, following the config as it is reloaded."""

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from gateway.apis import APIS
from gateway.server.service import Service

_METHODS = ("GET", "POST", "DELETE")
_EXPOSED = ("x-request-id", "request-id", "x-gateway-backend", "x-gateway-attempts", "retry-after", "x-should-retry")


class Cors:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app = self._with_cors = app
        self._service = service
        self._origins: list[str] = []

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        origins = self._service.config.cors.origins
        if not origins or not _is_for_clients(scope):
            await self._app(scope, receive, send)
            return
        if origins is not self._origins:
            # Each SDK sends headers of its own, and adds more with each release.
            self._origins = origins
            self._with_cors = CORSMiddleware(
                self._app, origins, allow_methods=_METHODS, allow_headers=("*",), expose_headers=_EXPOSED
            )
        await self._with_cors(scope, receive, send)


def _is_for_clients(scope: Scope) -> bool:
    path: str = scope.get("path", "").removeprefix(scope.get("root_path", ""))
    return path.startswith("/v1/") or path in APIS
