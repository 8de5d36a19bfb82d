"""One attempt, from the engine's bytes to the client's. No I/O.

    bytes -> frames -> events -> join -> guard -> hold -> transcript -> encoder -> bytes

An event waits in the hold until one with output is cleared. So whatever only opens or closes something, such as a
role chunk or the end of a block, is never shown by an attempt that then fails.
"""

from collections.abc import Iterator
from dataclasses import replace

import orjson

from gateway.answer import Answer
from gateway.answer.events import CONTENT, REASONING, Delta, Ending, Event, Finish, Usage, parts_of
from gateway.answer.join import rest_of_word, swallow
from gateway.answer.markup import MarkupWatch
from gateway.answer.transcript import Continue, Impossible
from gateway.engines import errors
from gateway.failure import Cause, Failure, Refusal
from gateway.guard import Channel, ChoiceGuard, Kind, Prompt, Trip
from gateway.json import MALFORMED, Body
from gateway.sse import Framer, payload_of
from gateway.upstream.choice import Choice
from gateway.upstream.conclusion import conclude, failure_of
from gateway.upstream.decoders import decoder_for
from gateway.upstream.mends import learn_from
from gateway.upstream.plan import Approach, limit_of, plan
from gateway.upstream.server import Target

SLICE_CHARS = 16_384
"""Longer output is judged a slice at a time, with a pause after each."""
MAX_CHOICES = 65_536
MAX_GUARDED_CHOICES = 256
MAX_CLOSING_EVENTS = 64
MAX_IDS = 128
MAX_RECORDED_DELTAS = 100_000

_UNFINISHED = Failure(Cause.BAD_RESPONSE, "ended the answer with no finish reason")
_NOT_ITS_API = Failure(Cause.BAD_RESPONSE, "sent something that is not this API's JSON")


