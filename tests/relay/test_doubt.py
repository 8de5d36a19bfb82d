"""Answers that end normally but are probably damaged get one more attempt, and are delivered if that is no better."""

import json

import pytest

from gateway.simulator import (
    Drop,
    EndlessThought,
    Finish,
    HiddenTokens,
    HttpError,
    Replace,
    SimulatedEngine,
    Slip,
    Token,
    calls,
    right_answer,
    says,
    thinks,
)
from tests.harness import QUESTION, fail_in_turn, tool
from tests.sdks import EACH_API, STREAMED_OR_NOT, ask

EMPTY = Finish(0, "stop")
MARKUP = "<tool_call>\n<function=open_page>\n<parameter=page>\n2\n</parameter>\n</function>\n</tool_call>"
RIGHT_CALL = ("open_page", json.loads(right_answer(QUESTION, tools=1).tool_arguments))
NO_TEXT = {"only reasoning": Replace(0, thinks("The moon, I suppose.")), "nothing": EMPTY}
NO_USABLE_CALL = {
    "hidden tokens": Replace(0, (Token("content", "", hidden=True),) * 4096),
    "a finish reason alone": Finish(0, "tool_calls"),
    "markup as text": Replace(0, says(MARKUP)),
    "markup in reasoning": Replace(0, thinks(f"I will open it.\n{MARKUP}")),
    "a control token in the name": Replace(0, calls('{"page": 2}', name="open_page<|channel|>analysis")),
    "a flood in the name": Replace(0, calls('{"page": 2}', name="open" + "!" * 2000)),
    "endless calls": Replace(0, endless=calls("{}")),
}


def faults_of(attempts):
    return [attempt.fault for attempt in attempts]


@pytest.fixture
async def routed(start):
    return await start()


@EACH_API
@STREAMED_OR_NOT
async def test_an_answer_with_no_text_gives_way_to_another(routed, api, stream):
    for name, fault in NO_TEXT.items():
        attempts = fail_in_turn(routed, fault)
        got = await ask(routed, api, stream=stream)
        assert faults_of(attempts) == [fault, None], name
        assert (got.text, got.finish) == (right_answer(QUESTION).text, "stop"), name


@EACH_API
@STREAMED_OR_NOT
async def test_an_answer_with_no_usable_call_gives_way_to_another(routed, api, stream):
    for name, fault in NO_USABLE_CALL.items():
        attempts = fail_in_turn(routed, fault)
        got = await ask(routed, api, stream=stream, tools=[tool(api, "open_page")], limit=5000)
        assert faults_of(attempts) == [fault, None], name
        assert (got.text, got.calls, got.finish) == ("", [RIGHT_CALL], "tool_calls"), name


@EACH_API
@STREAMED_OR_NOT
async def test_endless_calls_stop_a_patient_attempt_too(start, api, stream):
    rig, faults = await start(), [HttpError(500), NO_USABLE_CALL["endless calls"]]
    attempts = fail_in_turn(rig, *faults)
    got = await ask(rig, api, stream=stream, tools=[tool(api, "open_page")], limit=120)

    assert (faults_of(attempts), got.calls) == ([*faults, None], [RIGHT_CALL])


@EACH_API
@STREAMED_OR_NOT
async def test_a_whole_call_followed_by_control_tokens_is_a_finished_turn(routed, api, stream):
    for control in ("<|im_end|>", "<|channel>", "<pad>"):
        fault = Replace(0, calls('{"page": 2}'), endless=(Token("content", control),))
        attempts = fail_in_turn(routed, fault, fault, fault)
        got = await ask(routed, api, stream=stream, tools=1, limit=300)
        assert faults_of(attempts) == [fault, fault], control
        assert (got.text, got.calls, got.finish) == ("", [("search", {"page": 2})], "tool_calls"), control
        assert got.usage[1] == len(fault.output), control


@EACH_API
@STREAMED_OR_NOT
async def test_calls_that_share_an_index_are_renumbered(routed, api, stream):
    fault = Replace(0, calls('{"query": "moon"}', id="one", index=0) + calls('{"page": 2}', id="two", index=0))
    attempts = fail_in_turn(routed, fault)
    got = await ask(routed, api, stream=stream, tools=2)

    assert faults_of(attempts) == [fault]
    assert got.calls == [("search", {"query": "moon"}), ("open_page", {"page": 2})]


@EACH_API
@STREAMED_OR_NOT
@pytest.mark.parametrize("later", [[EMPTY], [HttpError(500)] * 2], ids=["doubtful", "failed"])
async def test_with_no_better_attempt_an_empty_answer_is_delivered(routed, api, stream, later):
    attempts = fail_in_turn(routed, EMPTY, *later)
    got = await ask(routed, api, stream=stream)

    assert faults_of(attempts) == [EMPTY, *later]
    assert (got.text, got.calls, got.finish) == ("", [], "stop")
    assert await routed.incidents()


