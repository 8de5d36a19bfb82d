"""Judges a model's output as it streams: text in, verdict out, no I/O.

A `ChoiceGuard` watches one choice of one attempt. Each channel, and each tool call, is a *track*, which four *signals*
read every 64 characters:

- `period`: the text ends in an exact repeat (a flood or a loop);
- `novelty`: little of the recent text is new (drift);
- `salad`: its characters do not add up to sentences or data;
- `debris`: it holds what a working engine does not write, such as control tokens or U+FFFD.

A signal's *finding* grows until it *trips*, and the text waits meanwhile. Signals are quick and sometimes wrong, so a
guard can be told to *be patient*: it then waits to see whether the repetition ends.

How the text was cut into deltas can change what waits, and the verdict on a run of "!", which is also judged at the end
of each delta. It changes no other verdict on text.
"""

from gateway.guard.conversation import repeated_calls
from gateway.guard.debris import count_control_tokens, without_control_tail
from gateway.guard.guard import MAX_HIDDEN_TOKENS, ChoiceGuard
from gateway.guard.prompt import Prompt, Turn
from gateway.guard.salad import may_end_in_salad
from gateway.guard.verdict import Channel, Kind, Trip

__all__ = [
    "MAX_HIDDEN_TOKENS",
    "Channel",
    "ChoiceGuard",
    "Kind",
    "Prompt",
    "Trip",
    "Turn",
    "count_control_tokens",
    "may_end_in_salad",
    "repeated_calls",
    "without_control_tail",
]
