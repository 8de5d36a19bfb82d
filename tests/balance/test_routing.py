"""Which replicas will do: larger contexts and fallbacks."""

import pytest

from gateway.simulator import HttpError, SimulatedEngine
from tests.harness import clients_requests, until


@pytest.mark.parametrize("flavor", ["vllm", "sglang"])
@pytest.mark.parametrize("stream", [False, True])
async def test_an_overflow_moves_to_a_larger_context_without_blame_or_else_is_relayed(start, flavor, stream):
    engines = [SimulatedEngine(flavor, max_model_len=context) for context in (100, 100, 1000)]
    rig = await start(*engines, retry={"max_attempts": 1})
    got = await rig.ask(question="word " * 300, limit=5, stream=stream)
    assert (got.status, got.headers["x-gateway-backend"]) == (200, "c")
    assert [len(engine.requests) for engine in engines] == [1, 0, 1]

    got = await rig.ask(question="text " * 3000, limit=5, stream=stream)
    assert (got.status, got.error["code"]) == (400, "invalid_request")
    assert "1000 tokens" in got.error["message"]
    replicas = [rig.backend(name).replicas["sim"] for name in rig.engines]
    assert all(replica.in_rotation and not replica.suspected and not replica.conduct.strikes for replica in replicas)
    assert all(clients_requests(engine) == list(engine.requests) for engine in engines)


async def test_fallbacks_answer_in_order_and_under_their_own_name_when_the_model_cannot(start):
    engines = [SimulatedEngine(models=[name]) for name in ("sim", "third", "second")]
    rig = await start(*engines, models={"sim": {"fallbacks": ["unlisted", "second", "third"]}})

    async def answered_by():
        return (await rig.ask(limit=5)).body["model"]

    assert await answered_by() == "sim"
    rig.a.fail(HttpError(429))
    assert await answered_by() == "second"
    await rig.send("POST", "/admin/backends/a/drain")
    assert await answered_by() == "second"
    await rig.c.stop()
    assert await answered_by() == "third"
    await rig.send("POST", "/admin/backends/a/resume")
    await until(lambda: rig.backend("a").replicas["sim"].in_rotation)
    assert await answered_by() == "sim"
