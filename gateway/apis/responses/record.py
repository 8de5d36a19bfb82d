"""A stored response, and the ids of its items. No I/O.

A record is the response object with one more field, `input`: the whole conversation that it answered. Releases share
that format. An item's id holds its response's, so an item is found with no index.
"""

import re
import secrets
from collections.abc import Sequence
from typing import Any

from gateway.failure import Cause, Refusal
from gateway.json import Json

_ITEM_ID = re.compile(r"[a-z]+_([0-9a-f]{32})\w{1,8}")
_PREFIXES = {"message": "msg", "reasoning": "rs", "function_call": "fc", "compaction": "cmp"}


def new_response_id() -> str:
    return f"resp_{secrets.token_hex(16)}"


def item_id(response_id: str, kind: str, place: int | str) -> str:
    return f"{_PREFIXES.get(kind, 'item')}_{response_id.removeprefix('resp_')}{place:0>2}"


def response_of(item_id: str) -> str | None:
    """The id of the response that made this item."""
    return f"resp_{found[1]}" if (found := _ITEM_ID.fullmatch(item_id)) else None


def items_in(given: Any) -> list[Any]:
    """A request's `input`."""
    if not isinstance(given, str | list | None):
        raise Refusal(Cause.INVALID_REQUEST, "`input` must be text or a list of items.", "input")
    return [{"role": "user", "content": given}] if isinstance(given, str) else given or []


def referred_id(item: Any) -> str | None:
    """The id in an `item_reference`, whose type may be left out."""
    match item:
        case {"id": str(found)} if (kind := item.get("type")) == "item_reference" or not (kind or "role" in item):
            return found
    return None


def conversation(record: Json) -> list[Json]:
    """What a request that follows this response starts with. A compaction stands for all that came before it."""
    compacted = any(item["type"] == "compaction" for item in record["output"])
    return [*(() if compacted else record["input"]), *record["output"]]


def input_items(record: Json) -> list[Json]:
    """In the full form that a listing has, where a request may leave much out."""
    listed: list[Json] = []
    for place, given in enumerate(record["input"]):
        kind = given.get("type") or "message"
        item = {"id": item_id(record["id"], kind, f"i{place}"), "type": kind, "status": "completed"}
        item |= {key: value for key, value in given.items() if value is not None}
        if kind == "message":
            item["content"] = _full_parts(item["content"], item["role"])
        listed.append({"summary": []} | item if kind == "reasoning" else item)
    return listed


def page(items: Sequence[Json], after: str | None, limit: int) -> Json:
    ids = [item["id"] for item in items]
    if after is not None and after not in ids:
        raise Refusal(Cause.INVALID_REQUEST, "`after` must be the id of one of this response's input items.", "after")
    start = 0 if after is None else ids.index(after) + 1
    shown = ids[start : start + limit] or [""]
    ends = {"first_id": shown[0], "last_id": shown[-1], "has_more": start + limit < len(items)}
    return {"object": "list", "data": items[start : start + limit], **ends}


def _full_parts(content: str | list[Json], role: str) -> list[Json]:
    text: Json = {"type": "output_text", "annotations": []} if role == "assistant" else {"type": "input_text"}
    parts = [{"text": content}] if isinstance(content, str) else content
    return [
        text | part | {"type": text["type"]}
        if "text" in part
        else ({"detail": "auto"} if part["type"] == "input_image" else {}) | part
        for part in parts
    ]
