"""Three gateway processes behind a real nginx that runs deploy/nginx/llm-gateway.conf."""

import asyncio
import json
from collections import Counter
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import aiohttp

from gateway.simulator import Pause, SimulatedEngine, right_answer
from tests.harness import QUESTION, Caller, process, program, until
from tests.state.servers import reserved_port

SITE = Path(__file__).parents[2] / "deploy/nginx/llm-gateway.conf"
CLIENTS = 9
MAIN = """
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
    log_format tries $upstream_status;
    access_log access.log tries;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi;
    scgi_temp_path scgi;
    include site.conf;
}
"""


@asynccontextmanager
async def nginx(executable, folder, ports):
    """`ports` replace the file's own: the one that it listens on, then the gateways'."""
    site = SITE.read_text()
    for shipped, port in enumerate(ports, start=8080):
        site = site.replace(f"127.0.0.1:{shipped}", f"127.0.0.1:{port}")
    (folder / "site.conf").write_text(site)
    (folder / "nginx.conf").write_text(MAIN)
    child = await asyncio.create_subprocess_exec(executable, "-p", folder, "-c", "nginx.conf", "-e", "error.log")
    try:
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
            front = Caller(f"http://127.0.0.1:{ports[0]}", http)

            async def listening():
                with suppress(aiohttp.ClientConnectionError):
                    return (await front.send("GET", "/v1/models")).status == 200

            await until(listening)
            yield front
    finally:
        child.kill()
        await child.wait()


async def test_a_rolling_restart_under_streaming_load_loses_no_answer(stack, tmp_path):
    executable = program("nginx")
    engine = await stack.enter_async_context(SimulatedEngine(tokens_per_second=200))
    ports = [stack.enter_context(reserved_port()).getsockname()[1] for _ in range(4)]
    config = tmp_path / "config.yaml"
    config.write_text(json.dumps({"backends": {"a": {"url": engine.url}}}))

    def launch(port):
        return stack.enter_async_context(process("serve", "--config", config, "--port", port))

    old = await asyncio.gather(*map(launch, ports[1:]))
    front = await stack.enter_async_context(nginx(executable, tmp_path, ports))
    async with front.http.get(f"{front.url}/metrics") as response:
        assert response.status == 404
    running = True

    async def ask():
        got = await front.ask(stream=True)
        assert (got.status, got.error, got.text) == (200, None, right_answer(QUESTION).text)
        assert got.raw.endswith(b"data: [DONE]\n\n")

    async def keep_asking():
        while running:
            await ask()

    def tries():
        return Counter(status for line in (tmp_path / "access.log").read_text().splitlines() for status in line.split())

    async def restart(gateway, port):
        # Every answer pauses halfway until the gateway has been told to stop and nginx has met its 503.
        gate, refused = asyncio.Event(), tries()["503,"]
        engine.fail(Pause(at=30, until=gate), times=None)
        await until(lambda: sum(record.fault == Pause(30, gate) for record in engine.requests) == CLIENTS)
        engine.heal()
        assert await gateway.metric("in_flight") > 0
        gateway.process.terminate()
        await gateway.printed("shutting down")
        while tries()["503,"] == refused:
            await asyncio.gather(*(ask() for _ in range(CLIENTS)))
        gate.set()
        assert await gateway.process.wait() == 0
        fresh = await launch(port)
        await until(lambda: fresh.metric("requests_total", outcome="ok"))

    async with asyncio.TaskGroup() as clients:
        for _ in range(CLIENTS):
            clients.create_task(keep_asking())
        for gateway, port in zip(old, ports[1:], strict=True):
            await restart(gateway, port)
        running = False

    assert tries()["502,"], "nginx also met a port that was closed"
