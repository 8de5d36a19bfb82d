"""The top line, as the status, `status --check`, the metrics and the webhook give it."""

import asyncio
import json
import re
import time

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from gateway.cli import main
from gateway.simulator import Drop, Finish, Flood, HttpError, Loop, Pause, SimulatedEngine, Stall
from gateway.state.local import MAX_ENTRIES
from gateway.telemetry import Change
from tests.harness import clients_requests, request_body, until


@pytest.fixture(autouse=True)
def _quick_watch(monkeypatch):
    monkeypatch.setattr("gateway.server.watch.WATCH_SECONDS", 0.02)


@pytest.fixture
async def hook(stack):
    """The config's section, and the messages that have arrived."""
    messages = []

    async def receive(request):
        messages.append(await request.json())
        return web.Response()

    server = await stack.enter_async_context(RawTestServer(receive))
    return {"url": str(server.make_url("/hook"))}, messages


def from_clients(body):
    return "user" in body


async def check(rig, capsys):
    code = await asyncio.to_thread(main, ["status", "--check", "--url", rig.url])
    return code, capsys.readouterr().out


@pytest.mark.parametrize(
    ("fault", "sections", "result", "why"),
    [
        (Drop(at=5), {}, "failed", "Backend a dropped the connection"),
        (Loop(), {}, "failed", "Backend a degenerated (loop"),
        (Finish(0, "stop"), {}, "doubtful", "Backend a "),
        (HttpError(429), {}, "refused", "Backend a "),
        (Loop(), {"guard": {"mode": "observe"}}, "let_through", "Backend a degenerated (loop"),
    ],
    ids=["lost", "loop", "empty", "429", "observed"],
)
async def test_three_bad_endings_of_any_kind_are_told_everywhere_and_sound_answers_clear_them(
    start, hook, capsys, fault, sections, result, why
):
    section, messages = hook
    rig = await start("vllm", webhook=section, **sections)
    await rig.ask()
    assert await check(rig, capsys) == (0, "All is well.\n")
    rig.a.fail(fault, times=None, when=from_clients)
    await asyncio.gather(*(rig.ask(user="someone", limit=400) for _ in range(3)))

    status = await rig.get("/admin/status")
    (problem,) = status["problems"]
    assert problem.startswith(f"sim fails 100% of its requests (3 of the last 3): {why}")
    assert (status["ok"], status["models"][0]["results"][result]) == (False, 3)
    assert await check(rig, capsys) == (1, f"Needs attention: {problem}.\n")
    (message,) = await until(lambda: messages)
    assert (message["event"], message["model"], message["backend"]) == ("failing", "sim", None)
    assert message["reason"] == message["text"] == problem
    assert await rig.metric("model_failing", model="sim") == 1

    rig.a.heal()
    for _ in range(5):
        await rig.ask()
    assert await check(rig, capsys) == (0, "All is well.\n")
    await after_watches(rig, 2)
    assert "cleared" in [incident["kind"] for incident in await rig.incidents(model="sim")]
    assert await rig.metric("model_failing", model="sim") == 0
    assert len(messages) == 1


async def test_a_full_queue_counts_against_the_model(start):
    rig = await start("vllm", backends={"a": {"max_concurrency": 1}}, queue={"size": 0})
    rig.a.fail(pause := Pause(at=3))
    running = asyncio.create_task(rig.ask())
    await until(lambda: rig.a.running)
    assert [(await rig.ask()).status for _ in range(3)] == [429] * 3
    (problem,) = (await rig.get("/admin/status"))["problems"]
    assert "(3 of the last 3): Every replica of sim is full" in problem
    pause.until.set()
    await running


@pytest.mark.parametrize(("stall", "abandoned"), [(0.2, 3), (60, 0)])
async def test_clients_that_leave_count_only_if_they_waited_long_for_nothing(start, stall, abandoned):
    rig = await start("vllm", timeouts={"stall": stall})
    rig.a.fail(Stall(), times=None, when=from_clients)
    clients = asyncio.gather(*(rig.ask(user="someone", stream=True) for _ in range(3)))
    await until(lambda: len(clients_requests(rig.a)) == 3)
    await asyncio.sleep(0.2)
    clients.cancel()
    await rig.at_rest()
    (model,) = (await rig.get("/admin/status"))["models"]
    assert model["results"]["abandoned"] == abandoned
    why = model["failing"] and model["failing"]["why"]
    assert why == ("Backend a sent nothing before the client left" if abandoned else None)


