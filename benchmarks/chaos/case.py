"""A request, what the engines know to have happened to it, and so what its attempts wrote."""

from itertools import cycle, islice
from typing import NamedTuple

from benchmarks.chaos.likeness import Insertion
from benchmarks.chaos.plan import THOUGHT_LIMIT, Order, Planned
from gateway.simulator import Replace, Slip
from tests.harness import TOOLS

DRIFT_CHARS = SALAD_CHARS = 1000
CHARS_TO_BUILD_THE_TRAIL = 256
SILENT = {"hidden tokens", "empty deltas"}


class Turn(NamedTuple):
    reasoning: str
    text: str
    calls: list[tuple[str, str]]
    """The name and the arguments of each."""

    @classmethod
    def of(cls, tokens):
        calls, names = [], cycle(TOOLS)
        for token in tokens:
            if token.opens:
                name = next(names)
                calls.append((token.opens.name or name, ""))
            if token.channel == "arguments":
                calls[-1] = calls[-1][0], calls[-1][1] + token.text
        texts = ("".join(token.text for token in tokens if token.channel == each) for each in ("reasoning", "content"))
        return cls(*texts, calls)


class Case(NamedTuple):
    order: Order
    faults: list[Planned]
    """Those that struck its attempts."""
    attempts: int = 1
    holds_all: bool = False

    @property
    def names(self):
        return [each.name for each in self.faults]

    @property
    def shows_text(self):
        """Whether a failed attempt's text may have reached the client."""
        return self.order.stream and not self.holds_all

    @property
    def may_close_its_thought(self):
        """It never ended, or it repeated itself and another attempt was lost, if only to a second opinion."""
        thought = len(self.order.right.reasoning_tokens)
        repeats = any(each.name in ("loop", "drift") and each.fault.at < thought for each in self.faults)
        lost = len(self.faults) + (self.order.shape == "repetitive")
        return "endless thought" in self.names or (repeats and lost > 1)

    def leavings(self, *names, most=DRIFT_CHARS):
        """The most that each fault of these kinds may leave in what the client gets."""
        return [_leaving(each, most) for each in self.faults if each.name in names]

    def written_with(self, planned):
        """The tokens of an attempt that started afresh, and that this fault struck."""
        tokens, fault = self.order.right.in_order(), planned.fault
        if isinstance(fault, Slip):
            return fault.spoil(tokens, self.order.stream)
        return [*tokens[: fault.at], *(fault.output if isinstance(fault, Replace) else ())]


def _leaving(planned, drift_chars):
    if planned.name == "loop":
        return Insertion(planned.fault.sentence, latest=CHARS_TO_BUILD_THE_TRAIL)
    written = "".join(token.text for token in islice(planned.fault.tokens("content"), THOUGHT_LIMIT))
    return Insertion(written[: {"drift": drift_chars, "salad": SALAD_CHARS}.get(planned.name)])
