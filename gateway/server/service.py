"""What the routes work with."""

from dataclasses import dataclass, field

from gateway.background import Background, FailingLoop
from gateway.balance import Balancer
from gateway.config import Config
from gateway.fleet import Roster
from gateway.health import Supervisor
from gateway.relay import Relay
from gateway.server.admission import Admission
from gateway.server.body import Budget
from gateway.server.reply import Reply
from gateway.server.verdict import Verdict
from gateway.state import State
from gateway.store import Store
from gateway.telemetry import Telemetry


@dataclass(frozen=True, slots=True)
class Reload:
    time: float
    error: str | None = None


@dataclass(slots=True)
class Service:
    config: Config
    roster: Roster
    balancer: Balancer
    supervisor: Supervisor
    relay: Relay
    state: State
    store: Store
    telemetry: Telemetry
    admission: Admission
    exposed: bool = False
    """Known to listen beyond loopback."""
    told_to_open: bool = False
    """`serve --open`. It is not put into the config, where it would let a reload drop the last key."""
    started: bool = False
    closing: bool = False
    last_reload: Reload | None = None
    verdict: Verdict = field(default_factory=Verdict)
    """As it was when last watched."""
    budget: Budget = field(default_factory=Budget)
    replies: set[Reply] = field(default_factory=set)
    """Those of the requests in progress."""
    tasks: Background = field(default_factory=Background)
    """The loops that belong to no one part."""

    @property
    def is_open(self) -> bool:
        return self.told_to_open or self.config.auth.open

    def failing_loops(self) -> list[FailingLoop]:
        owners = self.tasks, self.supervisor.tasks, self.state.tasks, self.store.tasks
        return [loop for tasks in owners for loop in tasks.failing]
