"""What each request asks, and what will go wrong for it."""

from dataclasses import dataclass
from random import Random

from gateway.simulator import (
    BrokenFrame,
    Drop,
    EmptyDeltas,
    ErrorEvent,
    Fault,
    Finish,
    Flood,
    HiddenTokens,
    HttpError,
    Loop,
    SilentEnd,
    Stall,
    right_answer,
)
from tests.harness import APIS, request_body

MODELS = {"plain": False, "thinker": True}
TOKEN_LIMIT = 1500
FIRST_FAULT = 0.3
FURTHER_FAULT = 0.2
LEAVERS = 0.04

_FAULTS = {Flood: 5, Loop: 4, Drop: 4, ErrorEvent: 2, BrokenFrame: 2, SilentEnd: 2, Finish: 2, HttpError: 2, Stall: 1}
# With tools, silence is excused: a tool parser may be holding the text.
_SILENT_FAULTS = {EmptyDeltas: 0.5, HiddenTokens: 0.5}


@dataclass
class Order:
    number: int
    api: str
    model: str
    stream: bool
    tools: bool
    tokens: int
    faults: list[Fault]
    """For its attempts on unreliable engines, in turn."""
    leaves: str | None
    """How its client misbehaves, if it does."""

    @property
    def question(self):
        return f"Tell story {self.number} in {self.tokens} tokens?"

    @property
    def right(self):
        return right_answer(self.question, thinking=MODELS[self.model] and self.api != "completions", tools=self.tools)

    @property
    def body(self):
        # Clients that leave use a name of their own, so that the metrics of the rest can be checked exactly.
        model = f"{self.model}-leaver" if self.leaves else self.model
        usage = {"stream_options": {"include_usage": True}} if self.stream and self.api in APIS[:2] else {}
        # What goes up unstreamed is given time for its whole limit, so a stall would take minutes to show.
        limit = TOKEN_LIMIT // 5 if self.tools and not self.stream else TOKEN_LIMIT
        return request_body(
            self.api, self.question, model=model, limit=limit, tools=self.tools, stream=self.stream, **usage
        )


def order(seed: int, number: int) -> Order:
    chance = Random(f"{seed}:{number}")
    api = chance.choice(APIS)
    planned = Order(
        number,
        api,
        model=chance.choice(list(MODELS)),
        stream=chance.random() < 0.6,
        tools=api != "completions" and chance.random() < 0.25,
        tokens=chance.randrange(5, 60),
        faults=[],
        leaves=chance.choice(["hangs up", "stops reading"]) if chance.random() < LEAVERS else None,
    )
    weights = _FAULTS if planned.tools else _FAULTS | _SILENT_FAULTS
    while chance.random() < (FURTHER_FAULT if planned.faults else FIRST_FAULT):
        (kind,) = chance.choices(list(weights), list(weights.values()))
        at = chance.randrange(planned.right.tokens + 1)
        planned.faults.append(HttpError(chance.choice([500, 429])) if kind is HttpError else kind(at))
    return planned
