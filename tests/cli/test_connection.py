import asyncio
import resource
from collections import Counter

from gateway.cli import connection
from gateway.simulator import Pause, SimulatedEngine, right_answer
from tests.harness import QUESTION, process, until


async def connect(rig):
    return await asyncio.open_connection("127.0.0.1", int(rig.url.rpartition(":")[2]))


async def test_an_endless_head_is_refused(rig):
    reader, writer = await connect(rig)
    writer.write(b"GET /health HTTP/1.1\r\nx-filler: " + b"x" * connection.MAX_HEAD_BYTES)
    assert b"larger than 64 kB" in await reader.read()
    writer.close()


async def test_a_head_that_never_ends_is_dropped_but_a_slow_answer_is_not(rig, monkeypatch):
    monkeypatch.setattr(connection, "HEAD_SECONDS", 0.5)
    go_on = asyncio.Event()
    rig.a.fail(Pause(at=3, until=go_on))
    asking = asyncio.create_task(rig.ask())
    await until(lambda: rig.a.running)
    reader, writer = await connect(rig)
    writer.write(b"GET /health HTTP/1.1\r\nhost: x\r\n\r\n")
    await reader.readuntil(b'"ok"}')
    writer.write(b"GET /health HTTP/1.1\r\n")
    assert await reader.read() == b""
    writer.close()
    go_on.set()
    assert (await asking).text == right_answer(QUESTION).text


async def test_running_out_of_descriptors_gives_clear_refusals_blames_nobody_and_heals(stack):
    engine, go_on = await stack.enter_async_context(SimulatedEngine()), asyncio.Event()
    engine.fail(Pause(at=3, until=go_on), times=None)
    limited = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))}
    gateway = await stack.enter_async_context(process("serve", "--backend", engine.url, **limited))

    asking = [asyncio.create_task(gateway.ask(question=f"Question {number}?")) for number in range(90)]
    await until(lambda: engine.running + sum(task.done() for task in asking) == len(asking))
    go_on.set()
    answers = await asyncio.gather(*asking)
    outcomes = Counter((got.status, got.error and got.error["code"], "retry-after" in got.headers) for got in answers)
    assert outcomes.keys() == {(200, None, False), (503, "gateway_overloaded", True)}

    async def healed():
        return (await gateway.ask()).status == 200

    await until(healed)
    assert (await gateway.get("/admin/status"))["problems"] == []
    assert not any(" down " in line or "Traceback" in line for line in gateway.lines)
