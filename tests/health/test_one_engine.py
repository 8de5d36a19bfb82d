"""With one replica: wait for it, mend it, and finish the answer."""

import asyncio
import sys

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from gateway.simulator import (
    Damage,
    Finish,
    Flood,
    HttpError,
    Pause,
    Salad,
    SimulatedEngine,
    Stall,
    count_tokens,
    restart_command,
    right_answer,
)
from tests.harness import APIS, QUESTION, clients_requests, is_canary, until
from tests.health.kit import check, from_a_client

QUICK = {"interval": 0.02, "cooldown": 0.02}
RIGHT = right_answer(QUESTION).text
LONG_QUESTION = right_answer("Some notes in 2500 tokens").text


@pytest.fixture
def lone(start, stack):
    """`await lone(**settings)` gives a gateway before one engine, with a restart command that works."""

    async def make(flavor="vllm", engine=None, backend=None, health=None, **sections):
        engine = engine or SimulatedEngine(flavor)
        command = await stack.enter_async_context(restart_command(engine, loading_seconds=0.1))
        backends = {"a": {"restart": command} | (backend or {})}
        return await start(engine, backends=backends, health=QUICK | (health or {}), **sections)

    return make


@pytest.fixture
async def webhook(stack):
    """Gives its config, and a list that fills with the events."""
    events = []

    async def note(request):
        events.append(await request.json())
        return web.Response()

    app = web.Application()
    app.router.add_post("/", note)
    server = await stack.enter_async_context(TestServer(app))
    return {"url": str(server.make_url("/"))}, events


async def waiting(rig, count=1):
    await until(lambda: rig.service.balancer.dispatcher.queue.depth["sim"] == count)


async def kinds(rig):
    return [incident["kind"] for incident in reversed(await rig.incidents())]


async def cure_of(rig):
    return (await rig.get("/admin/status"))["backends"][0]["cure"]


def is_long(body):
    return sum(count_tokens(turn["content"]) for turn in body.get("messages", ())) > 2000


def conversation(*turns):
    return [{"role": ("user", "assistant")[number % 2], "content": text} for number, text in enumerate(turns)]


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("api", APIS)
async def test_an_answer_that_was_cut_goes_on_when_the_engine_returns(start, api, stream):
    rig = await start("vllm", health=QUICK, timeouts={"heartbeat": 0.02})
    rig.a.fail(Pause(at=45))
    asking = asyncio.create_task(rig.ask(api, stream=stream))
    await until(lambda: rig.a.requests and rig.a.requests[0].fault)
    await rig.a.stop()
    await until(lambda: rig.backend("a").state == "down")
    await waiting(rig)
    await rig.a.start()
    got = await asking
    assert (got.text, got.error) == (RIGHT, None)
    first, *between, last = [record for record in rig.a.requests if "max_tokens" in record.body]
    assert between
    assert [is_canary(record) for record in (first, *between, last)] == [False, *[True] * len(between), False]


@pytest.mark.parametrize("max_attempts", [1, 3])
async def test_refused_connections_cost_no_attempt_and_queued_requests_keep_their_place(start, max_attempts):
    rig = await start("vllm", backends={"a": {"max_concurrency": 1}}, retry={"max_attempts": max_attempts})
    await rig.a.stop()
    asking = asyncio.gather(*(rig.ask() for _ in range(5)))
    await waiting(rig, 5)
    await rig.a.start()
    assert [got.text for got in await asking] == [RIGHT] * 5
    assert await rig.metric("attempts_total", outcome="unreachable")


async def test_requests_wait_for_a_drained_replica_with_keep_alives(start):
    rig = await start("vllm", timeouts={"heartbeat": 0.01})
    await rig.send("POST", "/admin/backends/a/drain")
    body = {"model": "sim", "messages": conversation(QUESTION), "stream": True}
    async with rig.http.post(f"{rig.url}/v1/chat/completions", json=body) as response:
        await response.content.readany()
        assert not rig.a.requests
        await rig.send("POST", "/admin/backends/a/resume")
        assert b'"finish_reason":"stop"' in await response.read()


