"""Opens the file without harming one that it cannot use, and says in an operator's words what went wrong."""

import os
import sqlite3
from contextlib import ExitStack
from pathlib import Path
from sqlite3 import Connection

from gateway.store import schema

LOCK_SECONDS = 0.25
"""How long a statement waits for another program's lock."""

_DAMAGED = "is damaged, and is left as it is; move it away to start a new one"
_PASSING = {sqlite3.SQLITE_BUSY: "is locked by another program", sqlite3.SQLITE_FULL: "is on a full disk"}


class Unreadable(Exception):
    """The file must not be written. The message follows the file's name."""


class Damaged(Unreadable):
    def __init__(self) -> None:
        super().__init__(_DAMAGED)


TROUBLES = (sqlite3.Error, OSError, Unreadable)


def default_path(port: int) -> Path:
    """A port names one gateway of a machine, and is the same after a restart."""
    return Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state", "llm-gateway", f"{port}.db")


def resolved(path: Path) -> Path | None:
    """SQLite's own name for no file gives None."""
    return None if str(path) == ":memory:" else Path(os.path.abspath(os.path.expanduser(path)))


def open_memory() -> Connection:
    db = sqlite3.connect(":memory:", isolation_level=None)
    db.executescript(schema.CREATE_IN_MEMORY)
    return db


def open_file(path: Path) -> Connection:
    """It keeps SQLite's rollback journal: a write-ahead log would hold on to deleted text, and fail on NFS."""
    if not path.exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch(mode=0o600)
    with ExitStack() as on_failure:
        db = sqlite3.connect(path, timeout=LOCK_SECONDS, isolation_level=None)
        on_failure.callback(db.close)
        is_new = _examine(db)
        if path.stat().st_mode & 0o077:
            path.chmod(0o600)
        db.executescript("PRAGMA journal_mode = DELETE; PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY")
        if is_new:
            db.executescript(schema.CREATE)
        on_failure.pop_all()
    return db


def _examine(db: Connection) -> bool:
    """True if the file is empty. This only reads."""
    owner, version, pages = (_pragma(db, name) for name in ("application_id", "user_version", "page_count"))
    if not pages:
        return True
    if owner != schema.APPLICATION_ID:
        raise Unreadable("belongs to another program, and is left as it is; set state.path to another file")
    if version != schema.VERSION:
        raise Unreadable(f"is of a newer version (format {version}), and is left as it is; upgrade, or move it away")
    return False


def check(db: Connection) -> None:
    """It reads every page, which takes seconds in a large file."""
    if _pragma(db, "quick_check(1)") != "ok":
        raise Damaged


def _pragma(db: Connection, name: str) -> object:
    return db.execute(f"PRAGMA {name}").fetchone()[0]


def is_unreadable(error: Exception) -> bool:
    return isinstance(error, Unreadable) or _code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def is_passing(error: Exception) -> bool:
    """Whether the same connection can still read, and may write later."""
    return _code(error) in (*_PASSING, sqlite3.SQLITE_IOERR)


def in_words(error: Exception) -> str:
    if isinstance(error, Unreadable):
        return str(error)
    if is_unreadable(error):
        return _DAMAGED
    return _PASSING.get(_code(error)) or f"cannot be written: {getattr(error, 'strerror', None) or error}"


def _code(error: Exception) -> int:
    """The low byte of SQLite's extended code is its family."""
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF
