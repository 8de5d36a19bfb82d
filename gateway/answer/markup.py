"""Tool calls as models write them, which reach the text when an engine's parser misses one."""

import re

MARKERS = {
    "<tool_call>": "</tool_call>",
    "<tool_calls>": "</tool_calls>",
    "<function=": "</function>",
    "<function_calls>": "</function_calls>",
    "<minimax:tool_call>": "</minimax:tool_call>",
    "<seed:tool_call>": "</seed:tool_call>",
    "<TOOLCALL>": "</TOOLCALL>",
    "<|tool_call>": "<tool_call|>",
    "<|tool_calls_section_begin|>": "<|tool_calls_section_end|>",
    "<｜tool▁calls▁begin｜>": "<｜tool▁calls▁end｜>",
    "<｜DSML｜function_calls>": "</｜DSML｜function_calls>",
    "<|python_tag|>": None,
    "[TOOL_CALLS]": None,
}
"""How a call opens, and how it closes if it does."""

_OPENING_LINE = re.compile(rf"^[ \t]*({'|'.join(map(re.escape, MARKERS))})", re.MULTILINE)
_BEGINNINGS = frozenset(marker[:length] for marker in MARKERS for length in range(len(marker)))
_CLOSERS = tuple(filter(None, MARKERS.values()))


class MarkupWatch:
    """Follows streamed text, to tell when it must wait for a line that opens with a marker."""

    __slots__ = ("_found", "line")

    def __init__(self, shown: str) -> None:
        self._found = False
        self.line: str | None = ""
        """The present line, without its indent, while it could still be a marker."""
        self.add(shown.rpartition("\n")[2])

    def add(self, text: str) -> bool:
        if self._found or (self.line is None and "\n" not in text):
            return self._found
        text = ("." if self.line is None else self.line) + text
        self._found = _OPENING_LINE.search(text) is not None
        line = text.rpartition("\n")[2].lstrip(" \t")
        self.line = line if line in _BEGINNINGS else None
        return self._found or bool(self.line)


def ends_in_markup(text: str) -> bool:
    """Whether its last words close a call, or belong to one that a line opened and nothing closed."""
    if text.rstrip().endswith(_CLOSERS):
        return True
    last = next(reversed([*_OPENING_LINE.finditer(text)]), None)
    return last is not None and not any(closer in text[last.end() :] for closer in _CLOSERS)
