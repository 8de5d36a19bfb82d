"""What a model writes for the engine's parsers, and which reaches the text when a parser misses it."""

import re
from collections.abc import Collection, Iterator

_BAR = "[|｜]"
_FAMILY = rf"(?:{_BAR}DSML{_BAR}|\w{{1,16}}:)?"
_OPENS_CALL = (
    rf"<{_BAR}?{_FAMILY}(?:tool[_▁]?calls?|function_calls?)[\w▁]{{0,16}}{_BAR}?>|<function=|<{_BAR}DSML{_BAR}"
    r'|<\|python_tag\|>|\[TOOL_CALLS\]|<invoke name="|<\|channel\|>'
)
_CLOSES_CALL = (
    rf"</{_FAMILY}(?:tool_?calls?|function(?:_calls?)?)>|<tool_call\|>|<{_BAR}tool[\w▁]{{0,24}}end{_BAR}>"
    rf"|</{_BAR}DSML{_BAR}\w{{1,24}}>|</invoke>|<\|call\|>"
)
_OPENS_THOUGHT = r"<(?:\w{1,16}:)?think>|\[THINK\]|◁think▷"
_ENDS_THOUGHT = r"</(?:\w{1,16}:)?think>|\[/THINK\]|◁/think▷|<channel\|>"
_CODE = r"(?P<fence>```|^~~~).*?(?:(?P=fence)|\Z)|``[^\n]{0,200}?``|`[^`\n]*`"

# Prose that mentions a marker puts it in quotation marks, or in the middle of a sentence with no call after it.
_CALL = re.compile(
    rf"(?=[<\[])(?<![`'\"(*])(?:(?<![^.!?:\s] )(?:{_OPENS_CALL})|(?:{_OPENS_CALL})(?=\w|\s{{0,2}}[{{<\[]))",
    re.IGNORECASE,
)
_CALL_END = re.compile(_CLOSES_CALL, re.IGNORECASE)
_CODE_OR_CALL = re.compile(rf"{_CODE}|(?P<marker>{_CALL.pattern})", re.DOTALL | re.MULTILINE | re.IGNORECASE)
_THOUGHT_START = re.compile(rf"\s*(?:{_OPENS_THOUGHT})")
_THOUGHT_MARKER = re.compile(rf"(?<!`)(?:{_OPENS_THOUGHT}|{_ENDS_THOUGHT})")
_THOUGHT_END = re.compile(rf"(?<!`)(?:{_ENDS_THOUGHT})")
_MEANT_AS_TEXT = (
    rf'{_CODE}|\n\n(?:(?: {{4}}|\t)[^\n]*\n?)+|(?<![\w\\])"(?:[^"\\\n]|\\.)*+"'
    rf"|['“‘「(*](?:{_ENDS_THOUGHT})['”’」)*]|(?<=[\w,] )(?:{_ENDS_THOUGHT})(?= [a-z]|[.,;:?)])"
)
_IN_AN_ANSWER = re.compile(
    rf"{_MEANT_AS_TEXT}|(?P<opens>{_OPENS_THOUGHT})|(?P<ends>{_THOUGHT_END.pattern})", re.DOTALL | re.MULTILINE
)
_UNFINISHED = re.compile(
    rf"(?<!`)(?:<[/|｜\w:▁]{{0,40}}|<invoke [\w=]{{0,5}}|\[[/A-Z_]{{0,12}}|◁[/\w]{{0,8}}|(?i:{_OPENS_CALL})\s{{0,2}})\Z"
)
_LONGEST_MARKER = 48
_REACH_OF_A_NAME = 96
"""Every format names the tool within so many characters of its marker."""


class MarkupWatch:
    """Follows an answer's text for the markup of `calls`, and for the markers of a turn that `thought`."""

    __slots__ = ("_sought", "_tail", "found")

    def __init__(self, shown: str, *, calls: bool, thought: bool) -> None:
        self.found = False
        self._sought = [_CALL] * calls + [_THOUGHT_MARKER] * thought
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


def calls_as_text(text: str, tools: Collection[str]) -> bool:
    """Whether markup outside code names one of these tools, wherever it stands."""
    reaches = (text[marker.end() : marker.end() + _REACH_OF_A_NAME] for marker in _calls_outside_code(text))
    return any(word in tools for reach in reaches for word in re.findall(r"[\w-]+", reach))


def before_markup(text: str, tools: Collection[str]) -> str:
    """All of it, if no call is written in it. None of it, if one is closed but its start cannot be told."""
    if not (ends_in_markup(text) or calls_as_text(text, tools)):
        return text
    found = next(_calls_outside_code(text), None) or _CALL.search(text)
    return text[: found.start()] if found else ""


def _calls_outside_code(text: str) -> Iterator[re.Match[str]]:
    if _CALL.search(text):
        yield from (found for found in _CODE_OR_CALL.finditer(text) if found["marker"])


def thought_markers(text: str) -> list[tuple[int, int]]:
    """Where the markers stand that belong to the thought before an answer. The last of them ends it.

    Code, a quotation and a sentence may hold a marker as text, and so may a pair that the answer opens itself.
    """
    if not _THOUGHT_END.search(text):
        return []
    reopened, ends, paired = _THOUGHT_START.match(text), [], False
    for found in _IN_AN_ANSWER.finditer(text, reopened.end() if reopened else 0):
        if found["ends"] and not paired:
            ends.append(found.span())
        paired = bool(found["opens"]) or (paired and not _THOUGHT_END.search(found[0]))
    return [reopened.span(), *ends] if reopened and ends else ends
