"""Measures of exact repetition at the end of a text."""

import re

_LETTER = re.compile(r"[^\W\d_]")
_ESCAPE = re.compile(r"\\+[nrt]")
_CELL_MARKS = re.compile(r"[|│║&\[{(]")
_SIGNS_OF_DAMAGE = re.compile("[!\ufffd\x00]")


def repeated_length(text: str, period: int) -> int:
    """How many characters at the end of `text` equal those `period` before them."""
    end = len(text)
    length, step = 0, 16
    while step:
        start = end - length - step
        if start >= period and text.startswith(text[start : end - length], start - period):
            length += step
            step *= 2
        else:
            step //= 2
    return length


def has_words(text: str) -> bool:
    return _LETTER.search(_ESCAPE.sub("", text)) is not None


def last_line(text: str) -> str:
    """A line break that is escaped, inside a JSON string, counts too."""
    return text[-400:].rpartition("\n")[2].rpartition("\\n")[2]


def looks_drawn(unit: str, before: str) -> bool:
    """Whether a short unit, repeated after `before`, could be a rule, padding or the cells of a row."""
    if has_words(unit) or _SIGNS_OF_DAMAGE.search(unit) or ("\n" in unit and unit.isspace()):
        return False
    line = last_line(before)
    return not has_words(line) or _CELL_MARKS.search(line) is not None
