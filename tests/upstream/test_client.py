import asyncio
import gc
from contextlib import aclosing, suppress

from gateway.config import BackendConfig
from gateway.upstream.client import Client
from gateway.upstream.server import Server
from gateway.upstream.transport import reader_of
from tests.harness import until


async def test_a_backlog_is_read_whole_and_a_little_at_a_time():
    events = [b"data: %0300d\n\n" % number for number in range(3000)]

    async def answer_at_once_and_close(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n")
        writer.writelines(b"%x\r\n%b\r\n" % (len(event), event) for event in [*events, b""])
        writer.close()

    client, reads = Client(), []
    async with await asyncio.start_server(answer_at_once_and_close, "127.0.0.1", 0) as engine:
        server = Server(BackendConfig(url=f"http://127.0.0.1:{engine.sockets[0].getsockname()[1]}"))
        async with aclosing(await client.send(server, "/", None, connect=5)) as response:
            read = reader_of(response)
            while chunk := await read():
                reads.append(chunk)
    await client.close()
    assert b"".join(reads) == b"".join(events)
    assert max(map(len, reads)) < 2**16


async def test_a_call_that_is_cancelled_at_any_moment_leaves_no_connection():
    connections, cancelled, client = [], 0, Client()

    async def answer_and_stay(reader, writer):
        connections.append(writer)
        with suppress(ConnectionError):
            while await reader.read(4096):
                writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n{}")
        writer.close()

    async with await asyncio.start_server(answer_and_stay, "127.0.0.1", 0) as engine:
        server = Server(BackendConfig(url=f"http://127.0.0.1:{engine.sockets[0].getsockname()[1]}"))
        for turns in range(40):
            call = asyncio.create_task(client.fetch(server, "/", connect=5, limit=99))
            for _ in range(turns):
                await asyncio.sleep(0)
            cancelled += call.cancel()
            await asyncio.wait([call])
        del call
        await until(lambda: gc.collect() is not None and all(each.is_closing() for each in connections))
    await client.close()
    assert cancelled > 10
    assert len(connections) > 10
