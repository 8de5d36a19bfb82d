"""What the admin routes say and do. Who may open them is tested with the keys."""

import asyncio

from gateway.config import ConfigError
from gateway.simulator import Flood, SimulatedEngine, Stall
from tests.harness import until


async def check(rig, name):
    return (await rig.send("POST", f"/admin/backends/{name}/check")).body


async def test_check_quarantines_and_readmits_at_once(rig):
    rig.a.fail(Flood(), times=None)
    failed = await check(rig, "a")
    assert not failed["ok"]
    assert [(each["result"], each["quarantined"]) for each in failed["replicas"]] == [("failed", True)]

    rig.a.heal()
    passed = await check(rig, "a")
    assert passed["ok"]
    assert passed["replicas"] == [
        {"served_as": "sim", "result": "passed", "reason": "two canaries were sound", "quarantined": False}
    ]


async def test_check_of_backends_that_cannot_write(start):
    rig = await start("vllm", SimulatedEngine("vllm", ["vectors"], embedding_only=True))
    await rig.a.stop()
    gone = await check(rig, "a")
    assert (gone["ok"], gone["replicas"]) == (False, [])
    assert gone["reason"]
    pooling = await check(rig, "b")
    assert (pooling["ok"], [each["result"] for each in pooling["replicas"]]) == (True, ["passed"])


async def test_mistakes_get_a_clear_error(rig):
    unknown = await rig.send("POST", "/admin/backends/nobody/drain")
    assert unknown.status == 404
    assert "'nobody'" in unknown.error["message"]
    bad_limit = await rig.send("GET", "/admin/incidents?limit=many")
    assert bad_limit.status == 400
    assert "limit" in bad_limit.error["message"]


async def test_status_has_the_last_reloads_result(rig):
    def refused():
        raise ConfigError("gaurd: unknown key")

    assert (await rig.get("/admin/status"))["reload"] is None
    await rig.gateway.reload(refused)
    status = await rig.get("/admin/status")
    assert (status["ok"], status["problems"]) == (False, ["the config file was refused"])
    assert (status["reload"]["ok"], status["reload"]["error"]) == (False, "gaurd: unknown key")
    assert await rig.metric("config_stale") == 1

    await rig.reload()
    status = await rig.get("/admin/status")
    assert status["ok"]
    assert status["reload"]["ok"]
    assert await rig.metric("config_stale") == 0


async def test_a_check_reports_in_time_and_runs_on_to_its_verdict(start):
    rig = await start("vllm", timeouts={"stall": 0.2})
    rig.a.fail(Stall(), times=None)
    first, second = await asyncio.gather(check(rig, "a"), check(rig, "a"))
    assert (first["ok"], first["reason"]) == (False, "it did not answer its canaries within 0.18 seconds")
    assert second == first
    await until(lambda: rig.quarantined("a"))
