"""The kinds of tool that a client runs. To chat each is a function, and a call's item is made again from that."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from gateway.apis.calls import object_in
from gateway.apis.translation import function, tool_call
from gateway.json import Json, dig, dumps


def _object(required: list[str], **properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": required}


class Kind(NamedTuple):
    call_type: str
    arguments_key: str
    """Where a call's item has its arguments."""
    description: str | None = None
    parameters: Json | None = None
    """Of a kind that has no schema in the request, since OpenAI's models know it by heart."""


_TEXT, _NUMBER = {"type": "string"}, {"type": "integer"}
_TEXTS = {"type": "array", "items": _TEXT}

KINDS = {
    "function": Kind("function_call", "arguments"),
    "custom": Kind("custom_tool_call", "input", parameters=_object(["input"], input=_TEXT)),
    "tool_search": Kind("tool_search_call", "arguments"),
    "local_shell": Kind(
        "local_shell_call",
        "action",
        "Runs a command on the user's machine. `command` is the program and its arguments.",
        _object(["command"], command=_TEXTS, working_directory=_TEXT, timeout_ms=_NUMBER),
    ),
    "shell": Kind(
        "shell_call",
        "action",
        "Runs shell commands on the user's machine, in order.",
        _object(["commands"], commands=_TEXTS, timeout_ms=_NUMBER),
    ),
    "apply_patch": Kind(
        "apply_patch_call",
        "operation",
        "Creates, updates or deletes one file. In `diff`, a line `@@` opens a hunk, and each other line starts with "
        "`+` if it is added, `-` if it is removed, or a space if it is context. A deletion needs no `diff`.",
        _object(["type", "path"], type={"enum": ["create_file", "update_file", "delete_file"]}, path=_TEXT, diff=_TEXT),
    ),
}
CALL_TYPES = {kind.call_type: name for name, kind in KINDS.items()}
TOOL_LISTS = ("additional_tools", "tool_search_output")
"""The input items that offer tools."""


class Tool(NamedTuple):
    declared: Json
    namespace: str | None = None

    @property
    def chat_name(self) -> str:
        return chat_name(self.declared | {"namespace": self.namespace})

    def as_function(self) -> Json:
        declared, kind = self.declared, KINDS[self.declared["type"]]
        # No engine can enforce a grammar inside one argument, so the model is told of it.
        grammar = dig(declared, "format", "definition")
        notes = kind.description, declared.get("description"), grammar and f"`input` follows this grammar:\n{grammar}"
        parameters = kind.parameters or declared.get("parameters") or {"type": "object"}
        described = declared | {"description": "\n\n".join(filter(None, notes)) or None}
        return function(self.chat_name, parameters, described)

    def call_item(self, call_id: str, arguments: str) -> Json:
        name = self.declared["type"]
        item: Json = {"type": KINDS[name].call_type, "call_id": call_id}
        if name in ("function", "custom"):
            item |= {"name": self.declared["name"]} | ({"namespace": self.namespace} if self.namespace else {})
        if name == "function":
            return item | {"arguments": arguments}
        fields = object_in(arguments)
        if name == "custom":
            return item | {"input": text if isinstance(text := fields.get("input"), str) else arguments}
        if name == "tool_search":
            item["execution"] = "client"
        if name == "local_shell":
            fields = {"type": "exec", "env": {}, "command": []} | fields
        return item | {KINDS[name].arguments_key: fields}


def chat_name(named: Json) -> str:
    """The function's name, for a tool or a choice of one."""
    name = named["name"] if named["type"] in ("function", "custom") else named["type"]
    # Codex keeps its ordinary tools in the namespace `functions`, and its prompts call them by their bare names.
    return str(name) if (namespace := named.get("namespace")) in (None, "", "functions") else f"{namespace}__{name}"


def client_tools(declared: Json, namespace: str | None = None) -> Iterator[Tool]:
    """Those in one entry of `tools`. A hosted tool is left out, since nothing here could run it."""
    if declared["type"] == "namespace" and namespace is None:
        for member in declared["tools"]:
            yield from client_tools(member, declared["name"])
    elif declared["type"] in KINDS and not _is_hosted(declared):
        yield Tool(declared, namespace)


def tools_of(body: Json) -> dict[str, Tool]:
    """All that a valid request offers, by their names in chat."""
    items: Any = body["input"] if isinstance(body.get("input"), list) else ()
    lists = [body.get("tools") or (), *(item["tools"] for item in items if item.get("type") in TOOL_LISTS)]
    return {tool.chat_name: tool for listed in lists for declared in listed for tool in client_tools(declared)}


def chat_call(item: Json) -> Json:
    """An earlier call's item, as a call to its function."""
    kind = CALL_TYPES[item["type"]]
    arguments = item[KINDS[kind].arguments_key]
    if kind == "custom":
        arguments = {"input": arguments}
    text = arguments if isinstance(arguments, str) else dumps(arguments).decode()
    return tool_call(call_id_of(item), chat_name(item | {"type": kind}), text or "{}")


def call_id_of(item: Json) -> Any:
    """A local shell's output has the id of its call as its own."""
    return item.get("call_id") or item.get("id") or item["call_id"]


def _is_hosted(declared: Json) -> bool:
    return declared.get("execution") == "server" or dig(declared, "environment", "type") not in (None, "local")
