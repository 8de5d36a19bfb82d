"""What waits to be written, and what is read back. No I/O."""

import json
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from gateway.json import Json
from gateway.store.retention import day_of

STEP_SECONDS = 1800
"""Counts are summed over steps of this length."""
MAX_WAITING = 100_000
"""Past this many rows of one kind, as when the disk hangs, the oldest are dropped."""

Row = Sequence[Any]


class Story(NamedTuple):
    """One request, in the order of its table's columns. It holds none of a client's or a model's text."""

    id: str
    time: float
    key: str
    model: str | None
    route: str
    outcome: str
    code: str | None
    seconds: float
    queue_seconds: float
    first_token_seconds: float | None
    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int
    finish_reason: str | None
    mends: str
    """Their kinds, between commas."""
    attempts: str
    """A JSON list, with the values of ATTEMPT_FIELDS for each attempt."""


ATTEMPT_FIELDS = ("backend", "model", "outcome", "seconds", "first_token_seconds", "tokens")


class Record(NamedTuple):
    """Times are from the wall clock, since other machines read them. The later write wins."""

    written: float
    expires: float
    value: Any


class Text(NamedTuple):
    written: float
    expires: float
    content: bytes


class ReadBack(NamedTuple):
    records: dict[str, Record]
    texts: dict[tuple[str, str], Text]
    """By owner and name, oldest first."""
    incidents: list[Json]
    """The latest, oldest first."""


class Mirror:
    """The records and texts that have changed since the file was last written."""

    def __init__(self) -> None:
        self.records: dict[str, Row] = {}
        self.texts = OrderedDict[tuple[str, str], Text | None]()

    def put_record(self, key: str, record: Record) -> None:
        self.records[key] = key, record.written, record.expires, _as_json(record.value)

    def put_text(self, address: tuple[str, str], text: Text | None) -> None:
        """None deletes it."""
        self.texts[address] = text
        if len(self.texts) > MAX_WAITING:
            self.texts.popitem(last=False)

    def update(self, later: "Mirror") -> None:
        self.records |= later.records
        for address, text in later.texts.items():
            self.put_text(address, text)

    def overrule(self, found: ReadBack) -> None:
        """Leaves out the texts that have changed since, so that a deleted one does not return."""
        for address in self.texts:
            found.texts.pop(address, None)


class Batch:
    def __init__(self) -> None:
        self.mirror = Mirror()
        self._requests = deque[Story](maxlen=MAX_WAITING)
        self._incidents = deque[Row](maxlen=MAX_WAITING)
        self._usage = defaultdict[tuple[int, str, str, str], list[int]](lambda: [0, 0, 0, 0])
        self._counts = defaultdict[tuple[int, str, str], float](int)

    def __bool__(self) -> bool:
        return any((self._requests, self._incidents, self._usage, self._counts, self.mirror.records, self.mirror.texts))

    def add_request(self, story: Story) -> None:
        self._requests.append(story)

    def add_incident(self, incident: Json) -> None:
        """It replaces any that has its `id`."""
        is_change = incident.get("request_id") is None and incident.get("kind") != "canary"
        columns = map(incident.get, ("kind", "backend", "model", "served_as", "request_id"))
        self._incidents.append((incident["id"], incident["time"], is_change, *columns, _as_json(incident)))

    def add_usage(self, now: float, gateway: str, story: Story) -> None:
        totals = self._usage[_step(now), gateway, story.key, story.model or ""]
        totals[0] += 1
        totals[1] += story.prompt_tokens
        totals[2] += story.cached_tokens
        totals[3] += story.completion_tokens

    def count(self, now: float, series: str, name: str, amount: float = 1) -> None:
        self._counts[_step(now), series, name] += amount

    def log(self) -> dict[str, Iterable[Row]]:
        """The rows for each table of the log."""
        return {
            "requests": self._requests,
            "incidents": self._incidents,
            "usage": [(day_of(step), *account, *totals) for (step, *account), totals in self._usage.items()],
            "counts": [(*which, amount) for which, amount in self._counts.items()],
        }


def _step(now: float) -> int:
    return int(now // STEP_SECONDS) * STEP_SECONDS


def _as_json(value: object) -> str:
    # Unlike orjson, this escapes half a surrogate pair, which an excerpt may hold and SQLite would refuse.
    return json.dumps(value, separators=(",", ":"))
