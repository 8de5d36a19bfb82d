"""Engines on several loopback addresses, behind a host name whose look-up the test decides."""

import asyncio
import socket
from collections import Counter

import httpx
import pytest

from gateway import Config
from gateway.fleet import discovery
from gateway.fleet.discovery import Discovery
from gateway.simulator import Flood, Pause, SimulatedEngine, right_answer
from tests.harness import QUESTION, clients_requests, until

HOST = "engines.test"
ONE, TWO, THREE = "127.0.0.2", "127.0.0.3", "127.0.0.4"


class Pods:
    """Engines that share a port. `listed` is what the host name resolves to, or the error that its look-up raises."""

    def __init__(self, stack):
        self.listed = []
        self.look_ups = 0
        self._stack = stack
        # Bound on one address that no engine uses, to pick a port.
        holder = stack.enter_context(socket.socket())
        holder.bind(("127.0.0.1", 0))
        self.port = holder.getsockname()[1]

    async def run(self, address):
        try:
            return await self._stack.enter_async_context(SimulatedEngine("sglang", host=address, port=self.port))
        except OSError:
            pytest.skip(f"this machine cannot listen on {address}")

    def config(self, scheme="http"):
        return {"pods": {"url": f"{scheme}://{HOST}:{self.port}", "discover": "dns"}}

    async def addresses_of(self, host):
        assert host == HOST
        self.look_ups += 1
        if isinstance(self.listed, Exception):
            raise self.listed
        return self.listed


@pytest.fixture
def pods(stack, monkeypatch):
    pods = Pods(stack)
    monkeypatch.setattr(discovery, "addresses_of", pods.addresses_of)
    return pods


@pytest.fixture
def serve(start, pods):
    """The rig's own engine serves another model, so every request for `sim` goes to a pod."""
    return lambda scheme="http", **options: start(
        SimulatedEngine(models=["other"]), backends=pods.config(scheme), health={"interval": 0.05}, **options
    )


def discovered(rig):
    backends = rig.service.roster.backends
    return {name.removeprefix("pods@"): backend.state for name, backend in backends.items() if name != "a"}


async def answered(rig):
    got = await rig.ask(stream=True)
    assert (got.status, got.error, got.text) == (200, None, right_answer(QUESTION).text)
    return got.headers["x-gateway-backend"].removeprefix("pods@")


async def test_addresses_come_and_go_under_load(serve, pods):
    engines = {address: await pods.run(address) for address in (ONE, TWO)}
    pods.listed = [ONE]
    rig = await serve()
    served, running = Counter(), True

    async def keep_asking():
        while running:
            served[await answered(rig)] += 1

    async with asyncio.TaskGroup() as clients:
        for _ in range(4):
            clients.create_task(keep_asking())
        pods.listed = [ONE, TWO, THREE]
        await until(lambda: served[ONE] and served[TWO])
        assert discovered(rig)[THREE] != "healthy", "it is still loading"
        engines[THREE] = await pods.run(THREE)
        await until(lambda: served[THREE])

        pods.listed = [THREE]
        await engines[TWO].stop()
        await until(lambda: discovered(rig) == {THREE: "healthy"})
        pods.listed = [ONE, THREE]
        served.clear()
        await until(lambda: served[ONE] > 4)
        running = False

    await rig.at_rest()
    records = [record for engine in engines.values() for record in (*engine.requests, *engine.probes)]
    assert {record.headers["host"] for record in records} == {f"{HOST}:{pods.port}"}


async def test_a_vanished_address_finishes_its_stream_and_leaves_nothing_behind(serve, pods):
    leaving, _ = await pods.run(ONE), await pods.run(TWO)
    pods.listed = [ONE]
    rig = await serve()
    gate = asyncio.Event()
    leaving.fail(Pause(at=10, until=gate))
    streaming = asyncio.create_task(answered(rig))
    await until(lambda: leaving.running)
    leaving.fail(Flood(), times=None)
    await rig.send("POST", f"/admin/backends/pods@{ONE}/check")
    await rig.send("POST", f"/admin/backends/pods@{ONE}/drain")
    assert (rig.quarantined(f"pods@{ONE}"), discovered(rig)) == (True, {ONE: "draining"})
    assert ONE in await rig.metrics_page()

    pods.listed = [TWO]
    await until(lambda: discovered(rig) == {TWO: "healthy"})
    gate.set()
    assert await streaming == ONE
    assert len(clients_requests(leaving)) == 1
    assert ONE not in await rig.metrics_page()
    assert ONE not in str(await rig.get("/admin/status"))
    assert {backend.name for backend in rig.service.supervisor.monitors} == {"a", f"pods@{TWO}"}

    leaving.heal()
    pods.listed = [ONE]
    await until(lambda: discovered(rig) == {ONE: "healthy"})
    assert not rig.quarantined(f"pods@{ONE}"), "the address is now another pod's"


