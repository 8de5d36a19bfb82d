"""A Messages request in chat's terms."""

from collections.abc import Callable
from typing import Any

from gateway.apis.sealed import unseal
from gateway.apis.translation import (
    Fate,
    Refused,
    Translation,
    file_part,
    function,
    media_part,
    string,
    text_part,
    tool_call,
)
from gateway.json import Json, dig, dumps, whole_number
from gateway.request import with_thinking

FAILED_CALL = "The tool failed."

_TOOL_CHOICES = {"auto": "auto", "none": "none", "any": "required"}


class _Reader(Translation):
    def __init__(self) -> None:
        super().__init__()
        self._withdrawn: dict[str, Json] = {}

    def system(self, content: Any) -> None:
        self.add_system(self._parts(content, key=""))

    def messages(self, messages: Any) -> None:
        users = (index for index, message in enumerate(self.each(messages)) if message["role"] == "user")
        last_user = max(users, default=0)
        for index, message in enumerate(self.each(messages)):
            match role := message["role"]:
                case "user":
                    self._user(message["content"])
                case "assistant":
                    self._assistant(message["content"])
                case "system":
                    self._system_turn(message, is_past=index < last_user)
                case _:
                    self.refuse_kind(role, "role")
            self.prefilled = role == "assistant"

    def tools(self, tools: Any) -> None:
        for tool in self.each(tools):
            self._offer(tool)

    def tool_choice(self, choice: Json) -> None:
        if (kind := choice["type"]) == "tool":
            self.chat["tool_choice"] = {"type": "function", "function": {"name": string(choice["name"])}}
        else:
            self.chat["tool_choice"] = _TOOL_CHOICES.get(kind) or self.refuse_kind(kind)
        if choice.get("disable_parallel_tool_use"):
            self.chat["parallel_tool_calls"] = False

    def stop_sequences(self, stops: Any) -> None:
        if stops := [string(stop) for stop in self.each(stops)]:
            self.chat["stop"] = stops

    def output_config(self, config: Json) -> None:
        self.effort(config)
        self.output_format(config.get("format"))

    def output_format(self, shape: Json | None) -> None:
        if shape:
            schema = {"name": "answer", "schema": shape.get("schema") or {}}
            self.chat["response_format"] = {"type": "json_schema", "json_schema": schema}

    def thinking(self, thinking: Json) -> None:
        """The gateway keeps the budget itself, since vLLM refuses one unless it was started for it."""
        if (budget := thinking.get("budget_tokens")) is not None and (whole_number(budget) or 0) < 1:
            self.refuse("must be a number of at least 1", at="thinking.budget_tokens")
        if thinking.get("display") == "omitted":
            self.chat["include_reasoning"] = False
        if thinking["type"] in ("enabled", "disabled"):
            own = self.chat.get("chat_template_kwargs", {})
            self.chat = with_thinking(self.chat, thinking["type"] == "enabled")
            self.chat["chat_template_kwargs"] |= own

    def _offer(self, tool: Json) -> None:
        # Anthropic's servers run a tool of any other type, or its models know that tool's schema by heart.
        if (kind := tool.get("type")) not in (None, "custom"):
            self.refuse_kind(kind)
        if examples := tool.get("input_examples"):
            notes = tool.get("description"), f"Example inputs: {dumps(examples).decode()}"
            tool = tool | {"description": "\n\n".join(filter(None, notes))}
        self.functions[tool["name"]] = function(tool["name"], {"type": "object"} | tool["input_schema"], tool)

    def _system_turn(self, message: Json, is_past: bool) -> None:
        expired = is_past and message.get("clear_at") == "next_user_message"
        self.effort(message.get("output_config") or {})
        for block in self.each(_blocks(message.get("content") or []), "content"):
            match block:
                case {"type": "tool_addition", "tool": {"definition": tool}}:
                    self._offer(tool)
                case {"type": "tool_addition", "tool": {"name": name}}:
                    _move(name, self._withdrawn, self.functions)
                case {"type": "tool_removal", "tool": {"name": name}}:
                    _move(name, self.functions, self._withdrawn)
                case _ if not expired:
                    self.add_system(self._block(block))

    def _user(self, content: Any) -> None:
        if isinstance(content, str):
            self.add_user([text_part(content)])
            return
        parts = []
        for block in self.each(content, "content"):
            if block["type"] == "tool_result":
                failed = block.get("is_error") or block.get("status") == "failed"
                result = self._parts(block.get("content") or [])
                self.add_result(block["tool_use_id"], [text_part(FAILED_CALL), *result] if failed else result)
            else:
                parts += self._block(block)
        self.add_user(parts)

    def _assistant(self, content: Any) -> None:
        for block in self.each(_blocks(content), "content"):
            match block["type"]:
                case "thinking":
                    self.add_assistant(reasoning=string(block["thinking"]) or unseal(block.get("signature")) or "")
                case "redacted_thinking":
                    pass  # Only Anthropic's models can read it.
                case "tool_use":
                    arguments = dumps(block.get("input") or {}).decode()
                    self.add_assistant(call=tool_call(block["id"], block["name"], arguments))
                case _:
                    self.add_assistant("".join(self.texts(self._block(block))))

    def _parts(self, content: Any, key: str = "content") -> list[Json]:
        return [part for block in self.each(_blocks(content), key) for part in self._block(block)]

    def _block(self, block: Json) -> list[Json]:
        match kind := block["type"]:
            case "text":
                return [text_part(block["text"])] if block["text"] != "" else []
            case "image":
                url = _url(block["source"])
                return [media_part("image", url) if url else file_part(dig(block, "source", "file_id"))]
            case "document":
                return _headed(self._document(block), Title=block.get("title"), Context=block.get("context"))
            case "search_result":
                return _headed(self._parts(block["content"]), Title=block["title"], Source=block["source"])
            case "tool_reference":
                return [text_part(block["tool_name"])]
        return self.refuse_kind(kind)

    def _document(self, block: Json) -> list[Json]:
        match source := block["source"]:
            case {"type": "text"}:
                return [text_part(source["data"])]
            case {"type": "content"}:
                return self._parts(source["content"], "source.content")
            case {"type": "base64"}:
                return [file_part(block.get("title"), _url(source))]
        return [file_part(source.get("url") or source["file_id"])]


