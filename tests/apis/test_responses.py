"""Responses' own events and endings."""

import pytest

from gateway.apis import RESPONSES
from gateway.failure import Cause, Failure
from gateway.simulator import Finish, Flood, SilentEnd, SimulatedEngine, right_answer
from tests.answer.kit import answer_to, attempt_at, call_chunk, chunk, feed, finish, read
from tests.harness import QUESTION, request_body
from tests.server.kit import events_in, strike, struck

RIGHT = right_answer(QUESTION, thinking=True)
LOST = Failure(Cause.LOST, "Lost.")


@pytest.fixture
def answer():
    return answer_to(RESPONSES, stream=True, sections={"guard": {"hold_tool_calls": False}})


def test_a_client_cannot_choose_the_engines_id():
    assert "request_id" not in read(RESPONSES, request_id="resp_").body


def test_a_keepalive_holds_all_that_was_sent(answer):
    """The Node SDK takes it as its snapshot, and appends later deltas to that."""
    (created, *_) = events_in(feed(attempt_at(answer), chunk("One")))
    (beat,) = events_in(answer.keepalive())
    assert (beat["type"], beat["response"]["id"]) == ("response.in_progress", created["response"]["id"])
    assert beat["response"]["output"][0]["content"][0]["text"] == "One"


def test_a_keepalive_opens_the_one_response_and_no_event_follows_its_end(answer):
    events = events_in(answer.keepalive() + finish(attempt_at(answer), chunk("One."), chunk(finish="stop")))
    assert [event["type"] for event in events].count("response.created") == 1
    assert len({event["response"]["id"] for event in events if "response" in event}) == 1
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert events[-1]["type"] == "response.completed"
    assert events_in(answer.keepalive() + answer.fail(LOST)) == []


def test_a_failure_is_a_failed_response_and_then_an_error(answer):
    created, _, failed, error = events_in(answer.fail(LOST))
    assert (created["type"], failed["type"], error["type"]) == ("response.created", "response.failed", "error")
    assert failed["response"]["error"] == {"code": "backend_failed", "message": "Lost."}
    assert (error["code"], error["error"]["message"], error["sequence_number"]) == ("backend_failed", "Lost.", 3)


def test_truncate_never_completes_half_a_tool_call(answer):
    feed(attempt := attempt_at(answer), call_chunk('{"q"', name="search"))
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
