"""A real restart command for a simulated engine, which lives in its caller's process."""

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from gateway.simulator.engine import SimulatedEngine

_PRESS = "import socket, sys; print(socket.create_connection(('127.0.0.1', int(sys.argv[1]))).recv(99).decode())"


@asynccontextmanager
async def restart_command(engine: SimulatedEngine, loading_seconds: float = 0) -> AsyncIterator[list[str]]:
    """Gives a value for a backend's `restart`. As `docker restart` does, it returns while the engine still loads."""
    loading: set[asyncio.Task[None]] = set()

    async def press(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        await engine.stop()
        loading.add(asyncio.create_task(engine.restart(loading_seconds)))
        writer.write(b"The engine is starting.")
        writer.close()

    async with await asyncio.start_server(press, "127.0.0.1", 0) as switch:
        try:
            yield [sys.executable, "-I", "-S", "-c", _PRESS, str(switch.sockets[0].getsockname()[1])]
        finally:
            for task in loading:
                task.cancel()
