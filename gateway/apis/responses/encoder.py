"""An answer, written as Responses events or whole. Keep-alives and endings each carry all the items so far."""

import secrets
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property

from gateway.answer.encoder import Encoder
from gateway.answer.events import ARGUMENTS, Delta, Ending, Finish, Usage
from gateway.apis.errors import needs_shorter_prompt, openai_shape
from gateway.apis.responses.item import Item
from gateway.apis.responses.to_chat import declared_tools
from gateway.apis.responses.tools import Tool, client_tools
from gateway.failure import Failure
from gateway.json import MALFORMED, Json, dumps
from gateway.request import Request
from gateway.sse import named_frame

_CUT_REASONS = {"length": "max_output_tokens", "content_filter": "content_filter"}
# A response repeats these fields of its request.
_ECHOED: Json = {
    **dict.fromkeys(("instructions", "max_output_tokens", "metadata", "previous_response_id", "reasoning")),
    **dict.fromkeys(("temperature", "text", "top_p")),
    "parallel_tool_calls": True,
    "tool_choice": "auto",
    "tools": (),
    "store": False,
}


class ResponsesEncoder(Encoder):
    def __init__(self, request: Request, body: Json) -> None:
        super().__init__(request)
        self.response: Json = {}
        """The latest that the client has of the response object."""
        self._items: list[Item] = []
        self._places: dict[int, Item] = {}
        """By the number that the present attempt knows it by."""
        self._body = body
        self._sequence = 0
        self._ended = False
        self._cut_calls: list[Item] = []

    def abandon(self) -> None:
        self._cut_calls = [item for item in self._items if not (item.done or item.channel)]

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
            self._places[delta.number] = item
            events.append({"type": "response.output_item.added", "output_index": item.index, "item": dict(item.fields)})
        return self._frames(events + item.write(delta.text))

    def end(self, finishes: Sequence[Finish], usage: Usage) -> bytes:
        # Agents run a call when its item is done, so one that the gateway gave up on midway is left out.
        self._items = [item for item in self._items if item not in self._cut_calls]
        events = self._opening() + self._finish(finishes[0], usage)
        return self._frames([*events, {"type": f"response.{self.response['status']}", "response": self.response}])

    def keepalive(self, prompt_tokens: int) -> bytes:
        # SDKs replace their snapshot with this one, which is why it must be complete.
        return self._frames([*self._opening(), self._state("in_progress")])

    def fails_in_stream(self, failure: Failure) -> bool:
        """Codex compacts its history for an overflow in a stream, and merely shows one that has a status."""
        return needs_shorter_prompt(failure) and "codex" in self.request.caller.user_agent.lower()

    def fail(self, failure: Failure) -> bytes:
        if self._ended:
            return b""
        # Agents read the first event; the second makes the SDKs raise.
        error = openai_shape(failure)["error"]
        if self.fails_in_stream(failure):
            error["code"] = "context_length_exceeded"
        events = [*self._opening(), self._state("failed", error={"code": error["code"], "message": error["message"]})]
        return self._frames([*events, error | {"type": "error", "error": error}])

    def whole(self, ending: Ending) -> bytes:
        self._opening()
        for part in ending.parts:
            self.write(part, 0)
        self._finish(ending.finishes[0], ending.usage)
        return dumps(self.response)

    @cached_property
    def _tools(self) -> dict[str, Tool]:
        with suppress(*MALFORMED):
            return {tool.chat_name: tool for tool in client_tools(declared_tools(self._body))}
        return {}

    def _opening(self) -> list[Json]:
        if self.opened:
            return []
        self.opened, self.response = True, self._own_response()
        return [{"type": f"response.{kind}", "response": dict(self.response)} for kind in ("created", "in_progress")]

    def _own_response(self) -> Json:
        body = self._body
        echoed = {key: default if body.get(key) is None else body[key] for key, default in _ECHOED.items()}
        identity = {"id": f"resp_{secrets.token_hex(16)}", "object": "response", "created_at": int(time.time())}
        unset = dict.fromkeys(("error", "incomplete_details", "usage"))
        return identity | {"model": self.model, "status": "in_progress", "output": []} | unset | echoed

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
