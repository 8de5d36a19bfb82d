"""Whatever is wrong with the file, it costs no request and destroys nothing, and the status names it."""

import json
import resource
import sqlite3
import threading
from contextlib import closing

import psutil
import pytest

from gateway.store import database, file
from gateway.store.schema import PAGE_BYTES
from tests.harness import PATIENCE_SECONDS, process, until
from tests.store.kit import delete, gateway_on, problem_of, requests_used, response_status, sql, story_status


async def is_sound(gateway):
    return await problem_of(gateway) is None


async def converse(gateway):
    """Two requests, the second of which needs the first one's stored response. Gives the first."""
    first = await gateway.ask("responses")
    assert (await gateway.ask("responses", "Why?", previous_response_id=first.body["id"])).status == 200
    assert await story_status(gateway, first) == 200
    return first


def overwrite(path, offset, content):
    with path.open("r+b") as opened:
        opened.seek(offset)
        opened.write(content)


def another_programs(path):
    path.unlink()
    sql(path, "CREATE TABLE recipes (name)")
    path.chmod(0o644)


def root_of_requests(path):
    ((page,),) = sql(path, "SELECT rootpage FROM sqlite_master WHERE name = 'requests'")
    return (page - 1) * PAGE_BYTES


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda path: path.write_text("backends: {}\n" * 100), "is damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "is damaged"),
        (lambda path: overwrite(path, root_of_requests(path), b"\xff" * PAGE_BYTES), "is damaged"),
        (lambda path: sql(path, "UPDATE incidents SET json = '{\"id'"), "is damaged"),
        (lambda path: sql(path, "PRAGMA user_version = 2"), "is of a newer version (format 2)"),
        (another_programs, "belongs to another program"),
    ],
    ids=["no database", "cut short", "one bad page", "one bad value", "newer", "foreign"],
)
async def test_a_file_that_cannot_be_read_is_left_as_it_is_until_it_is_moved(engine, path, spoil, words):
    async with gateway_on(path, engine) as gateway:
        await converse(gateway)
    spoil(path)
    before = path.read_bytes(), path.stat().st_mode
    async with gateway_on(path, engine) as gateway:
        got = await converse(gateway)
        assert f"the state file {path} {words}" in await problem_of(gateway)
        assert words in (await gateway.get("/admin/usage"))["problem"]
        await gateway.send("POST", "/admin/backends/a/drain")
        assert (path.read_bytes(), path.stat().st_mode) == before
        path.rename(path.with_suffix(".old"))
        await until(lambda: is_sound(gateway))
    async with gateway_on(path, engine) as gateway:
        assert (await requests_used(gateway), await response_status(gateway, got)) == (2, 200)
        assert gateway.backend("a").drained_since


async def test_with_no_place_to_write_it_runs_from_memory(engine, tmp_path):
    (tmp_path / "a file").touch()
    async with gateway_on(tmp_path / "a file" / "gateway.db", engine) as gateway:
        await converse(gateway)
        assert await requests_used(gateway) == 2
        assert "cannot be written" in await problem_of(gateway)


@pytest.mark.parametrize("lock", ["IMMEDIATE", "EXCLUSIVE"])
async def test_what_happens_under_a_lock_is_written_once_it_ends(engine, path, lock, monkeypatch):
    monkeypatch.setattr(file, "LOCK_SECONDS", 0.01)
    async with gateway_on(path, engine) as gateway:
        before = await converse(gateway)
        with closing(sqlite3.connect(path, isolation_level=None)) as other:
            other.execute(f"BEGIN {lock}")
            during = await converse(gateway)
            await delete(gateway, before)
            assert "is locked by another program" in await problem_of(gateway)
        await until(lambda: is_sound(gateway))
        assert await requests_used(gateway) == 4
    async with gateway_on(path, engine) as gateway:
        assert await requests_used(gateway) == 4
        assert [await response_status(gateway, got) for got in (before, during)] == [404, 200]


