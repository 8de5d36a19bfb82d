"""The questions that are put to a database. The same row may need adding to one from the other database."""

import json
from collections.abc import Collection, Iterator
from sqlite3 import Connection
from typing import Any

from gateway.json import Json
from gateway.store.batch import ATTEMPT_FIELDS, ReadBack, Record, Row, Story, Text
from gateway.store.file import Damaged
from gateway.store.retention import Retention

READ_BACK_INCIDENTS = 1000
MAX_STORIES = 20

_AFTER_ANY_ID = "\x7f"
"""An id is printable ASCII, so this sorts after any way in which a prefix could go on."""


def read_back(db: Connection, retention: Retention, now: float) -> ReadBack:
    records = db.execute("SELECT key, written, expires, json FROM records WHERE expires > ?", [now])
    texts = db.execute(
        """SELECT owner, name, written, min(expires, written + ?) AS until, text FROM texts
           WHERE until > ? ORDER BY written""",
        [retention.text_seconds, now],
    )
    latest = incidents(db, since=retention.oldest(now), limit=READ_BACK_INCIDENTS)[::-1]
    return ReadBack(
        {key: Record(written, expires, _parsed(value)) for key, written, expires, value in records},
        {(owner, name): Text(*text) for owner, name, *text in texts},
        latest,
    )


def stories(db: Connection, request_id: str) -> Iterator[Json]:
    """A client may give many requests one id."""
    rows = db.execute("SELECT * FROM requests WHERE id = ? ORDER BY rowid DESC LIMIT ?", [request_id, MAX_STORIES])
    for story in map(Story._make, rows):
        attempts = [dict(zip(ATTEMPT_FIELDS, values, strict=True)) for values in _parsed(story.attempts)]
        yield story._asdict() | {"mends": story.mends.split(",") if story.mends else [], "attempts": attempts}


def first_and_last_ids(db: Connection, prefix: str) -> Iterator[str]:
    """Of those that start with the prefix."""
    bounds = prefix, prefix + _AFTER_ANY_ID
    for end in ("min", "max"):
        (found,) = db.execute(f"SELECT {end}(id) FROM requests WHERE id >= ? AND id < ?", bounds)
        yield from filter(None, found)


def usage(db: Connection, first_day: str, last_day: str) -> list[Row]:
    return db.execute("SELECT * FROM usage WHERE day BETWEEN ? AND ?", [first_day, last_day]).fetchall()


def counts(db: Connection, start: int, step_seconds: int) -> list[Row]:
    """Each row is a series, a name, the number of a step and the sum within it."""
    return db.execute(
        """SELECT series, name, (time - :start) / :step, sum(amount) FROM counts
           WHERE time >= :start GROUP BY 1, 2, 3""",
        {"start": start, "step": step_seconds},
    ).fetchall()


def changes(db: Connection, since: float, kinds: Collection[str]) -> Iterator[Json]:
    rows = db.execute("SELECT time, kind, backend, model FROM incidents WHERE is_change = 1 AND time >= ?", [since])
    return (dict(zip(("time", "kind", "backend", "model"), row, strict=True)) for row in rows if row[1] in kinds)


def incidents(
    db: Connection,
    limit: int,
    since: float = 0,
    backend: str | None = None,
    model: str | None = None,
    request_id: str | None = None,
    by_prefix: bool = False,
) -> list[Json]:
    """Newest first."""
    tests = {
        "backend = :backend": backend,
        ":model IN (model, served_as)": model,
        "request_id BETWEEN :request AND :last_request": request_id,
    }
    wanted = " AND ".join(["time >= :since", *(test for test, value in tests.items() if value is not None)])
    values = {"since": since, "backend": backend, "model": model, "request": request_id, "limit": limit}
    rows = db.execute(
        f"""SELECT json FROM incidents
            WHERE rowid IN (SELECT rowid FROM incidents WHERE {wanted} ORDER BY time DESC LIMIT :limit)
            ORDER BY time DESC""",
        values | {"last_request": f"{request_id}{_AFTER_ANY_ID * by_prefix}"},
    )
    return [_parsed(text) for (text,) in rows]


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (TypeError, ValueError):  # SQLite's own check does not look inside values.
        raise Damaged from None
