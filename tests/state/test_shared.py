"""Several states on one real Redis, which is then killed, frozen and emptied."""

import asyncio
import logging
import random
import sys
import time

import pytest

from gateway import Config
from gateway.config import ConfigError
from gateway.state import State, link, shared, state_for
from tests.harness import until
from tests.state.servers import PASSWORD


def config_with(url):
    return Config.model_validate({"backends": {"a": {"url": "http://127.0.0.1:1"}}, "redis": {"url": url}})


async def all_are(mode, *states):
    await until(lambda: all(state.mode == mode for state in states))


async def test_a_limit_holds_while_callers_are_cancelled_at_any_moment(join, redis, monkeypatch):
    monkeypatch.setattr(shared, "RENEW_SECONDS", 0.001)
    states, chance = [await join() for _ in range(3)], random.Random(1)
    using = peak = 0

    async def use(state):
        nonlocal using, peak
        while True:
            if slot := await state.take("pool", 3):
                using += 1
                peak = max(peak, using)
                try:
                    await asyncio.sleep(0.001)
                finally:
                    using -= 1
                    await state.release(slot)
            await asyncio.sleep(0)

    for _ in range(100):
        users = [asyncio.create_task(use(state)) for state in states * 3]
        for user in users:
            asyncio.get_running_loop().call_later(chance.uniform(0, 0.006), user.cancel)
        await asyncio.wait(users)
        assert all(user.cancelled() for user in users)
    await asyncio.gather(*(state.sync() for state in states))

    assert peak == 3
    assert await redis.holders("pool") == []
    assert [state.mode for state in states] == ["shared"] * 3
    assert all([await states[0].take("pool", 3) for _ in range(3)])


async def test_a_freed_slot_wakes_a_gateway_that_was_refused_without_polling(join, redis, monkeypatch):
    monkeypatch.setattr(shared, "POLL_SECONDS", 3600)
    first, second = await join(), await join()

    async def subscribed():
        return await redis.client.pubsub_numsub("llm-gateway:v1:freed") == [("llm-gateway:v1:freed", 2)]

    await until(subscribed)
    await first.release(await first.take("pool", 1))
    assert "cmdstat_publish" not in await redis.client.info("commandstats"), "nobody was waiting"

    slot = await first.take("pool", 1)
    assert await second.take("pool", 1) is None
    woken = []
    second.on_free_slot = lambda: woken.append(True)
    await first.release(slot)
    await until(lambda: woken)
    assert await second.take("pool", 1)


async def test_a_lease_is_renewed_while_its_gateway_lives_and_then_runs_out(join, redis, monkeypatch):
    monkeypatch.setattr(shared, "LEASE_SECONDS", 0.3)
    monkeypatch.setattr(shared, "RENEW_SECONDS", 0.02)
    first, second = await join(), await join()
    slot = await first.take("pool", 2)
    await second.take("pool", 2)
    ends = []

    async def outlived_its_first_lease():
        ends.extend(filter(None, [await redis.client.zscore("llm-gateway:v1:slots:pool", slot.holder)]))
        return ends and ends[-1] > ends[0] + 300

    await until(outlived_its_first_lease)
    await first.close()
    await until(lambda: second.take("pool", 2))


async def test_records_spread_and_the_later_write_wins_whatever_the_clocks_say(join, monkeypatch):
    first, second = await join(), await join()
    seen = []
    second.on_records = lambda: seen.append(second.get("key"))
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda now=time.time: now() + 30)
        first.put("key", "from a fast clock", 600)
    await until(lambda: seen)

    second.put("key", "later", 600)
    await until(lambda: first.get("key") == "later")
    assert (await join()).get("key") == "later", "a new gateway knows it as soon as it has started"
    assert seen == ["from a fast clock"]


async def test_an_expired_record_leaves_redis(join, redis):
    state = await join()
    state.put("brief", 1, 0.2)
    await until(lambda: state.get("brief") is None)
    state.put("lasting", 1, 600)
    await state.sync()
    assert await redis.client.hkeys("llm-gateway:v1:records") == ["lasting"]


async def test_marks_hints_entries_and_reports_are_shared(join):
    first, second, third = await join(), await join(), await join()
    assert sum(await asyncio.gather(*(state.mark("key", "down", 60) for state in (first, second, third)))) == 1

    first.remember({7: "hint"})
    first.write_entry({"id": "x", "time": 1})
    second.write_entry({"id": "y", "time": 2})
    first.report("first", 60)
    await first.sync()
    assert await second.recall([7]) == ["hint"]
    assert await second.entries() == [{"id": "y", "time": 2}, {"id": "x", "time": 1}]
    assert await second.reports() == ["first"]

    first.write_entry({"id": "x", "time": 1, "outcome": "ok"})
    await first.close()
    assert (await second.entries())[1] == {"id": "x", "time": 1, "outcome": "ok"}
    assert await second.reports() == []

    third.report("never withdrawn", 0.01)
    await third.sync()

    async def lapsed():
        second.report("second", 60)
        return not await second.reports()

    await until(lapsed)


