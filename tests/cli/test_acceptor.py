import asyncio
import resource
import socket
from collections import Counter

import pytest

from gateway.simulator import Pause
from tests.harness import process, until

LIMIT = 100


@pytest.fixture
async def gateway(stack, engine):
    limited = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (LIMIT, LIMIT))}
    return await stack.enter_async_context(process("serve", "--backend", engine.url, **limited))


async def test_running_out_of_descriptors_gives_clear_refusals_blames_nobody_and_heals(engine, gateway):
    go_on = asyncio.Event()
    engine.fail(Pause(at=3, until=go_on), times=None)

    asking = [asyncio.create_task(gateway.ask(question=f"Question {number}?")) for number in range(LIMIT + 20)]

    def answered():
        return sum(task.done() for task in asking)

    try:
        await until(lambda: engine.running + answered() >= len(asking))
    except TimeoutError:
        pytest.fail(f"of {len(asking)} requests, {engine.running} are running and {answered()} have been answered")
    go_on.set()
    answers = await asyncio.gather(*asking)
    outcomes = Counter((got.status, got.error and got.error["code"], "retry-after" in got.headers) for got in answers)
    assert outcomes.keys() == {(200, None, False), (503, "gateway_overloaded", True)}, "".join(gateway.lines)

    async def healed():
        # The state file's journal needs a descriptor too, so its writes may have had to wait.
        return (await gateway.ask()).status == 200 and not (await gateway.get("/admin/status"))["problems"]

    await until(healed, patience=60)
    assert not any(" down " in line or "Traceback" in line for line in gateway.lines)


async def test_a_crowd_that_connects_first_and_sends_large_bodies_later_gets_its_refusals(gateway):
    body = b" " * 1_000_000
    crowd = [await gateway.connect() for _ in range(2 * LIMIT)]

    async def status(reader, writer):
        # As with a large upload, the body does not fit the buffer, and the client reads only once it has sent all.
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 65_536)
        writer.write(
            b"POST /v1/completions HTTP/1.1\r\nhost: localhost\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body)
        )
        await writer.drain()
        line = await reader.readline()
        writer.close()
        return line.split()[1]

    statuses = await asyncio.gather(*(status(*each) for each in crowd))
    assert set(statuses) == {b"400", b"503"}  # 400: let in, but not JSON
