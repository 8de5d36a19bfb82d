"""The changes that the gateway makes to a turn or a request, where the meaning is plain."""

from enum import StrEnum
from typing import Self


class Mend(StrEnum):
    """The value is a metric's label. `meaning` is an incident's message, and follows the replica's name."""

    meaning: str

    def __new__(cls, label: str, meaning: str) -> Self:
        member = str.__new__(cls, label)
        member._value_, member.meaning = label, meaning
        return member

    RETYPED_VALUE = "retyped_value", "sent a call's value as a string, which was given its schema's type"
    EMPTY_ARGUMENTS = "empty_arguments", "sent a call with no arguments at all, which were given as an empty object"
    CALL_ID = "call_id", "gave a call no id or a used one, so it got a new one"
    EXTRA_CALLS = "extra_calls", "made more calls than the request allows, so the rest were left out"
    THINKING_MARKER = "thinking_marker", "ended its thought inside its answer, so the marker was taken out"
    CLOSED_THOUGHT = "closed_thought", "did not stop thinking, so its thought was closed"
    THINKING_OFF = "thinking_off", "did not stop thinking, so it was asked again with thinking off"

    TOKEN_LIMIT = "token_limit", "had no room for the token limit, so it was given the room that is left"
    EFFORT = "effort", "does not take that reasoning effort, so it was given the nearest"
    SYSTEM_TURN = "system_turn", "takes a system turn only at the start, so a later one became a user turn"
    EARLIER_CALL = "earlier_call", "was given an earlier call's broken arguments inside an object"
    SURROGATE = "surrogate", "was given U+FFFD in place of half a surrogate pair"
    IMAGES = "images", "takes fewer images, so the oldest became a line of text"
    FILE = "file", "cannot be given a file, so it was told of it in a line of text"


OF_REQUESTS = frozenset(
    {Mend.TOKEN_LIMIT, Mend.EFFORT, Mend.SYSTEM_TURN, Mend.EARLIER_CALL, Mend.SURROGATE, Mend.IMAGES, Mend.FILE}
)
"""The others mend an answer."""
