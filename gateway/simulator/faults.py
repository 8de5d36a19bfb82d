"""The ways in which an engine can be told to fail, and the queue that hands them to requests."""

import asyncio
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, cycle, repeat
from random import Random
from typing import Any, Literal

from gateway.simulator.tokens import Channel, Token, split_tokens
from gateway.simulator.vocabulary import WORDS

Json = dict[str, Any]
Until = Literal["flushed", "restarted", "healed"]

_INNER_WORD = re.compile(r" [a-z]+")
_SALAD_SCRAPS = ("的", "ировать", "_ptr", "ğı", "});", "에서", "�", "Ġ", "ација", "ください", "0x", "ال", "ness", "\\")


@dataclass(frozen=True)
class Fault:
    """Anything that `SimulatedEngine.fail` takes."""


@dataclass(frozen=True)
class HttpError(Fault):
    """Refuses the request, in the engine's own error shape unless `body` is given."""

    status: int = 500
    message: str = "Internal server error"
    body: bytes | None = None
    content_type: str = "application/json"
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class NullVectors(Fault):
    """Every number of an embedding is NaN, which JSON writes as null. It strikes /v1/embeddings alone."""


@dataclass(frozen=True)
class TokenFault(Fault):
    """Strikes in place of token `at`, counted over all that the request generates, or else just before the finish."""

    at: int = 0


@dataclass(frozen=True)
class Degeneration(TokenFault):
    """Replaces the rest of the answer, up to the token limit."""

    def tokens(self, channel: Channel) -> Iterator[Token]:
        raise NotImplementedError


@dataclass(frozen=True)
class Flood(Degeneration):
    unit: str = "!"

    def tokens(self, channel: Channel) -> Iterator[Token]:
        return repeat(Token(channel, self.unit))


@dataclass(frozen=True)
class Loop(Degeneration):
    sentence: str = " Wait, let me check that once more before I go on."

    def tokens(self, channel: Channel) -> Iterator[Token]:
        return cycle(Token(channel, text) for text in split_tokens(self.sentence))


@dataclass(frozen=True)
class StubbornLoop(Loop):
    """The model's own loop, for `times=None`: a continuation keeps it up, and only a `repetition_penalty` escapes it.

    Here `at` counts from the start of the answer, with the part that a continuation was given.
    """


@dataclass(frozen=True)
class Drift(Degeneration):
    """One sentence over and over, never quite the same."""

    def tokens(self, channel: Channel) -> Iterator[Token]:
        random = Random(self.at)
        while True:
            verb = random.choice(("check", "verify", "confirm", "review", "examine"))
            thing = random.choice(WORDS["THING"])
            sentence = f" Wait, I still need to {verb} the {thing} again to be sure that the result is correct."
            yield from (Token(channel, text) for text in split_tokens(sentence))


@dataclass(frozen=True)
class Salad(Degeneration):
    """Pieces of words in several scripts, as from corrupted weights."""

    def tokens(self, channel: Channel) -> Iterator[Token]:
        random = Random(self.at)
        while True:
            word = random.choice(WORDS["DID"])
            scraps = (random.choice(_SALAD_SCRAPS), chr(random.randrange(0x4E00, 0x9FA5)), word[2:].title(), f" {word}")
            yield Token(channel, random.choice(scraps))


@dataclass(frozen=True)
class EmptyDeltas(Degeneration):
    def tokens(self, channel: Channel) -> Iterator[Token]:
        return repeat(Token(channel, ""))


@dataclass(frozen=True)
class HiddenTokens(Degeneration):
    """Tokens that are counted but make no events."""

    def tokens(self, channel: Channel) -> Iterator[Token]:
        return repeat(Token(channel, "", hidden=True))


