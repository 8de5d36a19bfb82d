"""The Responses dialect's own events and endings. Its sound paths are tested in tests/api."""

import json

import pytest

from gateway import Config
from gateway.engines import GENERIC
from gateway.failure import Cause, Failure
from gateway.simulator import Finish, Flood, SilentEnd, SimulatedEngine, right_answer
from gateway.wire.responses import Responses
from tests.api.kit import captured, events_in, served, strike, struck
from tests.harness import QUESTION, request_body

RIGHT = right_answer(QUESTION, thinking=True)
LOST = Failure(Cause.LOST, "Lost.")
CREATED = {"type": "response.created", "response": {"id": "resp_engine", "status": "in_progress", "output": []}}
DIALECT = Responses()


def read(policy="auto", **fields):
    config = {"backends": {"a": {"url": "http://127.0.0.1:1"}}, "models": {"sim": {"upstream_streaming": policy}}}
    return DIALECT.read(request_body("responses", **fields), Config.model_validate(config).settings("sim"))


def feed(answer, *events):
    frames = [json.dumps(event).encode() for event in events]
    return events_in(answer.accept([DIALECT.decode(b"data: " + frame, json.loads(frame)) for frame in frames]))


@pytest.fixture
def answer():
    answer = DIALECT.answer(read(stream=True))
    answer.begin("sim", GENERIC)
    return answer


def item_events(item, part_event, part, delta_event):
    added = [{"type": "response.output_item.added", "item": item}]
    added += [{"type": f"response.{part_event}.added", "part": part}] if part else []
    deltas = [{"type": f"response.{delta_event}.delta", "delta": piece} for piece in ("one", " two")]
    return [event | {"output_index": 0} for event in added + deltas]


def test_what_a_stream_would_lose_goes_up_as_it_came():
    for fields in ({"include": ["message.output_text.logprobs"]}, {"text": {"format": {"type": "json_schema"}}}):
        assert not read(**fields).streams_upstream
        assert read(**fields, stream=True).streams_upstream
        assert read("always", **fields).streams_upstream
    assert read(include=["reasoning.encrypted_content"], text={"format": {"type": "text"}}).streams_upstream


def test_a_client_cannot_choose_the_engines_id():
    assert "request_id" not in read(request_id="resp_").body


@pytest.mark.parametrize(
    ("kind", "part_event", "parts", "key", "delta_event"),
    [
        ("message", "content_part", "content", "text", "output_text"),
        ("message", "content_part", "content", "refusal", "refusal"),
        ("reasoning", "reasoning_part", "content", "text", "reasoning_text"),
        ("reasoning", "reasoning_summary_part", "summary", "text", "reasoning_summary_text"),
        ("function_call", None, None, "arguments", "function_call_arguments"),
        ("custom_tool_call", None, None, "input", "custom_tool_call_input"),
    ],
)
def test_a_keepalive_holds_all_that_was_sent(answer, kind, part_event, parts, key, delta_event):
    """The Node SDK takes it as its snapshot, and appends later deltas to that."""
    *first, last = item_events({"type": kind}, part_event, parts and {key: ""}, delta_event)
    for events, text in [([CREATED, *first], "one"), ([last], "one two")]:
        feed(answer, *events)
        (beat,) = events_in(answer.keepalive())
        assert (beat["type"], beat["response"]["id"]) == ("response.in_progress", "resp_engine")
        assert beat["response"]["output"] == [{"type": kind} | ({parts: [{key: text}]} if parts else {key: text})]


def test_an_id_that_a_keepalive_made_up_is_kept_and_given_to_one_attempt(answer):
    events = events_in(answer.keepalive())
    own = events[0]["response"]["id"]
    assert answer.begin("sim", GENERIC)["request_id"] == own
    assert "request_id" not in answer.begin("sim", GENERIC)  # SGLang would call it a duplicate
    events += feed(answer, *events_in(captured("vllm", "responses_stream")[2]))
    assert [event["type"] for event in events].count("response.created") == 1
    assert {event["response"]["id"] for event in events if "response" in event} == {own}
    assert [event["sequence_number"] for event in events] == list(range(len(events)))


def test_a_keepalive_uses_the_engines_opening_event_and_still_allows_a_retry(answer):
    assert feed(answer, CREATED) == []
    assert [event["response"]["id"] for event in events_in(answer.keepalive())] == ["resp_engine"] * 2
    assert answer.obstacle is None
    assert "request_id" not in answer.begin("sim", GENERIC)


def test_no_event_follows_the_one_that_ends_a_response(answer):
    assert feed(answer, *events_in(captured("sglang", "responses_stream")[2]))[-1]["type"] == "response.completed"
    assert events_in(answer.keepalive() + answer.fail(LOST) + answer.end()) == []


def test_a_failure_is_a_failed_response_and_then_an_error(answer):
    created, failed, error = events_in(answer.fail(LOST))
    assert (created["type"], failed["type"], error["type"]) == ("response.created", "response.failed", "error")
    assert failed["response"]["error"] == {"code": "backend_failed", "message": "Lost."}
    assert (error["code"], error["error"]["message"], error["sequence_number"]) == ("backend_failed", "Lost.", 2)


def test_truncate_never_completes_half_a_tool_call(answer):
    feed(answer, CREATED, *item_events({"type": "custom_tool_call"}, None, None, "custom_tool_call_input"))
    (ending,) = events_in(answer.truncate())
    assert (ending["type"], ending["response"]["output"]) == ("response.incomplete", [])


@pytest.mark.parametrize("streamed", [True, False])
async def test_truncate_ends_with_the_sound_part(start, streamed):
    rig = await start(SimulatedEngine(thinking=True), guard={"on_failure": "truncate"}, retry={"max_attempts": 1})
    strike(rig.a, Flood(at=40))
    sound = "".join(RIGHT.text_tokens[:10])
    if streamed:
        async with rig.openai.responses.stream(**request_body("responses")) as stream:
            *_, done, ending = [event async for event in stream]
        assert (done.type, done.item.content[0].text) == ("response.output_item.done", sound)
        response = ending.response
    else:
        response = await rig.openai.responses.create(**request_body("responses"))
    assert (response.status, response.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    assert (response.output[0].content[0].text, response.output_text) == (RIGHT.reasoning, sound)


async def test_an_answer_that_does_not_finish_is_never_completed(start):
    rig = await start("vllm")
    faults = [SilentEnd(at=10), Finish(at=10)]
    for fault in faults:
        strike(rig.a, fault)
        got = await rig.ask("responses", stream=True)
        assert (got.error["code"], got.finishes) == ("backend_failed", [])
    assert struck(rig.a) == faults


async def test_a_custom_tools_input_is_guarded_in_a_whole_answer(start):
    rig = await start("vllm", retry={"max_attempts": 1})
    call = {"type": "custom_tool_call", "name": "patch", "input": "!" * 5000}
    strike(rig.a, served(json.dumps({"id": "r", "status": "completed", "output": [call]}).encode()))
    assert (await rig.ask("responses", tools=True)).error["code"] == "degenerate_output"
