"""The last day and the last month in steps: what is counted for the page's plots, and the series that they draw."""

from collections import defaultdict
from functools import partial
from typing import Literal

from gateway.json import Json
from gateway.store import Store, queries
from gateway.store.batch import STEP_SECONDS, Batch
from gateway.store.retention import DAY_SECONDS
from gateway.telemetry.endings import RESULTS
from gateway.telemetry.trace import Trace

Span = Literal["day", "month"]

SPANS: dict[Span, tuple[int, int]] = {"day": (STEP_SECONDS, 48), "month": (DAY_SECONDS, 30)}
"""The length of a step, and how many there are."""
MARKED = frozenset({"quarantined", "restarted", "gave_up", "down"})
MAX_MARKS = 1000


def count(batch: Batch, trace: Trace, charged_key: str | None, now: float) -> None:
    if trace.result:
        batch.count(now, "answers", trace.result)
    if charged_key:
        batch.count(now, "tokens", charged_key, trace.prompt_tokens + trace.tokens)
    for step in trace.steps:
        if step.token_seconds and not step.failure:
            batch.count(now, "paced_tokens", step.place.backend, step.tokens)
            batch.count(now, "paced_seconds", step.place.backend, step.tokens * step.token_seconds)


async def history(store: Store, span: Span, now: float) -> Json:
    """The last step is the one that holds `now`."""
    step_seconds, steps = SPANS[span]
    start = (int(now // step_seconds) - steps + 1) * step_seconds
    sums = defaultdict[str, defaultdict[str, list[float]]](lambda: defaultdict(lambda: [0] * steps))
    for series, name, step, amount in await store.read(partial(queries.counts, start=start, step_seconds=step_seconds)):
        if step < steps:  # A clock that was set back leaves counts in the future.
            sums[series][name][step] += amount
    changes = await store.read(partial(queries.changes, since=start, kinds=MARKED))
    return {
        "start": start,
        "step_seconds": step_seconds,
        "answers": {result: sums["answers"][result] for result in RESULTS},
        "tokens": sums["tokens"],
        "speeds": {
            backend: list(map(_speed, tokens, sums["paced_seconds"][backend]))
            for backend, tokens in sums["paced_tokens"].items()
        },
        "events": sorted(changes, key=lambda change: change["time"])[-MAX_MARKS:],
    }


def _speed(tokens: float, seconds: float) -> float | None:
    return round(tokens / seconds, 1) if seconds else None