async def test_the_wait_ends_at_the_queues_timeout_and_then_nobody_waits(start):
    rig = await start("vllm", health=QUICK, queue={"timeout": 0.5})
    await rig.send("POST", "/admin/backends/a/drain")
    waited, at_once = await rig.ask(), await rig.ask()
    assert (waited.status, at_once.status) == (503, 503)
    assert "was back (a is draining) within 0.5 seconds" in waited.error["message"]
    assert "its replicas are draining" in at_once.error["message"]


async def test_a_fallback_comes_before_a_wait(start):
    rig = await start("vllm", SimulatedEngine(models=["small"]), models={"sim": {"fallbacks": ["small"]}})
    await rig.send("POST", "/admin/backends/a/drain")
    assert (await rig.ask()).body["model"] == "small"


async def test_nobody_waits_through_a_shutdown(start):
    rig = await start("vllm", timeouts={"shutdown": 600})
    await rig.send("POST", "/admin/backends/a/drain")
    asking = asyncio.create_task(rig.ask())
    await waiting(rig)
    await rig.gateway.drain()
    assert (await asking).status == 503


@pytest.mark.parametrize("own", [None, "mine", "m" * 128])
@pytest.mark.parametrize("flavor", ["vllm", "sglang"])
async def test_a_conversation_that_floods_gets_a_new_salt_and_keeps_it(start, flavor, own):
    rig = await start(flavor)
    rig.a.fail(Flood(at=5), times=None, when=lambda body: body.get("user") and body.get("cache_salt") == own)
    fields = {"user": "ann"} | ({"cache_salt": own} if own else {})
    first = await rig.ask(**fields)
    second = await rig.ask(messages=conversation(QUESTION, first.text, "And then?"), **fields)
    await rig.ask(question="Another conversation")
    assert (first.text, second.text) == (RIGHT, right_answer("And then?").text)
    flooded, salt, kept, other = [record.body.get("cache_salt") for record in clients_requests(rig.a)]
    assert (flooded, kept, other) == (own, salt, None)
    assert 0 < len(salt) <= 128
    assert own != "mine" or salt.startswith("mine")


@pytest.mark.parametrize("settings", [{"dev_mode": True}, {"flavor": "sglang", "admin_key": "sesame"}], ids=str)
async def test_the_cache_is_flushed_once_salts_have_helped_several_conversations(lone, settings):
    rig = await lone(engine=SimulatedEngine(**settings), backend={"admin_key": "sesame"})
    rig.a.fail(Flood(), times=None, when=lambda body: body.get("user") and "cache_salt" not in body, until="flushed")
    for number in range(3):
        assert rig.a.flushes == 0
        assert (await rig.ask(question=f"{number}?", user="ann")).headers["x-gateway-attempts"] == "2"
    await until(lambda: rig.a.flushes)
    assert (await rig.ask(user="ann")).headers["x-gateway-attempts"] == "1"
    assert (rig.a.flushes, rig.a.restarts) == (1, 0)


async def test_a_flush_that_helps_spares_the_restart(lone):
    rig = await lone(engine=SimulatedEngine(dev_mode=True), health={"cooldown": 600})
    rig.a.fail(Flood(), times=None, until="flushed")
    assert (await rig.ask()).text == RIGHT
    assert (rig.a.flushes, rig.a.restarts) == (1, 0)


@pytest.mark.parametrize("fault", [Flood(at=30), Salad(), HttpError(500), Stall(at=3)], ids=repr)
@pytest.mark.parametrize("flavor", ["vllm", "sglang"])
async def test_an_engine_that_has_gone_bad_is_restarted_once_and_the_answer_arrives(lone, flavor, fault):
    rig = await lone(flavor, health={"cooldown": 600}, timeouts={"stall": 0.5} if isinstance(fault, Stall) else {})
    rig.a.fail(fault, times=None, until="restarted")
    answers = await asyncio.gather(rig.ask(stream=True), rig.ask("messages"))
    assert [(got.text, got.error) for got in answers] == [(RIGHT, None)] * 2
    assert rig.a.restarts == 1
    [restarted] = [incident for incident in await rig.incidents() if incident["kind"] == "restarted"]
    assert (restarted["exit_status"], restarted["output"]) == (0, "The engine is starting.\n")


