"""Builds the parts and joins them, and swaps in a new config on reload."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager

import httpx
from fastapi import FastAPI

from gateway.apis import APIS
from gateway.balance import Balancer
from gateway.config import Config, ConfigError
from gateway.config.reload import without_unlisted, would_open
from gateway.failure import Cause, Failure
from gateway.fleet import Roster
from gateway.health import Blame, Supervisor
from gateway.relay import Relay
from gateway.server import Reload, Service, build_app, with_endpoints
from gateway.server.admission import Admission
from gateway.server.watch import Watch
from gateway.state import state_for
from gateway.store import Retention, Store
from gateway.telemetry import Telemetry
from gateway.telemetry.logs import fields
from gateway.upstream import Client

CUT_OFF_SECONDS = 2
"""How long requests that are cut at shutdown get to stop their engines and send their error."""

_WOULD_OPEN = "auth: the file has lost its keys, which would open the gateway; add one, or set auth.open"

log = logging.getLogger("gateway")


def create_app(config: Config, *, transport: httpx.AsyncBaseTransport | None = None) -> FastAPI:
    """The gateway as an ASGI app, which needs its lifespan run. `transport` carries every call to a backend."""
    gateway = Gateway(config, transport)
    gateway.own_routes.add_middleware(with_endpoints, service=gateway.service)
    return gateway.own_routes


class Gateway:
    def __init__(self, config: Config, transport: httpx.AsyncBaseTransport | None = None) -> None:
        self._client = client = Client(transport)
        store = Store(config.state.path, Retention.of(config))
        state = state_for(config, store)
        telemetry = Telemetry(config, state, store, tuple(APIS), transport)
        roster = Roster(config, state, telemetry)
        balancer = Balancer(roster, state, telemetry)
        supervisor = Supervisor(roster, balancer.dispatcher, client, state, telemetry)
        relay = Relay(
            balancer, Blame(roster, supervisor.monitors, balancer.unanswered, balancer.salts), client, telemetry
        )
        self.service = Service(
            config, roster, balancer, supervisor, relay, state, store, telemetry, Admission(client.lag)
        )
        self.own_routes = build_app(self.service, self._lifespan)
        self.app = with_endpoints(self.own_routes, self.service)
        """Here the engines' routes stand outside FastAPI's own layers, one of which wraps every write."""

    async def reload(self, load: Callable[[], Config]) -> None:
        """If the new config cannot be used, the old one stays, less any key that the new one dropped."""
        service = self.service
        listed_keys = None
        try:
            config = await asyncio.to_thread(load)
            listed_keys = frozenset(digest for _, digest in config.auth.digests)
            if would_open(service.config.auth, config.auth):
                raise ConfigError(_WOULD_OPEN)
            _refuse_fixed_changes(service.config, config)
            await service.supervisor.apply(config)
        except Exception as error:  # whatever a file holds, the next one must still be read
            if listed_keys is None and isinstance(error, ConfigError):
                listed_keys = error.listed_keys
            if listed_keys is not None:
                self._stop_keys_other_than(listed_keys)
            # Only a ConfigError is known to quote no secret.
            reason = str(error) if isinstance(error, ConfigError) else f"it could not be used: {type(error).__name__}"
            service.last_reload = Reload(time.time(), reason)
            service.telemetry.metrics.reloads.add("failed")
            log.error("the config was not reloaded; the old one stays", extra=fields(reason=reason))
            return
        service.config = service.telemetry.config = config
        service.store.retention = Retention.of(config)
        service.state.apply_retention()
        if not config.incidents.excerpts:
            service.telemetry.trips.drop_excerpts()
        service.last_reload = Reload(time.time())
        service.telemetry.metrics.reloads.add("ok")
        log.info("the config was reloaded", extra=fields(backends=len(service.roster.backends)))

    def _stop_keys_other_than(self, listed: frozenset[str]) -> None:
        config = self.service.config
        if stopped := [name for name, digest in config.auth.digests if digest not in listed]:
            self.service.config = config.model_copy(update={"auth": without_unlisted(config.auth, listed)})
            log.warning("keys that the refused file does not list are stopped", extra=fields(keys=",".join(stopped)))

    async def drain(self) -> None:
        """Refuse new work, and give what is running `timeouts.shutdown` to end."""
        service = self.service
        service.closing = True
        service.balancer.close()
        log.info("shutting down", extra=fields(requests=len(service.replies)))
        await self._until_idle(service.config.timeouts.shutdown)
        for reply in service.replies:
            reply.interrupt(Failure(Cause.SHUTTING_DOWN, "The gateway shut down before the answer was whole."))
        await self._until_idle(CUT_OFF_SECONDS)

    async def _until_idle(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self.service.replies and time.monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(0.05)

    @asynccontextmanager
    async def _lifespan(self, app: FastAPI) -> AsyncIterator[None]:
        service, tasks = self.service, self.service.tasks
        async with AsyncExitStack() as stack:
            for part in (self._client, service.store, service.state, service.telemetry, service.supervisor, tasks):
                stack.push_async_callback(part.close)
            tasks.keep_running("the lag meter", self._client.lag.measure)
            await service.store.start()
            await service.state.start()
            tasks.keep_running("the sharing of usage", service.telemetry.usage.keep_sharing)
            await service.supervisor.start()
            tasks.keep_running("the status report", Watch(service).look)
            service.started = True
            yield


def _refuse_fixed_changes(old: Config, new: Config) -> None:
    for key, changed in (("redis.url", old.redis != new.redis), ("state.path", old.state.path != new.state.path)):
        if changed:
            raise ConfigError(f"{key}: cannot change while the gateway runs; restart it, or put the value back")
