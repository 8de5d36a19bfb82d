"""What is kept, for how long and in how much room, and the sweep that deletes the rest."""

import math
import time
from sqlite3 import Connection
from typing import NamedTuple

from gateway.config import Config
from gateway.store.schema import PAGE_BYTES

DAY_SECONDS = 86_400
MEGABYTE = 2**20
LOG_BYTES = 512 * MEGABYTE
MEMORY_BYTES = 32 * MEGABYTE
"""The room for the log while it has no file."""
MAX_INCIDENTS = 10_000
"""Changes of state have as many again to themselves, so that no flood of failed requests pushes a quarantine out."""
PLOTTED_DAYS = 31
SWEEP_ROWS = 5000
"""One sweep expires no more requests than this, so that a long backlog does not hold up new writes."""


class Retention(NamedTuple):
    days: float = 30
    text_seconds: float = DAY_SECONDS
    text_bytes: int = 128 * MEGABYTE
    """For all owners together."""
    excerpts: bool = True

    @classmethod
    def of(cls, config: Config) -> "Retention":
        responses = config.responses
        text_bytes = int(max(responses.max_mb, responses.max_mb_per_key) * MEGABYTE)
        return cls(config.state.keep_days, responses.keep_for, text_bytes, config.incidents.excerpts)

    @property
    def file_bytes(self) -> int:
        """With its padding, a short response takes up to four times its size."""
        return LOG_BYTES + 4 * self.text_bytes

    def oldest(self, now: float) -> float:
        return now - self.days * DAY_SECONDS


def day_of(moment: float) -> str:
    """Days are those of UTC, so that gateways in any place agree on them."""
    return time.strftime("%Y-%m-%d", time.gmtime(moment))


def sweep(db: Connection, retention: Retention, max_bytes: int, now: float) -> None:
    """Deletes what has expired, and then the oldest requests until the rest fits."""
    oldest = retention.oldest(now)
    _drop_oldest_requests(db, before=oldest)
    db.execute("DELETE FROM usage WHERE day < ?", [day_of(oldest)])
    db.execute("DELETE FROM counts WHERE time < ?", [max(oldest - DAY_SECONDS, now - PLOTTED_DAYS * DAY_SECONDS)])
    db.execute("DELETE FROM incidents WHERE is_change IN (0, 1) AND time < ?", [oldest])
    db.execute("DELETE FROM texts WHERE expires <= ? OR written <= ?", [now, now - retention.text_seconds])
    db.execute("DELETE FROM records WHERE expires <= ?", [now])
    # A quarantine's evidence is a record, which lasts as long as the quarantine does.
    _drop_excerpts(db, "records", "written", before=oldest if retention.excerpts else math.inf)
    while _used_bytes(db) > max_bytes and _drop_oldest_requests(db, before=math.inf, rows=SWEEP_ROWS // 10):
        pass


def drop_incidents_excerpts(db: Connection) -> None:
    _drop_excerpts(db, "incidents", "time", before=math.inf)


def limit_incidents(db: Connection) -> None:
    surplus = "SELECT rowid FROM incidents WHERE is_change = ? ORDER BY time DESC LIMIT -1 OFFSET ?"
    db.executemany(f"DELETE FROM incidents WHERE rowid IN ({surplus})", [(kind, MAX_INCIDENTS) for kind in (0, 1)])


def _drop_oldest_requests(db: Connection, before: float, rows: int = SWEEP_ROWS) -> int:
    oldest = "SELECT rowid FROM requests WHERE time < ? ORDER BY time LIMIT ?"
    return db.execute(f"DELETE FROM requests WHERE rowid IN ({oldest})", [before, rows]).rowcount


def _drop_excerpts(db: Connection, table: str, time_column: str, before: float) -> None:
    db.execute(
        f"""UPDATE {table} SET json = json_set(json, '$.excerpt', NULL)
            WHERE {time_column} < ? AND json_extract(json, '$.excerpt') IS NOT NULL""",
        [before],
    )


def _used_bytes(db: Connection) -> int:
    """Freed pages are used again, so the file grows only while this does."""
    pages, free = (db.execute(f"PRAGMA {count}").fetchone()[0] for count in ("page_count", "freelist_count"))
    return int(pages - free) * PAGE_BYTES
