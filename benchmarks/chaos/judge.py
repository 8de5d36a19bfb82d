"""Whether what a client got keeps the promise. It uses none of the gateway's logic, nor what the gateway reports."""

import json
from dataclasses import replace
from itertools import cycle, islice
from typing import NamedTuple

from benchmarks.chaos.plan import REPEATS, SYSTEM_PROMPT, Order, Planned
from benchmarks.chaos.reader import Answer
from gateway.simulator import count_tokens
from tests.harness import TOOLS

MAX_ATTEMPTS = 3
MAX_REPETITION_CHARS = 1000
WHOLE_FINISHES = {"stop", "tool_calls", "completed", "end_turn", "tool_use"}

RIGHT, UNRESCUED = "right", "unrescued"
WRONG, SILENT_CUT, HALF_BATCH, HANG, NEEDLESS_ERROR = "wrong", "silent cut", "half a batch", "hang", "needless error"
BROKEN_PROMISES = (WRONG, SILENT_CUT, HALF_BATCH, HANG, NEEDLESS_ERROR)

_DANGEROUS = {"flood", "salad", "empty deltas", "hidden tokens", "drop", "kill"}
_SILENT = {"hidden tokens", "empty deltas"}
_AT_THE_LIMIT = (["length"], ["max_tokens"], ["incomplete"])
_SYSTEM_TOKENS = count_tokens(SYSTEM_PROMPT)
_CHANCE_CHARS = 24
"""So much of a fault's output may match the answer beside it by chance."""


class Verdict(NamedTuple):
    kind: str
    why: str = ""


class Case(NamedTuple):
    """A request, and what the engines know to have happened to it."""

    order: Order
    faults: list[Planned]
    """Those that struck its attempts."""
    attempts: int = 1
    holds_all: bool = False

    @property
    def shows_text(self):
        """Whether a failed attempt's text may have reached the client."""
        return self.order.stream and not self.holds_all

    def output_of(self, names, channel, most=None):
        """The start of what each fault of these kinds writes."""
        written = (islice(each.fault.tokens(channel), 1000) for each in self.faults if each.name in names)
        return ["".join(token.text for token in tokens)[:most] for tokens in written]


def verdict(case: Case, got: Answer) -> Verdict:
    if got.flaw:
        return Verdict(WRONG, "not valid in its API")
    if got.error:
        return _judge_error(case, got)
    right, names = case.order.right, {each.name for each in case.faults}
    if "call as text" in names and case.shows_text:  # the line break before the markup may have been shown
        got = replace(got, text=got.text.removesuffix("\n"))
    found = _judge_answer(case, got, right.reasoning, right.text, list(zip(cycle(TOOLS), right.calls)))
    if found.kind == RIGHT:
        return _judge_usage(case, got)
    doubted = [each for each in case.faults if each.doubtful] if len(case.faults) > 1 else []
    hid_its_end = names & _SILENT and case.attempts > 1 and len(case.faults) > 1 and got.finishes[-1:] in _AT_THE_LIMIT
    if hid_its_end and right.text.startswith(got.text):
        return Verdict(UNRESCUED, "a doubtful answer, then another fault")
    if any(_is_as_written(case, got, each.fault) for each in doubted):
        return Verdict(UNRESCUED, "a doubtful answer, then another fault")
    return found


def of_store(previous: Answer, stored: Answer | None, sent: list[dict]) -> Verdict | None:
    """What is wrong with a stored response as it was read back, or with the bodies in which engines got it."""
    if stored != previous:
        return Verdict(WRONG, f"the store gave {stored} for {previous}")
    said = [json.dumps(text)[1:-1] for text in (previous.text, *(call.arguments for call in previous.calls))]
    if not all(piece in body for body in map(json.dumps, sent) for piece in said):
        return Verdict(WRONG, "an engine was not given the stored response")
    return None


def _judge_answer(case, got, reasoning, text, calls):
    repeats = case.output_of(REPEATS, "content", MAX_REPETITION_CHARS) if case.shows_text else []
    if not _is_sound(got.text, text, repeats, whole=False):
        return Verdict(WRONG, "text")
    if not _reasoning_is_sound(case, got.reasoning, reasoning, whole=False):
        return Verdict(WRONG, "reasoning")
    if case.order.shape == "json" and got.text != text and text and _parsed(got.text) is None:
        return Verdict(WRONG, "JSON that does not parse")
    wanted = [(name, _parsed(arguments)) for name, arguments in calls]
    given = [(call.name, _parsed(call.arguments)) for call in got.calls]
    if given and given != wanted:
        return Verdict(HALF_BATCH) if given == wanted[: len(given)] else Verdict(WRONG, "calls")
    whole = (
        len(got.finishes) == 1
        and got.finishes[0] in WHOLE_FINISHES
        and _is_sound(got.text, text, repeats, whole=True)
        and _reasoning_is_sound(case, got.reasoning, reasoning, whole=True)
        and given == wanted
    )
    if whole and given and got.finishes[0] in ("stop", "end_turn"):
        return Verdict(WRONG, "calls with the finish of a text")
    return Verdict(RIGHT if whole else SILENT_CUT)


