"""Secrets stay put, and nothing that a backend sends can hurt the gateway."""

import gzip
import json
import logging
from base64 import b64encode
from random import Random

import pytest

from gateway.simulator import (
    BrokenFrame,
    EndlessLine,
    ErrorEvent,
    HttpError,
    SimulatedEngine,
    right_answer,
)
from tests.harness import APIS, PATHS, QUESTION, clients_requests
from tests.server.kit import BODIES, captured, events_in, mutated, refusal, served, strike, struck

RIGHT = right_answer(QUESTION).text
PAGE = b"<html><body><h1>From the proxy</h1></body></html>"
DEEP = b"[" * 1000 + b"]" * 1000
ONE_ATTEMPT = {"max_attempts": 1}


async def test_a_clients_key_and_cookies_never_go_upstream(start):
    engines = SimulatedEngine(api_key="engine-key"), SimulatedEngine("sglang")
    rig = await start(*engines, backends={"a": {"api_key": "engine-key"}}, auth={"keys": {"app": "client-secret"}})
    names = ("x-api-key", "api-key", "cookie", "proxy-authorization")
    headers = {"authorization": "Bearer client-secret"} | dict.fromkeys(names, "client-secret")
    strike(rig.a, HttpError(500))
    for path, body in BODIES.items():
        assert (await rig.send("POST", f"{path}?key=client-secret", json=body, headers=headers)).status == 200
    for engine, wanted in [(rig.a, "Bearer engine-key"), (rig.b, None)]:
        assert {record.headers.get("authorization") for record in clients_requests(engine)} == {wanted}
        assert "client-secret" not in repr(engine.requests)


async def test_a_backends_headers_reach_neither_the_client_nor_the_next_request(start):
    rig = await start("vllm")
    await rig.reload(backends={"a": {"url": rig.a.url.replace("127.0.0.1", "localhost")}})  # jars ignore addresses
    headers = {"set-cookie": "session=1", "x-internal": "1"}
    rig.a.fail(HttpError(200, body=b'{"count": 0}', headers=headers))
    got = await rig.send("POST", "/tokenize", json=BODIES["/tokenize"])
    assert (got.body, got.headers.keys() & headers.keys()) == ({"count": 0}, set())
    await rig.ask()
    assert "cookie" not in clients_requests(rig.a)[-1].headers


@pytest.mark.parametrize("kind", ["api_key", "password"])
async def test_a_backends_secret_reaches_no_client_log_metric_or_status(start, stack, caplog, kind):
    caplog.set_level(logging.DEBUG)
    engine = await stack.enter_async_context(SimulatedEngine())
    secret, basic = "hunter2-secret", b64encode(b"user:hunter2-secret").decode()
    entry = {"api_key": secret} if kind == "api_key" else {"url": engine.url.replace("//", f"//user:{secret}@")}
    rig = await start(engine, backends={"a": entry}, retry=ONE_ATTEMPT)
    sent = f"Bearer {secret}" if kind == "api_key" else f"Basic {basic}"
    quoting = f"Bad header: {sent} ({secret})"
    faults = [
        *(HttpError(status, quoting) for status in (400, 401, 429, 500)),
        HttpError(400, body=json.dumps({"error": {"message": "No.", "param": sent}}).encode()),
        HttpError(400, f"{'x' * 3982} {sent}"),  # cut short inside the secret
        HttpError(302, headers={"location": f"{engine.url}/?{secret}"}),
        ErrorEvent(at=3, message=quoting),
    ]
    shown = []
    for fault in faults:
        strike(engine, fault)
        shown.append(await rig.ask(stream=True))
    assert struck(engine) == faults
    assert clients_requests(engine)[-1].headers["authorization"] == sent
    await rig.reload(backends={"a": entry}, retry=ONE_ATTEMPT, queue={"timeout": 0.05})
    await engine.stop()
    shown += [await rig.ask() for _ in range(4)]
    assert all(got.error for got in shown)
    for method, path in [("GET", "/admin/status"), ("GET", "/admin/incidents"), ("POST", "/admin/backends/a/check")]:
        shown.append(await rig.send(method, path))
    for text in [*(f"{got.headers} {got.raw}" for got in shown), await rig.metrics_page()]:
        assert "hunt" not in text, text[-200:]
        assert basic[:8] not in text, text[-200:]
    logged = repr([(record.getMessage(), getattr(record, "fields", None)) for record in caplog.records])
    assert "unreachable" in logged
    assert secret not in logged
    assert basic not in logged


