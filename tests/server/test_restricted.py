"""What a key may tell an engine. The simulated engines open no URL."""

from pathlib import Path

import aiohttp
import pytest

from gateway.server.restricted import FIELDS
from tests.harness import PATHS, clients_requests, request_body
from tests.server.kit import BODIES, refusal

KEYS = {"keys": {"ann": "secret-of-ann", "ops": {"key": "secret-of-ops", "trusted": True}}}
ANN, OPS = {"x-api-key": "secret-of-ann"}, {"x-api-key": "secret-of-ops"}
DATA = "data:image/png;base64,QUJD"
FILE = "file:///srv/private.png"


def turn(*parts):
    return [{"role": "user", "content": list(parts)}]


def image(url):
    return {"type": "image_url", "image_url": {"url": url}}


def carrying(url):
    """Each place where some engine takes media: the route, the body's fields, and the name of the URL's field."""
    source = {"type": "image", "source": {"type": "url", "url": url}}
    result = {"type": "tool_result", "tool_use_id": "1", "content": [source]}
    picture = {"type": "input_image", "image_url": url}
    output = {"type": "function_call_output", "call_id": "1", "output": [picture]}
    in_chat = [
        (image(url), "image_url.url"),
        ({"image_url": url}, "image_url"),
        ({"type": "video_url", "video_url": {"url": url}}, "video_url.url"),
        ({"type": "audio_url", "audio_url": {"url": url}}, "audio_url.url"),
        ({"type": "input_audio", "input_audio": {"data": url, "format": "wav"}}, "input_audio.data"),
    ]
    return [
        *((PATHS["chat"], {"messages": turn(part)}, f"messages[0].content[0].{name}") for part, name in in_chat),
        (PATHS["completions"], {"image_data": [url]}, "image_data[0]"),
        (PATHS["messages"], {"messages": turn(source)}, "messages[0].content[0].source.url"),
        ("/v1/messages/count_tokens", {"messages": turn(result)}, "messages[0].content[0].content[0].source.url"),
        (PATHS["responses"], {"input": turn(picture)}, "input[0].content[0].image_url"),
        (PATHS["responses"], {"input": [output]}, "input[0].output[0].image_url"),
        ("/v1/embeddings", {"type": "tool_use", "input": [{"image": url}]}, "input[0].image"),
        ("/v1/embeddings", {"input": [{"video": url}]}, "input[0].video"),
        ("/v1/rerank", {"documents": {"content": [image(url)]}}, "documents.content[0].image_url.url"),
        ("/score", {"text_2": {"content": [image(url)]}}, "text_2.content[0].image_url.url"),
        ("/tokenize", {"messages": turn(image(url))}, "messages[0].content[0].image_url.url"),
    ]


def setting(name):
    outer, _, inner = name.partition(".")
    return {outer: {inner: "x"} if inner else "x"}


async def test_each_restricted_field_is_refused_by_name_on_every_route(start):
    rig = await start("vllm", auth=KEYS)
    assert FIELDS.keys() >= {"kv_transfer_params", "bootstrap_host", "priority", "custom_logit_processor", "n_predict"}
    assert FIELDS.keys() >= {"chat_template", "chat_template_kwargs.chat_template"}
    for path, body in BODIES.items():
        for name in FIELDS:
            got = await rig.send("POST", path, json=body | setting(name), headers=ANN)
            assert refusal(got, path) == (400, "invalid_request")
            assert f"`{name}` is not allowed" in got.error["message"]
    form = aiohttp.FormData({"model": "sim", "priority": "-1"})
    form.add_field("file", b"sound", filename="a.wav")
    got = await rig.send("POST", "/v1/audio/transcriptions", data=form, headers=ANN)
    assert (got.status, got.error["param"]) == (400, "priority")
    assert not clients_requests(rig.a)


