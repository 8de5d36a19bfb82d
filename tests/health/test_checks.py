"""A check passes, fails or is inconclusive."""

import asyncio

import pytest

from gateway.simulator import Damage, Drift, Flood, Loop, NullVectors, Pause, Salad, SimulatedEngine, Stall
from tests.harness import clients_requests, until
from tests.health.kit import check


@pytest.mark.parametrize(
    ("fault", "result"),
    [
        (None, "passed"),
        (Salad(at=5), "failed"),
        (Flood(at=30), "failed"),
        (Loop(at=0), "inconclusive"),
        (Drift(at=0), "inconclusive"),
        (Damage(kind="shuffled"), "inconclusive"),
    ],
    ids=repr,
)
async def test_an_engine_that_was_bad_before_the_gateway_started_does_not_pass(start, fault, result):
    engine = SimulatedEngine()
    engine.fail(fault, times=None if fault else 0)
    rig = await start(engine)
    found = await check(rig)
    assert (found["result"], found["ok"], rig.quarantined("a")) == (result, result == "passed", result == "failed")


async def test_canaries_that_loop_do_not_readmit_a_replica_that_is_out_for_looping(start):
    looping = SimulatedEngine()
    looping.fail(Loop(), times=None)
    rig = await start(looping, "sglang", health={"copy_test": False})
    for number in range(40):
        await rig.ask(question=f"{number}?")
    assert await rig.metric("quarantines_total", backend="a", grounds="habit") == 1
    found = await check(rig)
    assert (found["result"], rig.quarantined("a")) == ("inconclusive", True)
    assert "loop" in found["replicas"][0]["reason"]


async def test_an_embedding_model_that_gives_nulls_fails(start):
    rig = await start(SimulatedEngine(models=["e5"], embedding_only=True))
    rig.a.fail(NullVectors(), times=None)
    found = await check(rig)
    assert (found["result"], "nulls" in found["replicas"][0]["reason"]) == ("failed", True)
    rig.a.heal()
    assert ((await check(rig))["result"], rig.quarantined("a")) == ("passed", False)


async def test_a_model_that_takes_no_canary_is_not_said_to_have_passed(start):
    rig = await start(SimulatedEngine(models=["whisper"]))
    found = await check(rig)
    assert (found["result"], found["ok"], list(rig.a.requests)) == ("inconclusive", True, [])


async def test_a_busy_backend_is_told_from_a_hung_one(start):
    rig = await start("vllm", "vllm", backends={"a": {"max_concurrency": 1}}, timeouts={"stall": 0.3})
    rig.a.fail(pause := Pause())
    asking = asyncio.create_task(rig.ask())
    await until(lambda: clients_requests(rig.a))
    rig.b.fail(Stall(), times=None)
    busy, hung = await asyncio.gather(check(rig, "a"), check(rig, "b"))
    assert (busy["result"], "is busy" in busy["reason"]) == ("inconclusive", True)
    assert (hung["result"], "did not answer" in hung["reason"]) == ("failed", True)
    pause.until.set()
    assert (await asking).status == 200
