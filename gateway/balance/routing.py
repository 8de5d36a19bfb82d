"""What a request needs of the fleet, and so which replicas may take its next attempt. No I/O."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gateway.balance.affinity import Mark, Match
from gateway.config import Config
from gateway.failure import Cause, Failure, Refusal, Trait
from gateway.fleet.catalog import Catalog
from gateway.fleet.replica import Replica
from gateway.guard import Trip
from gateway.request import Request
from gateway.telemetry import AttemptReport


class PastAttempt(NamedTuple):
    model: str
    replica: Replica
    step: AttemptReport
    ended: float = 0
    salt: str | None = None

    @property
    def failure(self) -> Failure | None:
        return self.step.failure

    @property
    def trip(self) -> Trip | None:
        return self.step.trip

    @property
    def was_reshaped(self) -> bool:
        """The next attempt is this one in another form, such as with a refusal mended or a thought closed."""
        return self.failure is not None and self.failure.has(Trait.RESHAPED)

    @property
    def was_unreachable(self) -> bool:
        return self.failure is not None and self.failure.cause is Cause.UNREACHABLE

    @property
    def met_an_outage(self) -> bool:
        """Its connection failed, and so did a later probe's. The engine never saw it, so it costs no attempt."""
        return self.was_unreachable and self.replica.backend.last_gone > self.ended

    @property
    def awaits_probe(self) -> bool:
        """Its engine may be going down, in which case all attempts would be spent within milliseconds."""
        return (
            self.failure is not None and may_be_outage(self.failure) and self.replica.backend.last_probed < self.ended
        )

    @property
    def was_cured(self) -> bool:
        standing = self.replica.standing
        return not standing.quarantined and standing.since > self.ended


def may_be_outage(failure: Failure) -> bool:
    return failure.has(Trait.OUTAGE) or failure.cause is Cause.UNREACHABLE


class Offer(NamedTuple):
    model: str
    replicas: Sequence[Replica]
    awaiting: str | None = None
    """With no replicas: which are expected back, and why they are away."""
    after_probe: Sequence[Replica] = ()
    """Those that will do if their next probe passes. No later request takes their slots meanwhile."""


class _Rank(NamedTuple):
    """The lowest is the best."""

    tier: int
    model_position: int
    failures: int
    suspected: bool
    """A second flood would end the request, so a replica whose canaries are pending comes later."""


