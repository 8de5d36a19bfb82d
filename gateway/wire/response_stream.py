"""A streamed response. Its keep-alives and endings each carry the whole response so far, so that is kept."""

import time
import uuid
from copy import deepcopy

from gateway.failure import Failure
from gateway.wire import errors
from gateway.wire.answer import Joiner, Streamed
from gateway.wire.call import Call
from gateway.wire.collected import Texts
from gateway.wire.events import Event, Json, named_frame

CUT_BY_LIMIT = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}


class ResponseAssembly:
    def __init__(self) -> None:
        self._response: Json = {}
        self._items: dict[int, Json] = {}
        self._texts = Texts()

    def add(self, event: Event) -> None:
        data = event.data
        kind = data["type"]
        item = self._items.get(data.get("output_index", -1))
        if "response" in data:
            self._response = data["response"]
        elif kind in ("response.output_item.added", "response.output_item.done"):
            self._items[data["output_index"]] = deepcopy(data["item"])
        elif item is None:
            return
        elif kind == "response.function_call_arguments.delta":
            self._texts.append(item, "arguments", data["delta"])
        elif kind in ("response.content_part.added", "response.reasoning_part.added"):
            item["content"] = [*(item.get("content") or ()), dict(data["part"])]
        elif kind in ("response.output_text.delta", "response.reasoning_text.delta") and item.get("content"):
            self._texts.append(item["content"][-1], "text", data["delta"])

    def document(self) -> Json:
        self._texts.settle()
        return self._response | {"output": self._response.get("output") or list(self._items.values())}


class ResponseStream(Streamed):
    def __init__(self, call: Call) -> None:
        super().__init__(call)
        self._so_far = ResponseAssembly()
        self._id: str | None = None
        self._sequence = 0
        self._renumbered = False

    def begin(self, model: str, engine: Joiner) -> Json:
        body = super().begin(model, engine)
        # A keep-alive has given the client an id, so the engine is asked to store the response under that one.
        return body | {"request_id": self._id} if self._id else body

    def keepalive(self) -> bytes:
        # Agents time out on comments. SDKs replace their snapshot with this one, which is why it must be complete.
        return self._created() + self._own("response.in_progress", {})

    def fail(self, failure: Failure) -> bytes:
        # Agents read the first event; the second makes the SDKs raise.
        error = errors.openai_shape(failure)["error"]
        outcome = {"status": "failed", "error": {"code": error["code"], "message": error["message"]}}
        failed = self._created() + self._own("response.failed", outcome)
        return failed + named_frame(error | {"type": "error", "error": error, "sequence_number": self._sequence})

    def truncate(self) -> bytes | None:
        return self._own("response.incomplete", CUT_BY_LIMIT) if self.shown else None

    def _created(self) -> bytes:
        """The event that must come first, if it has not: the engine's own when that is waiting."""
        if self._id:
            return b""
        if self._opening and self._opening[0].data["type"] == "response.created":
            return self._render(self._opening.pop(0))
        response = {"id": f"resp_{uuid.uuid4().hex}", "object": "response", "created_at": int(time.time())}
        defaults = {"status": "in_progress", "output": [], "parallel_tool_calls": True, "tool_choice": "auto"}
        return self._own("response.created", response | defaults | {"model": self.model, "tools": []})

    def _own(self, kind: str, changes: Json) -> bytes:
        self._renumbered = True
        data = {"type": kind, "response": self._so_far.document() | changes, "sequence_number": self._sequence}
        if kind == "response.created":
            return self._render(Event(None, data))
        self._sequence += 1
        return named_frame(data)

    def _render(self, event: Event) -> bytes:
        data = event.data
        if event.deltas:
            self.kept_tokens += 1
        elif response := data.get("response"):
            if self._id and data["type"] == "response.created":
                return b""
            self._id = self._id or response["id"]
            event.put(response, "id", self._id)
            self.call.dialect.present(event, self.call, self.model)
        if self._renumbered:
            event.put(data, "sequence_number", self._sequence)
        self._sequence += 1
        self._so_far.add(event)
        return event.raw + b"\n\n" if event.raw else named_frame(data)

    def _terminator(self) -> bytes:
        return b""
