"""What the guard is given."""

from dataclasses import dataclass
from enum import StrEnum


class Channel(StrEnum):
    CONTENT = "content"
    REASONING = "reasoning"
    TOOL_ARGUMENTS = "tool_arguments"


@dataclass(slots=True)
class Delta:
    """A piece of one choice's output. `call` numbers a tool call, and `name` is set on the delta that opens it."""

    choice: int
    channel: Channel
    text: str
    call: int = 0
    name: str = ""


@dataclass(slots=True)
class End:
    """A choice finished. `hidden_tokens` is how many tokens the engine counted since the last visible output."""

    choice: int
    at_limit: bool = False
    hidden_tokens: int = 0


@dataclass(frozen=True, slots=True)
class Rules:
    hold: bool = True
    """False only observes: every item is returned at once, even after a trip."""
    max_held_chars: int = 4000
    hold_tool_calls: bool = True
    silence_expected: bool = False
    """A tool parser or hidden reasoning explains empty deltas and hidden tokens."""
    short_answer: bool = False
    """Thresholds for a canary: about 48 tokens of prose."""