@pytest.mark.parametrize("outage", ["killed", "frozen"])
async def test_gateways_go_on_alone_and_agree_again(join, redis, outage):
    first, second = await join(), await join()
    kept, ended = await first.take("pool", 2), await first.take("pool", 2)
    first.put("before", 1, 600)
    first.write_entry({"id": "before", "time": 1})
    assert await first.mark("webhook", "quarantined", 600)

    await redis.kill() if outage == "killed" else redis.freeze()
    extra, _ = await asyncio.gather(second.take("pool", 2), first.release(ended))
    assert extra, "a slot is granted on the gateway's own count"
    assert (first.mode, second.mode) == ("degraded", "degraded")
    await second.release(extra)
    during = await second.take("pool", 2)
    second.put("during", 2, 600)
    second.write_entry({"id": "during", "time": 2})
    assert await first.mark("webhook", "readmitted", 600)

    await redis.start() if outage == "killed" else redis.thaw()
    await all_are("shared", first, second)
    await asyncio.gather(first.sync(), second.sync())
    assert {kept.holder, during.holder} == set(await redis.holders("pool"))
    late = await join()
    assert await late.take("pool", 2) is None
    assert (late.get("before"), late.get("during")) == (1, 2)
    assert [entry["id"] for entry in await late.entries()] == ["during", "before"]
    assert await late.mark("webhook", "quarantined", 600), "the next change is announced"
    await until(lambda: first.get("during") == 2)


async def test_what_is_flushed_from_a_running_redis_is_put_back(join, redis, monkeypatch):
    monkeypatch.setattr(shared, "RENEW_SECONDS", 3600)
    state = await join()
    slot = await state.take("pool", 1)
    state.put("key", 1, 600)
    await until(lambda: redis.client.keys("*renewed*"))
    await state.sync()

    await redis.client.flushall()
    assert await until(lambda: redis.holders("pool")) == [slot.holder]
    await until(lambda: redis.client.hexists("llm-gateway:v1:records", "key"))


async def test_a_pause_of_the_gateway_itself_is_no_outage(join, monkeypatch):
    first, second = await join(), await join()
    await first.take("pool", 1)
    taking = asyncio.create_task(second.take("pool", 1))
    await asyncio.sleep(0)
    time.sleep(1.2 * link.PATIENCE_TICKS * link.TICK_SECONDS)  # noqa: ASYNC251
    assert await taking is None


async def test_a_redis_that_refuses_writes_is_one_outage(join, redis, caplog):
    state = await join()
    await redis.client.config_set("min-replicas-to-write", 1)
    assert await state.take("pool", 1)
    connections = (await redis.client.info("stats"))["total_connections_received"]

    async def tried_again():
        return (await redis.client.info("stats"))["total_connections_received"] > connections + 3

    await until(tried_again)
    assert state.mode == "degraded"
    assert caplog.text.count("Redis is not answering") == 1
    await redis.client.config_set("min-replicas-to-write", 0)
    await until(lambda: redis.holders("pool"))


async def test_a_user_limited_to_the_prefix_and_no_channel_is_enough(join, redis):
    await redis.client.execute_command("ACL SETUSER", "gw", "on", ">pw", "~llm-gateway:*", "resetchannels", "+@all")
    first, second = [await join(f"redis://gw:pw@127.0.0.1:{redis.port}") for _ in range(2)]
    slot = await first.take("pool", 1)
    assert await second.take("pool", 1) is None
    await first.release(slot)
    assert await second.take("pool", 1)
    assert (first.mode, second.mode) == ("shared", "shared")


async def test_a_wrong_password_is_named_and_not_shown(join, redis, caplog):
    caplog.set_level(logging.INFO)
    state = await join(redis.url.replace(PASSWORD, "wrong-horse"))
    assert state.mode == "degraded"
    assert "AuthenticationError" in caplog.text
    assert "horse" not in caplog.text


@pytest.mark.parametrize("option", ["horse=1", "socket_timeout=horse", "ssl_cert_reqs=horse"])
def test_an_unusable_url_is_a_config_error_that_does_not_quote_it(option):
    with pytest.raises(ConfigError, match=r"redis\.url: has an option") as refusal:
        state_for(config_with(f"rediss://:{PASSWORD}@127.0.0.1:1/0?{option}"))
    assert "horse" not in str(refusal.value)


def test_only_the_url_needs_the_extra(monkeypatch):
    for name in [name for name in sys.modules if name.partition(".")[0] == "redis"]:
        monkeypatch.setitem(sys.modules, name, None)
    assert type(state_for(config_with(None))) is State
    with pytest.raises(ConfigError, match=r"install llm-gateway\[redis\]"):
        state_for(config_with("redis://127.0.0.1:1"))
