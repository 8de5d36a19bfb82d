"""The file's bounds, and that what is deleted is gone from its bytes."""

import random
import re
import time

import pytest

from gateway.simulator import Loop
from gateway.state import local
from gateway.store import Record, Retention, Story, Text, queries, retention
from gateway.store.batch import Batch
from gateway.store.database import Database
from tests.harness import QUESTION, until
from tests.store.kit import SECRET, delete, gateway_on, on_disk, response_status, sql, story_status

DAY = 86_400


def story(number, when):
    return Story(f"id-{number}", when, "ann", "sim", "/v1/messages", "ok", None, 1, 0, 0.1, 9, 0, 60, "stop", "", "[]")


def incident(number, when, **details):
    return {"id": str(number), "time": when, "kind": "flood", "request_id": f"id-{number}"} | details


@pytest.fixture
def database(path):
    (opened := Database(path)).open(Retention())
    yield opened
    opened.close()


async def test_a_request_leaves_no_text_unless_it_is_a_stored_response(engine, path):
    async with gateway_on(path, engine) as gateway:
        answers = [await gateway.ask(api, SECRET) for api in ("chat", "messages", "completions")]
        answers += [await gateway.ask("responses", SECRET, store=False), await gateway.ask(model=SECRET)]
        assert {await story_status(gateway, got) for got in answers} == {200}
    assert SECRET.encode() not in on_disk(path)
    assert answers[0].text[:30].encode() not in on_disk(path)


@pytest.mark.parametrize("how", ["deleted", "expired", "pushed out", "switched off"])
async def test_a_response_is_gone_from_the_files_bytes(engine, path, how):
    limits = {"keep_for": 600, "max_mb_per_key": 0.001}
    async with gateway_on(path, engine, responses=limits) as gateway:
        got = await gateway.ask("responses", SECRET)
        await until(lambda: SECRET.encode() in on_disk(path))
        if how == "deleted":
            await delete(gateway, got)
        elif how == "pushed out":
            await gateway.ask("responses")
        else:
            await gateway.reload(**gateway.sections | {"responses": {"keep_for": 0.01 if how == "expired" else 0}})
        await until(lambda: SECRET.encode() not in on_disk(path))
        await gateway.reload(**gateway.sections)
        assert await response_status(gateway, got) == 404
    async with gateway_on(path, engine, responses=limits) as gateway:
        assert await response_status(gateway, got) == 404


@pytest.mark.parametrize("change", [{"incidents": {"excerpts": False}}, {"keep_days": 1e-9}])
async def test_excerpts_are_gone_from_the_files_bytes(engine, path, change):
    engine.fail(Loop(sentence=f" Then {SECRET} again."), times=None)
    async with gateway_on(path, engine) as gateway:
        await gateway.ask()
        await gateway.send("POST", "/admin/backends/a/drain")
    assert b"7-41-19" in on_disk(path)
    async with gateway_on(path, engine, **change) as gateway:
        assert b"7-41-19" not in on_disk(path)
        assert "7-41-19" not in str(await gateway.incidents())
    assert QUESTION.encode() not in on_disk(path)


@pytest.mark.parametrize("has_file", [True, False])
async def test_a_reload_that_switches_excerpts_off_takes_them_from_every_answer(engine, path, has_file, monkeypatch):
    monkeypatch.setattr(local, "MAX_ENTRIES", 1)  # The trips then leave the journal.
    engine.fail(Loop(sentence=f" Then {SECRET} again."), times=None)
    async with gateway_on(path if has_file else ":memory:", engine) as gateway:

        async def tells():
            routes = "status", "incidents", "incidents?backend=a"
            return ["7-41-19" in str(await gateway.get(f"/admin/{route}")) for route in routes]

        await gateway.ask()
        await gateway.send("POST", "/admin/backends/a/check")
        assert await tells() == [True] * 3
        await gateway.reload(**gateway.sections | {"incidents": {"excerpts": False}})
        assert await tells() == [False] * 3


def test_no_stale_copy_of_a_text_survives_the_rebalancing_of_pages(database, path):
    """SQLite's secure_delete alone fails this."""
    choices, live, now = random.Random(1), set(), time.time()
    for first in range(0, 600, 50):
        batch = Batch()
        for number in range(first, first + 50):
            live.add(number)
            content = b"<%d>" % number * choices.randint(5, 300)
            batch.mirror.put_text(("ann", str(number)), Text(now, now + 600, content))
        for number in choices.sample(sorted(live), 25):
            live.remove(number)
            batch.mirror.put_text(("ann", str(number)), None)
        database.write(batch, Retention())
        assert set(map(int, re.findall(rb"<(\d+)><\1>", path.read_bytes()))) == live


def test_everything_ages_out_but_a_record_lasts_its_own_time(database, path):
    batch, now = Batch(), time.time()
    for days in (1, 10):
        when = now - days * DAY
        batch.add_request(story(days, when))
        batch.add_usage(when, "run", story(days, when))
        batch.add_incident(incident(days, when))
        batch.count(when, "answers", "whole")
    batch.mirror.put_record("drain", Record(now - 10 * DAY, now + DAY, 1))
    batch.mirror.put_record("lapsed", Record(now - DAY, now, 1))
    tables = "requests", "usage", "incidents", "counts", "records"
    database.write(batch, Retention(days=30))
    assert [sql(path, f"SELECT count(*) FROM {table}")[0][0] for table in tables] == [2, 2, 2, 2, 1]
    database.write(Batch(), Retention(days=7))
    assert [sql(path, f"SELECT count(*) FROM {table}")[0][0] for table in tables] == [1, 1, 1, 1, 1]


def test_at_its_size_the_oldest_requests_go_and_usage_stays(database, path, monkeypatch):
    monkeypatch.setattr(retention, "LOG_BYTES", most := 400_000)
    now = time.time() - 100
    for first in range(0, 20_000, 500):
        batch = Batch()
        for number in range(first, first + 500):
            batch.add_request(each := story(number, now + number / 1000))
            batch.add_usage(now, "run", each)
        database.write(batch, Retention(text_bytes=0))
    assert path.stat().st_size < 1.25 * most
    found = [bool(database.read(lambda db, n=n: queries.stories(db, f"id-{n}"))) for n in (0, 10_000, 19_000, 19_999)]
    assert found == [False, False, True, True]
    assert sql(path, "SELECT requests FROM usage") == [(20_000,)]


def test_a_flood_of_incidents_is_bounded_and_spares_changes_of_state(database, path, monkeypatch):
    monkeypatch.setattr(retention, "MAX_INCIDENTS", 50)
    batch, now = Batch(), time.time() - 1000
    batch.add_incident(incident("first", now, kind="quarantined", request_id=None, excerpt="half a pair: \ud83d"))
    for number in range(1, 200):
        batch.add_incident(incident(number, now + number))
    database.write(batch, Retention())
    kept = [each["id"] for each in database.read(lambda db: queries.incidents(db, 1000))]
    assert kept == [*map(str, range(199, 149, -1)), "first"]
