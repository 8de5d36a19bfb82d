"""Slots and the queue: the dispatcher under a storm of cancellations, and then as clients see it."""

import asyncio
from collections import Counter
from functools import partial
from random import Random

import pytest

from gateway.background import Background
from gateway.balance.dispatch import Dispatcher, Waiter
from gateway.balance.pick import Work
from gateway.balance.routing import Offer
from gateway.config import BackendConfig
from gateway.config.schema import Queue
from gateway.engines import Card
from gateway.fleet import Backend
from gateway.simulator import Drop, HttpError, Pause, SimulatedEngine
from gateway.state import State
from tests.harness import clients_requests, request_body, until

ONE_SLOT = {"max_concurrency": 1}
KEYS = {"keys": {"ann": "secret-of-ann", "bob": "secret-of-bob"}}


async def turns_of_the_loop(count):
    for _ in range(count):
        await asyncio.sleep(0)


class SlowState(State):
    """Takes a while to answer, as Redis does."""

    def __init__(self, random):
        super().__init__()
        self._random = random

    async def take(self, pool, limit):
        await turns_of_the_loop(self._random.randrange(3))
        return await super().take(pool, limit)

    async def release(self, slot):
        await super().release(slot)
        await turns_of_the_loop(self._random.randrange(3))


@pytest.mark.parametrize("slow", [False, True], ids=["local", "slow state"])
async def test_no_slot_is_exceeded_lost_or_left_idle_whenever_requests_are_cancelled(slow):
    random = Random(1)
    state = SlowState(random) if slow else State()
    dispatcher, caps = Dispatcher(state), {"a": 1, "b": 2, "c": 3}
    backends = [Backend(name, BackendConfig(url="http://127.0.0.1", max_concurrency=cap)) for name, cap in caps.items()]
    for backend in backends:
        backend.list_models([Card("m", "vllm", None, None, {})])
    pools = {"left": backends[:2], "right": backends[1:]}
    running, holders, tasks, served = Counter(), set(), [], 0

    async def request(model):
        nonlocal served
        offer = partial(Offer, model, [backend.replicas["m"] for backend in pools[model]])
        lease = await dispatcher.lease(Waiter(offer, Work(1, 1), Queue(), model, random.randrange(3), served % 7 == 0))
        name = lease.replica.backend.name
        served += 1
        running[name] += 1
        holders.add(asyncio.current_task())
        try:
            assert running[name] <= caps[name]
            await asyncio.Event().wait()
        finally:
            holders.discard(asyncio.current_task())
            running[name] -= 1
            await dispatcher.release(lease)

    serving = Background().keep_running("the queue", dispatcher.serve_queue)
    for _ in range(300):
        for _ in range(10):
            alive = [task for task in tasks[-100:] if not task.done()]
            if random.random() < 0.5 or not alive:
                tasks.append(asyncio.create_task(request(random.choice(list(pools)))))
            else:
                random.choice([task for task in alive if task in holders or random.random() < 0.3] or alive).cancel()
            await turns_of_the_loop(random.randrange(3))
        await turns_of_the_loop(60)
        wanted = [backend for model in dispatcher.queue.depth for backend in pools[model]]
        assert not [backend.name for backend in wanted if backend.load.in_flight < backend.load.cap]
        assert [backend.load.in_flight for backend in backends] == [running[name] for name in caps]
    for task in tasks:
        task.cancel()
    outcomes = await asyncio.gather(*tasks, return_exceptions=True)
    await turns_of_the_loop(60)
    serving.cancel()
    assert {type(outcome) for outcome in outcomes} == {asyncio.CancelledError}
    assert 300 < served < len(tasks) - 300
    assert (dispatcher.queue.heads(), state._used) == ([], {})
    assert [backend.load.in_flight for backend in backends] == [0, 0, 0]


async def occupy(rig, engine, **fields):
    """Start a request that keeps its slot until the event is set."""
    pause = Pause(at=1)
    engine.fail(pause)
    task = asyncio.create_task(rig.ask(limit=5, **fields))
    await until(lambda: any(record.fault is pause for record in engine.requests))
    return task, pause.until


async def enqueue(rig, question, **fields):
    line = rig.service.balancer.dispatcher.queue
    before = line.depth.total()
    task = asyncio.create_task(rig.ask(question=question, **{"limit": 5} | fields))
    await until(lambda: line.depth.total() > before)
    return task


def questions(engine):
    return [record.body["messages"][0]["content"] for record in clients_requests(engine)]


def as_(name):
    return {"authorization": f"Bearer secret-of-{name}"}


