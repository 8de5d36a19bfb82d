"""Engines come and go."""

import asyncio

from gateway.simulator import Pause, SimulatedEngine
from tests.harness import until

WATCHFUL = {"interval": 0.02}


async def becomes(rig, name, state):
    await until(lambda: rig.backend(name).state == state)


async def probed_again(engine, times=2):
    engine.probes.clear()
    await until(lambda: sum(probe.path == "/v1/models" for probe in engine.probes) >= times)


async def test_it_starts_with_every_backend_down_and_remembers_one_that_goes(start):
    engine = SimulatedEngine(api_key="sesame", health_status=503)
    rig = await start(engine, backends={"a": {"api_key": "sesame"}}, health=WATCHFUL)
    await engine.stop()
    await becomes(rig, "a", "down")
    assert [(await rig.send("GET", path)).status for path in ("/health", "/ready")] == [200, 200]
    assert (await rig.get("/v1/models"))["data"] == []
    got = await rig.ask()
    assert (got.status, got.error["code"], "retry-after" in got.headers) == (503, "no_healthy_backend", True)

    engine.health_status = 200
    await engine.start()
    await becomes(rig, "a", "healthy")
    assert (await rig.ask(limit=5)).status == 200

    await engine.stop()
    await becomes(rig, "a", "down")
    await rig.reload(backends={"a": {"api_key": "sesame"}}, queue={"timeout": 0.05})
    assert [(await rig.ask(model=model)).status for model in ("sim", "unheard-of")] == [503, 404]


async def test_a_hung_backend_delays_no_other(start, monkeypatch):
    monkeypatch.setattr("gateway.health.supervisor.FIRST_PROBE_SECONDS", 0)
    rig = await start(SimulatedEngine(hung=True), "sglang", health=WATCHFUL, timeouts={"connect": 600})
    await probed_again(rig.b, times=5)
    assert (rig.backend("a").state, len(rig.a.probes)) == ("starting", 1)
    assert (await rig.ask(limit=5)).headers["x-gateway-backend"] == "b"


async def test_an_engine_that_hangs_with_requests_in_progress_is_avoided_but_is_down_only_once_they_end(start):
    rig = await start("vllm", health={"interval": 600})
    rig.a.fail(Pause(at=1))
    request = asyncio.create_task(rig.ask())
    backend = rig.backend("a")
    await until(lambda: backend.server.last_output)
    rig.a.hung = True
    await rig.reload(health=WATCHFUL, timeouts={"connect": 0.02})
    await probed_again(rig.a, times=5)
    assert (backend.state, backend.load.silent) == ("healthy", True)
    request.cancel()
    await becomes(rig, "a", "down")
    rig.a.hung = False
    await rig.reload(health=WATCHFUL)
    await until(lambda: backend.state == "healthy" and not backend.load.silent)


async def test_a_sleeping_engine_is_sent_nothing_until_it_wakes(start):
    rig = await start(SimulatedEngine(asleep=True), "sglang", health=WATCHFUL | {"canary_interval": 0.02})
    await until(lambda: len(rig.b.requests) >= 2)
    assert {(await rig.ask(limit=5)).headers["x-gateway-backend"] for _ in range(3)} == {"b"}
    assert not (await rig.send("POST", "/admin/backends/a/check")).body["ok"]
    assert await rig.metric("backend_state", backend="a", state="asleep") == 1
    assert not rig.a.requests

    rig.a.asleep = False
    await until(lambda: rig.a.requests)
    assert rig.backend("a").state == "healthy"
    rig.a.asleep = True
    await becomes(rig, "a", "asleep")


async def test_models_and_adapters_are_followed_and_each_engine_is_asked_in_its_own_way(start):
    rig = await start(health=WATCHFUL)
    for name, engine in rig.engines.items():
        rig.a.adapters = rig.b.adapters = []
        engine.adapters = ["pirate"]
        await until(lambda name=name: rig.service.roster.catalog.pool("pirate") == {name})
        for fields in ({"model": "pirate"}, {"lora_path": "pirate"}):
            assert (await rig.ask(limit=5, **fields)).body["model"] == "pirate"
        assert [record.adapter for record in engine.requests] == ["pirate"] * 2

    rig.a.adapters, rig.b.adapters, rig.b.models = [], [], ["newer"]
    await until(lambda: list(rig.service.roster.catalog.models) == ["sim", "newer"])
    assert (await rig.ask(model="pirate")).status == 404
    assert (await rig.ask(model="newer", limit=5)).headers["x-gateway-backend"] == "b"
    assert 'model="pirate"' not in await rig.metrics_page()
