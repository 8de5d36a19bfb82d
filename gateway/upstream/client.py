"""Every call to a backend goes through here."""

import errno
import ssl
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from socket import gaierror
from typing import cast

import aiohttp
import httpx
from aiohttp.http import HttpProcessingError
from httpx_aiohttp.transport import AiohttpResponseStream, AiohttpTransport

from gateway.failure import Cause, Failure, Refusal
from gateway.upstream.server import Server

MAX_ERROR_BYTES = 2**20
NETWORK_ERRORS = (httpx.HTTPError, httpx.InvalidURL, aiohttp.ClientError, HttpProcessingError, OSError)

# Engines close idle connections after five seconds, and reusing one at that moment fails.
_KEEP_ALIVE_SECONDS = 2
# With more, a gateway that falls behind decodes thousands of events at once, and each costs half as much again.
_READ_BUFFER_BYTES = 2**14
_OWN_SHORTAGES = frozenset({errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM})
_DROPS = (aiohttp.ClientConnectionError, aiohttp.ClientPayloadError, httpx.ReadError, httpx.RemoteProtocolError)
_READ = "llm_gateway.read"
_JSON = (b"content-type", b"application/json")

Headers = Sequence[tuple[bytes, bytes]]


class _NoCookies(httpx.Cookies):
    def extract_cookies(self, response: httpx.Response) -> None:
        """A jar would grow with whatever a backend sends, and filling it is slow."""


class _Transport(AiohttpTransport):
    def get_client(self) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            read_bufsize=_READ_BUFFER_BYTES,
        )

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        response = await super().handle_async_request(request)
        # Iterating over the stream would pass each token through four more layers.
        stream = cast(AiohttpResponseStream, response.stream)
        response.extensions[_READ] = stream._aiohttp_response.content.readany
        return response


class Client:
    """The default transport is aiohttp's: httpx's own pool takes twice the CPU a token and three times a request."""

    def __init__(self, transport: httpx.AsyncBaseTransport | None = None) -> None:
        self._http = httpx.AsyncClient(transport=transport or _Transport(), trust_env=False)
        self._http._cookies = _NoCookies()

    async def close(self) -> None:
        await self._http.aclose()

    async def send(
        self, server: Server, path: str, body: bytes | None, *, connect: float, headers: Headers = ()
    ) -> httpx.Response:
        """POST the body, or GET if there is none. The caller sets the deadline and closes the response."""
        about_body = () if body is None else (_JSON, (b"content-length", b"%d" % len(body)))
        # Given a stream, httpx takes the headers as they are, where it would otherwise rebuild them twice.
        request = httpx.Request(
            "GET" if body is None else "POST",
            server.url(path),
            headers=[*server.headers, *about_body, *headers],
            stream=httpx.ByteStream(body or b""),
            extensions={"timeout": {"connect": connect}, "sni_hostname": server.tls_name},
        )
        request.read()
        return await self._http.send(request, stream=True)

    async def fetch(
        self, server: Server, path: str, body: bytes | None = None, *, connect: float, limit: int
    ) -> tuple[int, bytes]:
        response = await self.send(server, path, body, connect=connect)
        try:
            return response.status_code, await read_whole(response, limit)
        finally:
            await response.aclose()

    async def notify(self, url: str, body: bytes) -> int:
        """POST to something that is not a backend, and give the status."""
        async with self._http.stream("POST", url, content=body, headers=[_JSON]) as response:
            return response.status_code


def reader_of(response: httpx.Response) -> Callable[[], Awaitable[bytes]]:
    """A function that gives what has arrived of the body, and no bytes at its end."""
    if _READ in response.extensions:
        return cast(Callable[[], Awaitable[bytes]], response.extensions[_READ])
    return partial(anext, (chunk async for chunk in cast(httpx.AsyncByteStream, response.stream) if chunk), b"")


async def read_whole(response: httpx.Response, limit: int) -> bytes:
    read, chunks, size = reader_of(response), [], 0
    while chunk := await read():
        chunks.append(chunk)
        size += len(chunk)
        if size > limit:
            raise Refusal(Cause.BAD_RESPONSE, f"sent a body of more than {limit // 2**20} MB")
    return b"".join(chunks)


def connection_failure(error: BaseException) -> Failure:
    """The libraries' own messages hold addresses and raw bytes, so they are not passed on."""
    causes = [error]
    while len(causes) < 8 and (cause := causes[-1].__cause__):
        causes.append(cause)
    numbers = {cause.errno for cause in causes if isinstance(cause, OSError)}
    if numbers & _OWN_SHORTAGES:
        return Failure(Cause.OVERLOADED, "was not asked, because the gateway has run out of file descriptors or memory")
    for kinds, words in (
        (gaierror, "has a host name that does not resolve"),
        (ssl.SSLError, "failed the TLS handshake"),
        ((TimeoutError, httpx.TimeoutException), "did not accept the connection in time"),
        (HttpProcessingError, "does not speak HTTP"),
    ):
        if any(isinstance(cause, kinds) for cause in causes):
            return Failure(Cause.UNREACHABLE, words)
    # The transport calls a drop after sending a ConnectError too, so its cause must tell the two apart.
    if not any(isinstance(cause, aiohttp.ClientConnectorError) for cause in causes) and any(
        isinstance(cause, _DROPS) for cause in causes
    ):
        return Failure(Cause.LOST, "dropped the connection")
    refused = errno.ECONNREFUSED in numbers
    return Failure(Cause.UNREACHABLE, "refused the connection" if refused else "did not take the connection")
