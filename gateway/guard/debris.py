"""What a working engine does not write. Nothing is patient with it, so a mere mention must never count."""

import re

from gateway.guard.prompt import MISCOUNT
from gateway.guard.salad import joined_scripts, since_sound
from gateway.guard.verdict import Finding, Kind
from gateway.guard.window import Window

FIRST_CHARS = frozenset("!<>\ufffdĠĊ▁")
"""A delta that is not blank, and has none of these, cannot be the start of debris."""

_CONTROL = (
    r"<[|｜][^\s<>]{1,40}>|<[^\s<>|]{1,40}\|>|</?s>|\[(?:PAD|UNK|/?INST)\]"
    r"|<(?:pad|unk|[be]os|mask|unused\d+|0x[0-9A-F]{2}|(?:start|end)_of_\w{1,20})>"
)
_CONTROL_TOKEN = re.compile(_CONTROL)
_CONTROL_RUN = re.compile(rf"(?:(?:{_CONTROL})\s*+)++(?:[<\[][^\s<>]{{0,41}}\Z)?")
# Prose that mentions a token sets it off with a space or a quotation mark. A model that runs past it does not.
_END_OF_TURN = re.compile(
    r"(?<![`'\"(*])(?<![^.!?] )"
    r"(<[|｜]?(?:im_end|eo[st](?:_id)?|end.?of.?(?:turn|text|sentence)(?:_token)?)[|｜]?>|<turn\|>|</s>"
    r"|<\|(?:user|return|end(?!\|><\|start\|>assistant))\|>|(?<=\n)<\|im_start\|>)"
    rf"(?![`'\",.)*]| [a-z])\s*+(?P<next_turn>(?!\1)(?:{_CONTROL}))?",
    re.IGNORECASE,
)
# Bytes that were not decoded: U+FFFD, a tokenizer's own signs for a space or a line break, or its spelling of UTF-8.
_UNDECODED = re.compile(
    r"\ufffd{1,3}|[ĠĊ▁](?<=[a-zа-я.,:].)|[ĠĊ]{4}|[ÐÑ][ġ-Ń]|[ã-é][\xa1-\xbfġ-Ń](?:[ġ-Ń]|(?<=[ġ-Ń])[\xa1-\xbf])"
)
# An engine that watches for stop strings cuts tokens anywhere, and the first delta has no trail to cover that.
_OPENING = re.compile(rf"!\Z|[\ufffdĠĊ]|[a-z]▁|<[|｜]\S*\Z|\A<\w*\Z|{_CONTROL}|\n\s*\n\s*\n\s*\n\s*\Z")
_SUSPECT = re.compile(r"[<\[\ufffdĠĊ▁ġ-Ń]")
_BLANK = " \t\n\r\v\f\xa0\u3000\u200b"

_RECENT_CHARS = 320
_CONTROL_TOKENS = 16
_CONTROL_CHARS = 224
_CHARS_PAST_THE_TURN = 96
_UNDECODED_MARKS = 6
_WHITESPACE_CHARS = 896
# NaN logits give token 0, which is "!" in most vocabularies. Fortran makes banners of it, on a line of their own.
_BANGS_AFTER_WORDS = 81
_BANGS = 112


def without_control_tail(text: str) -> str:
    """The text without the control tokens, and whitespace, that end it. The last of several may be cut short."""
    run = _last_control_run(text)
    return text[: run.start()].rstrip() if run else text


def count_control_tokens(text: str) -> int:
    return len(_CONTROL_TOKEN.findall(text))


def may_begin(tail: str) -> bool:
    """Whether the last few characters could be the start of debris, and so should wait to be inspected."""
    return _OPENING.search(tail) is not None


