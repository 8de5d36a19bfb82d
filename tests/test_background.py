import asyncio
import math

import pytest

from gateway.background import Background, Deadline, nap


async def test_a_deadline_that_is_moved_out_of_reach_never_fires():
    async with Deadline(0.01, period=0.01) as deadline:
        deadline.at = math.inf
        with pytest.raises(TimeoutError):
            async with Deadline(0.05, period=0.01):
                await asyncio.Event().wait()
    assert not deadline.expired


async def test_a_deadline_can_be_brought_forward():
    async def wait():
        async with Deadline(600, period=600) as deadline:
            deadline.expire_in(0)
            await asyncio.Event().wait()

    with pytest.raises(TimeoutError):
        await wait()


async def test_a_nap_says_whether_the_alarm_rang():
    alarm = asyncio.Event()
    alarm.set()
    assert (await nap(alarm, None), await nap(alarm, 0)) == (True, False)


async def test_background_tasks_end_with_their_owner_and_never_fail_unseen(caplog):
    async def fail():
        raise ValueError("lost")

    tasks = Background()
    waiting = tasks.spawn(asyncio.Event().wait())
    await asyncio.wait([tasks.spawn(fail())])
    await tasks.close()
    assert waiting.cancelled()
    assert "ValueError: lost" in caplog.text