@dataclass(slots=True)
class Routing:
    request: Request
    config: Config
    models: Sequence[str]
    """The one that was asked for, then the fallbacks that may still be used."""
    key: str = ""
    continues: bool = False
    """The next attempt carries on a cut answer, which not every replica can do."""
    tried: list[PastAttempt] = field(default_factory=list)
    marks: Sequence[Mark] | None = None
    match: Match | None = None
    began: float = field(default_factory=time.time)
    limit_reached: str | None = None
    """Why it may have no further attempt, as a sentence for the client. A cure or an outage gives attempts back."""
    given_back: int = 0
    """How many of `tried` a cure has given back."""

    @property
    def counted(self) -> list[PastAttempt]:
        """The attempts that count toward its limits."""
        return [each for each in self.tried[self.given_back :] if not each.met_an_outage]

    def take_back_if_cured(self) -> None:
        """This happens once only, or a prompt that breaks its engine would use up all of the engine's restarts."""
        if self.tried and not self.given_back and any(each.was_cured for each in self.tried):
            self.given_back, self.limit_reached = len(self.tried), None
        elif self.limit_reached and self.tried[-1].met_an_outage:
            self.limit_reached = None

    def offer(self, catalog: Catalog) -> Offer | None:
        """The replicas of the best rank. If all of them are full the request waits, and does not settle for worse."""
        any_will_do = not (self.tried or self.request.prefilled)
        if any_will_do and (ready := catalog.in_rotation(self.config.served_names(self.models[0]))):
            return Offer(self.models[0], ready)
        if self.tried and (last := self.tried[-1]).was_reshaped and self._could_serve(last.replica):
            return Offer(last.model, [last.replica])  # It has the conversation's cache, and the mend is for it.
        ranked: dict[_Rank, list[Replica]] = {}
        for position, replica, failures in () if self.limit_reached else self._candidates(catalog):
            # A few canaries on one that has just returned take less than a second failure, which may end the request.
            if self._could_serve(replica) or (replica.is_about_to_return and self.counted and not failures):
                rank = _Rank(_tier(replica, failures), position, len(failures), replica.suspected)
                ranked.setdefault(rank, []).append(replica)
        if (best := min(ranked, default=None)) is None:
            return None
        unprobed = {each.replica for each in self.tried if each.awaits_probe}
        available = [replica for replica in ranked[best] if replica.available]
        ready = [replica for replica in available if replica not in unprobed]
        return Offer(self.models[best.model_position], ready, after_probe=() if ready else available)

    def expected(self, catalog: Catalog, since: float) -> list[Replica]:
        """The replicas that are worth waiting for when there is no offer. `since` is when the wait began."""
        earliest = since - self.config.queue.timeout
        return [
            replica
            for _, replica, failures in self._candidates(catalog)
            if replica.backend.is_expected_back(earliest) and self._would_serve(replica, failures)
        ]

    def has_larger_context(self, catalog: Catalog, model: str, replica: Replica) -> bool:
        """Whether the request could go on to another replica if it overflowed this one."""
        return any(
            (other.card.context or 0) > (replica.card.context or 0) and self._suits(model, other)
            for other in catalog.in_rotation(self.config.served_names(model))
        )

    def require_prefill(self, catalog: Catalog) -> None:
        """Raises a Refusal if every replica would take the client's unfinished turn for a finished one."""
        replicas = [each for model in self.models for each in catalog.replicas(self.config.served_names(model))]
        if replicas and not any(each.target.takes_prefill(self.request) for each in replicas):
            problem = "This model's engine cannot continue a prefill. End the conversation with a user's turn."
            raise Refusal(Cause.INVALID_REQUEST, problem, "messages")

    def _candidates(self, catalog: Catalog) -> Iterator[tuple[int, Replica, list[Failure]]]:
        """Those that suit the request, whatever their state, each with its model's position and its failures."""
        counted = [each for each in self.counted if not each.was_reshaped]
        for position, model in enumerate(self.models):
            for replica in catalog.replicas(self.config.served_names(model)):
                if self._suits(model, replica):
                    failures = [each.failure for each in counted if each.replica is replica and each.failure]
                    yield position, replica, failures

    def _suits(self, model: str, replica: Replica) -> bool:
        if any(each.replica is replica and each.failure and each.failure.has(Trait.MISFIT) for each in self.tried):
            return False
        if self.continues and not replica.target.continues(self.request):
            return False
        if self.request.prefilled and not replica.target.takes_prefill(self.request):
            return False
        return all(
            model == tried.model and (replica.card.context or 0) > (tried.replica.card.context or 0)
            for tried in self.tried
            if tried.failure and tried.failure.cause is Cause.OVERFLOW
        )

    def _could_serve(self, replica: Replica) -> bool:
        return not (self._is_away(replica) or self._is_barred(replica))

    def _is_away(self, replica: Replica) -> bool:
        failures = [each.failure for each in self.tried if each.replica is replica and each.failure]
        # Sent back to a hung engine, it would wait out `timeouts.first_token`, and hold up the cure for as long.
        may_hang = replica.awaits_cure and any(each.cause is Cause.STALL for each in failures)
        return not replica.available or may_hang or (bool(failures) and replica.backend.failures > 0)

    def _is_barred(self, replica: Replica) -> bool:
        standing = replica.standing
        refused = standing.never_serves or self.config.health.last_replica == "refuse"
        return standing.quarantined and (refused or replica.backend.cure_is_due)

    def _would_serve(self, replica: Replica, failures: Sequence[Failure]) -> bool:
        """Whether it would take the request once it is back, or cured."""
        readmission_may_follow = replica.awaits_cure or (replica.standing.quarantined and self._is_away(replica))
        if not self.limit_reached:
            return self._is_away(replica) or readmission_may_follow
        last = self.tried[-1]
        if last.replica is replica and last.awaits_probe and last.was_unreachable:
            return True
        return readmission_may_follow and not self.given_back and any(each.has(Trait.CANARY) for each in failures)


def _tier(replica: Replica, failures: Sequence[Failure]) -> int:
    """A fallback comes after a replica's second chance, but before its third, and before a quarantined replica."""
    if replica.standing.quarantined:
        return 2
    return int(len(failures) > 1 or any(failure.has(Trait.UNWILLING) for failure in failures))
