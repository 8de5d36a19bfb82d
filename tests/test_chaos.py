"""A short run of the chaos benchmark, and the pressure that its short answers cannot apply."""

import socket

import pytest

from benchmarks.chaos import judge, plan
from benchmarks.chaos.reader import Answer, Call
from benchmarks.chaos.storm import Storm
from gateway.simulator import (
    Drop,
    Flood,
    Loop,
    Replace,
    RightAnswer,
    Salad,
    SimulatedEngine,
    count_tokens,
    right_answer,
)
from tests.harness import PATHS, QUESTION, TOOLS, clients_requests, request_body, until


@pytest.mark.timeout(300)
async def test_nothing_is_wrong_under_chaos(tmp_path):
    report = await Storm(seed=1, requests=500, folder=tmp_path).run()
    assert report.problems == []
    assert {"flood", "loop", "drop", "broken frame", "no answer"} <= report.by_fault.keys()
    assert {"calls", "repetitive", "stored response", "messages"} <= report.by_feature.keys()
    assert report.by_fault["flood"][judge.RIGHT]
    assert report.upsets["kill"]


@pytest.mark.timeout(300)
async def test_the_run_can_fail(tmp_path):
    report = await Storm(seed=1, requests=100, folder=tmp_path, mode="disabled").run(audited=False)
    assert report.verdicts[judge.WRONG]


def test_the_judge_allows_only_what_the_manual_does():
    right = right_answer("A story in 40 tokens", tools=2)
    order = plan.Order(1, "chat", "plain", stream=True, shape="calls", right=right)
    head, tail = "".join(right.text_tokens[:5]), "".join(right.text_tokens[5:])
    batch = [Call(f"call_{name}", name, arguments) for name, arguments in zip(TOOLS, right.calls, strict=True)]
    loop, flood, drop = plan.Planned("loop", Loop()), plan.Planned("flood", Flood()), plan.Planned("drop", Drop())

    def verdict(text, *faults, calls=batch, failed=False):
        usage = {"prompt_tokens": count_tokens(order.question), "completion_tokens": right.tokens}
        got = Answer(text=text, calls=calls, finishes=["tool_calls"], usage=usage)
        got = Answer(text=text, error={"message": "It failed."}) if failed else got
        return judge.verdict(judge.Case(order, list(faults), attempts=len(faults) + 1), got).kind

    assert verdict(head + tail) == verdict(head + Loop().sentence * 2 + tail, loop) == judge.RIGHT
    assert verdict(head + Loop().sentence * 30 + tail, loop) == verdict(f"{head}!{tail}", flood) == judge.WRONG
    salad, kill = plan.Planned("salad", Salad()), plan.Planned("kill", Drop())
    assert verdict(head + next(Salad().tokens("content")).text + tail, salad, kill) == judge.WRONG
    assert verdict(head) == verdict(head + tail, calls=[]) == judge.SILENT_CUT
    assert verdict(head + tail, calls=batch[:1]) == judge.HALF_BATCH
    assert verdict(head, drop, failed=True) == judge.NEEDLESS_ERROR
    assert verdict(head, drop, flood, failed=True) == judge.UNRESCUED


def test_the_judge_knows_a_doubtful_last_attempt_from_a_silent_cut():
    right = RightAnswer.of("It is out.", reasoning="The tide turns at six.")
    order, drop = plan.Order(1, "chat", "thinker", stream=True, shape="text", right=right), plan.Planned("drop", Drop())
    got = Answer(reasoning=f"{right.reasoning}\n\n{''.join(right.reasoning_tokens[:2])}", finishes=["stop"])

    def verdict(last):
        return judge.verdict(judge.Case(order, [drop, last], attempts=3), got).kind

    assert verdict(plan.Planned("no answer", Replace(2), doubtful=True)) == judge.UNRESCUED
    assert verdict(drop) == judge.SILENT_CUT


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
