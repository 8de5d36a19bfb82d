"""Tests of whether a few hundred characters have the shape of language."""

import re

from gateway.guard.scripts import CJK, GREEK, LATIN, scripts_of, seams

# Whatever divides text into lines, clauses or fields.
BREAK = re.compile(r"""\n|\\n|[。、，！？；।،؛۔።፣։]|[\w)\]"'”*][.,;:!?][\s"']|\w,\w""")

_PUNCTUATION = re.compile(r"[.,;:!?|。、，！？।،]")
_STUTTER = re.compile(r"(.{1,12}?)\1{2,}")
_SCRAP = re.compile(r"(?<!\S)[a-z]{2,}(?!\S)")
_STRAY_SPACE = re.compile(r"\S[ \xa0]{2,}\S| \n|\xa0")
_NOTATION = re.compile(r"[=$`#\\]")
_WORD = re.compile(r"[^\W\d_]+")
_ALPHANUMERIC = re.compile(r"[^\W_]")
_FEWEST_CHARS = 24


def words_of(text: str) -> list[str]:
    return _WORD.findall(text.lower())


def short_word_share(words: list[str]) -> float:
    """Grammar needs short words, and a chain of synonyms or of random tokens has few."""
    return sum(len(word) <= 3 for word in words) / max(1, len(words))


def mixes_scripts(text: str) -> bool:
    """Whether words change script midway. Translations stand apart, and formulas mix only Greek with Latin."""
    scripts = scripts_of(text)
    if len(set(scripts) - {" "}) < 4 or scripts.count(" ") > len(text) * 0.4:
        return False
    return sum(CJK not in seam and seam != {LATIN, GREEK} for seam in seams(scripts)) >= 2


def stutters(text: str) -> bool:
    """Whether much of the text is short runs of many different units. Numbers, Morse and the like have few."""
    if len(set(text)) <= 8 or is_notation(text):
        return False
    runs = [run for run in _STUTTER.finditer(text) if not run[1].strip(" ,.").isdigit()]
    return sum(len(run[0]) for run in runs) > len(text) * 0.4 and len({run[1] for run in runs}) >= 3


def is_notation(text: str) -> bool:
    """Whether text is spaced words that are few, like moves, or all of one length, like codons."""
    pieces = text.split()[1:-1]
    return len(pieces) > 16 and "." not in text and (len(set(pieces)) <= 6 or len(set(map(len, pieces))) == 1)


def is_inventory(text: str) -> bool:
    """Whether text gives each of its characters once, as a list of kanji does. Random ones soon collide."""
    return len(set(text)) >= len(text) - 1


def is_encoded(text: str) -> bool:
    """Whether unbroken text is base64, a sequence or the like, and not words that have lost their spaces."""
    if not text.isascii() or " " in text or text.count("_") >= 8:
        return False
    vowels = sum(map(text.count, "aeiou"))
    return vowels < len(text) * 0.28 or len(set(text)) <= 6


def is_symbol_soup(text: str) -> bool:
    """Whether text is all manner of marks, with hardly a letter or digit. A drawing or a notation uses few."""
    return len(_ALPHANUMERIC.findall(text)) < len(text) * 0.1 and len(set(text)) >= 24


def stammers(text: str) -> bool:
    """Whether text has punctuation, but only the same few short words between it."""
    if len(set(text)) > 16 or not BREAK.search(text):
        return False
    words = words_of(text)
    return len(words) > 16 and len(set(words)) <= 6


def is_shapeless(text: str) -> bool:
    """Whether text is tiny pieces that make neither sentences nor the even rows of a grid."""
    if len(_PUNCTUATION.findall(text)) > 2:
        return False
    pieces = text.split()
    widths = [len(line.split()) for line in text.split("\n")[1:-1]]
    gridded = any(width > 2 and widths.count(width) > 1 for width in widths)
    return not gridded and sum(map(len, pieces)) <= 3 * len(pieces)


def babbles(text: str) -> bool:
    """Whether shapeless text is what noise in the weights gives: scraps of words, digits and stray spaces."""
    pieces = text.split()
    return (
        len(set(_SCRAP.findall(text))) >= 2
        and any(map(str.isdigit, pieces))
        and len(_STRAY_SPACE.findall(text)) >= 2
        and len(set(pieces)) < len(pieces) * 0.6
    )


def cannot_be_prose(text: str) -> bool:
    """Judges a whole answer of a sentence or two, to a question that calls for prose."""
    if len(text) < _FEWEST_CHARS:
        return False
    scripts = scripts_of(text)
    if text.count("\ufffd") >= 3 or (len(set(scripts) - {" ", GREEK}) >= 3 and len(seams(scripts)) >= 4):
        return True
    words, pieces = words_of(text), text.split()
    if is_shapeless(text) and set(scripts) <= {" ", LATIN} and not _NOTATION.search(text):
        return sum(map(str.isdigit, pieces)) > len(pieces) / 4 or len(_STRAY_SPACE.findall(text)) >= 3
    if len(BREAK.findall(text)) > 1:
        return False
    return len(seams(scripts)) >= 12 or (
        set(scripts) <= {" ", LATIN} and len(words) >= 18 and short_word_share(words) < 0.1
    )