async def test_keys_take_turns_and_a_client_that_leaves_gives_up_its_place(start):
    rig = await start("vllm", backends={"a": ONE_SLOT}, auth=KEYS)
    first, release = await occupy(rig, rig.a, headers=as_("ann"))
    names = ["ann 1", "ann 2", "ann 3", "ann 4", "bob 1", "bob 2"]
    waiting = {name: await enqueue(rig, name, headers=as_(name[:3])) for name in names}
    waiting.pop("ann 2").cancel()
    await until(lambda: rig.service.balancer.dispatcher.queue.depth["sim"] == 5)
    assert await rig.metric("queue_depth", model="sim") == 5
    release.set()
    assert {got.status for got in await asyncio.gather(first, *waiting.values())} == {200}
    assert questions(rig.a)[1:] == ["ann 1", "bob 1", "ann 3", "bob 2", "ann 4"]
    assert rig.a.peak_running == 1
    assert await rig.metric("queue_wait_seconds_count", model="sim") == 6
    assert await rig.metric("queue_wait_seconds_sum", model="sim") > 0


async def test_a_full_model_blocks_no_other_and_turns_there_cost_none_here(start):
    engines = SimulatedEngine(), SimulatedEngine(models=["other"])
    rig = await start(*engines, backends={"a": ONE_SLOT}, auth=KEYS, queue={"size": 2})
    first, release = await occupy(rig, rig.a, headers=as_("ann"))
    waiting = [await enqueue(rig, name, headers=as_(name)) for name in ("ann", "bob")]
    assert (await rig.ask(model="other", limit=5, headers=as_("ann"))).status == 200
    release.set()
    await asyncio.gather(first, *waiting)
    assert questions(rig.a)[1:] == ["ann", "bob"]


async def test_a_rescue_goes_first_even_to_the_slot_that_it_has_just_left(start):
    rig = await start("vllm", backends={"a": ONE_SLOT})
    first, release = await occupy(rig, rig.a)
    waiting = [await enqueue(rig, name) for name in ("rescued", "second", "third")]
    rig.a.fail(Drop(at=2))
    release.set()
    assert {got.status for got in await asyncio.gather(first, *waiting)} == {200}
    assert questions(rig.a)[1:] == ["rescued", "rescued", "second", "third"]


async def test_a_full_queue_and_a_long_wait_are_refused_with_retry_after(start):
    settings = {"backends": {"a": ONE_SLOT}, "timeouts": {"heartbeat": 0.05}}
    rig = await start("vllm", queue={"size": 1}, **settings)
    first, release = await occupy(rig, rig.a)
    async with rig.http.post(f"{rig.url}/v1/chat/completions", json=request_body(stream=True, limit=5)) as stream:
        beats = [await stream.content.readuntil(b"\n\n") for _ in range(2)]
        assert (len(rig.a.requests), all(beats)) == (1, True)

        got = await rig.ask()
        assert (got.status, got.error["code"], "retry-after" in got.headers) == (429, "queue_full", True)

        await rig.reload(queue={"timeout": 0.05}, **settings)
        got = await rig.ask()
        assert (got.status, "retry-after" in got.headers) == (503, True)
        assert "free slot within 0.05 seconds" in got.error["message"]

        release.set()
        assert b'"finish_reason":"length"' in await stream.read()
    await first
    await rig.at_rest()


async def test_with_no_queue_a_request_is_served_only_if_a_slot_is_free(start):
    rig = await start("vllm", backends={"a": {"max_concurrency": 3}}, queue={"size": 0})
    rig.a.fail(pause := Pause(at=1), times=None)
    tasks = [asyncio.create_task(rig.ask(limit=5)) for _ in range(10)]
    await until(lambda: sum(task.done() for task in tasks) == 7)
    pause.until.set()
    assert Counter(got.status for got in await asyncio.gather(*tasks)) == {200: 3, 429: 7}


async def test_waiting_requests_take_new_slots_at_once_and_are_refused_when_no_replica_is_left(start):
    rig = await start("vllm", backends={"a": ONE_SLOT})
    first, release = await occupy(rig, rig.a)
    waiting = await enqueue(rig, "more room")
    await rig.reload(backends={"a": {"max_concurrency": 2}})
    assert (await waiting).status == 200

    await rig.reload(backends={"a": ONE_SLOT})
    waiting = await enqueue(rig, "too late")
    rig.a.asleep = True
    await rig.reload(backends={"a": ONE_SLOT}, health={"interval": 0.02})
    got = await waiting
    assert (got.status, got.error["code"], "asleep" in got.error["message"]) == (503, "no_healthy_backend", True)
    rig.a.asleep = False
    release.set()
    assert (await first).status == 200


@pytest.mark.parametrize("busy", [HttpError(429, "Slow down"), HttpError(503, "The request queue is full.")], ids=repr)
async def test_an_engine_that_is_busy_is_not_blamed(rig, busy):
    rig.a.fail(busy, times=None)
    for _ in range(5):
        assert (await rig.ask(limit=1)).status == 200
    assert [record.fault for record in rig.a.requests] == [busy] * 5, "it is still asked, and gets no canary"
    assert rig.backend("a").replicas["sim"].in_rotation
    assert await rig.metric("attempts_total", backend="a", outcome="busy") == 5
