"""Each fault that an engine can have, and what the client gets."""

import json
import random

import openai
import pytest

from gateway.simulator import (
    BrokenFrame,
    Drift,
    Drop,
    EmptyDeltas,
    ErrorEvent,
    Finish,
    Flood,
    HiddenTokens,
    HttpError,
    Loop,
    Salad,
    SilentEnd,
    SimulatedEngine,
    Stall,
    count_tokens,
    right_answer,
)
from tests.harness import NEVER_STOPS, QUESTION, clients_requests, until

RIGHT = right_answer(QUESTION)
WITH_USAGE = {"stream": True, "stream_options": {"include_usage": True}}
QUICK_STALL = {"stall": 0.5}
BOTH_WAYS = pytest.mark.parametrize("flavors", [("vllm", "sglang"), ("sglang", "vllm")], ids="-then-".join)


def thinkers(flavors=("vllm", "sglang")):
    return [SimulatedEngine(flavor, thinking=True) for flavor in flavors]


def struck(engine):
    return [record.fault for record in clients_requests(engine) if record.fault]


def assert_one_answer(got, text=RIGHT.text, finish="stop"):
    assert (got.error, got.text, got.finishes) == (None, text, [finish])
    assert len({event["id"] for event in got.events}) == 1
    assert got.raw.count(b'"role":"assistant"') <= 1


@pytest.mark.parametrize("api", ["chat", "completions"])
@pytest.mark.parametrize("fault", [Flood(at=30), Loop(at=30)], ids=repr)
async def test_an_unstreamed_answer_that_degenerates_is_asked_for_again(rig, api, fault):
    rig.a.fail(fault)
    got = await rig.ask(api)
    assert struck(rig.a) == [fault]
    assert_one_answer(got)
    assert (got.headers["x-gateway-backend"], got.headers["x-gateway-attempts"]) == ("b", "2")


@pytest.mark.parametrize("fault", [HttpError(500), ErrorEvent(at=0), Flood(at=0)], ids=repr)
async def test_a_fault_before_any_output_leaves_no_trace(rig, fault):
    rig.a.fail(fault)
    got = await rig.ask(stream=True)
    assert struck(rig.a) == [fault]
    assert_one_answer(got)
    assert got.headers["x-gateway-backend"] == "b"


@BOTH_WAYS
async def test_a_flood_mid_stream_is_never_shown_and_usage_is_the_clients_own(start, flavors):
    rig = await start(*flavors)
    rig.a.fail(Flood(at=25))
    got = await rig.ask(**WITH_USAGE)
    assert struck(rig.a) == [Flood(at=25)]
    assert_one_answer(got)
    prompt = count_tokens(QUESTION)
    assert got.usage == {"prompt_tokens": prompt, "completion_tokens": 60, "total_tokens": prompt + 60}
    prefix = clients_requests(rig.b)[0].body["messages"][-1]["content"]
    assert prefix in ["".join(RIGHT.text_tokens[:count]) for count in range(8, 25)]
    assert await rig.metric("rescues_total", method="continue", outcome="ok") == 1
    assert await rig.metric("discarded_tokens_total", backend="a") > 0


@pytest.mark.parametrize("api", ["chat", "completions"])
@pytest.mark.parametrize(
    "fault",
    [Drop(25), Stall(25), ErrorEvent(25), SilentEnd(25), BrokenFrame(25), Finish(25, "abort"), EmptyDeltas(25)],
    ids=lambda fault: type(fault).__name__,
)
async def test_an_answer_that_breaks_off_is_carried_on(start, api, fault):
    rig = await start(timeouts=QUICK_STALL)
    rig.a.fail(fault)
    got = await rig.ask(api, **WITH_USAGE)
    assert struck(rig.a) == [fault]
    assert_one_answer(got)
    assert got.usage["completion_tokens"] == RIGHT.tokens


@pytest.mark.parametrize(("flavor", "reason"), [("sglang", "nan"), ("vllm", "repetition")])
async def test_a_finish_that_is_really_a_failure_is_carried_on(start, flavor, reason):
    rig = await start(flavor, "vllm")
    rig.a.fail(Finish(25, reason))
    assert_one_answer(await rig.ask(stream=True))
    assert struck(rig.a) == [Finish(25, reason)]


@BOTH_WAYS
async def test_a_flood_while_reasoning_starts_afresh_after_a_blank_line(start, flavors):
    rig, right = await start(*thinkers(flavors)), right_answer(QUESTION, thinking=True)
    rig.a.fail(Flood(at=10))
    got = await rig.ask(stream=True)
    assert struck(rig.a) == [Flood(at=10)]
    assert_one_answer(got)
    abandoned = got.reasoning.removesuffix("\n\n" + right.reasoning)
    assert abandoned in ["".join(right.reasoning_tokens[:count]) for count in range(1, 10)]


