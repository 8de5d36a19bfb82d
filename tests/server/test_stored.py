"""Stored responses on one gateway. tests/state has them on several."""

import json

import aiohttp
import openai
import pytest

from gateway.simulator import Flood, SimulatedEngine, right_answer
from gateway.state import Address
from tests import schemas, sdks
from tests.harness import QUESTION, clients_requests, tool, until
from tests.server.kit import captured, refusal, strike, struck

KEYS = {"ann": "the-key-of-ann", "bob": "the-key-of-bob"}
NEXT = "And why two a day?"


async def respond(client, question=QUESTION, stream=False, **fields):
    if not stream:
        return await client.responses.create(model="sim", input=question, **fields)
    events = [
        event async for event in await client.responses.create(model="sim", input=question, stream=True, **fields)
    ]
    return events[-1].response


async def is_unknown(client, response_id):
    for call in (client.responses.retrieve, client.responses.delete):
        with pytest.raises(openai.NotFoundError):
            await call(response_id)
    with pytest.raises(openai.BadRequestError) as raised:
        await respond(client, NEXT, previous_response_id=response_id)
    return (raised.value.code, raised.value.param) == ("previous_response_not_found", "previous_response_id")


@sdks.STREAMED_OR_NOT
async def test_a_rescued_response_is_fetched_and_followed_on_another_replica(start, stream):
    rig = await start()
    strike(rig.a, Flood(at=30))
    first = await respond(rig.openai, stream=stream, instructions="Be brief.")
    assert (len(struck(rig.a)), first.output_text) == (1, right_answer(QUESTION).text)
    assert await rig.openai.responses.retrieve(first.id) == first

    await rig.b.stop()
    second = await respond(rig.openai, NEXT, stream, previous_response_id=first.id)
    assert (second.output_text, second.previous_response_id) == (right_answer(NEXT).text, first.id)
    await rig.openai.responses.delete(first.id)
    await respond(rig.openai, "Thanks.", stream, previous_response_id=second.id)

    body = clients_requests(rig.a)[-1].body
    texts = [each["content"] for each in body["messages"]]
    assert texts == [QUESTION, first.output_text, NEXT, second.output_text, "Thanks."]
    assert not any(body.get(key) for key in ("previous_response_id", "store", "instructions"))
    assert await is_unknown(rig.openai, first.id)
    await rig.at_rest()


async def test_a_tools_result_follows_its_stored_call(start):
    rig = await start("vllm")
    tools = [tool("responses", "search")]
    first = await respond(rig.openai, tools=tools, stream=True)
    call = first.output[-1]
    result = [{"type": "function_call_output", "call_id": call.call_id, "output": "The moon."}]
    await respond(rig.openai, result, tools=tools, previous_response_id=first.id)
    _, assistant, answer = clients_requests(rig.a)[-1].body["messages"]
    assert assistant["tool_calls"][0]["id"] == answer["tool_call_id"] == call.call_id
    assert assistant["tool_calls"][0]["function"] == {"name": "search", "arguments": call.arguments}


async def test_store_false_is_honoured_and_may_still_follow_a_stored_response(start):
    rig = await start()
    first = await respond(rig.openai)
    second = await respond(rig.openai, NEXT, previous_response_id=first.id, store=False)
    assert await is_unknown(rig.openai, second.id)


async def test_keep_for_0_stores_nothing(start):
    rig = await start(responses={"keep_for": 0})
    response = await respond(rig.openai)
    with pytest.raises(openai.NotFoundError, match="keep_for"):
        await rig.openai.responses.retrieve(response.id)


async def test_only_the_key_that_made_a_response_can_see_it(start):
    rig = await start(auth={"keys": KEYS})
    ann, bob = (rig.openai.with_options(api_key=key) for key in KEYS.values())
    response = await respond(ann)
    assert await is_unknown(bob, response.id)
    for method in ("GET", "DELETE"):
        assert refusal(await rig.send(method, f"/v1/responses/{response.id}")) == (401, "invalid_api_key")
    assert await ann.responses.retrieve(response.id) == response


async def test_a_response_expires(start):
    rig = await start(responses={"keep_for": 0.05})
    response = await respond(rig.openai)

    async def gone():
        return (await rig.send("GET", f"/v1/responses/{response.id}")).status == 404

    await until(gone)
    assert await is_unknown(rig.openai, response.id)


async def test_a_key_that_fills_its_room_loses_its_oldest_and_nobody_elses(start):
    rig = await start(responses={"max_mb_per_key": 0.025}, auth={"keys": KEYS})
    ann, bob = (rig.openai.with_options(api_key=key) for key in KEYS.values())
    anns = await respond(ann)
    oldest, *newer = [await respond(bob, "tide " * 2000, max_output_tokens=5) for _ in range(3)]
    assert await is_unknown(bob, oldest.id)
    assert [await bob.responses.retrieve(each.id) for each in newer] == newer
    assert await ann.responses.retrieve(anns.id) == anns


async def test_a_conversation_cannot_outgrow_the_limit_on_a_body(start):
    rig = await start(limits={"max_body_mb": 0.015})
    first = await respond(rig.openai, "tide " * 2000, max_output_tokens=5)
    got = await rig.ask("responses", "moon " * 2000, previous_response_id=first.id)
    assert refusal(got) == (413, "request_too_large")
    await rig.at_rest()


