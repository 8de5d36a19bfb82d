"""Stored responses and rate limits, on two gateways and one Redis."""

import asyncio

import pytest

from gateway.simulator import Flood, right_answer
from tests.harness import QUESTION, SDK_KEY, clients_requests, until

ANN = {"x-api-key": SDK_KEY}


@pytest.fixture
async def pair(start, redis, brisk):
    keys = {
        "ann": SDK_KEY,
        "few": {"key": "secret-of-few", "requests_per_minute": 3},
        "low": {"key": "secret-of-low", "tokens_per_minute": 9},
    }
    sections = {"redis": {"url": redis.url}, "responses": {"keep_for": 600}, "auth": {"keys": keys}}
    return [await start("vllm", **sections) for _ in range(2)]


async def stored_by(rig):
    return (await rig.ask("responses", headers=ANN)).body["id"]


async def statuses(pair, response_id):
    return [(await rig.send("GET", f"/v1/responses/{response_id}", headers=ANN)).status for rig in pair]


async def in_mode(pair, mode):
    await until(lambda: all(rig.service.state.mode == mode for rig in pair))


async def test_a_response_is_followed_and_deleted_on_any_gateway(pair, redis):
    first, second = pair
    response_id = await stored_by(first)
    await second.openai.responses.create(model="sim", input="Why?", previous_response_id=response_id, store=False)
    question, answer, _ = clients_requests(second.a)[-1].body["messages"]
    assert (question["content"], answer["content"]) == (QUESTION, right_answer(QUESTION).text)

    keys = await redis.client.keys("*stored*")
    assert [(key.startswith("llm-gateway:v1:"), 0 < await redis.client.ttl(key) <= 600) for key in keys] == [
        (True, True)
    ] * 4
    await second.openai.responses.delete(response_id)
    assert await statuses(pair, response_id) == [404, 404]
    assert await redis.client.get(f"llm-gateway:v1:stored:ann:{response_id}") == ""


async def test_without_redis_a_gateway_has_its_own_responses_and_a_deletion_is_not_lost(pair, redis):
    first, _ = pair
    kept, deleted = await stored_by(first), await stored_by(first)
    redis.freeze()
    await in_mode(pair, "degraded")
    meanwhile = await stored_by(first)
    await first.openai.responses.delete(deleted)
    assert await statuses(pair, kept) == [200, 404]

    redis.thaw()
    await in_mode(pair, "shared")
    assert [await statuses(pair, each) for each in (kept, deleted, meanwhile)] == [[200, 200], [404, 404], [200, 404]]


@pytest.mark.parametrize("by", ["a reload", "a new gateway"])
async def test_switching_text_off_takes_it_from_redis(start, redis, brisk, by):
    shared = {"redis": {"url": redis.url}}
    rig = await start("vllm", **shared)
    rig.a.fail(Flood(at=20))
    await rig.ask("responses")

    async def held():
        responses = await redis.client.keys("*:stored:*")
        return bool(responses), '"excerpt":"!' in str(await redis.client.xrange("llm-gateway:v1:journal"))

    async def none_is_held():
        return await held() == (False, False)

    assert await held() == (True, True)
    no_text = shared | {"responses": {"keep_for": 0}, "incidents": {"excerpts": False}}
    if by == "a reload":
        await rig.reload(**no_text)
    else:
        await start("vllm", **no_text)
    await until(none_is_held)
    assert "flood" in [each["kind"] for each in await rig.incidents()]


async def test_rates_hold_over_both_gateways_and_on_each_without_redis(pair, redis):
    first, second = pair
    burst = await asyncio.gather(*(rig.ask(limit=1, headers={"x-api-key": "secret-of-few"}) for rig in pair * 4))
    assert sorted(got.status for got in burst) == [200] * 3 + [429] * 5
    low = {"x-api-key": "secret-of-low"}
    assert (await first.ask(headers=low)).status == 200
    await until(lambda: redis.client.keys("*tokens:low"))  # An answer does not wait for its charge to arrive.
    assert (await second.ask(headers=low)).status == 429

    await redis.kill()
    assert [(await rig.ask(headers=low)).status for rig in (first, second, second)] == [429, 200, 429]
