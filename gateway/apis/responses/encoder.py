"""An answer, written as Responses events or whole. Keep-alives and endings each carry all the items so far."""

import time
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

import orjson

from gateway.answer.encoder import Encoder
from gateway.answer.events import ARGUMENTS, CONTENT, Delta, Ending, Event, Finish, Usage, text_of
from gateway.apis.calls import INTERLEAVED
from gateway.apis.errors import needs_shorter_prompt, openai_shape
from gateway.apis.responses import items
from gateway.apis.responses.compaction import require_whole
from gateway.apis.responses.echo import echo
from gateway.apis.responses.logprobs import logprobs_in, spelling
from gateway.apis.responses.record import new_response_id
from gateway.apis.responses.tools import Tool, tools_of
from gateway.failure import Failure, Refusal
from gateway.json import Json, dig, dumps
from gateway.request import Request
from gateway.sse import named_frame

_CUT_REASONS = {"length": "max_output_tokens", "content_filter": "content_filter"}


class ResponsesEncoder(Encoder):
    def __init__(self, request: Request, body: Json) -> None:
        super().__init__(request)
        self.response: Json = {}
        """The response object, once the answer has ended."""
        self._body = body
        self._id, self._created_at = new_response_id(), int(time.time())
        self._items: list[items.Item] = []
        self._open: Delta | None = None
        """The first delta of the last item, until that is closed."""
        self._abandoned_call: items.Item | None = None
        self._wants_logprobs = bool(request.body.get("logprobs"))
        self._logprobs: list[Json] = []
        """Those that no text has taken yet. A token that is half a character comes with no text."""
        self._sequence = 0

    def show(self, event: Event, usage: Usage) -> bytes:
        if self._wants_logprobs:
            self._logprobs += logprobs_in(event)
        elif event.plain and self._open and (delta := event.deltas[0]).text and delta.key == self._open.key:
            # Nearly every token passes here, and has no long integer that orjson would refuse.
            return self._frames(self._items[-1].write(delta.text), orjson.dumps)
        events = [each for delta in event.deltas if delta.text or delta.opens for each in self._write(delta)]
        if self._logprobs and any(delta.text for delta in event.deltas):
            self._logprobs = []
        return self._frames(events)

    def abandon(self) -> None:
        self._logprobs = []
        if self._open and self._open.opens:
            self._abandoned_call = self._items[-1]

    def end(self, finishes: Sequence[Finish], usage: Usage) -> bytes:
        events = self._finish(finishes[0], usage)
        return self._frames([*events, {"type": f"response.{self.response['status']}", "response": self.response}])

    def keepalive(self, prompt_tokens: int) -> bytes:
        # SDKs replace their snapshot with this one, which is why it must be complete.
        return self._frames([*self._opening(), self._state("in_progress")])

    def fails_in_stream(self, failure: Failure) -> bool:
        """Codex compacts its history for an overflow in a stream, and merely shows one that has a status."""
        return needs_shorter_prompt(failure) and "codex" in self.request.caller.user_agent.lower()

    def fail(self, failure: Failure) -> bytes:
        """Agents read the first event, whose code is from a closed list. The second makes the SDKs raise."""
        error = openai_shape(failure)["error"]
        code = "invalid_prompt" if failure.status < 500 else "server_error"
        if failure.status == 429:
            code = "rate_limit_exceeded"
        elif self.fails_in_stream(failure):
            code = error["code"] = "context_length_exceeded"
        events = [*self._opening(), self._state("failed", error={"code": code, "message": error["message"]})]
        return self._frames([*events, error | {"type": "error", "error": error}])

    def whole(self, ending: Ending) -> bytes:
        self.opened = True
        if self._wants_logprobs:
            self._logprobs = [entry for event in ending.events for entry in logprobs_in(event)]
        for part in ending.parts:
            self._write(part)
        self._finish(ending.finishes[0], ending.usage)
        return dumps(self.response)

    def _write(self, delta: Delta) -> list[Json]:
        events, first = [], self._open
        if delta.channel is ARGUMENTS and not delta.opens:
            if first is None or first.key != delta.key:
                raise Refusal.of(INTERLEAVED)
        elif delta.opens or first is None or first.channel is not delta.channel:
            events = self._opening() + self._close("completed")
            self._open = delta
            self._items.append(item := self._new_item(delta))
            events += item.open()
        logprobs = spelling(delta.text, self._logprobs) if self._logprobs and delta.channel is CONTENT else ()
        return events + self._items[-1].write(delta.text, logprobs)

    def _new_item(self, delta: Delta) -> items.Item:
        place = self._id, len(self._items)
        if call := delta.opens:
            # A call to a tool that the request lacks is passed on as a function's, for the client to refuse.
            tool = self._tools.get(call.name) or Tool({"type": "function", "name": call.name})
            return (items.FunctionCall if tool.declared["type"] == "function" else items.ToolCall)(*place, tool, call)
        if delta.channel is CONTENT:
            return items.Message(*place)
        body = self._body
        if self.request.body.get("include_reasoning") is False:
            return items.Thought(*place)
        # The Vercel AI SDK shows nothing but summaries, and asks for them only from OpenAI's own models.
        as_summary = dig(body, "reasoning", "summary") or "ai-sdk" in self.request.caller.user_agent
        thought = (items.SummaryThought if as_summary else items.RawThought)(*place)
        thought.sealed = not body.get("store") or "reasoning.encrypted_content" in (body.get("include") or ())
        return thought

    @cached_property
    def _tools(self) -> dict[str, Tool]:
        return tools_of(self._body)

    @cached_property
    def _echo(self) -> Json:
        return echo(self._body, self.request.body)

    def _opening(self) -> list[Json]:
        if self.opened:
            return []
        self.opened, response = True, self._snapshot("in_progress")
        return [{"type": f"response.{kind}", "response": response} for kind in ("created", "in_progress")]

    def _close(self, status: str) -> list[Json]:
        was_open, self._open = self._open, None
        if was_open and self._items[-1] is self._abandoned_call:
            # Agents run a call when its item is done, so one that the gateway gave up on midway is left out.
            self._items.pop()
            return []
        return self._items[-1].close(status) if was_open else []

    def _finish(self, finish: Finish, usage: Usage) -> list[Json]:
        cut = _CUT_REASONS.get(finish.reason)
        events = self._opening() + self._close(status := "incomplete" if cut else "completed")
        ended = {"incomplete_details": {"reason": cut}} if cut else {"completed_at": int(time.time())}
        self.response = self._snapshot(status) | ended | {"usage": _usage(usage)}
        return events

    def _snapshot(self, status: str) -> Json:
        identity = {"id": self._id, "object": "response", "created_at": self._created_at, "model": self.model}
        output = [item.fields() for item in self._items if item.announced]
        unset = dict.fromkeys(("completed_at", "error", "incomplete_details", "usage"))
        return identity | {"status": status, "output": output} | unset | self._echo

    def _state(self, status: str, **fields: object) -> Json:
        return {"type": f"response.{status}", "response": self._snapshot(status) | fields}

    def _frames(self, events: Iterable[Json], encode: Callable[[Json], bytes] = dumps) -> bytes:
        frames = []
        for event in events:
            event["sequence_number"] = self._sequence
            self._sequence += 1
            frames.append(named_frame(event, encode))
        return b"".join(frames)


