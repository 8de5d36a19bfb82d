"""Responses' own events and endings. Its sound paths are tested in tests/api."""

import json

import pytest

from gateway.apis import RESPONSES
from gateway.failure import Cause, Failure
from gateway.simulator import Finish, Flood, SilentEnd, SimulatedEngine, right_answer
from tests.answer.kit import answer_to, attempt_at, feed, finish, read
from tests.harness import QUESTION, request_body
from tests.server.kit import captured, events_in, served, strike, struck

RIGHT = right_answer(QUESTION, thinking=True)
LOST = Failure(Cause.LOST, "Lost.")
CREATED = {"type": "response.created", "response": {"id": "resp_engine", "status": "in_progress", "output": []}}


@pytest.fixture
def answer():
    return answer_to(RESPONSES, stream=True, sections={"guard": {"hold_tool_calls": False}})


def item_events(item, part_event, part, delta_event):
    added = [{"type": "response.output_item.added", "item": item}]
    added += [{"type": f"response.{part_event}.added", "part": part}] if part else []
    deltas = [{"type": f"response.{delta_event}.delta", "delta": piece} for piece in ("one", " two")]
    return [event | {"output_index": 0} for event in added + deltas]


def test_a_client_cannot_choose_the_engines_id():
    assert "request_id" not in read(RESPONSES, request_id="resp_").body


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
    attempt = attempt_at(answer)
    for events, text in [([CREATED, *first], "one"), ([last], "one two")]:
        feed(attempt, *events)
        (beat,) = events_in(answer.keepalive())
        assert (beat["type"], beat["response"]["id"]) == ("response.in_progress", "resp_engine")
        assert beat["response"]["output"] == [{"type": kind} | ({parts: [{key: text}]} if parts else {key: text})]


def test_an_id_that_a_keepalive_made_up_is_kept_and_given_to_one_attempt(answer):
    events = events_in(answer.keepalive())
    own = events[0]["response"]["id"]
    assert attempt_at(answer).plan.body["request_id"] == own
    attempt = attempt_at(answer)
    assert "request_id" not in attempt.plan.body  # SGLang would call it a duplicate
    events += events_in(finish(attempt, captured("vllm", "responses_stream")[2]))
    assert [event["type"] for event in events].count("response.created") == 1
    assert {event["response"]["id"] for event in events if "response" in event} == {own}
    assert [event["sequence_number"] for event in events] == list(range(len(events)))


def test_a_keepalive_uses_the_engines_opening_event_and_still_allows_a_retry(answer):
    assert feed(attempt_at(answer), CREATED) == b""
    assert [event["response"]["id"] for event in events_in(answer.keepalive())] == ["resp_engine"] * 2
    assert not answer.transcript.shown
    assert "request_id" not in attempt_at(answer).plan.body


def test_no_event_follows_the_one_that_ends_a_response(answer):
    assert (
        events_in(finish(attempt_at(answer), captured("sglang", "responses_stream")[2]))[-1]["type"]
        == "response.completed"
    )
    assert events_in(answer.keepalive() + answer.fail(LOST)) == []


def test_a_failure_is_a_failed_response_and_then_an_error(answer):
    created, _, failed, error = events_in(answer.fail(LOST))
    assert (created["type"], failed["type"], error["type"]) == ("response.created", "response.failed", "error")
    assert failed["response"]["error"] == {"code": "backend_failed", "message": "Lost."}
    assert (error["code"], error["error"]["message"], error["sequence_number"]) == ("backend_failed", "Lost.", 3)


def test_truncate_never_completes_half_a_tool_call(answer):
    feed(
        attempt := attempt_at(answer),
        CREATED,
        *item_events({"type": "custom_tool_call"}, None, None, "custom_tool_call_input"),
    )
    attempt.close()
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
    rig = await start("vllm", retry={"max_attempts": 1})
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
