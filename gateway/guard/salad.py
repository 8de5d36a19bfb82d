"""The characters do not add up to sentences or data.

A lone replica gets no second opinion on salad. So whatever could be data, or prose written without punctuation, is
called drift.
"""

import re
import unicodedata
from collections import Counter
from functools import lru_cache
from itertools import pairwise

from gateway.guard.prompt import Prompt
from gateway.guard.verdict import EXCERPT_CHARS, Finding, Kind
from gateway.guard.window import Window, looks_structured

_SUSPECT_CHARS = 224
_UNBROKEN_CHARS = 700
_FLOOD_ALPHABET = 3
# In Thai and its neighbours, a space ends a sentence.
_BREAK = re.compile(
    r"\n|\\n|[^\W_][\"')\]]*[.,;:!?]+[\"')*]*[ \"]|\w[。、，；！？।،؛؟۔։።།]|[\u0e00-\u109f\u1780-\u17ff] "
)
_DIGIT = re.compile(r"\d")
_MIXED_CHARS = 512
_MIXED_PAIRS = 6
_MIXED = "words made of unrelated scripts"
_SCRAP_CHARS = 16
_ONE_SCRIPT = {"HIRAGANA": "CJK", "KATAKANA": "CJK", "KATAKANA-HIRAGANA": "CJK", "IDEOGRAPHIC": "CJK"}
# Names and formulas bring these into every language.
_EVERYDAY_SCRIPTS = {"LATIN", "GREEK"}
_STRAY_SHARE = 0.2
_RARE_SCRIPT = re.compile(r"[\u0530-\u1dff\uac00-\ud7af]")


def inspect(window: Window) -> Finding | None:
    return _mixed_scripts(window) or _unbroken(window, _UNBROKEN_CHARS)


def inspect_short_answer(window: Window) -> Finding | None:
    found = _mixed_scripts(window) or _unbroken(window, _SUSPECT_CHARS)
    return found if found and found.kind is Kind.SALAD else None


def inspect_newest(window: Window, chars: int) -> Finding | None:
    """One word with a stray script proves nothing, but the text waits while more of them come."""
    text = window.text[-_MIXED_CHARS:]
    if not _joins_a_stray_script(text[-chars - 1 :], text, window.prompt):
        return None
    return Finding(Kind.SALAD, window.end - len(since_sound(text)), 0, text[-EXCERPT_CHARS:], _MIXED)


def may_end_in_salad(text: str, prompt: Prompt) -> bool:
    """For text that was broken off, so that no more will tell: one word with a stray script in it is enough."""
    tail = text[-_MIXED_CHARS:]
    return _joins_a_stray_script(tail, tail, prompt) or inspect_short_answer(Window(prompt, False, text)) is not None


def joined_scripts(text: str) -> set[frozenset[str]]:
    """Random tokens join letters of unrelated scripts, with no space between. Sound text has a pair or two."""
    return {frozenset(pair) for pair in set(pairwise(map(_script, text))) if _is_mixed(pair)}


def _is_mixed(scripts: tuple[str, str]) -> bool:
    return all(scripts) and scripts[0] != scripts[1]


def _joins_a_stray_script(part: str, text: str, prompt: Prompt) -> bool:
    """Whether a word in this part of the text has a script that is rare there, and absent from the request."""
    if part.isascii() or not (joined := set().union(*joined_scripts(part)) - _EVERYDAY_SCRIPTS):
        return False
    letters = Counter(map(_script, text))
    stray = {script for script in joined if letters[script] < _STRAY_SHARE * len(text)}
    return bool(stray and stray - set(map(_script, prompt.characters)))


def since_sound(text: str) -> str:
    """Salad may open with scraps in one script, so the whole clause of its first mixed word is in doubt."""
    mixed = (at for at, pair in enumerate(pairwise(map(_script, text))) if _is_mixed(pair))
    before = max(next(mixed, 0) - _SCRAP_CHARS, 0)
    sound = text[: max((found.end() for found in _BREAK.finditer(text, 0, before)), default=0)]
    return text[len(sound.rstrip()) :]


def _mixed_scripts(window: Window) -> Finding | None:
    text = window.text[-_MIXED_CHARS:]
    if text.isascii() or not _RARE_SCRIPT.search(text):
        return None
    pairs = joined_scripts(text)
    # A list of translations in Chinese, which has no spaces, joins one script to each of the others.
    if (
        len(pairs) < _MIXED_PAIRS
        or frozenset.intersection(*pairs)
        or window.prompt.supplies(text[-EXCERPT_CHARS // 4 :])
    ):
        return None
    return Finding(Kind.SALAD, window.end - len(since_sound(text)), 1, text[-EXCERPT_CHARS:], _MIXED)


def _unbroken(window: Window, enough: int) -> Finding | None:
    """No clause and no line has ended for a long time."""
    if _BREAK.search(window.text, max(len(window.text) - _SUSPECT_CHARS, 0)):
        return None
    text = _BREAK.split(window.text[-enough:])[-1]
    if len(text) < _SUSPECT_CHARS or len(_DIGIT.findall(text)) > len(text) / 16:
        return None
    structured, in_code, words = looks_structured(text), window.in_code(), text.split()
    pieces = words[1:-1] if len(words) > 30 else [text[-EXCERPT_CHARS // 4 :]]
    if (structured and in_code) or all(map(window.prompt.supplies, pieces)):
        return None
    # Real sentences reuse their small words, even without punctuation.
    if len(words) > 30 and len(set(words)) > 0.9 * len(words) and not (structured or in_code):
        kind = Kind.SALAD
    else:
        kind = Kind.FLOOD if len(set(text)) <= _FLOOD_ALPHABET else Kind.DRIFT
    onset, reason = window.end - len(text), f"{len(text)} characters that never make a sentence"
    return Finding(kind, onset, len(text) // enough, text[-EXCERPT_CHARS:], reason, structured=structured or in_code)


@lru_cache(maxsize=4096)
def _script(char: str) -> str:
    if unicodedata.category(char) not in ("Lu", "Ll", "Lo", "Mc"):
        return ""
    name = unicodedata.name(unicodedata.normalize("NFKC", char)[0], "").partition(" ")[0]
    return _ONE_SCRIPT.get(name, name)
