"""A thought that will not end must still lead to an answer, within the client's limit."""

import pytest

from gateway.answer.thought import HANDOVER
from gateway.simulator import (
    Drop,
    EndlessThought,
    Flood,
    HttpError,
    Loop,
    Replace,
    SimulatedEngine,
    calls,
    right_answer,
    thinks,
)
from gateway.simulator.template import TEMPLATES
from tests.harness import QUESTION, fail_in_turn
from tests.sdks import EACH_API, STREAMED_OR_NOT, ask

RIGHT = right_answer(QUESTION, thinking=True)
ENDLESS, LOOPING = EndlessThought(20), EndlessThought(20, Loop.sentence)
EACH_ENGINE = pytest.mark.parametrize("flavor", ["vllm", "sglang"])


def thinker(flavor="vllm", template="qwen3"):
    return SimulatedEngine(flavor, thinking=True, template=TEMPLATES[template])


def thought_in(attempt):
    last = attempt.body["messages"][-1]
    return last.get("reasoning") or last["content"]


@EACH_API
@STREAMED_OR_NOT
@EACH_ENGINE
async def test_a_thought_is_closed_at_the_last_eighth_of_the_limit(start, flavor, api, stream):
    rig = await start(thinker(flavor))
    attempts = fail_in_turn(rig, ENDLESS, ENDLESS)
    got = await ask(rig, api, stream=stream, limit=2048)
    assert [attempt.fault for attempt in attempts] == [ENDLESS, None]
    assert (got.text, got.finish) == (RIGHT.text, "stop")
    assert 1700 < got.usage[1] - len(RIGHT.text_tokens) <= 1792
    assert got.reasoning.rstrip() + HANDOVER in thought_in(attempts[1])
    incidents = [(each["kind"], each["mend"]) for each in await rig.incidents() if each["kind"] != "healthy"]
    assert incidents == [("mended", "closed_thought")]
    assert await rig.metric("mends_total", kind="closed_thought") == 1


@EACH_API
@STREAMED_OR_NOT
async def test_a_loop_in_every_thought_ends_in_an_answer_and_no_penalty(start, api, stream):
    rig = await start(thinker())
    attempts = fail_in_turn(rig, LOOPING, LOOPING, LOOPING)
    got = await ask(rig, api, stream=stream, limit=30_000)
    assert [attempt.fault for attempt in attempts] == [LOOPING, LOOPING, None]
    assert (got.text, got.finish) == (RIGHT.text, "stop")
    assert "repetition_penalty" not in attempts[2].body
    assert "".join(RIGHT.reasoning_tokens[:20]) in thought_in(attempts[2])
    assert Loop.sentence * 2 not in thought_in(attempts[2]) + got.reasoning


@pytest.mark.parametrize("stream_interval", [1, 12])
@pytest.mark.parametrize("second", [Flood(len(RIGHT.reasoning_tokens) + 3), Replace(len(RIGHT.reasoning_tokens))])
async def test_a_closed_thought_is_the_last_sound_one_and_counts_nothing_after_it(start, second, stream_interval):
    rig = await start(SimulatedEngine(thinking=True, stream_interval=stream_interval))
    attempts = fail_in_turn(rig, LOOPING, second)
    got = await ask(rig, "chat", stream=False)
    assert [attempt.fault for attempt in attempts] == [LOOPING, second, None]
    assert (got.reasoning, got.text) == (RIGHT.reasoning, RIGHT.text)
    assert RIGHT.reasoning + HANDOVER in thought_in(attempts[2])
    assert RIGHT.tokens <= got.usage[1] <= RIGHT.tokens + 3 * (stream_interval > 1)


@STREAMED_OR_NOT
@pytest.mark.parametrize("copies", [3, 30])
async def test_a_thought_that_was_lost_in_mid_loop_is_closed_without_the_loop(start, stream, copies):
    rig = await start(thinker())
    attempts = fail_in_turn(rig, LOOPING, lost := Replace(20, thinks(Loop.sentence * copies), finish="abort"))
    got = await ask(rig, "chat", stream=stream, limit=30_000)
    assert ([attempt.fault for attempt in attempts], got.text) == ([LOOPING, lost, None], RIGHT.text)
    assert Loop.sentence * 2 not in thought_in(attempts[2]) + got.reasoning


async def test_a_thought_that_is_closed_with_nothing_new_adds_no_blank_line(start):
    rig = await start(thinker())
    attempts = fail_in_turn(rig, *(faults := [LOOPING, Flood(0)]))
    got = await ask(rig, "chat", stream=True)
    assert ([attempt.fault for attempt in attempts], got.text) == ([*faults, None], RIGHT.text)
    assert got.reasoning == got.reasoning.rstrip() != ""


