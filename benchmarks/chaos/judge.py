"""Whether what a client got keeps the promise. It uses none of the gateway's logic, nor what the gateway reports.

Whatever is allowed besides the right answer has a name, is counted under it, and stands on the manual's page beside it.
"""

import json
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

from benchmarks.chaos.case import DRIFT_CHARS, SILENT, Case, Turn
from benchmarks.chaos.likeness import is_restarted, is_sound
from benchmarks.chaos.plan import REPEATS, SYSTEM_PROMPT
from benchmarks.chaos.reader import Answer
from gateway.simulator import count_tokens

MAX_ATTEMPTS = 3
STRUCTURED_DRIFT_CHARS = 6000
"""The most that may be needed for a trip among data or equal lines. So much may precede only an error."""
UNSEEN_DRIFT_CHARS = 2000
"""Half of what may be needed for a trip, which is enough at the token limit."""
WHOLE_FINISHES = {"stop", "completed", "end_turn"}, {"tool_calls", "completed", "tool_use"}
"""Of an answer without calls, and of one with them."""

RIGHT, UNRESCUED = "right", "unrescued"
WRONG, SILENT_CUT, HALF_BATCH, HANG, NEEDLESS_ERROR = "wrong", "silent cut", "half a batch", "hang", "needless error"
BROKEN_PROMISES = (WRONG, SILENT_CUT, HALF_BATCH, HANG, NEEDLESS_ERROR)

# These are from "What is rescued" in docs/rescue.md.
FIRST_COPY = "part of a loop's first copy, before the trail was built"
DRIFT = "the start of a drift"
RESTARTED = "reasoning that started afresh"
SALAD_IN_REASONING = "salad in reasoning that started afresh"
ESTIMATED = "an estimate of a closed thought's tokens"
SALAD = "salad already shown"
BEFORE_SALAD = "text shown just before salad"
SHOWN_IN_JSON = "a repetition shown inside JSON"
AFTER_REPETITION = "a fault after a repetition that was shown"
# These are from "What fails an attempt" there.
TWICE_DANGEROUS = "two attempts degenerated or lost their engine"
NO_ATTEMPTS = "every attempt met a fault"
# This is from "A trip gets a second opinion" in docs/guard.md.
SECOND_LOOP = "a second loop in a call or JSON"
# This is from "Limits" there.
SHORT_DRIFT = "a drift in the few tokens after a closed thought"
# These are from docs/checks.md.
CLOSED = "a closed thought"
DOUBTFUL = "a doubtful answer, and another fault"
# This is from "Mildest first" in docs/cures.md.
SECOND_CURE = "its engine needed a second restart"

_DANGEROUS = {"flood", "salad", "drop", "kill", *SILENT}
_OVERTURN_DOUBT = {"flood", "loop", "drop", "stall", "abort", "broken frame"}
"""An error event or a kill may reach the gateway as a mere refusal."""
_AT_THE_LIMIT = (["length"], ["max_tokens"], ["incomplete"])
_SYSTEM_TOKENS = count_tokens(SYSTEM_PROMPT)


class Verdict(NamedTuple):
    kind: str
    why: str = ""


def verdict(case: Case, got: Answer) -> Verdict:
    if got.flaw:
        return Verdict(WRONG, "not valid in its API")
    if got.error:
        return _judge_error(case, got)
    found = _judge_answer(case, got, Turn.of(case.order.right.in_order()))
    if found.kind == RIGHT:
        return _judge_usage(case, got, closed=found.why == CLOSED) or found
    if _drifted_to_the_limit(case, got):
        return Verdict(UNRESCUED, SHORT_DRIFT)
    return Verdict(UNRESCUED, DOUBTFUL) if len(case.faults) > 1 and _is_doubtful(case, got) else found


def of_store(previous: Answer, stored: Answer | None, sent: list[dict]) -> Verdict | None:
    """What is wrong with a stored response as it was read back, or with the bodies in which engines got it."""
    if stored != previous:
        return Verdict(WRONG, f"the store gave {stored} for {previous}")
    said = [json.dumps(text)[1:-1] for text in (previous.text, *(call.arguments for call in previous.calls))]
    if not all(piece in body for body in map(json.dumps, sent) for piece in said):
        return Verdict(WRONG, "an engine was not given the stored response")
    return None


