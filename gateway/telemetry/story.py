"""One request's story, for the store and for the log. No I/O."""

import time

import orjson

from gateway.failure import Failure
from gateway.store import Story
from gateway.telemetry.logs import fields
from gateway.telemetry.trace import UNKNOWN_MODEL, Trace

MAX_REASON_CHARS = 40
"""A finish reason is whatever the engine sent."""


def story_of(trace: Trace, key: str, failure: Failure | None, now: float) -> Story:
    """Its `time` is when the request arrived."""
    seconds = time.monotonic() - trace.started
    attempts = [
        (
            step.place.backend,
            step.place.model,
            step.outcome,
            _rounded(step.seconds),
            _rounded(step.first_token_seconds),
            step.tokens,
        )
        for step in trace.steps
    ]
    return Story(
        trace.id,
        now - seconds,
        key,
        None if trace.model == UNKNOWN_MODEL else trace.model,
        trace.route,
        trace.outcome(failure),
        failure.cause.code if failure else None,
        round(seconds, 3),
        round(trace.queue_seconds, 3),
        _rounded(trace.first_token_seconds),
        trace.prompt_tokens,
        trace.cached_tokens,
        trace.tokens,
        trace.finish_reason and trace.finish_reason[:MAX_REASON_CHARS],
        ",".join(trace.mends),
        orjson.dumps(attempts).decode(),
    )


def log_fields(trace: Trace, story: Story) -> dict[str, object]:
    return fields(
        request_id=story.id,
        route=story.route,
        model=trace.model,
        asked_for=trace.asked_for,
        key=trace.key,
        outcome=story.outcome,
        code=story.code,
        attempts=trace.attempts,
        tried=",".join([f"{step.place.backend}:{step.outcome}" for step in trace.steps]),
        observed=next((step.trip.kind for step in trace.steps if step.trip and not step.failure), None),
        mends=story.mends,
        finish_reason=story.finish_reason,
        prompt_tokens=story.prompt_tokens,
        cached_tokens=story.cached_tokens,
        tokens=story.completion_tokens,
        queue_seconds=story.queue_seconds,
        first_token_seconds=story.first_token_seconds,
        seconds=story.seconds,
    )


def _rounded(seconds: float | None) -> float | None:
    return None if seconds is None else round(seconds, 3)