async def test_a_call_made_again_with_thinking_off_counts_the_thought_that_the_client_has(start):
    rig, turn = await start(thinker()), right_answer(QUESTION, thinking=True, tools=2)
    misnamed = Replace(len(turn.reasoning_tokens + turn.text_tokens), calls("{}", name="open<|channel|>"))
    attempts = fail_in_turn(rig, LOOPING, misnamed)
    got = await ask(rig, "chat", stream=True, tools=2)
    assert ([attempt.fault for attempt in attempts], len(got.calls)) == ([LOOPING, misnamed, None], 2)
    assert attempts[2].body["chat_template_kwargs"]["enable_thinking"] is False
    assert turn.tokens < got.usage[1] <= turn.tokens + LOOPING.at


async def test_the_limit_of_a_thought_counts_all_attempts(start):
    rig = await start(thinker(), retry={"max_attempts": 2})
    rig.a.answers = {QUESTION: type(RIGHT)(right_answer("Think, in 1900 tokens.").text_tokens, RIGHT.text_tokens)}
    attempts = fail_in_turn(rig, Drop(1500))
    got = await ask(rig, "chat", stream=True, limit=2048)
    assert (got.text, got.finish, len(attempts)) == (RIGHT.text, "stop", 3)
    assert got.usage[1] <= 2048


@STREAMED_OR_NOT
@pytest.mark.parametrize("close_thoughts", [True, False])
@pytest.mark.parametrize("tools", [0, 1])
async def test_a_budget_is_kept(start, stream, close_thoughts, tools):
    rig = await start(thinker(), retry={"close_thoughts": close_thoughts})
    attempts = fail_in_turn(rig, ENDLESS, ENDLESS)
    budget = {"type": "enabled", "budget_tokens": 1024}
    got = await ask(rig, "messages", stream=stream, limit=8000, tools=tools, thinking=budget)
    assert attempts[0].fault == ENDLESS
    assert got.calls or got.text == RIGHT.text
    assert 1000 < got.usage[1] <= 1024 + 60


@pytest.mark.parametrize(("limit", "retry"), [(2047, {}), (2048, {"close_thoughts": False})])
async def test_a_small_limit_or_an_evaluation_leaves_the_thought_alone(start, limit, retry):
    rig = await start(thinker(), retry=retry)
    attempts = fail_in_turn(rig, ENDLESS)
    got = await ask(rig, "chat", stream=True, limit=limit)
    assert (got.text, got.finish, len(attempts)) == ("", "length", 1)


async def test_with_no_limit_the_context_is_the_limit(start):
    rig = await start(SimulatedEngine("sglang", thinking=True, max_model_len=4096))
    fail_in_turn(rig, ENDLESS, ENDLESS)
    got = await rig.ask(stream=True, limit=None)
    assert (got.text, got.finishes) == (RIGHT.text, ["stop"])


@STREAMED_OR_NOT
@pytest.mark.parametrize(("template", "refusal"), [("deepseek-v4", []), ("qwen3", [HttpError(400, "No prefill.")])])
async def test_where_a_thought_cannot_be_closed_thinking_is_switched_off(start, stream, template, refusal):
    rig = await start(thinker(template=template), retry={"max_attempts": 1})
    attempts = fail_in_turn(rig, ENDLESS, *refusal)
    got = await ask(rig, "chat", stream=stream, limit=2048)
    assert (got.text, got.finish, len(attempts)) == (RIGHT.text, "stop", 2 + len(refusal))
    assert attempts[-1].body["chat_template_kwargs"] == {"enable_thinking": False, "thinking": False}
    assert await rig.metric("mends_total", kind="thinking_off") == 1


@EACH_API
@STREAMED_OR_NOT
async def test_a_retry_for_a_call_that_only_thinks_is_followed_by_one_without_a_thought(start, api, stream):
    rig, broken = await start(thinker()), Replace(len(RIGHT.reasoning_tokens), calls('{"query'))
    attempts = fail_in_turn(rig, broken, ENDLESS, ENDLESS)
    got = await ask(rig, api, stream=stream, limit=8000, tools=1)
    assert [attempt.fault for attempt in attempts] == [broken, ENDLESS, None]
    assert (len(got.calls), got.finish) == (1, "tool_calls")
    assert await rig.metric("mends_total", kind="thinking_off") == 1
