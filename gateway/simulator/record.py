"""What an engine remembers of a request, for tests to look at."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gateway.simulator.faults import Fault, Json


@dataclass(eq=False)
class Record:
    path: str
    query: Mapping[str, str]
    headers: Mapping[str, str]  # names in any case
    body: Json = field(default_factory=dict)
    id: str = ""  # the answer's id; the first choice's where each has its own
    adapter: str | None = None
    cached_tokens: int = 0
    generated: int = 0
    fault: Fault | None = None  # set once it has struck
    aborted: bool = False  # by /abort_request
    disconnected: bool = False  # the client left before the end
    finished: bool = False  # every choice reached a finish reason, other than by /abort_request

    @property
    def asks_for_template(self) -> bool:
        """The gateway's probe has prompts rendered, which a test should not take for a client's requests."""
        return self.headers.get("x-request-id") == "canary-template"
