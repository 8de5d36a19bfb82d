"""The ways in which a further attempt can take up an answer."""

from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True, slots=True)
class Afresh:
    """The engine gets the client's own prompt. If the client has reasoning, the new reasoning follows that."""

    tokens: int = 0
    """How many the client has, of those that the attempt will not write again."""
    calls_only: bool = False
    """The client has the turn's text, so only the attempt's calls are kept."""
    without_thinking: bool = False


@dataclass(frozen=True, slots=True)
class Continue:
    tokens: int
    """How many the client has, apart from the overlap."""
    prefill_tokens: int
    reasoning: str
    prefix: str
    overlap: str
    """What the client has beyond the prefix. The engine will write it again."""


@dataclass(frozen=True, slots=True)
class CloseThought:
    """The model goes on from the end of a thought that it did not end itself."""

    tokens: int
    reasoning: str
    without_thinking: bool = False
    """The engine cannot take a closed thought, so it is asked for an answer with none."""

    @property
    def prefill_tokens(self) -> int:
        return 0 if self.without_thinking else self.tokens


@dataclass(frozen=True, slots=True)
class Impossible:
    why: str


Start = Afresh | Continue | CloseThought


class Redo(NamedTuple):
    """What further attempts change, once a turn has failed a check."""

    most_tokens: int | None = None
    """Set after a bad call. The attempt then starts afresh and goes up unstreamed, where no guard could stop it."""
    strict: frozenset[str] = frozenset()
    """The tools whose schemas the engine is asked to enforce."""
    without_tools: bool = False
