"""A gateway with no keys serves only its own machine."""

import httpx
import pytest

from gateway import create_app
from gateway.cli import main, server
from tests.harness import PATHS, clients_requests, config_for, process
from tests.server.kit import BODIES, refusal

ELSEWHERE = "https://elsewhere.example"


async def statuses(rig, **headers):
    routes = [("POST", path) for path in BODIES] + [("GET", "/v1/models"), ("GET", "/metrics")]
    found = set()
    for method, path in routes:
        async with rig.http.request(method, rig.url + path, json=BODIES.get(path), headers=headers) as response:
            found.add(response.status)
    return found


@pytest.mark.parametrize(
    ("headers", "setting"),
    [
        ({"origin": ELSEWHERE}, "cors.origins"),
        ({"origin": "null"}, "cors.origins"),
        ({"origin": "http://localhost.elsewhere.example"}, "cors.origins"),
        ({"host": "elsewhere.example"}, "auth.open"),
        ({"host": "0.0.0.0:8080"}, "auth.open"),
        ({"host": "[broken"}, "auth.open"),
    ],
)
async def test_another_sites_page_is_refused_and_told_the_setting(start, headers, setting):
    rig = await start("vllm")
    assert await statuses(rig, **headers) == {403}
    for api in ("chat", "messages"):
        got = await rig.ask(api, headers=headers)
        assert refusal(got, PATHS[api]) == (403, "forbidden")
        assert setting in got.error["message"]
    assert not clients_requests(rig.a)
    assert {(await rig.send("GET", path, headers=headers)).status for path in ("/health", "/ready")} == {200}


async def test_desktop_apps_local_pages_and_tunnels_come_in(rig):
    origins = (
        "app://obsidian.md vscode-webview://1a2b tauri://localhost http://tauri.localhost http://[::1]:3000 file://"
    )
    for headers in [*({"origin": each} for each in origins.split()), {"host": "localhost:9999"}, {"host": "[::1]:1"}]:
        assert (await rig.ask(limit=1, headers=headers)).status == 200, headers


async def test_each_setting_lifts_only_its_own_rule(start):
    rig = await start("vllm")
    for sections, by_host, by_origin in [
        ({"auth": {"open": True}}, {200}, {403}),
        ({"cors": {"origins": [ELSEWHERE]}}, {403}, {200}),
        ({"auth": {"keys": {"ann": "secret-of-ann"}}}, {200}, {200}),
    ]:
        await rig.reload(**sections)
        key = {"x-api-key": "secret-of-ann"}
        assert await statuses(rig, host="box.example", **key) == by_host
        assert await statuses(rig, origin=ELSEWHERE, **key) == by_origin


async def test_under_another_server_a_connection_to_an_outside_address_cannot_pass_for_local(engine):
    app = create_app(config_for({"a": engine}))
    async with app.router.lifespan_context(app), httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
        for address, status in [("192.0.2.1", 403), ("127.0.0.1", 200)]:
            response = await client.get(f"http://{address}:8080/v1/models", headers={"host": "localhost"})
            assert response.status_code == status


def test_serve_does_not_start_beyond_loopback_with_no_keys(monkeypatch, capsys):
    monkeypatch.setattr(server, "is_loopback", lambda host: False)  # It is only made to believe that it is exposed.
    monkeypatch.setattr("gateway.telemetry.logs.configure", lambda *_: None)
    assert main(["serve", "--backend", "http://127.0.0.1:9", "--port", "0"]) == 2
    said = capsys.readouterr().err
    assert "auth.keys" in said
    assert "--open" in said


async def test_serve_open_lets_anyone_in_but_trusts_nobody(engine, stack):
    gateway = await stack.enter_async_context(process("serve", "--backend", engine.url, "--open"))
    assert (await gateway.ask(limit=1, headers={"host": "host.docker.internal:8080"})).status == 200
    assert (await gateway.ask(priority=-1)).status == 400
    assert (await gateway.send("GET", "/admin/status")).status == 401
