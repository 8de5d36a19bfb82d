"""A Messages request in chat's terms. It follows vLLM's own mapping, so that a continuation finds its cache."""

from typing import Any

from gateway.apis.translation import Translation, function, image_part, text_part, tool_call, with_reasoning
from gateway.json import Json, dumps

_OWN_FIELDS = frozenset(
    {"system", "messages", "tools", "tool_choice", "stop_sequences", "thinking", "output_config", "output_format"}
    | {"metadata", "cache_control", "context_management", "service_tier", "container", "mcp_servers", "stream"}
)
# Claude Code starts its system prompt with this line, which changes with each request and would defeat the cache.
_BILLING_HEADER = "x-anthropic-billing-header"


def to_chat(body: Json) -> Json:
    reader = _Reader(body, _OWN_FIELDS)
    return reader.read(
        {
            "system": reader.system,
            "messages": reader.conversation,
            "tools": reader.tools,
            "tool_choice": reader.tool_choice,
            "stop_sequences": lambda stops: reader.chat.update(stop=stops),
            "output_config": reader.output_config,
            "output_format": reader.output_format,
            "thinking": reader.thinking,
            "container": reader.lose,
            "mcp_servers": reader.lose,
        }
    )


class _Reader(Translation):
    def system(self, content: Any) -> None:
        texts = (part["text"] for part in self._parts(content))
        self.add_system("".join([text for text in texts if not text.startswith(_BILLING_HEADER)]))

    def conversation(self, messages: list[Json]) -> None:
        readers = {"system": self.system, "user": self._user, "assistant": self._assistant}
        for message in messages:
            readers[message["role"]](message["content"])

    def tools(self, tools: list[Json]) -> None:
        own = [tool for tool in tools if tool.get("type") in (None, "custom")]
        self.chat["tools"] = [function(tool["name"], {"type": "object"} | tool["input_schema"], tool) for tool in own]
        if len(own) < len(tools):  # Anthropic's servers run the others, or know their schemas
            self.lose()

    def tool_choice(self, choice: Json) -> None:
        named = {"type": "function", "function": {"name": choice.get("name")}}
        self.chat["tool_choice"] = {"auto": "auto", "none": "none", "any": "required", "tool": named}[choice["type"]]
        if choice.get("disable_parallel_tool_use"):
            self.chat["parallel_tool_calls"] = False

    def output_config(self, config: Json) -> None:
        if effort := config.get("effort"):
            self.chat["reasoning_effort"] = effort
        if shape := config.get("format"):
            self.output_format(shape)

    def output_format(self, shape: Json) -> None:
        schema = {"name": "answer", "schema": shape.get("schema") or {}}
        self.chat["response_format"] = {"type": "json_schema", "json_schema": schema}

    def thinking(self, thinking: Json) -> None:
        """A budget is left out, since vLLM refuses one unless it was started for it."""
        if thinking["type"] in ("enabled", "disabled"):
            switch = {"enable_thinking": thinking["type"] == "enabled"}
            self.chat["chat_template_kwargs"] = switch | self.chat.get("chat_template_kwargs", {})

    def _user(self, content: Any) -> None:
        if isinstance(content, str):
            self.messages.append({"role": "user", "content": content})
            return
        parts = []
        for block in content:
            if block["type"] == "tool_result":
                parts += self.add_result(block["tool_use_id"], self._parts(block.get("content") or ""))
            else:
                parts += self._parts([block])
        self.add_user(parts)

    def _assistant(self, content: Any) -> None:
        reasoning, parts, calls = "", [], []
        for block in [text_part(content)] if isinstance(content, str) else content:
            if block["type"] == "thinking":
                reasoning += block["thinking"]
            elif block["type"] == "tool_use":
                calls.append(tool_call(block["id"], block["name"], dumps(block.get("input") or {}).decode()))
            elif block["type"] != "redacted_thinking":  # which only Anthropic's models can read
                parts += self._parts([block])
        message = {"role": "assistant", "content": "".join([part["text"] for part in parts])}
        self.messages.append(with_reasoning(message | {"tool_calls": calls} if calls else message, reasoning))

    def _parts(self, content: Any) -> list[Json]:
        parts = []
        for block in [text_part(content)] if isinstance(content, str) else content:
            match block["type"], block.get("source"):
                case "text", _:
                    parts += [text_part(block["text"])] if block["text"] else []
                case "image", {"type": "base64", "media_type": kind, "data": data}:
                    parts.append(image_part(f"data:{kind};base64,{data}"))
                case "image", {"type": "url", "url": url}:
                    parts.append(image_part(url))
                case "document", {"type": "text", "data": text}:
                    parts.append(text_part(text))
                case "tool_reference", _:
                    parts.append(text_part(block["tool_name"]))
                case _:
                    self.lose()
        return parts