@STREAMED_OR_NOT
async def test_a_second_attempt_that_is_lost_does_not_confirm_an_empty_answer(routed, stream):
    attempts = fail_in_turn(routed, EMPTY, lost := HttpError(500))
    got = await ask(routed, "chat", stream=stream)
    assert (faults_of(attempts), got.text) == ([EMPTY, lost, None], right_answer(QUESTION).text)


@EACH_API
@STREAMED_OR_NOT
async def test_an_empty_answer_is_not_delivered_once_another_attempt_had_more_to_say(routed, api, stream):
    attempts = fail_in_turn(routed, *(faults := [EMPTY, Drop(20), HttpError(500)]))
    got = await routed.ask(api, stream=stream)
    assert (faults_of(attempts), got.status, got.text) == (faults, 502, "")


async def test_a_doubtful_call_is_not_delivered_once_its_unstreamed_second_attempt_was_lost(routed):
    attempts = fail_in_turn(
        routed, *(faults := [NO_USABLE_CALL["a control token in the name"], Drop(3), HttpError(500)])
    )
    got = await routed.ask(stream=True, tools=1)
    assert (faults_of(attempts), attempts[1].body.get("stream", False), got.status) == (faults, False, 502)


async def test_a_broken_call_does_not_confirm_an_empty_answer(routed):
    attempts = fail_in_turn(routed, *(faults := [EMPTY, Slip(kind="lost_brace")]))
    got = await ask(routed, "chat", stream=True, tools=[tool("chat", "open_page")])
    assert (faults_of(attempts), got.calls) == ([*faults, None], [RIGHT_CALL])


async def test_a_doubtful_answer_keeps_its_whole_thought_if_no_other_was_shown(start):
    rig = await start(SimulatedEngine(thinking=True), retry={"max_attempts": 2})
    attempts = fail_in_turn(rig, *(faults := [Finish(12, "stop"), HttpError(500)]))
    got = await ask(rig, "chat", stream=True)
    whole = "".join(right_answer(QUESTION, thinking=True).reasoning_tokens[:12])
    assert (faults_of(attempts), got.reasoning) == (faults, whole)


async def test_the_rest_of_a_doubtful_thought_is_not_added_to_a_later_one(start):
    rig = await start(*(SimulatedEngine(thinking=True) for _ in "ab"), retry={"max_attempts": 2})
    attempts = fail_in_turn(rig, *(faults := [Finish(6, "stop"), EndlessThought(20), HttpError(500)]))
    got = await ask(rig, "chat", stream=True, limit=2048)

    assert faults_of(attempts) == faults
    first, second = got.reasoning.split("\n\n", 1)
    right = right_answer(QUESTION, thinking=True).reasoning
    rest = "".join(right_answer(QUESTION, thinking=True).reasoning_tokens[:6]).removeprefix(first)
    assert (right[: len(first)], right[:40]) == (first, second[:40])
    assert rest
    assert not second.endswith(rest)


@EACH_API
@STREAMED_OR_NOT
@pytest.mark.parametrize("sections", [{"guard": {"mode": "observe"}}, {"retry": {"max_attempts": 1}}], ids=str)
async def test_doubt_needs_an_enforcing_guard_and_an_attempt_to_spare(start, api, stream, sections):
    rig = await start(**sections)
    attempts = fail_in_turn(rig, EMPTY)
    got = await ask(rig, api, stream=stream)

    assert faults_of(attempts) == [EMPTY]
    assert (got.text, got.finish) == ("", "stop")


@STREAMED_OR_NOT
@pytest.mark.parametrize("flavor", ["vllm", "sglang"])
@pytest.mark.parametrize(("api", "field"), [("chat", "stop"), ("messages", "stop_sequences")])
async def test_the_clients_stop_string_may_leave_an_answer_empty(start, flavor, api, field, stream):
    rig, fault = await start(flavor), Finish(0, "stop_string")
    attempts = fail_in_turn(rig, fault)
    got = await ask(rig, api, stream=stream, **{field: ["END"]})

    assert faults_of(attempts) == [fault]
    assert (got.text, got.finish) == ("", "stop")


@EACH_API
@STREAMED_OR_NOT
@pytest.mark.parametrize(("limit", "fault"), [(1, HiddenTokens()), (25, None)], ids=["tiny", "cuts reasoning"])
async def test_a_token_limit_may_leave_an_answer_without_text(start, api, stream, limit, fault):
    rig = await start(SimulatedEngine(thinking=True))
    attempts = fail_in_turn(rig, fault)
    got = await ask(rig, api, stream=stream, limit=limit)

    assert faults_of(attempts) == [fault]
    assert (bool(got.reasoning), got.text, got.finish) == (fault is None, "", "length")


@EACH_API
@STREAMED_OR_NOT
async def test_markup_is_plain_text_without_tools(rig, api, stream):
    attempts = fail_in_turn(rig, Replace(0, says(MARKUP)))
    assert ((await ask(rig, api, stream=stream)).text, len(attempts)) == (MARKUP, 1)
