"""A gateway that has fallen behind refuses new work, and blames no replica."""

import asyncio
import time

import httpx

from gateway.background import Lag
from gateway.server.admission import MAX_LAG_SECONDS, STARTS_A_TURN, Admission
from tests.harness import is_canary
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


async def test_a_connection_that_timed_out_while_the_gateway_was_held_up_is_not_the_replicas_fault(start):
    class HeldUp(httpx.AsyncHTTPTransport):
        async def handle_async_request(self, request):
            if request.method == "GET" or is_canary(request):
                return await super().handle_async_request(request)
            time.sleep(0.8)  # noqa: ASYNC251 - this is the fault
            await asyncio.sleep(0.01)
            raise httpx.ConnectTimeout("late")

    rig = await start("vllm", transport=HeldUp(), timeouts={"connect": 1})
    assert refusal(await rig.ask()) == (503, "gateway_overloaded")
    assert await rig.metric("attempts_total", outcome="overloaded") == await rig.metric("attempts_total") == 1
    assert rig.backend("a").failures == 0
