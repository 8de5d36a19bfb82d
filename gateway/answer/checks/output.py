"""What the checks read: all that one choice wrote in a turn, shown or not."""

from collections.abc import Sequence
from typing import NamedTuple

from gateway.answer.checks.schema import Schemas
from gateway.answer.events import Delta, Finish


class Output(NamedTuple):
    reasoning: str
    text: str
    calls: Sequence[Delta]
    finish: Finish
    schemas: Schemas
    tokens: int = 0
    """The latest attempt's."""
    hidden_tokens: int = 0
    """So many of them came after its last visible output."""
    continued: bool = False
    owes_call: bool = False
    """The attempt was made for the sake of a call."""
