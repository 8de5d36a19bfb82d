"""Whether to try again and how, and what to tell the client if not. No I/O.

A trip gets a second opinion. The first stops its attempt early; the next attempt is patient, in case the repetition
was meant; and if a loop outlasts that, a last attempt samples differently.
"""

from collections.abc import Sequence
from dataclasses import replace

from gateway.balance import PastAttempt
from gateway.config.schema import Retry
from gateway.failure import Cause, Failure, Trait
from gateway.fleet import Replica
from gateway.guard import Kind
from gateway.upstream import Approach

STEPS_OF_A_SECOND_OPINION = 3
MAX_DANGEROUS = 2
"""A prompt that breaks replicas must not tour the fleet."""

_DANGEROUS = (Cause.FLOOD, Cause.SALAD, Cause.LOST)
_REPEATS = (Cause.LOOP, Cause.DRIFT)
_TRIPS = (Cause.FLOOD, Cause.SALAD, *_REPEATS)


def approach_for(replica: Replica, tried: Sequence[PastAttempt], retry: Retry) -> Approach:
    room = retry.max_attempts - _spent(tried)
    salads = _ending_in(tried, Cause.SALAD)
    return Approach(
        patient=room < STEPS_OF_A_SECOND_OPINION or bool(_ending_in(tried, *_TRIPS)),
        patient_with_salad=bool(salads) and all(each.replica is not replica for each in salads),
        resamples=bool(_endless(tried)) and not _would_alter_data(tried, retry),
        holds_all=bool(_ending_in(tried, Cause.DOUBT)),
    )


def reason_to_stop(tried: Sequence[PastAttempt], obstacle: str | None, retry: Retry) -> str | None:
    """Why there will be no further attempt, as a sentence for the client. None if there may be one."""
    failure, endless = tried[-1].failure, _endless(tried)
    if failure is None or not failure.has(Trait.RETRY):
        return ""
    if _ending_in(tried[:-1], Cause.DOUBT) and not failure.has(Trait.FREE):  # doubt gets one more attempt
        return ""
    if obstacle:
        return f"The answer cannot be continued: {obstacle}."
    if len(_ending_in(tried, *_DANGEROUS)) >= MAX_DANGEROUS:
        return "The request was given up, since two attempts degenerated or lost their engine."
    if _would_alter_data(tried, retry) and (len(endless) > 1 or _repeated_one_thing(tried)):
        return "The request was given up, since a repetition penalty would alter its data."
    if len(endless) > 1:
        return "The request was given up, since it repeats itself even with other sampling."
    return "No attempts are left." if _spent(tried) >= retry.max_attempts else None


def _spent(tried: Sequence[PastAttempt]) -> int:
    return sum(not (each.failure and each.failure.has(Trait.FREE)) for each in tried)


def _ending_in(tried: Sequence[PastAttempt], *causes: Cause) -> list[PastAttempt]:
    return [each for each in tried if each.failure and each.failure.cause in causes]


def _endless(tried: Sequence[PastAttempt]) -> list[PastAttempt]:
    """The loops that a second opinion has confirmed. One that reached the token limit, twice, is as good as that."""
    loops = _ending_in(tried, *_REPEATS)
    return [each for number, each in enumerate(loops) if number or (each.step.trip and each.step.trip.confirmed)]


def _would_alter_data(tried: Sequence[PastAttempt], retry: Retry) -> bool:
    return not retry.sampling_after_loop and any(
        each.step.trip and each.step.trip.structured for each in _endless(tried)
    )


def _repeated_one_thing(tried: Sequence[PastAttempt]) -> bool:
    """Whether two attempts did. If not, the loop has had no second opinion yet. A unit may start anywhere."""
    trips = [each.step.trip for each in _ending_in(tried, *_TRIPS) if each.step.trip]
    return len({frozenset("" if trip.kind is Kind.DRIFT else trip.excerpt) for trip in trips}) < len(trips)


def as_continuation(failure: Failure) -> Failure:
    """The client did not write the request that carries on its answer, so a refusal of it is not the client's fault."""
    if failure.cause is not Cause.REJECTED:
        return failure
    return Failure(Cause.BAD_JOIN, "refused to carry on the answer", failure.engine_message)


def untranslatable(field: str, path: str) -> Failure:
    why = f"No replica of this model has {path}, and chat, which stands in for it, cannot express all of `{field}`."
    return Failure(Cause.INVALID_REQUEST, why, param=field)


def final_failure(tried: Sequence[PastAttempt], why: str, shown: bool) -> Failure:
    """The one failure that best explains a request's end."""
    failed = [(each.replica.backend.name, each.failure) for each in tried if each.failure]
    # A later replica that was busy or lacked the route says less than an earlier one that tried and failed.
    backend, failure = max(reversed(failed), key=lambda pair: _weight(pair[1], shown))
    if failure.is_clients_mistake and not shown:
        return failure
    if failure.cause in (Cause.NO_ROUTE, Cause.NEEDS_CHAT) and not shown:
        return replace(
            failure,
            message="No replica has this route for this model. It may be the wrong kind of model, "
            "or the engines too old.",
        )
    if shown and failure.status < 500:
        failure = replace(failure, cause=Cause.BAD_JOIN)
    return replace(failure, message=f"Backend {backend} {failure.message}. {why}".rstrip())


def _weight(failure: Failure, shown: bool) -> int:
    if failure.cause in (Cause.NO_ROUTE, Cause.NEEDS_CHAT):
        return 0
    if failure.has(Trait.UNWILLING) or failure.cause is Cause.OVERFLOW or (shown and failure.status < 500):
        return 1
    return 2
