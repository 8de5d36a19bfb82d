"""One box, shared by people and a batch job."""

import asyncio

from gateway.simulator import SimulatedEngine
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