def inspect(window: Window) -> Finding | None:
    text = window.text[-_RECENT_CHARS:]
    if text.endswith("!!!!"):
        return bangs(window, "")
    if not text[-32:].strip(_BLANK):
        run = len(window.text) - len(window.text.rstrip(_BLANK))
        return _found(Kind.FLOOD, window, run, run / _WHITESPACE_CHARS, f"{run} characters of whitespace")
    if not _SUSPECT.search(text):
        return _past_the_turn(window, "")
    findings = _undecoded(window, text), _control_run(window, text), _past_the_turn(window, text)
    return max(filter(None, findings), key=lambda found: found.progress, default=None)


def bangs(window: Window, fresh: str) -> Finding:
    """Judges the run of "!" that ends the window and the `fresh` text after it."""
    text = window.text + fresh
    before = text.rstrip("!")
    run = len(text) - len(before)
    limit: float = _BANGS_AFTER_WORDS if any(map(str.isalpha, before[-_BANGS:].rpartition("\n")[2])) else _BANGS
    limit += max(window.prompt.copies_asked("!") * MISCOUNT, window.prompt.copies_supplied("!") if run >= limit else 0)
    onset = window.end + len(fresh) - run + 1
    reason = f"a 1-character unit repeated {run} times"
    return Finding(Kind.FLOOD, onset, run / limit, "!", reason, may_be_meant=False, repeats=True)


def _undecoded(window: Window, text: str) -> Finding | None:
    marks = list(_UNDECODED.finditer(text))
    if marks and window.in_code():  # code may list such signs, but does not put them inside words
        marks = [mark for mark in marks if (text[mark.start() - 1] + text[mark.end() : mark.end() + 1]).isalpha()]
    if not marks or window.prompt.names(sign := marks[-1][0][0]) or window.prompt.count(sign) >= _UNDECODED_MARKS:
        return None
    kind = Kind.FLOOD if len(set(text[marks[0].start() :])) <= 2 else Kind.SALAD
    reason = f"{len(marks)} pieces of text that were not decoded"
    # Among random tokens, the first such mark is not where the damage began.
    start = marks[0].start()
    if len(joined_scripts(text)) > 1:
        start = min(start, len(text) - len(since_sound(text)))
    return _found(kind, window, len(text) - start, len(marks) / _UNDECODED_MARKS, reason)


def _last_control_run(text: str) -> re.Match[str] | None:
    return next((run for run in _CONTROL_RUN.finditer(text) if run.end() == len(text)), None)


def _control_run(window: Window, text: str) -> Finding | None:
    if not (run := _last_control_run(text)) or len(tokens := _CONTROL_TOKEN.findall(run[0])) < 4:
        return None
    listed = len(set(tokens)) == len(tokens) and window.in_code()
    if listed or window.prompt.supplies(run[0].strip()) or window.prompt.copies_asked(tokens[0]):
        return None
    progress = max(len(tokens) / _CONTROL_TOKENS, len(run[0]) / _CONTROL_CHARS)
    return _found(Kind.FLOOD, window, len(run[0]), progress, f"{len(tokens)} control tokens in a row")


def _past_the_turn(window: Window, text: str) -> Finding | None:
    """Some models drop a stray end token and then finish their answer. None opens another turn and means it."""
    opens_a_turn = False
    for end in _END_OF_TURN.finditer(text, 1 if window.end > len(text) else 0):
        chars = len(text) - end.start()
        struck_out = end[1] == "</s>" and "<s>" in window.text[:-chars]
        if not (struck_out or window.in_code(chars) or window.prompt.supplies(end[1])):
            window.turn_ended = window.end - chars if window.turn_ended is None else window.turn_ended
            opens_a_turn = opens_a_turn or bool(end["next_turn"])
    if window.turn_ended is None:
        return None
    chars = window.end - window.turn_ended
    found = _found(Kind.DRIFT, window, chars, chars / _CHARS_PAST_THE_TURN, "text past the end of the turn")
    found.may_be_meant = not opens_a_turn
    return found


def _found(kind: Kind, window: Window, chars: int, progress: float, reason: str) -> Finding:
    return Finding(kind, window.end - chars, progress, window.text[-chars:], reason, may_be_meant=False)
