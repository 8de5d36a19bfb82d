"""How a replica's latest ordinary requests went, and whether that calls for quarantine. No I/O; time is an argument."""

import math
from collections import deque
from collections.abc import Iterable, Sequence
from enum import Enum, auto
from typing import NamedTuple

STRIKES = 3
STRIKE_WINDOW = 20
HABIT_WINDOWS = (12, 50)
"""The short one finds a sudden change, and the long one a smaller difference."""
HABIT_MARGIN = 0.25
"""How far a replica's rate must be above its peers'."""
HABIT_EVIDENCE = 12
"""The log of how much likelier two rates must make the record than one would."""
KEPT_REQUESTS = 200


class Fault(Enum):
    STRIKE = auto()
    HABIT = auto()
    SHARED_HABIT = auto()
    """On a request that had failed elsewhere, or went on to. It raises what peers are allowed, and accuses nobody."""


class RequestOutcome(NamedTuple):
    at: float
    with_tools: bool = False
    fault: Fault | None = None
    conversation: int | None = None
    """Needed only with a fault."""


class Share(NamedTuple):
    habits: int
    requests: int

    @property
    def rate(self) -> float:
        return self.habits / self.requests if self.requests else 0

    @property
    def log_likelihood(self) -> float:
        counts = self.habits, self.requests - self.habits
        return sum(count * math.log(count / self.requests) for count in counts if count)

    def is_clearly_above(self, other: "Share") -> bool:
        """A likelihood-ratio test, which asks more of a small sample."""
        together = Share(self.habits + other.habits, self.requests + other.requests)
        evidence = self.log_likelihood + other.log_likelihood - together.log_likelihood
        return self.rate >= other.rate + HABIT_MARGIN and evidence >= HABIT_EVIDENCE


class Conduct:
    """Each gateway keeps its own. However often one conversation fails, it counts once."""

    def __init__(self) -> None:
        self._served: deque[RequestOutcome] = deque(maxlen=KEPT_REQUESTS)

    def add(self, served: RequestOutcome) -> None:
        self._served.append(served)

    def clear(self) -> None:
        self._served.clear()

    @property
    def strikes(self) -> int:
        return _conversations(list(self._served)[-STRIKE_WINDOW:], Fault.STRIKE)

    def struck_out(self) -> str | None:
        """The reason for a quarantine, if its strikes are one."""
        if self.strikes < STRIKES:
            return None
        return f"it failed {STRIKES} of its last {STRIKE_WINDOW} requests, which other replicas answered"

    def stands_out(self, peers: Sequence["Conduct"], with_tools: bool) -> str | None:
        """The reason for a quarantine, if its habits are one.

        Rates follow the traffic, so it is compared on one kind of request, and over one stretch of time.
        """
        alike = self._since(-math.inf, with_tools)
        for window in HABIT_WINDOWS:
            latest = alike[-window:]
            own = Share(_conversations(latest, Fault.HABIT), len(latest))
            if own.rate < HABIT_MARGIN:
                continue
            usual = _with_any_habit([each for peer in peers for each in peer._since(latest[0].at, with_tools)])
            if own.is_clearly_above(usual):
                return (
                    f"it looped or gave a doubtful answer on {own.habits} of its last {own.requests} requests"
                    f"{' with tools' * with_tools}, and its peers on {usual.habits} of {usual.requests}"
                )
        return None

    def _since(self, start: float, with_tools: bool) -> list[RequestOutcome]:
        return [each for each in self._served if each.at >= start and each.with_tools == with_tools]


def _conversations(served: Iterable[RequestOutcome], fault: Fault) -> int:
    return len({each.conversation for each in served if each.fault is fault})


def _with_any_habit(served: Sequence[RequestOutcome]) -> Share:
    return Share(sum(each.fault in (Fault.HABIT, Fault.SHARED_HABIT) for each in served), len(served))
