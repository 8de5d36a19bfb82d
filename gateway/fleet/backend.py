"""What this gateway knows of one engine server. No I/O."""

import math
import time
from collections.abc import Iterable, Sequence
from enum import StrEnum

from gateway.config import BackendConfig
from gateway.engines import Card, Engine, detect
from gateway.fleet.load import Load
from gateway.fleet.replica import BEING_VETTED, Replica
from gateway.fleet.silence import Silence
from gateway.fleet.standing import Standing
from gateway.fleet.treatment import DOING, Cure, Treatment
from gateway.json import Json
from gateway.telemetry import Change, Place
from gateway.upstream import Server

FAILURES_UNTIL_DOWN = 3
NOT_ANSWERING = "not answering"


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
        self.silence = Silence()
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
        self.last_probed = 0.0
        """When the latest probe that has ended was begun."""
        self.last_reached = 0.0
        self.last_gone = 0.0
        """When a probe last could not connect."""
        self.reached_by_peers = False
        """It is down from here, yet other gateways reach it."""
        self.last_used = 0.0
        """When a client last had it, or wanted it woken."""
        self.treatment = Treatment()
        self.cure: Cure | None = None
        """The one in progress, on whichever gateway."""
        self.curable = False
        """Failed canaries would lead to a cure."""
        self.cure_is_due = False
        self.flushes = False
        """Its engine has a route that flushes the prefix cache."""
        self.weights_discarded = False
        self.salted: set[int] = set()
        """The conversations that a new cache salt has helped since the last flush."""
        self._last_cured = self.since

    @property
    def entry(self) -> str:
        """Its name in the config, which the backends that DNS found share."""
        return self.name.rpartition("@")[0] if self.config.discover == "dns" else self.name

    @property
    def clients(self) -> int:
        return self.load.in_flight - self.canaries_running

    @property
    def is_up(self) -> bool:
        return self.state is BackendState.HEALTHY and not self.failures

    @property
    def available(self) -> bool:
        return self.state is BackendState.HEALTHY and not (self.cure or self.silence.stuck)

    @property
    def absence(self) -> str | None:
        """Why it does not serve, in words that follow "is"."""
        if self.cure:
            return DOING[self.cure]
        if not self.is_up:
            return NOT_ANSWERING if self.state is BackendState.HEALTHY else self.state.value
        return "silent" if self.silence.stuck else None

    @property
    def may_be_reading(self) -> bool:
        """Another request's long prompt could explain a canary's wait."""
        return bool(self.clients or (self.load.outside and not self.silence.stuck))

    @property
    def may_be_woken(self) -> bool:
        return self.state is BackendState.ASLEEP and self.config.wakes and bool(self.server.engine.wake)

    @property
    def told_to_wake(self) -> bool:
        """It is still asleep, though a wake has been tried or is under way."""
        return self.may_be_woken and self.treatment.cure == Cure.WAKE and self.treatment.began > self.since

    @property
    def failed_to_wake(self) -> bool:
        return self.told_to_wake and not self.cure

    @property
    def convicted(self) -> list[Standing]:
        """Those of its replicas that canaries keep out. An adapter's fault is no reason to disturb its base model."""
        return [each.standing for each in self.replicas.values() if each.standing.failed and not each.card.parent]

    @property
    def gave_up(self) -> str | None:
        """Why a person is needed, if restarts have stopped at their limit."""
        treatment = self.treatment
        if not any(standing.since <= treatment.gave_up for standing in self.convicted):
            return None
        count = len(treatment.recent_restarts(treatment.gave_up))
        return f"its canaries still fail after {count} restart{'s' * (count != 1)} in an hour, which is the limit"

    def cure_status(self, now: float) -> Json:
        unvetted = max((replica.unvetted for replica in self.replicas.values()), default=0) if self.is_up else 0
        doing = DOING[self.cure] if self.cure else BEING_VETTED if unvetted else None
        return {
            "restartable": self.config.restart is not None,
            "doing": doing,
            "since": self.treatment.began if self.cure else unvetted or None,
            "gave_up": self.gave_up,
            "failed_to_wake": self.failed_to_wake,
            "restarts": len(self.treatment.recent_restarts(now)),
        }

    def follow(self, treatment: Treatment, now: float) -> bool:
        """Take the shared record of its cures. True if one has ended since the last."""
        self.treatment, self.cure = treatment, treatment.doing(now)
        if self.cure or treatment.ends <= self._last_cured:
            return False
        self._last_cured = self.cache_lost = treatment.ends
        self.salted.clear()
        return True

    def is_expected_back(self, earliest: float) -> bool:
        """For one that does not serve now. Unless it has served or had a cure since `earliest`, it is given up on."""
        if self.reached_by_peers:
            return False
        if self.reach is BackendState.ASLEEP and not self.drained_since:
            return self.may_be_woken
        away_since = min(self.drained_since or math.inf, math.inf if self.reach is BackendState.HEALTHY else self.since)
        if self.silence.stuck and self.silence.since and not self.clients:
            away_since = min(away_since, time.time() - (time.monotonic() - self.silence.since))
        return away_since > earliest or (self.treatment.ends > earliest and not self.drained_since)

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
        return self.clients > 0 and not self.timed_out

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
        self.failures, self.timed_out, self.last_reached = 0, False, now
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


def _outline(cards: Iterable[Card]) -> dict[str, tuple[int | None, bool | None]]:
    return {card.name: (card.context, card.loaded) for card in cards}
