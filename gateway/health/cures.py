"""The cures, mildest first, and which of them a backend gets next. No I/O; time is an argument.

Like a controller, `next_step` looks only at how things stand, so a gateway can stop at any moment and any other can
go on from there. The mildest cure, a new cache salt, belongs to one request, and so is in `balance/salts.py`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from gateway.fleet.treatment import HOUR, Cure, Treatment

SALTED_CONVERSATIONS = 3
"""When a new salt has helped this many, the prefix cache is likely to hold more bad entries."""


@dataclass(frozen=True, slots=True)
class Case:
    """All that the choice of a backend's next cure depends on."""

    now: float
    treatment: Treatment
    max_restarts: int
    cooldown: float
    up: bool = False
    """It answers its probes, is awake, and is not drained."""
    asleep_since: float | None = None
    """None unless it may be woken, and a request has nowhere else to go."""
    quarantined_since: float | None = None
    last_failed: float | None = None
    """When its canaries last failed. This and `quarantined_since` are None unless canaries keep it out."""
    awaits_canaries: bool = False
    salted_conversations: int = 0
    idle_since: float | None = None
    can_flush: bool = False
    can_restart: bool = False
    sleep_after: float | None = None


class Step(NamedTuple):
    cure: Cure
    at: float


def next_step(case: Case) -> Step | None:
    """The mildest cure that is called for, and when it is due."""
    if case.treatment.doing(case.now):
        return None
    return next((Step(cure, at) for cure, due in _LADDER.items() if (at := due(case)) is not None), None)


def could_follow(case: Case) -> bool:
    """Whether failed canaries would lead to a cure, and so whether a request gains by waiting for their verdict."""
    return _flush_is_untried(case) or (case.can_restart and not _has_given_up(case))


def _wake(case: Case) -> float | None:
    if case.asleep_since is None:
        return None
    failed_to_wake = case.treatment.cure == Cure.WAKE and case.treatment.began > case.asleep_since
    return case.treatment.ends + case.cooldown if failed_to_wake else case.now


def _flush(case: Case) -> float | None:
    # A flush spoils the running requests' cache, so a sound engine gets one only while it is idle.
    poisoned = case.salted_conversations >= SALTED_CONVERSATIONS and case.up and case.idle_since is not None
    return case.now if _flush_is_untried(case) and (_still_fails(case) or poisoned) else None


def _restart(case: Case) -> float | None:
    if not (case.can_restart and _still_fails(case)):
        return None
    recent = case.treatment.recent_restarts(case.now)
    if len(recent) < case.max_restarts:
        return _last_restart(case) + case.cooldown * 2.0 ** (len(recent) - 1) if recent else case.now
    return recent[-case.max_restarts] + HOUR if _has_given_up(case) else None


def _give_up(case: Case) -> float | None:
    # A command may return before its engine has stopped, so the last restart is given time to show.
    return _last_restart(case) + case.cooldown if case.can_restart and _still_fails(case) else None


def _sleep(case: Case) -> float | None:
    if not (case.up and case.sleep_after and case.idle_since) or case.last_failed or case.awaits_canaries:
        return None
    return case.idle_since + case.sleep_after


_LADDER: Mapping[Cure, Callable[[Case], float | None]] = {
    Cure.WAKE: _wake,
    Cure.FLUSH: _flush,
    Cure.RESTART: _restart,
    Cure.GIVE_UP: _give_up,
    Cure.SLEEP: _sleep,
}
"""Each rule gives the time at which its cure is due, or None if that cure is not called for."""


def _still_fails(case: Case) -> bool:
    """Only canaries that ran after the last cure say that it did not help."""
    return case.up and not case.awaits_canaries and (case.last_failed or 0) > case.treatment.ends


def _last_restart(case: Case) -> float:
    treatment = case.treatment
    return treatment.ends if treatment.cure == Cure.RESTART else max(treatment.restarts, default=0)


def _flush_is_untried(case: Case) -> bool:
    return case.can_flush and case.treatment.flushed < (case.quarantined_since or case.now)


def _has_given_up(case: Case) -> bool:
    return case.quarantined_since is not None and case.treatment.gave_up >= case.quarantined_since
