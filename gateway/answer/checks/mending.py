"""The changes to a turn that need no guess. They touch only what the client has not been shown."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from gateway.answer.checks.retype import retyped
from gateway.answer.checks.schema import Schemas
from gateway.answer.events import CONTENT, REASONING, Call, Delta, Finish, new_call_id, text_of
from gateway.answer.markup import thought_markers
from gateway.json import dig
from gateway.mend import Mend
from gateway.request import Request


class _Turn(NamedTuple):
    request: Request
    shown: Sequence[Delta]
    parts: Sequence[Delta]
    finish: Finish
    schemas: Schemas


def mended(
    request: Request, shown: Sequence[Delta], parts: Sequence[Delta], finish: Finish, schemas: Schemas
) -> tuple[Sequence[Delta], list[Mend]]:
    """One choice's unshown parts as they should be, and what was done to them."""
    mends = []
    for mend, change in _CHANGES.items():
        if (changed := list(change(_Turn(request, shown, parts, finish, schemas)))) != list(parts):
            parts = changed
            mends.append(mend)
    return parts, mends


def _without_marker(turn: _Turn) -> Iterator[Delta]:
    """The model thought on after its first end marker, or wrote a second."""
    shown, parts = turn.shown, turn.parts
    before, thought = text_of(shown, CONTENT), text_of([*shown, *parts], REASONING).strip()
    first = next((part for part in parts if part.channel is CONTENT), None)
    for part in parts:
        text = before + part.text if part is first and thought else ""
        if not (markers := [marker for marker in thought_markers(text) if marker[0] >= len(before)]):
            yield part
            continue
        starts, ends = zip(*markers, strict=True)
        lead = "".join(text[end:start] for end, start in zip((len(before), *ends), starts, strict=False))
        rest = text[ends[-1] :]
        if before.strip():
            yield replace(part, text=lead + rest)
            continue
        if lead.strip():
            yield replace(part, channel=REASONING, text=lead)
        yield replace(part, text=rest.lstrip("\r\n"))


def _with_one_call(turn: _Turn) -> Iterator[Delta]:
    first = next((part.key for part in [*turn.shown, *turn.parts] if part.opens), None)
    only_one = turn.request.body.get("parallel_tool_calls") is False
    return (part for part in turn.parts if not (only_one and part.opens and part.key != first))


def _with_own_ids(turn: _Turn) -> Iterator[Delta]:
    """An agent matches each result to its call by the id, and some refuse a history that has one twice."""
    used = {"", *(part.opens.id for part in turn.shown if part.opens)}
    for part in turn.parts:
        if part.opens and (part.opens.id in used or part.opens.id in turn.request.call_ids):
            part = replace(part, opens=Call(part.opens.name, new_call_id()))
        used.add(part.opens.id if part.opens else "")
        yield part


def _with_arguments(turn: _Turn) -> Iterator[Delta]:
    """Clients parse them as JSON. At the token limit, though, a call without any may have been cut."""
    for part in turn.parts:
        is_bare = part.opens and not part.text.strip() and turn.finish.reason != "length"
        yield replace(part, text="{}") if is_bare else part


def _retyped(turn: _Turn) -> Iterator[Delta]:
    for part in turn.parts:
        if part.opens:
            schema = dig(turn.request.tools.get(part.opens.name), "parameters")
            arguments = retyped(part.text, schema if isinstance(schema, dict) else {}, turn.schemas)
            part = replace(part, text=arguments or part.text)
        yield part


_CHANGES = {
    Mend.THINKING_MARKER: _without_marker,
    Mend.EXTRA_CALLS: _with_one_call,
    Mend.CALL_ID: _with_own_ids,
    Mend.EMPTY_ARGUMENTS: _with_arguments,
    Mend.RETYPED_VALUE: _retyped,
}
