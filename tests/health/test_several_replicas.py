"""What canaries and evidence do where a replica has peers."""

import asyncio

import pytest

from gateway.simulator import Flood, Loop, Pause, Replace, SimulatedEngine, says
from tests.harness import clients_requests, is_canary, json_format, until
from tests.health.kit import canaries, check, from_a_client

NO_CALL = Replace(0, says("I am afraid that I cannot look that up."))
SCHEMA = json_format("chat", {"type": "object"})


def offers_tools(body):
    return bool(body.get("tools"))


async def go_and_return(rig):
    await rig.a.stop()
    await until(lambda: rig.backend("a").state == "down")
    await rig.a.start()


async def test_a_replica_that_comes_back_flooding_gets_no_client(start):
    rig = await start(health={"interval": 0.02})
    rig.a.fail(Flood(), times=None)
    await go_and_return(rig)

    async def is_out():
        assert (await rig.ask(limit=5)).status == 200
        return rig.quarantined("a")

    await until(is_out)
    assert not clients_requests(rig.a)


async def test_a_request_that_met_a_flood_waits_for_a_peer_that_is_getting_its_canaries(start):
    rig = await start(health={"interval": 0.02})
    rig.a.fail(vetting := Pause(at=1))
    await go_and_return(rig)
    await until(lambda: any(is_canary(record) and record.fault is vetting for record in rig.a.requests))
    rig.b.fail(flood := Flood(), times=None, when=from_a_client)
    asking = asyncio.create_task(rig.ask())
    await until(lambda: asking.done() or rig.service.balancer.dispatcher.queue.depth["sim"])
    vetting.until.set()
    got = await asking
    assert (got.status, got.headers["x-gateway-backend"]) == (200, "a")
    assert [record.fault for record in clients_requests(rig.b)] == [flood]


@pytest.mark.parametrize("afterwards", [None, Loop()], ids=["sound", "inconclusive"])
async def test_a_replica_that_was_restarted_does_not_serve_out_its_cooldown(start, afterwards):
    rig = await start(health={"interval": 0.02, "cooldown": 300})
    rig.a.fail(Flood(), times=None)
    await check(rig)
    assert rig.quarantined("a")
    rig.a.heal()
    rig.a.fail(afterwards, times=None if afterwards else 0)
    await go_and_return(rig)
    await until(lambda: not rig.quarantined("a"))


async def test_a_replica_that_does_not_call_tools_is_out_once_its_peer_has(start):
    rig = await start()
    rig.a.fail(NO_CALL, times=None, when=offers_tools)
    assert [(await check(rig, name))["result"] for name in "aba"] == ["passed", "passed", "failed"]
    assert "did not call a tool" in rig.backend("a").replicas["sim"].standing.reason
    assert {(await rig.ask(tools=1)).headers["x-gateway-backend"] for _ in range(4)} == {"b"}
    rig.a.heal()
    assert ((await check(rig))["result"], rig.quarantined("a")) == ("passed", False)


async def test_a_model_that_never_calls_tools_is_seldom_asked_to(start):
    engine = SimulatedEngine()
    engine.fail(NO_CALL, times=None, when=offers_tools)
    rig = await start(engine)
    assert {(await check(rig))["result"] for _ in range(3)} == {"passed"}
    assert sum(offers_tools(record.body) for record in canaries(engine)) == 1


@pytest.mark.parametrize(
    ("fields", "unit", "counts"),
    [(SCHEMA, "!", True), ({"thinking_token_budget": 100}, "!", True), (SCHEMA, "\n", False)],
    ids=["a grammar", "a budget", "blanks, which a grammar can cause"],
)
async def test_a_flood_is_evidence_under_a_grammar_or_a_thinking_budget(rig, fields, unit, counts):
    rig.a.fail(Flood(unit=unit), times=None, when=from_a_client)
    for number in range(16):
        assert (await rig.ask(question=f"{number}?", **fields)).status == 200
        await rig.at_rest()
    assert len(clients_requests(rig.a)) >= 3
    assert rig.quarantined("a") == counts
