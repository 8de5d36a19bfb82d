"""The work of the store's thread. Every method blocks.

Whatever keeps the file from being written, the answer is the same: the log goes to a database in memory, the mirror's
changes wait, and both move to the file once it takes a write. Reads ask both databases.
"""

import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from sqlite3 import Connection
from typing import TypeVar

from gateway.store import file, queries, schema
from gateway.store import retention as limits
from gateway.store.batch import Batch, Mirror, ReadBack, Row
from gateway.store.retention import Retention

RETRY_SECONDS = 3
ROWS_AT_ONCE = 50

T = TypeVar("T")
Query = Callable[[Connection], Iterable[T]]


class Database:
    def __init__(self, path: Path | None) -> None:
        self.problem: str | None = None
        """Words that follow the file's name."""
        self.is_checked = True
        """False from the opening of the file until it is known to be undamaged. It is not written before."""
        self._path = path
        self._file: Connection | None = None
        self._unsaved = Mirror()
        self._retry_at = 0.0
        self._unreadable: object = None
        """The identity of a file that must not be written. It is examined again only once that changes."""
        self._may_hold_excerpts = True

    @cached_property
    def _memory(self) -> Connection:
        return file.open_memory()

    def open(self, retention: Retention) -> ReadBack | None:
        """Opens the file if it is closed and may be tried again, and then gives what it holds."""
        path = self._path
        if self._file or not path or time.monotonic() < self._retry_at or _identity(path) == self._unreadable:
            return None
        try:
            with ExitStack() as on_failure:
                on_failure.callback((db := file.open_file(path)).close)
                found = queries.read_back(db, retention, time.time())
                on_failure.pop_all()
        except file.TROUBLES as error:
            self._note(error)
            return None
        self._file, self.is_checked, self._may_hold_excerpts = db, False, True
        self._unsaved.overrule(found)
        return found

    def write(self, batch: Batch, retention: Retention, last: bool = False) -> None:
        log = batch.log()
        if self._path:
            self._unsaved.update(batch.mirror)
        if self._file and (last or time.monotonic() >= self._retry_at):
            try:
                self._save(self._file, log, retention)
                return
            except file.TROUBLES as error:
                self._note(error)
        with self._memory as db:
            db.execute("BEGIN")
            _add(db, log)
            limits.sweep(db, retention, limits.MEMORY_BYTES, time.time())
            if self._may_hold_excerpts and not retention.excerpts:
                limits.drop_incidents_excerpts(db)
        if not self._path:
            self._may_hold_excerpts = retention.excerpts

    def read(self, query: Query[T]) -> list[T]:
        found = list(query(self._memory))
        try:
            return [*query(self._file), *found] if self._file else found
        except file.TROUBLES as error:
            self._note(error)
            return found

    def close(self) -> None:
        self._close_file()
        self._memory.close()

    def _save(self, db: Connection, log: Mapping[str, Iterable[Row]], retention: Retention) -> None:
        if not self.is_checked:
            file.check(db)
            self.is_checked = True
        texts = self._unsaved.texts.items()
        with db:
            db.execute("BEGIN IMMEDIATE")
            db.executemany(schema.PUT_RECORD, self._unsaved.records.values())
            db.executemany(schema.DELETE_TEXT, [address for address, text in texts if text is None])
            db.executemany(schema.PUT_TEXT, [(*address, *text) for address, text in texts if text])
            if self.problem:
                _add(db, _whole_log(self._memory))
            _add(db, log)
            limits.sweep(db, retention, retention.file_bytes, time.time())
            if self._may_hold_excerpts and not retention.excerpts:
                limits.drop_incidents_excerpts(db)
        if self.problem:
            self._memory.close()
            self._memory = file.open_memory()
        self._unsaved, self.problem, self._may_hold_excerpts = Mirror(), None, retention.excerpts

    def _note(self, error: Exception) -> None:
        self.problem, self._retry_at = file.in_words(error), time.monotonic() + RETRY_SECONDS
        if not file.is_passing(error):
            self._close_file()
        if self._path and file.is_unreadable(error):
            self._unreadable = _identity(self._path)

    def _close_file(self) -> None:
        if self._file:
            self._file.close()
            self._file = None


def _add(db: Connection, log: Mapping[str, Iterable[Row]]) -> None:
    """Rows go in many to a statement, since each statement takes the interpreter's lock from the event loop."""
    for table, rows in log.items():
        remaining, changes_before = iter(rows), db.total_changes
        while chunk := list(islice(remaining, ROWS_AT_ONCE)):
            places = ",".join([f"({','.join('?' * len(chunk[0]))})"] * len(chunk))
            db.execute(schema.ADD[table].format(rows=places), list(chain.from_iterable(chunk)))
        if table == "incidents" and db.total_changes > changes_before:
            limits.limit_incidents(db)


def _whole_log(db: Connection) -> dict[str, Iterable[Row]]:
    return {table: db.execute(f"SELECT {columns} FROM {table}") for table, columns in schema.LOG_COLUMNS.items()}


def _identity(path: Path) -> object:
    with suppress(OSError):
        found = path.stat()
        return found.st_ino, found.st_size, found.st_mtime_ns
    return ()
