"""Routing through a whole gateway."""

import asyncio
from collections import Counter

import pytest

from gateway.fleet import load
from gateway.simulator import Pause, SimulatedEngine
from tests.harness import request_body, until

SYSTEM = {"role": "system", "content": "Answer with care, and briefly. " * 60}


@pytest.fixture
def equal_speeds(monkeypatch):
    """On a loaded machine, the engines' real speeds can differ by any amount."""
    monkeypatch.setattr(load.Load, "measure_pace", lambda *_: None)
    monkeypatch.setattr(load.Load, "measure_prefill", lambda *_: None)


async def backend_for(rig, **fields):
    got = await rig.ask(**{"limit": 3} | fields)
    assert got.status == 200
    return got.headers["x-gateway-backend"]


def conversation(topic, turn):
    messages = [SYSTEM, {"role": "user", "content": f"Tell me about {topic}."}]
    for number in range(turn):
        messages += [{"role": "assistant", "content": f"Fact {number}."}, {"role": "user", "content": "Go on."}]
    return messages


@pytest.mark.usefixtures("equal_speeds")
async def test_ties_are_shared_and_weights_are_relative(start):
    rig = await start("vllm", "sglang", "vllm")
    assert [await backend_for(rig) for _ in range(6)] == list("abcabc")
    await rig.reload(backends={"a": {"weight": 300}, "b": {"weight": 100}, "c": {"weight": 100}})
    counts = Counter([await backend_for(rig) for _ in range(25)])
    assert counts == pytest.approx({"a": 15, "b": 5, "c": 5}, abs=1)


@pytest.mark.parametrize("upstream_streaming", ["always", "never"])
async def test_a_slow_engine_is_measured_and_then_avoided(start, upstream_streaming):
    engines = SimulatedEngine(tokens_per_second=20), SimulatedEngine()
    rig = await start(*engines, models={"sim": {"upstream_streaming": upstream_streaming}})
    await asyncio.gather(*(backend_for(rig, limit=10) for _ in range(4)))
    slow, fast = rig.backend("a").load, rig.backend("b").load
    while slow.pace is None or fast.pace is None:
        await backend_for(rig, limit=10)
    assert slow.token_seconds > 0.02
    # The machine may be too loaded for the other to have shown its speed.
    fast.forget_speed()
    for _ in range(10):
        fast.measure_pace(0.001, others=0)
    assert await backend_for(rig, limit=200) == "b"


@pytest.mark.usefixtures("equal_speeds")
async def test_traffic_that_bypasses_the_gateway_is_seen(start):
    rig = await start(health={"interval": 0.02})
    for engine, name, other in ((rig.a, "a", "b"), (rig.b, "b", "a")):
        engine.fail(pause := Pause(at=1), times=6)
        url, body = f"{engine.url}/v1/chat/completions", request_body(limit=3)
        direct = asyncio.gather(*(rig.http.post(url, json=body) for _ in range(6)))
        await until(
            lambda name=name, other=other: (rig.backend(name).load.total, rig.backend(other).load.total) == (6, 0)
        )
        assert {await backend_for(rig) for _ in range(3)} == {other}
        pause.until.set()
        for response in await direct:
            response.release()


@pytest.mark.usefixtures("equal_speeds")
async def test_conversations_stay_where_their_cache_is_and_their_system_prompt_starves_nobody(start):
    rig = await start("vllm", "sglang", "vllm")
    homes = {topic: await backend_for(rig, messages=conversation(topic, 0)) for topic in range(13)}
    assert min(Counter(homes.values())[name] for name in rig.engines) >= 2
    for turn in (1, 2):
        for topic in reversed(homes):
            assert await backend_for(rig, messages=conversation(topic, turn)) == homes[topic]


@pytest.mark.usefixtures("equal_speeds")
async def test_affinity_gives_way_to_a_full_replica_and_forgets_one_that_was_down(start):
    rig = await start(backends={"a": {"max_concurrency": 1}}, health={"interval": 0.02})
    assert await backend_for(rig, messages=conversation("tides", 0)) == "a"
    rig.a.fail(pause := Pause(at=1))
    occupant = asyncio.create_task(backend_for(rig, messages=conversation("tides", 1)))
    await until(lambda: rig.a.running)
    assert await backend_for(rig, messages=conversation("tides", 2)) == "b"
    pause.until.set()
    assert await occupant == "a"
    assert [await backend_for(rig, messages=conversation("tides", turn)) for turn in (3, 4, 5)] == ["b"] * 3

    await rig.b.stop()
    await until(lambda: rig.backend("b").state == "down")
    await rig.b.start()
    await until(lambda: rig.backend("b").state == "healthy" and not rig.backend("a").load.total)
    assert await backend_for(rig, messages=conversation("tides", 6)) == "a"


async def test_a_drained_backend_finishes_its_work_and_gets_no_more_until_it_is_resumed(rig):
    rig.a.fail(pause := Pause(at=1))
    running = asyncio.create_task(backend_for(rig, stream=True))
    await until(lambda: rig.a.running)
    said = await rig.send("POST", "/admin/backends/a/drain")
    assert said.body == {"backend": "a", "state": "draining", "in_flight": 1}
    pause.until.set()
    assert await running == "a"
    await rig.reload()
    assert {await backend_for(rig) for _ in range(3)} == {"b"}

    checked = (await rig.send("POST", "/admin/backends/a/check")).body
    assert (checked["ok"], checked["state"]) == (True, "draining")
    await rig.send("POST", "/admin/backends/a/resume")
    await until(lambda: rig.backend("a").replicas["sim"].in_rotation)
    assert await backend_for(rig) == "a"
    assert (await rig.send("POST", "/admin/backends/z/drain")).status == 404
