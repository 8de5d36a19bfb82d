"""How readily each engine and version stops for a client that has left."""

import aiohttp
import pytest

from gateway.simulator import SimulatedEngine, Stall
from tests.harness import PATHS, request_body, until


@pytest.mark.parametrize(
    ("flavor", "version", "at_once", "by_a_late_abort"),
    [
        ("vllm", None, True, True),
        ("sglang", "1.0.1", True, True),
        ("sglang", None, False, True),
        ("sglang", "0.5.19", False, False),
    ],
)
async def test_a_closed_stream_stops_only_some(flavor, version, at_once, by_a_late_abort, monkeypatch):
    monkeypatch.setattr("gateway.simulator.settings._STREAM_POLL_SECONDS", 600)
    async with SimulatedEngine(flavor, version=version) as engine, aiohttp.ClientSession(engine.url) as http:
        engine.fail(Stall(5))
        (await http.post(PATHS["chat"], json=request_body(stream=True, rid="mine"))).close()
        await until(lambda: engine.requests[0].disconnected)
        (await http.get("/health")).release()
        assert (not engine.running) is at_once

        for path in ("/abort_request", "/health"):
            (await http.post(path, json={"rid": "mine"})).release()
        assert (not engine.running) is by_a_late_abort