@dataclass(frozen=True)
class Replace(Degeneration):
    """Writes `output`, then `endless` over and over if there is any, and ends with `finish` or as an engine would.

    Replace(0, thinks("Hm.") + says("Here:") + calls("{}", name="open", index=0), finish="stop")
    Replace(0, calls('{"page": 1}'), endless=(Token("content", "<pad>"),))
    """

    output: tuple[Token, ...] = ()
    endless: tuple[Token, ...] = ()
    finish: str | None = None

    def tokens(self, channel: Channel) -> Iterator[Token]:
        return chain(self.output, cycle(self.endless))


@dataclass(frozen=True)
class Damage(TokenFault):
    """Spoils the rest of the answer, which still ends as it would have. Each kind fails the copy test.

    "raw_spaces" writes `Ġ` for each space and `Ċ` for each line break; "commas" writes a pair of commas, or now and
    then one, for each token; "shuffled" keeps the sentences' shape and shuffles their words. For a replica that is
    damaged throughout, canaries included: `engine.fail(Damage(kind="commas"), times=None)`.
    """

    kind: Literal["raw_spaces", "commas", "shuffled"] = "raw_spaces"

    def spoil(self, tokens: list[Token]) -> list[Token]:
        texts = [token.text for token in tokens]
        random = Random("".join(texts))
        if self.kind == "raw_spaces":
            texts = [text.replace(" ", "Ġ").replace("\n", "Ċ") for text in texts]
        elif self.kind == "commas":
            texts = [" ," if random.random() < 0.15 else " ,," for _ in texts]
        else:
            words = [text for text in texts if _INNER_WORD.fullmatch(text)]
            random.shuffle(words)
            texts = [words.pop() if _INNER_WORD.fullmatch(text) else text for text in texts]
        return [token._replace(text=text) for token, text in zip(tokens, texts, strict=True)]


@dataclass(frozen=True)
class Stall(TokenFault):
    """Falls silent for good, with the connection open."""


@dataclass(frozen=True)
class Pause(TokenFault):
    """Waits for an event, then goes on soundly."""

    until: asyncio.Event = field(default_factory=asyncio.Event)


@dataclass(frozen=True)
class Drop(TokenFault):
    """Cuts the connection."""


@dataclass(frozen=True)
class ErrorEvent(TokenFault):
    """Ends a stream with its API's error event. An unstreamed request gets `code` as its status."""

    code: int = 500
    message: str = "EngineCore encountered an issue. See stack trace (above) for the root cause."


@dataclass(frozen=True)
class Finish(TokenFault):
    """Ends early with this finish reason. "nan" is SGLang's `stop` with `matched_stop` "NaN happened".

    `Finish(0, "stop")` is an empty answer. "stop_string" is a `stop` that the request's first stop string caused.
    """

    reason: str = "abort"


@dataclass(frozen=True)
class SilentEnd(TokenFault):
    """Ends the body cleanly, with no finish reason and no closing events."""


@dataclass(frozen=True)
class BrokenFrame(TokenFault):
    """Sends invalid JSON in place of one token, then goes on. An unstreamed answer is invalid as a whole."""


@dataclass(frozen=True)
class EndlessLine(TokenFault):
    """Opens a JSON string and never closes it."""


@dataclass(eq=False)
class _Order:
    fault: Fault
    times: int | None
    when: Callable[[Json], bool] | None
    until: Until


class FaultQueue:
    def __init__(self) -> None:
        self._orders: list[_Order] = []

    def add(
        self, fault: Fault, times: int | None, when: Callable[[Json], bool] | None, until: Until = "healed"
    ) -> None:
        if times is None or times > 0:
            self._orders.append(_Order(fault, times, when, until))

    def clear(self, *only: Until) -> None:
        self._orders = [order for order in self._orders if only and order.until not in only]

    def take(self, body: Json, *kinds: type[Fault]) -> Fault | None:
        """The oldest fault of one of these kinds that applies to the request."""
        for order in self._orders:
            if isinstance(order.fault, kinds) and (order.when is None or order.when(body)):
                if order.times == 1:
                    self._orders.remove(order)
                elif order.times is not None:
                    order.times -= 1
                return order.fault
        return None
