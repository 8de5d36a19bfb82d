"""Which routes exist, the relayed ones, and what a wrong address is told."""

import json

import pytest

from gateway.apis import APIS
from gateway.simulator import HttpError, SimulatedEngine
from tests.harness import clients_requests
from tests.server import kit
from tests.server.kit import BODIES, connected, refusal

RELAYED = [path for path in kit.RELAYED if not path.startswith(("/v1/messages", "/v1/responses"))]
NEWER_ROUTES = [path for path in RELAYED if path != "/classify"]


async def test_relayed_routes_give_the_engines_own_answer_under_the_public_name(start):
    assert set(APIS) == {*BODIES, "/v1/audio/transcriptions", "/v1/audio/translations"}
    rig = await start("vllm", models={"public": {"served_as": ["sim"]}})
    for path in RELAYED:
        async with rig.http.post(rig.a.url + path, json=BODIES[path]) as response:
            direct = await response.json()
        got = await rig.send("POST", path, json=BODIES[path] | {"model": "public"})
        assert (got.status, got.body) == (200, direct | ({"model": "public"} if "model" in direct else {}))
        assert rig.a.requests[-1].body == BODIES[path]
        assert await rig.metric("requests_total", route=path, outcome="ok") == 1


async def test_relayed_routes_are_retried(start):
    rig = await start("vllm")
    for path in RELAYED:
        rig.a.fail(HttpError(500), when=lambda body, path=path: body == BODIES[path])
        got = await rig.send("POST", path, json=BODIES[path])
        assert (got.status, got.headers["x-gateway-attempts"]) == (200, "2")


async def test_sglangs_rerank_is_a_bare_list(start):
    rig = await start("sglang")
    rig.a.fail(HttpError(200, body=b'[{"score":0.5,"index":0}]'))
    async with rig.http.post(f"{rig.url}/v1/rerank", json=BODIES["/v1/rerank"]) as response:
        assert await response.json() == [{"score": 0.5, "index": 0}]


async def test_sglang_is_asked_to_classify_where_it_speaks_vllms_api(start):
    rig = await start("sglang")
    assert (await rig.send("POST", "/classify", json=BODIES["/classify"])).body["data"][0]["probs"]
    assert clients_requests(rig.a)[-1].path == "/v1/classify"


@pytest.mark.parametrize(
    ("path", "answer"),
    [
        ("/pooling", b'{"data":[{"data":[0.5]},{"data":[[null,null]]}]}'),
        ("/pooling", b'{"data":[{"data":"AADAfwAAwH8="}]}'),
        ("/classify", b'{"data":[{"probs": [NaN, NaN]}]}'),
        ("/score", b'{"data":[{"score":null}]}'),
        ("/v2/rerank", b'{"results":[{"relevance_score":null}]}'),
    ],
)
async def test_scores_that_are_not_numbers_are_a_failed_attempt(start, path, answer):
    rig = await start("vllm", "vllm")
    rig.a.fail(HttpError(200, body=answer), when=lambda body: body == BODIES[path])
    got = await rig.send("POST", path, json=BODIES[path])
    assert (got.status, got.headers["x-gateway-backend"]) == (200, "b")
    assert await rig.metric("attempts_total", outcome="null_vector") == 1


async def test_a_document_that_quotes_a_null_score_is_ranked(rig):
    got = await rig.send("POST", "/rerank", json=BODIES["/rerank"] | {"documents": ['{"score": null}']})
    assert (got.status, got.headers["x-gateway-attempts"]) == (200, "1")


@pytest.mark.parametrize("path", NEWER_ROUTES)
async def test_engines_too_old_for_a_route_are_passed_over_without_blame(start, path):
    old = [SimulatedEngine(missing_routes=[path]) for _ in range(2)]
    rig = await start(*old, "sglang", retry={"max_attempts": 1})
    got = await rig.send("POST", path, json=BODIES[path])
    assert (got.status, got.headers["x-gateway-backend"]) == (200, "c")
    assert clients_requests(rig.a)
    rig.c.missing_routes = [path]
    for _ in range(4):
        got = await rig.send("POST", path, json=BODIES[path])
        assert refusal(got, path) == (404, "route_not_supported")
        assert "too old" in got.error["message"]
    assert [(rig.backend(name).state, rig.quarantined(name)) for name in "abc"] == [("healthy", False)] * 3
    assert not await rig.metric("canaries_total", result="failed")


async def test_a_background_response_is_refused(rig):
    got = await rig.ask("responses", background=True)
    assert (refusal(got), got.error["param"]) == ((400, "invalid_request"), "background")
    assert "`stream: true`" in got.error["message"]
    assert (await rig.ask("responses", previous_response_id=None, background=False)).status == 200


async def test_a_wrong_base_url_is_told_the_fix(rig):
    for method, path, fix in [
        ("POST", "/chat/completions", "Add /v1"),
        ("POST", "/responses", "Add /v1"),
        ("GET", "/models", "Add /v1"),
        ("POST", "/v1/v1/chat/completions", "Remove /v1"),
        ("POST", "/v1/v1/messages", "Remove /v1"),
        ("GET", "/v1/v1/models", "Remove /v1"),
        ("POST", "/v1//chat/completions/", "Use POST /v1/chat/completions"),
        ("GET", "/v1/messages", "Use POST /v1/messages"),
        ("GET", "/", "The status page is /ui"),
    ]:
        got = await rig.send(method, path, json={})
        assert refusal(got, path) == (404, "not_found")
        assert fix in got.error["message"]


async def test_no_spelling_of_a_path_reaches_an_engines_admin_route(rig):
    body = json.dumps(BODIES["/v1/chat/completions"])
    spellings = [
        *("/v1/{}", "/{}", "//v1/{}", "/v1/%2e%2e/{}", "/v1/chat/completions/../../{}", "/v1/models/../{}"),
        *("/v1/chat/completions%2f..%2f..%2f{}", "/v1/chat/completions;/{}", "/v1/chat/completions%3f/../{}"),
        *("/v1/messages/{}", "/v1/responses/{}", "/v1/models/%2e%2e%2f{}", "/tokenize/..\\{}", "/tokenize%00/{}"),
    ]
    names = ["load_lora_adapter", "abort_request", "get_server_info", "sleep"]
    for engine in rig.engines.values():
        engine.probes.clear()
    async with connected(rig) as socket:
        for path in (spelling.format(name) for spelling in spellings for name in names):
            for method in ("GET", "POST"):
                socket.begin(path, f"content-length: {len(body)}", "x-request-id: stray", method=method)
                socket.write(body.encode())
                assert (await socket.response()).status == 404, path
    for engine in rig.engines.values():
        assert not clients_requests(engine)
        assert not engine.aborts
        assert not [probe for probe in engine.probes if probe.headers.get("x-request-id") == "stray"]
    for path in ("/docs", "/redoc", "/openapi.json"):
        assert (await rig.send("GET", path)).status == 404


async def test_models_whose_names_are_paths(start):
    rig = await start(SimulatedEngine(models=["/llm/models/qwen", "Qwen/Qwen3"]))
    for path, name in [
        ("Qwen/Qwen3", "Qwen/Qwen3"),
        ("/llm/models/qwen", "/llm/models/qwen"),
        ("llm/models/qwen", "/llm/models/qwen"),
    ]:
        assert (await rig.get(f"/v1/models/{path}"))["id"] == name
        assert (await rig.openai.models.retrieve(name)).id == name
    assert refusal(await rig.send("GET", "/v1/models/other")) == (404, "model_not_found")
