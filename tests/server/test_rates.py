"""A key's requests and tokens a minute."""

import asyncio
import time

import anthropic
import openai
import pytest

from gateway.simulator import Flood, Pause
from tests import sdks
from tests.harness import SDK_KEY, clients_requests, request_body
from tests.server.kit import refusal, strike, struck

ANN = {"x-api-key": SDK_KEY}


def limited(**limits):
    return {"keys": {"ann": {"key": SDK_KEY, **limits}, "bob": "secret-of-bob"}}


async def test_a_minutes_requests_may_come_at_once_and_the_rest_are_told_when(start):
    rig, began = await start("vllm", auth=limited(requests_per_minute=3)), time.monotonic()
    burst = await asyncio.gather(*(rig.ask(limit=1, headers=ANN) for _ in range(8)))
    assert sorted(got.status for got in burst) == [200] * 3 + [429] * 5
    for api in sdks.SDK_APIS:
        with pytest.raises((openai.RateLimitError, anthropic.RateLimitError)) as raised:
            await sdks.ask(rig, api, stream=True)
        response = raised.value.response
        assert response.json()["error"]["code"] == "rate_limited"
        assert 20 - (time.monotonic() - began) <= int(response.headers["retry-after"]) <= 20
    assert len(clients_requests(rig.a)) == 3
    assert await rig.metric("requests_total", model="sim", outcome="busy") == 8
    assert (await rig.ask(limit=1, headers={"x-api-key": "secret-of-bob"})).status == 200


async def test_a_rescued_request_costs_its_own_tokens_once(start):
    rig, began = await start(auth=limited(tokens_per_minute=60)), time.monotonic()
    strike(rig.a, Flood(at=30))
    used = sum((await sdks.ask(rig, "chat", stream=True)).usage)
    assert struck(rig.a)
    got = await rig.ask(headers=ANN)
    assert refusal(got) == (429, "rate_limited")
    owed = used - 60 + 1  # at a token a second
    assert owed - (time.monotonic() - began) <= int(got.headers["retry-after"]) <= owed


async def test_a_client_that_hangs_up_is_charged(start):
    rig = await start("vllm", auth=limited(tokens_per_minute=5))
    strike(rig.a, Pause(at=20, until=asyncio.Event()))
    async with await rig.openai.chat.completions.create(**request_body(), stream=True) as stream:
        await anext(chunk async for chunk in stream if chunk.choices[0].delta.content)
    await rig.at_rest()
    assert refusal(await rig.ask(headers=ANN)) == (429, "rate_limited")


async def test_an_sdk_that_waits_as_told_gets_through_on_its_first_retry(start):
    rig = await start("vllm", auth=limited(tokens_per_minute=6000))
    prompt = "tide " * 6080
    assert 6050 < (await rig.ask(question=prompt, limit=1, headers=ANN)).usage["total_tokens"] < 6150
    client = rig.openai.with_options(max_retries=1)
    assert (await client.chat.completions.create(**request_body(limit=1))).choices
    assert await rig.metric("requests_total", outcome="busy") == 1
