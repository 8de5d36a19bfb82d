"""The routes that flush an engine's prefix cache, put it to sleep and wake it."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol

from aiohttp import web

from gateway.simulator.record import Record
from gateway.simulator.reply import json_response
from gateway.simulator.scheduler import POLL_SECONDS
from gateway.simulator.settings import Settings


class Controlled(Protocol):
    models: Sequence[str]
    asleep: bool
    weights_discarded: bool

    @property
    def running(self) -> int: ...

    def flush(self) -> None: ...


Control = Callable[[Controlled, Record], Awaitable[web.Response]]


def control_for(path: str, settings: Settings) -> Control | None:
    if settings.flavor == "sglang":
        return _SGLANG.get(path)
    return _DEV_MODE.get(path) if settings.dev_mode else None


async def _flush_cache(engine: Controlled, record: Record) -> web.Response:
    deadline = time.monotonic() + float(record.query.get("timeout", 0))
    while engine.running and time.monotonic() < deadline:  # noqa: ASYNC110
        await asyncio.sleep(POLL_SECONDS)
    if engine.running:
        return web.Response(status=400, text="Timed out waiting for idle state.")
    engine.flush()
    return web.Response(text="Cache flushed.")


async def _reset_prefix_cache(engine: Controlled, record: Record) -> web.Response:
    if success := not engine.running or record.query.get("reset_running_requests") == "true":
        engine.flush()
    return json_response({"success": success})


async def _sleep(engine: Controlled, record: Record) -> web.Response:
    engine.asleep = True
    engine.weights_discarded |= record.query.get("level") == "2"
    return web.Response()


async def _wake_up(engine: Controlled, record: Record) -> web.Response:
    engine.asleep &= record.query.get("tags") == "weights"
    return web.Response()


async def _collective_rpc(engine: Controlled, record: Record) -> web.Response:
    engine.weights_discarded &= record.body.get("method") != "reload_weights"
    return json_response({"results": [None]})


async def _resume_memory(engine: Controlled, record: Record) -> web.Response:
    engine.asleep &= record.body.get("tags") == ["weights"]
    return web.Response()


async def _update_weights(engine: Controlled, record: Record) -> web.Response:
    if success := record.body.get("model_path") in engine.models:
        engine.weights_discarded = False
    return json_response({"success": success}, 200 if success else 400)


_SGLANG: dict[str, Control] = {
    "/flush_cache": _flush_cache,
    "/resume_memory_occupation": _resume_memory,
    "/update_weights_from_disk": _update_weights,
}
_DEV_MODE: dict[str, Control] = {
    "/reset_prefix_cache": _reset_prefix_cache,
    "/sleep": _sleep,
    "/wake_up": _wake_up,
    "/collective_rpc": _collective_rpc,
}
