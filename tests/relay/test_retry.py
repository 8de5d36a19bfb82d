"""Which replica is tried next, when a request is given up, and what its client is told."""

import asyncio

import openai
import pytest

from gateway.simulator import (
    Drop,
    EmptyDeltas,
    ErrorEvent,
    Flood,
    HttpError,
    Loop,
    Pause,
    SimulatedEngine,
    Stall,
    right_answer,
)
from tests.harness import NEVER_STOPS, PATHS, QUESTION, clients_requests, request_body, until
from tests.health.kit import from_a_client

RIGHT = right_answer(QUESTION)
MESSAGES = [{"role": "user", "content": QUESTION}]


def asked(rig):
    return [len(clients_requests(engine)) for engine in rig.engines.values()]


async def test_a_request_that_keeps_tripping_is_given_up_and_the_sdk_does_not_retry_it(start):
    rig = await start("vllm", "sglang", "vllm", retry={"max_attempts": 9})
    for engine in rig.engines.values():
        engine.fail(Loop(at=5), times=None)
    with pytest.raises(openai.InternalServerError) as raised:
        await rig.openai.with_options(max_retries=2).chat.completions.create(model="sim", messages=MESSAGES)
    error = raised.value
    assert (error.status_code, error.code, asked(rig)) == (502, "degenerate_output", [1, 1, 1])
    assert error.request_id in error.message


@pytest.mark.parametrize(
    ("fault", "status", "code"),
    [
        (HttpError(500), 502, "backend_failed"),
        (HttpError(401), 502, "backend_failed"),
        (HttpError(404, "The model `sim` does not exist."), 502, "backend_failed"),
        (HttpError(400, "Out of range float values are not JSON compliant: nan"), 502, "backend_failed"),
        (HttpError(429), 429, "rate_limited"),
        (ErrorEvent(0, 503, "The request queue is full."), 429, "rate_limited"),
        (Stall(), 504, "backend_timeout"),
    ],
)
async def test_other_failures_use_every_attempt_and_end_in_their_own_code(start, fault, status, code):
    rig = await start(timeouts={"first_token": 0.3})
    for engine in rig.engines.values():
        engine.fail(fault, times=None, when=from_a_client)
    got = await rig.ask(stream=True)
    assert (got.status, got.error["code"], sorted(asked(rig))) == (status, code, [1, 2])
    assert "retry-after" in got.headers if status == 429 else got.headers["x-should-retry"] == "false"


@pytest.mark.parametrize("fault", [HttpError(422, "top_p is wrong"), ErrorEvent(0, 422, "top_p is wrong")], ids=repr)
async def test_a_clients_mistake_is_relayed_once_and_counts_against_nobody(rig, fault):
    rig.a.fail(fault)
    got = await rig.ask(stream=True)
    assert (got.status, got.error["message"], asked(rig)) == (422, "top_p is wrong", [1, 0])
    assert len(rig.a.requests) == 1
    assert not await rig.incidents(request_id=got.headers["x-request-id"])


async def test_a_dead_replica_costs_a_retry_until_it_is_marked_down(rig):
    await rig.a.stop()
    answers = [await rig.ask(question=f"Question {number}?") for number in range(10)]
    assert {got.headers["x-gateway-backend"] for got in answers} == {"b"}
    assert await rig.metric("attempts_total", backend="a", outcome="unreachable") <= 3
    assert rig.backend("a").state == "down"


async def test_a_drop_while_an_unstreamed_answer_is_awaited_is_a_lost_engine(start):
    rig = await start("vllm", "vllm", "vllm")
    for engine in rig.engines.values():
        engine.fail(Drop(at=5), times=None)
    assert ((await rig.ask(tools=True)).status, asked(rig)) == (502, [1, 1, 0])
    assert await rig.metric("attempts_total", outcome="lost") == 2


async def test_a_retry_avoids_a_replica_whose_canary_is_pending(start):
    rig = await start("vllm", "vllm", "vllm")
    rig.backend("b").replicas["sim"].suspected = True
    rig.b.fail(Stall(), times=None)
    rig.a.fail(Loop())
    assert ((await rig.ask()).text, asked(rig)) == (RIGHT.text, [1, 0, 1])


async def test_a_fallback_follows_a_second_chance_and_answers_under_its_own_name(start):
    rig = await start("vllm", SimulatedEngine("vllm", ["other"]), models={"sim": {"fallbacks": ["other"]}})
    rig.a.fail(HttpError(500), times=None, when=from_a_client)
    got = await rig.ask()
    assert (got.text, got.body["model"], asked(rig)) == (RIGHT.text, "other", [2, 1])


async def test_a_fallback_never_carries_on_another_models_answer(start):
    rig = await start("vllm", SimulatedEngine("vllm", ["other"]), models={"sim": {"fallbacks": ["other"]}})
    rig.a.fail(ErrorEvent(at=10), times=None, when=from_a_client)
    got = await rig.ask(stream=True)
    assert (got.error["code"], asked(rig)) == ("backend_failed", [3, 0])


