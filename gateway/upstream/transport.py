"""Carries httpx's requests over aiohttp, since httpx's own pool takes twice the CPU for each token."""

import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import cached_property, partial
from typing import cast

import aiohttp
import httpx
from yarl import URL

from gateway.upstream.beat import Beat

KEEP_ALIVE_SECONDS = 2
"""Engines close idle connections after five seconds, and reusing one at that moment fails."""
# With more, a gateway that falls behind decodes thousands of events at once, and each costs half as much again.
_READ_BUFFER_BYTES = 2**14
_READ = "llm_gateway.read"
_REST = "llm_gateway.rest"


class _Body(httpx.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._response.content.iter_any()

    async def aclose(self) -> None:
        self._response.release()


class AiohttpTransport(httpx.AsyncBaseTransport):
    def __init__(self, tls: ssl.SSLContext) -> None:
        self._tls = tls
        self._beat = Beat()

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        """It can only be made in a running event loop."""
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEP_ALIVE_SECONDS, ssl=self._tls),
            cookie_jar=aiohttp.DummyCookieJar(),
            read_bufsize=_READ_BUFFER_BYTES,
            skip_auto_headers=("accept", "accept-encoding", "content-type", "user-agent"),
            auto_decompress=False,
        )

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        response = await self._session.request(
            request.method,
            URL(str(request.url), encoded=True),
            headers=request.headers.multi_items(),
            data=request.content or None,
            allow_redirects=False,
            timeout=aiohttp.ClientTimeout(connect=request.extensions["timeout"]["connect"]),
            server_hostname=request.extensions.get("sni_hostname"),
        )
        # Iterating over the stream would pass each token through three more layers.
        direct = {_READ: response.content.readany, _REST: partial(self._rest, response)}
        return httpx.Response(response.status, headers=response.raw_headers, stream=_Body(response), extensions=direct)

    def _rest(self, response: aiohttp.ClientResponse) -> None:
        """A response that has come whole has given its connection back, and another request may be using it."""
        if (connection := response.connection) and (socket := connection.transport):
            self._beat.rest(socket)

    async def aclose(self) -> None:
        await self._session.close()


def reader_of(response: httpx.Response) -> Callable[[], Awaitable[bytes]]:
    """A function that gives what has arrived of the body, and no bytes at its end."""
    if _READ in response.extensions:
        return cast(Callable[[], Awaitable[bytes]], response.extensions[_READ])
    return partial(anext, (chunk async for chunk in cast(httpx.AsyncByteStream, response.stream) if chunk), b"")


def rest_of(response: httpx.Response) -> Callable[[], None]:
    """A function that leaves the body unread until the next beat. An injected transport has no socket to rest."""
    return cast(Callable[[], None], response.extensions.get(_REST, lambda: None))
