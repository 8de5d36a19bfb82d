"""Who has used what. No I/O."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from gateway.failure import Cause, Failure
from gateway.json import Json
from gateway.telemetry.trace import Trace

MAX_ACCOUNTS = 10_000
USAGE = ("requests", "prompt_tokens", "completion_tokens")


def is_use(trace: Trace, failure: Failure | None) -> bool:
    """Whether a model worked on the request. One that was refused, or only counted tokens, is in nobody's usage."""
    refused = failure is not None and failure.status < Cause.CANCELLED.status
    return trace.attempts > 0 and not refused and not trace.only_counts


class Ledger:
    def __init__(self) -> None:
        self._accounts: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)

    def add(self, trace: Trace, key: str | None, failure: Failure | None) -> None:
        """`key` is None for a stranger."""
        if key and is_use(trace, failure):
            self._accounts[key, trace.model].update(
                requests=1, prompt_tokens=trace.prompt_tokens, completion_tokens=trace.tokens
            )
        if len(self._accounts) > MAX_ACCOUNTS:
            del self._accounts[next(iter(self._accounts))]

    def usage(self) -> list[Json]:
        return [{"key": key, "model": model, **counts} for (key, model), counts in self._accounts.items()]


def total_usage(rows: Iterable[Json]) -> list[Json]:
    """The heaviest first."""
    totals: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for row in rows:
        totals[row["key"], row["model"]].update({name: row[name] for name in USAGE})
    merged: list[Json] = [{"key": key, "model": model, **counts} for (key, model), counts in totals.items()]
    return sorted(merged, key=lambda row: -row["prompt_tokens"] - row["completion_tokens"])