async def test_a_file_that_is_locked_at_the_start_is_read_back_later(engine, path, monkeypatch):
    monkeypatch.setattr(file, "LOCK_SECONDS", 0.01)
    async with gateway_on(path, engine) as gateway:
        got = await converse(gateway)
        await gateway.send("POST", "/admin/backends/a/drain")
    with closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        async with gateway_on(path, engine) as gateway:
            await converse(gateway)
            assert "is locked" in await problem_of(gateway)
            other.close()
            await until(lambda: gateway.backend("a").drained_since)
            await until(lambda: is_sound(gateway))
            assert (await requests_used(gateway), await response_status(gateway, got)) == (4, 200)


async def test_a_full_disk_still_gives_what_it_holds(engine, path, monkeypatch):
    def with_no_room(path, open_file=file.open_file):
        (db := open_file(path)).execute("PRAGMA max_page_count = 1")
        return db

    async with gateway_on(path, engine) as gateway:
        before = await converse(gateway)
    monkeypatch.setattr(file, "open_file", with_no_room)
    async with gateway_on(path, engine) as gateway:
        await converse(gateway)
        assert "is on a full disk" in await problem_of(gateway)
        assert (await requests_used(gateway), await response_status(gateway, before)) == (4, 200)


@pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="only Linux can limit another process's files")
async def test_writes_that_the_system_refuses_are_made_up_for(engine, path, tmp_path):
    config = {"backends": {"a": {"url": engine.url}}, "state": {"path": str(path)}, "responses": {"keep_for": 600}}
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    async with process("serve", "--config", tmp_path / "config.yaml") as gateway:
        await converse(gateway)
        child = psutil.Process(gateway.process.pid)
        usual = child.rlimit(resource.RLIMIT_FSIZE)
        child.rlimit(resource.RLIMIT_FSIZE, (path.stat().st_size, usual[1]))
        await converse(gateway)
        assert "cannot be written" in await problem_of(gateway)
        await gateway.printed("WARNING the state file .* cannot be written")
        child.rlimit(resource.RLIMIT_FSIZE, usual)
        await gateway.printed("the state file is being written again")
    assert sql(path, "SELECT sum(requests) FROM usage") == [(4,)]
    assert sql(path, "PRAGMA integrity_check") == [("ok",)]


async def test_a_file_that_is_deleted_under_the_gateway_is_made_again(engine, path):
    async with gateway_on(path, engine) as gateway:
        await converse(gateway)
        path.unlink()
        got = await converse(gateway)
        await until(path.exists)
    async with gateway_on(path, engine) as gateway:
        assert await story_status(gateway, got) == 200


async def test_no_request_waits_for_a_disk_that_hangs(engine, path, monkeypatch):
    answers, save = threading.Event(), database.Database._save
    async with gateway_on(path, engine) as gateway:
        try:
            monkeypatch.setattr(database.Database, "_save", lambda *arguments: answers.wait() and save(*arguments))
            monkeypatch.setattr("gateway.store.store.STALL_SECONDS", 0.2)
            first = await gateway.ask("responses")
            await until(lambda: problem_of(gateway))
            assert (await gateway.ask("responses", "Why?", previous_response_id=first.body["id"])).status == 200
            lookup = await gateway.send("GET", f"/admin/requests/{first.headers['x-request-id']}")
            assert "is not answering" in lookup.error["message"]
        finally:
            monkeypatch.setattr("gateway.store.store.STALL_SECONDS", 20)
            answers.set()
        assert await requests_used(gateway) == 2


async def test_a_drain_holds_while_a_large_file_is_still_being_checked(engine, path, monkeypatch):
    async with gateway_on(path, engine) as gateway:
        await gateway.send("POST", "/admin/backends/a/drain")
    done = threading.Event()
    monkeypatch.setattr(file, "check", lambda db: done.wait(PATIENCE_SECONDS))
    monkeypatch.setattr("gateway.store.store.STALL_SECONDS", 0.2)
    async with gateway_on(path, engine) as gateway:
        await until(lambda: gateway.backend("a").drained_since)
        assert "is still being checked" in await until(lambda: problem_of(gateway))
        done.set()
        await until(lambda: is_sound(gateway))
