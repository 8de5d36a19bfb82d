"""Runs a request's attempts until its answer is whole or hopeless."""

import asyncio
import math
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

from tenacity import AsyncRetrying, RetryCallState, retry_if_result

from gateway.answer import Answer
from gateway.answer.events import REASONING, Ending
from gateway.answer.resume import Continue, Impossible
from gateway.balance import Balancer, Lease, PastAttempt, Routing
from gateway.failure import Cause, Refusal
from gateway.guard import repeated_calls
from gateway.health import Blame
from gateway.json import Body
from gateway.relay import policy
from gateway.relay.policy import Progress
from gateway.telemetry import Telemetry, Trace
from gateway.telemetry.captures import Evidence
from gateway.text import CHARS_PER_TOKEN
from gateway.upstream import Attempt, Client, Transfer
from gateway.upstream.room import Room
from gateway.upstream.transfer import Emit, Reserve

NOTEWORTHY_REPEATS = 5
"""So many of the same call and result, running, are an incident. Polling looks the same, so they stop nothing."""


@dataclass(frozen=True, slots=True)
class Relay:
    balancer: Balancer
    blame: Blame
    client: Client
    telemetry: Telemetry

    async def run(self, answer: Answer, routing: Routing, trace: Trace, emit: Emit, reserve: Reserve) -> Body:
        """Emit the answer as it comes, and give its last bytes. Raises a Refusal if it cannot be made whole."""
        try:
            if answer.request.prefilled:
                routing.require_prefill(self.balancer.roster.catalog)
            return await _Attempts(self, answer, routing, trace, emit, reserve).run()
        finally:
            self.blame.request_ended(routing)


class _Doubtful(NamedTuple):
    """A doubtful answer, kept in case the next attempt is no better."""

    ending: Ending
    model: str
    backend: str
    is_empty: bool
    reasoning_chars: int
    """How much reasoning the client had."""

    def overtaken(self, reasoning_chars: int) -> "_Doubtful":
        """The client has since had other events, and perhaps another thought, so its own no longer follow on."""
        same_thought = reasoning_chars == self.reasoning_chars
        parts = [part for part in self.ending.parts if part.channel is not REASONING or same_thought]
        return self._replace(ending=replace(self.ending, parts=parts, revised=True))