async def test_a_media_url_is_refused_wherever_an_engine_would_read_it(start):
    rig = await start("vllm", auth=KEYS)
    for url in (FILE, "/srv/private.png", "http://127.0.0.1:9/a.png"):
        for path, fields, name in carrying(url):
            got = await rig.send("POST", path, json=BODIES[path] | fields, headers=ANN)
            assert refusal(got, path) == (400, "invalid_request")
            assert got.error["message"].startswith(f"`{name}` must be a data: URL"), name
    assert not clients_requests(rig.a)
    for path, fields, _ in carrying(DATA):
        assert b"allowed_hosts" not in (await rig.send("POST", path, json=BODIES[path] | fields, headers=ANN)).raw


@pytest.mark.parametrize(
    ("hosts", "allowed", "refused"),
    [
        ([], [DATA], ["https://pictures.example/a.png", "", " " + DATA, "a.png"]),
        (
            ["*"],
            ["https://pictures.example/a.png", "http://[2001:db8::1]/a"],
            [FILE, "/a.png", "ftp://pictures.example/"],
        ),
        (
            ["Pictures.example", "*.cdn.example", "store.example:9000"],
            ["https://PICTURES.example:444/a?b=@c", "http://eu.cdn.example", "http://store.example:9000/a"],
            [
                *("http://pictures.example.other.example/", "http://picturesxexample/", "http://notcdn.example/"),
                *("http://pictures.example@other.example/", "http://other.example\\@pictures.example/"),
                *("http://other.example#.cdn.example", "http://pictures.example\t.other.example/"),
                *("http://store.example/a", "http://store.example:9001/a", "//pictures.example/a.png"),
            ],
        ),
    ],
)
async def test_only_data_and_the_allowed_hosts_pass(start, hosts, allowed, refused):
    rig = await start("vllm", auth=KEYS, media={"allowed_hosts": hosts})
    got = {url: await rig.ask(messages=turn(image(url)), limit=1, headers=ANN) for url in allowed + refused}
    assert {url: each.status for url, each in got.items()} == dict.fromkeys(allowed, 200) | dict.fromkeys(refused, 400)
    assert len(clients_requests(rig.a)) == len(allowed)


async def test_what_stays_within_its_request_is_free(start):
    rig = await start("vllm", auth=KEYS, models={"sim": {"defaults": {"priority": 5}}})
    free = {"cache_salt": "x", "top_k": 3, "chat_template_kwargs": {"enable_thinking": False}, "n_predict": None}
    assert (await rig.ask(limit=1, headers=ANN, **free)).status == 200
    assert clients_requests(rig.a)[-1].body["priority"] == 5

    arguments = {"image_url": "/tmp/shot.png", "priority": 1}
    call = {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "look", "input": arguments}]}
    history = [*turn({"type": "text", "text": FILE}), call, *turn({"type": "tool_result", "tool_use_id": "1"})]
    tool = {"name": "look", "input_schema": {"type": "object", "default": arguments}}
    assert (await rig.ask("messages", messages=history, tools=[tool], limit=1, headers=ANN)).status == 200


@pytest.mark.parametrize(
    ("sections", "headers", "trusted"),
    [
        ({"auth": KEYS}, OPS, True),
        ({}, {}, True),
        ({}, {"origin": "http://localhost:3000"}, True),
        ({}, {"x-forwarded-for": "192.0.2.1"}, False),
        ({"cors": {"origins": ["*"]}}, {"origin": "https://elsewhere.example"}, False),
        ({"auth": {"open": True}}, {}, False),
    ],
)
async def test_a_trusted_key_and_the_local_user_may_send_anything(start, sections, headers, trusted):
    rig = await start("vllm", **sections)
    body = request_body(limit=1, priority=-1, messages=turn(image(FILE)))
    assert (await rig.send("POST", PATHS["chat"], json=body, headers=headers)).status == (200 if trusted else 400)
    assert [record.body["priority"] for record in clients_requests(rig.a)] == [-1] * trusted


def test_the_manual_lists_every_restricted_field():
    manual = (Path(__file__).parents[2] / "docs/security.md").read_text()
    assert [name for name in FIELDS if f"`{name}`" not in manual] == []
