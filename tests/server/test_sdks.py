"""The real openai and anthropic SDKs, over sockets, with their stream helpers."""

import asyncio
import json
from dataclasses import dataclass
from itertools import groupby

import anthropic
import openai
import pytest

from gateway.balance.dispatch import Dispatcher
from gateway.server.reply import Reply
from gateway.simulator import (
    Drop,
    ErrorEvent,
    Flood,
    HttpError,
    Pause,
    Replace,
    SimulatedEngine,
    calls,
    right_answer,
)
from tests.harness import QUESTION, clients_requests, fail_in_turn, request_body, until
from tests.server.kit import strike, struck

APIS = pytest.mark.parametrize("api", ["chat", "responses", "messages"])
RIGHT = right_answer(QUESTION, thinking=True)
CALL = ("search", json.loads(right_answer(QUESTION, tools=True).tool_arguments))
SDK_ERRORS = (openai.APIError, anthropic.APIError)


@dataclass
class Final:
    """What an SDK made of an answer."""

    text: str
    reasoning: str
    calls: list


def of_chat(completion):
    message = completion.choices[0].message
    calls = [(call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls or ()]
    return Final(message.content or "", getattr(message, "reasoning", None) or "", calls)


def of_response(response):
    assert response.status == "completed"
    reasoning = "".join(part.text for item in response.output if item.type == "reasoning" for part in item.content)
    calls = [(item.name, json.loads(item.arguments)) for item in response.output if item.type == "function_call"]
    return Final(response.output_text, reasoning, calls)


def of_message(message):
    text = "".join(block.text for block in message.content if block.type == "text")
    reasoning = "".join(block.thinking for block in message.content if block.type == "thinking")
    return Final(text, reasoning, [(block.name, block.input) for block in message.content if block.type == "tool_use"])


async def create(rig, api, **fields):
    body = request_body(api, **fields)
    if api == "chat":
        return of_chat(await rig.openai.chat.completions.create(**body))
    if api == "responses":
        return of_response(await rig.openai.responses.create(**body))
    return of_message(await rig.anthropic.messages.create(**body))


async def stream(rig, api, seen=None, **fields):
    """Through the SDK's stream helper. Its events are added to `seen` as they come."""
    helper = {
        "chat": rig.openai.chat.completions,
        "responses": rig.openai.responses,
        "messages": rig.anthropic.messages,
    }
    body = request_body(api, **fields)
    if api == "chat" and "tools" in body:
        body["tools"][0]["function"]["strict"] = True  # this helper takes no other kind
    seen = [] if seen is None else seen
    async with helper[api].stream(**body) as events:
        async for event in events:
            seen.append(event)
        if api == "chat":
            return of_chat(await events.get_final_completion())
        if api == "responses":
            return of_response(await events.get_final_response())
        return of_message(await events.get_final_message())


def thinkers():
    return SimulatedEngine("vllm", thinking=True), SimulatedEngine("sglang", thinking=True)


def count_keepalives(monkeypatch):
    """Two of the SDKs hide them, so they are counted as they are sent."""
    sent, send = [], Reply._keep_alive

    async def counted(reply):
        await send(reply)
        sent.append(reply)

    monkeypatch.setattr(Reply, "_keep_alive", counted)

    async def two_more():
        wanted = len(sent) + 2
        await until(lambda: len(sent) >= wanted)

    return two_more


@APIS
@pytest.mark.parametrize("flavor", ["vllm", "sglang"])
async def test_text_reasoning_and_tools(start, api, flavor):
    rig = await start(SimulatedEngine(flavor, thinking=True))
    for ask in (create, stream):
        assert await ask(rig, api) == Final(RIGHT.text, RIGHT.reasoning, [])
        assert await ask(rig, api, tools=True) == Final("", RIGHT.reasoning, [CALL])
    assert await rig.metric("requests_total", outcome="ok") == 4
    tokens = sum(record.generated for record in clients_requests(rig.a))
    assert await rig.metric("completion_tokens_total") == tokens
    assert await rig.metric("prompt_tokens_total") > 0


def outline(events):
    """How text is cut into deltas depends on when it was read, so each run of them counts once."""
    of_text = ("chunk", "text", "thinking", "content_block_delta")
    kinds = ("text" if event.type in of_text or event.type.endswith(".delta") else event.type for event in events)
    return [each for kind, run in groupby(kinds) for each in ([kind] if kind == "text" else run)]


@APIS
async def test_a_retry_leaves_no_trace(start, api):
    rig = await start(SimulatedEngine(thinking=True))
    sound = []
    await stream(rig, api, sound)
    faults = [HttpError(500), Flood(), Drop(), ErrorEvent()]
    for fault in faults:
        strike(rig.a, fault)
        seen = []
        assert await stream(rig, api, seen) == Final(RIGHT.text, RIGHT.reasoning, [])
        assert outline(seen) == outline(sound)
    assert struck(rig.a) == faults


@APIS
async def test_an_unstreamed_answer_is_retried_wherever_it_fails(start, api):
    rig = await start(SimulatedEngine(thinking=True))
    faults = [Flood(at=10), Flood(at=50), Drop(at=50)]
    for fault in faults:
        strike(rig.a, fault)
        assert await create(rig, api) == Final(RIGHT.text, RIGHT.reasoning, [])
    assert struck(rig.a) == faults


@APIS
async def test_a_tool_call_that_floods_is_retried_unseen(start, api):
    rig = await start("vllm")
    for policy, ask in [("auto", stream), ("always", create)]:
        await rig.reload(models={"sim": {"upstream_streaming": policy}})
        strike(rig.a, Flood(at=6))
        assert await ask(rig, api, tools=True) == Final("", "", [CALL])
    assert struck(rig.a) == [Flood(at=6)] * 2


@pytest.mark.parametrize("api", ["chat", "responses"])
async def test_a_flood_in_a_tool_call_that_went_up_unstreamed_is_retried(start, api):
    """Unstreamed Messages has no place for arguments that do not parse, so there the engine drops them itself."""
    rig = await start("vllm")
    strike(rig.a, Flood(at=6))
    assert await create(rig, api, tools=True) == Final("", "", [CALL])
    assert [record.body.get("stream") for record in clients_requests(rig.a)] == [None, None]


@APIS
@pytest.mark.parametrize(("fault", "code"), [(Flood(at=40), "degenerate_output"), (Drop(at=40), "backend_failed")])
async def test_an_error_after_output_makes_the_sdk_raise(start, api, fault, code):
    rig = await start(*thinkers(), retry={"max_attempts": 1})
    strike(rig.a, fault)
    seen = []
    with pytest.raises(SDK_ERRORS, match="Request id") as raised:
        await stream(rig, api, seen)
    assert raised.value.body.get("error", raised.value.body)["code"] == code
    assert (struck(rig.a), clients_requests(rig.b)) == ([fault], [])
    assert len(seen) > 10
    assert "!" not in "".join(event.model_dump_json(warnings=False) for event in seen[-3:])
    if api == "responses":
        failed = seen[-1].response
        assert (failed.status, failed.error.code) == ("failed", "server_error")
        shown = "".join(event.delta for event in seen if event.type == "response.output_text.delta")
        assert failed.output_text == shown == "".join(RIGHT.text_tokens[:5])  # The rest was in the trail.


@APIS
async def test_keepalives_before_and_during_output_leave_the_answer_intact(start, monkeypatch, api):
    two_more = count_keepalives(monkeypatch)
    rig = await start(SimulatedEngine(thinking=True), timeouts={"heartbeat": 0.02})
    for at, tools in [(0, False), (10, False), (40, False), (35, True)]:
        strike(rig.a, pause := Pause(at))
        seen = []
        asking = asyncio.create_task(stream(rig, api, seen, tools=tools))
        await until(lambda pause=pause: pause in struck(rig.a))
        await two_more()
        pause.until.set()
        assert await asking == Final("" if tools else RIGHT.text, RIGHT.reasoning, [CALL] if tools else [])
        if api == "responses":
            assert [event.sequence_number for event in seen] == list(range(len(seen)))
            assert [event.type for event in seen].count("response.in_progress") >= 2
            assert seen[-1].type == "response.completed"


@APIS
async def test_a_stream_that_keepalives_opened_is_still_retried_or_failed(start, monkeypatch, api):
    two_more = count_keepalives(monkeypatch)
    rig = await start("vllm", timeouts={"heartbeat": 0.02}, retry={"max_attempts": 2})

    async def ask_while_the_engine_hangs(failures):
        strike(rig.a, Flood(), failures)
        rig.a.hung = True
        asking = asyncio.create_task(stream(rig, api))
        await two_more()
        rig.a.hung = False
        return await asking

    assert (await ask_while_the_engine_hangs(failures=1)).text == RIGHT.text
    with pytest.raises(SDK_ERRORS, match="degenerated"):
        await ask_while_the_engine_hangs(failures=2)
    assert struck(rig.a) == [Flood()] * 3


@pytest.mark.parametrize("api", ["responses", "messages"])
async def test_no_keepalive_overtakes_an_ending_that_waits_for_its_slot_to_be_freed(start, monkeypatch, api):
    two_more = count_keepalives(monkeypatch)
    rig = await start("vllm", timeouts={"heartbeat": 0.1})
    release = Dispatcher.release

    async def slowly(dispatcher, lease):
        await two_more()
        await release(dispatcher, lease)

    monkeypatch.setattr(Dispatcher, "release", slowly)
    got = await rig.ask(api, stream=True, tools=1)
    places = [event[key] for event in got.events for key in ("index", "sequence_number") if key in event]
    assert got.finishes
    assert places == sorted(places) != []


async def test_an_answer_in_reserve_takes_the_id_of_a_stream_that_was_opened_while_it_waited(start):
    rig = await start("vllm", timeouts={"heartbeat": 0.1}, queue={"timeout": 2})
    attempts = fail_in_turn(rig, Replace(0, calls("{}", name="not_offered")))
    note = rig.a.on_request

    def drain_once_asked(record):
        note(record)
        rig.service.roster.set_draining(rig.backend("a"), bool(attempts))

    rig.a.on_request = drain_once_asked
    got = await rig.ask(stream=True, tools=1)

    assert len(attempts) == 1
    assert (got.error, got.finishes, len({event["id"] for event in got.events})) == (None, ["tool_calls"], 1)
    assert not got.events[0]["choices"][0]["delta"].get("tool_calls")


async def test_refusals_become_each_sdks_own_exceptions(start):
    rig = await start(SimulatedEngine("sglang", max_model_len=100))
    for api, sdk in [("chat", openai), ("responses", openai), ("messages", anthropic)]:
        for ask in (create, stream):
            with pytest.raises(sdk.NotFoundError, match="The models are: sim"):
                await ask(rig, api, model="other")
            with pytest.raises(sdk.BadRequestError, match="context length"):
                await ask(rig, api, question="word " * 200, limit=5)


async def test_an_sdk_does_not_multiply_the_gateways_attempts(start):
    rig = await start("vllm")
    strike(rig.a, HttpError(500), times=None)
    with pytest.raises(openai.InternalServerError):
        await rig.openai.with_options(max_retries=2).responses.create(**request_body("responses"))
    with pytest.raises(anthropic.InternalServerError):
        await rig.anthropic.with_options(max_retries=2).messages.create(**request_body("messages"))
    assert len(struck(rig.a)) == 2 * rig.service.config.retry.max_attempts


async def test_the_sdks_other_calls(start):
    rig = await start("vllm")
    assert [model.id async for model in rig.openai.models.list()] == ["sim"]
    assert [model.id async for model in rig.anthropic.models.list()] == ["sim"]
    assert (await rig.openai.models.retrieve("sim")).id == "sim"
    assert (await rig.openai.completions.create(**request_body("completions"))).choices[0].text == RIGHT.text
    assert len((await rig.openai.embeddings.create(model="sim", input="tide")).data[0].embedding) == 8
    body = request_body("messages")
    assert (await rig.anthropic.messages.count_tokens(model="sim", messages=body["messages"])).input_tokens > 0
    assert of_message(await rig.anthropic.beta.messages.create(**body, betas=["one", "two"])).text == RIGHT.text
