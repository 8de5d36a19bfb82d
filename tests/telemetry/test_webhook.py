import asyncio
import json

import httpx
import pytest
import respx
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from tenacity import wait_none

from gateway.background import Background
from gateway.simulator import Flood
from gateway.state import State
from gateway.telemetry import Place, webhook
from gateway.telemetry.incidents import incident
from tests.harness import until

URL = "http://receiver.invalid/secret-path"


class Receiver:
    """A webhook whose posts stay in the process. `answers` are statuses to give, or errors to raise."""

    def __init__(self, *answers, state=None):
        self.events = []
        self.answers = list(answers)
        self.tasks = Background()
        router = respx.Router()
        router.post(URL).mock(side_effect=self._receive)
        self._webhook = webhook.Webhook(state or State(), self.tasks, httpx.MockTransport(router.async_handler))

    def _receive(self, request):
        self.events.append(json.loads(request.content)["event"])
        answer = self.answers.pop(0) if self.answers else 200
        if isinstance(answer, Exception):
            raise answer
        return httpx.Response(answer)

    def announce(self, *kinds, backend="a"):
        for kind in kinds:
            self._webhook.announce(URL, incident(kind, Place(backend, "vllm", None), "why"))

    async def settle(self, *kinds):
        for kind in kinds:
            self.announce(kind)
            await until(lambda: not self.tasks)


@pytest.fixture
def listen(stack):
    async def listen(answering):
        bodies = []

        async def receive(request):
            bodies.append(await request.json())
            await answering.wait()
            return web.Response()

        server = await stack.enter_async_context(RawTestServer(receive))
        stack.callback(answering.set)
        return {"url": str(server.make_url("/hook"))}, bodies

    return listen


async def test_the_four_events_arrive_and_a_hung_receiver_delays_nothing(start, listen):
    answering = asyncio.Event()
    section, bodies = await listen(answering)
    rig = await start(webhook=section, health={"interval": 0.02})
    rig.a.fail(Flood(), times=None)
    await rig.ask()
    await until(lambda: bodies)
    facts = {"event": "quarantined", "backend": "a", "engine": "vllm", "version": "0.32.0", "model": "sim"}
    assert facts.items() <= bodies[0].items()
    assert bodies[0]["text"] == f"sim on a: quarantined: {bodies[0]['reason']}"

    rig.a.heal()
    assert (await rig.send("POST", "/admin/backends/a/check")).body["ok"]
    assert (await rig.ask()).status == 200
    answering.set()
    await until(lambda: len(bodies) == 2)
    await rig.b.stop()
    await until(lambda: len(bodies) == 3)
    await rig.b.start()
    await until(lambda: len(bodies) == 4)
    told = [(body["event"], body["backend"]) for body in bodies[1:]]
    assert told == [("readmitted", "a"), ("down", "b"), ("returned", "b")]


def test_the_allowance_is_a_burst_and_then_one_a_minute():
    allowance = webhook.Allowance()
    for _ in range(webhook.BURST):
        assert allowance.delay(0) == 0
        allowance.spend(0)
    assert allowance.delay(0) == 60
    allowance.spend(60)
    assert (allowance.delay(70), allowance.delay(1000)) == (50, 0)


async def test_a_flapping_backend_is_held_back_and_holds_back_no_other():
    receiver = Receiver()
    await receiver.settle("down", "returned", "down", "returned")
    receiver.announce(*["down", "returned"] * 50)
    receiver.announce("quarantined", backend="b")
    await until(lambda: "quarantined" in receiver.events)
    assert receiver.events == ["down", "returned", "down", "returned", "quarantined"]
    await receiver.tasks.close()


async def test_after_flapping_the_receiver_hears_only_the_last_state(monkeypatch):
    monkeypatch.setattr(webhook.Allowance, "delay", lambda self, now: 0.001)
    receiver = Receiver()
    receiver.announce(*["down", "returned"] * 50)
    await receiver.settle("down")
    assert receiver.events == ["down"]


async def test_a_backend_that_comes_back_asleep_has_returned():
    receiver = Receiver()
    await receiver.settle("healthy", "asleep", "awake", "draining", "down", "asleep", "awake", "down")
    assert receiver.events == ["down", "returned", "down"]


async def test_gateways_that_share_state_send_a_change_once():
    state = State()
    first, second = Receiver(state=state), Receiver(state=state)
    await first.settle("down")
    await second.settle("down")
    assert (first.events, second.events) == (["down"], [])


async def test_a_dead_receiver_is_tried_three_times_and_its_url_is_not_logged(monkeypatch, caplog):
    monkeypatch.setattr(webhook, "wait_exponential", wait_none)
    receiver = Receiver(500, 503, httpx.ConnectError(URL), 500, 200)
    await receiver.settle("down", "returned")
    assert receiver.events == ["down"] * 3 + ["returned"] * 2
    (warning,) = caplog.messages
    assert warning.endswith(": ConnectError")
