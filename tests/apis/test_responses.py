"""Responses' own events and endings."""

import pytest

from gateway.apis import RESPONSES
from gateway.failure import Cause, Failure, Refusal
from gateway.simulator import Finish, Flood, SilentEnd, SimulatedEngine, right_answer
from tests import schemas
from tests.answer.kit import answer_to, attempt_at, call_chunk, chunk, close, feed, finish, frames, read
from tests.harness import QUESTION, clients_requests, request_body
from tests.sdks import STREAMED_OR_NOT
from tests.server.kit import captured, events_in, served, strike, struck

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


def test_a_keepalive_opens_the_one_response_and_adds_no_event_after_its_end(answer):
    events = events_in(answer.keepalive() + finish(attempt_at(answer), chunk("One."), chunk(finish="stop")))
    assert [event["type"] for event in events].count("response.created") == 1
    assert len({event["response"]["id"] for event in events if "response" in event}) == 1
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert events[-1]["type"] == "response.completed"
    assert events_in(answer.keepalive()) == []


async def test_a_failure_while_the_last_events_wait_for_the_store_is_an_error(rig, monkeypatch):
    async def stop_the_gateway(*_):
        raise Refusal(Cause.SHUTTING_DOWN, "This gateway is shutting down.")

    monkeypatch.setattr(rig.service.state, "store", stop_the_gateway)
    got = await rig.ask("responses", stream=True)
    assert [event["type"] for event in got.events[-2:]] == ["response.failed", "error"]
    assert (got.error["code"], got.finishes) == ("shutting_down", [])


def test_a_failure_is_a_failed_response_and_then_an_error(answer):
    created, _, failed, error = events_in(answer.fail(LOST))
    assert (created["type"], failed["type"], error["type"]) == ("response.created", "response.failed", "error")
    assert failed["response"]["error"] == {"code": "server_error", "message": "Lost."}
    assert (error["code"], error["error"]["message"], error["sequence_number"]) == ("backend_failed", "Lost.", 3)


def test_truncate_never_completes_half_a_tool_call(answer):
    feed(attempt := attempt_at(answer), call_chunk('{"q"', name="search"))
    close(attempt)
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


def scored(delta, *tokens):
    entries = [{"token": token, "logprob": -0.5, "bytes": None, "top_logprobs": []} for token in tokens]
    (choice,) = chunk(delta=delta)["choices"]
    return {"choices": [choice | {"logprobs": {"content": entries}}]}


@STREAMED_OR_NOT
async def test_logprobs_are_those_of_the_text(start, stream):
    rig = await start("vllm", models={"sim": {"upstream_streaming": "always"}})
    thought = [scored({"reasoning": "Say high."}, "Say", " high", "."), scored({}, "</think>")]
    said = [scored({"content": "High"}, "High"), scored({"content": " tide."}, " tide", ".")]
    strike(rig.a, served(frames(*thought, *said, chunk(finish="stop"))))
    got = await rig.ask("responses", stream=stream, include=["message.output_text.logprobs"], top_logprobs=2)

    sent = clients_requests(rig.a)[0].body
    assert (sent["logprobs"], sent["top_logprobs"]) == (True, 2)
    events = schemas.check(got, "responses").events
    logprobs = events[-1].get("response", got.body)["output"][-1]["content"][0]["logprobs"]
    assert [(entry["token"], entry["logprob"]) for entry in logprobs] == [("High", -0.5), (" tide", -0.5), (".", -0.5)]
    deltas = [event for event in events if event.get("type") == "response.output_text.delta"]
    assert [entry for event in deltas for entry in event["logprobs"]] == logprobs * stream


async def test_a_real_engines_whole_answer_has_its_logprobs(start):
    rig = await start("vllm", models={"sim": {"upstream_streaming": "never"}})
    strike(rig.a, served(captured("vllm", "chat_logprobs")[2]))
    got = schemas.check(await rig.ask("responses", top_logprobs=2), "responses")
    logprobs = got.body["output"][0]["content"][0]["logprobs"]
    assert bytes(byte for entry in logprobs for byte in entry["bytes"]).decode() == got.text != ""
    assert all(entry["top_logprobs"] for entry in logprobs)
