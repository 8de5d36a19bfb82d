"""Transcription and translation. The simulator hears a file as its own text."""

import openai
import pytest

from gateway.simulator import HttpError, SimulatedEngine
from tests.harness import clients_requests
from tests.server.kit import refusal, served, struck

PATH = "/v1/audio/transcriptions"
SPEECH = "The moon pulls the sea.\n" + "Twice a day it rises. " * 20 + "\nThat is all."
FILE = ("talk.wav", SPEECH.encode(), "audio/wav")
FORM = {"content-type": "multipart/form-data; boundary=b"}
CHUNK = b'data: {"object":"transcription.chunk","choices":[{"delta":{"content":"The moon"}%s}]}\n\n'


@pytest.fixture
async def rig(start):
    models = {"ears": {"served_as": ["whisper"], "aliases": ["whisper-1"], "defaults": {"language": "de"}}}
    return await start(*(SimulatedEngine(models=["whisper"]) for _ in "ab"), models=models)


def fail(engine, fault):
    engine.fail(fault, when=lambda body: "file" in body)


def form(*parts, end=b"--b--\r\n"):
    return b"".join(b"--b\r\nContent-Disposition: form-data; name=%s\r\n\r\n%s\r\n" % part for part in parts) + end


async def streamed(rig, **fields):
    stream = await rig.openai.audio.transcriptions.create(model="ears", file=FILE, stream=True, **fields)
    return [event.model_dump() async for event in stream]


def text_of(events):
    return "".join(event["choices"][0]["delta"]["content"] for event in events)


@pytest.mark.parametrize("kind", ["transcriptions", "translations"])
async def test_a_form_is_routed_by_its_model_and_retried_whole(rig, kind):
    content = bytes(range(256)) * 300 + b"\r\n--\r\n"
    fail(rig.a, HttpError(500))
    answer = await getattr(rig.openai.audio, kind).create(
        model="whisper-1", file=("a.wav", content, "audio/wav"), prompt="Gezeiten\r\nü", extra_body={"x": ["1", "2"]}
    )
    assert (answer.text, len(struck(rig.a))) == (content.decode(errors="replace"), 1)
    file = {"filename": "a.wav", "type": "audio/wav", "content": content}
    wanted = {"model": "whisper", "prompt": "Gezeiten\r\nü", "x[]": ["1", "2"], "language": "de", "file": file}
    assert clients_requests(rig.a)[-1].body == clients_requests(rig.b)[-1].body == wanted
    assert await rig.metric("requests_total", model="ears", route=f"/v1/audio/{kind}", outcome="rescued") == 1
    await rig.at_rest()


async def test_a_stream_passes_whole_though_each_clip_finishes(rig):
    fail(rig.a, served(b'data: {"error":{"message":"out of memory","code":500}}\n\ndata: [DONE]\n\n'))
    events = await streamed(rig)
    assert (text_of(events), {event["model"] for event in events}) == (SPEECH, {"ears"})
    assert (sum("finish_reason" in event["choices"][0] for event in events), len(struck(rig.a))) == (3, 1)


@pytest.mark.parametrize(
    "rest", [b"", CHUNK % b',"finish_reason":"stop"', CHUNK % b',"finish_reason":"abort"' + b"data: [DONE]\n\n"]
)
async def test_a_stream_that_is_cut_ends_in_an_error(rig, rest):
    fail(rig.a, served(CHUNK % b"" + rest))
    with pytest.raises(openai.APIError) as raised:
        await streamed(rig, prompt="Tides")
    assert (raised.value.code, clients_requests(rig.b)) == ("backend_failed", [])


async def test_openais_own_events_and_plain_text_pass_too(rig):
    events = (
        b'data: {"type":"transcript.text.delta","delta":"Hi"}\n\ndata: {"type":"transcript.text.done","text":"Hi"}\n\n'
    )
    await rig.b.stop()
    fail(rig.a, served(events))
    assert [event["type"] for event in await streamed(rig)] == ["transcript.text.delta", "transcript.text.done"]
    for text in ("Hi\n", ""):
        fail(rig.a, HttpError(200, body=text.encode(), content_type="text/plain"))
        create = rig.openai.audio.transcriptions.with_raw_response.create
        raw = await create(model="ears", file=FILE, response_format="text")
        assert (raw.text, raw.headers["content-type"]) == (text, "text/plain")


async def test_a_bad_form_is_refused_with_its_cause(rig):
    model, file = (b'"model"', b"ears"), (b'"file"; filename="a.wav"', b"sound")
    for body, status, said in [
        (form(model, file), 200, None),
        (form(model, file, end=b""), 400, "not a whole multipart form"),
        (b"sound", 400, "not a whole multipart form"),
        (form(model), 400, "one file"),
        (form(model, file, file), 400, "one file"),
        (form(file), 400, "`model`"),
        (form(model, model, file), 400, "`model`"),
        (form((b'"model"', b"other"), file), 404, "no model 'other'"),
        (form(model, file, (b'"stream"', b"maybe")), 400, "`stream`"),
        (form(model, file, (b'"prompt"', b"\xff")), 400, "`prompt` must be UTF-8"),
        (form(model, file, (b'"a\\"b"', b"")), 400, "field's name"),
        (form(model, file, *[(b'"x"', b"")] * 300), 413, "256 fields"),
    ]:
        got = await rig.send("POST", PATH, data=body, headers=FORM)
        assert got.status == status
        assert said is None or said in got.error["message"]
    assert "multipart/form-data" in (await rig.send("POST", PATH, json={"model": "ears"})).error["message"]
    assert len(clients_requests(rig.a) + clients_requests(rig.b)) == 1


async def test_keys_and_limits_hold(start):
    keys = {"ann": {"key": "secret-of-ann", "requests_per_minute": 1}, "bob": {"key": "secret-of-bob", "models": []}}
    rig = await start("vllm", auth={"keys": keys}, limits={"max_body_mb": 0.01})

    async def send(key, content=b"sound"):
        body = form((b'"model"', b"sim"), (b'"file"; filename="a.wav"', content))
        return await rig.send("POST", PATH, data=body, headers=FORM | {"x-api-key": f"secret-of-{key}"})

    assert refusal(await send("eve")) == (401, "invalid_api_key")
    assert refusal(await send("bob")) == (404, "model_not_found")
    assert refusal(await send("ann", b"x" * 20_000)) == (413, "request_too_large")
    assert (await send("ann")).body["text"] == "sound"
    assert refusal(await send("ann")) == (429, "rate_limited")