@BOTH_WAYS
async def test_a_thinking_model_that_fails_in_its_answer_carries_on_as_answer_text(start, flavors):
    rig = await start(*thinkers(flavors))
    rig.a.fail(Drop(at=50))
    got = await rig.ask(stream=True)
    assert struck(rig.a) == [Drop(at=50)]
    assert_one_answer(got)
    assert got.reasoning == right_answer(QUESTION, thinking=True).reasoning


@pytest.mark.parametrize("fault", [Flood(at=6), Finish(6, "tool_calls"), Drop(at=6)], ids=repr)
async def test_a_fault_inside_a_tool_call_gives_one_right_call(rig, fault):
    rig.a.fail(fault)
    got = await rig.ask(stream=True, tools=True)
    assert struck(rig.a) == [fault]
    assert (got.arguments, got.finishes) == (right_answer(QUESTION, tools=True).tool_arguments, ["tool_calls"])
    assert got.raw.count(b'"name":"search"') == 1


async def test_a_tool_call_cut_by_the_token_limit_says_length(rig):
    rig.a.fail(Finish(6, "tool_calls"))
    got = await rig.ask(stream=True, tools=True, limit=6)
    assert struck(rig.a) == [Finish(6, "tool_calls")]
    assert (got.finishes, got.headers["x-gateway-attempts"]) == (["length"], "1")
    with pytest.raises(json.JSONDecodeError):
        json.loads(got.arguments)


@BOTH_WAYS
@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("at", [0, 25])
async def test_hidden_tokens_up_to_the_limit_are_a_flood(start, flavors, stream, at):
    rig = await start(*flavors)
    rig.a.fail(HiddenTokens(at))
    assert_one_answer(await rig.ask(stream=stream, limit=200))
    assert struck(rig.a) == [HiddenTokens(at)]
    assert await rig.metric("guard_trips_total", backend="a", kind="flood") == 1


async def test_when_every_attempt_dies_the_sdk_gets_the_text_so_far_and_raises(start):
    rig = await start("vllm", "sglang", "vllm")
    for engine in rig.engines.values():
        engine.tokens_per_second = 500
        engine.fail(Drop(at=10), times=None)
    chunks = []

    async def read():
        messages = [{"role": "user", "content": QUESTION}]
        async for chunk in await rig.openai.chat.completions.create(model="sim", messages=messages, stream=True):
            chunks.append(chunk.choices[0])

    with pytest.raises(openai.APIError, match="given up"):
        await read()
    text = "".join(choice.delta.content or "" for choice in chunks)
    assert RIGHT.text.startswith(text)
    assert 4 < count_tokens(text) <= 20
    assert not any(choice.finish_reason for choice in chunks)
    assert [len(struck(engine)) for engine in rig.engines.values()] == [1, 1, 0]


async def test_the_join_holds_over_two_rescues(start):
    rig = await start("vllm", "sglang", "vllm", timeouts=QUICK_STALL)
    rig.a.fail(Stall(at=15))
    rig.b.fail(Flood(at=15))
    got = await rig.ask(limit=50, **WITH_USAGE)
    assert (struck(rig.a), struck(rig.b)) == ([Stall(at=15)], [Flood(at=15)])
    assert_one_answer(got, "".join(RIGHT.text_tokens[:50]), "length")
    assert (got.usage["prompt_tokens"], got.usage["completion_tokens"]) == (count_tokens(QUESTION), 50)


async def test_with_no_tokens_left_the_answer_ends_with_length(start):
    rig = await start(guard={"trail_chars": 0})
    rig.a.fail(SilentEnd(at=20))
    got = await rig.ask(limit=20, **WITH_USAGE)
    assert struck(rig.a) == [SilentEnd(at=20)]
    assert_one_answer(got, "".join(RIGHT.text_tokens[:20]), "length")
    assert not clients_requests(rig.b)


async def test_a_clients_own_prefill_is_extended(rig):
    prefill = "".join(RIGHT.text_tokens[:5])
    messages = [{"role": "user", "content": QUESTION}, {"role": "assistant", "content": prefill}]
    rig.a.fail(ErrorEvent(at=10))
    got = await rig.ask(stream=True, messages=messages, continue_final_message=True, add_generation_prompt=False)
    assert_one_answer(got, RIGHT.text.removeprefix(prefill))
    assert len(clients_requests(rig.b)[0].body["messages"]) == 2


@pytest.mark.parametrize("api", ["chat", "completions"])
async def test_a_fault_at_any_token_gives_the_right_answer(start, api):
    rig, chance = await start(), random.Random(5)
    question = "What happened next, in 150 tokens?"
    right, pending = right_answer(question), []
    assert "\n" in right.text
    for engine in rig.engines.values():
        engine.fault_for = lambda body: pending.pop() if pending and body["max_tokens"] == 2000 else None
    for at in range(right.tokens + 1):
        pending.append(chance.choice([Drop, ErrorEvent, SilentEnd, Finish, Flood])(at))
        fault = pending[0]
        got = await rig.ask(api, question, **WITH_USAGE)
        assert fault in struck(rig.a) + struck(rig.b)
        assert_one_answer(got, right.text)
        assert got.usage["completion_tokens"] == right.tokens, fault


