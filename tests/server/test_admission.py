"""A gateway that has fallen behind refuses new work, and blames no replica."""

import asyncio
import errno
import time

import httpx
import pytest

from gateway.background import Lag
from gateway.server.admission import MAX_LAG_SECONDS, STARTS_A_TURN, Admission
from tests.harness import PATHS, is_canary
from tests.server.kit import refusal


async def test_a_crowd_starts_a_few_at_a_time():
    admission, started = Admission(Lag()), []

    async def request(number):
        await admission.wait()
        started.append(number)

    crowd = asyncio.gather(*map(request, range(10 * STARTS_A_TURN)))
    await asyncio.sleep(0)
    assert len(started) == STARTS_A_TURN
    await crowd
    assert started == sorted(started)


async def test_lasting_lag_refuses_new_requests(rig, monkeypatch):
    monkeypatch.setattr(Lag, "lasting", property(lambda _: 2 * MAX_LAG_SECONDS, lambda *_: None), raising=False)
    got = await rig.ask()
    assert (refusal(got), got.headers["retry-after"]) == ((503, "gateway_overloaded"), "2")


@pytest.mark.parametrize(("pauses", "status", "outcome"), [(1, 200, "ok"), (2, 503, "overloaded")])
async def test_a_connection_that_timed_out_in_a_pause_is_made_again_and_blames_nobody(start, pauses, status, outcome):
    due = [0.8] * pauses

    class HeldUp(httpx.AsyncHTTPTransport):
        async def handle_async_request(self, request):
            if not due or (request.method, request.url.path) != ("POST", PATHS["chat"]) or is_canary(request):
                return await super().handle_async_request(request)
            time.sleep(due.pop())  # noqa: ASYNC251 - this is the fault
            await asyncio.sleep(0.01)
            raise httpx.ConnectTimeout("late")

    rig = await start("vllm", transport=HeldUp(), timeouts={"connect": 1})
    assert ((await rig.ask()).status, due) == (status, [])
    assert await rig.metric("attempts_total", outcome=outcome) == await rig.metric("attempts_total") == 1
    assert rig.backend("a").failures == 0


async def test_the_gateways_own_shortage_in_mid_answer_blames_nobody(rig, monkeypatch):
    def run_out(*_):
        raise OSError(errno.EMFILE, "Too many open files")

    monkeypatch.setattr("gateway.guard.novelty.Novelty.measure", run_out)
    assert refusal(await rig.ask(question="Explain tides in 300 tokens.")) == (503, "gateway_overloaded")
    assert await rig.metric("attempts_total", outcome="overloaded") == await rig.metric("attempts_total") == 1
