"""Asks one backend whether it is up, what it serves, and how busy it is."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import orjson

from gateway.engines import GENERIC, OLLAMA, Card, Engine, Gauges, detect, read_cards
from gateway.failure import Cause, Failure, Refusal
from gateway.fleet.backend import Backend, BackendState
from gateway.health.released import ReleaseWatch
from gateway.json import dig
from gateway.request import CHAT_PATH, COMPLETIONS_PATH
from gateway.upstream import Client
from gateway.upstream.client import NETWORK_ERRORS, connection_failure
from gateway.upstream.rendering import learn_templates

MAX_PAGE_BYTES = 8 * 2**20
MAX_VERSION_CHARS = 64


@dataclass(frozen=True, slots=True)
class Probed:
    cards: list[Card]
    gauges: Gauges
    asleep: bool
    version: str | None
    engine: Engine
    generates: bool | None
    """Whether its models write text, if it was asked and said."""
    flushes: bool | None = None
    """Whether its prefix cache can be flushed, if it was asked."""


class Probe:
    def __init__(self, client: Client, backend: Backend) -> None:
        self._client = client
        self._backend = backend
        self._patience = 0.0
        self._slots = 0
        self._release = ReleaseWatch(client, backend)
        self._missing: set[str] = set()
        """Paths that this build of the engine does not have."""

    async def run(self, patience: float) -> Probed | Failure:
        """A failure's cause is STALL if the backend was only slow."""
        backend, self._patience = self._backend, patience
        fresh = backend.reach is not BackendState.HEALTHY or backend.failures > 0  # it may have been upgraded
        if fresh:
            self._missing.clear()
        try:
            cards = await self._cards()
            engine = await self._recognise(cards) if backend.config.engine == "auto" else backend.server.engine
            await self._check_health(engine)
        except Refusal as refusal:
            return refusal.failure
        version = backend.version
        if fresh or version is None:
            about = await self._document(engine.version_path)
            version, self._slots = _version_in(about, engine), engine.slots(about)
        other_models = backend.replicas.keys() != {card.name for card in cards}
        generates = await self._generates(engine) if fresh or other_models else None
        flushes = await self._flushes(engine) if fresh else None
        if backend.failures:  # It may have come back with another template, context or version.
            backend.server.forget_models()
        await learn_templates(self._client, backend.server, engine, cards, patience)
        cards = engine.mark_loaded(cards, await self._document(engine.loaded_path))
        page = await self._optional(engine.metrics_path)
        gauges = engine.gauges((page or b"").decode(errors="replace"))._replace(slots=self._slots)
        asleep = gauges.asleep
        if engine.loads_path:
            asleep = await self._release.is_released(engine, cards, patience)
        elif asleep is None:
            said = dig(await self._document(engine.sleep_path), "is_sleeping")
            # Failing to read the gauges is no sign that a sleeping engine has woken.
            asleep = bool(said) if said is not None else page is None and backend.reach is BackendState.ASLEEP
        return Probed(cards, gauges, asleep, version, engine, generates, flushes)

    async def _cards(self) -> list[Card]:
        status, body = await self._get("/v1/models")
        if status in (401, 403):
            raise Refusal(Cause.MISCONFIGURED, f"refused the gateway's key (status {status}); check its api_key")
        try:
            return read_cards(orjson.loads(body) if status == 200 else None)
        except ValueError:
            advice = "it may still be loading" if status >= 500 else "check the URL and its port"
            raise Refusal(Cause.BAD_RESPONSE, f"did not list its models (status {status}); {advice}") from None

    async def _recognise(self, cards: list[Card]) -> Engine:
        engine = detect(cards)
        # Ollama signs a card with its model's namespace, which may be anything, but each name has a tag.
        if engine is GENERIC and cards and all(":" in card.name for card in cards):
            known = self._backend.server.engine is OLLAMA
            return OLLAMA if known or _version_in(await self._document(OLLAMA.version_path), OLLAMA) else engine
        return engine

    async def _generates(self, engine: Engine) -> bool | None:
        with suppress(Refusal):
            # A route that exists answers a GET with 405. A 404 alone proves nothing, since a proxy may have sent it.
            if 405 in await self._statuses(engine.other_task_paths):
                return await self._statuses((CHAT_PATH, COMPLETIONS_PATH)) != [404, 404]
        said = dig(await self._document(engine.model_info_path), "is_generation")
        return said if isinstance(said, bool) else None

    async def _flushes(self, engine: Engine) -> bool:
        if engine.optional_flush_path is None:
            return bool(engine.flush)
        with suppress(Refusal):
            return await self._statuses([engine.optional_flush_path]) == [405]
        return False

    async def _statuses(self, paths: Sequence[str]) -> list[int]:
        return [(await self._get(path))[0] for path in paths]

    async def _check_health(self, engine: Engine) -> None:
        for path in engine.health_paths:
            if path in self._missing:
                continue
            status, _ = await self._get(path)
            if status == 200:
                return
            if status >= 500:
                raise Refusal(Cause.SERVER_ERROR, f"answered {path} with status {status}")
            self._missing.add(path)

    async def _document(self, path: str | None) -> Any:
        with suppress(orjson.JSONDecodeError):
            return orjson.loads(await self._optional(path) or b"null")
        return None

    async def _optional(self, path: str | None) -> bytes | None:
        if path and path not in self._missing:
            with suppress(Refusal):
                status, body = await self._get(path)
                if status == 200:
                    return body
                if status < 500:
                    self._missing.add(path)
        return None

    async def _get(self, path: str) -> tuple[int, bytes]:
        # SGLang's /health takes a second even when it is idle.
        deadline = asyncio.timeout(self._patience + 1.5 * (path == "/health" and "/ready" in self._missing))
        lag_before = self._client.lag.total
        try:
            async with deadline:
                return await self._client.fetch(
                    self._backend.server, path, connect=self._patience, limit=MAX_PAGE_BYTES
                )
        except NETWORK_ERRORS as error:
            cause = Cause.OVERLOADED if self._client.lag.explains(self._patience, lag_before) else Cause.STALL
            slow = Failure(cause, f"did not answer {path} within {self._patience:g} seconds")
            raise Refusal.of(slow if deadline.expired() else connection_failure(error)) from None


def _version_in(about: Any, engine: Engine) -> str | None:
    version = dig(about, engine.version_field)
    return version[:MAX_VERSION_CHARS] if isinstance(version, str) else None