def _judge_usage(case, got):
    """What a stream had shown of a failed attempt is counted too."""
    order, usage = case.order, got.usage
    prompt = usage.get("prompt_tokens") or usage.get("input_tokens", 0) + usage.get("cache_read_input_tokens", 0)
    if not order.follows and prompt != count_tokens(order.question) + order.system * _SYSTEM_TOKENS:
        return Verdict(WRONG, "prompt tokens")
    extra = usage.get("completion_tokens", usage.get("output_tokens", 0)) - order.right.tokens
    most = len(got.text + got.reasoning) - len(order.right.text + order.right.reasoning)
    spent_its_limit = len(case.faults) > 1 and any(each.name == "control tokens" for each in case.faults)
    return Verdict(RIGHT) if 0 <= extra <= most or spent_its_limit else Verdict(WRONG, "completion tokens")


def _judge_error(case, got):
    right, names = case.order.right, [each.name for each in case.faults]
    garbage = case.output_of({*REPEATS, "salad"}, "content") if case.shows_text else []
    if got.calls:
        return Verdict(HALF_BATCH, "calls before an error")
    if got.finishes or not got.error.get("message"):
        return Verdict(WRONG, "an error that is not clear")
    if not _is_sound(got.text, right.text, garbage, whole=False) or (got.text.strip() and not case.shows_text):
        return Verdict(WRONG, "text before an error")
    if not _reasoning_is_sound(case, got.reasoning, right.reasoning, whole=False):
        return Verdict(WRONG, "reasoning before an error")
    repeats = case.output_of(REPEATS, "content", MAX_REPETITION_CHARS)
    reasons = {
        "salad or a long repetition already shown": not _is_sound(got.text, right.text, repeats, whole=False),
        # The gateway cannot tell where salad began, nor a sound repetition from the start of a faulty one.
        "a fault that follows a repetition already shown": bool(case.shows_text and got.text)
        and (bool({"salad", "drift"} & {*names}) if case.order.shape == "repetitive" else _salad_after_repeat(names)),
        "a repetition shown inside JSON": case.order.shape == "json" and not right.text.startswith(got.text),
        "two attempts degenerated or lost their engine": sum(name in _DANGEROUS for name in names) >= 2,
        "no attempts left": case.attempts >= MAX_ATTEMPTS and len(names) > 1,
        # The second attempt is patient, and where that does not help, no penalty may alter a call or JSON.
        "a second loop in a call or JSON": (case.order.shape == "json" or bool(right.calls))
        and sum(name in (*REPEATS, "endless calls") for name in names[1:]) > 0,
    }
    why = next((reason for reason, holds in reasons.items() if holds), None)
    return Verdict(UNRESCUED, why) if why else Verdict(NEEDLESS_ERROR)


def _salad_after_repeat(names):
    return names[-1:] == ["salad"] and bool(REPEATS & {*names})


def _is_as_written(case, got, fault):
    """Whether this is the doubtful answer. A stream also shows the reasoning of the other attempts."""
    reasoning, text, calls = _as_written(case.order, fault)
    shown = case.order.stream and (not reasoning or f"{reasoning}\n\n" in f"{got.reasoning}\n\n")
    if shown and _reasoning_is_sound(case, got.reasoning, case.order.right.reasoning, whole=False):
        got = replace(got, reasoning=reasoning)
    return _judge_answer(case, got, reasoning, text, calls).kind == RIGHT


def _as_written(order, fault):
    """The reasoning, text and calls of an attempt that a doubtful fault struck."""
    tokens = [*order.right.in_order()[: fault.at], *fault.output]
    calls, names = [], cycle(TOOLS)
    for token in tokens:
        if token.opens:
            name = next(names)
            calls.append([token.opens.name or name, ""])
        if token.channel == "arguments":
            calls[-1][1] += token.text
    texts = ("".join(token.text for token in tokens if token.channel == each) for each in ("reasoning", "content"))
    return *texts, calls


def _is_sound(text, right, insertions, whole):
    """The right text, or a beginning of it, with a beginning of any of the insertions let in, in their order."""
    if text == right or (not whole and right.startswith(text)):
        return True
    shared = _shared_chars(text, right)
    for number, insertion in enumerate(insertions):
        for start in range(shared, max(shared - _CHANCE_CHARS, -1), -1):
            longest = _shared_chars(text[start:], insertion)
            for end in range(start + longest, start + max(longest - _CHANCE_CHARS, 0), -1):
                # An insertion that ends in a space has supplied the one that the answer goes on with.
                rests = {right[start:], right[start:].removeprefix(" " if text[end - 1] == " " else "")}
                if any(_is_sound(text[end:], rest, insertions[number + 1 :], whole) for rest in rests):
                    return True
    return False


def _shared_chars(one, other):
    pairs = enumerate(zip(one, other, strict=False))
    return next((at for at, (ours, theirs) in pairs if ours != theirs), min(len(one), len(other)))


def _reasoning_is_sound(case, text, right, whole):
    """In a stream, the reasoning of each failed attempt may stand first, sound or not, before a blank line."""
    if text == right or not case.order.stream:
        return text == right or (not whole and right.startswith(text))
    garbage = case.output_of({*REPEATS, "salad"}, "reasoning")

    def after(restarts, rest):
        if rest == right or (not whole and _is_sound(rest, right, garbage, whole=False)):
            return True
        breaks = [at for at in range(len(rest)) if rest.startswith("\n\n", at)] if restarts else []
        return any(_is_sound(rest[:at], right, garbage, False) and after(restarts - 1, rest[at + 2 :]) for at in breaks)

    return after(case.attempts - 1, text)


def _parsed(text):
    try:
        return json.loads(text)
    except ValueError:
        return None
