import asyncio

from gateway.cli import connection
from gateway.simulator import Pause, right_answer
from tests.harness import QUESTION, until


async def test_an_endless_head_is_refused(rig):
    reader, writer = await rig.connect()
    writer.write(b"GET /health HTTP/1.1\r\nx-filler: " + b"x" * connection.MAX_HEAD_BYTES)
    assert b"larger than 64 kB" in await reader.read()
    writer.close()


async def test_a_head_that_never_ends_is_dropped_but_a_slow_answer_is_not(rig, monkeypatch):
    monkeypatch.setattr(connection, "HEAD_SECONDS", 0.5)
    go_on = asyncio.Event()
    rig.a.fail(Pause(at=3, until=go_on))
    asking = asyncio.create_task(rig.ask())
    await until(lambda: rig.a.running)
    reader, writer = await rig.connect()
    writer.write(b"GET /health HTTP/1.1\r\nhost: x\r\n\r\n")
    await reader.readuntil(b'"ok"}')
    writer.write(b"GET /health HTTP/1.1\r\n")
    assert await reader.read() == b""
    writer.close()
    go_on.set()
    assert (await asking).text == right_answer(QUESTION).text
