"""Real gateway processes on one real Redis."""

import asyncio
import json
from collections import Counter
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from gateway.simulator import Flood, Pause, SimulatedEngine, right_answer
from tests.harness import QUESTION, clients_requests, is_canary, until
from tests.state.servers import PASSWORD, gateways

ADMIN = {"authorization": "Bearer admin-secret"}
TEAM = {"authorization": "Bearer the-team-secret"}
SOLO = {"authorization": "Bearer the-solo-secret"}
AUTH = {
    "admin_key": "admin-secret",
    "keys": {"team": "the-team-secret", "solo": {"key": "the-solo-secret", "max_concurrency": 1}},
}


@pytest.fixture
def serve(stack, tmp_path, redis):
    def serve(count, engines, cap=None, **sections):
        backends = {name: {"url": engine.url, "max_concurrency": cap} for name, engine in engines.items()}
        return gateways(stack, count, tmp_path, backends=backends, redis={"url": redis.url}, auth=AUTH, **sections)

    return serve


async def answered(gateway, question=QUESTION, headers=TEAM, **fields):
    """The backend that gave the right answer."""
    got = await gateway.ask(question=question, headers=headers, stream=True, **fields)
    assert (got.status, got.error, got.text) == (200, None, right_answer(question).text)
    return got.headers["x-gateway-backend"]


async def shows(gateway, condition):
    async def met():
        return condition(await gateway.get("/admin/status", headers=ADMIN))

    await until(met)


def state_of(status, name):
    return next(backend["replicas"][0]["state"] for backend in status["backends"] if backend["name"] == name)


async def cap_is_reached_and_never_passed(engine, pair):
    """Six requests to each gateway, for three slots."""
    engine.peak_running, gate = 0, asyncio.Event()
    engine.fail(Pause(at=5, until=gate), times=3)
    asking = asyncio.gather(*(answered(gateway) for gateway in pair * 6))
    for gateway in pair:
        await shows(
            gateway, lambda status: (status["backends"][0]["in_flight"], status["queues"][0]["depth"]) == (3, 9)
        )
    await until(lambda: engine.running == 3)
    gate.set()
    await asking
    await asyncio.gather(*(answered(gateway) for gateway in pair * 20))
    assert engine.peak_running == 3


async def test_caps_hold_over_two_gateways_and_a_killed_one_gives_its_slots_back(serve, engine, redis):
    first, second = await serve(2, {"a": engine}, cap=3)
    await cap_is_reached_and_never_passed(engine, [first, second])
    assert await redis.holders("backend:a") == []

    for gateway in (first, second) * 3:
        await answered(gateway, headers=SOLO)
    engine.fail(Pause(at=5), times=3)
    doomed = asyncio.gather(*(answered(first, headers=key) for key in (SOLO, TEAM, TEAM)), return_exceptions=True)
    await until(lambda: engine.running == 3)
    refused = await second.ask(headers=SOLO)
    assert (refused.status, refused.error["code"]) == (429, "rate_limited")

    first.process.kill()
    assert all(isinstance(ending, Exception) for ending in await doomed)
    waiting = asyncio.create_task(answered(second))
    await shows(second, lambda status: status["queues"][0]["depth"] == 1)
    for pool in ("key:solo", "backend:a"):
        for holder in await redis.holders(pool):  # as if 29 seconds had gone by
            await redis.client.zincrby(f"llm-gateway:v1:slots:{pool}", -29_000, holder)
    await until(waiting.done, patience=10)
    await waiting
    await answered(second, headers=SOLO)


async def test_gateways_share_conversations_drains_quarantines_and_incidents(serve, stack, redis):
    engines = {name: await stack.enter_async_context(SimulatedEngine()) for name in "ab"}
    announced = []

    async def webhook(request):
        announced.append((await request.json())["event"])
        return web.Response()

    receiver = await stack.enter_async_context(RawTestServer(webhook))
    sections = {"webhook": {"url": str(receiver.make_url("/"))}, "health": {"cooldown": 300}}
    first, second = await serve(2, engines, **sections)

    for topic in range(4):
        messages, homes = [], set()
        for turn, gateway in enumerate((first, second, second, first)):
            messages.append({"role": "user", "content": f"Confidential topic {topic}, turn {turn}. " * 20})
            homes.add(await answered(gateway, messages[-1]["content"], messages=messages))
            messages.append({"role": "assistant", "content": right_answer(messages[-1]["content"]).text})
        assert len(homes) == 1
    assert all(map(clients_requests, engines.values()))

    await first.send("POST", "/admin/backends/b/drain", headers=ADMIN)
    await shows(second, lambda status: state_of(status, "b") == "draining")
    await second.send("POST", "/admin/backends/b/resume", headers=ADMIN)
    await shows(first, lambda status: state_of(status, "b") == "healthy")

    engines["a"].fail(Flood(), times=None)
    while not any(record.fault for record in engines["a"].requests):
        await answered(first)
    await shows(second, lambda status: state_of(status, "a") == "quarantined")
    (late,) = await serve(1, engines, **sections)
    asked = len(clients_requests(engines["a"]))
    assert {await answered(gateway) for gateway in (second, late) * 3} == {"b"}
    assert len(clients_requests(engines["a"])) == asked
    await shows(late, lambda status: len(status["gateways"]) == 3)
    kinds = Counter(found["kind"] for found in (await late.get("/admin/incidents", headers=ADMIN))["incidents"])
    assert (kinds["flood"], kinds["quarantined"], kinds["draining"], kinds["resumed"]) == (1, 1, 1, 1)

    engines["a"].heal()
    await late.send("POST", "/admin/backends/a/check", headers=ADMIN)
    await shows(first, lambda status: state_of(status, "a") == "healthy")
    await until(lambda: "readmitted" in announced)
    await engines["b"].stop()
    for gateway in (first, second, late):
        await gateway.send("POST", "/admin/backends/b/check", headers=ADMIN)  # sooner than its next probe
        await shows(gateway, lambda status: state_of(status, "b") == "down")
    await until(lambda: "down" in announced)
    assert announced == ["quarantined", "readmitted", "down"]

    stored = await everything_in(redis)
    assert all(key.startswith("llm-gateway:v1:") for key in stored)
    assert not [word for word in ("Confidential", QUESTION, "-secret", PASSWORD) if word in json.dumps(stored)]


