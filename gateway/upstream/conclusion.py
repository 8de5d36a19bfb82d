"""What can be told of an attempt only from the whole of its output. No I/O."""

from dataclasses import replace
from typing import NamedTuple

from gateway.answer import doubt, schema
from gateway.answer.events import ARGUMENTS, CONTENT, REASONING, Delta, Ending, Finish, parts_of, text_of
from gateway.answer.transcript import Transcript
from gateway.failure import Cause, Failure
from gateway.guard import Kind, Trip, repeated_calls
from gateway.request import Request
from gateway.upstream.plan import Approach

_BROKEN_CALL = Failure(Cause.BROKEN_CALL, "sent a tool call whose arguments are not JSON")
_MISFIT = Failure(Cause.BAD_JOIN, "carried on the answer, but the whole is not JSON that is known to fit its schema")
_CONTROL_TOKENS = Failure(Cause.DOUBT, "wrote only control tokens after its tool calls")


class Conclusion(NamedTuple):
    ending: Ending | None
    failure: Failure | None = None
    trip: Trip | None = None


def failure_of(trip: Trip) -> Failure:
    outlasted = ", and did not stop" if trip.confirmed else ""
    return Failure(Cause[trip.kind.name], f"degenerated ({trip.kind}: {trip.reason}){outlasted}")


def conclude(
    request: Request,
    transcript: Transcript,
    ending: Ending,
    trip: Trip | None,
    hidden_tokens: int,
    continued: bool,
    approach: Approach,
) -> Conclusion:
    """For an attempt that the engine finished, or that the guard stopped for `trip`."""
    shown_calls = transcript.calls
    parts = parts_of([*shown_calls, *ending.parts])
    doubts = request.enforced and request.choices == 1 and not approach.canary
    if doubts and (calls := doubt.without_control_tokens(parts)) is not None:
        finished = replace(ending, parts=_unshown(calls, shown_calls), finishes=[Finish(0, "tool_calls")], revised=True)
        return Conclusion(_without_blanks(finished, calls), _CONTROL_TOKENS)
    if trip and request.enforced:
        return Conclusion(None, failure_of(trip), trip)
    cut = {finish.choice for finish in ending.finishes if finish.reason == "length"}
    if request.enforced and doubt.has_broken_call([part for part in parts if part.choice not in cut]):
        return Conclusion(None, _BROKEN_CALL)
    wanted = request.json_schema if continued else None
    if wanted is not None and not schema.fits(transcript.text + text_of(parts, CONTENT), wanted):
        return Conclusion(None, _MISFIT, trip)
    trip = trip or _repeat_too_many(request, parts, approach)
    if trip and request.enforced:
        return Conclusion(None, failure_of(trip), trip)
    ending = _without_blanks(ending, parts)
    if doubts:
        whole = [Delta(0, REASONING, transcript.reasoning), Delta(0, CONTENT, transcript.text), *parts]
        tokens = ending.usage.completion - transcript.earlier_tokens
        if why := doubt.doubt_about(request, whole, ending.finishes[0], tokens, hidden_tokens):
            return Conclusion(ending, Failure(Cause.DOUBT, why))
    return Conclusion(ending, None, trip)


def _repeat_too_many(request: Request, parts: list[Delta], approach: Approach) -> Trip | None:
    most = request.settings.guard.max_repeated_calls
    calls = [(part.opens.name, part.text) for part in parts if part.opens and not part.choice]
    if not (most and calls and request.mode != "disabled") or (times := repeated_calls(request.turns, calls)) <= most:
        return None
    reason = f"the same calls {times} times running, though their results did not change"
    return Trip(
        Kind.LOOP, 0, ARGUMENTS, 0, 0, calls[0][0][:200], reason, 0, structured=True, confirmed=approach.patient
    )


def _without_blanks(ending: Ending, parts: list[Delta]) -> Ending:
    """Parsers let the line breaks around calls into a stream's text, but not into a whole answer's."""
    if not any(part.opens for part in parts):
        return ending
    return replace(ending, parts=[part for part in ending.parts if part.channel is not CONTENT or part.text.strip()])


def _unshown(parts: list[Delta], shown_calls: list[Delta]) -> list[Delta]:
    shown = {call.key: len(call.text) for call in shown_calls}
    rest = [
        replace(part, text=part.text[shown[part.key] :], opens=None) if part.key in shown else part for part in parts
    ]
    return [part for part in rest if part.text or part.opens]
