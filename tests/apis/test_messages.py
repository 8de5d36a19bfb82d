"""Messages' endings. Its sound paths are tested with the SDK and real captures."""

import json

import pytest

from gateway.simulator import Drop, Finish, Flood, SilentEnd, SimulatedEngine, right_answer
from tests.answer.kit import call_chunk, chunk, frames
from tests.harness import QUESTION, clients_requests, request_body
from tests.sdks import STREAMED_OR_NOT
from tests.server.kit import served, strike, struck

RIGHT = right_answer(QUESTION, thinking=True)


def turn(*chunks):
    return served(frames(*chunks, {"choices": [], "usage": {"prompt_tokens": 4, "completion_tokens": 5}}))


async def test_an_empty_answer_has_the_empty_block_that_engines_send_unstreamed(start):
    rig = await start("vllm")
    strike(rig.a, turn(chunk(finish="stop")), times=2)
    assert (await rig.ask("messages")).body["content"] == [{"type": "text", "text": ""}]


@pytest.mark.parametrize("api", ["messages", "responses"])
@pytest.mark.parametrize("between", [call_chunk('{"b": 2}', 1, "open_page"), chunk("\n")], ids=["a call", "a blank"])
async def test_a_call_that_comes_in_scattered_pieces_is_shown_whole(start, api, between):
    rig = await start("vllm")
    pieces = chunk("Looking."), call_chunk('{"a"', name="search"), between, call_chunk(": 1}")
    strike(rig.a, turn(*pieces, chunk(finish="tool_calls")))
    got = await rig.ask(api, stream=True, tools=2)
    assert (got.text.strip(), got.arguments[:8], got.error) == ("Looking.", '{"a": 1}', None)
    assert len(clients_requests(rig.a)) == 1


async def test_parallel_calls_and_one_without_arguments(start):
    rig = await start("vllm", models={"sim": {"upstream_streaming": "always"}})
    calls = [call_chunk("", 0, "search"), call_chunk('{"q"', 1, "search"), call_chunk(": 1}", 1)]
    strike(rig.a, turn(*calls, chunk(finish="tool_calls")), times=2)
    body = request_body("messages", tools=True)
    async with rig.anthropic.messages.stream(**body) as stream:
        answers = [await stream.get_final_message(), await rig.anthropic.messages.create(**body)]
    for answer in answers:
        assert [(block.id, block.input) for block in answer.content] == [("call_0", {}), ("call_1", {"q": 1})]
        assert (answer.stop_reason, answer.usage.input_tokens, answer.usage.output_tokens) == ("tool_use", 4, 5)


async def test_a_cut_call_is_max_tokens_at_the_limit_and_a_failed_attempt_before_it(start):
    rig = await start("vllm")
    strike(rig.a, turn(call_chunk('{"q"', 0, "search"), chunk(finish="tool_calls")), times=2)
    got = await rig.ask("messages", stream=True, tools=True, limit=5)
    assert (got.finishes, got.headers["x-gateway-attempts"]) == (["max_tokens"], "1")
    got = await rig.ask("messages", stream=True, tools=True)
    assert (got.finishes, got.headers["x-gateway-attempts"]) == (["tool_use"], "2")
    assert got.arguments == right_answer(QUESTION, tools=True).tool_arguments


async def test_an_answer_that_does_not_finish_ends_in_an_error_and_never_in_message_stop(start):
    rig = await start("vllm", retry={"max_attempts": 1})
    faults = [SilentEnd(at=10), Finish(at=10), Drop(at=10)]
    for fault in faults:
        strike(rig.a, fault)
        got = await rig.ask("messages", stream=True)
        assert (got.error["code"], got.finishes) == ("backend_failed", [])
        assert got.raw.split(b"\n\n")[-2].startswith(b"event: error\n")
        assert b"message_stop" not in got.raw
    assert struck(rig.a) == faults


@pytest.mark.parametrize("streamed", [True, False])
async def test_truncate_ends_with_the_sound_part(start, streamed):
    rig = await start(SimulatedEngine(thinking=True), guard={"on_failure": "truncate"}, retry={"max_attempts": 1})
    strike(rig.a, Flood(at=40))
    if streamed:
        async with rig.anthropic.messages.stream(**request_body("messages")) as stream:
            kinds = [event.type async for event in stream]
            answer = await stream.get_final_message()
        assert kinds[-3:] == ["content_block_stop", "message_delta", "message_stop"]
    else:
        answer = await rig.anthropic.messages.create(**request_body("messages"))
    thought, said = answer.content
    assert (thought.thinking, said.text) == (RIGHT.reasoning, "".join(RIGHT.text_tokens[:10]))
    assert answer.stop_reason == "max_tokens"


async def test_a_flood_in_arguments_is_caught_though_an_unstreamed_answer_would_hide_it(rig):
    rig.a.fail(Flood(at=6))
    got = await rig.ask("messages", tools=True)
    assert clients_requests(rig.a)[0].fault == Flood(at=6)
    assert json.loads(got.arguments) == json.loads(right_answer(QUESTION, tools=True).tool_arguments)


@STREAMED_OR_NOT
async def test_a_final_assistant_turn_is_continued(start, stream):
    rig = await start("vllm")
    right = right_answer(QUESTION)
    begun = "".join(right.text_tokens[:5])
    messages = [{"role": "user", "content": QUESTION}, {"role": "assistant", "content": begun}]
    assert begun + (await rig.ask("messages", messages=messages, stream=stream)).text == right.text

    messages[-1]["content"] = ""
    assert (await rig.ask("messages", messages=messages, stream=stream)).text == right.text
    assert clients_requests(rig.a)[-1].body["messages"] == messages[:1]