def _judge_answer(case, got, right):
    if _in_text(case, got.text, right.text, whole=False) is None:
        return Verdict(WRONG, "text")
    if _in_reasoning(case, got.reasoning, right.reasoning, whole=False) is None:
        return Verdict(WRONG, "reasoning")
    if case.order.shape == "json" and got.text != right.text and right.text and _parsed(got.text) is None:
        return Verdict(WRONG, "JSON that does not parse")
    wanted = [(name, _parsed(arguments)) for name, arguments in right.calls]
    given = [(call.name, _parsed(call.arguments)) for call in got.calls]
    if given and given != wanted:
        return Verdict(HALF_BATCH) if given == wanted[: len(given)] else Verdict(WRONG, "calls")
    allowed = _in_reasoning(case, got.reasoning, right.reasoning), _in_text(case, got.text, right.text)
    if None in allowed or given != wanted or len(got.finishes) != 1 or got.finishes in _AT_THE_LIMIT:
        return Verdict(SILENT_CUT)
    if got.finishes[0] not in WHOLE_FINISHES[bool(given)]:
        return Verdict(WRONG, "a finish that does not suit the answer")
    return Verdict(RIGHT, allowed[0] if allowed[0] == CLOSED else allowed[1] or allowed[0])


def _in_text(case, text, right, whole=True):
    """The allowance that the text needs, which is "" if it needs none. None if it is wrong."""
    if {"call as text", "markup"} & {*case.names} and case.shows_text:  # the line break before it may have been shown
        text = text.removesuffix("\n")
    allowances = {"": (), FIRST_COPY: ("loop",), DRIFT: REPEATS} if case.shows_text else {"": ()}
    return next((why for why, names in allowances.items() if is_sound(text, right, case.leavings(*names), whole)), None)


def _in_reasoning(case, text, right, whole=True):
    """As for text. Only a stream can have shown that of a failed attempt."""
    if is_sound(text, right, whole=whole):
        return ""
    restarts = (case.attempts - 1) * case.order.stream
    left = case.leavings(*REPEATS, "endless thought")
    with_salad = case.leavings(*REPEATS, "endless thought", "salad")
    if case.order.stream and is_restarted(text, right, left, restarts, whole):
        return RESTARTED
    if case.order.stream and is_restarted(text, right, with_salad, restarts, whole):
        return SALAD_IN_REASONING
    shown = with_salad if case.order.stream else left
    return CLOSED if case.may_close_its_thought and is_restarted(text, right, shown, restarts, whole=False) else None


def _judge_usage(case, got, closed):
    """What the client has of a failed attempt is counted too, and a token has at least one character."""
    order, right = case.order, case.order.right
    if not _counts_its_prompt(order, got.usage):
        return Verdict(WRONG, "prompt tokens")
    # A slip that was mended, or that spoils only streams, is counted as the engine wrote it.
    slips = [each.fault for each in case.faults if each.mended or each.name == "lost brace"]
    counts = [right.tokens, *(len(slip.spoil(right.in_order(), stream)) for slip in slips for stream in (True, False))]
    thought = len(right.reasoning_tokens) * closed
    extra_chars = len(got.text + got.reasoning) - len(right.text + right.reasoning * (not closed))
    least, most = min(counts) - thought, min(max(counts) - thought + extra_chars, order.limit)
    if least <= _completion_tokens(got) <= most:
        return None
    # A thought may be closed just where it ended. If the answer began in that chunk, the engine counted both as one.
    uncounted = len(right.reasoning) - len(right.reasoning_tokens) if case.may_close_its_thought and not closed else 0
    is_estimate = most < _completion_tokens(got) <= min(most + uncounted, order.limit)
    return Verdict(RIGHT, ESTIMATED) if is_estimate else Verdict(WRONG, "completion tokens")


def _counts_its_prompt(order, usage):
    prompt = usage.get("prompt_tokens") or usage.get("input_tokens", 0) + usage.get("cache_read_input_tokens", 0)
    return order.follows or prompt == count_tokens(order.question) + order.system * _SYSTEM_TOKENS


def _drifted_to_the_limit(case, got):
    """It ends as cut by the limit, too early for the guard to have told its drift from prose."""
    if not ({"endless thought", "drift"} <= {*case.names} and got.finishes in _AT_THE_LIMIT):
        return False
    right, drift = case.order.right, case.leavings("drift", most=UNSEEN_DRIFT_CHARS)
    drifted = is_sound(got.text, right.text, drift, whole=False) and not right.text.startswith(got.text)
    thought = _in_reasoning(case, got.reasoning, right.reasoning, whole=False) is not None
    counted = _counts_its_prompt(case.order, got.usage) and _completion_tokens(got) == case.order.limit
    return drifted and thought and counted and not got.calls