async def everything_in(redis):
    readers = {
        "string": redis.client.get,
        "hash": redis.client.hgetall,
        "stream": redis.client.xrange,
        "zset": lambda key: redis.client.zrange(key, 0, -1),
        "none": redis.client.get,  # it has just expired
    }
    return {key: await readers[await redis.client.type(key)](key) for key in await redis.client.keys()}


async def test_one_gateway_at_a_time_runs_a_replicas_canaries(start, redis, brisk):
    engine = SimulatedEngine(tokens_per_second=1000)
    engine.fail(Flood(), times=None)
    sections = {"redis": {"url": redis.url}, "health": {"canary_interval": 0.05, "cooldown": 0.01}}
    rigs = [await start(engine, **sections) for _ in range(3)]
    await until(lambda: all(rig.quarantined("a") for rig in rigs))
    engine.heal()
    await until(lambda: not any(rig.quarantined("a") for rig in rigs))
    engine.peak_running, before = 0, len(engine.requests)
    await asyncio.gather(*(rig.send("POST", "/admin/backends/a/check") for rig in rigs))

    assert sum(map(is_canary, engine.requests)) >= before + 3
    assert engine.peak_running == 1
    kinds = Counter(found["kind"] for found in await rigs[0].incidents())
    assert (kinds["quarantined"], kinds["readmitted"]) == (1, 1)


async def test_redis_is_not_touched_for_a_token(start, redis):
    rig = await start("vllm", backends={"a": {"max_concurrency": 1}}, redis={"url": redis.url})
    question = "Explain tides in 1500 tokens."
    async with redis.client.monitor() as monitor:
        assert (await rig.ask(question=question, stream=True)).text == right_answer(question).text
        await redis.client.echo("end")
        sent = []
        while (seen := await monitor.next_command())["command"] != "ECHO end":
            sent += [seen["command"]] * (seen["client_type"] == "tcp")
    timed = ("v1:records", "v1:reports", "v1:tallies", "v1:mark:", "ipairs(KEYS)")
    own = [command for command in sent if "llm-gateway" in command and not any(part in command for part in timed)]
    assert [command.count("v1:slots:backend:a") for command in own] == [1, 1]


@asynccontextmanager
async def under_load(pair):
    """Streams run on both gateways throughout, and all must be whole. Gives a way to wait for several more on each."""
    done, running = Counter(), True

    async def keep_asking(gateway):
        while running:
            await answered(gateway)
            done[gateway] += 1

    async def more():
        done.clear()
        await until(lambda: all(done[gateway] >= 6 for gateway in pair))

    async with asyncio.TaskGroup() as clients:
        for gateway in pair * 4:
            clients.create_task(keep_asking(gateway))
        yield more
        running = False


async def test_no_request_fails_when_redis_is_down_at_the_start_killed_or_frozen(serve, engine, redis):
    await redis.kill()
    pair = await serve(2, {"a": engine}, cap=3)
    engine.tokens_per_second = 1000

    async def both_say(mode):
        for gateway in pair:
            await shows(gateway, lambda status: status["shared_state"] == mode)
            problems = (await gateway.get("/admin/status", headers=ADMIN))["problems"]
            assert ("Redis is not answering" in problems) == (mode == "degraded")
            assert await gateway.metric("shared_state_up") == (mode == "shared")
        await more()

    async with under_load(pair) as more:
        await both_say("degraded")
        await redis.start()
        await both_say("shared")
        await redis.kill()
        await both_say("degraded")
        await redis.start()
        await both_say("shared")
        redis.freeze()
        await both_say("degraded")
        redis.thaw()
        await both_say("shared")
    assert 3 < engine.peak_running <= 6, "each gateway alone allows the cap, and no more"

    await cap_is_reached_and_never_passed(engine, pair)
    for gateway in pair:
        log = "".join(gateway.lines)
        assert (log.count("Redis is not answering"), log.count("Redis is answering")) == (3, 3)
        assert PASSWORD not in log
        assert "Traceback" not in log
