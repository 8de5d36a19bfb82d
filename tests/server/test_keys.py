"""Who may come in, and who may open /admin."""

import asyncio
import json
import sys

import pytest

from gateway.server.keys import is_loopback
from gateway.simulator import Pause, SimulatedEngine
from tests.harness import PATHS, clients_requests, until
from tests.server.kit import BODIES, connected, refusal, strike, struck

ADMIN_ROUTES = [
    ("GET", "/admin/status"),
    ("GET", "/admin/incidents"),
    *(("POST", f"/admin/backends/a/{action}") for action in ("drain", "resume", "check")),
]


def bearer(key):
    return {"authorization": f"Bearer {key}"}


async def admin_statuses(rig, headers=None):
    return {(await rig.send(method, path, headers=headers)).status for method, path in ADMIN_ROUTES}


async def test_every_clients_route_needs_a_key(start):
    rig = await start("vllm", auth={"keys": {"app": "app-secret"}, "admin_key": "admin-secret"})
    routes = [("POST", path) for path in BODIES] + [("GET", "/v1/models"), ("GET", "/v1/models/sim")]
    wrong = [{}, bearer(""), bearer("app-secre"), bearer("app-secret1"), bearer("admin-secret"), bearer("clé")]
    for method, path in routes:
        for headers in [*wrong, {"authorization": "Basic app-secret"}, {"x-api-key": "app"}]:
            got = await rig.send(method, path, json=BODIES.get(path), headers=headers)
            assert (refusal(got, path), got.headers["www-authenticate"]) == ((401, "invalid_api_key"), "Bearer")
            assert b"secre" not in got.raw
    assert not clients_requests(rig.a)
    # Claude Code sends both headers, and only one of them need be right.
    right = [bearer("app-secret"), {"authorization": "bearer  app-secret"}, bearer("x") | {"x-api-key": "app-secret"}]
    for method, path in routes:
        for headers in right:
            assert (await rig.send(method, path, json=BODIES.get(path), headers=headers)).status == 200
    for path in ("/health", "/ready", "/metrics"):
        async with rig.http.get(rig.url + path) as response:
            assert response.status == 200


async def test_a_key_sees_only_its_own_models(start):
    rig = await start(
        "vllm",
        SimulatedEngine("sglang", ["private"], adapters=["tuned"]),
        models={"sim": {"fallbacks": ["private"]}},
        auth={"keys": {"guest": {"key": "guest", "models": ["sim"]}, "staff": "staff"}},
    )
    guest = bearer("guest")
    assert [card["id"] for card in (await rig.get("/v1/models", headers=guest))["data"]] == ["sim"]
    for got in [
        await rig.send("GET", "/v1/models/private", headers=guest),
        await rig.ask(model="private", headers=guest),
        await rig.ask(model="absent", headers=guest),
        await rig.ask(lora_path="tuned", headers=guest),
    ]:
        assert refusal(got) == (404, "model_not_found")
        assert got.error["message"].endswith("The models are: sim.")
    await rig.a.stop()
    assert (await rig.ask(headers=guest)).status in (502, 503)
    assert not clients_requests(rig.b)
    assert (await rig.ask(headers=bearer("staff"))).body["model"] == "private"


async def test_max_concurrency_counts_answers_and_uploads_until_they_end(start):
    rig = await start("vllm", auth={"keys": {"one": {"key": "one", "max_concurrency": 1}, "free": "free"}})

    async def assert_only_that_key_is_busy():
        for api in ("chat", "messages"):
            got = await rig.ask(api, headers=bearer("one"))
            assert (refusal(got, PATHS[api]), got.headers["retry-after"]) == ((429, "rate_limited"), "1")
        assert (await rig.ask(headers=bearer("free"))).status == 200

    strike(rig.a, pause := Pause(at=3))
    first = asyncio.create_task(rig.ask(stream=True, headers=bearer("one")))
    await until(lambda: struck(rig.a))
    await assert_only_that_key_is_busy()
    pause.until.set()
    assert (await first).finishes == ["stop"]

    async with connected(rig) as socket:
        socket.begin(PATHS["chat"], "x-api-key: one", "content-length: 100")
        socket.write(b"{")
        await until(lambda: rig.service.budget.used)
        await assert_only_that_key_is_busy()
    await rig.at_rest()
    assert (await rig.ask(model="absent", headers=bearer("one"))).status == 404
    assert (await rig.ask(headers=bearer("one"))).status == 200


