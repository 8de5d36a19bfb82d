"""Checks of a turn's calls. Each gives what is wrong, as words that follow a backend's name."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gateway.answer.checks.output import Output
from gateway.answer.events import ARGUMENTS, Delta
from gateway.answer.markup import calls_as_text
from gateway.guard import without_control_tail
from gateway.json import dig, loads
from gateway.request import Request

_NAME = re.compile(r"[\w.:/-]{1,128}")


def not_an_object(request: Request, output: Output) -> str | None:
    broken = any(_arguments_of(call) is None for call in output.calls)
    return "sent a tool call whose arguments are not a JSON object" if broken else None


def missing(request: Request, output: Output) -> str | None:
    if output.finish.reason == "tool_calls" and not output.calls:
        return "reported a tool call, but sent none"
    named = dig(request.body, "tool_choice", "function", "name")
    made = [name for name in names_in(output.calls) if named in (None, name)]
    return "did not make the call that it had to" if (request.forces_call or output.owes_call) and not made else None


def strict_misfit(request: Request, output: Output) -> str | None:
    return "sent a call that does not fit its strict tool" if _misfits(request, output, strict=True) else None


def misfit(request: Request, output: Output) -> str | None:
    if request.tools.keys() >= names_in(output.calls):
        return "sent a call that does not fit its tool" if _misfits(request, output, strict=False) else None
    return "called a tool that was not offered"


def partly_as_text(request: Request, output: Output) -> str | None:
    leaked = output.calls and not output.owes_call and calls_as_text(output.text, request.tools)
    return "wrote one of its tool calls as text" if leaked else None


def impossible_name(request: Request, output: Output) -> str | None:
    odd = any(not _NAME.fullmatch(name) for name in names_in(output.calls) - request.tools.keys())
    return "sent a call whose name cannot be one" if odd else None


def names_in(parts: Sequence[Delta]) -> set[str]:
    return {part.opens.name for part in parts if part.opens}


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
    if kept == list(parts) or any(part.text.strip() for part in kept[last_call + 1 :]):
        return None
    if any(part.opens and _arguments_of(part) is None for part in kept):
        return None
    return [part for part in kept[: last_call + 1] if part.text or part.opens]


def _misfits(request: Request, output: Output, strict: bool) -> bool:
    for call in output.calls:
        tool = request.tools.get(call.opens.name if call.opens else "", {})
        schema = tool.get("parameters")
        applies = isinstance(schema, dict) and (tool.get("strict") is True) == strict
        if applies and output.schemas.fits(_arguments_of(call), tool["parameters"]) is False:
            return True
    return False


def _arguments_of(call: Delta) -> dict[str, Any] | None:
    try:
        arguments = loads(call.text.strip() or "{}")
    except ValueError:
        return None
    return arguments if isinstance(arguments, dict) else None
