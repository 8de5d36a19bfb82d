"""An engine's output, in no API's terms."""

import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from gateway.guard import Channel
from gateway.json import Body, Json
from gateway.mend import Mend

# Looking a member up on its enum is slow, and these are needed for every token.
CONTENT, REASONING, ARGUMENTS = Channel.CONTENT, Channel.REASONING, Channel.TOOL_ARGUMENTS


@dataclass(slots=True)
class Call:
    """A tool call, without its arguments."""

    name: str
    id: str = ""


@dataclass(slots=True)
class Delta:
    """A piece of one choice's output. A *part* is a delta that holds a whole run of reasoning or text, or a call."""

    choice: int
    channel: Channel
    text: str
    number: int = 0
    """Tells the parts of one channel apart."""
    opens: Call | None = None

    @property
    def key(self) -> tuple[int, Channel, int]:
        return self.choice, self.channel, self.number


class Finish(NamedTuple):
    choice: int
    reason: str
    """In chat's words: stop, length, tool_calls, or one of the engine's own."""
    stop: str | None = None
    """The stop string that ended it: empty if none did, and None if the engine does not say."""


class Usage(NamedTuple):
    prompt: int
    completion: int
    cached: int = 0
    reasoning: int = 0


@dataclass(slots=True)
class Event:
    """One frame of a stream, or a whole unstreamed body."""

    deltas: Sequence[Delta] = ()
    data: Json | None = None
    """The engine's chunk, if it says more than the other fields here. Chat passes that on."""
    plain: bool = False
    """It is one delta of text and nothing else, so merging it with its neighbours loses nothing."""
    tokens: int | None = None
    """How many the engine has generated so far."""
    prompt_tokens: int | None = None
    finishes: Sequence[Finish] = ()
    error: Any = None
    """What the engine reported, in place of output."""
    raw: Body | None = None
    """The engine's own bytes, on a route that generates no text."""
    chunks: int = 1
    """How many of the engine's frames it stands for."""

    def absorb(self, later: "Event", longest: int, blanks: bool = False) -> bool:
        """Take in the next event's text, if that loses nothing and this one's is shorter than `longest`.

        A blank is taken only with `blanks`: the next attempt writes a last blank again, so its count must be known.
        """
        if not (self.plain and later.plain):
            return False
        own, more = self.deltas[0], later.deltas[0]
        if own.channel is not more.channel or own.choice != more.choice or own.number != more.number:
            return False
        if len(own.text) >= longest or not (blanks or more.text.strip()):
            return False
        self.deltas = (Delta(own.choice, own.channel, own.text + more.text, own.number),)
        self.tokens, self.chunks = later.tokens, self.chunks + later.chunks
        return True


@dataclass(frozen=True, slots=True)
class Ending:
    """The part of a finished attempt that the client has yet to get."""

    events: Sequence[Event]
    parts: Sequence[Delta]
    """The output in those events."""
    finishes: Sequence[Finish]
    usage: Usage
    """Of the whole answer."""
    whole: bool = False
    """The one event is the engine's own unstreamed answer."""
    revised: bool = False
    """The parts or the finishes are no longer what the events say."""
    mends: Sequence[Mend] = ()


def new_call_id() -> str:
    return f"call_{secrets.token_hex(12)}"


def parts_of(deltas: Iterable[Delta]) -> list[Delta]:
    """In the order in which they began."""
    grouped: dict[tuple[int, Channel, int], list[Delta]] = {}
    for delta in deltas:
        if delta.text or delta.opens:
            grouped.setdefault(delta.key, []).append(delta)
    return [replace(run[0], text="".join([delta.text for delta in run])) for run in grouped.values()]


def text_of(parts: Iterable[Delta], channel: Channel) -> str:
    return "".join([part.text for part in parts if part.channel is channel])