@pytest.mark.parametrize("when", [None, is_long], ids=["on everything", "on long prompts"])
async def test_a_restart_command_may_return_before_its_engine_has_stopped(start, when):
    rig = await start("vllm", backends={"a": {"restart": ["true"]}}, health=QUICK | {"cooldown": 600})
    rig.a.fail(Flood(), times=None, when=when, until="restarted")
    asking = asyncio.create_task(rig.ask(question=LONG_QUESTION, stream=True))
    await until(lambda: len(rig.backend("a").replicas["sim"].standing.recent) == 2)
    later = asyncio.create_task(rig.ask(question=LONG_QUESTION))
    await waiting(rig, 2)
    await rig.a.stop()
    await until(lambda: rig.backend("a").state == "down")
    await rig.a.restart()
    assert [got.text for got in [await asking, await later]] == [right_answer(LONG_QUESTION).text] * 2
    assert (await kinds(rig)).count("restarted") == 1


async def test_a_flood_that_needs_a_long_prompt_is_convicted_by_the_deep_canary(start):
    rig = await start("vllm")
    rig.a.fail(Flood(), times=None, when=is_long)
    assert (await rig.ask(question=LONG_QUESTION)).status == 502
    await until(lambda: rig.quarantined("a"))
    deep = [record.body for record in rig.a.requests if is_canary(record) and is_long(record.body)]
    assert len({body["messages"][0]["content"][40:400] for body in deep}) == len(deep) == 2
    assert not any(LONG_QUESTION[:50] in str(body) or {"ignore_eos", "min_tokens"} & body.keys() for body in deep)
    found = await check(rig)
    assert (found["result"], found["replicas"][0]["quarantined"]) == ("failed", True)
    assert "tokens of prompt" in found["replicas"][0]["reason"]


async def test_the_request_waits_for_the_deep_canary_which_is_repeated_after_the_cure(lone):
    rig = await lone(engine=SimulatedEngine(max_model_len=2700), health={"cooldown": 600})
    rig.a.fail(Flood(), times=None, when=is_long, until="restarted")
    assert (await rig.ask(question=LONG_QUESTION, limit=100)).text == right_answer(LONG_QUESTION).text
    deep = [bool(record.fault) for record in rig.a.requests if is_canary(record) and is_long(record.body)]
    assert (deep, rig.a.restarts) == ([True, True, False], 1)


async def test_one_clients_floods_never_restart_a_sound_engine(lone):
    rig = await lone()
    rig.a.fail(Flood(), times=None, when=lambda body: body.get("user") == "mallory")
    for number in range(5):
        got = await rig.ask(question=f"{number}. {LONG_QUESTION}", user="mallory")
        assert (got.status, got.error["code"]) == (502, "degenerate_output")
    assert (await rig.ask()).text == RIGHT
    await rig.at_rest()
    assert sum(is_canary(record) and is_long(record.body) for record in rig.a.requests) == 1
    assert (rig.a.restarts, rig.quarantined("a")) == (0, False)


async def test_canaries_that_wait_behind_a_long_prompt_convict_nobody(lone):
    rig = await lone(health={"canary_interval": 0.02}, timeouts={"stall": 0.1})
    reading = Pause(at=0)
    rig.a.fail(reading, when=lambda body: body.get("user"))
    asking = asyncio.create_task(rig.ask(user="ann"))
    await until(lambda: clients_requests(rig.a))
    rig.a.fail(Pause(at=2, until=reading.until), times=None)
    await until(lambda: sum(is_canary(record) and record.disconnected for record in rig.a.requests) >= 4)
    reading.until.set()
    assert (await asking).text == RIGHT
    assert (rig.a.restarts, await rig.metric("quarantines_total")) == (0, 0)


async def test_a_silent_engine_gets_no_more_clients_and_is_restarted_once_its_own_have_left(lone):
    rig = await lone(health={"cooldown": 600}, timeouts={"stall": 0.5})
    rig.a.fail(Stall(), times=None, until="restarted")
    first = asyncio.create_task(rig.ask(stream=True))
    await until(lambda: rig.a.running)
    assert (await check(rig))["result"] == "inconclusive"
    await until(lambda: rig.backend("a").silence.stuck and rig.a.running == 2)
    later = asyncio.create_task(rig.ask())
    await waiting(rig)
    assert (len(clients_requests(rig.a)), rig.quarantined("a")) == (1, False)
    first.cancel()
    assert ((await later).text, rig.a.restarts) == (RIGHT, 1)


