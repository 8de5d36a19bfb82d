"""A client hangs up in each phase of a request. Its engine stops, and every slot is free again."""

import asyncio

import pytest
from httpx_aiohttp import AiohttpTransport

from gateway.relay import policy
from gateway.simulator import Drop, HttpError, Pause, SimulatedEngine, Stall, right_answer
from gateway.upstream import transfer
from tests.harness import NEVER_STOPS, QUESTION, clients_requests, until

AS_CLIENT = {"authorization": "Bearer open-sesame-1234"}


class Stickable(AiohttpTransport):
    """While `stuck` is set, a generation request never gets its connection."""

    stuck = False
    connecting = 0

    async def handle_async_request(self, request):
        if self.stuck and request.url.path.endswith("completions"):
            self.connecting += 1
            try:
                await asyncio.Event().wait()
            finally:
                self.connecting -= 1
        return await super().handle_async_request(request)


class Scene:
    """Each phase starts a request, waits until it is in that phase, and hangs up."""

    def __init__(self, rig, transport, stream):
        self.rig, self.engine, self.transport, self.stream = rig, rig.a, transport, stream
        self.line = rig.service.balancer.dispatcher.queue

    def ask(self, **fields):
        return asyncio.create_task(self.rig.ask(headers=AS_CLIENT, **{"stream": self.stream} | fields))

    async def hang_up(self, reached, **fields):
        others = len(self.rig.service.replies)
        request = self.ask(**fields)
        await until(reached)
        assert not request.done()
        request.cancel()
        await until(lambda: len(self.rig.service.replies) == others)

    async def hang_up_at(self, fault, **fields):
        self.engine.fail(fault)
        await self.hang_up(lambda: self.struck(fault), **fields)
        record = clients_requests(self.engine)[-1]
        await until(lambda: record.disconnected or record.aborted)
        assert not record.finished

    def struck(self, fault):
        return any(record.fault is fault for record in self.engine.requests)

    async def queued(self):
        self.engine.fail(pause := Pause(at=1))
        occupant = self.ask(limit=3)
        await until(lambda: self.struck(pause))
        await self.hang_up(lambda: self.line)
        assert not self.line
        pause.until.set()
        assert (await occupant).status == 200
        assert len(self.engine.requests) == 1

    async def connecting(self):
        self.transport.stuck = True
        await self.hang_up(lambda: self.transport.connecting)
        self.transport.stuck = False
        assert not self.transport.connecting

    async def waiting_for_the_first_token(self):
        await self.hang_up_at(Stall(at=0))

    async def streaming(self):
        await self.hang_up_at(Stall(at=10))

    async def held(self):
        """A tool call is held until its arguments parse. Unstreamed, it goes up as it came."""
        await self.hang_up_at(Stall(at=3), tools=True)

    async def between_attempts(self):
        self.engine.fail(busy := HttpError(429))
        await self.hang_up(lambda: self.struck(busy) and not self.rig.backend("a").load.in_flight)

    async def in_its_second_attempt(self):
        self.engine.fail(Drop(at=10))
        await self.hang_up_at(Stall(at=2))


PHASES = [
    Scene.queued,
    Scene.connecting,
    Scene.waiting_for_the_first_token,
    Scene.streaming,
    Scene.held,
    Scene.between_attempts,
    Scene.in_its_second_attempt,
]


@pytest.mark.parametrize("stream", [True, False], ids=["streamed", "unstreamed"])
@pytest.mark.parametrize("flavor", ["vllm", "sglang"])
async def test_hanging_up_in_any_phase_leaves_nothing_behind(start, monkeypatch, flavor, stream):
    monkeypatch.setattr(policy, "BACKOFF_SECONDS", 600)
    transport = Stickable()
    rig = await start(
        SimulatedEngine(flavor, version=NEVER_STOPS.get(flavor)),
        transport=transport,
        backends={"a": {"max_concurrency": 1}},
        auth={"keys": {"client": {"key": "open-sesame-1234", "max_concurrency": 2}}},
        health={"interval": 600},
    )
    scene, tasks = Scene(rig, transport, stream), asyncio.all_tasks()
    for count, phase in enumerate(PHASES, 1):
        await phase(scene)
        await rig.at_rest()
        assert not rig.service.state._used, phase.__name__
        assert await rig.metric("requests_total", outcome="cancelled") == count, phase.__name__
    # Only the simulator's handlers of idle connections may be new.
    await until(lambda: all("RequestHandler" in repr(task.get_coro()) for task in asyncio.all_tasks() - tasks))
    assert not rig.backend("a").replicas["sim"].conduct.strikes
    assert (await scene.ask(limit=3)).finishes == ["length"]


@pytest.mark.parametrize("at", [0, 5], ids=["before its headers", "mid-answer"])
@pytest.mark.parametrize("leaves", [False, True], ids=["rescued meanwhile", "the client leaves meanwhile"])
async def test_an_order_to_stop_that_is_slow_to_arrive_outlasts_the_request(start, monkeypatch, leaves, at):
    monkeypatch.setattr(transfer, "ABORT_SECONDS", 600)
    monkeypatch.setattr(transfer, "ABORT_WAIT_SECONDS", 600 if leaves else 0.01)
    old = SimulatedEngine("sglang", version=NEVER_STOPS["sglang"])
    rig = await start(old, "vllm", timeouts={"stall": 1, "first_token": 1})
    old.fail(Stall(at))
    asking = asyncio.create_task(rig.ask(stream=True))
    await until(lambda: any(record.fault for record in old.requests))
    old.hung = True
    await until(lambda: rig.gateway._client.aborts)
    if leaves:
        asking.cancel()
    else:
        assert (await asking).text == right_answer(QUESTION).text
    await until(lambda: not rig.service.replies)
    assert old.running

    old.hung = False
    await rig.at_rest()
    assert clients_requests(old)[0].aborted
