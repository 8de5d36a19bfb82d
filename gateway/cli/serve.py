"""llm-gateway serve."""

import argparse
import asyncio
import logging
import signal
import socket
import ssl

import uvloop

from gateway.app import Gateway
from gateway.background import Background
from gateway.cli import server, source, tls
from gateway.cli.source import Source
from gateway.cli.terminal import Problem
from gateway.config import ConfigError
from gateway.store import default_path
from gateway.telemetry import logs

_NO_KEYS = (
    "will not serve other machines on {host} with no keys. Set auth.keys in the config (`llm-gateway key NAME` makes "
    "one), or pass --open to let in anyone who can reach it"
)

log = logging.getLogger("gateway")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source.add_arguments(parser)
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    parser.add_argument("--port", type=server.port_number, default=8080, help="default: %(default)s")
    parser.add_argument("--open", action="store_true", help="with no auth.keys, serve anyone who can reach --host")
    parser.add_argument("--tls-cert", metavar="FILE", help="serve HTTPS with this PEM certificate, then its chain")
    parser.add_argument("--tls-key", metavar="FILE", help="the certificate's private key, with no passphrase")
    parser.add_argument("--log-format", choices=("text", "json"), default="text", help="default: %(default)s")
    parser.add_argument("--log-level", choices=("info", "warning"), default="info", help="warning omits sound requests")


def run(args: argparse.Namespace) -> int:
    origin = Source(args.config, args.backend)
    context = tls.context_for(args.tls_cert, args.tls_key)
    loaded = origin.content()
    try:
        gateway = Gateway(origin.load())
    except ConfigError as error:
        raise Problem(str(error), exit_code=2) from None
    gateway.service.told_to_open = args.open
    logs.configure(args.log_format == "json", args.log_level)
    with server.listen(args.host, args.port) as listener:
        if server.is_exposed(listener) and not (gateway.service.config.auth.keys or gateway.service.is_open):
            raise Problem(_NO_KEYS.format(host=args.host), exit_code=2)
        store = gateway.service.store
        store.path = store.path or default_path(listener.getsockname()[1])
        server.tune_process()
        uvloop.run(_serve(gateway, listener, context, origin, loaded))
    return 0


async def _serve(
    gateway: Gateway, listener: socket.socket, context: ssl.SSLContext | None, origin: Source, loaded: bytes | None
) -> None:
    stopping, hung_up, tasks = server.stop_signal(), asyncio.Event(), Background()
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, hung_up.set)

    async def follow_config() -> None:
        async for load in origin.changes(loaded, hung_up):
            await gateway.reload(load)

    async with server.serving(gateway, listener, context):
        url = server.url_of(listener, "https" if context else "http")
        log.info("serving", extra=logs.fields(url=f"{url}/v1", status_page=f"{url}/ui"))
        if gateway.service.exposed and not gateway.service.config.auth.keys:
            log.warning("this gateway is open: anyone who can reach it can use it")
        tasks.spawn(follow_config())
        await stopping.wait()
        await tasks.close()