async def test_only_the_admin_key_opens_admin(start):
    rig = await start("vllm", auth={"keys": {"app": "app-secret"}, "admin_key": "admin-secret"})
    for headers in (None, bearer("app-secret"), {"x-api-key": "app-secret"}, bearer("admin")):
        assert await admin_statuses(rig, headers) == {401}
    assert rig.backend("a").state == "healthy"
    assert await admin_statuses(rig, bearer("admin-secret")) == {200}
    backends = (await rig.get("/admin/status", headers=bearer("admin-secret")))["backends"]
    assert [(backend["name"], backend["state"]) for backend in backends] == [("a", "healthy")]

    await rig.reload(auth={"admin_key": "admin-secret"})
    assert await admin_statuses(rig) == {401}
    assert (await rig.ask()).status == 200


async def test_without_an_admin_key_admin_is_closed_by_client_keys_or_by_exposure(start):
    rig = await start("vllm", auth={"keys": {"app": "app-secret"}})
    assert await admin_statuses(rig, bearer("app-secret")) == {401}
    await rig.reload()
    assert await admin_statuses(rig) == {200}
    rig.service.exposed = True
    assert await admin_statuses(rig) == {401}
    assert "Set auth.admin_key" in (await rig.send("GET", "/admin/status")).error["message"]


async def test_open_admin_cannot_be_driven_from_another_page_or_through_a_proxy(start):
    rig = await start("vllm", cors={"origins": ["*"]})
    for headers in [
        {"origin": "https://other.example.com"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
        {"sec-fetch-site": "cross-site"},
        {"sec-fetch-site": "same-site"},
        {"host": "rebound.example.com", "origin": "http://rebound.example.com", "sec-fetch-site": "same-origin"},
        {"host": "[broken"},
        {"x-forwarded-for": "192.0.2.1"},
        {"forwarded": "for=192.0.2.1"},
    ]:
        assert await admin_statuses(rig, headers) == {403}, headers
    assert await admin_statuses(rig, {"origin": rig.url, "sec-fetch-site": "same-origin"}) == {200}
    assert await admin_statuses(rig, {"host": "localhost:9", "origin": "http://localhost:9"}) == {200}


@pytest.mark.parametrize(("keys", "warned"), [({}, True), ({"app": "app-secret"}, False)])
async def test_listening_beyond_loopback_with_no_keys_is_warned_of(stack, tmp_path, keys, warned):
    engine = await stack.enter_async_context(SimulatedEngine())
    config = tmp_path / "config.yaml"
    config.write_text(json.dumps({"backends": {"a": {"url": engine.url}}, "auth": {"keys": keys}}))
    # The process is only made to believe that it is exposed.
    script = "from gateway.cli import main, server; server.is_loopback = lambda host: False; main()"
    command = [sys.executable, "-c", script, "serve", "--config", config, "--port", "0"]
    child = await asyncio.create_subprocess_exec(*command, stderr=asyncio.subprocess.PIPE)
    try:
        await child.stderr.readuntil(b"/ui")
    finally:
        child.terminate()
        _, rest = await child.communicate()
    assert (b"set auth.keys" in rest) is warned


@pytest.mark.parametrize(
    ("hosts", "expected"),
    [
        (["127.0.0.1", "127.8.9.10", "::1", "::ffff:127.0.0.1", "localhost"], True),
        (["0.0.0.0", "::", "192.0.2.1", "localhost.example.com", "127.0.0.1.example.com", "", None], False),
    ],
)
def test_what_counts_as_loopback(hosts, expected):
    assert {is_loopback(host) for host in hosts} == {expected}
