"""What outlives the gateway's process."""

import asyncio
import gzip
import json
import os
import stat
import time
from pathlib import Path

from gateway.simulator import Flood
from gateway.store import Retention, Store
from tests.harness import QUESTION, clients_requests, process, until
from tests.store.kit import delete, gateway_on, problem_of, requests_used, response_status, sql, story_status

FORMAT_1 = Path(__file__).with_name("format-1.db.gz")
FORMAT_1_WRITTEN = 1798580042
"""A moment just after the fixture was made."""


async def test_a_kill_loses_nothing_that_is_two_seconds_old(engine, path, tmp_path):
    config = {"backends": {"a": {"url": engine.url}}, "state": {"path": str(path)}, "responses": {"keep_for": 600}}
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    async with process("serve", "--config", tmp_path / "config.yaml") as first:
        await first.send("POST", "/admin/backends/a/drain")
        await first.send("POST", "/admin/backends/a/resume")
        engine.fail(Flood(at=20), when=lambda body: QUESTION in str(body))
        rescued, stored = await first.ask(), await first.ask("responses")
        await asyncio.sleep(2)  # This is the promise itself, and nothing here may prompt a write.
        first.process.kill()
    async with process("serve", "--config", tmp_path / "config.yaml") as second:
        story = await second.get(f"/admin/requests/{rescued.headers['x-request-id']}")
        assert [attempt["outcome"] for attempt in story["attempts"]] == ["flood", "ok"]
        assert await requests_used(second) == 2
        assert {"flood", "rescue", "draining"} <= {each["kind"] for each in await second.incidents()}
        assert (await second.ask("responses", "Why?", previous_response_id=stored.body["id"])).status == 200
        assert QUESTION in str(clients_requests(engine)[-1].body)
        await second.send("POST", "/admin/backends/a/drain")
        second.process.kill()
    async with process("serve", "--config", tmp_path / "config.yaml") as third:
        assert (await third.get("/admin/status"))["backends"][0]["state"] == "draining"


async def test_serve_needs_nothing_set_and_only_its_owner_can_read_the_file(engine):
    async with process("serve", "--backend", engine.url, umask=0) as gateway:
        expected = Path(os.environ["XDG_STATE_HOME"], "llm-gateway", f"{gateway.url.rpartition(':')[2]}.db")
        assert (await gateway.get("/admin/status"))["store"] == {
            "path": str(expected),
            "keep_days": 30,
            "problem": None,
        }
        assert [stat.S_IMODE(each.stat().st_mode) for each in (expected, expected.parent)] == [0o600, 0o700]


async def test_a_file_that_others_could_read_is_made_private(engine, path):
    path.parent.mkdir()
    path.touch()
    path.chmod(0o664)
    async with gateway_on(path, engine):
        assert stat.S_IMODE(path.stat().st_mode) == 0o600


async def test_a_quarantine_is_read_back_with_its_evidence(engine, path):
    engine.fail(Flood(), times=None)
    async with gateway_on(path, engine) as first:
        await first.send("POST", "/admin/backends/a/check")
        assert first.quarantined("a")
    async with gateway_on(path, engine) as second:
        (replica,) = (await second.get("/admin/status"))["backends"][0]["replicas"]
        assert (replica["state"], replica["evidence"]["kind"]) == ("quarantined", "flood")
        assert [event["kind"] for event in (await second.get("/admin/history"))["events"]] == ["quarantined"]


async def test_a_quarantine_that_is_read_back_is_settled_at_once(engine, path):
    engine.fail(Flood(), times=None)
    async with gateway_on(path, engine, health={"cooldown": 300}) as first:
        await first.send("POST", "/admin/backends/a/check")
        assert first.quarantined("a")
    engine.heal()
    async with gateway_on(path, engine, health={"cooldown": 300}) as second:
        await until(lambda: not second.quarantined("a"))
        assert "readmitted" in [incident["kind"] for incident in await second.incidents()]


