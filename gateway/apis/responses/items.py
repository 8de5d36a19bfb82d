"""The items of a response's output, and the events that open, fill and end each."""

from collections.abc import Sequence

from gateway.answer.events import Call, new_call_id
from gateway.apis.responses.record import item_id
from gateway.apis.responses.tools import Tool
from gateway.apis.sealed import seal
from gateway.json import Json


class Item:
    """This base shows nothing of its text until it is whole."""

    kind = ""

    def __init__(self, response_id: str, index: int) -> None:
        self.id = item_id(response_id, self.kind, index)
        self.index = index
        self.status = "in_progress"
        self.announced = False
        """The client has had its first event."""
        self._written = bytearray()

    @property
    def text(self) -> str:
        return self._written.decode()

    def fields(self) -> Json:
        """The item as it stands."""
        return {"id": self.id, "type": self.kind, "status": self.status}

    def open(self) -> list[Json]:
        return []

    def write(self, text: str, logprobs: Sequence[Json] = ()) -> list[Json]:
        self._written += text.encode()
        return []

    def close(self, status: str) -> list[Json]:
        events = self._last_events()
        self.status = status
        return [*events, {"type": "response.output_item.done", "output_index": self.index, "item": self.fields()}]

    def _last_events(self) -> list[Json]:
        return [self._announce()]

    def _announce(self, **empty: object) -> Json:
        self.announced = True
        return {"type": "response.output_item.added", "output_index": self.index, "item": self.fields() | empty}

    def _event(self, kind: str, **fields: object) -> Json:
        return {"type": f"response.{kind}", "item_id": self.id, "output_index": self.index, **fields}


class _Prose(Item):
    """An item whose text streams into one part."""

    parts_key, part_type = "content", ""
    part_events, text_events = "content_part", ""

    def fields(self) -> Json:
        return super().fields() | {self.parts_key: [self._part()]}

    def open(self) -> list[Json]:
        return [self._announce(**{self.parts_key: []}), self._of_part(f"{self.part_events}.added", part=self._part())]

    def write(self, text: str, logprobs: Sequence[Json] = ()) -> list[Json]:
        self._written += text.encode()
        return [self._of_part(f"{self.text_events}.delta", delta=text)]

    def _last_events(self) -> list[Json]:
        text_done = self._of_part(f"{self.text_events}.done", text=self.text)
        return [text_done, self._of_part(f"{self.part_events}.done", part=self._part())]

    def _part(self) -> Json:
        return {"type": self.part_type, "text": self.text}

    def _of_part(self, kind: str, **fields: object) -> Json:
        return self._event(kind, **{f"{self.parts_key}_index": 0}, **fields)


class Message(_Prose):
    kind = "message"
    part_type = text_events = "output_text"

    def __init__(self, response_id: str, index: int) -> None:
        super().__init__(response_id, index)
        self._logprobs: list[Json] = []

    def fields(self) -> Json:
        return super().fields() | {"role": "assistant"}

    def write(self, text: str, logprobs: Sequence[Json] = ()) -> list[Json]:
        self._written += text.encode()
        self._logprobs += logprobs
        return [self._event("output_text.delta", content_index=0, delta=text, logprobs=logprobs)]

    def _last_events(self) -> list[Json]:
        text_done, part_done = super()._last_events()
        return [text_done | {"logprobs": self._logprobs}, part_done]

    def _part(self) -> Json:
        return super()._part() | {"annotations": [], "logprobs": list(self._logprobs)}


class Thought(Item):
    """Reasoning that the client is not shown. Its subclasses show it."""

    kind = "reasoning"
    sealed = True
    """It carries its text in `encrypted_content`, for a client that sends nothing else of it back."""

    def fields(self) -> Json:
        sealed = {"encrypted_content": seal(self.text)} if self.sealed and self.status != "in_progress" else {}
        return {"summary": []} | super().fields() | sealed

    def open(self) -> list[Json]:
        return [self._announce()]

    def _last_events(self) -> list[Json]:
        return []


class RawThought(_Prose, Thought):
    part_type = text_events = "reasoning_text"


class SummaryThought(_Prose, Thought):
    """No engine writes summaries, so a client that shows only those gets the whole thought as one."""

    parts_key, part_type = "summary", "summary_text"
    part_events, text_events = "reasoning_summary_part", "reasoning_summary_text"


class ToolCall(Item):
    """A call of any kind but a function's. Its item is made from the whole of its arguments."""

    def __init__(self, response_id: str, index: int, tool: Tool, call: Call) -> None:
        super().__init__(response_id, index)
        self._tool = tool
        self._call_id = call.id or new_call_id()

    def fields(self) -> Json:
        return super().fields() | self._tool.call_item(self._call_id, self.text)

    def close(self, status: str) -> list[Json]:
        """Agents run a call when its item is done, so they get nothing of one that was cut."""
        return super().close(status) if self.announced or status == "completed" else []

    def _last_events(self) -> list[Json]:
        if (text := self.fields().get("input")) is None:
            return super()._last_events()
        delta = self._event("custom_tool_call_input.delta", delta=text)
        return [self._announce(input=""), delta, self._event("custom_tool_call_input.done", input=text)]


class FunctionCall(ToolCall):
    kind = "function_call"

    def open(self) -> list[Json]:
        return [self._announce()]

    def write(self, text: str, logprobs: Sequence[Json] = ()) -> list[Json]:
        self._written += text.encode()
        return [self._event("function_call_arguments.delta", delta=text)] if text else []

    def _last_events(self) -> list[Json]:
        return [self._event("function_call_arguments.done", name=self._tool.declared["name"], arguments=self.text)]


class Compaction(Item):
    kind = "compaction"

    def fields(self) -> Json:
        return {"id": self.id, "type": self.kind, "encrypted_content": seal(self.text)}
