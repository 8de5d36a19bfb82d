"""The top line: a plain function of the status document. The page, `status`, the webhook and the alerts all follow it.

All is well only when nothing is wrong *and* each model has shown lately that it can answer.
"""

from collections.abc import Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple

from gateway.fleet.backend import NOT_ANSWERING
from gateway.fleet.treatment import DOING, Cure
from gateway.json import Json
from gateway.text import span

NAMED_MODELS = 3


class Kind(StrEnum):
    """Worst first."""

    GAVE_UP = "gave_up"
    UNSERVED = "unserved"
    FAILING = "failing"
    SILENT = "silent"
    QUARANTINED = "quarantined"
    SUSPECT = "suspect"
    UNREACHABLE = "unreachable"
    GATEWAY = "gateway"


class Problem(NamedTuple):
    kind: Kind
    text: str
    backend: str | None = None
    model: str | None = None
    served_as: str | None = None


class Verdict(NamedTuple):
    problems: Sequence[Problem] = ()
    unproven: Sequence[str] = ()
    """Models with no evidence in their favour."""

    @property
    def state(self) -> str:
        return "trouble" if self.problems else "unproven" if self.unproven else "well"

    @property
    def headline(self) -> str:
        if self.problems:
            return f"Needs attention: {self.problems[0].text}"
        if not self.unproven:
            return "All is well"
        names, more = ", ".join(self.unproven[:NAMED_MODELS]), len(self.unproven) - NAMED_MODELS
        return f"Not known to be well: no recent answer or sound canary from {names}{f' and {more} more' * (more > 0)}"


def verdict_on(status: Json, own_troubles: Sequence[str] = ()) -> Verdict:
    """`own_troubles` are the gateway's, in words."""
    problems = [
        *(problem for model in status["models"] for problem in _of_model(model)),
        *(problem for backend in status["backends"] for problem in _of_backend(backend, status["time"])),
        *(Problem(Kind.GATEWAY, text) for text in own_troubles),
    ]
    if not status["models"] and not problems:
        problems.append(Problem(Kind.UNSERVED, "no backend lists a model"))
    unproven = [model["name"] for model in status["models"] if model["evidence"] is None]
    return Verdict(sorted(problems, key=lambda problem: list(Kind).index(problem.kind)), unproven)


def _of_model(model: Json) -> Iterator[Problem]:
    name = model["name"]
    if not model["in_rotation"] and not model["wakes"]:
        yield Problem(Kind.UNSERVED, f"{name} has no healthy replica", model=name)
    if failing := model["failing"]:
        text = "{name} fails {share:.0%} of its requests ({failed} of the last {of}): {why}"
        yield Problem(Kind.FAILING, text.format(name=name, **failing), model=name)


def _of_backend(backend: Json, now: float) -> Iterator[Problem]:
    """A drain or a sleep is the operator's own doing, and matters only if it leaves a model unserved."""
    name, reach = backend["name"], backend["probe"]["state"]
    if why := backend["cure"]["gave_up"]:
        yield Problem(Kind.GAVE_UP, f"{name} needs a person: {why}", name)
    if backend["cure"]["doing"] == DOING[Cure.RESTART]:
        yield Problem(Kind.UNREACHABLE, f"{name} is {DOING[Cure.RESTART]}", name)
    elif backend["cure"]["failed_to_wake"]:
        yield Problem(Kind.UNREACHABLE, f"{name} was told to wake, and is still asleep", name)
    elif since := backend["silent_since"]:
        yield Problem(Kind.SILENT, f"{name} is silent: it has had requests and no output for {span(now - since)}", name)
    elif backend["state"] != "draining" and reach in ("down", "starting", NOT_ANSWERING):
        yield Problem(Kind.UNREACHABLE, f"{name} is {reach}", name)
    for replica in backend["replicas"]:
        place = name, replica["model"], replica["served_as"]
        if replica["quarantined"]:
            yield Problem(Kind.QUARANTINED, f"{replica['model']} on {name} is quarantined", *place)
        elif replica["suspect"]:
            yield Problem(Kind.SUSPECT, f"{replica['model']} on {name} keeps writing garbage", *place)
