"""Every call to a backend goes through here. Generations ride on aiohttp, and all else on a plain httpx client."""

import errno
import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, suppress
from itertools import islice
from socket import gaierror
from typing import cast

import aiohttp
import httpx
from aiohttp.http import HttpProcessingError

from gateway.background import Background, Lag
from gateway.failure import Cause, Failure, Refusal
from gateway.request import Headers
from gateway.upstream.server import Server
from gateway.upstream.transport import AiohttpTransport, reader_of

MAX_ERROR_BYTES = 2**20
NETWORK_ERRORS = (httpx.HTTPError, httpx.InvalidURL, aiohttp.ClientError, HttpProcessingError, OSError)

_OWN_SHORTAGES = frozenset({errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM})
_DROPS = (aiohttp.ClientConnectionError, aiohttp.ClientPayloadError, httpx.ReadError, httpx.RemoteProtocolError)
_TIMEOUTS = (TimeoutError, httpx.TimeoutException)
_MOST_CAUSES = 16
_JSON = b"application/json"


class _Lagged(TimeoutError):
    """Time ran out while the gateway itself was held up."""


class _NoCookies(httpx.Cookies):
    def extract_cookies(self, response: httpx.Response) -> None:
        """A jar would grow with whatever a backend sends, and filling it is slow."""


class _CookielessClient(httpx.AsyncClient):
    cookies = _NoCookies()  # type: ignore[override]


class _Detaching(httpx.AsyncByteStream):
    """A response and its stream refer to each other, which would keep the request's body until a full collection."""

    def __init__(self, response: httpx.Response) -> None:
        self._response = response
        self._stream = cast(httpx.AsyncByteStream, response.stream)

    def __aiter__(self) -> AsyncIterator[bytes]:
        return aiter(self._stream)

    async def aclose(self) -> None:
        self._response.stream = httpx.ByteStream(b"")
        await self._stream.aclose()


class _Pool(httpx.AsyncHTTPTransport):
    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        try:
            return await super().handle_async_request(request)
        except AttributeError as error:  # Under uvloop, anyio finds no socket if the peer hung up as it was reached.
            raise httpx.ReadError("The connection was closed at once.") from error


class Client:
    def __init__(self, transport: httpx.AsyncBaseTransport | None = None) -> None:
        self.lag = Lag()
        self.aborts = Background()
        """Orders to stop that are still on their way to an engine."""
        self._injected, self._tls = transport, httpx.create_ssl_context()
        self._generations = _CookielessClient(transport=transport or AiohttpTransport(self._tls), trust_env=False)

    async def close(self) -> None:
        await self.aborts.close(grace=1)
        await self._generations.aclose()

    async def send(
        self,
        server: Server,
        path: str,
        body: bytes | None,
        *,
        connect: float,
        headers: Headers = (),
        content_type: bytes = _JSON,
    ) -> httpx.Response:
        """Ask for a generation. The caller sets the deadline and closes the response."""
        request = _request(server, path, body, connect, headers, content_type)
        with suppress(_Lagged):  # Nothing was sent, and one pause of the machine is no overload.
            return await self._begin(self._generations, request, connect)
        return await self._begin(self._generations, request, connect)

    async def fetch(
        self, server: Server, path: str, body: bytes | None = None, *, connect: float, limit: int, headers: Headers = ()
    ) -> tuple[int, bytes]:
        """POST the body, or GET if there is none, and give the status and the answer. The caller sets the deadline."""
        request = _request(server, path, body, connect, headers, _JSON)
        # A pool that outlived the call would keep for ever a connection whose request was cancelled at a bad moment.
        async with _Pool(verify=self._tls) as pool:
            http = httpx.AsyncClient(transport=self._injected or pool, trust_env=False)
            async with aclosing(await self._begin(http, request, connect)) as response:
                return response.status_code, await read_whole(response, limit)

    async def _begin(self, http: httpx.AsyncClient, request: httpx.Request, connect: float) -> httpx.Response:
        lag_before = self.lag.total
        try:
            response = await http.send(request, stream=True)
        except _TIMEOUTS as error:
            if self.lag.explains(connect, lag_before):
                raise _Lagged from error
            raise
        response.stream = _Detaching(response)
        return response


def _request(
    server: Server, path: str, body: bytes | None, connect: float, headers: Headers, content_type: bytes
) -> httpx.Request:
    about_body = () if body is None else ((b"content-type", content_type), (b"content-length", b"%d" % len(body)))
    # Given a stream, httpx takes the headers as they are, where it would otherwise rebuild them twice.
    request = httpx.Request(
        "GET" if body is None else "POST",
        server.url(path),
        headers=[*server.headers, *about_body, *headers],
        stream=httpx.ByteStream(body or b""),
        extensions={"timeout": {"connect": connect}, "sni_hostname": server.tls_name},
    )
    request.read()
    return request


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
    causes = list(islice(_chain(error), _MOST_CAUSES))
    numbers = {cause.errno for cause in causes if isinstance(cause, OSError)}
    if numbers & _OWN_SHORTAGES:
        return Failure(Cause.OVERLOADED, "was not asked, because the gateway has run out of file descriptors or memory")
    if isinstance(error, _Lagged):
        return Failure(Cause.OVERLOADED, "was not reached in time, because the gateway is overloaded")
    for kinds, words in (
        (gaierror, "has a host name that does not resolve"),
        (ssl.SSLError, "failed the TLS handshake"),
        (_TIMEOUTS, "did not accept the connection in time"),
        (HttpProcessingError, "does not speak HTTP"),
    ):
        if any(isinstance(cause, kinds) for cause in causes):
            return Failure(Cause.UNREACHABLE, words)
    if isinstance(error, httpx.RemoteProtocolError) and str(error).startswith("illegal"):
        return Failure(Cause.UNREACHABLE, "does not speak HTTP")
    # To aiohttp, failing to connect is a kind of dropped connection.
    if not any(isinstance(cause, aiohttp.ClientConnectorError) for cause in causes) and any(
        isinstance(cause, _DROPS) for cause in causes
    ):
        return Failure(Cause.LOST, "dropped the connection")
    refused = errno.ECONNREFUSED in numbers
    return Failure(Cause.UNREACHABLE, "refused the connection" if refused else "did not take the connection")


def _chain(error: BaseException) -> Iterator[BaseException]:
    """httpx's pool hides an error's cause, which stays as its context. A name with several addresses gives a group."""
    yield error
    for cause in error.exceptions if isinstance(error, BaseExceptionGroup) else [error.__cause__ or error.__context__]:
        yield from _chain(cause) if cause else ()
