"""What clients take for granted: headers, content types, defaults and CORS."""

import json

from gateway.simulator import SimulatedEngine
from tests.harness import APIS, PATHS, clients_requests, request_body
from tests.server.kit import BODIES, connected, refusal

CHAT = PATHS["chat"]
PAGE = "https://chat.example.com"
PREFLIGHT = {
    "origin": PAGE,
    "access-control-request-method": "POST",
    "access-control-request-headers": "authorization, x-api-key, anthropic-version, x-stainless-retry-count",
}


async def test_reasoning_is_under_the_key_that_the_client_reads(start):
    fields = ["both", "reasoning", "reasoning_content", "as_sent"]
    engines = [SimulatedEngine(flavor, [flavor], thinking=True) for flavor in ("vllm", "sglang")]
    models = {
        f"{engine.flavor}-{field}": {"served_as": [engine.flavor], "reasoning_field": field}
        for engine in engines
        for field in fields
    }
    rig = await start(*engines, models=models)
    for flavor, sent in [("vllm", "reasoning"), ("sglang", "reasoning_content")]:
        for field, wanted in zip(fields, [set(fields[1:3]), {"reasoning"}, {"reasoning_content"}, {sent}], strict=True):
            for stream in (True, False):
                got = await rig.ask(model=f"{flavor}-{field}", stream=stream, limit=40)
                parts = [
                    choice.get("delta") or choice.get("message", {}) for e in got.events for choice in e["choices"]
                ]
                assert {key for part in parts for key in part if key.startswith("reasoning") and part[key]} == wanted


async def test_a_default_limit_fills_in_only_a_missing_limit(start):
    rig = await start("vllm", models={"sim": {"defaults": {"max_tokens": 7}}})
    for api in APIS:
        for limit, expected in [(None, 7), (9, 9)]:
            await rig.ask(api, limit=limit)
            assert clients_requests(rig.a)[-1].generated == expected
    await rig.ask(limit=None, max_completion_tokens=11)
    assert clients_requests(rig.a)[-1].body["max_tokens"] is None


async def test_listed_headers_go_upstream(start):
    rig = await start("vllm")
    passed = {"traceparent": "00-ab-cd-01", "x-request-id": "mine-1"}
    for path in ("/v1/messages", "/v1/messages/count_tokens"):
        got = await rig.send("POST", f"{path}?beta=true&key=x", json=BODIES[path], headers=passed)
        asked = clients_requests(rig.a)[-1]
        assert {name: asked.headers[name] for name in passed} == passed
        assert (asked.query, got.headers["x-request-id"]) == ({}, "mine-1")


async def test_a_header_that_cannot_be_passed_on_does_not_fail_the_request(start):
    rig = await start("vllm")
    body = json.dumps(BODIES[CHAT]).encode()
    async with connected(rig) as socket:
        for value in ("caf\xe9", "x" * 5000, ""):
            socket.begin(CHAT, f"x-request-id: {value}", f"traceparent: {value}", f"content-length: {len(body)}")
            socket.write(body)
            got, asked = await socket.response(), clients_requests(rig.a)[-1]
            assert (got.status, len(got.headers["x-request-id"])) == (200, 32)
            assert (asked.headers["x-request-id"], asked.headers.get("traceparent")) == (
                got.headers["x-request-id"],
                None,
            )


async def test_the_content_type_is_ignored(start):
    rig = await start("vllm")
    for path, body in BODIES.items():
        for kind in ("application/x-www-form-urlencoded", "text/plain"):
            assert (await rig.send("POST", path, data=json.dumps(body), headers={"content-type": kind})).status == 200
            assert clients_requests(rig.a)[-1].headers["content-type"] == "application/json"


async def test_streams_tell_proxies_not_to_buffer(rig):
    for api in APIS:
        headers = (await rig.ask(api, stream=True, limit=3)).headers
        assert (headers["x-accel-buffering"], headers["cache-control"]) == ("no", "no-cache, no-transform")
        assert (headers["x-gateway-attempts"], headers["x-gateway-backend"] in "ab") == ("1", True)


async def test_the_guard_header_counts_only_where_it_is_allowed(start):
    rig = await start("vllm")
    flood = {"logit_bias": {"17": 100}, "limit": 50}
    assert refusal(await rig.ask(headers={"x-gateway-guard": "disabled"}, **flood)) == (502, "degenerate_output")
    await rig.reload(guard={"client_override": True})
    assert (await rig.ask(headers={"x-gateway-guard": "Disabled"}, **flood)).text == "!" * 50
    assert refusal(await rig.ask(headers={"x-gateway-guard": "off"})) == (400, "invalid_request")


async def test_cors_is_off_until_origins_are_set(start):
    rig = await start("vllm")

    async def allowed(method, path, headers, **options):
        async with rig.http.request(method, rig.url + path, headers=headers, **options) as response:
            return response.status, {k.lower(): v for k, v in response.headers.items() if "access-control" in k.lower()}

    assert await allowed("OPTIONS", CHAT, PREFLIGHT) == (403, {})
    assert await allowed("GET", "/v1/models", {"origin": PAGE}) == (403, {})

    await rig.reload(cors={"origins": [PAGE]}, auth={"keys": {"web": "secret-of-web"}, "admin_key": "secret-of-root"})
    for path in BODIES:
        status, headers = await allowed("OPTIONS", path, PREFLIGHT)
        assert (status, headers["access-control-allow-origin"]) == (200, PAGE)
        assert headers["access-control-allow-headers"] == PREFLIGHT["access-control-request-headers"]
    for key, expected in [("secret-of-web", 200), ("wrong", 401)]:
        status, headers = await allowed(
            "POST", CHAT, {"origin": PAGE, "x-api-key": key}, json=request_body(stream=True)
        )
        assert (status, headers["access-control-allow-origin"]) == (expected, PAGE)
        assert "x-request-id" in headers["access-control-expose-headers"]
    _, headers = await allowed("OPTIONS", CHAT, PREFLIGHT | {"origin": "https://other.example.com"})
    assert "access-control-allow-origin" not in headers
    assert await allowed("GET", "/admin/status", {"origin": PAGE, "x-api-key": "secret-of-root"}) == (200, {})
