"""The request as evidence: repetition that it asks for, or holds itself, is no fault."""

import re

_COUNT = re.compile(r"(\d{1,6}) ?(?:times|copies|раз|veces|fois|mal|回|遍|次)")


class Prompt:
    """`context` is all the text of the request; `ask` is the system prompt and the last user turn."""

    __slots__ = ("_ask", "_context")

    def __init__(self, context: str = "", ask: str = "") -> None:
        self._context = context
        self._ask = ask

    def asked_copies(self, unit: str) -> int:
        return max(map(int, _COUNT.findall(self._ask[-4000:])), default=0)

    def quoted_copies(self, unit: str) -> int:
        context = self._context[-200_000:]
        return context.count(unit) if unit * 3 in context else 0
