"""What the guard concludes."""

from dataclasses import dataclass
from enum import StrEnum

EXCERPT_CHARS = 200
TOLERATED_DRIFT_CHARS = 1000


class Channel(StrEnum):
    CONTENT = "content"
    REASONING = "reasoning"
    TOOL_ARGUMENTS = "tool_arguments"


class Kind(StrEnum):
    FLOOD = "flood"
    LOOP = "loop"
    DRIFT = "drift"
    SALAD = "salad"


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
    tolerated: int
    """An answer that has been shown up to here, and no further, can be continued."""
    structured: bool = False
    """It is in tool arguments or structured text, where a repetition penalty would alter data."""
    confirmed: bool = False
    """It outlasted patience, or reached the token limit while being waited for."""
    repeats: bool = False
    """The excerpt repeats exactly."""

    @property
    def sound_chars(self) -> int:
        """The onset is that of the second copy, and a flood's first copy is garbage too."""
        return max(self.onset - (len(self.excerpt) if self.kind is Kind.FLOOD and self.repeats else 0), 0)


@dataclass(slots=True)
class Finding:
    """A signal's suspicion about the text from `onset` to the present."""

    kind: Kind
    onset: int
    progress: float
    """The share of the way to a trip: 1 or more trips."""
    unit: str
    """What repeats, or else a sample."""
    reason: str
    hold: bool = True
    structured: bool = False
    may_be_meant: bool = True
    """False for output that nothing is patient with."""
    repeats: bool = False
    """`unit` is what repeats, and `onset` is where its second copy begins."""

    @property
    def tolerated(self) -> int:
        """No whole copy of a repeated unit may have been shown. The start of drift can only be guessed."""
        if self.kind is Kind.DRIFT:
            return self.onset + TOLERATED_DRIFT_CHARS
        return self.onset + (len(self.unit) - 1 if self.repeats else 0)
