"""What a request needs of the fleet, and so which replicas may take its next attempt. No I/O."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gateway.balance.affinity import Mark, Match
from gateway.config import Config
from gateway.failure import Cause, Failure, Trait
from gateway.fleet.backend import BackendState, Replica
from gateway.fleet.catalog import Catalog
from gateway.request import Request
from gateway.telemetry import AttemptReport


class PastAttempt(NamedTuple):
    model: str
    replica: Replica
    step: AttemptReport

    @property
    def failure(self) -> Failure | None:
        return self.step.failure


class Offer(NamedTuple):
    model: str
    replicas: Sequence[Replica]


@dataclass(slots=True)
class Routing:
    request: Request
    config: Config
    models: Sequence[str]
    """The one that was asked for, then the fallbacks that may still be used."""
    key: str = ""
    accepts: Callable[[Replica], bool] | None = None
    """Set when only some replicas could take the next attempt, such as those that can continue an answer."""
    tried: list[PastAttempt] = field(default_factory=list)
    marks: Sequence[Mark] | None = None
    match: Match | None = None
    began: float = field(default_factory=time.time)

    def offer(self, catalog: Catalog) -> Offer | None:
        """The replicas of the best rank. If all of them are full the request waits, and does not settle for worse."""
        if not (self.tried or self.accepts) and (
            ready := catalog.in_rotation(self.config.served_names(self.models[0]))
        ):
            return Offer(self.models[0], ready)
        ranked: dict[tuple[int, int, int, bool], list[Replica]] = {}
        for position, model in enumerate(self.models):
            for replica in catalog.replicas(self.config.served_names(model)):
                failures = [tried.failure for tried in self.tried if tried.replica is replica and tried.failure]
                if self._could_serve(model, replica, failures):
                    # A second flood would end the request, so a replica whose canaries are pending comes later.
                    rank = _tier(replica, failures), position, len(failures), replica.suspected
                    ranked.setdefault(rank, []).append(replica)
        best = min(ranked, default=None)
        return Offer(self.models[best[1]], ranked[best]) if best else None

    def _could_serve(self, model: str, replica: Replica, failures: Sequence[Failure]) -> bool:
        if replica.backend.state is not BackendState.HEALTHY or any(failure.has(Trait.MISFIT) for failure in failures):
            return False
        if replica.standing.quarantined and self.config.health.last_replica == "refuse":
            return False
        if self.accepts and not self.accepts(replica):
            return False
        return all(
            model == tried.model and (replica.card.context or 0) > (tried.replica.card.context or 0)
            for tried in self.tried
            if tried.failure and tried.failure.cause is Cause.OVERFLOW
        )


def _tier(replica: Replica, failures: Sequence[Failure]) -> int:
    """A fallback comes after a replica's second chance, but before its third, and before a quarantined replica."""
    if replica.standing.quarantined:
        return 2
    return int(len(failures) > 1 or any(failure.has(Trait.UNWILLING) for failure in failures))
