"""One attempt, from the engine's bytes to the client's. No I/O.

    bytes -> reader -> tally -> join -> judge -> hold -> transcript -> encoder -> bytes

Give it bytes with `feed` or `feed_whole`. Then take its `draft`, check that, and `close` it with the verdict. It then
has an `ending`, a `failure`, or both: a doubtful answer is a failure that may yet be delivered.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby

from gateway.answer import Answer
from gateway.answer.checks import Draft, Verdict, failure_of
from gateway.answer.events import ARGUMENTS, CONTENT, REASONING, Delta, Ending, Event, Usage, parts_of
from gateway.answer.hold import LONGEST_RUN
from gateway.answer.join import Join
from gateway.answer.resume import Afresh, CloseThought, Continue, Impossible, Start
from gateway.failure import Cause, Failure, Refusal
from gateway.guard import MAX_HIDDEN_TOKENS, Kind, Trip
from gateway.json import Body
from gateway.upstream.decoders import decoder_for
from gateway.upstream.decoders.reader import Reader
from gateway.upstream.judge import Judge
from gateway.upstream.mends import learn_from
from gateway.upstream.plan import Approach, limit_of, plan
from gateway.upstream.server import Target
from gateway.upstream.tally import Tally

SLICE_CHARS = 16_384
"""Longer output is judged a slice at a time, with a pause after each."""
MAX_CLOSING_EVENTS = 64

_UNFINISHED = Failure(Cause.BAD_RESPONSE, "ended the answer with no finish reason")
_NO_END = Failure(Cause.BROKEN_CALL, "was asked again for a call, and did not come to an end")
_LONG_THOUGHT = Failure(Cause.LONG_THOUGHT, "was still thinking at the limit of its thought")
_REFUSALS_OF_A_PREFILL = (Cause.REJECTED, Cause.OVERFLOW, Cause.BAD_JOIN)


class Attempt:
    def __init__(self, answer: Answer, target: Target, model: str, approach: Approach, record: bool = False) -> None:
        request, transcript = answer.request, answer.transcript
        self.answer, self.target = answer, target
        self.start = start = _begin(answer, target, model, approach)
        self.plan = plan(request, target, start, approach, transcript.limit, transcript.redo)
        self.shown_before = transcript.text if isinstance(start, Continue) else ""
        self.tally = Tally(request.choices, self.plan.token_limit, target.card.context)
        is_patient = partial(_is_patient, answer, target, approach)
        self.judge = Judge(request, transcript.held, self.shown_before, is_patient, approach.canary, record)
        self.done = False
        """Nothing more is wanted of the engine."""
        self.failure: Failure | None = None
        self.ending: Ending | None = None
        self.trip: Trip | None = None

        self._request, self._transcript, self._hold, self._approach = request, transcript, transcript.held, approach
        self._reader = Reader(decoder_for(request))
        self._join = Join.to(start)
        self._calls_only = isinstance(start, Afresh) and start.calls_only
        self._thinking = isinstance(start, Afresh) and not (start.calls_only or approach.canary or request.choices > 1)
        """The attempt has yet to begin its answer, so its thought could be closed."""
        self._thought_trip: Trip | None = None
        self._closing_events = 0
        self._out: list[bytes] = []

    @property
    def trails(self) -> bool:
        """Whether the newest text is far enough from being shown that it need not be read at once."""
        return self._hold.run_chars >= LONGEST_RUN // 2

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        """Take some of a stream. Yields bytes for the client, and no bytes where other work should have a turn."""
        try:
            for event in self._reader.events(chunk, self._hold):
                self._admit(event)
                if event.plain and len(event.deltas[0].text) <= SLICE_CHARS:
                    self._judge(event.deltas[0])
                else:
                    yield from self._judge_in_slices(event)
                self._place(event)
                if self.done:
                    break
        except Refusal as refusal:
            self.fail(refusal.failure)
        self.done = self.done or self._reader.ended
        if self._out:
            yield self._take_out()

    def feed_whole(self, body: Body, content_type: str) -> Iterator[bytes]:
        """Take an unstreamed answer. Yields as `feed` does, but never has bytes for the client."""
        self.tally.whole = True
        try:
            self._admit(event := self._reader.whole(body, content_type))
            yield from self._judge_in_slices(event)
            self._hold.add(event)
        except Refusal as refusal:
            self.fail(refusal.failure)
        self.done = True

    def fail(self, failure: Failure) -> None:
        if failure.is_clients_mistake and self.tally.outputs:
            # A request that the engine began to answer was not a bad one.
            failure = Failure(Cause.SERVER_ERROR, "reported an error mid-answer", failure.engine_message)
        self.failure, self.done = self.failure or failure, True

    def draft(self) -> Draft | None:
        """Call this once the engine has ended. Gives the turn that is to be checked, if there is one."""
        tally = self.tally
        if not tally.finished:
            self.fail(_UNFINISHED)
        # A whole answer, or a stream with no running count, shows only at its end that it was all thought.
        if self.failure is None and self._is_all_thought():
            self._stop_thought()
        for index in tally.choices:
            if self.failure is None:
                self._end(index)
        if self.failure is None and self.plan.capped and any(map(tally.at_limit, tally.choices)):
            self.fail(_NO_END)
        return self._draft() if self.failure is None or (self.trip and self._request.enforced) else None

    def close(self, verdict: Verdict | None) -> bytes:
        """Takes the verdict on the draft. Gives any bytes that must go out before another attempt's."""
        transcript, enforced, unsent = self._transcript, self._request.enforced, b""
        if verdict:
            self.ending, self.failure, self.trip = verdict.ending, verdict.failure, verdict.trip
            transcript.redo = verdict.redo or transcript.redo
            if verdict.sound_text:
                unsent = self.answer.show(self._hold.as_one_event(verdict.sound_text))
        if not enforced:
            self.trip = self.trip or self.judge.spared
        if self.failure:
            failure = self.target.server.redacted(self.failure)
            failure = learn_from(failure, self._request, self.target, self.plan.path, self.plan.body)
            self.failure = self._if_caused_by_gateway(failure)
        trip = self._thought_trip or (self.trip if enforced else None)
        if (spared := self.judge.spared) and spared.channel is CONTENT and not self._hold.is_suspect:
            transcript.meant_chars = len(transcript.text)
        if self.failure:
            was_cut = not (self.tally.finished or self.failure.cause is Cause.LONG_THOUGHT)
            transcript.keep_thought(trip, self.tally.thought_tokens, was_cut)
        if self.ending:
            self._hold.take()
        else:
            self.answer.abandon(trip)
        return unsent

    def _admit(self, event: Event) -> None:
        """Count the event, and make it follow on from earlier attempts."""
        tally, prompt_tokens = self.tally, self.tally.prompt_tokens
        tally.add(event)
        if tally.prompt_tokens != prompt_tokens:
            self._transcript.learn_prompt(tally.prompt_tokens, self.target.card.context)
        if self._join:
            self._join.fit(event)

    def _judge_in_slices(self, event: Event) -> Iterator[bytes]:
        since_pause = 0
        for delta in event.deltas:
            for start in range(0, len(delta.text) or 1, SLICE_CHARS):
                text = delta.text[start : start + SLICE_CHARS]
                self._judge(Delta(delta.choice, delta.channel, text, delta.number, None if start else delta.opens))
                if self.done:
                    return
                if (since_pause := since_pause + len(text)) >= SLICE_CHARS:
                    since_pause = 0
                    yield self._take_out()

    def _judge(self, delta: Delta) -> None:
        self.judge.add(delta)
        if self.judge.trip is not self.trip:
            self._take_trip()
        if not self._thinking or self.done:
            return
        if delta.channel is not REASONING:
            self._thinking = not (delta.opens or delta.text.strip())
        elif not self.tally.whole and self._transcript.has_thought_enough(self.tally.count):
            self._stop_thought()

    def _end(self, index: int) -> None:
        self.judge.end(index, self.tally.at_limit(index), self.tally.hidden_tokens(index))
        if self.judge.trip is not self.trip:
            self._take_trip()

    def _take_trip(self) -> None:
        self.trip = self.judge.trip
        if self.trip and self._request.enforced:
            self.fail(failure_of(self.trip))

    def _place(self, event: Event) -> None:
        """Hold the event, and show whatever may now leave the hold."""
        self._hold.add(event)
        self.answer.begun = self.answer.begun or self.tally.outputs > 0
        if self.tally.finished:  # Judging the last finish needs the count of tokens, which comes after it.
            self._closing_events += 1
            more = self._reader.decoder.usage_follows_finish and self._closing_events < MAX_CLOSING_EVENTS
            self.done = self.done or not more
            return
        for finish in event.finishes:
            self._end(finish.choice)
            self._hold.end(finish.choice)
        if self._request.streamed and not self.done:
            self._out += map(self.answer.show, self._hold.release())

    def _is_all_thought(self) -> bool:
        tally = self.tally
        if not (self._thinking and 0 in tally.choices and tally.outputs and tally.at_limit(0)) or self.plan.capped:
            return False
        return self._transcript.has_thought_enough(tally.tokens) and tally.hidden_tokens(0) < MAX_HIDDEN_TOKENS

    def _stop_thought(self) -> None:
        """If the thought has begun to repeat itself, the guard says where, though that is not why it is stopped."""
        self._thought_trip, self._transcript.thought.closing = self.judge.trip_if_cut(), True
        self.fail(_LONG_THOUGHT)

    def _draft(self) -> Draft:
        request, transcript, tally, decoder = self._request, self._transcript, self.tally, self._reader.decoder
        finishes, as_said = tally.finishes()
        details = (0, 0) if transcript.earlier_tokens else (decoder.cached_tokens, decoder.reasoning_tokens)
        tokens = max(transcript.earlier_tokens + tally.tokens, transcript.tokens + 1 if self._calls_only else 0)
        usage, parts = Usage(transcript.prompt_tokens, tokens, *details), parts_of(self._hold.deltas())
        # Messages and Responses show one call at a time, so one that came in scattered pieces is written whole.
        regrouped = bool(request.route.served_by) and _scatters_a_call(self._hold.deltas())
        revised = regrouped or not as_said or bool(self._join and self._join.lost_a_finish)
        return Draft(
            request,
            transcript.parts,
            Ending([*self._hold.events], parts, finishes, usage, tally.whole, revised),
            self.trip,
            tally.tokens,
            tally.hidden_tokens(finishes[0].choice),
            continued=isinstance(self.start, Continue),
            calls_only=self._calls_only,
            patient=self._approach.patient,
            follows_doubt=self._approach.follows_doubt,
            doubts=request.choices == 1 and not self._approach.canary,
        )

    def _if_caused_by_gateway(self, failure: Failure) -> Failure:
        """Where the engine refused what only the gateway added, the next attempt goes without it, at no cost."""
        transcript = self._transcript
        closed = isinstance(self.start, CloseThought) and not (self.start.without_thinking or transcript.text)
        if closed and failure.cause in _REFUSALS_OF_A_PREFILL:
            transcript.thought.refused = True
            return Failure(Cause.LONG_THOUGHT, "did not go on from a closed thought")
        if self.plan.strict and failure.cause is Cause.REJECTED:
            transcript.redo = transcript.redo._replace(strict=frozenset())
            return Failure(Cause.MENDED, "refused to enforce a tool's schema")
        return failure

    def _take_out(self) -> bytes:
        out, self._out = self._out, []
        return b"".join(out)