async def test_restarts_of_an_engine_are_counted_across_the_gateways_own(engine, path):
    engine.fail(Flood(), times=None)
    sections = {"backends": {"a": {"url": engine.url, "restart": ["true"]}}, "health": {"max_restarts": 1}}

    async def restarts(gateway):
        return [incident["kind"] for incident in await gateway.incidents()].count("restarted")

    async with gateway_on(path, engine, **sections) as first:
        await first.send("POST", "/admin/backends/a/check")
        await until(lambda: restarts(first))
    sections["health"]["cooldown"] = 0.01
    async with gateway_on(path, engine, **sections) as second:
        await until(lambda: second.backend("a").gave_up)
        assert await restarts(second) == 1


async def test_a_stop_writes_what_is_left_and_a_deletion_lasts(engine, path, monkeypatch):
    monkeypatch.setattr("gateway.store.store.WRITE_SECONDS", 600)
    async with gateway_on(path, engine) as first:
        kept, deleted = await first.ask("responses"), await first.ask("responses")
    async with gateway_on(path, engine) as second:
        await delete(second, deleted)
    async with gateway_on(path, engine) as third:
        assert [await response_status(third, got) for got in (kept, deleted)] == [200, 404]
        assert await story_status(third, deleted) == 200


async def test_two_gateways_may_share_a_file(engine, path):
    async with gateway_on(path, engine) as one, gateway_on(path, engine) as other:
        await asyncio.gather(*(gateway.ask() for gateway in (one, other) for _ in range(5)))
        await until(lambda: sql(path, "SELECT sum(requests) FROM usage") == [(10,)])


async def test_memory_can_be_asked_for_and_the_path_cannot_change_on_reload(engine, path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with gateway_on(":memory:", engine) as gateway:
        assert await story_status(gateway, await gateway.ask()) == 200
        assert await problem_of(gateway) is None
        await gateway.reload(state={"path": path})
        assert "state.path: cannot change" in (await gateway.get("/admin/status"))["reload"]["error"]
    assert not os.listdir(tmp_path)


async def test_a_store_that_was_never_started_makes_no_file(path):
    store = Store(path, Retention())
    await store.flush()
    await store.close()
    assert not path.parent.exists()


async def test_a_file_of_format_1_opens_whole(engine, path, monkeypatch):
    """The fixture is never made again: every later release must open these very bytes."""
    path.parent.mkdir()
    path.write_bytes(gzip.decompress(FORMAT_1.read_bytes()))
    real_time, shift = time.time, FORMAT_1_WRITTEN - time.time()
    monkeypatch.setattr(time, "time", lambda: real_time() + shift)
    auth = {"keys": {"ann": "anns-secret-key-1"}, "admin_key": "open-sesame-1234"}
    ann, admin = {"x-api-key": "anns-secret-key-1"}, {"x-api-key": "open-sesame-1234"}
    engine.fail(Flood(), times=None)
    async with gateway_on(path, engine, auth=auth, responses={"keep_for": 86_400}) as gateway:
        status = await gateway.get("/admin/status", headers=admin)
        (backend,) = status["backends"]
        assert (status["store"]["problem"], backend["state"]) == (None, "draining")
        assert (backend["replicas"][0]["quarantined"], backend["replicas"][0]["evidence"]["kind"]) == (True, "doubtful")

        story = await gateway.get("/admin/requests/rescued-1", headers=admin)
        assert (story["key"], story["model"], story["outcome"]) == ("ann", "sim", "rescued")
        assert [attempt["outcome"] for attempt in story["attempts"]] == ["flood", "ok"]
        assert [incident["kind"] for incident in story["incidents"]] == ["rescue", "flood"]

        (used,) = (await gateway.get("/admin/usage", headers=admin))["usage"]
        assert (used["day"], used["key"], used["requests"], used["completion_tokens"]) == ("2026-12-29", "ann", 2, 120)
        history = await gateway.get("/admin/history", headers=admin)
        assert (sum(history["answers"]["whole"]), sum(history["answers"]["rescued"])) == (1, 1)

        ((response_id,),) = sql(path, "SELECT name FROM texts")
        response = await gateway.get(f"/v1/responses/{response_id}", headers=ann)
        assert (response["id"], response["status"]) == (response_id, "completed")
