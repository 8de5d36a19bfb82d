"""Reads a chat request's `messages` as turns. They are the client's, so any JSON value may stand anywhere."""

from typing import Any, Literal

from gateway.guard import Turn
from gateway.json import dig, dumps

_ROLES: dict[str, Literal["system", "assistant", "tool"]] = {
    "system": "system",
    "developer": "system",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}
_RESULT_ROLES = ("tool", "function")


def turns_of(messages: Any) -> list[Turn]:
    """One turn for each message. An assistant's text ends in the arguments of its calls, and images are left out."""
    return [_turn(message) for message in messages] if isinstance(messages, list) else []


def just_asked(messages: list[Any]) -> range:
    """The places of the newest user turn's messages, or none if that turn carries a tool's result."""
    roles = [dig(message, "role") for message in messages]
    end = len(roles)
    while end and roles[end - 1] not in ("user", *_RESULT_ROLES):
        end -= 1
    start = end
    while start and roles[start - 1] != "assistant":
        start -= 1
    return range(0) if any(role in _RESULT_ROLES for role in roles[start:end]) else range(start, end)


def _turn(message: Any) -> Turn:
    if not isinstance(message, dict):
        return Turn("human", text_of(message))
    name = message.get("role")
    role = _ROLES.get(name) if isinstance(name, str) else None
    text = text_of(message.get("content"))
    if role == "assistant" and (calls := _calls(message)):
        return Turn(role, "\n".join([text, *(arguments for _, arguments in calls)]), calls)
    return Turn(role or "human", text)


def text_of(content: Any) -> str:
    if isinstance(content, str):
        return content
    if not isinstance(content, list):
        return ""
    texts = (part.get("text") if isinstance(part, dict) else part for part in content)
    return "\n".join([text for text in texts if isinstance(text, str)])


def _calls(message: dict[str, Any]) -> list[tuple[str, str]]:
    listed = message.get("tool_calls")
    if isinstance(listed, list) and listed:
        calls = [call.get("function") or call.get("custom") for call in listed if isinstance(call, dict)]
    else:
        calls = [message.get("function_call")]
    return [
        (_string(call.get("name")), _string(call.get("arguments", call.get("input"))))
        for call in calls
        if isinstance(call, dict)
    ]


def _string(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return dumps(value).decode()
