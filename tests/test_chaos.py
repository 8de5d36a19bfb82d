"""A short run of the chaos benchmark, and the pressure that its short answers cannot apply."""

import socket
from dataclasses import replace
from itertools import islice

import pytest

from benchmarks.chaos import judge, plan
from benchmarks.chaos.case import Case
from benchmarks.chaos.client import Result
from benchmarks.chaos.plan import Planned
from benchmarks.chaos.reader import Answer, Call
from benchmarks.chaos.report import Report
from benchmarks.chaos.storm import Storm
from gateway.simulator import (
    Drift,
    Drop,
    EndlessThought,
    Flood,
    HiddenTokens,
    HttpError,
    Loop,
    Replace,
    RightAnswer,
    Salad,
    SimulatedEngine,
    Stall,
    count_tokens,
    right_answer,
)
from tests.harness import PATHS, QUESTION, TOOLS, clients_requests, request_body, until

TURN = right_answer("A story in 100 tokens", tools=2)
ORDER = plan.Order(1, "chat", "plain", stream=True, shape="calls", right=TURN)
BATCH = [Call(f"call_{name}", name, arguments) for name, arguments in zip(TOOLS, TURN.calls, strict=True)]
HEAD, TAIL = "".join(TURN.text_tokens[:5]), "".join(TURN.text_tokens[5:])
LOOP, DRIFT, SALAD = Planned("loop", Loop()), Planned("drift", Drift()), Planned("salad", Salad())
FLOOD, DROP, STALL = Planned("flood", Flood()), Planned("drop", Drop()), Planned("stall", Stall())
REFUSED = Planned("HTTP 500 or 429", HttpError(500))


@pytest.mark.timeout(300)
async def test_nothing_is_wrong_under_chaos(tmp_path):
    report = await Storm(seed=1, requests=500, folder=tmp_path).run()
    assert report.problems == []
    assert {"flood", "loop", "drop", "no answer"} <= report.by_fault.keys()
    assert {"calls", "repetitive", "stored response", "messages"} <= report.by_feature.keys()
    assert report.upsets["kill"]
    assert report.upsets["kill gateway"]


@pytest.mark.timeout(300)
async def test_nothing_is_wrong_with_one_engine_that_is_killed_goes_bad_and_hangs(tmp_path):
    report = await Storm(seed=1, requests=400, folder=tmp_path, fleet="one").run()
    assert report.problems == []
    assert report.upsets["kill"]
    assert report.by_fault["flood until restarted"][judge.RIGHT]
    assert report.by_fault["hang until restarted"][judge.RIGHT]


@pytest.mark.timeout(300)
async def test_the_run_can_fail(tmp_path):
    report = await Storm(seed=1, requests=100, folder=tmp_path, mode="disabled").run(audited=False)
    assert report.verdicts[judge.WRONG]


def finished(text, *faults, calls=BATCH, finish="tool_calls", tokens=TURN.tokens, order=ORDER):
    usage = {"prompt_tokens": count_tokens(order.question), "completion_tokens": tokens}
    got = Answer(text=text, calls=calls, finishes=[finish], usage=usage)
    return judge.verdict(Case(order, list(faults), attempts=len(faults) + 1), got)


def failed(text, *faults):
    return judge.verdict(Case(ORDER, list(faults), attempts=3), Answer(text=text, error={"message": "It failed."}))


def output(planned, chars):
    return "".join(token.text for token in islice(planned.fault.tokens("content"), chars))[:chars]


def test_the_judge_allows_a_loops_first_copy_only_before_the_trail_is_built():
    sentence, late = Loop().sentence, len("".join(TURN.text_tokens[:90]))
    assert finished(HEAD + TAIL, LOOP) == (judge.RIGHT, "")
    assert finished(HEAD + sentence + TAIL, LOOP) == (judge.RIGHT, judge.FIRST_COPY)
    assert finished(HEAD + sentence * 2 + TAIL, LOOP).kind == judge.WRONG
    assert finished(TURN.text[:late] + sentence + TURN.text[late:], LOOP).kind == judge.WRONG


def test_the_judge_bounds_drift_and_allows_no_flood_or_salad_in_an_answer():
    assert finished(HEAD + output(DRIFT, 990) + TAIL, DRIFT) == (judge.RIGHT, judge.DRIFT)
    assert finished(HEAD + output(DRIFT, 1100) + TAIL, DRIFT).kind == judge.WRONG
    assert finished(f"{HEAD}!{TAIL}", FLOOD).kind == judge.WRONG
    assert finished(HEAD + output(SALAD, 5) + TAIL, SALAD, DROP).kind == judge.WRONG


def test_the_judge_allows_an_unseen_drift_only_up_to_the_limit_after_a_closed_thought():
    endless = Planned("endless thought", EndlessThought())
    cut = {"calls": [], "finish": "length", "order": replace(ORDER, faults=(endless,)), "tokens": plan.THOUGHT_LIMIT}
    assert finished(HEAD + output(DRIFT, 1500), endless, DRIFT, **cut) == (judge.UNRESCUED, judge.SHORT_DRIFT)
    assert finished(HEAD + output(DRIFT, 2100), endless, DRIFT, **cut).kind == judge.WRONG
    assert finished(HEAD + output(DRIFT, 1500), DROP, DRIFT, **cut).kind == judge.WRONG
    assert finished(HEAD + output(DRIFT, 1500), endless, DRIFT, **cut | {"finish": "stop"}).kind == judge.WRONG
    assert finished("", endless, DRIFT, **cut).kind == judge.SILENT_CUT


