"""One unit of an engine's output, and the text in it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import orjson

from gateway.guard import Channel, Delta

Json = dict[str, Any]

# Looking a member up on its enum is slow, and these are needed for every token.
CONTENT, REASONING = Channel.CONTENT, Channel.REASONING


class Finish(NamedTuple):
    choice: int
    at_limit: bool = False
    in_tool_call: bool = False
    """Some engines report a tool call even when the token limit cut it."""


@dataclass(slots=True)
class Event:
    """One frame of a stream, or a whole unstreamed body."""

    raw: bytes | None
    """The engine's own bytes. Whoever changes `data` sets this to None."""
    data: Json
    deltas: Sequence[Delta] = ()
    finishes: Sequence[Finish] = ()
    tokens: int | None = None
    """Tokens generated so far, if the engine says."""
    prompt_tokens: int | None = None
    whole: bool = False

    @property
    def has_output(self) -> bool:
        for delta in self.deltas:  # noqa: SIM110 - on the path of every token, where any() costs three times as much
            if delta.text or delta.name:
                return True
        return False

    def put(self, holder: Json, key: str, value: object) -> None:
        """Change a field of `data`, or of an object in it, keeping the engine's bytes if it already has that value."""
        if holder.get(key, value) != value:
            holder[key] = value
            self.raw = None

    def drop_usage(self) -> None:
        """Engines write it last, on every token, and cutting it off costs far less than serialising the rest."""
        raw, self.raw = self.raw, None
        # With no brace after its own, it can only be the last field of the outermost object.
        if raw and (at := raw.rfind(b',"usage":{')) > 0 and raw.find(b"}", at) == len(raw) - 2:
            self.raw = raw[:at] + b"}"
        del self.data["usage"]


class Slot(NamedTuple):
    """Where a piece of generated text sits in a whole answer."""

    choice: int
    channel: Channel
    holder: Json
    key: str
    call: int = 0
    name: str = ""

    def delta(self) -> Delta:
        value = self.holder.get(self.key) or ""
        text = value if isinstance(value, str) else orjson.dumps(value).decode()
        return Delta(self.choice, self.channel, text, self.call, self.name)


def text_in(value: object) -> str:
    """A field that must be text or null. Anything else is a malformed event."""
    if value is None:
        return ""
    if not isinstance(value, str):
        raise TypeError("expected text")
    return value


def data_frame(data: Json) -> bytes:
    return b"data: " + orjson.dumps(data) + b"\n\n"


def named_frame(data: Json) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (data["type"].encode(), orjson.dumps(data))