async def test_an_answer_that_met_a_hang_waits_for_the_restart_and_is_not_sent_to_hang_again(lone):
    rig = await lone(health={"interval": 0.1, "cooldown": 600}, timeouts={"stall": 0.5})
    rig.a.fail(pause := Pause(at=40))
    asking = asyncio.create_task(rig.ask(stream=True))
    await until(lambda: rig.a.requests and rig.a.requests[0].fault is pause)
    rig.a.fail(Stall(), times=None, until="restarted")
    assert ((await asking).text, rig.a.restarts) == (RIGHT, 1)
    assert [record.fault for record in clients_requests(rig.a)] == [pause, None]


async def test_a_request_whose_last_attempt_met_a_hang_waits_for_the_restart(lone):
    rig = await lone(health={"interval": 0.1, "cooldown": 600}, timeouts={"stall": 0.5, "first_token": 0.5})
    rig.a.fail(busy := HttpError(429), times=2, when=from_a_client)

    def hang_at_the_third(record):
        if len(clients_requests(rig.a)) == 3 and not (is_canary(record) or rig.a.restarts):
            rig.a.fail(hang, times=None, until="restarted")

    hang, rig.a.on_request = Stall(), hang_at_the_third
    assert ((await rig.ask(stream=True)).text, rig.a.restarts) == (RIGHT, 1)
    assert [record.fault for record in clients_requests(rig.a)] == [busy, busy, hang, None]


async def test_canaries_that_began_before_a_stall_do_not_clear_its_suspicion(lone):
    rig = await lone(timeouts={"stall": 1})
    backend, held = rig.backend("a"), Pause(at=0)
    runner, replica = rig.service.supervisor.monitors[backend].canaries, backend.replicas["sim"]
    rig.a.fail(held, times=2)
    waiting = asyncio.create_task(rig.ask())  # Beside a client that has no output yet, a canary may wait for long.
    await until(lambda: clients_requests(rig.a))
    replica.suspected = True
    examining = asyncio.create_task(runner.examine(replica, on_demand=True))
    await until(lambda: any(is_canary(record) and record.fault is held for record in rig.a.requests))
    rig.a.fail(Stall(3), when=from_a_client)
    stalled = asyncio.create_task(rig.ask())
    await until(lambda: rig.metric("attempts_total", outcome="stall"))
    held.until.set()
    assert ((await examining).result, replica.suspected) == ("passed", True)
    assert [got.text for got in await asyncio.gather(waiting, stalled)] == [RIGHT] * 2


async def test_one_request_that_hangs_holds_up_others_only_until_a_routine_canary(lone):
    rig = await lone(timeouts={"stall": 0.2}, health={"canary_interval": 1})
    rig.a.fail(Stall(), when=lambda body: body.get("user"))
    hung = asyncio.create_task(rig.ask(stream=True, user="ann"))
    await until(lambda: rig.backend("a").silence.stuck)
    assert ((await rig.ask()).text, hung.done(), rig.a.restarts) == (RIGHT, False, 0)
    hung.cancel()


async def test_restarts_that_do_not_help_stop_at_the_limit_and_a_person_is_told(lone, webhook):
    config, events = webhook
    rig = await lone(health={"max_restarts": 2}, webhook=config)
    rig.a.fail(Flood(), times=None)
    assert (await rig.ask()).error["code"] == "degenerate_output"
    await until(lambda: any(event["event"] == "gave_up" for event in events))
    cures = [event["event"] for event in events if event["event"] in ("restarted", "gave_up")]
    assert cures == ["restarted", "restarted", "gave_up"]
    failed = await rig.metric("canaries_total", result="failed")

    async def failed_twice_more():
        return await rig.metric("canaries_total", result="failed") >= failed + 2

    await until(failed_twice_more)
    cure = await cure_of(rig)
    assert (rig.a.restarts, cure["restarts"], (await kinds(rig)).count("gave_up")) == (2, 2, 1)
    assert "still fail after 2 restarts" in cure["gave_up"]

    rig.a.heal()
    await until(lambda: not rig.quarantined("a"))
    assert (await cure_of(rig))["gave_up"] is None


async def test_a_prompt_that_breaks_the_engine_gets_its_attempts_back_only_once(lone):
    rig = await lone(health={"cooldown": 0.3})
    rig.a.on_request = lambda record: record.body.get("user") and rig.a.fail(Flood(), times=None, until="restarted")
    assert (await rig.ask(user="mallory")).status == 502
    assert (await rig.ask()).text == RIGHT
    assert rig.a.restarts == 2


