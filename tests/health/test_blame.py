"""Canaries, strikes and quarantine, on a running gateway."""

import asyncio
import itertools

import pytest

from gateway.simulator import (
    Drop,
    Finish,
    Flood,
    HiddenTokens,
    HttpError,
    Loop,
    NullVectors,
    Pause,
    Salad,
    SilentEnd,
    SimulatedEngine,
    Stall,
    right_answer,
)
from tests.harness import PATHS, clients_requests, request_body, until
from tests.health.kit import canaries, from_a_client

OFTEN = {"canary_interval": 0.05, "cooldown": 0.05}


async def ask_many(rig, count, **fields):
    questions = [f"Question {number}?" for number in range(count)]
    return questions, [await rig.ask(question=question, **fields) for question in questions]


async def test_a_replica_that_floods_is_out_at_once_and_comes_back_only_when_sound(start):
    rig = await start(health={"cooldown": 0.05})
    rig.a.fail(Flood(), times=None)
    await rig.ask()
    await until(lambda: rig.quarantined("a"))
    assert await rig.metric("replica_quarantined", backend="a") == 1
    await until(lambda: len(canaries(rig.a)) >= 4)
    questions, answers = await ask_many(rig, 5)
    assert [got.text for got in answers] == [right_answer(question).text for question in questions]
    assert (len(clients_requests(rig.a)), rig.quarantined("a")) == (1, True)
    prompts = [str(record.body.get("prompt") or record.body["messages"])[:50] for record in canaries(rig.a)]
    assert len(set(prompts)) == len(prompts)

    rig.a.heal()
    await until(lambda: not rig.quarantined("a"))
    assert await rig.metric("canaries_total", backend="a", result="passed") == 2
    await ask_many(rig, 4)
    assert len(clients_requests(rig.a)) > 1
    kinds = [incident["kind"] for incident in await rig.incidents(backend="a")]
    assert (kinds.count("quarantined"), kinds.count("readmitted")) == (1, 1)


async def test_a_replica_that_floods_now_and_then_strikes_out_though_its_canaries_pass(rig):
    pattern = itertools.cycle([Flood(at=5), None, Flood(at=5), None, None])
    rig.a.fault_for = lambda body: next(pattern) if from_a_client(body) else None
    await ask_many(rig, 30)
    assert rig.quarantined("a")
    assert len(clients_requests(rig.a)) == 6
    assert await rig.metric("canaries_total", result="failed") == 0


@pytest.mark.parametrize("fault", [Flood(at=10), Salad(), HttpError(500), Stall(at=3)], ids=repr)
async def test_routine_canaries_find_a_broken_replica_with_no_traffic(start, fault):
    rig = await start(health=OFTEN | {"cooldown": 60}, timeouts={"stall": 0.3})
    rig.a.fail(fault, times=None)
    await until(lambda: rig.quarantined("a"))
    assert not rig.quarantined("b")


@pytest.mark.parametrize("settings", [{"thinking": True}, {"chat_template": False}], ids=str)
async def test_canaries_work_on_every_kind_of_model(start, settings):
    rig = await start(SimulatedEngine(**settings), health=OFTEN | {"cooldown": 60})
    await until(lambda: rig.metric("canaries_total", result="passed"))
    rig.a.fail(Flood(), times=None)
    await until(lambda: rig.quarantined("a"))


async def test_a_canary_that_loops_or_is_turned_away_has_not_failed(start):
    rig = await start(health=OFTEN)
    rig.a.fail(Loop(sentence=" So it goes."), times=None)
    rig.b.fail(HttpError(429), times=None)
    await until(lambda: min(len(canaries(rig.a)), len(canaries(rig.b))) >= 6)
    assert await rig.metric("canaries_total", result="failed") == await rig.metric("replica_quarantined") == 0


@pytest.mark.parametrize("fields", [{"stream": True}, {"tools": True}], ids=["streamed", "whole"])
async def test_a_canary_that_waits_behind_requests_which_are_answered_has_not_failed(start, fields):
    rig = await start("vllm", health={"canary_interval": 0.001}, timeouts={"first_token": 1})
    rig.a.fail(Stall(), times=None, when=lambda body: not from_a_client(body))

    async def two_timed_out():
        assert (await rig.ask(**fields)).status == 200
        rig.backend("a").replicas["sim"].suspected = True
        return await rig.metric("canaries_total") >= 2

    await until(two_timed_out)
    assert await rig.metric("canaries_total", result="failed") == 0


