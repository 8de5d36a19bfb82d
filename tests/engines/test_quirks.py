"""Where engines and their versions differ, through the gateway."""

import asyncio

import pytest

from gateway.simulator import TEMPLATES, Drop, HttpError, Loop, SimulatedEngine, Stall, right_answer
from tests.harness import QUESTION, clients_requests, fail_in_turn, until

RIGHT = right_answer(QUESTION)
TRY_LATER = "Please try again later or on a different instance."
QUICK = {"health": {"interval": 0.02}, "timeouts": {"stall": 0.1, "connect": 0.5}}


@pytest.mark.parametrize(
    ("status", "words", "outcome", "gets"),
    [
        (503, f"The engine is currently busy and cannot accept new requests. {TRY_LATER}", "busy", 429),
        (503, f"The engine has reached its prefill token backlog limit. {TRY_LATER}", "busy", 429),
        (503, "The request is aborted by a higher priority request.", "busy", 429),
        (503, "Request waiting timeout reached.", "busy", 429),
        (503, "server busy, please try again.  maximum pending requests exceeded", "busy", 429),
        (503, f"The engine has faulted and cannot accept new requests. {TRY_LATER}", "server_error", 502),
        (503, "Using priority is disabled for this server. Please send a new request.", "rejected", 400),
        (501, "Only 'auto' or 'none' tool_choice is supported in response API with Harmony", "rejected", 400),
        (501, "The model does not support Chat Completions API", "no_route", 404),
    ],
)
async def test_a_5xx_is_read_by_its_words(start, status, words, outcome, gets):
    rig = await start("vllm", retry={"max_attempts": 1})
    fail_in_turn(rig, HttpError(status, words))
    assert (await rig.ask()).status == gets
    assert await rig.metric("attempts_total", outcome=outcome) == 1


async def test_a_501_takes_no_route_from_other_clients(start):
    rig = await start("vllm")
    rig.a.fail(HttpError(501, body=b"{}"), when=lambda body: "Odd" in str(body))
    for question in ("Odd?", QUESTION):
        await rig.send(
            "POST",
            "/v1/messages/count_tokens",
            json={"model": "sim", "messages": [{"role": "user", "content": question}]},
        )
    assert [(each.path, bool(each.fault)) for each in clients_requests(rig.a)] == [
        ("/tokenize", True),
        ("/tokenize", False),
    ]


async def test_a_loop_in_a_thought_that_the_client_hides_is_still_caught(start):
    rig = await start(SimulatedEngine(thinking=True))
    attempts = fail_in_turn(rig, Loop(10))
    got = await rig.ask(stream=True, include_reasoning=False)
    assert (got.text, attempts[0].fault) == (RIGHT.text, Loop(10))
    assert await rig.metric("guard_trips_total", kind="loop") == 1


@pytest.mark.parametrize("name", ["qwen3", "deepseek-v3.2"])
async def test_thinking_is_switched_off_under_either_name(start, name):
    rig = await start(SimulatedEngine(thinking=True, template=TEMPLATES[name]))
    got = await rig.ask("messages", thinking={"type": "disabled"})
    assert (got.text, clients_requests(rig.a)[0].generated) == (RIGHT.text, RIGHT.tokens)


@pytest.mark.parametrize(
    ("settings", "api", "limit", "asked"),
    [
        ({"thinking": True}, "chat", 30_000, False),
        ({"thinking": True, "template": TEMPLATES["deepseek-r1"]}, "chat", None, False),
        ({"missing_routes": ["/tokenize"]}, "chat", 30_000, False),
        ({"thinking": True}, "chat", 2000, True),
        ({"thinking": True}, "completions", 30_000, True),
        ({"thinking": True, "version": "0.26.0"}, "chat", 30_000, True),
        ({"thinking": True, "flavor": "sglang"}, "chat", 30_000, True),
        ({}, "chat", 30_000, True),
    ],
)
async def test_running_usage_is_asked_for_only_where_it_is_cheap(start, settings, api, limit, asked):
    rig = await start(SimulatedEngine(**settings))
    right = right_answer(QUESTION, thinking=api == "chat" and "thinking" in settings)
    attempts = fail_in_turn(rig, Drop(right.tokens - 5))
    got = await rig.ask(api, stream=True, limit=limit, stream_options={"include_usage": True})

    assert attempts[0].body["stream_options"].get("continuous_usage_stats", False) is asked
    assert (got.text, got.usage["completion_tokens"]) == (right.text, right.tokens)


@pytest.mark.parametrize("owner", ["library", "llamacpp"])
async def test_a_completion_with_no_limit_is_not_taken_to_end_at_16_tokens(start, owner):
    rig = await start(SimulatedEngine(owned_by=owner))
    attempts = fail_in_turn(rig, Drop(40))
    got = await rig.send("POST", "/v1/completions", json={"model": "sim", "prompt": QUESTION, "stream": True})
    assert (attempts[0].fault, got.finishes, got.error["code"]) == (Drop(40), [], "backend_failed")


async def test_sglang_with_its_memory_released_is_asleep_until_it_answers_again(start):
    rig = await start(SimulatedEngine("sglang", version="1.0.1"), "vllm", **QUICK)
    rig.a.asleep = True
    held = asyncio.create_task(rig.ask(stream=True))
    await until(lambda: rig.backend("a").state == "asleep")
    assert (await rig.ask()).headers["x-gateway-backend"] == "b"
    await until(lambda: sum(each.headers.get("x-request-id") == "canary-awake" for each in rig.a.requests) > 1)
    assert rig.backend("a").state == "asleep"

    rig.a.asleep = False
    await until(lambda: rig.backend("a").state == "healthy")
    assert (await held).text == RIGHT.text


async def test_sglang_that_hangs_on_a_request_is_not_taken_to_be_asleep(start):
    rig = await start(SimulatedEngine("sglang", version="1.0.1"), **QUICK)
    fail_in_turn(rig, Stall(0))
    held = asyncio.create_task(rig.ask(stream=True))
    await until(lambda: sum(each.path == "/v1/loads" for each in rig.a.probes) > 3)
    assert rig.backend("a").state == "healthy"
    held.cancel()