@pytest.mark.parametrize("kind", ["raw_spaces", "commas", "shuffled"])
async def test_a_replica_that_fails_the_copy_test_is_never_served(start, kind):
    rig = await start("vllm", health=QUICK | {"canary_interval": 0.02})
    await until(lambda: rig.metric("canaries_total", result="passed"))
    rig.a.fail(Damage(kind=kind), times=None)
    await until(lambda: rig.backend("a").replicas["sim"].standing.never_serves)
    assert ((await rig.ask()).status, clients_requests(rig.a)) == (503, [])


@pytest.mark.parametrize("discarded", [False, True])
async def test_a_sleeping_engine_is_woken_checked_and_used(start, discarded):
    engine = SimulatedEngine(asleep=True, dev_mode=True, weights_discarded=discarded)
    rig = await start(engine, backends={"a": {"wake": True}})
    assert [got.text for got in await asyncio.gather(rig.ask(), rig.ask())] == [RIGHT] * 2
    orders = ["/wake_up", "/collective_rpc", "/wake_up"] if discarded else ["/wake_up"]
    asked = [record for record in engine.requests if "tokenize" not in record.path]
    assert [record.path for record in asked[: len(orders)]] == orders
    assert is_canary(asked[len(orders)])


async def test_sglang_with_its_memory_released_is_woken_with_its_weights(start):
    engine = SimulatedEngine("sglang", version="1.0.1", admin_key="sesame", asleep=True)
    backends = {"a": {"wake": True, "admin_key": "sesame"}}
    rig = await start(engine, backends=backends, health=QUICK, timeouts={"stall": 0.5})
    asking = asyncio.create_task(rig.ask(stream=True))
    await until(lambda: clients_requests(engine))
    engine.weights_discarded = True
    assert ((await asking).text, engine.asleep, engine.weights_discarded) == (RIGHT, False, False)


async def test_an_engine_stays_asleep_unless_it_may_be_woken_and_is_needed(start):
    sleepers = [SimulatedEngine(models=[name], asleep=True, dev_mode=True) for name in ("sim", "other")]
    rig = await start(*sleepers, "vllm", backends={"a": {"wake": True}}, health=QUICK)
    assert [(await rig.ask(model=model)).status for model in ("sim", "other")] == [200, 503]
    assert [engine.asleep for engine in sleepers] == [True, True]


async def test_an_idle_engine_is_put_to_sleep_despite_its_canaries(start):
    backends, health = {"a": {"sleep_after": 0.2}}, QUICK | {"canary_interval": 0.02}
    rig = await start(SimulatedEngine(dev_mode=True), backends=backends, health=health)
    for _ in range(2):
        await until(lambda: rig.backend("a").state == "asleep")
        assert (rig.a.asleep, rig.a.weights_discarded) == (True, False)
        assert (await rig.ask()).text == RIGHT


async def test_an_engine_that_will_not_sleep_is_reported_and_keeps_serving(start):
    rig = await start("vllm", backends={"a": {"sleep_after": 0.01}}, health=QUICK)

    async def reported():
        return "cure_failed" in await kinds(rig)

    await until(reported)
    assert (await rig.ask()).text == RIGHT
    assert sum(record.path == "/sleep" for record in rig.a.requests) == 1


async def test_an_operators_restart_lets_running_requests_end_and_holds_new_ones(lone):
    rig = await lone()
    rig.a.fail(pause := Pause(at=5))
    running = asyncio.create_task(rig.ask())
    await until(lambda: clients_requests(rig.a))
    assert [(await rig.send("POST", "/admin/backends/a/restart")).status for _ in range(2)] == [202, 202]
    later = asyncio.create_task(rig.ask())
    await waiting(rig)
    assert (rig.a.restarts, (await cure_of(rig))["doing"]) == (0, "being restarted")
    pause.until.set()
    assert [(got.text, got.headers["x-gateway-attempts"]) for got in [await running, await later]] == [(RIGHT, "1")] * 2
    assert (rig.a.restarts, (await cure_of(rig))["restarts"]) == (1, 0)


