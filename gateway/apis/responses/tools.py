"""The kinds of tool that a client runs. To chat each is a function, and a call's item is made again from that."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from gateway.answer.events import Call
from gateway.apis.translation import function
from gateway.json import Json, dumps, loads, text_in

CALL_ITEMS = {
    "function": "function_call",
    "custom": "custom_tool_call",
    "local_shell": "local_shell_call",
    "tool_search": "tool_search_call",
}

_INPUT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}
_SHELL = {
    "type": "object",
    "properties": {
        "command": {"type": "array", "items": {"type": "string"}, "description": "The program and its arguments."},
        "working_directory": {"type": "string"},
        "timeout_ms": {"type": "integer"},
    },
    "required": ["command"],
}


class Tool(NamedTuple):
    declared: Json
    namespace: str | None = None

    @property
    def chat_name(self) -> str:
        return joined_name(self.namespace, self.declared.get("name") or self.declared["type"])

    def as_function(self) -> Json:
        declared = self.declared
        if declared["type"] == "local_shell":
            return function(self.chat_name, _SHELL, {"description": "Runs a command on the user's machine."})
        if declared["type"] != "custom":
            return function(self.chat_name, declared.get("parameters") or {"type": "object"}, declared)
        # No engine can enforce a grammar inside one argument, so the model is told of it.
        grammar = (declared.get("format") or {}).get("definition")
        notes = declared.get("description"), grammar and f"`input` must follow this grammar:\n{grammar}"
        return function(self.chat_name, _INPUT, {"description": "\n\n".join(filter(None, notes))})


def joined_name(namespace: str | None, name: str) -> str:
    return f"{namespace}__{name}" if namespace else name


def client_tools(declared: Any, namespace: str | None = None) -> Iterator[Tool]:
    """Leaves out hosted tools, which the engines do not show to the model either."""
    for tool in declared:
        if tool["type"] == "namespace" and namespace is None:
            yield from client_tools(tool["tools"], tool["name"])
        elif tool["type"] in CALL_ITEMS and tool.get("execution") != "server":
            yield Tool(tool, namespace)


def call_in(item: Json) -> tuple[Call, str]:
    """The call that an item holds, and its arguments."""
    kind, call_id = item["type"], text_in(item.get("call_id") or item.get("id"))
    name = joined_name(item.get("namespace"), text_in(item.get("name")) or kind.removesuffix("_call"))
    if kind == "custom_tool_call":
        return Call(name, call_id), dumps({"input": text_in(item.get("input"))}).decode()
    arguments = item.get("action") or item.get("arguments") or "{}"
    return Call(name, call_id), arguments if isinstance(arguments, str) else dumps(arguments).decode()


def call_item(tool: Tool | None, call: Call, arguments: str) -> Json:
    """The reverse. A call to a tool that the request lacks is passed on as a function's, for the client to refuse."""
    kind = tool.declared["type"] if tool else "function"
    item: Json = {"type": CALL_ITEMS[kind], "call_id": call.id}
    if kind == "local_shell":
        return item | {"action": {"type": "exec", "env": {}, "command": []} | _object(arguments)}
    if kind == "tool_search":
        return item | {"execution": "client", "arguments": _object(arguments)}
    item["name"] = tool.declared["name"] if tool else call.name
    if tool and tool.namespace:
        item["namespace"] = tool.namespace
    if kind == "function":
        return item | {"arguments": arguments}
    wrapped = _object(arguments).get("input")
    return item | {"input": wrapped if isinstance(wrapped, str) else arguments}


def _object(arguments: str) -> Json:
    with suppress(ValueError):
        if isinstance(parsed := loads(arguments), dict):
            return parsed
    return {}
