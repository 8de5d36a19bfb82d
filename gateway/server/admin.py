"""The routes under /admin."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import APIRouter, Depends, Request
from fastapi.responses import JSONResponse

from gateway.failure import Cause, Refusal
from gateway.fleet import Backend
from gateway.health.checks import Checks
from gateway.json import Json
from gateway.server import keys, status
from gateway.server.door import came_by_loopback
from gateway.server.lookups import NO_STORE, lookup_routes
from gateway.server.proof import FirstLook
from gateway.server.service import Service


def admin_routes(service: Service) -> APIRouter:
    roster, own_version = service.roster, version("llm-gateway")
    checks = Checks(service.supervisor)
    first_look = FirstLook(service.supervisor, service.tasks)

    async def require_admin(request: Request) -> None:
        private = not (service.exposed or service.is_open) and came_by_loopback(request.scope)
        keys.require_admin(dict(request.scope["headers"]), service.config.auth, private)

    def named(name: str) -> Backend:
        if name not in roster.backends:
            raise Refusal(Cause.NOT_FOUND, f"There is no backend {name[:200]!r}; GET /admin/status lists them.")
        return roster.backends[name]

    async def set_draining(backend: Backend, draining: bool) -> Json:
        roster.set_draining(backend, draining)
        await service.state.sync()
        return {"backend": backend.name, "state": backend.state, "in_flight": backend.load.in_flight}

    @asynccontextmanager
    async def lifespan(app: object) -> AsyncIterator[None]:
        try:
            yield
        finally:
            await checks.close()

    router = APIRouter(prefix="/admin", dependencies=[Depends(require_admin)], lifespan=lifespan)
    router.include_router(lookup_routes(service))

    @router.get("/status")
    async def get_status() -> JSONResponse:
        document, verdict = await status.survey(service)
        if not verdict.problems and await first_look.at(verdict.unproven):
            document, _ = await status.survey(service)
        usage = await service.telemetry.usage.totals()
        return JSONResponse({"version": own_version, **document, "usage": usage}, headers=NO_STORE)

    @router.post("/backends/{name:path}/drain")
    async def drain(name: str) -> Json:
        return await set_draining(named(name), draining=True)

    @router.post("/backends/{name:path}/resume")
    async def resume(name: str) -> Json:
        return await set_draining(named(name), draining=False)

    @router.post("/backends/{name:path}/check")
    async def check(name: str) -> Json:
        return await checks.run(named(name))

    @router.post("/backends/{name:path}/restart", status_code=202)
    async def restart(name: str) -> Json:
        backend = named(name)
        if backend.config.restart is None:
            raise Refusal(Cause.INVALID_REQUEST, f"Backend {name} has no `restart` command in the config file.")
        service.supervisor.monitors[backend].mender.order_restart()
        return {"backend": name, "cure": "restart"}

    return router
