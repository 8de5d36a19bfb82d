"""Reasoning always comes up. A client that is not shown it still carries it to the next turn, on any gateway."""

import pytest

from gateway.apis import MESSAGES, RESPONSES
from gateway.simulator import Flood, Pause, SimulatedEngine, right_answer
from tests import schemas
from tests.answer.kit import read
from tests.harness import QUESTION, clients_requests, fail_in_turn, request_body
from tests.sdks import EACH_API, STREAMED_OR_NOT

RIGHT = right_answer(QUESTION, thinking=True)
ASKED, THANKS = ({"role": "user", "content": words} for words in (QUESTION, "Thanks."))
OMITTED = {"thinking": {"type": "adaptive", "display": "omitted"}}
HIDING = {"chat": {"include_reasoning": False}, "responses": {"include_reasoning": False}, "messages": OMITTED}


@EACH_API
@STREAMED_OR_NOT
async def test_a_hidden_thought_is_guarded_and_never_shown(start, api, stream):
    rig = await start(SimulatedEngine(thinking=True), SimulatedEngine(thinking=True))
    attempts = fail_in_turn(rig, Flood(10))
    got = schemas.check(await rig.ask(api, stream=stream, **HIDING[api]), api)
    assert (got.reasoning, got.text, got.error) == ("", RIGHT.text, None)
    assert RIGHT.reasoning[:30].encode() not in got.raw
    assert ["include_reasoning" in attempt.body for attempt in attempts] == [False, False]
    assert [incident["channel"] for incident in await rig.incidents() if incident["kind"] == "flood"] == ["reasoning"]


@STREAMED_OR_NOT
async def test_it_rides_in_the_signature(start, stream):
    rig, other = await start(SimulatedEngine(thinking=True)), await start("vllm")
    body = request_body("messages", **OMITTED)
    if stream:
        async with rig.anthropic.messages.stream(**body) as events:
            answer = await events.get_final_message()
    else:
        answer = await rig.anthropic.messages.create(**body)
    assert answer.content[0].thinking == ""

    said = {"role": "assistant", "content": answer.content}
    await other.anthropic.messages.create(**body | {"messages": [ASKED, said, THANKS]})
    assert clients_requests(other.a)[0].body["messages"][1]["reasoning"] == RIGHT.reasoning


@STREAMED_OR_NOT
@pytest.mark.parametrize(
    "fields", [{"store": False}, {"include": ["reasoning.encrypted_content"]}, {"include_reasoning": False}], ids=str
)
async def test_it_rides_in_encrypted_content(start, stream, fields):
    rig, other = await start(SimulatedEngine(thinking=True)), await start("vllm")
    got = await rig.ask("responses", stream=stream, **fields)
    items = [event["item"] for event in got.events if event.get("type") == "response.output_item.done"]
    thought, said = items or got.body["output"]
    carried = {key: thought[key] for key in ("type", "summary", "encrypted_content")}
    await other.ask("responses", input=[ASKED, carried, said, THANKS])
    assert clients_requests(other.a)[0].body["messages"][1]["reasoning"] == RIGHT.reasoning


@pytest.mark.parametrize(
    "fields", [{"reasoning": {"summary": "auto"}}, {"headers": {"user-agent": "ai-sdk-openai/4.0.133 node.js/22"}}]
)
async def test_a_client_that_shows_only_summaries_gets_the_thought_as_one(start, fields):
    rig = await start(SimulatedEngine(thinking=True))
    events = schemas.check(await rig.ask("responses", stream=True, **fields), "responses").events
    streamed = "".join(event["delta"] for event in events if event["type"] == "response.reasoning_summary_text.delta")
    assert streamed == events[-1]["response"]["output"][0]["summary"][0]["text"] == RIGHT.reasoning


@pytest.mark.parametrize(("sealed", "thought"), [("bGxtLWdhdGV3YXk6MTpIbS4=", "Hm."), ("EqQBCkYI", None), ("é", None)])
def test_the_first_releases_seal_opens_and_another_vendors_is_left_out(sealed, thought):
    blocks = [{"type": "thinking", "thinking": "", "signature": sealed}, {"type": "text", "text": "Yes."}]
    items = [
        {"type": "reasoning", "summary": [], "encrypted_content": sealed},
        {"role": "assistant", "content": "Yes."},
    ]
    for request in (
        read(MESSAGES, messages=[ASKED, {"role": "assistant", "content": blocks}, THANKS]),
        read(RESPONSES, input=[ASKED, *items, THANKS]),
    ):
        assert request.body["messages"][1].get("reasoning") == thought


async def test_an_agent_gets_keepalives_while_its_model_thinks_unseen(start):
    rig = await start(SimulatedEngine(thinking=True), timeouts={"heartbeat": 0.02})
    fail_in_turn(rig, pause := Pause(len(RIGHT.reasoning_tokens) - 1))
    body = request_body("messages", stream=True, **OMITTED)
    async with rig.http.post(f"{rig.url}/v1/messages", json=body) as response:
        await response.content.readuntil(b'{"type":"thinking_delta","thinking":""}')
        pause.until.set()
        assert b"message_stop" in await response.content.read()
