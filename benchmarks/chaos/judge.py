"""Whether what a client got keeps the promise. It uses none of the gateway's own logic."""

import json

from benchmarks.chaos.plan import Order
from gateway.simulator import Loop
from tests.harness import Got

MAX_ATTEMPTS = 6
ALLOWED_COPIES = 3.5
WHOLE_FINISHES = {"stop", "tool_calls", "completed", "end_turn", "tool_use"}
DANGEROUS = {"Flood", "Loop", "EmptyDeltas", "HiddenTokens", "Drop", "Killed"}

RIGHT, ERROR, WRONG, SILENT_CUT, UNRESCUED, HANG = "right", "error", "wrong", "silent cut", "unrescued", "hang"
BROKEN_PROMISES = (WRONG, SILENT_CUT, HANG, UNRESCUED)


def verdict(order: Order, got: Got, faults: list[str]) -> str:
    """`faults` names those that struck this request's attempts."""
    right, whole = order.right, got.error is None
    loops = faults.count("Loop") if order.stream else 0
    restarts = len(faults) if order.stream and order.api == "chat" else 0
    if not (
        _is_sound(got.text, right.text, loops, whole=False)
        and _reasoning_is_sound(got.reasoning, right.reasoning, loops, restarts, whole=False)
        and (not got.arguments or _same_json(got.arguments, right.tool_arguments))
    ):
        return WRONG
    if not whole:
        return WRONG if got.finishes else ERROR if _excused(order, got, faults) else UNRESCUED
    if not (
        len(got.finishes) == 1
        and got.finishes[0] in WHOLE_FINISHES
        and _is_sound(got.text, right.text, loops, whole=True)
        and _reasoning_is_sound(got.reasoning, right.reasoning, loops, restarts, whole=True)
        and bool(got.arguments) == order.tools
    ):
        return SILENT_CUT
    counted = got.usage.get("completion_tokens", got.usage.get("output_tokens"))
    exact = (got.text, got.reasoning) == (right.text, right.reasoning)
    return WRONG if exact and counted != right.tokens else RIGHT


def _excused(order: Order, got: Got, faults: list[str]) -> bool:
    """The cases in which the manual promises no rescue."""
    if sum(fault in DANGEROUS for fault in faults) >= 2 or len(faults) >= MAX_ATTEMPTS:
        return True
    begun = bool(got.text or got.reasoning) and order.api in ("responses", "messages")
    return bool(faults) and (begun or bool(got.arguments))


def _is_sound(text: str, right: str, loops: int, whole: bool) -> bool:
    """The right text, or a beginning of it, with the first copies of at most `loops` loops let in."""
    if text == right or (not whole and right.startswith(text)):
        return True
    sentence = Loop().sentence
    copies = (sentence * 4)[: int(ALLOWED_COPIES * len(sentence))]
    shared = _shared(text, right)
    # The loop's first characters may happen to match the answer's, and the answer's those of a further copy.
    for start in range(shared, max(shared - 4, -1), -1) if loops else ():
        junk = _shared(text[start:], copies)
        for length in range(junk, max(junk - 12, 0), -1):
            # A copy that ends in a space has supplied the one that the answer goes on with.
            rests = {right[start:], right[start:].removeprefix(" ") if copies[length - 1] == " " else right[start:]}
            if any(_is_sound(text[start + length :], rest, loops - 1, whole) for rest in rests):
                return True
    return False


def _reasoning_is_sound(text: str, right: str, loops: int, restarts: int, whole: bool) -> bool:
    """Reasoning may start afresh after a blank line."""
    if _is_sound(text, right, loops, whole):
        return True
    breaks = [at for at in range(len(text)) if text.startswith("\n\n", at)] if restarts else []
    return any(
        _is_sound(text[:at], right, loops, whole=False)
        and _reasoning_is_sound(text[at + 2 :], right, loops, restarts - 1, whole)
        for at in breaks
    )


def _shared(first: str, second: str) -> int:
    return next(
        (at for at, pair in enumerate(zip(first, second, strict=False)) if pair[0] != pair[1]),
        min(len(first), len(second)),
    )


def _same_json(text: str, right: str) -> bool:
    try:
        return json.loads(text) == json.loads(right)
    except ValueError:
        return False
