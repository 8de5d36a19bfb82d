"""Reloading and shutting down, with requests in flight."""

import asyncio

import httpx
import openai
import pytest

from gateway import create_app
from gateway.config import ConfigError
from gateway.simulator import Drop, Flood, Pause, SimulatedEngine, Stall, right_answer
from tests.harness import NEVER_STOPS, QUESTION, config_for, request_body, until

RIGHT = right_answer(QUESTION).text


async def paused(rig, engine, **fields):
    """A stream that goes on once the event is set."""
    engine.fail(pause := Pause(at=5))
    stream = asyncio.create_task(rig.ask(stream=True, **fields))
    await until(lambda: any(record.fault is pause for record in engine.requests))
    return stream, pause.until


async def keep_only(rig, *names, **sections):
    await rig.gateway.reload(lambda: config_for({name: rig.engines[name] for name in names}, **sections))
    assert rig.service.last_reload.error is None


def watchers():
    return sum(task.get_coro().__qualname__.startswith(("Monitor.", "CanaryRunner.")) for task in asyncio.all_tasks())


async def test_the_app_runs_under_any_server():
    async with SimulatedEngine() as engine:
        app = create_app(config_for({"a": engine}))
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost") as client:
            assert (await client.get("/ready")).status_code == 503
            async with app.router.lifespan_context(app):
                answer = await client.post("/v1/completions", json=request_body("completions"))
        assert answer.json()["choices"][0]["text"] == RIGHT
        assert watchers() == 0
        await until(lambda: not engine.connections)


async def test_a_removed_backend_finishes_its_streams_and_then_leaves_nothing(rig):
    stream, release = await paused(rig, rig.a)
    await rig.ask(limit=20)
    kept, before = rig.backend("b"), watchers()
    await keep_only(rig, "b")
    assert rig.backend("b") is kept
    assert await rig.metric("attempts_total", backend="b", outcome="ok") == 1
    release.set()
    assert (await stream).text == RIGHT
    await until(lambda: watchers() == before / 2 and not rig.a.connections)
    assert 'backend="a"' not in await rig.metrics_page()
    assert (await rig.ask(limit=3)).headers["x-gateway-backend"] == "b"


async def test_a_stream_keeps_the_config_that_it_began_with(start):
    rig = await start(models={"public": {"served_as": ["sim"]}})
    stream, release = await paused(rig, rig.a, model="public")
    await keep_only(rig, "b", retry={"max_attempts": 1}, guard={"mode": "disabled"})
    assert (await rig.ask(model="public")).status == 404
    rig.b.fail(flood := Flood(at=5))
    await rig.a.stop()
    release.set()
    got = await stream
    assert rig.b.requests[0].fault is flood
    assert (got.error["code"], "!!" in got.text) == ("degenerate_output", False), "it was rescued, and still guarded"


async def test_a_waiting_request_follows_its_name_to_another_model(start):
    engines = SimulatedEngine(models=["old"]), SimulatedEngine(models=["new"])
    rig = await start(*engines, backends={"a": {"max_concurrency": 1}}, models={"sim": {"served_as": ["old"]}})
    stream, release = await paused(rig, rig.a)
    waiting = asyncio.create_task(rig.ask())
    await until(lambda: rig.service.balancer.dispatcher.queue)
    await keep_only(rig, "b", models={"sim": {"served_as": ["new"]}})
    assert (await waiting).headers["x-gateway-backend"] == "b"
    release.set()
    assert (await stream).text == RIGHT


async def test_a_backend_is_replaced_only_once_its_successor_has_answered(start, stack, monkeypatch):
    monkeypatch.setattr("gateway.health.supervisor.FIRST_PROBE_SECONDS", 0)
    rig = await start("vllm")
    await until(lambda: rig.backend("a").state == "healthy")
    successor = await stack.enter_async_context(SimulatedEngine(hung=True))
    reloading = asyncio.create_task(rig.reload(backends={"a": {"url": successor.url}}, timeouts={"connect": 60}))
    await until(lambda: successor.probes)
    assert (await rig.ask(limit=3)).status == 200
    successor.hung = False
    await reloading
    assert (await rig.ask(limit=3)).status == 200
    assert (len(rig.a.requests), len(successor.requests)) == (1, 1)


async def test_no_stream_fails_and_no_cap_is_passed_while_backends_come_and_go(start):
    capped = {"max_concurrency": 2}
    rig = await start("vllm", "sglang", "vllm", backends=dict.fromkeys("abc", capped))
    answers, done = [], asyncio.Event()

    async def client():
        while not done.is_set():
            answers.append(await rig.ask(stream=True, limit=20))

    clients = asyncio.gather(*(client() for _ in range(8)))
    for names in ("ab", "c", "abc", "a", "b", "bc", "a"):
        await keep_only(rig, *names, backends=dict.fromkeys(names, capped))
        await until(lambda goal=len(answers) + 3: len(answers) >= goal)  # noqa: B008
    done.set()
    await clients
    assert {(got.status, *got.finishes, got.headers["x-gateway-attempts"]) for got in answers} == {(200, "length", "1")}
    assert max(engine.peak_running for engine in rig.engines.values()) == 2
    await rig.at_rest()


async def test_a_config_that_cannot_be_used_is_counted_and_the_old_one_stays(rig, caplog):
    def raising(error):
        raise error

    old = rig.service.config
    await rig.gateway.reload(lambda: raising(ConfigError("backends: is required")))
    await rig.gateway.reload(lambda: raising(ValueError("a secret")))
    await rig.reload(redis={"url": "redis://127.0.0.1:9"})
    assert rig.service.config is old
    assert "restart" in (await rig.get("/admin/status"))["reload"]["error"]
    assert (await rig.metric("config_reloads_total", result="failed"), await rig.metric("config_stale")) == (3, 1)
    assert caplog.text.count("the old one stays") == 3
    assert "a secret" not in repr([vars(record) for record in caplog.records])
    await rig.reload()
    assert (await rig.metric("config_reloads_total", result="ok"), await rig.metric("config_stale")) == (1, 0)


async def test_a_drain_refuses_new_work_and_finishes_what_is_running_or_waiting(start):
    rig = await start("vllm", backends={"a": {"max_concurrency": 1}}, timeouts={"shutdown": 600})
    stream, release = await paused(rig, rig.a)
    waiting = asyncio.create_task(rig.ask(stream=True))
    await until(lambda: rig.service.balancer.dispatcher.queue)
    draining = asyncio.create_task(rig.gateway.drain())
    await until(lambda: rig.service.closing)
    assert [(await rig.send("GET", path)).status for path in ("/ready", "/health")] == [503, 200]
    got = await rig.ask()
    assert (got.status, "retry-after" in got.headers, got.headers.get("x-should-retry")) == (503, True, None)
    rig.a.fail(drop := Drop(at=5))
    release.set()
    assert [got.text for got in await asyncio.gather(stream, waiting)] == [RIGHT, RIGHT]
    assert rig.a.requests[1].fault is drop
    await draining


async def test_what_outlasts_a_drain_ends_in_an_error_and_its_engine_is_stopped(rig):
    rig.b.version = NEVER_STOPS["sglang"]
    for engine in (rig.a, rig.b):
        engine.fail(Stall(at=5))
    stream = await rig.openai.chat.completions.create(**request_body(stream=True))
    whole = asyncio.create_task(rig.ask())
    await until(lambda: rig.b.running)
    await rig.gateway.drain()
    with pytest.raises(openai.APIError, match="shut down"):
        [chunk async for chunk in stream]
    assert ((await whole).status, (await whole).error["code"]) == (503, "shutting_down")
    await rig.at_rest()
