"""One item of a response's output, and the events that add to it and end it."""

import secrets

from gateway.answer.events import ARGUMENTS, REASONING, Call, Delta
from gateway.apis.responses.tools import Tool, call_item
from gateway.guard import Channel
from gateway.json import Json

# For each kind of delta, the field that its text goes in.
_TEXT_KEYS = {"refusal": "refusal", "function_call_arguments": "arguments", "custom_tool_call_input": "input"}
_DELTA_KINDS = {
    "message": "output_text",
    "reasoning": "reasoning_text",
    "function_call": "function_call_arguments",
    "custom_tool_call": "custom_tool_call_input",
}


class Item:
    def __init__(self, index: int, fields: Json) -> None:
        self.index = index
        self.fields = fields
        self.done = False
        self.text = bytearray()
        """What has been written since the latest part began."""
        self.delta: Json | None = None
        """The latest delta event, as a pattern for the gateway's own."""
        self._part: Json | None = None
        self._wrapped: tuple[Tool, Call] | None = None
        """A call that chat gives as a function's. It is known only when whole, so none of it is sent before."""

    @classmethod
    def of(cls, index: int, delta: Delta, tool: Tool | None) -> "Item":
        """An item of the gateway's own, still empty."""
        if delta.channel is REASONING:
            return cls(index, _identity("rs") | {"type": "reasoning", "summary": [], "content": []})
        if delta.channel is not ARGUMENTS:
            return cls(index, _identity("msg") | {"type": "message", "role": "assistant", "content": []})
        assert delta.opens
        delta.opens.id = delta.opens.id or f"call_{secrets.token_hex(12)}"
        item = cls(index, _identity("fc") | call_item(tool, delta.opens, ""))
        if tool and item.fields["type"] != "function_call":
            item._wrapped = tool, delta.opens
        return item

    @property
    def channel(self) -> Channel | None:
        return {"message": Channel.CONTENT, "reasoning": REASONING}.get(self.fields.get("type", ""))

    def add_part(self, part: Json, summary: bool) -> None:
        self.snapshot()
        self._part, key = dict(part), "summary" if summary else "content"
        self.fields[key] = [*(self.fields.get(key) or ()), self._part]
        self.text.clear()
        self.delta = None

    def write(self, text: str) -> list[Json]:
        events = []
        if self.delta is None:
            if self.channel and self._part is None:
                extra: Json = {} if self.channel is REASONING else {"annotations": [], "logprobs": []}
                self.add_part({"type": _DELTA_KINDS[self.fields["type"]], "text": "", **extra}, summary=False)
                events.append(self._event("content_part.added", content_index=0, part=dict(self._part or {})))
            self.delta = self._first_delta()
        self.text += text.encode()
        return [*events, self.delta | {"delta": text}] if text and not self._wrapped else events

    def snapshot(self) -> Json:
        if self.delta and not (self.done or self._wrapped):
            (self._part or self.fields)[self._text_key] = self.text.decode()
        return self.fields

    def close(self, status: str) -> list[Json]:
        events = []
        if self._wrapped:
            self.fields |= call_item(*self._wrapped, self.text.decode())
            self._wrapped, self.delta = None, None
            self.text.clear()
            events = self.write(self.fields["input"]) if "input" in self.fields else []
        self.snapshot()
        if self.delta:
            place = {key: value for key, value in self.delta.items() if key != "delta"}
            said = {"type": place["type"].removesuffix("delta") + "done", self._text_key: self.text.decode()}
            events.append(place | said | ({"name": self.fields["name"]} if "arguments" in said else {}))
            if self._part:
                kind = "reasoning_summary_part" if "summary_index" in place else "content_part"
                place.pop("logprobs", None)
                events.append(place | {"type": f"response.{kind}.done", "part": self._part})
        self.finish(self.fields | {"status": status})
        return [*events, {"type": "response.output_item.done", "output_index": self.index, "item": self.fields}]

    def finish(self, fields: Json) -> None:
        self.fields, self.done = fields, True
        self.text.clear()

    @property
    def _text_key(self) -> str:
        assert self.delta
        return _TEXT_KEYS.get(self.delta["type"].split(".")[1], "text")

    def _first_delta(self) -> Json:
        delta = self._event(f"{_DELTA_KINDS.get(self.fields['type'])}.delta")
        if self.channel:
            delta["content_index"] = max(len(self.fields.get("content") or ()) - 1, 0)
        return delta | {"logprobs": []} if self.channel is Channel.CONTENT else delta

    def _event(self, kind: str, **fields: object) -> Json:
        return {"type": f"response.{kind}", "item_id": self.fields.get("id"), "output_index": self.index, **fields}


def _identity(prefix: str) -> Json:
    return {"id": f"{prefix}_{secrets.token_hex(16)}", "status": "in_progress"}
