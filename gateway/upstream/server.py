"""How to reach one backend."""

import math
import time
from base64 import b64encode
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import httpx

from gateway.background import Deadline
from gateway.config import BackendConfig
from gateway.engines import ENGINES, GENERIC, Card
from gateway.engines.base import KnownEngine
from gateway.engines.template import Template
from gateway.failure import Failure
from gateway.request import COMPLETIONS_PATH, Request

LESSON_SECONDS = 600
"""How long what a refusal taught is believed. A server may be upgraded without ever being seen down."""


class Server:
    """`address` is one of the host name's addresses, to connect to in its place."""

    def __init__(self, config: BackendConfig, address: str | None = None) -> None:
        url = httpx.URL(config.url.get_secret_value())
        key = config.api_key.get_secret_value() if config.api_key else ""
        basic = b64encode(f"{url.username}:{url.password}".encode()).decode() if url.userinfo else ""
        self.engine = ENGINES.get(config.engine, GENERIC)
        self.last_output = 0.0
        """When any attempt last got text from it."""
        self.awaited: dict[Deadline, float] = {}
        """From when each attempt in flight is due output. An unstreamed one first has time to write its answer."""
        # Compressed streams arrive in bursts, and could expand without bound.
        self.headers = [(b"host", url.netloc), (b"accept-encoding", b"identity"), (b"user-agent", b"llm-gateway")]
        if key or basic:
            self.headers.append((b"authorization", (f"Bearer {key}" if key else f"Basic {basic}").encode()))
        self.tls_name = url.host if address and url.scheme == "https" else None
        self.root = str(url.copy_with(username=None, password=None, userinfo=b"", host=address or url.host)).rstrip("/")
        self.admin_key = config.admin_key.get_secret_value() if config.admin_key else ""
        self._secrets = [secret for secret in (key, basic, url.password, self.admin_key) if secret]
        self.templates: dict[str, Template] = {}
        """By model, from the prompts that it has rendered."""
        self.examined: set[str] = set()
        """The models whose templates are known since it last came up."""
        self.lessons: dict[tuple[str, str], tuple[Any, float]] = {}
        self._urls: dict[str, httpx.URL] = {}

    @property
    def awaited_since(self) -> float | None:
        """An attempt's deadline is lifted while it waits for a slow client, and the engine then owes it nothing."""
        return min((due for deadline, due in self.awaited.items() if deadline.at < math.inf), default=None)

    def url(self, path: str) -> httpx.URL:
        """Paths come from the gateway's own short list, and parsing one costs a tenth of a request."""
        path = self.engine.renamed_paths.get(path, path)
        if path not in self._urls:
            self._urls[path] = httpx.URL(self.root + path)
        return self._urls[path]

    def recall(self, model: str, subject: str) -> Any:
        """What a refusal has taught, or None."""
        lesson, until = self.lessons.get((model, subject), (None, 0))
        return lesson if until > time.monotonic() else None

    def remember(self, model: str, subject: str, lesson: Any) -> None:
        now = time.monotonic()
        self.lessons = {key: known for key, known in self.lessons.items() if known[1] > now}
        self.lessons[model, subject] = lesson, now + LESSON_SECONDS

    def forget_models(self) -> None:
        """Each template stands until it has been examined again."""
        self.examined.clear()
        self.lessons = {(model, subject): known for (model, subject), known in self.lessons.items() if not model}

    def lacks(self, ability: str) -> bool:
        """Unlike what a model refuses, this is about the server as a whole."""
        return self.recall("", ability) is not None

    def note_lack(self, ability: str) -> None:
        self.remember("", ability, True)

    def as_admin(self) -> "Server":
        """With an admin key set, SGLang refuses the ordinary key on its admin routes."""
        if not self.admin_key:
            return self
        admin = copy(self)
        admin.headers = [*(dict(self.headers) | {b"authorization": f"Bearer {self.admin_key}".encode()}).items()]
        return admin

    def redacted(self, failure: Failure) -> Failure:
        """An engine, or a proxy before it, may quote the request's headers in an error."""
        said, param = failure.engine_message, failure.param
        for secret in self._secrets:
            said, param = said.replace(secret, "[redacted]"), param and param.replace(secret, "[redacted]")
        return replace(failure, engine_message=said, param=param)


@dataclass(frozen=True, slots=True)
class Target:
    """A replica, as an attempt needs to know it."""

    server: Server
    card: Card
    token_seconds: float | None = None
    """Its measured time for each token."""
    version: str | None = None

    def continues(self, request: Request) -> bool:
        """Whether it can carry on a cut answer. A completion needs nothing of the template."""
        is_completion = request.route.path == COMPLETIONS_PATH and isinstance(self.server.engine, KnownEngine)
        return is_completion or self.template.continues

    def takes_prefill(self, request: Request) -> bool:
        """A client of chat may know its server better than the gateway does, unless the gateway knows that engine."""
        return self.template.continues or not (request.route.served_by or isinstance(self.server.engine, KnownEngine))

    @property
    def template(self) -> Template:
        """An adapter has its base model's."""
        known = self.server.templates.get(self.card.parent or self.card.name)
        return known or self.server.engine.assumed_template(self.card)
