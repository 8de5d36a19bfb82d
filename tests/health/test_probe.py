"""What each engine is asked, and what its answers are taken to mean."""

import asyncio

import httpx
import pytest
import respx

from gateway.config import BackendConfig
from gateway.engines import Gauges
from gateway.failure import Cause
from gateway.fleet import Backend
from gateway.health.probe import Probe, Probed
from gateway.upstream import Client

URL = "http://127.0.0.1:9"
AWAKE = 'vllm:engine_sleep_state{{engine="0",sleep_state="awake"}} {}\n'


class Site:
    """A mocked engine. Paths that are not in `pages` are 404."""

    def __init__(self, router, client):
        self.pages = {}
        self.asked = []
        self._client = client
        router.route().mock(side_effect=self._answer)

    def run(self, owner, pages, **config):
        self.pages = {"/v1/models": {"data": [{"id": "m", "owned_by": owner}]}} | pages
        self.backend = Backend("a", BackendConfig(url=URL, **config))
        self._probe = Probe(self._client, self.backend)

    async def look(self, patience=20):
        self.asked.clear()
        found = await self._probe.run(patience)
        if isinstance(found, Probed):
            self.backend.version = found.version
            self.backend.list_models(found.cards, found.engine, found.generates)
            self.backend.probe_passed(found.asleep, now=0)
        return found

    @property
    def paths(self):
        return [request.url.path for request in self.asked]

    async def _answer(self, request):
        self.asked.append(request)
        match self.pages.get(request.url.path, 404):
            case int(status):
                return httpx.Response(status)
            case str(text):
                return httpx.Response(200, text=text)
            case Exception() as error:
                raise error
            case None:
                return await asyncio.Future()
            case document:
                return httpx.Response(200, json=document)


@pytest.fixture
async def site():
    client = Client()
    with respx.mock(using="httpx", assert_all_called=False) as router:
        yield Site(router, client)
    await client.close()


async def test_vllm_is_asked_with_its_key_and_for_its_version_only_once(site):
    gauges = f"vllm:num_requests_running 3.0\n{AWAKE.format(1.0)}"
    site.run("vllm", {"/health": 200, "/version": {"version": "0.32.0"}, "/metrics": gauges}, api_key="sesame")
    found = await site.look()
    assert (found.cards[0].name, found.version, found.gauges.running, found.asleep) == ("m", "0.32.0", 3, False)
    assert {request.headers["authorization"] for request in site.asked} == {"Bearer sesame"}
    assert (await site.look()).version == "0.32.0"
    assert site.paths == ["/v1/models", "/health", "/metrics"]


@pytest.mark.parametrize("cheapest", ["/ready", "/health"])
async def test_sglang_gets_its_cheapest_probe_and_is_not_asked_twice_for_what_it_lacks(site, cheapest):
    site.run("sglang", {"/health": 200, cheapest: 200})
    await site.look()
    assert (await site.look()).gauges == Gauges(slots=0)
    assert site.paths == ["/v1/models", cheapest]


@pytest.mark.parametrize(("owner", "engine"), [("someone", "auto"), ("vllm", "generic")])
async def test_a_generic_server_is_asked_only_for_its_models(site, owner, engine):
    site.run(owner, {"/health": 500}, engine=engine)
    assert isinstance(await site.look(), Probed)
    assert site.paths == ["/v1/models"]


async def test_an_upgrade_is_noticed_after_a_failure(site):
    site.run("sglang", {"/health": 200, "/get_server_info": {"version": "0.5.2"}})
    await site.look()
    site.backend.unreachable("refused the connection", now=0)
    site.pages |= {"/ready": 200, "/get_server_info": {"version": "0.5.23"}}
    assert (await site.look()).version == "0.5.23"
    assert "/health" not in site.paths


async def test_sleep_is_read_from_the_gauge_or_else_the_route_and_outlasts_unreadable_gauges(site):
    site.run("vllm", {"/health": 200})
    for pages, asleep in [
        ({"/metrics": AWAKE.format(0.0)}, True),
        ({"/metrics": 500}, True),
        ({"/metrics": "", "/is_sleeping": {"is_sleeping": True}}, True),
        ({"/is_sleeping": {"is_sleeping": False}}, False),
        ({"/metrics": 500, "/is_sleeping": "not JSON"}, False),
    ]:
        site.pages |= pages
        assert (await site.look()).asleep is asleep, pages


@pytest.mark.parametrize(
    ("pages", "cause", "words"),
    [
        ({"/v1/models": 401}, Cause.MISCONFIGURED, "api_key"),
        ({"/v1/models": 503}, Cause.BAD_RESPONSE, "still be loading"),
        ({"/v1/models": 404}, Cause.BAD_RESPONSE, "check the URL"),
        ({"/v1/models": "<html>"}, Cause.BAD_RESPONSE, "check the URL"),
        ({"/v1/models": {"data": 7}}, Cause.BAD_RESPONSE, "check the URL"),
        ({"/v1/models": httpx.ConnectError("secret")}, Cause.UNREACHABLE, "connection"),
        ({"/v1/models": None}, Cause.STALL, "did not answer /v1/models"),
        ({"/health": 503}, Cause.SERVER_ERROR, "/health with status 503"),
    ],
)
async def test_a_failure_says_what_to_look_at(site, pages, cause, words):
    site.run("vllm", pages)
    failure = await site.look(patience=0.01 if cause is Cause.STALL else 20)
    assert (failure.cause, words in failure.message) == (cause, True)
