"""One box, shared by people and a batch job."""

import asyncio

from tests.balance.test_dispatch import KEYS, ONE_SLOT, as_, enqueue, occupy, questions
from tests.harness import until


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
