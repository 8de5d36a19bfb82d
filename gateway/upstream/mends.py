"""Refusals that would repeat in every turn, and the change to the request that ends each. No I/O.

A mend is a function of the body and of what the refusal taught, so each turn of a conversation gets the same prefix.
A token limit that passes the context needs the prompt's length, and is mended in `room`.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from gateway.engines import efforts
from gateway.failure import Cause, Failure
from gateway.json import MALFORMED, Json, dumps
from gateway.mend import Mend
from gateway.request import CHAT_PATH, Request
from gateway.upstream import rewrites
from gateway.upstream.server import Target


class Row(NamedTuple):
    kind: Mend
    words: str
    """A pattern for what the engines say."""
    rewrite: Callable[[Json, Any], Json]
    """Takes the body and the lesson."""
    lesson: Callable[[re.Match[str], Json, Any], Any] = lambda said, sent, earlier: True
    """What to remember of the refusal. Takes the matched words, the refused body and any earlier lesson."""


def _image_limit(said: re.Match[str], sent: Json, earlier: int | None) -> int:
    return int(said[1] or said[2] or 0)


_NOT_JSON = (
    r"(?:Unterminated string starting at|Expecting [^:\n]{1,60}|Expecting ':' delimiter|Extra data|Invalid [^:\n]{1,30}"
    r"|unexpected [^:\n]{1,40}): line \d+ column \d+|arguments must be (?:valid JSON|a JSON object)"
    r"|Failed to parse tool call arguments|invalid tool call arguments|Can only get item pairs from a mapping"
)
TABLE = (
    Row(
        Mend.EFFORT,
        r"(?:unexpected|invalid|unsupported|not support) reasoning[ _](?:effort|value)|reasoning_effort=\S+ is not"
        r"|body(?:\.|', ')reasoning_effort|\"[^\"\n]*\" does not support thinking",
        efforts.replaced,
        lambda said, sent, earlier: efforts.after_refusal(sent.get("reasoning_effort"), said.string, earlier or {}),
    ),
    Row(
        Mend.SYSTEM_TURN,
        r"system (?:message|role)s? (?:must|can only|should|is only)|Unexpected (?:message role|role 'system')"
        r"|(?:conversation )?roles must alternate",
        lambda body, _: rewrites.with_one_system_turn(body),
    ),
    Row(
        Mend.SURROGATE,
        rf"'utf-8' codec can't encode character|TextEncodeInput must be|surrogates not allowed|{_NOT_JSON}",
        lambda body, _: rewrites.with_whole_characters(body),
    ),
    Row(Mend.EARLIER_CALL, _NOT_JSON, lambda body, _: rewrites.with_readable_calls(body)),
    Row(
        Mend.IMAGES,
        r"At most (\d{1,6}) image\(s\) may be provided|Image count \d+ exceeds limit (\d{1,6})"
        r"|is not a multimodal model|only supports text input; received unsupported content type 'image_url'",
        rewrites.with_fewer_images,
        _image_limit,
    ),
)


def mended(body: Json, target: Target) -> tuple[Json, list[Mend]]:
    """The body with the mends that this replica is known to need, and those of them that changed it."""
    kinds = []
    for row in TABLE if target.server.lessons and "messages" in body else ():
        lesson = target.server.recall(target.card.name, row.kind)
        if lesson is not None and (rewritten := _rewritten(row, body, lesson)):
            body = rewritten
            kinds.append(row.kind)
    return body, kinds


def learn_from(failure: Failure, request: Request, target: Target, path: str, sent: Json) -> Failure:
    """If the same replica may take the request in another form, remember that, and say so in the failure."""
    server, model = target.server, target.card.name
    # A 501 may be about this one request.
    if failure.cause is Cause.NO_ROUTE and failure.engine_status != 501 and path in request.route.served_by[:-1]:
        server.note_lack(path)
        return replace(failure, cause=Cause.MENDED)
    if failure.cause not in (Cause.REJECTED, Cause.SERVER_ERROR) or path not in (CHAT_PATH, *request.route.served_by):
        return failure
    for row in TABLE:
        said = re.search(row.words, failure.engine_message, re.IGNORECASE)
        if said and not _is_quoted(said, sent):
            lesson = row.lesson(said, sent, server.recall(model, row.kind))
            if _rewritten(row, sent, lesson):
                server.remember(model, row.kind, lesson)
                return replace(failure, cause=Cause.MENDED)
    return failure


def _is_quoted(said: re.Match[str], sent: Json) -> bool:
    """An error may quote the request, and one client's words must not change what is done to the others'."""
    return said.start() > 0 and dumps(said[0])[1:-1] in dumps(sent)


def _rewritten(row: Row, body: Json, lesson: Any) -> Json | None:
    """None if nothing changes. A body of the wrong shape is left for the engine to refuse."""
    try:
        rewritten = row.rewrite(body, lesson)
    except MALFORMED:
        return None
    return None if rewritten == body else rewritten