class _Attempts:
    def __init__(
        self, relay: Relay, answer: Answer, routing: Routing, trace: Trace, emit: Emit, reserve: Reserve
    ) -> None:
        self._relay = relay
        self._answer = answer
        self._request = answer.request
        self._routing = routing
        self._trace = trace
        self._emit = emit
        self._reserve = reserve
        self._room = Room(relay.client, answer.request)
        self._last_bytes: Body | None = None
        self._doubtful: _Doubtful | None = None
        self._had_doubt = False

    async def run(self) -> Body:
        trace, transcript, ending = self._trace, self._answer.transcript, None
        try:
            why_stopped = await self._try_all()
            ending = self._last_resort(why_stopped) if self._last_bytes is None else self._last_bytes
            return ending
        finally:
            client_left = any(step.failure and step.failure.cause is Cause.CANCELLED for step in trace.steps)
            if ending is not None or transcript.shown or client_left:
                # An engine that was stopped early may not have said how long the prompt is.
                guess = math.ceil(sum(map(len, self._request.texts)) / CHARS_PER_TOKEN)
                trace.prompt_tokens, trace.tokens = transcript.prompt_tokens or guess, transcript.tokens

    async def _try_all(self) -> str:
        """Make attempts while the policy allows. Gives its reason for stopping, as a sentence for the client."""
        # An exception is never retried: it is a cancellation, a refusal by the queue, or a bug.
        retrying = AsyncRetrying(
            retry=retry_if_result(policy.is_worth_retrying),
            stop=lambda state: policy.reason_to_stop(_progress(state)) is not None,
            wait=lambda state: policy.pause(_progress(state)),
            sleep=_sleep,
            retry_error_callback=_progress,
        )
        try:
            progress: Progress = await retrying(self._step)
        except Refusal as refusal:
            if not (self._routing.counted or self._doubtful or self._answer.transcript.shown):
                raise
            return self._routing.limit_reached or refusal.failure.message
        return (policy.is_worth_retrying(progress) and policy.reason_to_stop(progress)) or ""

    async def _step(self) -> Progress:
        """Make one attempt."""
        routing, balancer, transcript = self._routing, self._relay.balancer, self._answer.transcript
        asked = time.monotonic()
        try:
            lease = await balancer.lease(routing)
        finally:
            self._trace.queue_seconds += time.monotonic() - asked
        try:
            await self._attempt(lease)
        finally:
            await balancer.dispatcher.release(lease)
        retry = self._request.settings.retry
        if self._last_bytes is not None:
            return Progress(routing.tried, retry)
        resume = transcript.resume()
        routing.continues = isinstance(resume, Continue)
        if transcript.shown:
            routing.models = [lease.model]
        progress = Progress(
            routing.counted or routing.tried, retry, resume, exhausted=transcript.exhausted, had_doubt=self._had_doubt
        )
        routing.limit_reached = policy.limit_reached(progress)
        if offer := routing.offer(balancer.roster.catalog):
            return progress._replace(candidates=offer.replicas, waits=not offer.replicas)
        self._relay.blame.found_no_answer(routing)
        return progress._replace(waits=bool(routing.expected(balancer.roster.catalog, time.time())))

    async def _attempt(self, lease: Lease) -> None:
        relay, request, trace, routing = self._relay, self._request, self._trace, self._routing
        replica, transcript = lease.replica, self._answer.transcript
        joined, place = transcript.shown, replica.place(lease.model)
        method = ("continue" if transcript.text else "retry") if policy.is_rescue(routing.tried) else None
        if method is None and request.has_tools and (times := repeated_calls(request.turns)) >= NOTEWORTHY_REPEATS:
            relay.telemetry.calls_repeated(trace, place, times)
        captures = routing.config.incidents.capture_dir is not None
        roomiest = not routing.has_larger_context(relay.balancer.roster.catalog, lease.model, replica)
        room = await self._room.before(replica.target, joined) if roomiest else None
        headers = relay.telemetry.attempt_began(trace, place, request.caller.headers)
        salt = relay.balancer.salts.for_attempt(routing, replica)
        approach = policy.approach_for(replica, routing.counted, request.settings.retry, headers)
        attempt = Attempt(
            self._answer, replica.target, lease.model, replace(approach, salt=salt, room=room), record=captures
        )
        transfer = Transfer(relay.client, attempt, self._emit, self._reserve)
        trace.backend = replica.backend.name
        trace.attempts += 1
        trace.mended(*attempt.plan.mends)
        try:
            await transfer.run()
            if attempt.failure and attempt.failure.cause is Cause.OVERFLOW and roomiest:
                spent = transcript.earlier_tokens
                attempt.failure = await self._room.after(attempt.failure, attempt.target, attempt.plan, spent)
            self._review_doubt(attempt)
            self._take_ending(attempt, lease)
        finally:
            if attempt.failure and joined:
                attempt.failure = policy.as_continuation(attempt.failure)
            step = transfer.report(place, method)
            routing.tried.append(PastAttempt(lease.model, replica, step, time.time(), salt))
            relay.telemetry.attempt_ended(trace, step, _evidence(attempt))
            relay.blame.attempt_ended(request, lease, step, request.enforced)

    def _review_doubt(self, attempt: Attempt) -> None:
        if self._doubtful and policy.overturns_doubt(attempt.failure, attempt.tally.outputs, self._doubtful.is_empty):
            self._doubtful = None
        if self._doubtful and self._answer.encoder.opened:
            self._doubtful = self._doubtful.overtaken(self._answer.transcript.reasoning_chars)
        self._had_doubt = self._doubtful is not None

    def _take_ending(self, attempt: Attempt, lease: Lease) -> None:
        if (ending := attempt.ending) is None:
            return
        if attempt.failure is None:
            try:
                self._last_bytes = self._end(ending)
            except Refusal as refusal:
                attempt.failure = refusal.failure
            return
        transcript = self._answer.transcript
        said = (part for part in (*transcript.parts, *ending.parts) if part.channel is not REASONING)
        is_empty = not any(part.opens or part.text.strip() for part in said)
        # Of two doubtful answers, one with something in it is better.
        if self._doubtful is None or self._doubtful.is_empty or not is_empty:
            model, backend = self._request.name_for(lease.model), lease.replica.backend.name
            self._doubtful = _Doubtful(ending, model, backend, is_empty, transcript.reasoning_chars)

    def _end(self, ending: Ending) -> Body:
        last_bytes = self._answer.end(ending)
        self._trace.mended(*ending.mends)
        self._trace.cached_tokens, self._trace.finish_reason = ending.usage.cached, ending.finishes[0].reason
        return last_bytes

    def _last_resort(self, why_stopped: str) -> Body:
        """No attempt gave a sound answer."""
        answer, trace, transcript = self._answer, self._trace, self._answer.transcript
        with suppress(Refusal):
            if kept := self._doubtful:
                ending, answer.encoder.model, trace.backend = kept.ending, kept.model, kept.backend
                trace.doubtful = True
                usage = ending.usage._replace(prompt=ending.usage.prompt or transcript.prompt_tokens)
                return self._end(replace(ending, usage=usage))
            # With every token that it allowed, the client has a whole answer, whatever happened next.
            spent = transcript.exhausted and not isinstance(transcript.resume(), Impossible)
            if (spent or self._request.settings.guard.on_failure == "truncate") and (last := answer.truncate()):
                trace.truncated, trace.finish_reason = True, "length"
                return last
        raise Refusal.of(policy.final_failure(self._routing.tried, why_stopped, transcript.shown))


def _evidence(attempt: Attempt) -> Evidence | None:
    trip, recorded, plan = attempt.trip, attempt.judge.recorded, attempt.plan
    if trip is None or recorded is None:
        return None
    turns = attempt.answer.request.turns
    return Evidence(plan.path, plan.body, turns, recorded, trip, attempt.tally.finished, attempt.shown_before)


def _progress(state: RetryCallState) -> Progress:
    """Not a method: tenacity keeps its callbacks in a cycle, which would keep the request's body alive too."""
    assert state.outcome is not None
    return cast(Progress, state.outcome.result())


async def _sleep(seconds: float) -> None:
    """With no pause, a rescue must join the queue before the slot that it has just freed is given away."""
    if seconds:
        await asyncio.sleep(seconds)