SILENT = {"timeouts": {"stall": 0.3}, "health": {"interval": 0.02}}


async def until_stuck(rig, clients):
    """A late arrival takes up cache, which passes for work, so only a silence that follows the last one will last."""
    queue, backends = rig.service.balancer.dispatcher.queue, [rig.backend(name) for name in rig.engines]

    def struck():
        return sum(record.fault is not None for engine in rig.engines.values() for record in engine.requests)

    await until(lambda: struck() + len(list(queue)) == clients)
    arrived = time.time()
    await until(lambda: all(backend.last_probed > arrived and backend.silence.stuck for backend in backends))


@pytest.mark.parametrize("flavor", ["vllm", "sglang"])
async def test_an_engine_that_answers_its_probes_and_generates_nothing_is_named(start, hook, capsys, flavor):
    section, messages = hook
    rig = await start(flavor, webhook=section, **SILENT)
    await rig.ask()
    rig.a.fail(pause := Pause(), times=12, when=from_clients)
    clients = asyncio.gather(*(rig.ask(user="someone", stream=True) for _ in range(12)))
    await until_stuck(rig, 12)
    await after_watches(rig, 2)
    message, *_ = await until(lambda: messages)
    assert (message["event"], message["backend"]) == ("suspect", "a")
    code, said = await check(rig, capsys)
    assert code == 1
    assert re.search(r"a is silent: it has had requests and no output for \d+s", said)
    assert await rig.metric("backend_silent", backend="a") == 1

    pause.until.set()
    assert {got.error for got in await clients} == {None}
    await until(lambda: rig.backend("a").silence.since is None)
    assert await check(rig, capsys) == (0, "All is well.\n")
    assert not rig.quarantined("a")


async def test_two_silent_engines_are_both_named_and_so_are_the_clients_that_gave_up(start):
    rig = await start(**SILENT)
    for engine in rig.engines.values():
        engine.fail(Stall(), times=None)
    clients = asyncio.gather(*(rig.ask(stream=True) for _ in range(44)))
    await until_stuck(rig, 44)
    problems = (await rig.get("/admin/status"))["problems"]
    assert [problem[0] for problem in problems if " is silent" in problem] == ["a", "b"]
    await after_watches(rig, 2)
    left = time.time()
    clients.cancel()
    await until(lambda: rig.quarantined("a") and rig.quarantined("b") and not rig.service.replies)
    status = await rig.get("/admin/status")
    assert status["models"][0]["results"]["abandoned"] >= 3
    assert "Backends a and b sent nothing before the client left" in status["models"][0]["failing"]["why"]
    await after_watches(rig, 2)
    kinds = {incident["kind"] for incident in await rig.incidents() if incident["time"] > left}
    assert "failing" in kinds
    assert "cleared" not in kinds


async def after_watches(rig, number):
    for _ in range(number):
        last = rig.service.verdict
        await until(lambda last=last: rig.service.verdict is not last)


async def after_probes(rig, number):
    """They are at least `health.interval` apart, so they measure the time that the gateway has had to see silence."""
    for _ in range(number):
        last = rig.backend("a").last_probed
        await until(lambda last=last: rig.backend("a").last_probed > last)
        assert (await rig.get("/admin/status"))["backends"][0]["silent_since"] is None


@pytest.mark.parametrize("flavor", ["vllm", "sglang"])
async def test_an_engine_that_is_reading_a_long_prompt_is_not_silent(start, flavor):
    rig = await start(SimulatedEngine(flavor, prefill_tokens_per_second=0.01), **SILENT)
    client = asyncio.create_task(rig.ask(stream=True))
    await until(lambda: rig.a.running)
    await after_probes(rig, 25)
    client.cancel()


