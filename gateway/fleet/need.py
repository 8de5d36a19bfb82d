"""What a request needs of the fleet, and so which replicas may take its next attempt. No I/O."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gateway.config import Config
from gateway.failure import Cause, Failure, Trait
from gateway.fleet.affinity import Mark, Match
from gateway.fleet.backend import BackendState, Replica
from gateway.fleet.catalog import Catalog
from gateway.wire import Call


class Tried(NamedTuple):
    model: str
    replica: Replica
    failure: Failure | None
    enforced: bool
    """Whether the guard was enforcing, and so whether the attempt is evidence about the replica."""


class Offer(NamedTuple):
    model: str
    replicas: Sequence[Replica]


@dataclass(slots=True)
class Need:
    call: Call
    config: Config
    models: Sequence[str]
    """The one that was asked for, then the fallbacks that may still be used."""
    key: str = ""
    continues: bool = False
    tried: list[Tried] = field(default_factory=list)
    marks: Sequence[Mark] | None = None
    match: Match | None = None

    def offer(self, catalog: Catalog) -> Offer | None:
        """The replicas of the best rank. If all of them are full the request waits, and does not settle for worse."""
        if not self.tried and (ready := catalog.in_rotation(self.config.served_names(self.models[0]))):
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
        if self.continues and not replica.backend.server.engine.can_continue(replica.card):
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
