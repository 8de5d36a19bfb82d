"""Messages and Responses as chat, and what else agents need of an engine."""

import asyncio
import json

import pytest

from gateway.simulator import Flood, Pause, RightAnswer, SimulatedEngine, count_tokens, right_answer
from tests.harness import NEVER_STOPS, PATHS, QUESTION, TOOLS, clients_requests, fail_in_turn, request_body, until
from tests.sdks import EACH_API, STREAMED_OR_NOT, Answer, ask

TURN = right_answer(QUESTION, thinking=True, tools=2)
CALLS = list(zip(TOOLS, map(json.loads, TURN.calls), strict=True))
RIGHT = Answer(TURN.reasoning, TURN.text, CALLS, "tool_calls", (count_tokens(QUESTION), TURN.tokens))
TRANSLATED_APIS = pytest.mark.parametrize("api", ["messages", "responses"])
WEB_SEARCH = {"tools": [{"type": "web_search"}], "tool_choice": {"type": "web_search"}}


@TRANSLATED_APIS
@STREAMED_OR_NOT
async def test_a_turn_goes_up_as_chat(start, api, stream):
    rig = await start(SimulatedEngine(thinking=True))
    assert await ask(rig, api, stream=stream, tools=2) == RIGHT
    assert clients_requests(rig.a)[-1].path == PATHS["chat"]


@STREAMED_OR_NOT
async def test_codex_gets_calls_of_its_own_tool_types_through_chat(start, stream):
    turn = RightAnswer.of(calls=['{"path": "a.py"}', '{"input": "*** Begin Patch"}'])
    rig = await start(SimulatedEngine(answers={QUESTION: turn}))
    read = {"type": "function", "name": "read", "parameters": {"type": "object"}}
    tools = [{"type": "namespace", "name": "files", "tools": [read]}, {"type": "custom", "name": "apply_patch"}]
    got = await rig.ask("responses", stream=stream, tools=tools)

    first, second = (got.events[-1]["response"] if stream else got.body)["output"]
    assert (first["namespace"], first["name"], first["arguments"]) == ("files", "read", turn.calls[0])
    assert (second["type"], second["name"], second["input"]) == ("custom_tool_call", "apply_patch", "*** Begin Patch")


async def test_a_forced_hosted_tool_is_refused_by_name(start):
    rig = await start(SimulatedEngine())
    got = await rig.ask("responses", **WEB_SEARCH)

    assert got.status == 400
    assert "tool_choice" in got.error["message"]
    assert PATHS["chat"] not in {record.path for record in clients_requests(rig.a)}


@pytest.mark.parametrize("missing", [(), ["/tokenize"]], ids=["tokenized", "generated"])
async def test_tokens_are_counted_with_or_without_the_route(start, missing):
    rig = await start(SimulatedEngine(missing_routes=missing))
    text = right_answer("in 500 tokens").text
    counted = await rig.anthropic.messages.count_tokens(model="sim", messages=[{"role": "user", "content": text}])

    assert counted.input_tokens == pytest.approx(count_tokens(text), abs=10)  # a template may add a few
    assert sum(record.generated for record in clients_requests(rig.a)) == len(missing)


async def test_two_live_requests_may_share_a_request_id_on_an_old_vllm(start):
    rig, pause = await start(SimulatedEngine(version="0.13.0")), Pause(5)
    attempts = fail_in_turn(rig, pause)
    first = asyncio.create_task(rig.ask(headers={"x-request-id": "same"}))
    await until(lambda: attempts and attempts[0].fault)
    second = await rig.ask(headers={"x-request-id": "same"})
    pause.until.set()

    for got in (await first, second):
        assert (got.text, got.headers["x-request-id"]) == (right_answer(QUESTION).text, "same")
    assert len(attempts) == 2


@EACH_API
async def test_sglang_is_stopped_with_its_admin_key(start, api):
    keys = {"api_key": "plain", "admin_key": "admin"}
    bad = SimulatedEngine("sglang", version=NEVER_STOPS["sglang"], tokens_per_second=2000, **keys)
    rig = await start(bad, "vllm", backends={"a": keys})
    attempts = fail_in_turn(rig, Flood(10))

    assert (await rig.ask(api, limit=20_000)).text == right_answer(QUESTION).text
    await until(lambda: attempts[0].aborted, patience=5)
    assert attempts[0].headers["authorization"] == "Bearer plain"


async def test_the_anthropic_sdk_finds_the_request_id(rig):
    request = request_body("messages", extra_headers={"x-request-id": "mine"})
    assert (await rig.anthropic.messages.create(**request))._request_id == "mine"
    async with rig.anthropic.messages.stream(**request) as events:
        assert events.request_id == "mine"


@EACH_API
async def test_keep_alives_are_real_events_while_calls_are_held(start, api):
    engines = [SimulatedEngine(flavor, thinking=True) for flavor in ("vllm", "sglang")]
    rig = await start(*engines, timeouts={"heartbeat": 0.01})
    pause, seen = Pause(TURN.tokens - 3), []
    fail_in_turn(rig, pause)
    asking = asyncio.create_task(ask(rig, api, stream=True, tools=2, seen=seen))
    # The SDKs drop comments and pings, as idle timers do, and the turn alone has fewer events than this.
    await until(lambda: len(seen) > TURN.tokens + 15)

    pause.until.set()
    assert await asking == RIGHT