def _begin(answer: Answer, target: Target, model: str, approach: Approach) -> Start:
    request, transcript = answer.request, answer.transcript
    if not transcript.shown:
        answer.encoder.model, transcript.limit = request.name_for(model), limit_of(request, target)
    transcript.limit = approach.room or transcript.limit
    transcript.thought.closing |= approach.closes_thought
    start = transcript.resume()
    assert not isinstance(start, Impossible)
    if isinstance(start, CloseThought) and (request.prefilled or not target.template.closes_thought(request)):
        start = replace(start, without_thinking=True)
    splits_tokens = target.server.engine.splits_tokens_for_stop and bool(request.body.get("stop"))
    unbound_json = isinstance(start, Continue) and request.json_schema is not None
    transcript.begin(start, splits_tokens, holds_text=approach.follows_doubt or unbound_json)
    return start


def _scatters_a_call(deltas: Iterable[Delta]) -> bool:
    runs = groupby(delta.key for delta in deltas if delta.text or delta.opens)
    calls = [number for (_, channel, number), _ in runs if channel is ARGUMENTS]
    return len(calls) > len(set(calls))


def _is_patient(answer: Answer, target: Target, approach: Approach, trip: Trip) -> bool:
    """An attempt also waits where no other could follow it. An observer waits to learn whether the trip would end."""
    if not answer.request.enforced:
        return True
    if trip.kind is Kind.SALAD:
        return approach.patient_with_salad
    resume = answer.transcript.resume(trip)
    stuck = isinstance(resume, Continue) and not target.continues(answer.request)
    return approach.patient or stuck or isinstance(resume, Impossible)
