"""What a model writes for the engine's parsers, and which reaches the text when a parser misses it."""

import re

_BAR = "[|｜]"
_FAMILY = rf"(?:{_BAR}DSML{_BAR}|\w{{1,16}}:)?"
_OPENS_CALL = (
    rf"<{_BAR}?{_FAMILY}(?:tool[_▁]?calls?|function_calls?)[\w▁]{{0,16}}{_BAR}?>|<function=|<{_BAR}DSML{_BAR}"
    r"|<\|python_tag\|>|\[TOOL_CALLS\]"
)
_CLOSES_CALL = (
    rf"</{_FAMILY}(?:tool_?calls?|function(?:_calls?)?)>|<tool_call\|>|<{_BAR}tool[\w▁]{{0,24}}end{_BAR}>"
    rf"|</{_BAR}DSML{_BAR}\w{{1,24}}>"
)
_ENDS_THOUGHT = r"</(?:\w{1,16}:)?think>|\[/THINK\]|◁/think▷|<channel\|>"
# Prose that mentions a marker puts it in quotation marks, or in the middle of a sentence.
_NOT_MENTIONED = r"(?<![`'\"(*])(?<![^.!?:\s] )"

_CALL = re.compile(rf"{_NOT_MENTIONED}(?:{_OPENS_CALL})", re.IGNORECASE)
_CALL_END = re.compile(_CLOSES_CALL, re.IGNORECASE)
_THOUGHT_END = re.compile(rf"(?<!`)(?:{_ENDS_THOUGHT})")
_UNFINISHED = re.compile(r"(?<!`)(?:<[/|｜\w:▁]{0,40}|\[[/A-Z_]{0,12}|◁[/\w]{0,8})\Z")
_CODE_OR_THOUGHT_END = re.compile(rf"```.*?(?:```|\Z)|`[^`\n]*`|(?P<marker>{_ENDS_THOUGHT})", re.DOTALL)
_LONGEST_MARKER = 48


class MarkupWatch:
    """Follows an answer's text for the markup of `calls`, and for the end marker of a turn that `thought`."""

    __slots__ = ("_sought", "_tail", "found")

    def __init__(self, shown: str, *, calls: bool, thought: bool) -> None:
        self.found = False
        self._sought = [_CALL] * calls + [_THOUGHT_END] * thought
        self._tail = shown[-2:]

    def add(self, text: str) -> bool:
        """Whether the text must wait, since it holds a marker or may end in the start of one."""
        start, text = min(len(self._tail), 2), self._tail + text
        unfinished = None
        if "<" in text or "[" in text or "◁" in text:
            self.found = self.found or any(marker.search(text, start) for marker in self._sought)
            unfinished = _UNFINISHED.search(text, max(len(text) - _LONGEST_MARKER, start))
        # The two characters before a marker tell whether it is only mentioned.
        self._tail = text[: unfinished.start()][-2:].rjust(2) + unfinished[0] if unfinished else text[-2:]
        return self.found or unfinished is not None


def ends_in_markup(text: str) -> bool:
    """Whether its last words close a call, or belong to one that was opened and that nothing closed."""
    text = text.rstrip()
    closed = max((found.end() for found in _CALL_END.finditer(text)), default=0)
    return 0 < closed == len(text) or _CALL.search(text, closed) is not None


def before_markup(text: str) -> str:
    """Where a call is closed but was never opened, its start cannot be told, so none of the text counts."""
    found = _CALL.search(text)
    return text[: found.start()] if found else "" if _CALL_END.search(text) else text


def end_of_thought(text: str) -> tuple[int, int] | None:
    """Where the last end-of-thinking marker outside code stands."""
    if not _THOUGHT_END.search(text):
        return None
    return next(reversed([found.span() for found in _CODE_OR_THOUGHT_END.finditer(text) if found["marker"]]), None)
