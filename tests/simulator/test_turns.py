"""An agent's turn, JSON answers, dictated output, and the defects of old versions."""

import asyncio
import json

import pytest

from gateway.simulator import (
    Replace,
    RightAnswer,
    Stall,
    StubbornLoop,
    Token,
    calls,
    right_answer,
    says,
    thinks,
)
from tests.harness import QUESTION, json_format, until

TURN = right_answer(QUESTION, thinking=True, tools=2)
USER = {"role": "user", "content": QUESTION}


def continuing(prefix):
    messages = [USER, {"role": "assistant", "content": prefix}]
    return {"messages": messages, "continue_final_message": True, "add_generation_prompt": False, "stream": True}


@pytest.mark.parametrize("flavor", ["vllm", "sglang"])
@pytest.mark.parametrize("stream", [True, False])
async def test_two_tools_bring_an_agents_turn(engine, client, flavor, stream):
    engine.flavor, engine.thinking = flavor, True
    got = await client.ask(tools=2, stream=stream)

    assert (got.reasoning, got.text, got.arguments) == (TURN.reasoning, TURN.text, "".join(TURN.calls))
    assert len(set(TURN.calls)) == 2
    assert b'"name":"open_page"' in got.raw


async def test_a_continuation_from_any_token_goes_on_to_the_calls(client):
    for at in range(1, len(TURN.text_tokens) + 1):
        prefix = "".join(TURN.text_tokens[:at]).rstrip()
        got = await client.ask(tools=2, **continuing(prefix))
        assert (prefix + got.text, got.arguments, got.finishes) == (TURN.text, "".join(TURN.calls), ["tool_calls"])


async def test_a_json_answer_is_carried_on_only_without_its_grammar(client):
    right, grammar = right_answer(QUESTION, json=True).text, json_format("chat", {"type": "object"})
    assert list(json.loads(right)) == ["path", "summary", "lines"]
    assert (await client.ask(**grammar)).text == right

    assert '{"path":' + (await client.ask(**continuing('{"path":'))).text == right
    assert '{"path":' + (await client.ask("completions", QUESTION + '{"path":')).text == right
    assert (await client.ask(**continuing('{"path":'), **grammar)).text == right


async def test_output_can_be_replaced(engine, client):
    twins = calls("{}", name="open", id="one", index=0) + calls("[]", id="two", index=0)
    engine.fail(Replace(0, thinks("Hm.") + says("Here:") + twins, finish="stop"))
    engine.fail(Replace(0, calls("{}"), endless=(Token("content", "<pad>"),)))
    got, padded = await client.ask(tools=2, stream=True), await client.ask(tools=2, limit=4)

    parts = [call for event in got.events for call in event["choices"][0]["delta"].get("tool_calls", ())]
    starts = [(call["id"], call["index"], call["function"]["name"]) for call in parts if "id" in call]
    assert (got.reasoning, got.text, got.arguments, got.finishes) == ("Hm.", "Here:", "{}[]", ["stop"])
    assert starts == [("one", 0, "open"), ("two", 0, "open_page")]
    assert (padded.arguments, padded.text, padded.finishes) == ("{}", "<pad><pad>", ["length"])


async def test_a_dictated_answer_is_carried_on(engine, client):
    text, prefix = "all is well\n" * 70 + "disk full", "all is well\n" * 3 + "all"
    engine.answers = {QUESTION: RightAnswer.of(text)}

    assert (await client.ask()).text == text
    assert prefix + (await client.ask(**continuing(prefix))).text == text
    assert prefix + (await client.ask("completions", QUESTION + prefix)).text == text


async def test_only_a_penalty_escapes_a_stubborn_loop(engine, client):
    loop, right = StubbornLoop(10), right_answer(QUESTION).text_tokens
    engine.fail(loop, times=None)
    shown = continuing("".join(right[:10]) + loop.sentence + " Wait,")

    assert (" Wait," + (await client.ask(limit=50, **shown)).text).startswith(loop.sentence * 3)
    assert (await client.ask(repetition_penalty=1.15, **shown)).text == "".join(right[10:])


@pytest.mark.parametrize(("version", "status"), [("0.13.0", 400), ("0.14.0", 200)])
async def test_an_old_vllm_refuses_a_live_request_id(engine, client, version, status):
    engine.version = version
    engine.fail(Stall())
    first = asyncio.create_task(client.ask(headers={"x-request-id": "same"}))
    await until(lambda: engine.running)

    assert (await client.ask(headers={"x-request-id": "same"})).status == status
    first.cancel()


async def test_an_abort_needs_the_admin_key(engine, client):
    engine.flavor, engine.api_key, engine.admin_key = "sglang", "plain", "admin"
    for key in ("plain", "admin"):
        headers = {"authorization": f"Bearer {key}"}
        (await client.http.post(f"{engine.url}/abort_request", json={"rid": key}, headers=headers)).close()
    assert engine.aborts == ["admin"]