async def test_a_short_answer_of_nothing_but_bangs_trips(rig):
    rig.a.fail(Flood())
    got = await rig.ask(limit=5)
    assert (got.text, asked(rig)) == ("".join(RIGHT.text_tokens[:5]), [1, 1])


async def test_one_flooding_choice_fails_the_attempt(rig):
    rig.a.fail(Flood(at=70))
    got = await rig.ask(n=2)
    assert (got.finishes, asked(rig)) == (["stop", "stop"], [1, 1])
    assert "!!" not in got.text


@pytest.mark.parametrize(
    ("config", "fields", "trips"),
    [
        ({"guard": {"mode": "observe"}}, {}, 1),
        ({"models": {"sim": {"guard": {"mode": "observe"}}}}, {}, 1),
        ({"guard": {"mode": "disabled"}}, {}, 0),
        ({}, {"ignore_eos": True}, 1),
        ({"guard": {"client_override": True}}, {"headers": {"x-gateway-guard": "observe"}}, 1),
    ],
)
async def test_a_guard_that_only_observes_changes_nothing(start, config, fields, trips):
    rig = await start(**config)
    rig.a.fail(Flood(at=5))
    got = await rig.ask(stream=True, limit=400, **fields)
    assert (got.text, got.finishes) == ("".join(RIGHT.text_tokens[:5]) + "!" * 395, ["length"])
    assert await rig.metric("guard_trips_total") == trips
    assert (len(rig.a.requests), len(rig.b.requests)) == (1, 0)


async def test_a_client_cannot_turn_the_guard_off_unless_allowed(rig):
    rig.a.fail(Flood(at=5))
    assert (await rig.ask(headers={"x-gateway-guard": "disabled"})).text == RIGHT.text
    assert asked(rig) == [1, 1]


async def test_a_quiet_stream_opens_with_keep_alives_and_can_still_be_retried(start):
    rig = await start(timeouts={"heartbeat": 0.05, "first_token": 1})
    rig.a.fail(Stall())
    got = await rig.ask(stream=True)
    assert got.raw.startswith(b": keep-alive\n\n")
    assert (got.text, got.raw.count(b'"role":"assistant"'), asked(rig)) == (RIGHT.text, 1, [1, 1])


async def test_keep_alives_flow_while_text_is_held(start):
    rig = await start(SimulatedEngine(tokens_per_second=200), "vllm", timeouts={"heartbeat": 0.05})
    rig.a.fail(Flood(at=5))
    got = await rig.ask(stream=True)
    assert (got.text, asked(rig)) == (RIGHT.text, [1, 1])
    assert b": keep-alive" in got.raw[got.raw.index(RIGHT.text_tokens[0].encode()) :]


async def test_empty_deltas_do_not_wind_the_stall_clock(start):
    rig = await start(SimulatedEngine(tokens_per_second=50), "vllm", timeouts={"stall": 0.5})
    rig.a.fail(EmptyDeltas(at=2))
    assert (await rig.ask(stream=True)).text == RIGHT.text
    assert await rig.metric("attempts_total", backend="a", outcome="stall") == 1


@pytest.mark.parametrize(("at", "fields"), [(0, {}), (5, {"tools": True})], ids=["first token", "tool parser"])
async def test_a_silence_that_is_expected_outlasts_the_stall_clock(start, at, fields):
    rig, go_on = await start("vllm", timeouts={"stall": 0.3, "heartbeat": 0.2}), asyncio.Event()
    rig.a.fail(Pause(at, go_on))
    async with rig.http.post(rig.url + PATHS["chat"], json=request_body(stream=True, **fields)) as response:
        for _ in range(4):
            await response.content.readuntil(b": keep-alive")
        go_on.set()
        assert (await response.read()).endswith(b"[DONE]\n\n")
    assert asked(rig) == [1]


async def test_an_attempt_that_goes_up_unstreamed_has_time_for_its_tokens(start):
    slow = SimulatedEngine(tokens_per_second=100)
    rig = await start(slow, timeouts={"first_token": 0.1}, models={"sim": {"upstream_streaming": "never"}})
    assert ((await rig.ask(limit=200)).text, asked(rig)) == (RIGHT.text, [1])


async def test_sglang_is_told_to_stop_every_choice_before_its_connection_closes(start):
    rig = await start(SimulatedEngine("sglang", version=NEVER_STOPS["sglang"], tokens_per_second=500), "vllm")
    rig.a.fail(Flood(at=10))
    got = await rig.ask("completions", prompt=[QUESTION, "What is rain, in 9000 tokens?"], limit=300)
    assert got.finishes == ["stop", "length"]
    await until(lambda: not rig.a.running)
    assert clients_requests(rig.a)[0].aborted
    assert len(rig.a.aborts) == 3
