"""Cures and waiting, with two gateways on one Redis."""

import asyncio

import pytest

from gateway.simulator import Flood, SimulatedEngine, restart_command, right_answer
from tests.harness import QUESTION, until

QUICK = {"interval": 0.05, "cooldown": 300}


@pytest.fixture
def gateway(start, redis, brisk):
    """`await gateway(backend)` gives one more, whose backend `a` is this entry."""
    return lambda backend, **sections: start(
        SimulatedEngine(), backends={"a": backend}, redis={"url": redis.url}, **{"health": QUICK} | sections
    )


async def test_one_gateway_restarts_the_engine_and_the_clients_of_both_get_their_answers(gateway, engine, stack):
    backend = {"url": engine.url, "restart": await stack.enter_async_context(restart_command(engine, 0.3))}
    pair = [await gateway(backend) for _ in range(2)]
    engine.fail(Flood(), times=None, until="restarted")
    answers = await asyncio.gather(*(rig.ask() for rig in pair))
    assert ([got.text for got in answers], engine.restarts) == ([right_answer(QUESTION).text] * 2, 1)
    for rig in pair:
        assert (await rig.get("/admin/status"))["backends"][0]["cure"]["restarts"] == 1


async def test_nothing_is_restarted_while_redis_is_away(gateway, engine, stack, redis):
    rig = await gateway({"url": engine.url, "restart": await stack.enter_async_context(restart_command(engine))})
    await redis.kill()
    await until(lambda: rig.service.state.mode == "degraded")
    engine.fail(Flood(), times=None, until="restarted")
    assert (await rig.ask()).status == 502
    await until(lambda: rig.quarantined("a"))
    assert (rig.backend("a").cure, engine.restarts) == (None, 0)
    await redis.start()
    await until(lambda: engine.restarts)


async def test_a_gateway_that_alone_cannot_reach_a_replica_keeps_nobody_waiting(gateway, engine, stack):
    own_path = await stack.enter_async_context(SimulatedEngine())
    health = QUICK | {"interval": 0.5}
    cut_off = await gateway({"url": own_path.url}, health=health, timeouts={"connect": 1})
    await gateway({"url": engine.url}, health=health)
    await own_path.stop()
    got = await cut_off.ask()
    assert (got.status, got.error["code"]) == (503, "no_healthy_backend")
