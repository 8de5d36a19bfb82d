"""Finds out that SGLang's memory has been released. No route says so: it passes its probes, and holds each request."""

import asyncio
from collections.abc import Sequence

from gateway.engines import Card, Engine
from gateway.failure import Refusal
from gateway.fleet.backend import Backend
from gateway.json import dumps, loads
from gateway.request import COMPLETIONS_PATH
from gateway.upstream import Client
from gateway.upstream.client import MAX_ERROR_BYTES, NETWORK_ERRORS


class ReleaseWatch:
    def __init__(self, client: Client, backend: Backend) -> None:
        self._client = client
        self._backend = backend
        self._idle_at: float | None = None
        self._released = False

    async def is_released(self, engine: Engine, cards: Sequence[Card], patience: float) -> bool:
        """It is, if its requests have met silence while its scheduler runs and has nothing to do.

        A scheduler that hangs, or reads a long prompt, gives no new report between two probes.
        """
        backend = self._backend
        suspected = self._released or (backend.silence.since is not None and backend.server.awaited_since is not None)
        if not (suspected and engine.loads_path and cards):
            self._idle_at, self._released = None, False
            return False
        try:
            now = engine.idle_at(loads(await self._ask(engine.loads_path, None, patience) or b"null"))
        except ValueError:
            now = None
        before, self._idle_at = self._idle_at, now
        if now is None or not self._released:
            self._released = now is not None and before is not None and now > before
        else:
            # Its /health would ask the same, but one that times out makes /ready fail until another passes.
            question = dumps({"model": cards[0].name, "prompt": "Hello", "max_tokens": 1})
            self._released = await self._ask(COMPLETIONS_PATH, question, patience) is None
        return self._released

    async def _ask(self, path: str, body: bytes | None, patience: float) -> bytes | None:
        server, named = self._backend.server, [(b"x-request-id", b"canary-awake")]
        try:
            async with asyncio.timeout(patience):
                reply = self._client.fetch(server, path, body, connect=patience, limit=MAX_ERROR_BYTES, headers=named)
                return (await reply)[1]
        except (Refusal, *NETWORK_ERRORS):
            return None
