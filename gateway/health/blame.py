"""What clients' requests show about the replicas that served them."""

import time
from collections.abc import Mapping, Sequence
from functools import partial

from gateway.balance.conversations import Unanswered, conversation_of
from gateway.balance.dispatch import Lease
from gateway.balance.routing import PastAttempt, Routing, may_be_outage
from gateway.balance.salts import Salts
from gateway.failure import Cause, Failure, Trait
from gateway.fleet.backend import Backend
from gateway.fleet.conduct import Fault, RequestOutcome
from gateway.fleet.replica import Replica
from gateway.fleet.roster import Roster
from gateway.health.cures import SALTED_CONVERSATIONS
from gateway.health.monitor import Monitor
from gateway.health.ordinary import grammar_explains, is_ordinary, may_fetch
from gateway.request import Request
from gateway.telemetry import AttemptReport, Grounds
from gateway.text import CHARS_PER_TOKEN


class Blame:
    def __init__(
        self, roster: Roster, monitors: Mapping[Backend, Monitor], unanswered: Unanswered, salts: Salts
    ) -> None:
        self._salts = salts
        self._unanswered = unanswered
        self._roster = roster
        self._monitors = monitors

    def attempt_ended(self, request: Request, lease: Lease, step: AttemptReport, enforced: bool) -> None:
        replica, backend = lease.replica, lease.replica.backend
        backend.last_used = time.time()
        replica.activity.add(time.time(), step.trip is not None)
        if step.failure is None:
            backend.failures, backend.timed_out = 0, False
            lease.succeeded(step, request.choices)
            replica.answered(request.route)
        elif _let_down(step.failure):
            backend.load.failed()
            self._investigate(replica, step.failure, enforced)

    def found_no_answer(self, routing: Routing) -> None:
        """Nobody else could answer it, so a replica that it found flooding gets a deep canary."""
        request = routing.request
        if not (request.enforced and is_ordinary(request)):
            return
        for each in routing.counted:
            replica, step = each.replica, each.step
            garbage = each.failure is not None and each.failure.cause in (Cause.FLOOD, Cause.SALAD)
            if not garbage or grammar_explains(request, step) or time.time() < replica.no_deep_until:
                continue
            if replica.takes_canaries and not replica.standing.quarantined:
                prompt = step.prompt_tokens or sum(map(len, request.texts)) // CHARS_PER_TOKEN
                replica.depth_wanted = max(replica.depth_wanted, (prompt + step.tokens) // request.choices, 1)
                self._roster.refresh()

    def request_ended(self, routing: Routing) -> None:
        request, tried = routing.request, routing.tried
        failed = [each.replica.backend for each in tried if _let_down(each.failure)]
        for backend in failed:
            backend.load.rescue_ended()
        answered = bool(tried) and tried[-1].failure is None
        if failed or answered:
            self._unanswered.turn_ended(request, () if answered else {backend.name for backend in failed})
        if self._salts.request_ended(routing) and is_ordinary(request):
            self._salt_helped(tried[-1].replica.backend, request)
        if request.mode == "enforce" and not request.observe_only and is_ordinary(request):
            # Its first attempt speaks for each replica.
            for each in {each.replica: each for each in reversed(_telling(tried))}.values():
                same_engine = each.replica.backend.last_missed < routing.began and not each.was_cured
                if same_engine and not each.replica.standing.quarantined and not grammar_explains(request, each.step):
                    self._record(each, routing)

    def _salt_helped(self, backend: Backend, request: Request) -> None:
        if len(backend.salted) < SALTED_CONVERSATIONS:
            backend.salted.add(conversation_of(request))
        self._roster.refresh()

    def _investigate(self, replica: Replica, failure: Failure, enforced: bool) -> None:
        backend = replica.backend
        if (monitor := self._monitors.get(backend)) is None:
            return
        if failure.cause is Cause.STALL:
            backend.timed_out, replica.last_stalled = True, time.time()
        elif failure.cause is Cause.UNREACHABLE:
            self._roster.reach_changed(backend, backend.unreachable(failure.message, time.time()))
        elif failure.cause is Cause.NULL_VECTOR:
            replica.generates = replica.generates or False
        if failure.cause is Cause.MISCONFIGURED or may_be_outage(failure):
            monitor.probe_due.set()
        doubted_again = failure.cause is Cause.DOUBT and backend.load.failures_running > 1
        if enforced and replica.takes_canaries and (failure.has(Trait.CANARY) or doubted_again):
            replica.suspected = True
            monitor.canaries.due.set()

    def _record(self, tried: PastAttempt, routing: Routing) -> None:
        request, replica = routing.request, tried.replica
        fault = fault_in(tried, routing.tried, request)
        replica.conduct.add(
            RequestOutcome(time.time(), request.has_tools, fault, conversation_of(request) if fault else None)
        )
        if fault is Fault.HABIT:
            peers = [peer.conduct for peer in self._roster.catalog.models.get(tried.model, ()) if peer is not replica]
            if reason := replica.conduct.stands_out(peers, request.has_tools):
                self._roster.quarantine(replica, reason, Grounds.HABIT, tried.step)
        elif fault is Fault.STRIKE and replica.conduct.struck_out():
            monitor = self._monitors.get(replica.backend)
            if monitor and tried.failure and tried.failure.has(Trait.OUTAGE):
                # A backend that is going down fails the probe, which wipes out its strikes.
                monitor.after_next_probe(replica, partial(self._strike_out, replica, tried.step))
            else:
                self._strike_out(replica, tried.step)

    def _strike_out(self, replica: Replica, cause: AttemptReport) -> None:
        if reason := replica.conduct.struck_out():
            self._roster.quarantine(replica, reason, Grounds.STRIKES, cause)


def fault_in(attempt: PastAttempt, attempts: Sequence[PastAttempt], request: Request) -> Fault | None:
    """What one of an ordinary request's attempts counts as, now that the request has ended."""
    failure, last = attempt.failure, attempts[-1]
    if failure is None:
        return None
    if last.failure is None and last.step.spared and last.step.spared.kind == failure.cause.label:
        return None  # a patient attempt delivered the same kind of text, so it was meant
    if failure.has(Trait.HABIT):
        elsewhere = [each for each in _telling(attempts) if each.replica is not attempt.replica]
        return Fault.SHARED_HABIT if any(each.failure for each in elsewhere) else Fault.HABIT
    outdone = last.failure is None and last.model == attempt.model and last.replica is not attempt.replica
    excused = failure.cause in (Cause.SERVER_ERROR, Cause.STALL) and may_fetch(request)
    return Fault.STRIKE if failure.has(Trait.STRIKE) and outdone and not excused else None


def _telling(attempts: Sequence[PastAttempt]) -> list[PastAttempt]:
    """Those that say something of a replica's answers, as one that was refused or cancelled does not."""
    return [
        each
        for each in attempts
        if each.failure is None or each.failure.has(Trait.STRIKE) or each.failure.has(Trait.HABIT)
    ]


def _let_down(failure: Failure | None) -> bool:
    """Whether a replica that should have answered did not."""
    return failure is not None and failure.has(Trait.RETRY) and not failure.has(Trait.FREE)