async def test_an_embedding_models_canary_is_an_embedding(start):
    sglang = SimulatedEngine("sglang", ["e5"], embedding_only=True)
    vllm = SimulatedEngine("vllm", ["e5"], embedding_only=True, missing_routes=PATHS.values())
    rig = await start(sglang, SimulatedEngine(models=["text-embedding"]), "vllm", vllm, health=OFTEN)
    await until(lambda: min(len(canaries(engine)) for engine in (rig.a, rig.b, rig.d)) >= 2)
    assert {record.path for engine in (rig.a, rig.b, rig.d) for record in canaries(engine)} == {"/v1/embeddings"}
    assert await rig.metric("replica_quarantined") == 0


async def test_a_model_that_turns_out_to_only_embed_is_not_asked_to_write_again(start):
    rig = await start(SimulatedEngine(models=["e5"], embedding_only=True), "vllm", health=OFTEN)
    await until(lambda: len(canaries(rig.b)) >= 10)
    asked_to_write = [record for record in canaries(rig.a) if record.path != "/v1/embeddings"]
    assert (len(asked_to_write), await rig.metric("replica_quarantined")) == (3, 0)


async def test_a_backend_gets_one_canary_at_a_time_and_its_other_models_stay_in(start):
    rig = await start(SimulatedEngine(models=["good", "bad"], tokens_per_second=1000), health=OFTEN)
    rig.a.fail(Flood(), times=None, when=lambda body: body["model"] == "bad")
    await until(lambda: rig.quarantined("a") and len(canaries(rig.a)) >= 6)
    assert rig.a.peak_running == 1
    assert await rig.metric("replica_quarantined", model="good") == 0


@pytest.mark.parametrize(("last_replica", "status"), [("guarded", 200), ("refuse", 503)])
async def test_a_model_whose_replicas_are_all_quarantined(start, last_replica, status):
    rig = await start("vllm", health={"last_replica": last_replica})
    rig.a.fail(Flood(), times=None)
    assert (await rig.ask()).status == 502
    await until(lambda: rig.quarantined("a"))
    rig.a.heal()
    assert (await rig.ask()).status == status


async def test_no_client_can_get_a_sound_replica_quarantined(rig):
    for engine in rig.engines.values():
        engine.fail(Flood(), times=None, when=lambda body: body.get("user") == "everywhere")
    rig.a.fail(Flood(), times=None, when=lambda body: "min_tokens" in body or body.get("user") == "one prompt")
    rig.a.fail(Loop(), times=None, when=lambda body: body.get("user") == "loops")
    bad_schema = {"type": "json_schema", "json_schema": {"name": "x", "schema": {"type": "nonsense"}}}
    for fields, status in [
        ({"user": "everywhere"}, 502),
        ({"logit_bias": {"17": 100}}, 502),
        ({"response_format": bad_schema, "stream": True}, 400),
        ({"min_tokens": 500}, 200),
        ({"user": "loops"}, 200),
    ]:
        await rig.at_rest()
        before = len(clients_requests(rig.a))
        assert {got.status for got in (await ask_many(rig, 8, **fields))[1]} == {status}
        assert len(clients_requests(rig.a)) >= before + 3
    for _ in range(8):
        await rig.ask(user="one prompt")
    await rig.at_rest()
    assert canaries(rig.a)
    assert await rig.metric("replica_quarantined") == 0


async def test_hanging_up_counts_against_nobody(start):
    rig = await start("vllm")
    rig.a.fail(Pause(at=3, until=asyncio.Event()), times=None)
    for number in range(5):
        async with rig.http.post(rig.url + PATHS["chat"], json=request_body(question=f"{number}?", stream=True)):
            pass
    await rig.at_rest()
    assert await rig.metric("attempts_total", outcome="cancelled") == 5
    assert (canaries(rig.a), rig.backend("a").state) == ([], "healthy")