def test_the_judge_allows_no_doubtful_answer_after_an_attempt_that_was_lost():
    empty = Planned("no answer", Replace(0), doubtful=True)
    nothing = {"calls": [], "finish": "stop", "tokens": 0}
    assert finished("", empty, REFUSED, REFUSED, **nothing) == (judge.UNRESCUED, judge.DOUBTFUL)
    assert finished("", empty, DROP, REFUSED, **nothing).kind == judge.SILENT_CUT


def test_the_judge_wants_the_whole_turn_with_its_own_finish_and_count():
    control_tokens = Planned("control tokens", Replace(TURN.tokens), doubtful=True)
    assert finished(HEAD).kind == finished(HEAD + TAIL, calls=[]).kind == judge.SILENT_CUT
    assert finished(HEAD + TAIL, calls=BATCH[:1]).kind == judge.HALF_BATCH
    assert finished(HEAD + TAIL, finish="stop").kind == judge.WRONG
    assert finished(HEAD + TAIL, control_tokens, DROP, tokens=10**9).kind == judge.WRONG
    prose = {"order": replace(ORDER, right=RightAnswer((), TURN.text_tokens)), "calls": [], "tokens": 100}
    assert finished(HEAD + TAIL, finish="stop", **prose).kind == judge.RIGHT
    assert finished(HEAD + TAIL, finish="tool_calls", **prose).kind == judge.WRONG


def test_the_judge_allows_an_end_at_the_limit_only_where_the_tokens_went_unseen():
    faults, spent = (Planned("hidden tokens", HiddenTokens(5)), REFUSED), {"calls": [], "finish": "length"}
    assert finished(HEAD, *faults, tokens=ORDER.limit, **spent) == (judge.UNRESCUED, judge.DOUBTFUL)
    assert finished("", *faults, tokens=ORDER.limit, **spent).kind == judge.SILENT_CUT
    assert finished(HEAD, *faults, tokens=0, **spent).kind == judge.SILENT_CUT


def test_the_judge_allows_an_estimated_count_only_for_a_thought_that_may_have_been_closed():
    right = RightAnswer.of("It is out.", reasoning="The tide turns at six.")
    order, loop = replace(ORDER, stream=False, shape="text", right=right), Planned("loop", Loop(1))

    def verdict(extra, *faults):
        usage = {"prompt_tokens": count_tokens(order.question), "completion_tokens": right.tokens + extra}
        got = Answer(reasoning=right.reasoning, text=right.text, finishes=["stop"], usage=usage)
        return judge.verdict(Case(order, list(faults), attempts=3), got)

    assert verdict(1, loop, FLOOD) == (judge.RIGHT, judge.ESTIMATED)
    assert verdict(-1, loop, FLOOD).kind == verdict(len(right.reasoning), loop, FLOOD).kind == judge.WRONG
    assert verdict(1, DROP, FLOOD).kind == verdict(1, loop).kind == judge.WRONG


def test_the_judge_wants_a_reason_for_each_error():
    until_restarted = Planned("flood until restarted", Flood(), until_restarted=True)
    assert failed(HEAD, DROP, FLOOD) == (judge.UNRESCUED, judge.TWICE_DANGEROUS)
    assert failed(HEAD, STALL, STALL, STALL) == (judge.UNRESCUED, judge.NO_ATTEMPTS)
    assert failed(HEAD, DROP).kind == failed(HEAD, STALL, STALL).kind == judge.NEEDLESS_ERROR
    assert failed(HEAD, until_restarted, until_restarted).kind == judge.NEEDLESS_ERROR
    assert failed(HEAD + output(SALAD, 900), SALAD) == (judge.UNRESCUED, judge.SALAD)
    assert failed(HEAD + output(SALAD, 1100), SALAD).kind == judge.WRONG


def test_the_judge_knows_a_doubtful_last_attempt_from_a_silent_cut():
    right = RightAnswer.of("It is out.", reasoning="The tide turns at six.")
    order = plan.Order(1, "chat", "thinker", stream=True, shape="text", right=right)
    got = Answer(reasoning=f"{right.reasoning}\n\n{''.join(right.reasoning_tokens[:2])}", finishes=["stop"])

    def verdict(last):
        return judge.verdict(Case(order, [DROP, last], attempts=3), got).kind

    assert verdict(Planned("no answer", Replace(2), doubtful=True)) == judge.UNRESCUED
    assert verdict(DROP) == judge.SILENT_CUT


@pytest.mark.parametrize(("lost", "fails"), [(15, False), (16, True)])
def test_a_run_fails_if_too_few_single_faults_are_rescued(lost, fails):
    report = Report()
    for kind in [judge.UNRESCUED] * lost + [judge.RIGHT] * (1000 - lost):
        report.add(Result(Case(ORDER, [SALAD]), Answer(), judge.Verdict(kind)))
    assert bool(report.shortfalls) == fails


async def test_a_client_that_stops_reading_slows_only_its_own_engine_and_is_dropped(start):
    padding = "x" * 500  # a long name fills the sockets' buffers in few tokens
    settings = {"models": {padding: {"served_as": ["sim"]}}, "timeouts": {"stall": 1}, "guard": {"mode": "disabled"}}
    rig = await start(SimulatedEngine(max_model_len=10**6), **settings)
    rig.a.fail(Loop())
    body = request_body(model=padding, stream=True, limit=500_000)
    async with rig.http.post(rig.url + PATHS["chat"], json=body, read_bufsize=1024) as response:
        response.connection.transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        assert (await rig.ask()).text == right_answer(QUESTION).text
        await until(lambda: not rig.service.replies, patience=100)
    await rig.at_rest()
    stalled = clients_requests(rig.a)[0]
    assert stalled.disconnected
    assert stalled.generated < 100_000
    assert await rig.metric("attempts_total", outcome="cancelled") == 1
    assert await rig.metric("attempts_total", outcome="stall") == 0
