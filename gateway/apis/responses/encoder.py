"""An answer, written as Responses events or whole. Keep-alives and endings each carry all the items so far."""

import secrets
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property

import orjson

from gateway.answer.events import ARGUMENTS, Delta, Ending, Event, Finish, Usage
from gateway.apis.api import Encoder
from gateway.apis.responses.item import Item
from gateway.apis.responses.to_chat import declared_tools
from gateway.apis.responses.tools import Tool, client_tools
from gateway.errors import needs_shorter_prompt
from gateway.failure import Failure
from gateway.json import MALFORMED, Body, Json
from gateway.request import Request
from gateway.sse import framed, named_frame

_NEW_PARTS = ("response.content_part.added", "response.reasoning_part.added", "response.reasoning_summary_part.added")
_CUT_REASONS = {"length": "max_output_tokens", "content_filter": "content_filter"}
# A response repeats these fields of its request.
_ECHOED: Json = {
    **dict.fromkeys(("instructions", "max_output_tokens", "metadata", "previous_response_id", "reasoning")),
    **dict.fromkeys(("temperature", "text", "top_p")),
    "parallel_tool_calls": True,
    "tool_choice": "auto",
    "tools": (),
}


class ResponsesEncoder(Encoder):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self.response: Json = {}
        """The latest that the client has of the response object."""
        self._items: list[Item] = []
        self._places: dict[int, Item] = {}
        """By the number that the present attempt knows it by."""
        self._spliced = False
        """The client has items that the present attempt's engine does not know of."""
        self._unused_id: str | None = None
        self._sequence = 0
        self._ended = False
        self._cut_calls: list[Item] = []

    def begin(self) -> Json:
        self._places, self._spliced = {}, bool(self._items)
        # If a keep-alive has made up an id, the engine is asked to store the response under it. Only one attempt may
        # ask, because SGLang refuses an id that it is still aborting.
        unused, self._unused_id = self._unused_id, None
        return {"request_id": unused} if unused else {}

    def abandon(self) -> None:
        self._cut_calls = [item for item in self._items if not (item.done or item.channel)]

    def relay(self, event: Event, usage: Usage | None) -> bytes:
        data, before = event.data, b""
        assert data is not None
        if event.plain and (item := self._places.get(data.get("output_index"))):  # type: ignore[arg-type]
            item.delta = data
            item.text += data["delta"].encode()
            if self._spliced:
                event.put(data, "output_index", item.index)
        elif "response" in data:
            if self._items and not event.finishes and self._spliced:
                return b""
            if self.opened and data["type"] == "response.created":
                return b""
            before = self._relay_response(event, data["response"], usage)
        elif "output_index" in data:
            before = self._relay_item(event, data)
        if data.get("sequence_number", self._sequence) != self._sequence:
            data["sequence_number"], event.raw = self._sequence, None
        self._sequence += 1
        return before + (framed(event.raw) if event.raw else named_frame(data))

    def write(self, delta: Delta, prompt_tokens: int) -> bytes:
        events: list[Json] = []
        item = self._places.get(delta.number) if delta.channel is ARGUMENTS else next(reversed(self._items), None)
        if (
            delta.opens
            or not item
            or item.done
            or (delta.channel is not ARGUMENTS and item.channel is not delta.channel)
        ):
            events = self._opening() + self._close("completed")
            item = Item.of(len(self._items), delta, self._tools.get(delta.opens.name) if delta.opens else None)
            self._items.append(item)
            self._places[delta.number], self._spliced = item, True
            events.append({"type": "response.output_item.added", "output_index": item.index, "item": dict(item.fields)})
        return self._frames(events + item.write(delta.text))

    def end(self, finishes: Sequence[Finish], usage: Usage) -> bytes:
        if self._ended:
            return b""
        # Agents run a call when its item is done, so one that the gateway gave up on midway is left out.
        self._items = [item for item in self._items if item not in self._cut_calls]
        events = self._opening() + self._finish(finishes[0], usage)
        return self._frames([*events, {"type": f"response.{self.response['status']}", "response": self.response}])

    def keepalive(self, prompt_tokens: int) -> bytes:
        # SDKs replace their snapshot with this one, which is why it must be complete.
        return self._frames([*self._opening(), self._state("in_progress")])

    def fails_in_stream(self, failure: Failure) -> bool:
        """Codex compacts its history for an overflow in a stream, and merely shows one that has a status."""
        return needs_shorter_prompt(failure) and "codex" in self.request.user_agent.lower()

    def fail(self, failure: Failure) -> bytes:
        if self._ended:
            return b""
        # Agents read the first event; the second makes the SDKs raise.
        error = self.request.api.error_body(failure)["error"]
        if self.fails_in_stream(failure):
            error["code"] = "context_length_exceeded"
        events = [*self._opening(), self._state("failed", error={"code": error["code"], "message": error["message"]})]
        return self._frames([*events, error | {"type": "error", "error": error}])

    def present(self, event: Event) -> Body:
        self.response = event.data or {}
        self._restore_withheld(event, self.response)
        return super().present(event)

    def whole(self, ending: Ending) -> bytes:
        natives = [event.data for event in ending.events if event.data and ("response" in event.data or event.finishes)]
        self.response = natives[-1].get("response", natives[-1]) if natives else self._own_response()
        self.response |= {"model": self.model} | self.request.withheld
        if ending.revised or not natives:
            self.opened = True
            for part in ending.parts:
                self.write(part, 0)
            self._finish(ending.finishes[0], ending.usage)
        else:
            # Streams call reasoning complete even when the limit has cut it. Whole answers give it no status.
            for item in self.response["output"]:
                item |= {"status": None} if item["type"] == "reasoning" else {}
        return orjson.dumps(self.response)

    @cached_property
    def _tools(self) -> dict[str, Tool]:
        with suppress(*MALFORMED):
            return {tool.chat_name: tool for tool in client_tools(declared_tools(self.request.body))}
        return {}

    def _relay_response(self, event: Event, response: Json, usage: Usage | None) -> bytes:
        before = b""
        event.put(response, "id", self.response.get("id") or response["id"])
        event.put(response, "model", self.model)
        self._restore_withheld(event, response)
        if event.finishes and (self._spliced or usage):
            before = self._frames(self._close("completed"))
            response |= {"output": self._output()} | ({"usage": _usage(usage)} if usage else {})
            event.raw = None
        self.response, self.opened, self._ended = response, True, bool(event.finishes)
        return before

    def _restore_withheld(self, event: Event, response: Json) -> None:
        if self.request.withheld:
            response |= self.request.withheld
            event.raw = None

    def _relay_item(self, event: Event, data: Json) -> bytes:
        before, kind = b"", data["type"]
        if (item := self._places.get(data["output_index"])) is None:
            before = self._frames(self._opening() + ([] if self._places else self._close("completed")))
            item = self._places[data["output_index"]] = Item(len(self._items), dict(data.get("item") or {}))
            self._items.append(item)
        event.put(data, "output_index", item.index)
        if kind == "response.output_item.done":
            item.finish(data["item"])
        elif kind in _NEW_PARTS:
            item.add_part(data["part"], summary="summary" in kind)
        elif event.deltas and "delta" in data:
            item.delta = data
            item.text += event.deltas[0].text.encode()
        return before

    def _opening(self) -> list[Json]:
        if self.opened:
            return []
        self.opened, self.response = True, self._own_response()
        self._unused_id = self.response["id"]
        return [{"type": f"response.{kind}", "response": dict(self.response)} for kind in ("created", "in_progress")]

    def _own_response(self) -> Json:
        body = self.request.body
        echoed = {key: default if body.get(key) is None else body[key] for key, default in _ECHOED.items()}
        identity = {"id": f"resp_{secrets.token_hex(16)}", "object": "response", "created_at": int(time.time())}
        unset = dict.fromkeys(("error", "incomplete_details", "usage"))
        return (
            identity
            | {"model": self.model, "status": "in_progress", "output": []}
            | unset
            | echoed
            | self.request.withheld
        )

    def _close(self, status: str) -> list[Json]:
        return [event for item in self._items if not item.done for event in item.close(status)]

    def _finish(self, finish: Finish, usage: Usage) -> list[Json]:
        cut = _CUT_REASONS.get(finish.reason)
        events = self._close(status := "incomplete" if cut else "completed")
        self.response = self.response | {"status": status, "incomplete_details": cut and {"reason": cut}}
        self.response |= {"model": self.model, "output": self._output(), "usage": _usage(usage)}
        self._ended = True
        return events

    def _output(self) -> list[Json]:
        return [item.snapshot() for item in self._items]

    def _state(self, status: str, **fields: object) -> Json:
        response = self.response | {"status": status, "output": self._output(), **fields}
        return {"type": f"response.{status}", "response": response}

    def _frames(self, events: Iterable[Json]) -> bytes:
        frames = []
        for event in events:
            event["sequence_number"] = self._sequence
            self._sequence += 1
            frames.append(named_frame(event))
        return b"".join(frames)


def _usage(usage: Usage) -> Json:
    """Codex fails a stream whose usage lacks any of these."""
    return {
        "input_tokens": usage.prompt,
        "input_tokens_details": {"cached_tokens": usage.cached},
        "output_tokens": usage.completion,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning},
        "total_tokens": usage.prompt + usage.completion,
    }
