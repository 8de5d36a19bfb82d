"""Whether to try again and how, and what to tell the client if not. No I/O.

A trip gets a second opinion. The first stops its attempt early; the next attempt is patient, in case the repetition
was meant; and if a loop outlasts that, a last attempt samples differently, or closes the thought that looped.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from gateway.answer.resume import Continue, Impossible, Start
from gateway.balance import PastAttempt
from gateway.config.schema import Retry
from gateway.failure import Cause, Failure, Trait
from gateway.fleet import Replica
from gateway.guard import Channel, Kind
from gateway.request import Headers
from gateway.upstream import Approach

BACKOFF_SECONDS = 0.1
STEPS_OF_A_SECOND_OPINION = 3
MAX_DANGEROUS = 2
"""A prompt that breaks replicas must not tour the fleet."""

_DANGEROUS = (Cause.FLOOD, Cause.SALAD, Cause.LOST)
_REPEATS = (Cause.LOOP, Cause.DRIFT)
_TRIPS = (Cause.FLOOD, Cause.SALAD, *_REPEATS)
_OPINIONS = (Cause.DOUBT, Cause.BROKEN_CALL, Cause.BROKEN_JSON)


class Progress(NamedTuple):
    """Where a request stands after an attempt."""

    tried: Sequence[PastAttempt]
    retry: Retry
    resume: Start | Impossible | None = None
    candidates: Sequence[Replica] = ()
    """The replicas that could take the next attempt."""
    exhausted: bool = False
    """The client has all the tokens that it allowed."""
    had_doubt: bool = False
    """The doubtful answer of an earlier attempt still stood after this one."""
    waits: bool = False
    """There is no candidate yet, but a replica is expected back, or a cure may give the attempts back."""


def approach_for(replica: Replica, tried: Sequence[PastAttempt], retry: Retry, headers: Headers) -> Approach:
    attempts_left = retry.max_attempts - _spent(tried)
    salads, loops = _ending_in(tried, Cause.SALAD), _ending_in(tried, *_REPEATS)
    return Approach(
        patient=attempts_left < STEPS_OF_A_SECOND_OPINION or bool(_ending_in(tried, *_TRIPS)),
        patient_with_salad=bool(salads) and all(each.replica is not replica for each in salads),
        resamples=bool(_endless(tried)) and not _would_alter_data(tried, retry),
        closes_thought=bool(loops) and _closable(loops[-1], retry) and (bool(_endless(tried)) or attempts_left <= 1),
        follows_doubt=bool(_ending_in(tried, Cause.DOUBT)),
        headers=headers,
    )


def is_worth_retrying(progress: Progress) -> bool:
    failure = progress.tried[-1].failure
    if failure is None or not failure.has(Trait.RETRY) or progress.exhausted:
        return False
    # Doubt gets one more opinion, which an attempt that never came to its end has not given.
    return failure.cause not in _OPINIONS or not progress.had_doubt


def overturns_doubt(failure: Failure | None, outputs: int, was_empty: bool) -> bool:
    """Whether an attempt that might have bettered an earlier, doubtful answer means that it should not be delivered.

    One that the engine turned away says nothing. One that was lost may have been writing, unstreamed and so unseen.
    """
    if failure is None or failure.cause is Cause.DOUBT or (failure.cause is Cause.SERVER_ERROR and not outputs):
        return False
    if failure.cause in _OPINIONS:
        return was_empty and outputs > 0
    return failure.has(Trait.STRIKE) or failure.has(Trait.HABIT)


def reason_to_stop(progress: Progress) -> str | None:
    """Why there can be no further attempt, as a sentence for the client. None if there may be one."""
    if progress.candidates or (progress.waits and not isinstance(progress.resume, Impossible)):
        return None
    continues = isinstance(progress.resume, Continue)
    nobody = "No replica can continue the answer." if continues else "No other replica is available."
    return limit_reached(progress) or nobody


def limit_reached(progress: Progress) -> str | None:
    """Why the request may have no further attempt, whichever replicas there are."""
    tried, retry, resume, endless = progress.tried, progress.retry, progress.resume, _endless(progress.tried)
    if isinstance(resume, Impossible):
        return f"The answer cannot be continued: {resume.why}."
    if len(_ending_in(tried, *_DANGEROUS)) >= MAX_DANGEROUS:
        return "The request was given up, since two attempts degenerated or lost their engine."
    if _would_alter_data(tried, retry) and (len(endless) > 1 or _same_loop_twice(tried)):
        return "The request was given up, since a repetition penalty would alter its data."
    if len(endless) > 1:
        return "The request was given up, since it repeats itself even with other sampling."
    if _spent(tried) >= retry.max_attempts:
        return "No attempts are left."
    return None


def pause(progress: Progress) -> float:
    """Only a replica that has just turned the request away is given a moment."""
    unwilling = {each.replica for each in progress.tried if each.failure and each.failure.has(Trait.UNWILLING)}
    all_unwilling = progress.candidates and unwilling.issuperset(progress.candidates)
    return BACKOFF_SECONDS * len(progress.tried) if all_unwilling else 0


def is_rescue(tried: Sequence[PastAttempt]) -> bool:
    """Whether the next attempt follows a failure. A mended refusal or a closed thought does not count as one."""
    return not all(each.was_reshaped for each in tried)


def _spent(tried: Sequence[PastAttempt]) -> int:
    return sum(not (each.failure and each.failure.has(Trait.FREE)) for each in tried)


def _ending_in(tried: Sequence[PastAttempt], *causes: Cause) -> list[PastAttempt]:
    return [each for each in tried if each.failure and each.failure.cause in causes]


def _endless(tried: Sequence[PastAttempt]) -> list[PastAttempt]:
    """The loops that outlasted patience. Any loop after the first counts too, as the token limit may have ended it."""
    loops = _ending_in(tried, *_REPEATS)
    return [each for number, each in enumerate(loops) if number or (each.trip and each.trip.confirmed)]


def _would_alter_data(tried: Sequence[PastAttempt], retry: Retry) -> bool:
    return not retry.sampling_after_loop and any(
        each.trip and each.trip.structured and not _closable(each, retry) for each in _endless(tried)
    )


def _closable(loop: PastAttempt, retry: Retry) -> bool:
    return retry.close_thoughts and loop.trip is not None and loop.trip.channel is Channel.REASONING


def _same_loop_twice(tried: Sequence[PastAttempt]) -> bool:
    """Units are compared as sets of characters, since each attempt may be caught at another offset."""
    trips = [each.trip for each in _ending_in(tried, *_TRIPS) if each.trip]
    return len({frozenset("" if trip.kind is Kind.DRIFT else trip.excerpt) for trip in trips}) < len(trips)


def as_continuation(failure: Failure) -> Failure:
    """The client did not write the request that carries on its answer, so a refusal of it is not the client's fault."""
    if failure.cause is not Cause.REJECTED:
        return failure
    return Failure(Cause.BAD_JOIN, "refused to carry on the answer", failure.engine_message)


def final_failure(tried: Sequence[PastAttempt], why: str, shown: bool) -> Failure:
    """The one failure that best explains a request's end."""
    failed = [(each.replica.backend.name, each.failure) for each in tried if each.failure]
    # A later replica that was busy or lacked the route says less than an earlier one that tried and failed.
    backend, failure = max(reversed(failed), key=lambda pair: _weight(pair[1], shown))
    if failure.is_clients_mistake and not shown:
        return failure
    if failure.cause is Cause.NO_ROUTE and not shown:
        return replace(
            failure,
            message="No replica has this route for this model. It may be the wrong kind of model, "
            "or the engines too old.",
        )
    if shown and failure.status < 500:
        failure = replace(failure, cause=Cause.BAD_JOIN)
    return replace(failure, message=f"Backend {backend} {failure.message}. {why}".rstrip())


def _weight(failure: Failure, shown: bool) -> int:
    if failure.cause in (Cause.NO_ROUTE, Cause.MENDED):
        return 0
    if failure.has(Trait.UNWILLING) or failure.cause is Cause.OVERFLOW or (shown and failure.status < 500):
        return 1
    return 2
