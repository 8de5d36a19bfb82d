"""How to reach one backend."""

from base64 import b64encode
from dataclasses import replace

import httpx

from gateway.config import BackendConfig
from gateway.engines import ENGINES, GENERIC
from gateway.failure import Failure


class Server:
    """`address` is one of the host name's addresses, to connect to in its place."""

    def __init__(self, config: BackendConfig, address: str | None = None) -> None:
        url = httpx.URL(config.url.get_secret_value())
        key = config.api_key.get_secret_value() if config.api_key else ""
        basic = b64encode(f"{url.username}:{url.password}".encode()).decode() if url.userinfo else ""
        self.engine = ENGINES.get(config.engine, GENERIC)
        self.last_output = 0.0
        """When any attempt last got text from it."""
        # Compressed streams arrive in bursts, and could expand without bound.
        self.headers = [(b"host", url.netloc), (b"accept-encoding", b"identity"), (b"user-agent", b"llm-gateway")]
        if key or basic:
            self.headers.append((b"authorization", (f"Bearer {key}" if key else f"Basic {basic}").encode()))
        self.tls_name = url.host if address and url.scheme == "https" else None
        self.root = str(url.copy_with(username=None, password=None, userinfo=b"", host=address or url.host)).rstrip("/")
        self._secrets = [secret for secret in (key, basic, url.password) if secret]
        self._urls: dict[str, httpx.URL] = {}

    def url(self, path: str) -> httpx.URL:
        """Paths come from the gateway's own short list, and parsing one costs a tenth of a request."""
        if path not in self._urls:
            self._urls[path] = httpx.URL(self.root + path)
        return self._urls[path]

    def redacted(self, failure: Failure) -> Failure:
        """An engine, or a proxy before it, may quote the request's headers in an error."""
        said, param = failure.engine_message, failure.param
        for secret in self._secrets:
            said, param = said.replace(secret, "[redacted]"), param and param.replace(secret, "[redacted]")
        return replace(failure, engine_message=said, param=param)
