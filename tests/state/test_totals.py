"""What several gateways keep in Redis in all: their usage, and their stored responses."""

import time

import pytest

from gateway.state import Address, State
from gateway.state.shared import SharedState
from gateway.store import Retention, Store
from tests.harness import until
from tests.store.kit import SECRET, gateway_on, on_disk, requests_used


@pytest.fixture
def member(engine, redis, brisk, tmp_path, monkeypatch):
    monkeypatch.setattr("gateway.telemetry.usage.SHARE_SECONDS", 0.02)
    return lambda name: gateway_on(tmp_path / name / "gateway.db", engine, redis={"url": redis.url})


async def shows(gateway, requests):
    in_status = sum(row["requests"] for row in (await gateway.get("/admin/status"))["usage"])
    return await requests_used(gateway) == in_status == requests


async def test_totals_keep_what_a_stopped_gateway_served_and_count_it_once_when_it_returns(member):
    async with member("one") as one:
        await one.ask()
        async with member("other") as other:
            await other.ask()
            await other.ask()
        await until(lambda: shows(one, 3))
        async with member("other") as other:
            await other.ask()
            await until(lambda: shows(one, 4))
            await until(lambda: shows(other, 4))


async def test_without_redis_totals_say_whose_they_are_and_an_emptied_redis_is_filled_again(member, redis):
    async with member("other") as other:
        await other.ask()
    async with member("one") as one, member("other") as other:
        await one.ask()
        await redis.kill()
        await until(lambda: one.service.state.mode == other.service.state.mode == "degraded")
        await other.ask()
        alone = await one.get("/admin/usage")
        assert ([row["requests"] for row in alone["usage"]], "other gateways" in alone["problem"]) == ([1], True)
        await redis.start()
        await until(lambda: shows(one, 3))


async def test_a_drain_that_was_ended_while_a_gateway_was_away_does_not_return_with_it(member):
    async with member("one") as one:
        async with member("other") as other:
            await other.send("POST", "/admin/backends/a/drain")
        await until(lambda: one.backend("a").drained_since)
        await one.send("POST", "/admin/backends/a/resume")
        async with member("other") as other:
            assert not other.backend("a").drained_since
            assert not one.backend("a").drained_since


async def test_a_drain_outlives_both_redis_and_the_gateway_that_began_it(member, redis):
    async with member("one") as one, member("other") as other:
        await other.send("POST", "/admin/backends/a/drain")
        await until(lambda: one.backend("a").drained_since)
    await redis.client.flushall()
    async with member("one"), member("new") as new:
        await until(lambda: new.backend("a").drained_since)


async def test_with_redis_no_response_is_in_a_file_where_another_gateway_could_not_delete_it(member, tmp_path):
    async with member("one") as one:
        assert (await one.ask("responses", SECRET)).body["store"]
    assert SECRET.encode() not in on_disk(tmp_path / "one" / "gateway.db")


@pytest.mark.parametrize("shared", [False, True])
async def test_texts_are_bounded_in_all_and_whoever_has_most_makes_room(stack, redis, shared):
    async def joined():
        store = Store(retention=Retention(text_bytes=100_000))
        state = SharedState(redis.url, store) if shared else State(store)
        stack.push_async_callback(state.close)
        await state.start()
        return state

    writer, text = await joined(), b"x" * 9000
    reader = await joined() if shared else writer
    addresses = [Address("light", "only"), *(Address(f"key {n % 3}", str(n)) for n in range(60))]
    for address in addresses:
        await writer.store(address, text, 600, 64_000)
    kept = [address for address in addresses if await reader.fetch(address)]
    assert (kept[0], kept[-1], len(kept)) == (addresses[0], addresses[-1], 10)
    assert min(int(address.name) for address in kept[1:]) >= 48


async def test_days_that_are_no_longer_kept_leave_redis(join):
    state, today = await join(), time.strftime("%Y-%m-%d")
    await state.publish({("2001-01-01", "a run"): [["ann"]], (today, "a run"): [["bob"]]}, today)
    assert await state.tallies() == {(today, "a run"): [["bob"]]}
