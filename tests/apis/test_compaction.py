import pytest

from gateway.apis.responses.compaction import SUMMARY_REQUEST
from gateway.simulator import Flood, SimulatedEngine, right_answer
from tests import schemas
from tests.answer.kit import chunk, frames
from tests.harness import QUESTION, clients_requests, fail_in_turn, tool
from tests.sdks import STREAMED_OR_NOT
from tests.server.kit import served

SUMMARY = right_answer(SUMMARY_REQUEST, thinking=True)
ASKED, THANKS = ({"role": "user", "content": words} for words in (QUESTION, "Thanks."))
TRIGGERED = [ASKED, {"type": "compaction_trigger"}]


async def what_follows(rig, **fields):
    assert (await rig.ask("responses", **fields)).status == 200
    return [
        turn["content"].rpartition("summary. Carry on from it.\n\n")[2]
        for turn in clients_requests(rig.a)[-1].body["messages"]
    ]


async def test_compact_asks_the_model_for_a_summary_that_any_gateway_reads(start):
    rig, other = await start(SimulatedEngine(thinking=True)), await start("vllm")
    earlier = (await rig.ask("responses")).body["id"]
    body = {"model": "sim", "previous_response_id": earlier, "tools": [tool("responses", "search")]}
    got = schemas.check(await rig.send("POST", "/v1/responses/compact", json=body), "responses")

    sent = clients_requests(rig.a)[-1].body
    assert ([turn["content"] for turn in sent["messages"][::2]], sent["tool_choice"]) == (
        [QUESTION, SUMMARY_REQUEST],
        "none",
    )
    assert await what_follows(other, input=[*got.body["output"], THANKS]) == [SUMMARY.text, "Thanks."]
    assert (await rig.send("POST", "/v1/responses/compact", json={"model": "sim"})).error["param"] == "input"


@STREAMED_OR_NOT
async def test_codexs_trigger_gives_one_item_even_after_a_rescue(start, stream):
    rig = await start(SimulatedEngine(thinking=True))
    attempts = fail_in_turn(rig, Flood(len(SUMMARY.reasoning_tokens) + 40))
    got = schemas.check(await rig.ask("responses", input=TRIGGERED, stream=stream), "responses")
    response = got.events[-1].get("response", got.body)

    assert attempts[0].fault
    assert [item["type"] for item in response["output"]] == ["compaction"]
    assert [event["item"] for event in got.events if event.get("type", "").endswith(".done")] == response[
        "output"
    ] * stream
    assert await what_follows(rig, input=[THANKS], previous_response_id=response["id"]) == [SUMMARY.text, "Thanks."]


@STREAMED_OR_NOT
@pytest.mark.parametrize(("text", "reason", "status"), [("The user asked", "length", 400), (" ", "stop", 502)])
async def test_a_cut_or_empty_summary_never_replaces_a_history(start, stream, text, reason, status):
    rig = await start("vllm", models={"sim": {"upstream_streaming": "always"}})
    fail_in_turn(rig, *[served(frames(chunk(text), chunk(finish=reason)))] * 5)
    got = await rig.ask("responses", input=TRIGGERED, stream=stream)
    assert (got.status, b"encrypted_content" in got.raw) == (status, False)
