"""Tells an engine to stop, where closing the connection is not enough."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

import orjson

from gateway.failure import Refusal
from gateway.upstream.client import MAX_ERROR_BYTES, NETWORK_ERRORS, Client
from gateway.upstream.server import Server

ABORT_SECONDS = 0.5
"""The rescue waits for this, and the engine may be dead."""


async def abort(client: Client, server: Server, path: str, ids: Iterable[str]) -> None:
    async def abort_one(rid: str) -> None:
        with suppress(Refusal, *NETWORK_ERRORS):
            await client.fetch(server, path, orjson.dumps({"rid": rid}), connect=ABORT_SECONDS, limit=MAX_ERROR_BYTES)

    with suppress(TimeoutError):
        async with asyncio.timeout(ABORT_SECONDS):
            await asyncio.gather(*map(abort_one, ids))
