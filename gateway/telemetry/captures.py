"""Saved trips: a `.jsonl` record that `scan` reads, beside a `.request.json` body that curl can send again."""

import logging
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import orjson

from gateway.answer.events import Delta
from gateway.guard import Channel, Trip, Turn
from gateway.guard.guard import MAX_EMPTY_DELTAS
from gateway.guard.prompt import MAX_READ_CHARS
from gateway.json import Json, dumps
from gateway.telemetry.incidents import Incident

FORMAT_VERSION = 2
MAX_CAPTURES = 100
MAX_FILE_BYTES = 8 * 2**20

_RECORDS = "trip-????????T??????Z-????????????????.jsonl"

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Evidence:
    route: str
    body: Json
    """As the backend got it."""
    turns: Sequence[Turn]
    deltas: Sequence[Delta]
    trip: Trip
    at_limit: bool
    shown: str = ""
    """The text that the attempt was carrying on from."""


def save(folder: Path, incident: Incident, evidence: Evidence) -> str | None:
    """Gives the record's file name, if it was saved. Blocks, so it runs in a thread."""
    stem = f"trip-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime(incident['time']))}-{incident['id']}"
    request = dumps(evidence.body)
    record = {
        "version": FORMAT_VERSION,
        "id": stem,
        "route": evidence.route,
        "request": f"{stem}.request.json" if len(request) <= MAX_FILE_BYTES else None,
        "incident": incident,
        "messages": _messages(evidence.turns),
        "channel": evidence.trip.channel,
        "deltas": _output(evidence, incident["tokens"]),
        # The guard inspects a continuation at offsets from the join, so `scan` must judge the last characters too.
        "finish_reason": "length" if evidence.at_limit or evidence.shown else None,
    }
    line = orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE)
    if len(line) > MAX_FILE_BYTES:
        log.warning("the capture of incident %s is over %d MB, and was not saved", incident["id"], MAX_FILE_BYTES >> 20)
        return None
    path = folder / f"{stem}.jsonl"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for old in sorted(folder.glob(_RECORDS))[: 1 - MAX_CAPTURES]:
            _remove(old)
        _write_private(path, line)
        if record["request"]:
            _write_private(path.with_suffix(".request.json"), request)
    except OSError as error:
        log.warning("could not save the capture of incident %s: %s", incident["id"], error.strerror)
        with suppress(OSError):
            _remove(path)
        return None
    return path.name


def _output(evidence: Evidence, tokens: int) -> list[str]:
    """The text that the verdict was on, from its start, so that offsets agree with the incident's."""
    trip = evidence.trip
    own = [delta.text for delta in evidence.deltas if (delta.choice, delta.channel) == (trip.choice, trip.channel)]
    earlier = [evidence.shown] if evidence.shown and trip.channel is Channel.CONTENT else []
    # In a flood of nothing, each token that made no event stands as an empty delta.
    hidden = 0 if trip.excerpt else min(tokens - len(own), MAX_EMPTY_DELTAS)
    return [*earlier, *own, *[""] * hidden]


def _messages(turns: Sequence[Turn]) -> list[Json]:
    """The turns that can excuse a repetition: the newest of a human or a tool, and always the last of a human."""
    kept: list[Json] = []
    room, has_human, half = MAX_READ_CHARS, False, MAX_READ_CHARS // 2
    for role, text, _ in reversed(turns):
        if (role in ("human", "tool") and room > 0) or (role == "human" and not has_human):
            content = text if len(text) <= MAX_READ_CHARS else text[:half] + text[-half:]
            kept.append({"role": "user" if role == "human" else role, "content": content})
            room -= len(content) or 1
            has_human |= role == "human"
    return kept[::-1]


def _write_private(path: Path, content: bytes) -> None:
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(content)


def _remove(record: Path) -> None:
    record.with_suffix(".request.json").unlink(missing_ok=True)
    record.unlink(missing_ok=True)