async def test_only_the_config_can_name_a_restart_command(start):
    rig = await start("vllm")
    got = await rig.send("POST", "/admin/backends/a/restart", json={"restart": ["true"]})
    assert (got.status, (await cure_of(rig))["restartable"]) == (400, False)
    assert "no `restart` command" in got.error["message"]


async def test_a_drained_engine_is_not_restarted_until_it_is_resumed(lone):
    rig = await lone()
    await rig.send("POST", "/admin/backends/a/drain")
    rig.a.fail(Flood(), times=None, until="restarted")
    assert (await check(rig))["result"] == "failed"
    rig.a.probes.clear()
    await until(lambda: len(rig.a.probes) > 20)
    assert (rig.a.restarts, (await cure_of(rig))["doing"]) == (0, None)
    await rig.send("POST", "/admin/backends/a/resume")
    assert ((await rig.ask()).text, rig.a.restarts) == (RIGHT, 1)


SAYS_WHO = "import os; print('x' * 9999, *(os.environ[f'LLM_GATEWAY_BACKEND{n}'] for n in ('', '_URL'))); exit(3)"


@pytest.mark.parametrize(
    ("command", "status", "said", "output"),
    [
        ([sys.executable, "-c", SAYS_WHO], 3, "exited with status 3", "xxx a {url}\n"),
        (["echo", "$HOME; true"], 0, "exited with status 0", "$HOME; true\n"),
        (["no-such-program"], None, "could not be started: No such file", ""),
        (["sh", "-c", "echo begun; sleep 600"], None, "was killed after 2 seconds", "begun\n"),
    ],
    ids=["fails", "has no shell", "is missing", "hangs"],
)
async def test_the_incident_says_how_the_command_ended(start, monkeypatch, command, status, said, output):
    monkeypatch.setattr("gateway.health.mender.COMMAND_SECONDS", 2 if "killed" in said else 60)
    rig = await start("vllm", backends={"a": {"restart": command}})
    await rig.send("POST", "/admin/backends/a/restart")

    async def restarted():
        return [incident for incident in await rig.incidents() if incident["kind"] == "restarted"]

    [incident] = await until(restarted)
    assert (incident["exit_status"], said in incident["message"]) == (status, True)
    assert incident["output"].endswith(output.format(url=rig.a.url))
    assert len(incident["output"]) <= 2000
    assert (await rig.ask()).text == RIGHT


async def test_an_empty_answer_gets_its_second_attempt_when_the_engine_is_back(start):
    rig = await start("vllm", health=QUICK)
    rig.a.fail(Finish(0, "stop"), when=lambda body: QUESTION in str(body))
    rig.a.tokens_per_second = 1
    asking = asyncio.create_task(rig.ask())
    await until(lambda: clients_requests(rig.a))
    await rig.send("POST", "/admin/backends/a/drain")
    rig.a.tokens_per_second = None
    await waiting(rig)
    await rig.send("POST", "/admin/backends/a/resume")
    assert (await asking).text == RIGHT
    assert clients_requests(rig.a)[0].fault


async def test_a_hung_engines_answer_to_an_abort_is_not_taken_for_output(start):
    rig = await start("sglang", models={"sim": {"upstream_streaming": "never"}})
    rig.a.fail(Stall(), times=None)
    before = rig.backend("a").server.last_output
    asking = [asyncio.create_task(rig.ask()) for _ in range(8)]
    await until(lambda: rig.a.running == len(asking))
    for each in asking:
        each.cancel()
    await until(lambda: all(record.aborted for record in clients_requests(rig.a)))
    await rig.at_rest()
    assert rig.backend("a").server.last_output == before


async def test_a_canary_that_only_waited_at_the_start_of_a_hang_does_not_clear_the_engine(lone):
    rig = await lone("vllm", retry={"max_attempts": 1}, timeouts={"stall": 0.5})
    last_words = Pause(at=3)
    rig.a.fail(last_words)
    rig.a.fail(Stall(at=3))
    rig.a.fail(Stall(), times=None, until="restarted")
    # With tools its silence is no stall, so it can give output once a canary has begun.
    running = asyncio.create_task(rig.ask(stream=True, tools=1))
    await until(lambda: rig.a.running)
    stalled = asyncio.create_task(rig.ask())
    await until(lambda: any(map(is_canary, rig.a.requests)))
    last_words.until.set()
    assert (await running).error is None
    assert (await stalled).text == RIGHT
    assert rig.a.restarts == 1
