"""Every event and whole body is exact, also where the answer was rescued, cut or refused."""

import json

import pytest
from jsonschema import ValidationError as SchemaError
from pydantic import ValidationError

from gateway.apis import RESPONSES
from gateway.simulator import Drop, Flood, HttpError, Pause, SimulatedEngine, right_answer
from tests import schemas
from tests.answer.kit import answer_to, attempt_at, call_chunk, chunk, finish
from tests.harness import PATHS, QUESTION, Got, fail_in_turn, json_format, request_body
from tests.sdks import EACH_API, STREAMED_OR_NOT

RIGHT = right_answer(QUESTION, thinking=True)
IN_TEXT = len(RIGHT.reasoning_tokens) + 40
STREAM = {"content-type": "text/event-stream"}


def thinkers():
    return [SimulatedEngine(flavor, thinking=True) for flavor in ("vllm", "sglang")]


@EACH_API
@STREAMED_OR_NOT
async def test_sound_answers(start, api, stream):
    rig = await start(*thinkers())
    for fields in ({}, {"tools": 2}, {"limit": 3}, json_format(api, {"type": "object"}), {"include_reasoning": False}):
        got = schemas.check(await rig.ask(api, stream=stream, **fields), api)
        assert (got.error, len(got.finishes)) == (None, 1)


@EACH_API
@STREAMED_OR_NOT
@pytest.mark.parametrize("fault", [Flood(10), Flood(IN_TEXT), Drop(IN_TEXT)], ids=repr)
async def test_rescued_answers(start, api, stream, fault):
    rig = await start(*thinkers())
    attempts = fail_in_turn(rig, fault)
    got = schemas.check(await rig.ask(api, stream=stream), api)
    assert (attempts[0].fault, got.text) == (fault, RIGHT.text)


@EACH_API
@STREAMED_OR_NOT
async def test_errors(start, api, stream):
    rig = await start(*thinkers(), retry={"max_attempts": 1})
    for fault, code in ((HttpError(400, "No."), "invalid_request"), (Flood(IN_TEXT), "degenerate_output")):
        fail_in_turn(rig, fault)
        assert schemas.check(await rig.ask(api, stream=stream), api).error["code"] == code
    assert schemas.check(await rig.ask(api, stream=stream, model="none"), api).status == 404


@EACH_API
async def test_keepalives(start, api):
    rig = await start(*thinkers(), timeouts={"heartbeat": 0.02})
    fail_in_turn(rig, pause := Pause(IN_TEXT))
    beat = {"chat": b": keep-alive", "messages": b"event: ping", "responses": b"event: response.in_progress"}[api]
    async with rig.http.post(rig.url + PATHS[api], json=request_body(api, stream=True)) as response:
        raw = b""
        while raw.partition(RIGHT.text_tokens[0].encode())[2].count(beat) < 2:
            raw += await response.content.readline()
        pause.until.set()
        raw += await response.content.read()
    assert schemas.check(Got.read(200, STREAM, raw), api).text == RIGHT.text


FILES = {"type": "namespace", "name": "files", "description": "Files.", "tools": [{"type": "function", "name": "read"}]}
PATCH = {"type": "create_file", "path": "a", "diff": "+b"}


@pytest.mark.parametrize(
    ("tool", "name", "arguments", "item"),
    [
        (FILES, "files__read", {}, {"type": "function_call", "namespace": "files", "name": "read", "arguments": "{}"}),
        ({"type": "custom", "name": "run"}, "run", {"input": "ls"}, {"type": "custom_tool_call", "input": "ls"}),
        ({"type": "tool_search", "execution": "client"}, "tool_search", {"q": 2**70}, {"arguments": {"q": 2**70}}),
        ({"type": "local_shell"}, "local_shell", {"command": ["ls"]}, {"type": "local_shell_call"}),
        ({"type": "shell"}, "shell", {"commands": ["ls"]}, {"type": "shell_call", "action": {"commands": ["ls"]}}),
        ({"type": "apply_patch"}, "apply_patch", PATCH, {"type": "apply_patch_call", "operation": PATCH}),
    ],
)
def test_each_kind_of_call_is_exact_and_goes_back_as_it_came(tool, name, arguments, item):
    attempt = attempt_at(answer_to(RESPONSES, stream=True, tools=[tool]))
    raw = finish(attempt, call_chunk(json.dumps(arguments), name=name), chunk(finish="tool_calls"))
    *_, done, ending = schemas.check(Got.read(200, STREAM, raw), "responses").events
    assert ending["response"]["output"] == [done["item"]] == [done["item"] | item]

    (call,) = RESPONSES.to_chat({"input": [done["item"]]})["messages"][0]["tool_calls"]
    assert (call["id"], call["function"]["name"]) == ("call_0", name)
    assert json.loads(call["function"]["arguments"]).items() >= arguments.items()


def test_a_freeform_call_that_the_limit_cut_is_never_handed_to_the_agent():
    attempt = attempt_at(answer_to(RESPONSES, stream=True, tools=[{"type": "custom", "name": "run"}]))
    raw = finish(attempt, call_chunk('{"input": "rm -r old', name="run"), chunk(finish="length"))
    ending = schemas.check(Got.read(200, STREAM, raw), "responses").events[-1]
    assert (ending["type"], ending["response"]["output"], b"rm -r" in raw) == ("response.incomplete", [], False)


async def test_the_checks_can_fail(rig):
    got = await rig.ask("responses", limit=3)
    del got.body["completed_at"]
    with pytest.raises(SchemaError, match="completed_at"):
        schemas.check(got, "responses")
    del got.body["usage"]["input_tokens_details"]["cache_write_tokens"]
    with pytest.raises(ValidationError, match="cache_write_tokens"):
        schemas.check(got, "responses")
