"""What this gateway knows of one engine server, and of each model that it serves. No I/O."""

import re
import time
from collections.abc import Iterable, Sequence
from enum import StrEnum

from gateway.config import BackendConfig
from gateway.engines import Card, Engine, detect
from gateway.fleet.conduct import Conduct
from gateway.fleet.load import Load
from gateway.fleet.standing import Standing
from gateway.request import Route
from gateway.telemetry import Change, Place
from gateway.telemetry.activity import Activity
from gateway.upstream import Server, Target

FAILURES_UNTIL_DOWN = 3
NOT_ANSWERING = "not answering"

# Model cards do not say what a model is for.
_POOLING_NAME = re.compile(r"embed|rerank|whisper", re.IGNORECASE)


class BackendState(StrEnum):
    STARTING = "starting"
    HEALTHY = "healthy"
    DOWN = "down"
    ASLEEP = "asleep"
    DRAINING = "draining"


class Backend:
    def __init__(self, name: str, config: BackendConfig, address: str | None = None) -> None:
        self.name = name
        self.config = config
        self.server = Server(config, address)
        self.load = Load()
        self.load.configure(config.max_concurrency, config.weight)
        self.version: str | None = None
        self.replicas: dict[str, Replica] = {}
        """By served name. They are remembered while it is down."""
        self.reach = BackendState.STARTING
        self.reason = "has not answered yet"
        self.since = time.time()
        self.cache_lost = 0.0
        """What the affinity index says that it saw before this time no longer counts."""
        self.drained_since: float | None = None
        self.canaries_running = 0
        self.timed_out = False
        """An attempt has, and nothing has answered since."""
        self.failures = 0
        """Probes and connections, in a row."""
        self.last_missed = 0.0
        """When one last failed."""
        self.probe_failure = ""

    @property
    def missed_probe(self) -> str | None:
        """What is wrong, if it is not answering just now, whether or not that has changed its state."""
        return self.probe_failure if self.failures or self.load.silent else None

    @property
    def probed(self) -> dict[str, str]:
        """What the probes say, drained or not. A frozen engine stays up for as long as its stuck requests excuse it."""
        if self.reach is BackendState.HEALTHY and self.missed_probe:
            return {"state": NOT_ANSWERING, "reason": self.missed_probe}
        return {"state": self.reach.value, "reason": self.reason}

    @property
    def state(self) -> BackendState:
        return BackendState.DRAINING if self.drained_since else self.reach

    @property
    def place(self) -> Place:
        return Place(self.name, self.server.engine.name, self.version)

    @property
    def excused_if_slow(self) -> bool:
        """A busy engine answers probes late."""
        return self.load.in_flight > self.canaries_running and not self.timed_out

    def is_reached_by(self, config: BackendConfig) -> bool:
        own = self.config
        return all(getattr(own, key) == getattr(config, key) for key in ("url", "engine", "api_key", "admin_key"))

    def reconfigure(self, config: BackendConfig, usual_weight: float) -> None:
        self.config = config
        self.load.configure(config.max_concurrency, config.weight, usual_weight)

    def list_models(self, cards: Sequence[Card], engine: Engine | None = None, generates: bool | None = None) -> bool:
        """True if the models, or the engine, are not those that it had."""
        before, engine_before = _outline(replica.card for replica in self.replicas.values()), self.server.engine
        if self.config.engine == "auto" and cards:
            self.server.engine = engine or detect(cards)
        self.replicas = {card.name: self.replicas.get(card.name) or Replica(self, card) for card in cards}
        for card in cards:
            self.replicas[card.name].card = card
            if generates is False:
                self.replicas[card.name].generates = self.replicas[card.name].generates or False
        if before.keys().isdisjoint(self.replicas):  # another model: nothing that was measured still holds
            self.load.forget_speed()
            self.cache_lost = time.time() if before else self.cache_lost
        return engine_before is not self.server.engine or before != _outline(cards)

    def probe_passed(self, asleep: bool, now: float) -> Change | None:
        self.failures, self.timed_out = 0, False
        was, reach = self.reach, BackendState.ASLEEP if asleep else BackendState.HEALTHY
        if reach is was:
            return None
        self.reach, self.since = reach, now
        if asleep:
            self.reason, self.cache_lost = "reports that it is asleep", now
            return Change.ASLEEP
        self.reason = "answers its probes"
        self.load.begin_trial(now)
        return {BackendState.DOWN: Change.RETURNED, BackendState.ASLEEP: Change.AWAKE}.get(was, Change.HEALTHY)

    def unreachable(self, reason: str, now: float) -> Change | None:
        """A probe or a connection failed."""
        self.failures += 1
        self.last_missed, self.probe_failure = now, reason
        for replica in self.replicas.values():
            replica.conduct.clear()
        if self.reach in (BackendState.STARTING, BackendState.DOWN):
            self.reason = reason
        if self.failures < FAILURES_UNTIL_DOWN or self.reach is BackendState.DOWN:
            return None
        self.reach, self.reason, self.since, self.cache_lost = BackendState.DOWN, reason, now, now
        return Change.DOWN


class Replica:
    def __init__(self, backend: Backend, card: Card) -> None:
        self.backend = backend
        self.card = card
        self.standing = Standing()
        self.conduct = Conduct()
        self.activity = Activity()
        self.suspected = False
        self.last_checked = time.time()
        """When it last had canaries."""
        self.copied: Sequence[str] | None = None
        """The words of a copy test that it has passed."""
        self.generates: bool | None = False if _POOLING_NAME.search(card.name) else None
        """Whether it writes text, once that is known."""

    @property
    def key(self) -> str:
        return f"{self.backend.name}\n{self.card.name}"

    @property
    def in_rotation(self) -> bool:
        return self.backend.state is BackendState.HEALTHY and not self.standing.quarantined

    @property
    def target(self) -> Target:
        backend = self.backend
        return Target(backend.server, self.card, backend.load.token_seconds, backend.version)

    def place(self, model: str) -> Place:
        return Place(self.backend.name, self.backend.server.engine.name, self.backend.version, model, self.card.name)

    @property
    def takes_canaries(self) -> bool:
        """Not if it writes no text, or is known not to be loaded: loading it might evict a model that is in use."""
        return self.generates is not False and self.card.loaded is not False

    @property
    def may_be_checked(self) -> bool:
        """Whether an operator's check sends it canaries. Checking a backend must not load each of its models."""
        return self.takes_canaries and (self.card.loaded or self.standing.quarantined or not self._loads_on_demand)

    @property
    def _loads_on_demand(self) -> bool:
        one_of_several = self.backend.server.engine.loads_on_demand and len(self.backend.replicas) > 1
        return one_of_several or self.card.loaded is not None

    def answered(self, route: Route) -> None:
        if route.guarded:
            self.generates = True
        elif route.pooling:
            self.generates = self.generates or False

    def canary_due(self, interval: float) -> float | None:
        """When it should next have canaries, if ever. For one that takes none, when its quarantine ends."""
        if self.standing.quarantined:
            return self.standing.until
        if not self.takes_canaries:
            return None
        if self.suspected:
            return 0
        # An adapter runs on its base model's weights, and loading one for a canary would evict another.
        routine = interval and not self.card.parent and not self._loads_on_demand
        return self.last_checked + interval if routine else None


def _outline(cards: Iterable[Card]) -> dict[str, tuple[int | None, bool | None]]:
    return {card.name: (card.context, card.loaded) for card in cards}
