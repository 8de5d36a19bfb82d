"""A short run of the chaos benchmark, and the pressure that its short answers cannot apply."""

import socket

import pytest

from benchmarks.chaos import judge, plan
from benchmarks.chaos.storm import Storm
from gateway.simulator import Loop, SimulatedEngine, right_answer
from tests.harness import PATHS, QUESTION, Got, clients_requests, request_body, until


@pytest.mark.timeout(300)
async def test_nothing_is_wrong_under_chaos(tmp_path):
    report = await Storm(seed=1, requests=500, folder=tmp_path).run()
    assert report.problems == []
    assert {"Flood", "Loop", "Drop", "BrokenFrame"} <= report.by_fault.keys()
    assert report.by_fault["Flood"][judge.RIGHT]
    assert report.upsets["kill"]


@pytest.mark.timeout(300)
async def test_the_run_can_fail(tmp_path):
    report = await Storm(seed=1, requests=60, folder=tmp_path, guard_mode="disabled").run()
    assert report.verdicts[judge.WRONG]


def test_the_judge_allows_only_what_the_manual_does():
    order = plan.Order(1, "chat", "plain", stream=True, tools=False, tokens=40, faults=[], leaves=None)
    head, tail = "".join(order.right.text_tokens[:9]), "".join(order.right.text_tokens[9:])

    def verdict(text, *faults, error=None):
        got = Got(200, {}, b"", text=text, finishes=[] if error else ["stop"], usage={"completion_tokens": 40})
        got.error = error
        return judge.verdict(order, got, list(faults))

    assert verdict(head + tail) == verdict(head + Loop().sentence * 2 + tail, "Loop") == judge.RIGHT
    assert verdict(head + Loop().sentence * 5 + tail, "Loop") == verdict(f"{head}!{tail}", "Flood") == judge.WRONG
    assert verdict(head) == judge.SILENT_CUT
    assert verdict(head, "Drop", error={"code": "backend_failed"}) == judge.UNRESCUED
    assert verdict(head, "Drop", "Flood", error={"code": "backend_failed"}) == judge.ERROR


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
