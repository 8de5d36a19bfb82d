"""Whether a replica is in quarantine, and how canaries move it in and out. No I/O; time is an argument."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

MAX_COOLDOWN = 300
RECENT_SECONDS = 3600
"""How long a quarantine lengthens the next one."""
MAX_CANARIES = 4


class Result(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    INCONCLUSIVE = "inconclusive"


class CanaryKind(StrEnum):
    CHAT = "chat"
    COPY = "copy"
    TOOL = "tool"
    DEEP = "deep"
    EMBEDDING = "embedding"


@dataclass(frozen=True, slots=True)
class Standing:
    """Gateways share it, so its times are from the wall clock."""

    quarantined: bool = False
    reason: str = ""
    since: float = 0
    until: float = 0
    """When the cooldown ends, and canaries may readmit it."""
    recent: Sequence[float] = ()
    """When each of its latest cooldowns began."""
    failed: Sequence[str] = ()
    """The kinds of canary that it has failed in this quarantine. It must pass each to be readmitted."""
    depth: int = 0
    """The prompt tokens of the deep canary that it failed."""

    @property
    def never_serves(self) -> bool:
        """The guard cannot see what the copy test finds, so it could not protect a client from this replica."""
        return CanaryKind.COPY in self.failed

    def quarantine(self, reason: str, now: float, cooldown: float) -> "Standing":
        """Quarantined, or kept there for a further and longer cooldown."""
        recent = [*(start for start in self.recent[-99:] if now - start < RECENT_SECONDS), now]
        since, until = self.since if self.quarantined else now, now + min(cooldown * len(recent), MAX_COOLDOWN)
        return replace(self, quarantined=True, reason=reason, since=since, until=until, recent=recent)

    def failing(self, kind: CanaryKind, depth: int) -> "Standing":
        return replace(self, failed=sorted({*self.failed, kind.value}), depth=depth or self.depth)

    def readmitted(self, reason: str, now: float) -> "Standing":
        return Standing(False, reason, now, 0, self.recent)

    def verdict(self, canaries: Sequence[Result]) -> Result | None:
        """What these canaries show, or None if it takes another."""
        passes, failures = (2, 1) if self.quarantined else (1, 2)
        if canaries.count(Result.FAILED) >= failures:
            return Result.FAILED
        if canaries.count(Result.PASSED) >= passes:
            return Result.PASSED
        return Result.INCONCLUSIVE if len(canaries) >= MAX_CANARIES else None

    def judged(self, verdict: Result, reason: str, now: float, cooldown: float) -> "Standing":
        if verdict is Result.FAILED:
            return self.quarantine(reason, now, cooldown)
        if not self.quarantined:
            return self
        if verdict is Result.PASSED:
            return self.readmitted(reason, now)
        return replace(self, until=now + min(cooldown, MAX_COOLDOWN))
