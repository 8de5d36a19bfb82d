"""What can be told of a turn only from the whole of it. No I/O, and no state, so that it can run in a thread.

A turn is first *mended*, where nothing need be guessed. It is then *broken* if it cannot be meant, and the client
gets another attempt or an error; or *doubtful* if it may be, and is then delivered unless one more attempt is better.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

from gateway.answer.checks import calls, text
from gateway.answer.checks.mending import mended
from gateway.answer.checks.output import Output
from gateway.answer.checks.schema import Schemas
from gateway.answer.events import ARGUMENTS, CONTENT, REASONING, Delta, Ending, Finish, parts_of, text_of
from gateway.answer.markup import before_markup
from gateway.answer.resume import Redo
from gateway.failure import Cause, Failure
from gateway.guard import Kind, Trip, count_control_tokens, repeated_calls
from gateway.mend import Mend
from gateway.request import Request

SPARE_TOKENS = 1024
"""A retry for a bad call gets these, and twice the tokens of the attempt that failed."""


class Remedy(Enum):
    RETRY = auto()
    GO_ON = auto()
    """The text is sound as far as it goes, or as far as its markup, so the next attempt continues from there."""
    CALL_AGAIN = auto()


class Check(NamedTuple):
    find: Callable[[Request, Output], str | None]
    cause: Cause
    remedy: Remedy
    at_limit: bool = False
    """It also applies to a turn that the token limit cut."""
    only_first: bool = False
    """It may be the model's style, so a second opinion is believed."""


CHECKS = (
    Check(calls.not_an_object, Cause.BROKEN_CALL, Remedy.CALL_AGAIN),
    Check(calls.missing, Cause.BROKEN_CALL, Remedy.CALL_AGAIN),
    Check(calls.strict_misfit, Cause.BROKEN_CALL, Remedy.CALL_AGAIN),
    Check(text.json_misfit, Cause.BROKEN_JSON, Remedy.RETRY),
    Check(calls.impossible_name, Cause.DOUBT, Remedy.CALL_AGAIN, at_limit=True),
    Check(calls.misfit, Cause.DOUBT, Remedy.CALL_AGAIN),
    Check(calls.partly_as_text, Cause.DOUBT, Remedy.CALL_AGAIN),
    Check(text.invisible, Cause.DOUBT, Remedy.RETRY, at_limit=True),
    Check(text.markup, Cause.DOUBT, Remedy.GO_ON),
    Check(text.empty, Cause.DOUBT, Remedy.RETRY),
    Check(text.broken_off, Cause.DOUBT, Remedy.GO_ON),
    Check(text.no_full_stop, Cause.DOUBT, Remedy.GO_ON, only_first=True),
)
_CONTROL_TOKENS = Failure(Cause.DOUBT, "wrote only control tokens after its tool calls")


class Draft(NamedTuple):
    """A turn that the engine finished, or that the guard stopped for `trip`."""

    request: Request
    shown: Sequence[Delta]
    ending: Ending
    trip: Trip | None
    tokens: int
    hidden_tokens: int
    continued: bool
    calls_only: bool
    patient: bool
    follows_doubt: bool
    """An earlier, doubtful answer is in reserve, which must still fit what the client has."""
    doubts: bool
    """Whether there could be one more attempt at an answer that may be meant."""

    @property
    def needs_schemas(self) -> bool:
        has_calls = any(part.opens for part in (*self.shown, *self.ending.parts))
        return self.request.enforced and (has_calls or self.request.json_schema is not None)


class Verdict(NamedTuple):
    """A doubtful turn has both an ending and a failure."""

    ending: Ending | None
    failure: Failure | None = None
    trip: Trip | None = None
    redo: Redo | None = None
    sound_text: str = ""
    """What the client is to be shown of a failed turn before the next attempt. The ending is without it."""


def check(draft: Draft) -> Verdict:
    request, ending, trip, doubt = draft.request, draft.ending, draft.trip, None
    if not request.enforced:
        return Verdict(ending, trip=trip or _repeat_too_many(draft, ending.parts))
    if draft.calls_only:
        ending = replace(ending, parts=[part for part in ending.parts if part.channel is ARGUMENTS], revised=True)
    if draft.doubts and (cleaned := _without_control_tokens(draft, ending)):
        ending, trip, doubt = cleaned, None, _CONTROL_TOKENS
    if trip := trip or _repeat_too_many(draft, ending.parts):
        return Verdict(None, failure_of(trip), trip)
    ending, outputs = _mended(draft, ending)
    for each in CHECKS:
        if (each.cause is Cause.DOUBT and not draft.doubts) or (each.only_first and draft.follows_doubt):
            continue
        for output in outputs:
            if (each.at_limit or output.finish.reason != "length") and (wrong := each.find(request, output)):
                return _failed(draft, ending, output, each, wrong)
    return Verdict(ending, doubt)


