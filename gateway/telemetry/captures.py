"""Saved trips: a `.jsonl` record that `scan` reads, beside a `.request.json` body that curl can send again."""

import logging
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import orjson

from gateway.guard import Delta, Trip
from gateway.telemetry.incidents import Incident
from gateway.wire import Json

FORMAT_VERSION = 1
MAX_CAPTURES = 100
MAX_FILE_BYTES = 8 * 2**20
MAX_PROMPT_CHARS = 1_000_000

_RECORDS = "trip-????????T??????Z-????????????????.jsonl"

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Evidence:
    route: str
    body: Json
    """As the backend got it."""
    turns: Sequence[str]
    deltas: Sequence[Delta]
    trip: Trip
    at_limit: bool


def save(folder: Path, incident: Incident, evidence: Evidence) -> None:
    """Blocks, so it runs in a thread."""
    trip = evidence.trip
    stem = f"trip-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime(incident['time']))}-{incident['id']}"
    request = orjson.dumps(evidence.body)
    record = {
        "version": FORMAT_VERSION,
        "id": stem,
        "route": evidence.route,
        "request": f"{stem}.request.json" if len(request) <= MAX_FILE_BYTES else None,
        "incident": incident,
        "prompt": "\n".join(evidence.turns)[-MAX_PROMPT_CHARS:],
        "channel": trip.channel,
        "deltas": [
            delta.text for delta in evidence.deltas if (delta.choice, delta.channel) == (trip.choice, trip.channel)
        ],
        "finish_reason": "length" if evidence.at_limit else None,
    }
    line = orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE)
    if len(line) > MAX_FILE_BYTES:
        log.warning("the capture of incident %s is over %d MB, and was not saved", incident["id"], MAX_FILE_BYTES >> 20)
        return
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for old in sorted(folder.glob(_RECORDS), key=os.path.getmtime)[: 1 - MAX_CAPTURES]:
            old.with_suffix(".request.json").unlink(missing_ok=True)
            old.unlink(missing_ok=True)
        _write_private(folder / f"{stem}.jsonl", line)
        if record["request"]:
            _write_private(folder / f"{stem}.request.json", request)
    except OSError as error:
        log.warning("could not save the capture of incident %s: %s", incident["id"], error.strerror)


def _write_private(path: Path, content: bytes) -> None:
    try:
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(content)
    except OSError:
        path.unlink(missing_ok=True)
        raise
