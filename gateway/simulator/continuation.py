"""Going on from the beginning of an answer, on an engine that never saw the request that began it."""

import re
from itertools import islice
from typing import NamedTuple

from gateway.simulator.answers import seed_of
from gateway.simulator.prose import compose, opener
from gateway.simulator.tokens import count_tokens, split_tokens
from gateway.simulator.vocabulary import OPENERS

_OPENER = re.compile("|".join(split_tokens(word)[0] for word in OPENERS))
_MOST_OPENERS_TRIED = 32
_END_OF_QUESTION = re.compile(r"[?\n]")
_ANCHOR_TOKENS = 4  # fewer could turn up in junk by chance


class Resumed(NamedTuple):
    rest: tuple[str, ...]
    prefix_tokens: int


def resume(answer: tuple[str, ...], prefix: str) -> Resumed:
    """What follows `prefix`, and what the prefix costs: its part of the answer counts as it was generated.

    Junk in the prefix (a client's own prefill, copies of a loop) is passed over. A prefix that ends inside a token
    or inside a run of whitespace sends a real model elsewhere; here the rest then begins with " DIVERGED".
    """
    matched = position = junk_tokens = 0
    while True:
        while matched < len(answer) and prefix.startswith(answer[matched], position):
            position += len(answer[matched])
            matched += 1
        anchor = answer[matched : matched + _ANCHOR_TOKENS] if matched else answer[:1]
        resumes_at = prefix.find("".join(anchor), position) if len(anchor) > 1 or not matched else -1
        if resumes_at <= position:
            break
        junk_tokens += count_tokens(prefix[position:resumes_at])
        position = resumes_at

    # After junk, the answer may have gone on for fewer tokens than an anchor has.
    for count in range(_ANCHOR_TOKENS - 1, 0, -1):
        if (piece := "".join(answer[matched : matched + count])) and prefix[position + 1 :].endswith(piece):
            junk_tokens += count_tokens(prefix[position : -len(piece)])
            matched, position = min(matched + count, len(answer)), len(prefix)
            break

    rest, leftover = answer[matched:], prefix[position:]
    if rest and _ends_off_boundary(prefix, leftover, rest[0]):
        rest = (" DIVERGED", " ", *compose(seed_of(prefix), len(rest)))
    return Resumed(rest, matched + junk_tokens + count_tokens(leftover))


def _ends_off_boundary(prefix: str, leftover: str, next_token: str) -> bool:
    if leftover:
        return next_token.startswith(leftover)
    return prefix[-1:].isspace() and next_token.isspace()


def split_completion(prompt: str) -> tuple[str, str]:
    """A completion's prompt as a question, and what has been answered so far.

    The question ends where the first token of its own right answer appears. Failing that it ends with the first "?"
    or newline if all that follows is one thing repeated (an answer that was junk from its first token). Otherwise it
    is the whole prompt.
    """
    for found in islice(_OPENER.finditer(prompt, 1), _MOST_OPENERS_TRIED):
        question = prompt[: found.start()]
        if opener(seed_of(question)).startswith(found[0]):
            return question, prompt[found.start() :]
    end = _END_OF_QUESTION.search(prompt)
    if end and _is_repetition(prompt[end.end() :]):
        return prompt[: end.end()], prompt[end.end() :]
    return prompt, ""


def _is_repetition(text: str) -> bool:
    period = text.find(text[: len(text) // 3 + 1], 1)
    return period > 0 and not text.isspace() and text[period:] == text[:-period]
