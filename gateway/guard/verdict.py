"""What the guard concludes."""

from dataclasses import dataclass
from enum import StrEnum

from gateway.guard.inputs import Channel

EXCERPT_CHARS = 200


class Kind(StrEnum):
    FLOOD = "flood"
    LOOP = "loop"
    DRIFT = "drift"
    SALAD = "salad"


@dataclass(slots=True)
class Finding:
    """A detector's suspicion about the text from `onset` to the present."""

    kind: Kind
    onset: int
    progress: float
    """The share of the way to a trip: 1 or more trips."""
    hold: bool
    excerpt: str
    reason: str
    period: int = 0
    """The length of the unit, if the repeat is exact."""


@dataclass(frozen=True, slots=True)
class Trip:
    """Output has degenerated. Offsets count characters in that choice's channel."""

    kind: Kind
    choice: int
    channel: Channel
    onset: int
    detected_at: int
    excerpt: str
    """The repeated unit, or a short piece of the bad output."""
    reason: str
    """Holds no model text, so it is safe for logs and client errors."""
    leaked: bool
    """The client already has too much of the bad output for the answer to be continued."""