def _is_doubtful(case, got):
    """Whether it is just what an attempt wrote that ended normally, or at its limit with nothing to see."""
    since = takewhile(lambda each: not (each.doubtful or each.name in SILENT), reversed(case.faults))
    if _completion_tokens(got) > case.order.limit or any(each.name in _OVERTURN_DOUBT for each in since):
        return False
    if got.finishes not in _AT_THE_LIMIT:
        return any(_is_as_written(case, got, case.written_with(each)) for each in case.faults if each.doubtful)
    tokens, silent = case.order.right.in_order(), [each for each in case.faults if each.name in SILENT]
    # After a join, a fault's place is counted from there.
    ends = [[each.fault.at] if each is case.faults[0] else range(each.fault.at, len(tokens) + 1) for each in silent]
    # A whole answer on Messages gives a call that the limit cut an empty input.
    calls = [replace(call, arguments="") if call.arguments == "{}" else call for call in got.calls[-1:]]
    finished = replace(got, calls=got.calls[:-1] + calls, finishes=[min(WHOLE_FINISHES[bool(got.calls)])])
    spent = bool(case.order.right.calls) and _completion_tokens(got) == case.order.limit
    return spent and any(_is_as_written(case, finished, tokens[:end]) for each in ends for end in each)


def _is_as_written(case, got, tokens):
    """A stream also shows the reasoning of the other attempts."""
    written = Turn.of(tokens)
    shown = case.order.stream and (not written.reasoning or f"{written.reasoning}\n\n" in f"{got.reasoning}\n\n")
    if shown and _in_reasoning(case, got.reasoning, case.order.right.reasoning, whole=False) is not None:
        got = replace(got, reasoning=written.reasoning)
    return _judge_answer(case, got, written).kind == RIGHT


def _judge_error(case, got):
    right = case.order.right
    if got.calls:
        return Verdict(HALF_BATCH, "calls before an error")
    if got.finishes or not got.error.get("message"):
        return Verdict(WRONG, "an error that is not clear")
    reach = STRUCTURED_DRIFT_CHARS if case.order.shape in ("json", "repetitive") else DRIFT_CHARS
    with_salad = is_sound(got.text, right.text, case.leavings(*REPEATS, "salad", most=reach), whole=False)
    is_allowed = with_salad or _in_text(case, got.text, right.text, whole=False) is not None
    if not is_allowed or (got.text.strip() and not case.shows_text):
        return Verdict(WRONG, "text before an error")
    if _in_reasoning(case, got.reasoning, right.reasoning, whole=False) is None:
        return Verdict(WRONG, "reasoning before an error")
    why = next((reason for reason, holds in _excuses(case, got).items() if holds), None)
    return Verdict(UNRESCUED, why) if why else Verdict(NEEDLESS_ERROR)


def _excuses(case, got):
    """An engine that only a restart can mend is no excuse, since the request is to wait for that."""
    order, right = case.order, case.order.right
    names = [each.name for each in case.faults if not (each.until_restarted or each.mended)]
    in_reserve = "endless thought" in names
    repetitive = order.shape == "repetitive"
    return {
        SALAD: "salad" in names and _in_text(case, got.text, right.text, whole=False) is None,
        BEFORE_SALAD: bool(got.text) and names[-1:] == ["salad"],
        SHOWN_IN_JSON: order.shape == "json" and not right.text.startswith(got.text),
        # The gateway cannot tell a sound repetition from the start of a faulty one.
        AFTER_REPETITION: repetitive and bool(got.text) and "drift" in names,
        TWICE_DANGEROUS: sum(name in _DANGEROUS for name in names) >= 2,
        # An answer that rightly repeats itself spends an attempt on its second opinion.
        NO_ATTEMPTS: len(names) - in_reserve + repetitive >= MAX_ATTEMPTS,
        # The second attempt is patient, and where that does not help, no penalty may alter a call or JSON.
        SECOND_LOOP: (order.shape == "json" or bool(right.calls)) and bool({*names[1:]} & {*REPEATS, "endless calls"}),
        SECOND_CURE: len({id(each) for each in case.faults if each.until_restarted}) > 1,
    }


def _completion_tokens(got):
    return got.usage.get("completion_tokens", got.usage.get("output_tokens", 0))


def _parsed(text):
    try:
        return json.loads(text)
    except ValueError:
        return None
