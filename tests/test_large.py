"""Large requests and answers: they take turns with the others, are counted until sent, and are then let go."""

import asyncio
import gc
import json
import socket
import threading
import tracemalloc

import pytest

from gateway.apis import CHAT
from gateway.history import turns_of
from gateway.simulator import Drop, SimulatedEngine
from gateway.upstream.attempt import SLICE_CHARS
from tests.answer.kit import answer_to, attempt_at, chunk, frames
from tests.guard.shapes import prose
from tests.harness import process, until
from tests.server.kit import refusal, served

EMBED = json.dumps({"model": "sim", "input": "tide"}).encode()
VECTORS = json.dumps({"model": "sim", "data": [{"embedding": [0.123456789] * 4096}] * 160}).encode()  # 8 MB


async def begin_download(caller, *headers):
    """A reader with small buffers, which has asked for `VECTORS` and has the reply's head."""
    small = socket.socket()
    small.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**15)
    small.connect(("127.0.0.1", int(caller.url.rpartition(":")[2])))
    reader, writer = await asyncio.open_connection(sock=small)
    lines = ["POST /v1/embeddings HTTP/1.1", "host: localhost", f"content-length: {len(EMBED)}", *headers, "", ""]
    writer.write("\r\n".join(lines).encode() + EMBED)
    assert b" 200 " in await reader.readuntil(b"\r\n\r\n")
    return reader, writer


@pytest.mark.parametrize("streamed", [True, False], ids=["one delta", "a whole answer"])
def test_long_output_is_judged_in_turns(streamed):
    text = prose(50_000)
    attempt = attempt_at(answer_to(CHAT, stream=streamed))
    whole = json.dumps({"choices": [{"message": {"content": text}, "finish_reason": "stop"}]}).encode()
    turns = attempt.feed(frames(chunk(text))) if streamed else attempt.feed_whole(whole, "application/json")
    assert len(list(turns)) >= len(text) // SLICE_CHARS > 10
    assert attempt.failure is None


async def test_others_are_served_while_a_long_history_is_read(start, monkeypatch):
    rig, reading, others_served = await start(), threading.Event(), threading.Event()

    def turns_after_the_others(messages):
        if len(messages) > 1:
            reading.set()
            assert others_served.wait(10)
        return turns_of(messages)

    monkeypatch.setattr("gateway.request.turns_of", turns_after_the_others)
    long = asyncio.create_task(rig.ask(messages=[{"role": "user", "content": "Go on."}] * 5000, limit=5))
    await until(reading.is_set)
    assert (await rig.ask(limit=5)).finishes
    others_served.set()
    assert (await long).finishes


@pytest.mark.parametrize("fault", [None, Drop(5)], ids=["sound", "rescued"])
async def test_a_finished_body_is_freed_without_the_garbage_collector(stack, start, fault):
    rig = await start()
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "QUJD" * 2**19}}
    messages = [{"role": "user", "content": [{"type": "text", "text": "What is this?"}, image]}]
    stack.callback(gc.enable)
    stack.callback(tracemalloc.stop)
    gc.disable()
    tracemalloc.start()
    for _ in range(4):
        rig.a.fail(fault) if fault else None
        assert (await rig.ask(stream=True, messages=messages, limit=10)).finishes
    await rig.at_rest()
    own = [tracemalloc.Filter(True, "*/gateway/*"), tracemalloc.Filter(False, "*/gateway/simulator/*")]
    assert max(trace.size for trace in tracemalloc.take_snapshot().filter_traces(own).traces) < 2**20
    assert not fault or any(record.fault for record in rig.a.requests)


async def test_a_large_answer_passes_and_our_own_limit_is_not_the_backends_failure(start):
    rig = await start("vllm")
    rig.a.fail(served(VECTORS), times=None)
    assert (await rig.send("POST", "/v1/embeddings", data=EMBED)).raw == VECTORS

    await rig.reload(limits={"max_buffered_mb": 4})
    got = await rig.send("POST", "/v1/embeddings", data=EMBED)
    assert (refusal(got), "limits.max_buffered_mb" in got.error["message"]) == ((503, "gateway_overloaded"), True)
    assert (rig.backend("a").load.failures_running, len(rig.a.requests)) == (0, 2)


@pytest.mark.parametrize("encoding", ["bytes", "bytes_only"])
async def test_binary_embeddings_pass_with_their_metadata(start, encoding):
    rig = await start("vllm")
    body, seen = {"model": "sim", "input": ["high", "low"], "encoding_format": encoding}, []
    for url in (rig.a.url, rig.url):
        async with rig.http.post(f"{url}/v1/embeddings", json=body) as response:
            seen.append((response.content_type, response.headers.get("metadata"), await response.read()))
    assert seen[0] == seen[1]
    assert seen[1][0] == "application/octet-stream"


async def test_an_unread_reply_counts_against_its_key_and_the_memory_limit_until_it_is_sent(start):
    keys = {"ann": {"key": "secret-of-ann", "max_concurrency": 1}, "bob": "secret-of-bob"}
    rig = await start("vllm", auth={"keys": keys}, limits={"max_buffered_mb": 12})
    rig.a.fail(served(VECTORS), times=None)

    async def status(key):
        return (await rig.send("POST", "/v1/embeddings", data=EMBED, headers={"x-api-key": f"secret-of-{key}"})).status

    reader, writer = await begin_download(rig, "x-api-key: secret-of-ann")
    assert [await status("ann"), await status("bob")] == [429, 503]
    assert await reader.readexactly(len(VECTORS)) == VECTORS
    assert await status("ann") == 200
    writer.close()


async def test_a_client_that_reads_slowly_but_steadily_outlasts_the_stall_clock(start):
    rig = await start("vllm", timeouts={"stall": 1.5})
    rig.a.fail(served(VECTORS))
    reader, writer = await begin_download(rig)
    received = b""
    for _ in range(30):  # for twice the stall time, at a pace that would need twelve seconds
        received += await reader.readexactly(2**16)
        await asyncio.sleep(0.1)
    assert received + await reader.readexactly(len(VECTORS) - len(received)) == VECTORS
    writer.close()


async def test_a_download_is_finished_after_sigterm(engine, stack):
    gateway = await stack.enter_async_context(process("serve", "--backend", engine.url))
    engine.fail(served(VECTORS))
    reader, writer = await begin_download(gateway)
    gateway.process.terminate()
    await gateway.printed("shutting down")
    with pytest.raises(TimeoutError):  # it would end at once, had it forgotten the reply
        await asyncio.wait_for(gateway.process.wait(), 3)
    assert await reader.read() == VECTORS
    assert await gateway.process.wait() == 0
    writer.close()


async def test_a_model_is_not_unknown_while_a_first_probe_is_out(start, monkeypatch):
    monkeypatch.setattr("gateway.health.supervisor.FIRST_PROBE_SECONDS", 0.01)
    rig = await start("vllm", SimulatedEngine(models=["late"], hung=True), timeouts={"connect": 60})
    await until(lambda: rig.backend("a").state == "healthy")
    got = await rig.ask(model="late")
    assert (refusal(got), got.headers["retry-after"]) == ((503, "no_healthy_backend"), "2")
    rig.b.hung = False
    await until(lambda: rig.backend("b").state == "healthy")
    assert [(await rig.ask(model=name)).status for name in ("late", "other")] == [200, 404]
