"""One box, shared by people and a batch job."""

import asyncio

import pytest

from gateway.cli import main
from gateway.engines import ENGINES
from gateway.simulator import Pause, SimulatedEngine
from tests.balance.test_dispatch import KEYS, ONE_SLOT, as_, enqueue, occupy, questions
from tests.harness import APIS, clients_requests, until


async def test_a_full_queue_makes_room_by_refusing_the_newest_request_of_the_key_with_most_waiting(start):
    rig = await start("vllm", backends={"a": ONE_SLOT}, auth=KEYS, queue={"size": 6})
    first, release = await occupy(rig, rig.a, headers=as_("ann"))
    batch = [await enqueue(rig, f"ann {number}", headers=as_("ann")) for number in range(6)]
    assert {(await rig.ask(headers=as_("ann"))).status for _ in range(5)} == {429}

    person = asyncio.create_task(rig.ask(question="bob", limit=5, headers=as_("bob")))
    await until(lambda: person.done() or batch[-1].done())
    release.set()
    refused = await batch.pop()
    assert (refused.status, refused.error["code"]) == (429, "queue_full")
    assert {got.status for got in await asyncio.gather(first, person, *batch)} == {200}
    assert questions(rig.a)[1:4] == ["ann 0", "bob", "ann 1"]


async def test_a_person_starts_at_once_beside_a_background_batch_and_is_served_before_it(start):
    auth = {"keys": KEYS["keys"] | {"batch": {"key": "secret-of-batch", "background": True}}}
    rig = await start("vllm", backends={"a": {"max_concurrency": 4}}, auth=auth)
    running = [await occupy(rig, rig.a, question="batch", headers=as_("batch")) for _ in range(3)]
    waiting = [await enqueue(rig, "batch", headers=as_("batch")) for _ in range(3)]
    running.append(await occupy(rig, rig.a, question="ann", headers=as_("ann")))
    person = await enqueue(rig, "bob", headers=as_("bob"))

    running[0][1].set()
    assert (await person).status == 200
    assert questions(rig.a) == ["batch"] * 3 + ["ann", "bob"], "the slot that bob left is kept free"
    for _, release in running:
        release.set()
    assert {got.status for got in await asyncio.gather(*waiting, *(task for task, _ in running))} == {200}


async def test_a_key_that_is_limited_to_a_preset_cannot_reach_the_model_without_it(start):
    preset = {"served_as": ["sim"], "aliases": ["*"], "defaults": {"top_k": 3}, "token_cap": 5}
    rig = await start(
        SimulatedEngine("sglang", adapters=["tuned"]),
        models={"quick": preset},
        auth={"keys": {"ann": {"key": "secret-of-ann", "models": ["quick"]}}},
    )
    for api in APIS:
        for escape in ({"model": "sim"}, {"model": "tuned"}, {"lora_path": "sim"}, {"n_predict": 99}):
            assert (await rig.ask(api, headers=as_("ann"), **{"model": "quick"} | escape)).status in (400, 404)
        assert not clients_requests(rig.a)
    for api in APIS:
        for escape in ({"model": "sim:tuned"}, {"max_tokens": 99}, {"max_completion_tokens": 99}, {"max_tokens": None}):
            await rig.ask(api, headers=as_("ann"), **{"model": "quick"} | escape)
    arrived = [record.body for record in clients_requests(rig.a)]
    assert len(arrived) >= 3 * len(APIS)
    limits = {body[name] for body in arrived for name in ("max_tokens", "max_completion_tokens") if name in body}
    assert ({(body["model"], body["top_k"]) for body in arrived}, limits - {None}) == ({("sim", 3)}, {5})
    assert all(body.get("max_tokens") or "messages" in body for body in arrived)


async def test_with_no_cap_set_the_engines_own_is_taken_and_keys_take_turns(start):
    rig = await start(SimulatedEngine("sglang", slots=2, ranks=2), auth=KEYS)
    running = [await occupy(rig, rig.a, headers=as_("ann")) for _ in range(2)]
    waiting = [await enqueue(rig, name, headers=as_(name[:3])) for name in ("ann 1", "ann 2", "bob")]
    running[0][1].set()
    await asyncio.gather(*waiting)
    assert questions(rig.a)[2:] == ["ann 1", "bob", "ann 2"]

    await rig.reload(backends={"a": {"max_concurrency": 5}}, auth=KEYS)
    assert rig.backend("a").load.cap == 5
    running[1][1].set()
    await asyncio.gather(*(task for task, _ in running))


@pytest.mark.parametrize(
    ("engine", "about", "slots"),
    [
        ("llama.cpp", {"total_slots": 4}, 4),
        ("llama.cpp", {"role": "router"}, 0),
        ("sglang", {"max_running_requests": 8, "internal_states": [{}]}, 8),
        ("sglang", {"max_running_requests": 8, "internal_states": [{"effective_max_running_requests_per_dp": 3}]}, 3),
        ("sglang", {"max_running_requests": None, "internal_states": "?"}, 0),
        ("sglang", None, 0),
    ],
)
def test_where_each_engine_tells_its_cap(engine, about, slots):
    assert ENGINES[engine].slots(about) == slots


async def test_the_status_and_check_say_so_when_requests_wait_inside_an_engine_with_no_cap(start, capsys):
    async def advice():
        return (await rig.get("/admin/status"))["backends"][0]["advice"]

    rig = await start(SimulatedEngine("vllm", slots=2), health={"interval": 0.05})
    assert await advice() is None
    rig.a.fail(pause := Pause(at=1), times=3)
    asking = asyncio.gather(*(rig.ask(limit=5) for _ in range(3)))
    said = await until(advice)
    assert "it ran 2 at once, so set its max_concurrency" in said

    assert await asyncio.to_thread(main, ["status", "--url", rig.url]) == 0
    assert f"Note: a: {said}" in capsys.readouterr().out
    checking = asyncio.create_task(asyncio.to_thread(main, ["check", "--backend", rig.a.url]))
    await until(lambda: rig.backend("a").load.outside)
    pause.until.set()
    assert await checking == 0
    assert said in capsys.readouterr().out
    await asking

    await rig.reload(backends={"a": {"max_concurrency": 2}})
    assert await advice() is None
