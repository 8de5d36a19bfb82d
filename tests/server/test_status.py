import asyncio
import json

from gateway.simulator import Flood, Loop, Pause, SimulatedEngine
from gateway.telemetry.activity import STEP_SECONDS, STEPS, Activity
from tests.harness import until


def test_activity_keeps_only_its_window():
    activity = Activity()
    for step in range(100):
        activity.add(step * STEP_SECONDS, tripped=step == 98)
    assert activity.series(100 * STEP_SECONDS) == ([1] * (STEPS - 1) + [0], [0] * (STEPS - 3) + [1, 0, 0])
    assert len(activity._counts) == STEPS


async def test_a_quarantined_replica_has_its_reason_time_evidence_and_next_canary(start):
    rig = await start(SimulatedEngine("vllm", ["/llm/q"]), "sglang", models={"qwen": {"served_as": ["/llm/q", "sim"]}})
    before = await rig.get("/admin/status")
    assert (before["ok"], before["problems"]) == (True, [])
    rig.a.fail(Flood(at=5), times=None)
    await rig.ask(model="qwen")
    await until(lambda: rig.quarantined("a"))

    status = await rig.get("/admin/status")
    # /llm/q has no replica left either, but it is only a's name for qwen.
    assert status["problems"] == ["qwen on a is quarantined"]
    assert [(model["name"], model["in_rotation"]) for model in status["models"]] == [("qwen", 1)]
    assert await rig.metric("healthy_replicas", model="/llm/q") is None
    assert await rig.metric("replica_quarantined") == 1
    bad, good = status["backends"]
    assert (bad["state"], bad["engine"], bad["version"]) == ("healthy", "vllm", "0.32.0")
    (replica,) = bad["replicas"]
    assert (replica["model"], replica["served_as"], replica["state"]) == ("qwen", "/llm/q", "quarantined")
    assert replica["reason"].startswith("two canaries failed")
    assert before["time"] < replica["since"] < status["time"] <= replica["next_canary"]
    assert (replica["recent_trips"], replica["last_trip"]["excerpt"]) == (1, "!")
    assert sum(replica["activity"]["trips"]) == 1
    assert (good["replicas"][0]["recent_trips"], sum(good["replicas"][0]["activity"]["attempts"])) == (0, 1)


async def test_a_replica_that_keeps_flooding_is_a_problem_even_if_only_observed(start):
    rig = await start("vllm", guard={"mode": "observe"})
    for fault, suspect in ((Loop(), False), (Flood(), True)):
        rig.a.fail(fault, times=3)
        for _ in range(3):
            await rig.ask(limit=400)
        assert ("sim on a keeps writing garbage" in (await rig.get("/admin/status"))["problems"]) is suspect
    (replica,) = (await rig.get("/admin/status"))["backends"][0]["replicas"]
    assert (replica["state"], replica["suspect"], replica["recent_trips"]) == ("healthy", True, 6)


async def test_load_speed_and_queue_and_no_secret(start):
    engine = SimulatedEngine("vllm", api_key="engine-secret", tokens_per_second=2000)
    rig = await start(engine, backends={"a": {"max_concurrency": 1, "api_key": "engine-secret"}})
    pause = Pause(at=3)
    rig.a.fail(pause)
    asking = asyncio.gather(rig.ask(), rig.ask())
    await until(lambda: rig.a.running and rig.service.balancer.dispatcher.queue)
    status = await rig.get("/admin/status")
    assert (status["backends"][0]["in_flight"], status["backends"][0]["max_concurrency"]) == (1, 1)
    assert status["queues"] == [{"model": "sim", "depth": 1}]
    assert status["models"][0]["waiting"] == 1
    (waiter,) = status["models"][0]["waiters"]
    assert (waiter["key"], waiter["requests"], waiter["since"] < status["time"]) == ("anonymous", 1, True)
    assert "engine-secret" not in json.dumps(status)
    pause.until.set()
    await asking
    assert (await rig.get("/admin/status"))["backends"][0]["tokens_per_second"] > 0


async def test_problems_come_worst_first_and_a_drain_is_not_one(start):
    rig = await start(health={"interval": 0.02})
    await rig.send("POST", "/admin/backends/a/drain")
    assert (await rig.get("/admin/status"))["ok"]
    await rig.b.stop()
    await until(lambda: rig.backend("b").state == "down")
    status = await rig.get("/admin/status")
    assert status["problems"] == ["sim has no healthy replica", "b is down"]
    assert [backend["replicas"][0]["state"] for backend in status["backends"]] == ["draining", "down"]
