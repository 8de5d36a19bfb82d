"""Claude Code opens its system prompt with a line for Anthropic's billing.

The line can change with each request, and would then defeat the engine's prefix cache. Proxies that translate Claude
Code's requests keep it, so it is looked for on every API.
"""

import re
from typing import Any

# Some proxies join the prompt to the line with no break, so a line of `name=value;` pairs ends with its last pair.
_LINE = re.compile(r"x-anthropic-billing-header:(?:(?: *\w+=[^;\s]*;?)+|.*)[ \r]*\n*")


def without_billing_line(text: str) -> str:
    found = _LINE.match(text)
    return text[found.end() :] if found else text


def without_billing(messages: list[Any]) -> list[Any]:
    """A chat request's messages. They are the client's, so any JSON value may stand anywhere."""
    match messages[:1]:
        case [{"role": "system" | "developer", "content": str(text)} as first] if _LINE.match(text):
            content: Any = without_billing_line(text)
        case [{"role": "system" | "developer", "content": [{"text": str(text)}, *rest]} as first] if _LINE.match(text):
            content = [{"type": "text", "text": kept}, *rest] if (kept := without_billing_line(text)) else rest
        case _:
            return messages
    return [first | {"content": content}, *messages[1:]] if content else messages[1:]