def failure_of(trip: Trip) -> Failure:
    outlasted = ", and did not stop" if trip.confirmed else ""
    return Failure(Cause[trip.kind.name], f"degenerated ({trip.kind}: {trip.reason}){outlasted}")


def _without_control_tokens(draft: Draft, ending: Ending) -> Ending | None:
    shown_calls = [part for part in draft.shown if part.opens]
    written = parts_of([*shown_calls, *ending.parts])
    if (kept := calls.without_control_tokens(written)) is None:
        return None
    before, after = (sum(count_control_tokens(part.text) for part in parts) for parts in (written, kept))
    usage = ending.usage._replace(completion=max(ending.usage.completion - before + after, 1))
    finishes = [Finish(0, "tool_calls")]
    return replace(ending, parts=_unshown(kept, shown_calls), finishes=finishes, usage=usage, revised=True)


def _mended(draft: Draft, ending: Ending) -> tuple[Ending, list[Output]]:
    by_choice: dict[int, tuple[list[Delta], list[Delta]]] = defaultdict(lambda: ([], []))
    for side, deltas in enumerate((draft.shown, ending.parts)):
        for delta in deltas:
            by_choice[delta.choice][side].append(delta)
    schemas, outputs = Schemas(), []
    parts: list[Delta] = []
    mends: list[Mend] = []
    for finish in ending.finishes:
        shown, unshown = by_choice[finish.choice]
        own, done = mended(draft.request, shown, unshown, finish, schemas)
        whole = parts_of([*shown, *own])
        made = [part for part in whole if part.opens]
        # Parsers let the line breaks around calls into a stream's text, but not into a whole answer's.
        parts += [part for part in own if not made or part.channel is not CONTENT or part.text.strip()]
        mends += done
        written = text_of(whole, REASONING), text_of(whole, CONTENT), made, finish, schemas
        outputs.append(Output(*written, draft.tokens, draft.hidden_tokens, draft.continued, draft.calls_only))
    return replace(ending, parts=parts, mends=mends, revised=ending.revised or bool(mends)), outputs


def _failed(draft: Draft, ending: Ending, output: Output, failed: Check, wrong: str) -> Verdict:
    request, redo, sound = draft.request, None, ""
    if failed.remedy is Remedy.CALL_AGAIN:
        suspects = request.tools.keys() & calls.names_in(output.calls) or request.tools.keys()
        redo = Redo(2 * draft.tokens + SPARE_TOKENS, frozenset(suspects))
    elif failed.find is text.markup and not request.has_tools:
        redo = Redo(without_tools=True)
    shown = text_of(draft.shown, CONTENT)
    began = shown.strip() and not draft.follows_doubt
    if began and failed.remedy is not Remedy.RETRY and ending.parts and ending.parts[0].channel is CONTENT:
        first, *rest = ending.parts
        sound = before_markup(shown + first.text, request.tools)[len(shown) :]
        ending = replace(ending, parts=parts_of([replace(first, text=first.text[len(sound) :]), *rest]), revised=True)
    return Verdict(ending if failed.cause is Cause.DOUBT else None, Failure(failed.cause, wrong), None, redo, sound)


def _repeat_too_many(draft: Draft, unshown: Sequence[Delta]) -> Trip | None:
    request = draft.request
    most = request.settings.guard.max_repeated_calls
    if not most or request.mode == "disabled":
        return None
    parts = parts_of([*draft.shown, *unshown])
    made = [(part.opens.name, part.text) for part in parts if part.opens and not part.choice]
    if not made or (times := repeated_calls(request.turns, made)) <= most:
        return None
    reason = f"the same calls {times} times running, though their results did not change"
    return Trip(Kind.LOOP, 0, ARGUMENTS, 0, 0, made[0][0][:200], reason, 0, structured=True, confirmed=draft.patient)


def _unshown(parts: list[Delta], shown_calls: list[Delta]) -> list[Delta]:
    shown = {call.key: len(call.text) for call in shown_calls}
    rest = [
        replace(part, text=part.text[shown[part.key] :], opens=None) if part.key in shown else part for part in parts
    ]
    return [part for part in rest if part.text or part.opens]
