"""How each model's requests have ended lately, and whether that is failing. No I/O; time is an argument."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gateway.failure import Cause, Failure, Trait
from gateway.json import Json
from gateway.telemetry.activity import RECENT_SECONDS, STEP_SECONDS
from gateway.telemetry.trace import UNKNOWN_MODEL, Trace

SOUND = ("whole", "rescued")
RESULTS = (*SOUND, "doubtful", "truncated", "let_through", "refused", "abandoned", "failed")

JUDGED_REQUESTS = 40
"""A count and not a time, so that failures show at once on a busy model, and at all on a quiet one."""
FAILING_RUN = 3
FAILING_SHARE = 0.25
ENOUGH_REQUESTS = 10
CLEARING_RUN = 5
NAMED_FAULTS = 2
MAX_MODELS = 10_000


class Fault(NamedTuple):
    kind: str
    backend: str | None
    words: str
    """With a backend they follow its name, and otherwise they stand alone."""


class Ending(NamedTuple):
    time: float
    faults: Sequence[Fault] = ()
    """Empty if the client got a whole answer."""


def result_of(trace: Trace, failure: Failure | None, waited_long: bool) -> str | None:
    """One of RESULTS, or None if the request says nothing of its model, as a client's own mistake or limit does not."""
    if trace.model == UNKNOWN_MODEL or trace.only_counts:  # a hung engine can still count tokens
        return None
    if failure is None:
        if trace.steps and trace.steps[-1].trip and not trace.steps[-1].failure:
            return "let_through"
        return "whole" if (outcome := trace.outcome(None)) == "ok" else outcome
    if failure.cause is Cause.CANCELLED:
        was_being_answered = any(step.tokens and step.outcome == Cause.CANCELLED.label for step in trace.steps)
        return "abandoned" if waited_long and not was_being_answered else None
    if failure.cause in (Cause.BUSY, Cause.QUEUE_FULL):
        return "refused"
    return "failed" if failure.status >= 500 else None


def _faults(trace: Trace, failure: Failure | None) -> list[Fault]:
    """What each attempt of a request that ended badly did wrong or, with no attempt, why there was none."""
    faults = []
    for step in trace.steps:
        backend = step.place.backend
        if step.outcome == Cause.CANCELLED.label:
            faults.append(Fault("abandoned", backend, "sent nothing before the client left"))
        elif step.failure and not step.failure.has(Trait.RESHAPED):
            faults.append(Fault(step.outcome, backend, step.failure.message))
        elif step.trip and not step.failure:
            faults.append(Fault("let_through", backend, f"degenerated ({step.trip.kind}), which was only observed"))
    if faults or failure is None:
        return faults or [Fault("incomplete", None, "The answer was not whole")]
    if failure.cause is Cause.CANCELLED:
        return [Fault("abandoned", None, "Clients left while they waited for a replica")]
    return [Fault(failure.cause.label, None, failure.message.partition(". ")[0].rstrip("."))]


class _Model:
    def __init__(self) -> None:
        self.steps: dict[int, Counter[str]] = {}
        self.latest: deque[Ending] = deque(maxlen=JUDGED_REQUESTS)

    def recent_steps(self, now: float) -> dict[int, Counter[str]]:
        return {step: counts for step, counts in self.steps.items() if step * STEP_SECONDS > now - RECENT_SECONDS}


class Endings:
    """This gateway's own. `judge` joins its summaries with those of other gateways."""

    def __init__(self) -> None:
        self._models: dict[str, _Model] = defaultdict(_Model)

    def add(self, trace: Trace, failure: Failure | None, now: float) -> None:
        if (result := trace.result) is None:
            return
        model, step = self._models[trace.model], int(now // STEP_SECONDS)
        if step not in model.steps:
            model.steps = model.recent_steps(now) | {step: Counter()}
        model.steps[step][result] += 1
        model.latest.append(Ending(now, () if result in SOUND else _faults(trace, failure)))
        if len(self._models) > MAX_MODELS:
            del self._models[next(iter(self._models))]

    def summaries(self, now: float) -> dict[str, Json]:
        return {
            name: {
                "counts": dict(sum(model.recent_steps(now).values(), Counter[str]())),
                "latest": [(time, [list(fault) for fault in faults]) for time, faults in model.latest],
            }
            for name, model in self._models.items()
        }


def judge(summaries: Iterable[Json], now: float) -> Json:
    """A model's `results` in the last minutes, whether it is `failing`, and when it `last_answered` whole."""
    summaries = list(summaries)
    endings = sorted(
        (Ending(time, [Fault(*fault) for fault in faults]) for each in summaries for time, faults in each["latest"]),
        key=lambda ending: ending.time,
    )[-JUDGED_REQUESTS:]
    failing = None
    if judged := _trouble(endings):
        bad = [ending for ending in judged if ending.faults]
        if bad[-1].time > now - RECENT_SECONDS:
            faults = [fault for ending in bad for fault in ending.faults]
            failing = {"share": len(bad) / len(judged), "failed": len(bad), "of": len(judged), "why": _why(faults)}
    return {
        "results": {result: sum(each["counts"].get(result, 0) for each in summaries) for result in RESULTS},
        "failing": failing,
        "last_answered": max((ending.time for ending in endings if not ending.faults), default=None),
    }


def _trouble(endings: Sequence[Ending]) -> Sequence[Ending]:
    """The endings that show the model to be failing, from the first bad one on. Empty if it is not.

    The run of sound answers that clears it must be twice any that came amid the failures, or a model that fails one
    request in three would be declared well every few minutes.
    """
    since_cleared: list[bool] = []
    failing, sound_run, longest_lull = False, 0, 0
    for ending in endings:
        since_cleared.append(is_bad := bool(ending.faults))
        if is_bad:
            longest_lull = max(longest_lull, sound_run) if sum(since_cleared) > 1 else 0
            often = len(since_cleared) >= ENOUGH_REQUESTS and sum(since_cleared) >= FAILING_SHARE * len(since_cleared)
            failing = failing or often or sum(since_cleared[-FAILING_RUN:]) == FAILING_RUN
        sound_run = 0 if is_bad else sound_run + 1
        if failing and sound_run >= max(CLEARING_RUN, 2 * longest_lull):
            since_cleared, failing = [False] * sound_run, False
    return endings[since_cleared.index(True) - len(since_cleared) :] if failing else ()


def _why(faults: Sequence[Fault]) -> str:
    """The commonest kinds of fault, each in its latest words and with every backend that showed it."""
    sentences = []
    for kind, _ in Counter(fault.kind for fault in faults).most_common(NAMED_FAULTS):
        alike = [fault for fault in faults if fault.kind == kind]
        *others, last = sorted({fault.backend for fault in alike if fault.backend}) or [""]
        subject = f"Backends {', '.join(others)} and {last} " if others else f"Backend {last} "
        words = next((fault.words for fault in reversed(alike) if fault.backend), None)
        sentences.append(subject + words if words else alike[-1].words)
    return ". ".join(sentences)
