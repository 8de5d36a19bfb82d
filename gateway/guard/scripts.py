"""Writing systems, and how a text moves between them."""

import re
from functools import cache

LATIN = "a"
GREEK = "g"
CJK = "c"
"""Han, kana and Hangul, which mix with each other and take in foreign words without a space."""
UNPUNCTUATED = "t"
"""Thai, Lao, Tibetan, Burmese and Khmer, in which long sound passages carry no punctuation."""

_RANGES = (
    (0x41, 0x24F, LATIN),
    (0x370, 0x3FF, GREEK),
    (0x400, 0x52F, "r"),
    (0x530, 0x58F, "m"),
    (0x590, 0x5FF, "h"),
    (0x600, 0x77F, "b"),
    *((0x900 + 0x80 * index, 0x97F + 0x80 * index, name) for index, name in enumerate("0123456789")),
    (0xE00, 0x109F, UNPUNCTUATED),
    (0x10A0, 0x10FF, "k"),
    (0x1200, 0x139F, "e"),
    (0x1780, 0x17FF, UNPUNCTUATED),
    (0x1E00, 0x1EFF, LATIN),
    (0x3040, 0x9FFF, CJK),
    (0xAC00, 0xD7AF, CJK),
)
_ASTRAL = re.compile("[\U00010000-\U0010ffff]")
_SEAM = re.compile(r"(?=(\S)(?!\1)(\S))")


@cache
def _table() -> str:
    table = [" "] * 0x10000
    for first, last, script in _RANGES:
        for code in range(first, last + 1):
            # The vowel signs of the Indic and South-East Asian scripts are marks, not letters.
            if chr(code).isalpha() or 0x900 <= code <= 0x109F:
                table[code] = script
    return "".join(table)


def scripts_of(text: str) -> str:
    """The text with each letter replaced by one character that names its script, and all else by a space."""
    return _ASTRAL.sub(" ", text).translate(_table())


def seams(scripts: str) -> list[set[str]]:
    """The pairs of scripts that meet inside a word."""
    return [set(pair) for pair in _SEAM.findall(scripts)]