async def test_an_unstreamed_attempt_is_no_sign_of_silence_until_it_is_overdue(start):
    rig = await start("vllm", **SILENT)
    rig.a.fail(Stall(), times=2, when=from_clients)
    clients = [asyncio.create_task(rig.ask(user="someone", tools=1))]
    (record,) = await until(lambda: clients_requests(rig.a))
    assert not record.body.get("stream")
    await after_probes(rig, 25)
    clients.append(asyncio.create_task(rig.ask(user="someone", tools=1, limit=2)))
    await until(lambda: rig.backend("a").silence.since)
    asyncio.gather(*clients).cancel()


async def test_a_clients_own_mistakes_are_not_the_models(rig):
    for engine in rig.engines.values():
        engine.fail(HttpError(400), times=None, when=from_clients)
    assert [(await rig.ask(user="someone")).status for _ in range(5)] == [400] * 5
    assert (await rig.get("/admin/status"))["headline"] == "All is well"


async def test_a_new_gateway_earns_its_good_news_with_one_canary(start):
    rig = await start("vllm")
    assert not rig.a.requests
    for _ in range(2):
        status = await rig.get("/admin/status")
        assert (status["ok"], status["models"][0]["evidence"]) == (True, "canary")
    assert await rig.metric("canaries_total") == 1


async def test_an_engine_that_floods_from_the_start_is_never_called_well(start):
    engine = SimulatedEngine("vllm")
    engine.fail(Flood(), times=None)
    rig = await start(engine)
    assert not (await rig.get("/admin/status"))["ok"]
    await until(lambda: rig.quarantined("a"))


async def test_with_no_canaries_only_an_answer_is_evidence_and_not_past_an_outage(start, capsys):
    rig = await start("vllm", health={"canary_interval": 0, "interval": 0.02})
    assert (await rig.send("POST", "/tokenize", json=request_body("completions"))).status == 200
    assert await check(rig, capsys) == (1, "Not known to be well: no recent answer or sound canary from sim.\n")
    await rig.ask()
    (model,) = (await rig.get("/admin/status"))["models"]
    assert model["evidence"] == "answers"
    await rig.a.stop()
    await until(lambda: rig.backend("a").state == "down")
    await rig.a.start()
    await until(lambda: rig.backend("a").state == "healthy")
    assert (await rig.get("/admin/status"))["models"][0]["evidence"] != "answers"


async def test_an_adapter_that_nobody_has_used_needs_no_evidence(start):
    rig = await start(SimulatedEngine("vllm", adapters=["tuned"]))
    status = await rig.get("/admin/status")
    assert {model["name"]: model["evidence"] for model in status["models"]} == {"sim": "canary", "tuned": "idle"}
    assert status["ok"]


async def test_a_suspect_replica_is_told_of_and_outlasts_the_list_of_incidents(start, hook):
    section, messages = hook
    rig = await start("vllm", webhook=section, guard={"mode": "observe"})
    for _ in range(3):
        rig.a.fail(Flood(), when=from_clients)
        for user in ({"user": "someone"}, *[{}] * 5):
            await rig.ask(limit=400, **user)
    (message,) = await until(lambda: messages)
    assert (message["event"], message["backend"], message["served_as"]) == ("suspect", "a", "sim")
    for _ in range(MAX_ENTRIES + 50):
        rig.service.telemetry.changed(Change.RESUMED, rig.backend("a").place, "other news")
    status = await rig.get("/admin/status")
    assert status["problems"] == ["sim on a keeps writing garbage"]
    assert "!" in json.dumps(status["backends"][0]["replicas"][0]["last_trip"]["excerpt"])


async def test_a_sleeping_engine_is_good_news_only_until_it_fails_to_wake(start):
    engine = SimulatedEngine(asleep=True, dev_mode=True, admin_key="sesame")
    rig = await start(engine, backends={"a": {"wake": True}}, health={"interval": 0.02, "cooldown": 600})
    assert (await rig.get("/admin/status"))["headline"] == "All is well"
    asking = asyncio.create_task(rig.ask())
    await until(lambda: any(record.path == "/wake_up" for record in engine.requests))
    assert not (await rig.get("/admin/status"))["ok"]
    await until(lambda: not rig.backend("a").cure)
    problems = (await rig.get("/admin/status"))["problems"]
    assert problems == ["sim has no healthy replica", "a was told to wake, and is still asleep"]

    engine.asleep = False
    assert (await asking).status == 200
    assert (await rig.get("/admin/status"))["headline"] == "All is well"
