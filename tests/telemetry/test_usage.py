"""Who used what."""

import asyncio

import pytest

from gateway.simulator import Drop, Flood, HttpError, Pause, SimulatedEngine
from tests.harness import APIS, PATHS, request_body, until

AUTH = {"keys": {"ann": "anns-secret-key-1", "bob": "bobs-secret-key-1"}, "admin_key": "open-sesame-1234"}
ANN, BOB, ADMIN = ({"x-api-key": key} for key in (*AUTH["keys"].values(), AUTH["admin_key"]))


async def charged(rig, key):
    """The same in the metrics and in the status."""
    tokens = [await rig.metric("key_tokens_total", key=key, type=kind) for kind in ("prompt", "completion")]
    rows = [row for row in (await rig.get("/admin/status", headers=ADMIN))["usage"] if row["key"] == key]
    assert tokens == [sum(row[name] for row in rows) for name in ("prompt_tokens", "completion_tokens")]
    return tokens


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", APIS)
async def test_a_rescued_answer_costs_what_a_sound_one_does(start, api, stream):
    rig = await start("vllm", auth=AUTH)
    usage = (await rig.ask(api, headers=BOB)).usage
    rig.a.fail(Flood(at=20))
    got = await rig.ask(api, stream=stream, headers=ANN)
    assert await rig.metric("key_requests_total", key="ann", model="sim", outcome="rescued") == 1, got.error
    names = ("prompt_tokens", "completion_tokens") if "prompt_tokens" in usage else ("input_tokens", "output_tokens")
    assert await charged(rig, "ann") == await charged(rig, "bob") == [usage[name] for name in names]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", APIS)
async def test_a_client_that_hangs_up_is_charged(start, api, stream):
    rig = await start("vllm", auth=AUTH)
    rig.a.fail(Pause(at=20))
    body = request_body(api, stream=stream)

    async def ask():
        async with rig.http.post(rig.url + PATHS[api], json=body, headers=ANN) as response:
            await response.read()

    asking = asyncio.create_task(ask())
    await until(lambda: rig.backend("a").server.last_output)
    asking.cancel()
    await until(lambda: rig.metric("key_requests_total", key="ann", outcome="cancelled"))
    prompt, completion = await charged(rig, "ann")
    assert prompt > 0
    assert 0 < completion <= 20 if stream else completion == 0


async def test_failures_cost_nothing_embeddings_do_and_series_follow_the_keys(start):
    rig = await start(SimulatedEngine("vllm", ["sim", "other"]), auth=AUTH)
    rig.a.fail(Drop(at=5), times=2)
    assert (await rig.ask(headers=ANN)).status == 502
    assert (await rig.ask(headers=ANN, model="her own words")).status == 404
    assert (await rig.ask(headers={"x-api-key": "a stranger's"})).status == 401
    assert await charged(rig, "ann") == [0, 0]
    assert await rig.metric("key_requests_total") == 2
    got = await rig.send("POST", "/v1/embeddings", json={"model": "sim", "input": "the tide"}, headers=BOB)
    assert await charged(rig, "bob") == [got.usage["prompt_tokens"], 0]

    await rig.reload(auth=AUTH | {"keys": {"bob": AUTH["keys"]["bob"], "cy": "cys-secret-key-12"}})
    assert await rig.metric("key_tokens_total", key="bob") == got.usage["prompt_tokens"]
    assert await rig.metric("key_requests_total", key="cy") is None
    await rig.ask(limit=1, headers={"x-api-key": "cys-secret-key-12"})
    assert await rig.metric("key_requests_total", key="cy", model="sim", outcome="rescued") == 0
    assert await rig.metric("key_tokens_total", key="cy", model="other") is None
    assert await rig.metric("key_tokens_total", key="ann") is None


async def test_counting_tokens_refusals_and_wrong_names_are_in_nobodys_usage(start):
    rig = await start("vllm", auth=AUTH)
    for path, api in (("/v1/messages/count_tokens", "messages"), ("/tokenize", "completions")):
        assert (await rig.send("POST", path, json=request_body(api), headers=ANN)).status == 200
    assert (await rig.ask(headers=ANN, model="typo")).status == 404
    for status in (400, 429):
        rig.a.fail(HttpError(status), times=None)
        assert (await rig.ask(headers=ANN)).status == status
        rig.a.heal()
    assert await charged(rig, "ann") == [0, 0]
    await rig.ask(headers=ANN)
    (row,) = (await rig.get("/admin/status", headers=ADMIN))["usage"]
    assert (row["key"], row["model"], row["requests"]) == ("ann", "sim", 1)


async def test_a_count_that_no_engine_could_mean_does_not_reach_the_store(start):
    rig = await start("vllm", auth=AUTH)
    body = b'{"data": [{"embedding": [1.0]}], "usage": {"prompt_tokens": %d}}' % 2**63
    rig.a.fail(HttpError(200, body=body), when=lambda asked: asked.get("input") == "the tide")
    got = await rig.send("POST", "/v1/embeddings", json={"model": "sim", "input": "the tide"}, headers=ANN)
    assert got.usage["prompt_tokens"] == 2**63
    assert await charged(rig, "ann") == [0, 0]


async def test_counting_tokens_spends_none_of_a_keys_tokens_per_minute(start):
    rig = await start("vllm", auth={"keys": {"ann": {"key": ANN["x-api-key"], "tokens_per_minute": 2}}})
    for _ in range(2):
        counted = await rig.send("POST", "/v1/messages/count_tokens", json=request_body("messages"), headers=ANN)
        assert counted.body["input_tokens"] > 2
    assert [(await rig.ask(headers=ANN)).status for _ in range(2)] == [200, 429]