async def test_redirects_are_not_followed(start, stack):
    rig = await start("vllm", retry=ONE_ATTEMPT)
    elsewhere = await stack.enter_async_context(SimulatedEngine())
    for status in (301, 302, 307, 308):
        strike(rig.a, HttpError(status, headers={"location": elsewhere.url + PATHS["chat"]}))
        got = await rig.ask()
        assert (refusal(got), "location" in got.headers) == ((502, "backend_failed"), False)
        assert "redirects are not followed" in got.error["message"]
    assert not elsewhere.requests
    assert not elsewhere.probes


@pytest.mark.parametrize("api", APIS)
async def test_nonsense_fails_only_its_own_attempt(start, api):
    rig = await start("vllm")
    faults = [
        *(HttpError(status, body=PAGE, content_type="text/html") for status in (200, 400, 403, 502)),
        HttpError(200, body=PAGE, content_type="text/event-stream"),
        HttpError(200, body=gzip.compress(b" " * 2**20), headers={"content-encoding": "gzip"}),
        HttpError(204, body=b""),
        *(served(body) for body in (b"", b"{", b"{}", b"[]", b"null", b'"text"', b"\xff\xfe", DEEP)),
        *(served(b"data: %b\n\n" % data) for data in (b"{", b"{}", b"[]", b"7", b"\xff", b"[DONE]", DEEP)),
        served(b'{"error": {"message": %b}}' % DEEP, 500),
        served(b'{"error": %b}' % DEEP),
        BrokenFrame(),
    ]
    for stream in (False, True):
        for fault in faults:
            strike(rig.a, fault)
            got = await rig.ask(api, stream=stream, limit=3)
            assert (got.error, got.headers["x-gateway-attempts"]) == (None, "2"), fault
            assert got.text == "".join(right_answer(QUESTION).text_tokens[:3])
    await rig.at_rest()


async def test_nonsense_on_a_relayed_route_is_not_passed_on(start):
    rig = await start("vllm", retry=ONE_ATTEMPT, models={"public": {"served_as": ["sim"]}})
    for body in (PAGE, b"", b"{", b"null", b'{"error": "no"}', b"data: {}\n\n", b'{"model": "sim", "data": %b}' % DEEP):
        strike(rig.a, served(body))
        got = await rig.send("POST", "/v1/embeddings", json={"model": "public", "input": QUESTION})
        assert refusal(got) == (502, "backend_failed"), body[:40]
        assert b"proxy" not in got.raw


async def test_an_endless_line_or_an_enormous_answer_is_cut_off(start):
    rig = await start("vllm", retry=ONE_ATTEMPT, limits={"max_buffered_mb": 1})

    async def assert_cut_off(fault, code, said, **fields):
        strike(rig.a, fault)
        got = await rig.ask(**fields)
        assert (got.error["code"], struck(rig.a)[-1]) == (code, fault)
        assert said in got.error["message"]
        await rig.at_rest()

    await assert_cut_off(EndlessLine(at=3), "backend_failed", "an event of more than 16 MB", stream=True)
    await assert_cut_off(HttpError(500, "x" * 2**21), "backend_failed", "a body of more than 1 MB")
    await assert_cut_off(EndlessLine(at=3), "gateway_overloaded", "limits.max_buffered_mb", tools=True)
    unknown_events = served(b'data: {"news": "still here"}\n\n' * 100_000)
    await assert_cut_off(unknown_events, "gateway_overloaded", "limits.max_buffered_mb")
    assert (await rig.ask()).text == RIGHT


@pytest.mark.parametrize("on_failure", ["error", "truncate"])
@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
async def test_real_streams_with_any_part_damaged_never_cause_a_500(start, caplog, api, on_failure):
    rig = await start(
        "vllm",
        retry=ONE_ATTEMPT,
        guard={"on_failure": on_failure},
        models={"public": {"served_as": ["sim"]}},
    )
    random, codes = Random(f"{api} {on_failure}"), set()
    sound = events_in(captured("vllm", "scripted_turn_chat_stream")[2])
    for _ in range(150):
        events, place = sound.copy(), random.randrange(len(sound))
        events[place] = mutated(random, events[place], ["choices", "delta", "tool_calls", "function", "id"])
        if random.random() < 0.4:
            del events[random.randrange(place, len(events)) + 1 :]
        stream = b"".join(b"data: %b\n\n" % json.dumps(event).encode() for event in events)
        strike(rig.a, served(stream))
        body = BODIES[PATHS[api]] | {"model": "public", "stream": random.random() < 0.5}
        async with rig.http.post(rig.url + PATHS[api], json=body) as response:
            assert b"internal_error" not in await response.read(), events[place]
            codes.add(response.status)
    assert codes >= {200, 502}
    assert not [record for record in caplog.records if record.levelno >= logging.ERROR]
    await rig.at_rest()