@pytest.mark.parametrize("bad", [ONE, "::1"])
async def test_each_address_has_its_own_quarantine_and_metrics(serve, pods, bad):
    flooding, _ = await pods.run(bad), await pods.run(TWO)
    pods.listed = [bad, TWO]
    rig = await serve()
    assert {await answered(rig) for _ in range(4)} == {bad, TWO}

    flooding.fail(Flood(), times=None)
    await rig.send("POST", f"/admin/backends/pods@{bad}/check")
    assert {await answered(rig) for _ in range(4)} == {TWO}
    assert [await rig.metric("replica_quarantined", backend=f"pods@{address}") for address in (bad, TWO)] == [1, 0]


async def test_a_failed_look_up_keeps_the_last_good_list(serve, pods, caplog):
    await pods.run(ONE)
    failure = pods.listed = socket.gaierror(socket.EAI_NONAME, "Name or service not known")
    rig = await serve()
    assert discovered(rig) == {}
    pods.listed = [ONE]
    await until(lambda: discovered(rig) == {ONE: "healthy"})
    assert (await rig.get("/admin/status"))["problems"] == []

    caplog.clear()
    pods.listed, pods.look_ups = failure, 0
    await until(lambda: pods.look_ups > 3)
    assert await answered(rig) == ONE
    assert (await rig.get("/admin/status"))["problems"] == [f"{HOST} does not resolve"]
    assert caplog.text.count(f"the look-up of {HOST} failed") == 1


async def test_the_tls_name_stays_that_of_the_url(serve, pods):
    seen = set()

    def note(request):
        seen.add((request.url.host, request.headers["host"], request.extensions["sni_hostname"]))
        return httpx.Response(503)

    pods.listed = [ONE, "::1"]
    await serve("https", transport=httpx.MockTransport(note))
    await until(lambda: seen >= {(address, f"{HOST}:{pods.port}", HOST) for address in pods.listed})


def config_for(*hosts, **sections):
    backends = {host: {"url": f"http://{host}", "discover": "dns"} for host in hosts}
    return Config.model_validate({"backends": backends, **sections})


async def test_a_slow_look_up_neither_undoes_a_reload_nor_waits_for_ever(monkeypatch):
    async def addresses_of(host):
        return [ONE] if host == "new.test" else await asyncio.Future()

    monkeypatch.setattr(discovery, "addresses_of", addresses_of)
    found, reloaded = Discovery(), config_for("new.test")
    await asyncio.gather(found.look_up(config_for("old.test", timeouts={"connect": 0.01})), found.look_up(reloaded))
    assert found.failing == {"old.test"}
    assert list(found.wanted(reloaded)) == [f"new.test@{ONE}"]
    assert found.failing == set()


async def test_both_families_are_listed_once_each_and_bounded(monkeypatch):
    rows = [(socket.AF_INET6, 1, 6, "", ("::1", 0, 0, 0)), *[(socket.AF_INET, 1, 6, "", (ONE, 0))] * 2]
    monkeypatch.setattr(socket, "getaddrinfo", lambda *arguments: rows)
    assert await discovery.addresses_of(HOST) == [ONE, "::1"]
    monkeypatch.setattr(discovery, "MAX_ADDRESSES", 1)
    assert await discovery.addresses_of(HOST) == [ONE]


async def test_a_pod_that_comes_back_under_another_address_keeps_its_count_of_restarts(start, pods):
    engines = [await pods.run(address) for address in (ONE, TWO)]
    for engine in engines:
        engine.fail(Flood(), times=None)
    pods.listed = [ONE]
    backends = {"pods": pods.config()["pods"] | {"restart": ["true"]}}
    health = {"interval": 0.05, "canary_interval": 0.05, "cooldown": 0.05, "max_restarts": 1}
    rig = await start(SimulatedEngine(models=["other"]), backends=backends, health=health)
    await until(lambda: rig.backend(f"pods@{ONE}").gave_up)
    pods.listed = [TWO]
    await until(lambda: f"pods@{TWO}" in rig.service.roster.backends and rig.backend(f"pods@{TWO}").gave_up)
    assert [incident["kind"] for incident in await rig.incidents()].count("restarted") == 1
