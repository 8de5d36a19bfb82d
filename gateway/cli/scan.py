"""`llm-gateway scan`: runs the guard over saved output."""

import argparse
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import orjson

from gateway.guard import Channel, Turn
from gateway.guard.replay import Outcome, as_tokens, replay
from gateway.history import turns_of

_RECORD_SUFFIXES = (".jsonl", ".ndjson")
_PROGRESS_EVERY_CHARS = 2_000_000


class BadInput(Exception):
    pass


@dataclass(frozen=True, slots=True)
class Record:
    id: object
    pieces: Iterable[str]
    turns: Sequence[Turn] = ()
    channel: Channel = Channel.CONTENT
    at_limit: bool = False


class Progress:
    """Counts what has been scanned, and says so now and then on standard error."""

    def __init__(self, quiet: bool) -> None:
        self.records = 0
        self.trips = 0
        self._quiet = quiet
        self._chars = 0
        self._next_report = _PROGRESS_EVERY_CHARS

    def watch(self, pieces: Iterable[str]) -> Iterator[str]:
        self.records += 1
        for piece in pieces:
            self._chars += len(piece)
            if self._chars >= self._next_report and not self._quiet:
                self._next_report = self._chars + _PROGRESS_EVERY_CHARS
                print(f"scanning: {self._chars:,} characters so far, in record {self.records:,}", file=sys.stderr)
            yield piece


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="+",
        type=Path,
        metavar="FILE",
        help="one answer as plain text, or .jsonl records of id, text or deltas, "
        "and optionally prompt or messages, channel and finish_reason",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON line for each record")


def run(args: argparse.Namespace) -> int:
    """Returns 1 if anything trips, and 2 on bad input."""
    progress = Progress(quiet=args.json and not sys.stderr.isatty())
    try:
        for path in args.files:
            for record in _read(path):
                outcome = replay(progress.watch(record.pieces), record.turns, record.channel, record.at_limit)
                progress.trips += outcome.trip is not None
                print(_as_json(record, outcome) if args.json else _for_a_person(record, outcome))
    except BadInput as error:
        print(f"llm-gateway scan: {error}", file=sys.stderr)
        return 2
    if not args.json:
        print(f"{progress.records:,} scanned, {progress.trips:,} tripped")
    return 1 if progress.trips else 0


def _read(path: Path) -> Iterator[Record]:
    if path.suffix.lower() not in _RECORD_SUFFIXES:
        yield Record(str(path), as_tokens("".join(_lines(path))))
        return
    for number, line in enumerate(_lines(path), start=1):
        if line.strip():
            yield _parse(line, f"{path}:{number}")


def _lines(path: Path) -> Iterator[str]:
    number = 0
    try:
        with path.open("rb") as file:
            for line in (line for chunk in file for line in chunk.splitlines(keepends=True)):
                number += 1
                yield line.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError:
        raise BadInput(f"{path}:{number}: not UTF-8 text; save the file as UTF-8") from None
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from error
    if not number:
        print(f"llm-gateway scan: warning: {path} is empty", file=sys.stderr)


def _parse(line: str, place: str) -> Record:
    try:
        fields = orjson.loads(line)
    except orjson.JSONDecodeError as error:
        cause = f"{error.msg} at column {error.pos + 1}"
        raise BadInput(f"{place}: not valid JSON ({cause}); each line must be one whole JSON object") from error
    if not isinstance(fields, dict):
        raise BadInput(f"{place}: a record must be a JSON object")
    for key in ("text", "prompt", "channel", "finish_reason"):
        if not isinstance(fields.get(key), str | None):
            raise BadInput(f'{place}: "{key}" must be a string')
    channel = fields.get("channel") or Channel.CONTENT
    if channel not in tuple(Channel):
        raise BadInput(f'{place}: "channel" must be one of {", ".join(Channel)}, not {channel!r}')
    return Record(
        fields.get("id", place),
        _pieces(fields.get("text"), fields.get("deltas"), place),
        _turns(fields.get("prompt"), fields.get("messages"), place),
        Channel(channel),
        at_limit=fields.get("finish_reason") == "length",
    )


def _pieces(text: str | None, deltas: object, place: str) -> Iterable[str]:
    if deltas is None:
        if text is None:
            raise BadInput(f'{place}: a record needs "text" or "deltas"')
        return as_tokens(text)
    if not isinstance(deltas, list) or not all(isinstance(delta, str) for delta in deltas):
        raise BadInput(f'{place}: "deltas" must be a list of strings')
    return deltas


def _turns(prompt: str | None, messages: object, place: str) -> Sequence[Turn]:
    if messages is None:
        return [Turn("human", prompt or "")]
    if not isinstance(messages, list) or not all(isinstance(message, dict) for message in messages):
        raise BadInput(f'{place}: "messages" must be a list of chat messages, each an object with "role" and "content"')
    return turns_of(messages)


def _as_json(record: Record, outcome: Outcome) -> str:
    trip = outcome.trip
    fields = {
        "id": record.id,
        "kind": trip.kind if trip else None,
        "onset": trip.onset if trip else None,
        "detected_at": trip.detected_at if trip else None,
        "held": outcome.held,
    }
    return orjson.dumps(fields).decode()


def _for_a_person(record: Record, outcome: Outcome) -> str:
    # `repr` escapes control characters, which a terminal would act on.
    name = str(record.id) if str(record.id).isprintable() else repr(record.id)
    trip = outcome.trip
    if trip is None:
        return f"{name}: sound"
    verdict = f"{name}: {trip.kind} from character {trip.onset:,}, caught at {trip.detected_at:,}: {trip.reason}"
    return f"{verdict}: {trip.excerpt!r}" if trip.excerpt else verdict