@pytest.mark.parametrize("fault", [Drop(0), SilentEnd(1), HttpError(500)], ids=repr)
async def test_a_replica_that_fails_at_once_does_not_look_free(start, fault):
    # Its quarantine waits for a probe, which must take less than an answer even on a busy machine.
    rig = await start(*(SimulatedEngine(tokens_per_second=60) for _ in range(4)))
    rig.a.fail(fault, times=None, when=from_a_client)

    async def keep_asking(client):
        return [await rig.ask(question=f"{client} and {number}?", limit=10) for number in range(10)]

    answers = await asyncio.gather(*map(keep_asking, range(16)))
    assert {got.status for each in answers for got in each} == {200}
    assert 3 <= len(clients_requests(rig.a)) <= 0.05 * 160
    assert await rig.metric("quarantines_total") == await rig.metric("quarantines_total", grounds="strikes") == 1


@pytest.mark.parametrize("max_attempts", [1, 3], ids=["the agent retries", "the gateway does"])
@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
async def test_a_conversation_leaves_the_replica_that_failed_it(start, api, max_attempts):
    rig = await start("vllm", "vllm", retry={"max_attempts": max_attempts})
    history = [{"role": "user", "content": right_answer("A task in 3000 tokens").text}]

    async def take_turn():
        got = await rig.ask(api, stream=True, **{"input" if api == "responses" else "messages": history})
        if not got.error:
            history.extend([{"role": "assistant", "content": got.text}, {"role": "user", "content": "Go on."}])

    for _ in range(2):
        await take_turn()
    assert len(clients_requests(rig.a)) == 2
    rig.a.fail(Flood(10), times=None, when=from_a_client)
    for _ in range(6):
        await take_turn()
    assert [record.fault for record in clients_requests(rig.a)] == [None, None, Flood(10)]


@pytest.mark.parametrize(
    ("fault", "tools"), [(Finish(0, "stop"), 0), (HiddenTokens(), 1), (Flood(unit="<pad>"), 1)], ids=repr
)
async def test_a_replica_that_answers_nothing_is_out_though_its_canaries_pass(rig, fault, tools):
    rig.a.fail(fault, times=None, when=from_a_client)
    numbers = itertools.count()

    async def out_after_one_more():
        got = await rig.ask(question=f"Question {next(numbers)}?", tools=tools, limit=100)
        assert got.text or got.arguments
        return rig.quarantined("a")

    await until(out_after_one_more)  # It is passed over while its canaries run, so the count varies.
    assert len(clients_requests(rig.a)) <= 20
    assert not rig.quarantined("b")


async def test_null_vectors_are_replaced_and_their_replica_comes_back_once_its_canaries_pass(start):
    rig = await start(*(SimulatedEngine(models=["e5"], embedding_only=True) for _ in "ab"), health={"cooldown": 0.1})
    rig.a.fail(NullVectors(), times=None)
    for number in range(8):
        got = await rig.send("POST", "/v1/embeddings", json={"model": "e5", "input": f"Text {number}"})
        assert None not in got.body["data"][0]["embedding"]
    await until(lambda: rig.metric("canaries_total", backend="a", result="failed"))
    assert rig.quarantined("a")
    rig.a.heal()
    await until(lambda: not rig.quarantined("a"))


@pytest.mark.parametrize(
    "fields", [{"frequency_penalty": -2}, {"repetition_penalty": 0.5}, {"temperature": "2"}], ids=str
)
@pytest.mark.parametrize("fault", [Flood(5), Loop(5)], ids=repr)
async def test_wild_sampling_counts_against_nobody(rig, fields, fault):
    rig.a.fail(fault, times=None, when=from_a_client)
    await ask_many(rig, 30, **fields)
    await rig.at_rest()
    assert len(clients_requests(rig.a)) >= 12
    assert await rig.metric("quarantines_total") == 0


async def test_a_backend_that_goes_down_takes_no_strikes_for_what_it_dropped(rig):
    rig.a.fail(Stall(3), times=None)
    asking = asyncio.gather(*(rig.ask(question=f"{number}?") for number in range(10)))
    await until(lambda: sum(bool(record.fault) for record in rig.a.requests) >= 3 and not rig.b.running)
    await rig.a.stop()
    assert {got.status for got in await asking} == {200}
    await until(lambda: rig.backend("a").state == "down")
    assert await rig.metric("quarantines_total") == 0