async def test_bad_fields_are_named(start):
    rig = await start()
    known = (await respond(rig.openai)).id
    for fields in ({"store": "no"}, {"previous_response_id": {"id": 1}}, {"previous_response_id": known, "input": 5}):
        got = await rig.ask("responses", **fields)
        assert (got.status, got.error["param"]) == (400, list(fields)[-1])
    assert (await rig.send("GET", f"/v1/responses/{known}?stream=true")).error["param"] == "stream"


def references(response):
    return [{"type": "item_reference", "id": item.id} for item in response.output]


def asks(question):
    return {"role": "user", "content": question}


async def test_items_are_found_by_id_as_the_vercel_ai_sdk_asks(start):
    rig = await start(SimulatedEngine(thinking=True))
    first = await respond(rig.openai, stream=True)
    history = [asks(QUESTION), *references(first), asks(NEXT)]
    second = await respond(rig.openai, history)
    # A long conversation outlasts its first responses.
    await rig.openai.responses.delete(first.id)
    await respond(rig.openai, [*history, *({"id": item.id} for item in second.output), asks("Thanks.")])

    said = [(turn["content"], turn.get("reasoning")) for turn in clients_requests(rig.a)[-1].body["messages"][1::2]]
    assert said == [(each.text, each.reasoning) for each in (right_answer(q, thinking=True) for q in (QUESTION, NEXT))]


async def test_an_item_is_found_only_by_its_key_and_only_once(start):
    rig = await start(auth={"keys": KEYS})
    ann, bob = (rig.openai.with_options(api_key=key) for key in KEYS.values())
    response = await respond(ann)
    with pytest.raises(openai.NotFoundError, match=response.output[0].id):
        await respond(bob, references(response))
    with pytest.raises(openai.NotFoundError):
        await bob.responses.input_items.list(response.id)
    with pytest.raises(openai.BadRequestError, match="twice"):
        await respond(ann, references(response) * 2)
    assert len(clients_requests(rig.a) + clients_requests(rig.b)) == 1


async def test_input_items_are_listed_in_full_and_in_pages(start):
    rig = await start(SimulatedEngine(thinking=True))
    tools = [tool("responses", "search")]
    image = {"type": "input_image", "image_url": "data:image/png;base64,AAAA"}
    given = [asks([image]), {"role": "assistant", "content": "A beach."}, asks(QUESTION)]
    first = await respond(rig.openai, given, tools=tools)
    result = [{"type": "function_call_output", "call_id": first.output[-1].call_id, "output": "The moon."}]
    second = await respond(rig.openai, result, tools=tools, previous_response_id=first.id)

    path = f"/v1/responses/{second.id}/input_items"
    newest_first = schemas.check(await rig.send("GET", path), "responses").body["data"]
    paged = [item async for item in rig.openai.responses.input_items.list(second.id, order="asc", limit=2)]
    assert [item.id for item in paged] == [item["id"] for item in reversed(newest_first)]
    assert [item.id for item in paged[3:-1]] == [item.id for item in first.output]
    assert (paged[2].content[0].text, paged[-1].output) == (QUESTION, "The moon.")
    for query in ("after=msg_1", "limit=0", "order=up"):
        assert refusal(await rig.send("GET", f"{path}?{query}")) == (400, "invalid_request")


@pytest.mark.parametrize("flavor", ["vllm", "sglang"])
async def test_input_tokens_counts_the_whole_conversation(start, flavor):
    rig = await start(flavor)
    fields = {"model": "sim", "input": NEXT, "previous_response_id": (await respond(rig.openai)).id}
    counted = schemas.check(await rig.send("POST", "/v1/responses/input_tokens", json=fields), "responses")
    turns = [asks(QUESTION), {"role": "assistant", "content": right_answer(QUESTION).text}, asks(NEXT)]
    engines_own = await rig.send("POST", "/tokenize", json={"model": "sim", "messages": turns})
    assert counted.body["input_tokens"] == engines_own.body["count"]


async def test_a_websocket_is_told_to_use_http(rig):
    with pytest.raises(aiohttp.WSServerHandshakeError) as raised:
        await rig.http.ws_connect(f"{rig.url}/v1/responses")
    assert raised.value.status == 426


async def test_a_record_of_an_engines_own_response_from_an_earlier_release_still_opens(start):
    rig = await start("vllm", auth={"keys": KEYS})
    ann, old = rig.openai.with_options(api_key=KEYS["ann"]), json.loads(captured("vllm", "scripted_turn_responses")[2])
    text = json.dumps(old | {"input": [asks(QUESTION)]}).encode()
    await rig.service.state.store(Address("ann", old["id"]), text, 600, 2**20)

    calls = [item["call_id"] for item in old["output"] if item["type"] == "function_call"]
    results = [{"type": "function_call_output", "call_id": call, "output": "Done."} for call in calls]
    await respond(ann, results, previous_response_id=old["id"])
    asked, said, *_ = clients_requests(rig.a)[-1].body["messages"]
    assert (asked, said["reasoning"]) == (asks(QUESTION), old["output"][0]["content"][0]["text"])
    assert [call["id"] for call in said["tool_calls"]] == calls != []
    assert [item.content[0].text async for item in ann.responses.input_items.list(old["id"])] == [QUESTION]
