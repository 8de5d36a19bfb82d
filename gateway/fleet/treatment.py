"""What has been done to a backend to make it sound, and what is being done now. No I/O; time is an argument."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

HOUR = 3600


class Cure(StrEnum):
    WAKE = "wake"
    FLUSH = "flush"
    RESTART = "restart"
    GIVE_UP = "give_up"
    SLEEP = "sleep"


DOING = {
    Cure.WAKE: "being woken",
    Cure.FLUSH: "having its cache flushed",
    Cure.RESTART: "being restarted",
    Cure.SLEEP: "being put to sleep",
}


@dataclass(frozen=True, slots=True)
class Treatment:
    """Gateways share it and it outlives them, so its times are from the wall clock."""

    cure: str | None = None
    """The latest one."""
    began: float = 0
    ends: float = 0
    """While the cure runs this is its deadline, so that a gateway which dies meanwhile keeps no backend out."""
    flushed: float = 0
    restarts: Sequence[float] = ()
    """Those that the gateway decided on. An operator's own do not count toward the limit."""
    gave_up: float = 0

    def doing(self, now: float) -> Cure | None:
        return Cure(self.cure) if self.cure and now < self.ends else None

    def recent_restarts(self, now: float) -> list[float]:
        return [when for when in self.restarts if now - when < HOUR]

    def begun(self, cure: Cure, now: float, seconds: float) -> "Treatment":
        flushed = now if cure is Cure.FLUSH else self.flushed
        return replace(self, cure=cure, began=now, ends=now + seconds, flushed=flushed)

    def with_restart(self, now: float) -> "Treatment":
        return replace(self, restarts=[*self.recent_restarts(now), now], gave_up=0)