@pytest.mark.parametrize(
    ("api", "fields", "why"),
    [
        ("chat", {"guided_regex": ".*"}, "grammar"),
        ("chat", {"n": 2}, "several choices"),
        ("completions", {"echo": True}, "`echo`"),
    ],
)
async def test_what_cannot_be_continued_ends_in_an_error_that_says_why(rig, api, fields, why):
    rig.a.fail(ErrorEvent(at=20))
    got = await rig.ask(api, stream=True, **fields)
    assert got.text
    assert why in got.error["message"]
    assert (got.finishes, clients_requests(rig.b)) == ([], [])
    assert b"[DONE]" not in got.raw


@pytest.mark.parametrize("fault", [Salad(at=20), Drift(at=20)], ids=repr)
async def test_garbage_that_has_been_shown_is_not_built_upon(start, fault):
    rig = await start(guard={"max_held_chars": 0})
    rig.a.fail(fault)
    got = await rig.ask(stream=True, limit=20_000)
    assert (got.error["code"], got.finishes) == ("degenerate_output", [])
    assert "already been sent" in got.error["message"]


async def test_a_generic_engine_is_never_asked_to_continue(start):
    rig = await start(backends={"a": {"engine": "generic"}, "b": {"engine": "generic"}})
    rig.a.fail(ErrorEvent(at=20))
    got = await rig.ask(stream=True)
    assert "No replica can continue" in got.error["message"]
    assert not clients_requests(rig.b)


async def test_text_that_came_with_a_bad_event_is_not_lost_at_the_next_join(start):
    def event(**delta):
        return b"data: %b\n\n" % json.dumps({"id": "x", "choices": [{"index": 0, "delta": delta}]}).encode()

    rig = await start("vllm", "vllm", "vllm")
    rig.a.fail(ErrorEvent(at=20))
    one_read = event(content=RIGHT.text_tokens[20]) + event(reasoning="Hmm")
    rig.b.fail(HttpError(200, body=one_read, content_type="text/event-stream"))
    assert_one_answer(await rig.ask(stream=True))
    assert await rig.metric("attempts_total", backend="b", outcome="bad_join") == 1


async def test_a_refused_continuation_is_not_blamed_on_the_client(start):
    rig = await start(retry={"max_attempts": 2})
    rig.a.fail(ErrorEvent(at=20))
    rig.b.fail(HttpError(400, "continue_final_message is not supported"))
    got = await rig.ask(stream=True)
    assert (got.error["code"], len(struck(rig.b))) == ("backend_failed", 1)


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    ("api", "finish"),
    [("chat", "length"), ("completions", "length"), ("responses", "incomplete"), ("messages", "max_tokens")],
)
async def test_truncate_ends_a_hopeless_answer_with_its_sound_part(start, api, finish, stream):
    rig = await start(guard={"on_failure": "truncate"}, retry={"max_attempts": 1})
    rig.a.fail(Flood(at=20))
    got = await rig.ask(api, stream=stream)
    assert (got.error, got.text, got.finishes) == (None, "".join(RIGHT.text_tokens[:20]), [finish])
    assert await rig.metric("requests_total", outcome="truncated") == 1


async def test_truncate_with_no_sound_part_is_still_an_error(start):
    rig = await start("vllm", guard={"on_failure": "truncate"})
    rig.a.fail(Flood(), times=None)
    assert [(await rig.ask(stream=stream)).status for stream in (True, False)] == [502, 502]


async def test_a_lone_replica_escapes_its_loop_by_other_sampling(start):
    rig = await start("vllm", retry={"sampling_after_loop": {"temperature": 0.7}})
    rig.a.fail(Loop(at=10), times=None, when=lambda body: body["temperature"] == 0)
    assert_one_answer(await rig.ask(temperature=0))
    assert [record.body["temperature"] for record in clients_requests(rig.a)] == [0, 0, 0.7]

    rig.a.heal()
    rig.a.fail(Flood(at=10))
    assert_one_answer(await rig.ask(temperature=0))
    assert [record.body["temperature"] for record in clients_requests(rig.a)[3:]] == [0, 0]


@BOTH_WAYS
@pytest.mark.parametrize(("fault", "allowed"), [(Flood(at=10), 150), (Loop(at=10), 500)], ids=["flood", "loop"])
async def test_the_engine_is_stopped_soon_after_it_goes_wrong(start, flavors, fault, allowed):
    bad = SimulatedEngine(flavors[0], tokens_per_second=400, version=NEVER_STOPS.get(flavors[0]))
    rig = await start(bad, flavors[1])
    bad.fail(fault)
    assert_one_answer(await rig.ask(limit=20_000))
    await until(lambda: not bad.running)
    record = clients_requests(bad)[0]
    assert record.fault == fault
    assert record.generated - fault.at < allowed
    assert record.aborted == (flavors[0] == "sglang")
