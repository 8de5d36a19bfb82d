"""Runs a gateway as a process: its socket, its signals and its limits."""

import argparse
import asyncio
import gc
import os
import resource
import signal
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import uvicorn

from gateway.app import Gateway
from gateway.cli.acceptor import Acceptor
from gateway.cli.connection import Server
from gateway.cli.terminal import Problem
from gateway.server.keys import is_loopback

BACKLOG = 4096
IDLE_SECONDS = 75
"""Longer than nginx and the usual load balancers keep a connection, so they never reuse one as it closes."""


def port_number(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError("must be a number from 0 to 65535")
    return int(text)


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=BACKLOG, dualstack_ipv6=host == "::")
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        raise Problem(f"cannot listen on {host} port {port}: {reason}; choose another with --port or --host") from None


def is_exposed(listener: socket.socket) -> bool:
    return not is_loopback(listener.getsockname()[0])


def url_of(listener: socket.socket, scheme: str = "http") -> str:
    host, port = listener.getsockname()[:2]
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


@asynccontextmanager
async def serving(gateway: Gateway, listener: socket.socket, tls: ssl.SSLContext | None = None) -> AsyncIterator[None]:
    """Serve for the length of the block, and then drain."""
    gateway.service.exposed = is_exposed(listener)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it, under any event loop
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        # Closing a connection waits for its buffer to empty, which is never if the client has stopped reading.
        patience = max(2 * gateway.service.config.timeouts.stall, 600)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(min(patience, 86_400) * 1000))
    server = Server(
        uvicorn.Config(
            gateway.app,
            lifespan="on",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=IDLE_SECONDS,
            timeout_graceful_shutdown=2,
        )
    )
    running = asyncio.create_task(server.serve(sockets=[]))
    try:
        while not server.started:
            if (await asyncio.wait([running], timeout=0.005))[0]:
                raise Problem("the server did not start; the log says why")
        acceptor = Acceptor(listener, server.connection, tls)
        try:
            yield
            await gateway.drain()
        finally:
            await acceptor.close()
    finally:
        server.should_exit = True
        await running


def stop_signal() -> asyncio.Event:
    """Set by SIGTERM or SIGINT. A second of either ends the process at once."""
    stopping = asyncio.Event()

    def stop(number: int) -> None:
        if stopping.is_set():
            os._exit(128 + number)
        stopping.set()

    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop, number)
    return stopping


def tune_process() -> None:
    # A stream takes two descriptors, and the usual soft limit is 1,024.
    with suppress(ValueError, OSError):
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (max(soft, 65_536) if hard == resource.RLIM_INFINITY else hard, hard)
        )
    # Otherwise every full collection walks all the imported modules, while streams wait.
    gc.freeze()
    gc.set_threshold(5000)