FIELDS: dict[str, Fate | Refused | Callable[[_Reader, Any], None]] = {
    "model": Fate.PASSED,
    "temperature": Fate.PASSED,
    "top_k": Fate.PASSED,
    "top_p": Fate.PASSED,
    "stream": Fate.OWN,
    "max_tokens": _Reader.token_limit,
    "stop_sequences": _Reader.stop_sequences,
    "output_config": _Reader.output_config,
    "output_format": _Reader.output_format,
    "thinking": _Reader.thinking,
    "tools": _Reader.tools,
    "tool_choice": _Reader.tool_choice,
    "system": _Reader.system,
    "messages": _Reader.messages,
    "billing_policy": Fate.IGNORED,
    "cache_control": Fate.IGNORED,
    "context_management": Fate.IGNORED,
    "diagnostics": Fate.IGNORED,
    "fallback_credit_token": Fate.IGNORED,
    "fallbacks": Fate.IGNORED,
    "inference_geo": Fate.IGNORED,
    "metadata": Fate.IGNORED,
    "resumption": Fate.IGNORED,
    "server_timeout_minutes": Fate.IGNORED,
    "service_tier": Fate.IGNORED,
    "speed": Fate.IGNORED,
    "compaction": Refused("Ask the model for a summary in an ordinary request."),
    "container": Refused("The gateway runs no code."),
    "mcp_servers": Refused("Connect to them from the client, and offer their tools in `tools`."),
    "thread": Refused("Send the whole conversation in `messages`."),
}


def to_chat(body: Json) -> Json:
    return _Reader().read(body, FIELDS, turns="messages")


def _blocks(content: Any) -> Any:
    return [text_part(content)] if isinstance(content, str) else content


def _url(source: Json) -> str | None:
    if source["type"] == "base64":
        return f"data:{string(source['media_type'])};base64,{string(source['data'])}"
    return string(source["url"]) if source["type"] == "url" else None


def _headed(parts: list[Json], **lines: Any) -> list[Json]:
    heading = "\n".join([f"{name}: {string(value)}" for name, value in lines.items() if value])
    return [text_part(heading), *parts] if heading else parts


def _move(name: str, source: dict[str, Json], target: dict[str, Json]) -> None:
    if name in source:
        target[name] = source.pop(name)
