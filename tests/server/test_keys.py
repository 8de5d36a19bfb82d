"""Who may come in, and who may open /admin."""

import asyncio

import pytest

from gateway import load_config
from gateway.cli import main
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
    rig = await start("vllm", auth={"keys": {"app": "app-long-secret"}, "admin_key": "admin-secret"})
    routes = [("POST", path) for path in BODIES] + [("GET", "/v1/models"), ("GET", "/v1/models/sim")]
    wrong = [
        {},
        bearer(""),
        bearer("app-long-secre"),
        bearer("app-long-secret1"),
        bearer("admin-secret"),
        bearer("clé"),
    ]
    for method, path in routes:
        for headers in [*wrong, {"authorization": "Basic app-long-secret"}, {"x-api-key": "app"}]:
            got = await rig.send(method, path, json=BODIES.get(path), headers=headers)
            assert (refusal(got, path), got.headers["www-authenticate"]) == ((401, "invalid_api_key"), "Bearer")
            assert b"secre" not in got.raw
    assert not clients_requests(rig.a)
    # Claude Code sends both headers, and only one of them need be right.
    right = [
        bearer("app-long-secret"),
        {"authorization": "bearer  app-long-secret"},
        bearer("x") | {"x-api-key": "app-long-secret"},
    ]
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
        queue={"timeout": 0.2},
        auth={"keys": {"guest": {"key": "guest-secret", "models": ["sim"]}, "staff": "staff-secret"}},
    )
    guest = bearer("guest-secret")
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
    assert (await rig.ask(headers=bearer("staff-secret"))).body["model"] == "private"


async def test_max_concurrency_counts_answers_and_uploads_until_they_end(start):
    rig = await start(
        "vllm", auth={"keys": {"one": {"key": "secret-of-one", "max_concurrency": 1}, "free": "secret-of-free"}}
    )

    async def assert_only_that_key_is_busy():
        for api in ("chat", "messages"):
            got = await rig.ask(api, headers=bearer("secret-of-one"))
            assert (refusal(got, PATHS[api]), got.headers["retry-after"]) == ((429, "rate_limited"), "1")
        assert (await rig.ask(headers=bearer("secret-of-free"))).status == 200

    strike(rig.a, pause := Pause(at=3))
    first = asyncio.create_task(rig.ask(stream=True, headers=bearer("secret-of-one")))
    await until(lambda: struck(rig.a))
    await assert_only_that_key_is_busy()
    pause.until.set()
    assert (await first).finishes == ["stop"]

    async with connected(rig) as socket:
        socket.begin(PATHS["chat"], "x-api-key: secret-of-one", "content-length: 100")
        socket.write(b"{")
        await until(lambda: rig.service.budget.used)
        await assert_only_that_key_is_busy()
    await rig.at_rest()
    assert (await rig.ask(model="absent", headers=bearer("secret-of-one"))).status == 404
    assert (await rig.ask(headers=bearer("secret-of-one"))).status == 200


async def test_only_the_admin_key_opens_admin(start):
    rig = await start("vllm", auth={"keys": {"app": "app-long-secret"}, "admin_key": "admin-secret"})
    for headers in (None, bearer("app-long-secret"), {"x-api-key": "app-long-secret"}, bearer("admin")):
        assert await admin_statuses(rig, headers) == {401}
    assert rig.backend("a").state == "healthy"
    assert await admin_statuses(rig, bearer("admin-secret")) == {200}
    backends = (await rig.get("/admin/status", headers=bearer("admin-secret")))["backends"]
    assert [(backend["name"], backend["state"]) for backend in backends] == [("a", "healthy")]

    await rig.reload(auth={"admin_key": "admin-secret", "open": True})
    assert await admin_statuses(rig) == {401}
    assert (await rig.ask()).status == 200


async def test_without_an_admin_key_admin_is_closed_by_client_keys_by_opening_or_by_exposure(start):
    rig = await start("vllm", auth={"keys": {"app": "app-long-secret"}})
    assert await admin_statuses(rig, bearer("app-long-secret")) == {401}
    await rig.reload(auth={"open": True})
    assert await admin_statuses(rig) == {401}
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
        {"via": "1.1 proxy"},
        {"x-forwarded-host": "llm.example.com"},
        {"x-forwarded-proto": "https"},
    ]:
        assert await admin_statuses(rig, headers) == {403}, headers
    assert await admin_statuses(rig, {"origin": rig.url, "sec-fetch-site": "same-origin"}) == {200}
    assert await admin_statuses(rig, {"host": "localhost:9", "origin": "http://localhost:9"}) == {200}


@pytest.mark.parametrize("name", ["ann", "no", "007", "Ann's laptop: #2", "安"])
async def test_the_key_command_prints_a_secret_and_the_line_that_lets_it_in(start, capsys, tmp_path, name):
    assert main(["key", name]) == 0
    _, secret, _, lines = capsys.readouterr().out.split("\n\n")
    assert secret.startswith("sk-")
    assert secret not in lines
    rig = await start("vllm")
    (tmp_path / "config.yaml").write_text(lines)
    await rig.gateway.reload(lambda: load_config(tmp_path / "config.yaml", backends=[rig.a.url]))
    assert list(rig.service.config.auth.keys) == [name]
    assert (await rig.ask(limit=1, headers=bearer(secret))).status == 200
    assert (await rig.ask(headers=bearer(rig.service.config.auth.keys[name].sha256))).status == 401


async def test_metrics_name_keys_only_to_the_metrics_key_and_the_admin_key(start):
    auth = {"keys": {"ann": "secret-of-ann"}, "admin_key": "admin-secret", "metrics_key": "metrics-secret"}
    rig = await start("vllm", auth=auth)
    await rig.ask(limit=1, headers=bearer("secret-of-ann"))
    for key, named in [("", False), ("secret-of-ann", False), ("metrics-secret", True), ("admin-secret", True)]:
        async with rig.http.get(f"{rig.url}/metrics", headers=bearer(key)) as response:
            page = await response.text()
        assert ("gateway_requests_total{" in page, '"ann"' in page) == (True, named)
    assert await admin_statuses(rig, bearer("metrics-secret")) == {401}
    assert (await rig.ask(headers=bearer("metrics-secret"))).status == 401


@pytest.mark.parametrize(
    ("hosts", "expected"),
    [
        (["127.0.0.1", "127.8.9.10", "::1", "::ffff:127.0.0.1", "localhost", "localhost.", "tauri.localhost"], True),
        (
            ["0.0.0.0", "::", "192.0.2.1", "localhost.example.com", "notlocalhost", "127.0.0.1.example.com", "", None],
            False,
        ),
    ],
)
def test_what_counts_as_loopback(hosts, expected):
    assert {is_loopback(host) for host in hosts} == {expected}
