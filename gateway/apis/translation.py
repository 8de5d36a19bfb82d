"""What reading Messages and Responses into chat's terms has in common."""

from collections.abc import Callable, Collection
from typing import Any

from gateway.failure import Cause, Refusal
from gateway.json import MALFORMED, Json


class Translation:
    """Builds a chat request. What chat cannot express is refused by name."""

    def __init__(self, body: Json, own_fields: Collection[str]) -> None:
        self.body = body
        self.messages: list[Json] = []
        # The rest are sampling fields and the engines' extensions, which mean the same in chat.
        self.chat: Json = {key: value for key, value in body.items() if key not in own_fields and value is not None}
        self.chat["messages"] = self.messages
        self._field = ""

    def read(self, readers: dict[str, Callable[[Any], None]]) -> Json:
        """Give each field that is set to its reader."""
        if self.chat.pop("n", 1) != 1:
            raise Refusal(Cause.INVALID_REQUEST, "This API gives one answer. Leave `n` out.", "n")
        for self._field, reader in readers.items():
            if value := self.body.get(self._field):
                try:
                    reader(value)
                except MALFORMED:
                    self.lose()
        if not self.chat.get("tools"):  # engines refuse these without tools
            for key in ("tools", "tool_choice", "parallel_tool_calls"):
                self.chat.pop(key, None)
        return self.chat

    def lose(self, _: object = None) -> None:
        problem = f"`{self._field}` is malformed, or holds something that an engine's chat route cannot take."
        raise Refusal(Cause.INVALID_REQUEST, problem, self._field)

    def add_system(self, text: str) -> None:
        """Many templates take only one system message at the start."""
        if self.messages and self.messages[-1]["role"] == "system":
            self.messages[-1]["content"] += f"\n\n{text}"
        elif text:
            self.messages.append({"role": "system", "content": text})

    def add_user(self, parts: list[Json]) -> None:
        if parts:
            lone_text = len(parts) == 1 and parts[0]["type"] == "text"
            self.messages.append({"role": "user", "content": parts[0]["text"] if lone_text else parts})

    def add_result(self, call_id: str, parts: list[Json]) -> list[Json]:
        """A tool message holds only text. Gives the images, for a user message after all of the turn's results."""
        text = "\n".join([part["text"] for part in parts if part["type"] == "text"])
        self.messages.append({"role": "tool", "tool_call_id": call_id, "content": text})
        return [part for part in parts if part["type"] != "text"]


def text_part(text: str) -> Json:
    if not isinstance(text, str):
        raise TypeError("expected text")
    return {"type": "text", "text": text}


def image_part(url: str) -> Json:
    return {"type": "image_url", "image_url": {"url": url}}


def function(name: str, parameters: Any, declared: Json) -> Json:
    kept = {key: declared[key] for key in ("description", "strict") if declared.get(key) is not None}
    return {"type": "function", "function": {"name": name, **kept, "parameters": parameters}}


def tool_call(call_id: str, name: str, arguments: str) -> Json:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def with_reasoning(message: Json, reasoning: str) -> Json:
    """Which key an engine reads depends on its kind and version."""
    if reasoning:
        message["reasoning"] = message["reasoning_content"] = reasoning
    return message
