"""Answers that end normally, but are probably damaged."""

import re
from collections.abc import Sequence
from dataclasses import replace

import orjson

from gateway.answer.events import ARGUMENTS, CONTENT, REASONING, Delta, Finish, text_of
from gateway.answer.markup import ends_in_markup
from gateway.guard import without_control_tail
from gateway.json import dig
from gateway.request import Request

FEW_TOKENS = 64
"""Fewer than this may well be spent on nothing visible."""

_NAME = re.compile(r"[\w.:/-]{1,128}")


def doubt_about(request: Request, parts: Sequence[Delta], finish: Finish, tokens: int, hidden: int) -> str | None:
    """What is wrong with one choice's whole output, as words that follow a backend's name."""
    text, reasoning = text_of(parts, CONTENT), text_of(parts, REASONING)
    calls = [part.opens for part in parts if part.opens]
    if (odd := {call.name for call in calls if not _NAME.fullmatch(call.name)}) and odd - _tool_names(request):
        return "sent a call whose name cannot be one"
    if finish.reason == "length":
        # A parser may have been holding a long call. If so it does again, and the client gets its `length`.
        unseen = hidden if calls or text.strip() or reasoning.strip() else tokens
        return "spent the rest of the token limit on nothing visible" if unseen >= FEW_TOKENS else None
    if calls:
        return None
    if finish.reason == "tool_calls":
        return "reported a tool call, but sent none"
    if finish.reason != "stop" or finish.stop or (finish.stop is None and request.body.get("stop")):
        return None
    if request.has_tools and (ends_in_markup(text) or ends_in_markup(reasoning)):
        return "wrote a tool call as text"
    return None if text.strip() else "ended with no answer"


def has_broken_call(parts: Sequence[Delta]) -> bool:
    try:
        for part in parts:
            if part.opens:
                orjson.loads(part.text.strip() or "{}")
    except orjson.JSONDecodeError:
        return True
    return False


def without_control_tokens(parts: Sequence[Delta]) -> list[Delta] | None:
    """If whole calls are followed by nothing but control tokens, the output without those."""
    last_call = max((index for index, part in enumerate(parts) if part.opens), default=None)
    if last_call is None:
        return None
    # A whole answer does not say which came first, its text or its calls, so text before them loses its tail too.
    kept = [
        replace(part, text=without_control_tail(part.text))
        if index == last_call or part.channel is not ARGUMENTS
        else part
        for index, part in enumerate(parts)
    ]
    if kept == list(parts) or has_broken_call(kept) or any(part.text.strip() for part in kept[last_call + 1 :]):
        return None
    return [part for part in kept[: last_call + 1] if part.text or part.opens]


def _tool_names(request: Request) -> set[str]:
    tools = request.body.get("tools")
    return {str(dig(tool, "function", "name")) for tool in tools} if isinstance(tools, list) else set()
