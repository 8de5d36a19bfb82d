"""A Redis of the test's own, and gateway processes that share it."""

import asyncio
import json
import signal
import socket
from contextlib import suppress

from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import ConnectionError

from tests.harness import process, program, until

PASSWORD = "correct-horse-battery"


def reserved_port():
    """A socket that keeps a port from being given to anyone else, while a server may still listen on it."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder


class RedisServer:
    """It saves nothing, so it always comes back empty."""

    def __init__(self, folder):
        self._program = program("redis-server")
        self._folder = folder
        self._holder = reserved_port()
        self.port = self._holder.getsockname()[1]
        self.url = f"redis://:{PASSWORD}@127.0.0.1:{self.port}/0"
        self.client = Redis.from_url(self.url, decode_responses=True, protocol=2, retry=Retry(NoBackoff(), 1))

    async def __aenter__(self):
        await self.start()
        return self

    async def __aexit__(self, *exception):
        await self.client.aclose()
        await self.kill()
        self._holder.close()

    async def start(self):
        options = ["--bind", "127.0.0.1", "--port", str(self.port), "--requirepass", PASSWORD, "--save", ""]
        self._process = await asyncio.create_subprocess_exec(
            self._program, *options, "--logfile", "redis.log", cwd=self._folder
        )
        await until(self._answers)

    async def kill(self):
        if self._process.returncode is None:
            self._process.kill()
        await self._process.wait()

    def freeze(self):
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    async def holders(self, pool):
        return await self.client.zrange(f"llm-gateway:v1:slots:{pool}", 0, -1)

    async def _answers(self):
        with suppress(ConnectionError):
            return await self.client.ping()


async def gateways(stack, count, folder, **config):
    """Processes that serve one config, until the stack is closed. They have found every backend healthy."""
    path = folder / "config.yaml"
    path.write_text(json.dumps(config))

    async def launch():
        gateway = await stack.enter_async_context(process("serve", "--config", path))

        async def all_healthy():
            return await gateway.metric("backend_state", state="healthy") == len(config["backends"])

        await until(all_healthy)
        return gateway

    return await asyncio.gather(*(launch() for _ in range(count)))