class Attempt:
    """Give it bytes with `feed` or `feed_whole`, then `close` it. It then has an `ending`, a `failure`, or both:
    a doubtful answer is a failure that may yet be delivered.
    """

    def __init__(self, answer: Answer, target: Target, model: str, approach: Approach, record: bool = False) -> None:
        request, engine, start = answer.request, target.server.engine, answer.transcript.resume()
        assert not isinstance(start, Impossible)
        self.answer = answer
        self.target = target
        self.shown_before = answer.transcript.text
        transcript = answer.transcript
        if not transcript.shown:
            answer.encoder.model, transcript.limit = request.name_for(model), limit_of(request, target)
        transcript.limit = approach.room or transcript.limit
        transcript.begin(start, engine.splits_tokens_for_stop and bool(request.body.get("stop")))
        self.plan = plan(request, target, start, approach, transcript.limit)

        self.done = False
        """Nothing more is wanted of the engine."""
        self.finished = False
        """Every choice has its finish. The usage may still follow."""
        self.failure: Failure | None = None
        self.ending: Ending | None = None
        self.trip: Trip | None = None
        self.spared: Trip | None = None
        self.outputs = 0
        """How many deltas held text."""
        self.prompt_tokens = 0
        self.ids: set[str] = set()
        """The engine's ids for this answer. SGLang has one for each choice."""
        self.recorded: list[Delta] | None = [] if record else None

        self._request, self._transcript, self._approach = request, answer.transcript, approach
        self._enforced = request.enforced
        self._continues = start if isinstance(start, Continue) else None
        self._overlap = self._continues.overlap if self._continues else ""
        self._decoder = decoder_for(request)
        self._framer = Framer()
        self._prompt = Prompt(request.turns)
        self._choices: dict[int, Choice] = {}
        self._unfinished = 0
        self._waiting: set[int] = set()
        self._flowing: Channel | None = None
        self._out: list[bytes] = []
        self._count = 0
        """The engine's latest count of tokens, and one for each delta since."""
        self._total: int | None = None
        self._events_since_finish = 0
        self._whole = self._revised = False

    @property
    def tokens(self) -> int:
        if self._total is not None:
            return self._total
        return max(sum([choice.counted for choice in self._choices.values()]), self._count)

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        """Take some of a stream. Yields bytes for the client, and no bytes where other work should have a turn."""
        try:
            for frame in self._framer.feed(chunk):
                payload = payload_of(frame)
                if payload == b"[DONE]":
                    if last := self._decoder.done():
                        self._admit(last)
                        self._place(last)
                    self.done = True
                elif payload:
                    self._admit(event := self._decode(payload))
                    if len(payload) > SLICE_CHARS:
                        yield from self._judge_in_slices(event)
                    else:
                        for delta in event.deltas:
                            self._judge(delta)
                    self._place(event)
                if self.done:
                    break
        except Refusal as refusal:
            self.fail(refusal.failure)
        if self._out:
            yield self._take_out()

    def feed_whole(self, body: Body, content_type: str) -> Iterator[bytes]:
        """Take an unstreamed answer. Yields as `feed` does, but never has bytes for the client."""
        self._whole = True
        try:
            self._admit(event := self._decode(body, content_type))
            yield from self._judge_in_slices(event)
            self._place(event)
        except Refusal as refusal:
            self.fail(refusal.failure)
        self.done = True

    def fail(self, failure: Failure) -> None:
        if failure.is_clients_mistake and self.outputs:
            # A request that the engine began to answer was not a bad one.
            failure = Failure(Cause.SERVER_ERROR, "reported an error mid-answer", failure.engine_message)
        self.failure, self.done = self.failure or failure, True

    def close(self) -> bytes:
        """The engine has said all that it will. Gives any bytes that must go out before another attempt's."""
        if self.failure is None and not self.finished:
            self.fail(_UNFINISHED)
        for choice in self._choices.values():
            if self.failure is None:
                self._end(choice)
        if self.failure is None or (self.trip and self._enforced):
            self._conclude()
        if not self._enforced:
            self.trip = self.trip or self.spared
        if self.failure:
            failure = self.target.server.redacted(self.failure)
            self.failure = learn_from(failure, self._request, self.target, self.plan.path, self.plan.body)
        return b"" if self.ending else self._abandon()

    def _decode(self, raw: Body, whole_as: str | None = None) -> Event:
        """Only here is an exception the engine's doing. Anywhere else it is a bug, which must blame no replica."""
        try:
            return self._decoder.event(orjson.loads(raw)) if whole_as is None else self._decoder.whole(raw, whole_as)
        except MALFORMED:
            raise Refusal.of(_NOT_ITS_API) from None

    def _admit(self, event: Event) -> None:
        """Count the event, and make it follow on from earlier attempts."""
        if not event.plain:
            self._read_news(event)
        if event.prompt_tokens and event.prompt_tokens != self.prompt_tokens:
            self._learn_prompt(event.prompt_tokens)
        running = None if self._whole else event.tokens
        for delta in event.deltas:
            choice = self._choices.get(delta.choice) or self._open(delta.choice, event)
            choice.counted = running or choice.counted
            if delta.text or delta.opens:
                self.outputs += 1
                # Without a running count, all that is known is that a visible token has at least one byte.
                choice.tokens_at_last_text = running or choice.tokens_at_last_text + len(delta.text.encode())
        if event.tokens is None:
            event.tokens = self._count + bool(event.deltas and not event.finishes)
        self._count = event.tokens
        if self._continues:
            self._join(event)

    def _read_news(self, event: Event) -> None:
        if event.error:
            raise Refusal.of(errors.from_event(event.error))
        self._note_id(event)
        for finish in event.finishes:
            if failure := errors.from_finish(finish):
                raise Refusal.of(failure)
            choice = self._choices.get(finish.choice) or self._open(finish.choice, event)
            self._unfinished -= choice.finish is None
            choice.finish, choice.counted = finish, (not self._whole and event.tokens) or choice.counted
        if event.tokens is not None and (self._whole or (self.finished and not event.finishes)):
            self._total = event.tokens

    def _note_id(self, event: Event) -> None:
        found = (event.data or {}).get("id")
        if isinstance(found, str) and 0 < len(found) <= 128 and len(self.ids) < MAX_IDS:
            self.ids.add(found)

    def _learn_prompt(self, tokens: int) -> None:
        self.prompt_tokens = tokens
        if self._continues is None:
            self._transcript.prompt_tokens = tokens
        elif not self._transcript.prompt_tokens:
            self._transcript.prompt_tokens = max(tokens - self._continues.prefill_tokens, 1)

    def _open(self, index: int, event: Event) -> Choice:
        # The backend chooses the indexes, so it must not be able to grow the tables without bound.
        if not (type(index) is int and 0 <= index < MAX_CHOICES):
            raise Refusal(Cause.BAD_RESPONSE, "sent a choice with an impossible index")
        request, settings, guard = self._request, self._request.settings.guard, None
        if request.route.guarded and request.mode != "disabled" and self._unfinished < MAX_GUARDED_CHOICES:
            guard = ChoiceGuard(
                self._prompt,
                choice=index,
                shown=self.shown_before,
                max_held_chars=settings.max_held_chars,
                silence_expected=request.has_tools,
                short_answer=self._approach.canary,
            )
        holds_text = self._approach.hold_everything or (self._enforced and settings.hold == "all")
        holds_text = holds_text or (self._continues is not None and request.json_schema is not None)
        self._unfinished += 1
        self._note_id(event)
        choice = self._choices[index] = Choice(
            guard,
            MarkupWatch(self.shown_before) if self._enforced and request.has_tools else None,
            echo=request.echoes[index] if index < len(request.echoes) else "",
            holds_calls=holds_text or (self._enforced and settings.hold_tool_calls),
            holds_text=holds_text,
            holds_suspects=self._enforced,
        )
        return choice

    def _join(self, event: Event) -> None:
        deltas = []
        for delta in event.deltas:
            if delta.channel is REASONING and delta.text.strip():
                raise Refusal(Cause.BAD_JOIN, "began to reason again when asked to carry on the answer")
            if delta.channel is CONTENT and self._overlap and delta.text:
                self._overlap, text = swallow(self._overlap, delta.text)
                deltas += [replace(delta, text=text)] if text else []
            elif delta.channel is not REASONING:
                deltas.append(delta)
        if deltas != list(event.deltas):
            event.data, event.deltas, event.plain = None, deltas, False
            self._revised = self._revised or bool(event.finishes)

    def _judge_in_slices(self, event: Event) -> Iterator[bytes]:
        since_pause = 0
        for delta in event.deltas:
            for start in range(0, len(delta.text) or 1, SLICE_CHARS):
                text = delta.text[start : start + SLICE_CHARS]
                self._judge(replace(delta, text=text, opens=None if start else delta.opens))
                if self.done:
                    return
                if (since_pause := since_pause + len(text)) >= SLICE_CHARS:
                    since_pause = 0
                    yield self._take_out()

    def _judge(self, delta: Delta) -> None:
        choice = self._choices[delta.choice]
        if self.recorded is not None and self.trip is None and len(self.recorded) < MAX_RECORDED_DELTAS:
            self.recorded.append(delta)
        if choice.judge(delta):
            self._waiting.add(delta.choice)
        elif self._waiting:
            self._waiting.discard(delta.choice)
        if choice.guard and choice.guard.trip:
            self._weigh(choice, choice.guard)

    def _weigh(self, choice: Choice, guard: ChoiceGuard) -> None:
        """The guard has tripped: wait to see whether it ends, or stop."""
        while guard.trip and self._is_patient(guard.trip) and guard.be_patient():
            self.spared = guard.spared
        if (trip := guard.trip) is None:
            return
        choice.guard = None
        if self.trip is None:
            self.trip = trip
            if self._enforced:
                self.fail(failure_of(trip))

    def _is_patient(self, trip: Trip) -> bool:
        if not self._enforced:  # an observer loses nothing by waiting, and learns whether it would have ended
            return True
        if trip.kind is Kind.SALAD:
            return self._approach.patient_with_salad
        resume = self._transcript.resume(trip)
        stuck = isinstance(resume, Continue) and not self.target.continues(self._request)
        return self._approach.patient or stuck or isinstance(resume, Impossible)

    def _end(self, choice: Choice) -> None:
        guard, finish = choice.guard, choice.finish
        if guard and finish:
            guard.end(self._at_limit(choice), self._hidden_tokens(choice))
            self._weigh(choice, guard)
            choice.guard = None

    def _place(self, event: Event) -> None:
        """Show the event, and all that waited before it, or hold it."""
        if event.finishes or self.finished:
            self._note_finish(event)
        held = self._transcript.held
        if self._waiting or self.done or self.finished or not self._request.streamed or not self._has_output(event):
            held.add(event)
            self.answer.begun = self.answer.begun or self.outputs > 0
            return
        self.answer.begun = True
        for earlier in held.take() if held.events else ():
            self._out.append(self.answer.show(earlier))
        self._out.append(self.answer.show(event))

    def _has_output(self, event: Event) -> bool:
        """Blanks that open a part wait for its first word, which may never come."""
        for delta in event.deltas:
            if delta.opens or (delta.text and (delta.channel is self._flowing or not delta.text.isspace())):
                self._flowing = delta.channel
                return True
        return False

    def _note_finish(self, event: Event) -> None:
        expected = 1 if self._whole else self._request.choices
        self.finished = not self._unfinished and len(self._choices) >= expected
        if self.finished:  # judging the last finish needs the count of tokens, which comes after it
            self._events_since_finish += 1
            self.done = self.done or not self._decoder.usage_follows_finish
            self.done = self.done or self._events_since_finish >= MAX_CLOSING_EVENTS
            return
        for finish in event.finishes:
            self._end(choice := self._choices[finish.choice])
            if not choice.waits_to_the_end:
                self._waiting.discard(finish.choice)

    def _generated(self, choice: Choice) -> int:
        # A choice that reached the limit has at least its share of the total.
        return max(choice.counted, (self._total or 0) // len(self._choices))

    def _hidden_tokens(self, choice: Choice) -> int:
        return max(self._generated(choice) - choice.tokens_at_last_text, 0)

    def _at_limit(self, choice: Choice) -> bool:
        """Some engines report a tool call even when the token limit cut it."""
        reason, context = choice.finish and choice.finish.reason, self.target.card.context
        room = self.plan.token_limit, context and context - self.prompt_tokens
        return reason == "length" or (
            reason == "tool_calls" and any(limit and self._generated(choice) >= limit for limit in room)
        )

    def _conclude(self) -> None:
        transcript, choices = self._transcript, sorted(self._choices.items())
        said = [choice.finish or Finish(index, "length") for index, choice in choices]
        finishes = [
            finish._replace(reason="length") if self._at_limit(choice) else finish
            for finish, (_, choice) in zip(said, choices, strict=True)
        ]
        details = (0, 0) if transcript.earlier_tokens else (self._decoder.cached_tokens, self._decoder.reasoning_tokens)
        usage = Usage(transcript.prompt_tokens, transcript.earlier_tokens + self.tokens, *details)
        events, parts = transcript.held.events, parts_of(transcript.held.deltas())
        ending = Ending(events, parts, finishes, usage, self._whole, self._revised or finishes != said)
        hidden = self._hidden_tokens(choices[0][1])
        self.ending, self.failure, self.trip = conclude(
            self._request, transcript, ending, self.trip, hidden, self._continues is not None, self._approach
        )
        if self.ending:
            transcript.held.take()

    def _abandon(self) -> bytes:
        trip = self.trip if self._enforced else None
        dropped = self.answer.abandon(trip)
        if trip and trip.kind in (Kind.LOOP, Kind.DRIFT) and isinstance(self._transcript.resume(), Continue):
            held = (delta for event in dropped[:8] for delta in event.deltas)
            if rest := rest_of_word(self._transcript.text, held):
                return self.answer.show(Event((Delta(0, CONTENT, rest),), tokens=dropped[0].tokens))
        return b""

    def _take_out(self) -> bytes:
        out, self._out = self._out, []
        return b"".join(out)