class CompactionEncoder(ResponsesEncoder):
    """A response whose one item holds the answer's text. Codex fails a compaction that has any other number."""

    def __init__(self, request: Request, body: Json) -> None:
        super().__init__(request, body)
        self._summary = items.Compaction(self._id, 0)

    def whole(self, ending: Ending) -> bytes:
        # The check comes before anything is written, since another attempt may follow a refusal.
        require_whole(text_of(ending.parts, CONTENT), ending.finishes[0])
        return super().whole(ending)

    def _write(self, delta: Delta) -> list[Json]:
        return self._summary.write(delta.text) if delta.channel is CONTENT else []

    def _finish(self, finish: Finish, usage: Usage) -> list[Json]:
        require_whole(self._summary.text, finish)
        self._items = [self._summary]
        return self._opening() + self._summary.close("completed") + super()._finish(finish, usage)


class CompactEncoder(CompactionEncoder):
    def whole(self, ending: Ending) -> bytes:
        super().whole(ending)
        kept = {key: self.response[key] for key in ("id", "created_at", "output", "usage")}
        return dumps(kept | {"object": "response.compaction"})


def _usage(usage: Usage) -> Json:
    return {
        "input_tokens": usage.prompt,
        "input_tokens_details": {"cached_tokens": usage.cached, "cache_write_tokens": 0},
        "output_tokens": usage.completion,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning},
        "total_tokens": usage.prompt + usage.completion,
    }
