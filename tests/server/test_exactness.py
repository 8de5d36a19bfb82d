"""Requests and answers that could be changed without a word."""

import json
import logging

import pytest

from gateway.apis.chat.encoder import ChatEncoder
from gateway.guard import ChoiceGuard
from gateway.simulator import Drop, Replace, SimulatedEngine, calls
from tests.harness import PATHS, clients_requests, request_body
from tests.server.kit import refusal, strike

BIG = 123456789012345678901234567891


@pytest.mark.parametrize("api", ["chat", "completions", "messages", "responses"])
async def test_a_long_integer_reaches_the_engine_with_all_its_digits(rig, api):
    await rig.ask(api, ticket=BIG)
    assert clients_requests(rig.a)[-1].body["ticket"] == BIG


@pytest.mark.parametrize("api", ["chat", "messages", "responses"])
@pytest.mark.parametrize("stream", [True, False])
async def test_a_long_integer_in_a_call_reaches_the_client_with_all_its_digits(rig, api, stream):
    strike(rig.a, Replace(0, calls(f'{{"path": "a", "id": {BIG}}}'), finish="tool_calls"))
    assert str(BIG) in (await rig.ask(api, tools=2, stream=stream)).arguments


@pytest.mark.parametrize(
    ("api", "field"), [("responses", "max_output_tokens"), ("chat", "max_completion_tokens"), ("chat", "max_tokens")]
)
async def test_a_limit_of_zero_does_not_lift_the_cap(start, api, field):
    rig = await start("sglang", models={"sim": {"token_cap": 5}})
    got = await rig.ask(api, limit=None, **{field: 0})
    assert (refusal(got), got.error["param"]) == ((400, "invalid_request"), field)
    assert not clients_requests(rig.a)


async def test_a_limit_too_large_for_a_float_is_capped(start):
    rig = await start("vllm", models={"sim": {"token_cap": 5}})
    body = json.dumps(request_body(limit=7)).replace("7", "1e999")
    got = await rig.send("POST", PATHS["chat"], data=body, headers={"content-type": "application/json"})
    assert (got.finishes, got.usage["completion_tokens"]) == (["length"], 5)


@pytest.mark.parametrize(("api", "path"), [("messages", "/v1/messages"), ("responses", "/v1/responses")])
async def test_several_choices_are_refused_where_the_api_has_one(rig, api, path):
    got = await rig.ask(api, n=2)
    assert refusal(got, path) == (400, "invalid_request")
    assert "`n`" in got.error["message"]


async def test_a_cut_completion_is_not_given_another_engines_default_limit(start):
    rig = await start(SimulatedEngine(owned_by="someone"), retry={"max_attempts": 1})
    body = {"model": "sim", "prompt": "Why are there tides?", "stream": True}
    rig.a.fail(Drop(at=60), when=lambda sent: sent.get("prompt") == body["prompt"])
    got = await rig.send("POST", "/v1/completions", json=body)
    assert (bool(got.error), got.finishes) == (True, [])


@pytest.mark.parametrize(("owner", "method"), [(ChoiceGuard, "add"), (ChatEncoder, "whole")])
async def test_a_bug_of_the_gateways_is_logged_and_blames_no_replica(rig, monkeypatch, caplog, owner, method):
    monkeypatch.setattr(owner, method, lambda *_: {}["bug"])
    assert refusal(await rig.ask()) == (500, "internal_error")
    assert [record.exc_info[0] for record in caplog.records if record.levelno >= logging.ERROR] == [KeyError]
    assert not await rig.metric("attempts_total", outcome="bad_response")
    assert not clients_requests(rig.b)
