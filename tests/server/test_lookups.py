"""A request's story, usage by day, and the history that the page plots."""

import asyncio
import csv
import io
import json
import logging
import pkgutil
import threading
import time

import pytest

from gateway.mend import Mend
from gateway.simulator import Drop, Flood, HttpError, Pause, SimulatedEngine
from gateway.store import Story, day_of
from gateway.telemetry import AttemptReport, Place, Trace
from tests.harness import APIS, PATHS, QUESTION, until

AUTH = {"keys": {"ann": "anns-secret-key-1", "bob": "bobs-secret-key-1"}, "admin_key": "open-sesame-1234"}
ANN, BOB, ADMIN = ({"x-api-key": key} for key in (*AUTH["keys"].values(), AUTH["admin_key"]))
DAY = 86_400


def named(request_id):
    return {"x-request-id": request_id}


def used_earlier(rig, days_ago, key="ann"):
    when = time.time() - days_ago * DAY
    story = Story("id", when, key, "sim", "", "ok", None, 1, 0, None, 100, 40, 7, "stop", "", "[]")
    rig.service.store.batch.add_usage(when, "an earlier run", story)
    return day_of(when)


async def usage_csv(rig, **options):
    async with rig.http.get(f"{rig.url}/admin/usage", **options) as response:
        assert response.content_type == "text/csv"
        return list(csv.DictReader(io.StringIO((await response.read()).decode("utf-8-sig"), newline="")))


@pytest.mark.parametrize("api", APIS)
async def test_a_sound_request_has_a_story_and_its_log_line_has_the_same_figures(start, api, caplog):
    caplog.set_level(logging.INFO, "gateway")
    rig = await start("vllm", auth=AUTH)
    got = await rig.ask(api, stream=True, headers=ANN)
    story = await rig.get(f"/admin/requests/{got.headers['x-request-id']}", headers=ADMIN)
    expected = {"key": "ann", "model": "sim", "route": PATHS[api], "outcome": "ok", "finish_reason": "stop"}
    expected |= {"completion_tokens": 60, "mends": [], "incidents": []}
    assert {name: story[name] for name in expected} == expected
    assert [(each["backend"], each["outcome"], each["tokens"]) for each in story["attempts"]] == [("a", "ok", 60)]
    assert story["prompt_tokens"] > 0
    assert 0 <= story["queue_seconds"] <= story["first_token_seconds"] <= story["seconds"]
    assert QUESTION not in str(story)
    (logged,) = [record.fields for record in caplog.records if record.message == "request"]
    for name in ("prompt_tokens", "cached_tokens", "finish_reason", "queue_seconds", "first_token_seconds", "seconds"):
        assert logged[name] == story[name]


async def test_a_story_tells_of_each_attempt_and_of_a_refusal(rig):
    rig.a.fail(Flood(at=20))
    await rig.ask(stream=True, headers=named("a/b c?"))
    story = await rig.get("/admin/requests/a%2Fb%20c%3F")
    assert [(each["backend"], each["outcome"]) for each in story["attempts"]] == [("a", "flood"), ("b", "ok")]
    assert [each["kind"] for each in story["incidents"]] == ["rescue", "flood"]
    await rig.ask(model="a client's words", headers=named("typo"))
    story = await rig.get("/admin/requests/typo")
    assert (story["model"], story["code"], story["attempts"]) == (None, "model_not_found", [])


async def test_a_story_tells_of_the_wait_in_the_queue(start):
    rig = await start("vllm", backends={"a": {"max_concurrency": 1}})
    rig.a.fail(pause := Pause(at=5), when=lambda body: QUESTION in str(body))
    first = asyncio.create_task(rig.ask())
    await until(lambda: rig.a.running)
    second = asyncio.create_task(rig.ask(headers=named("second")))
    await until(lambda: rig.service.balancer.dispatcher.queue)
    await asyncio.sleep(0.05)
    pause.until.set()
    await asyncio.gather(first, second)
    story = await rig.get("/admin/requests/second")
    assert 0.045 <= story["queue_seconds"] <= story["first_token_seconds"]


async def test_an_id_is_matched_whole_or_by_the_short_form_that_the_page_shows(rig):
    ids = "nightly-eval-17", "0123456789abcdef", "twice", "twice", "aaaabbbbcccc1", "aaaabbbbcccc2"
    for limit, request_id in enumerate(ids, 1):
        await rig.ask(limit=limit, headers=named(request_id))
    for request_id in ("nightly-eval-1", "nightly-eval", "aaaabbbbcccc", "0123", "%"):
        assert (await rig.send("GET", f"/admin/requests/{request_id}")).status == 404
    assert (await rig.get("/admin/requests/0123456789ab"))["id"] == "0123456789abcdef"
    story = await rig.get("/admin/requests/twice")
    assert [each["completion_tokens"] for each in (story, *story["earlier"])] == [4, 3]


async def test_only_the_admin_key_asks_and_a_stranger_leaves_no_story(start):
    rig = await start("vllm", auth=AUTH)
    assert (await rig.ask(headers=named("stranger"))).status == 401
    assert (await rig.send("GET", "/admin/requests/stranger", headers=ADMIN)).status == 404
    for path in ("requests/x", "usage", "history", "incidents"):
        assert (await rig.send("GET", f"/admin/{path}", headers=ANN)).status in (401, 403)


async def test_a_mend_is_in_the_story_a_metric_and_the_incidents_where_a_requests_is_told_once(rig):
    for number in range(3):
        trace = Trace(f"turn-{number}", PATHS["chat"], model="sim", attempts=1)
        trace.mended(Mend.EFFORT, Mend.CALL_ID, Mend.CALL_ID)
        trace.steps.append(
            AttemptReport(Place("a", "vllm", None, "sim", "sim"), None, None, None, 1, None, None, 1, 1, 0)
        )
        rig.service.telemetry.request_ended(trace, None)
    assert (await rig.get("/admin/requests/turn-2"))["mends"] == ["effort", "call_id"]
    assert [await rig.metric("mends_total", model="sim", kind=kind) for kind in ("effort", "call_id")] == [3, 3]
    told = [each["mend"] for each in await rig.incidents(backend="a") if each["kind"] == "mended"]
    assert sorted(told) == ["call_id", "call_id", "call_id", "effort"]


async def test_a_filter_finds_incidents_that_a_thousand_others_have_followed(rig):
    rig.a.fail(Flood(at=20))
    await rig.ask(headers=named("long ago"))
    for _ in range(1050):
        rig.service.telemetry.calls_repeated(Trace("noise", ""), Place("z", "vllm", None, "other", "other"), 3)
    assert len(await rig.incidents()) == 1000
    for wanted in ({"backend": "a"}, {"model": "sim"}, {"request_id": "long ago"}):
        assert "flood" in [each["kind"] for each in await rig.incidents(**wanted)]


async def test_usage_is_by_day_key_and_model_for_a_range(start):
    rig = await start(SimulatedEngine("vllm", ["sim", "other"]), auth=AUTH)
    answers = [await rig.ask(headers=key, model=model) for key, model in ((ANN, "sim"), (ANN, "sim"), (BOB, "other"))]
    last_week, too_old, today = used_earlier(rig, 7), used_earlier(rig, 40), day_of(time.time())

    async def accounts(**parameters):
        rows = (await rig.get("/admin/usage", params=parameters, headers=ADMIN))["usage"]
        assert [{name: str(value) for name, value in row.items()} for row in rows] == await usage_csv(
            rig, params=parameters | {"format": "csv"}, headers=ADMIN
        )
        return [tuple(row.values()) for row in rows]

    prompt = answers[0].usage["prompt_tokens"]
    old = last_week, "ann", "sim", 1, 100, 40, 7
    found = await accounts()
    assert [(*row[:5], row[6]) for row in found[1:]] == [
        (today, "ann", "sim", 2, 2 * prompt, 120),
        (today, "bob", "other", 1, prompt, 60),
    ]
    assert await accounts(**{"from": too_old, "to": last_week}) == [old] == found[:1]
    assert await accounts(**{"from": today}) == found[1:]
    assert await accounts(key="bob") == await accounts(model="other") == found[2:]
    totals = (await rig.get("/admin/status", headers=ADMIN))["usage"]
    assert [(row["key"], row["requests"]) for row in totals] == [("ann", 3), ("bob", 1)]


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("from=12/01/2026", "from: "),
        ("to=2026-02-30", "to: "),
        ("from=2026-02-02&to=2026-02-01", "later than"),
        ("from=2020-02-01&to=2020-02-02", "state.keep_days"),
        ("format=xlsx", "format: "),
        ("since=2026-02-01", "no parameter 'since'"),
    ],
)
async def test_a_question_about_usage_that_is_unclear_is_refused(start, query, words):
    got = await (await start("vllm")).send("GET", f"/admin/usage?{query}")
    assert (got.status, words in got.error["message"]) == (400, True)


@pytest.mark.parametrize(
    ("route", "work"),
    [
        ("status", "gateway.telemetry.usage._as_tallies"),
        ("usage", "gateway.telemetry.usage._summed"),
        ("usage?format=csv", "gateway.server.lookups.as_csv"),
    ],
)
async def test_clients_are_served_while_usage_is_summed(start, monkeypatch, route, work):
    rig, summing, served = await start("vllm"), threading.Event(), threading.Event()
    real = pkgutil.resolve_name(work)

    def after_the_client(*arguments):
        summing.set()
        assert served.wait(10)
        return real(*arguments)

    monkeypatch.setattr(work, after_the_client)
    asking = asyncio.create_task(rig.http.get(f"{rig.url}/admin/{route}"))
    await until(summing.is_set)
    assert (await rig.ask(limit=5)).finishes
    served.set()
    async with await asking as response:
        assert response.status == 200


async def test_a_keys_name_stays_text_in_a_spreadsheet(start):
    rig = await start("vllm")
    active, plain = ["=1+1", "+a", "-a", "@a", "\t=a", " =a", "007", "＝a"], ["ann", 'a,"b"\nc', "zoë"]
    for name in active + plain:
        used_earlier(rig, 0, name)
    rows = await usage_csv(rig, headers={"accept": "text/csv"})
    assert {row["key"] for row in rows} == {*plain, *(f"'{name}" for name in active)}


@pytest.mark.parametrize(("span", "steps", "step_seconds"), [("day", 48, 1800), ("month", 30, DAY)])
async def test_the_history_has_endings_tokens_speeds_and_marks(start, span, steps, step_seconds):
    rig = await start(SimulatedEngine("vllm", tokens_per_second=1000), auth=AUTH)
    rig.service.store.batch.count(time.time() - 3 * DAY, "answers", "failed", 5)
    sound = await rig.ask(stream=True, headers=ANN)
    rig.a.fail(Drop(at=0), times=None)
    assert (await rig.ask(headers=BOB)).status == 502
    await rig.ask(headers=BOB, model="typo")
    rig.a.heal()
    rig.a.fail(Flood(), times=None)
    await rig.send("POST", "/admin/backends/a/check", headers=ADMIN)

    history = await rig.get(f"/admin/history?span={span}", headers=ADMIN)
    assert history["step_seconds"] == step_seconds
    assert history["start"] + (steps - 1) * step_seconds <= time.time() < history["start"] + (steps + 1) * step_seconds
    assert {len(series) for name in ("answers", "tokens", "speeds") for series in history[name].values()} == {steps}
    answers = {result: sum(counts) for result, counts in history["answers"].items() if any(counts)}
    assert answers == {"whole": 1, "failed": 1 if span == "day" else 6}
    story = await rig.get(f"/admin/requests/{sound.headers['x-request-id']}", headers=ADMIN)
    assert sum(history["tokens"]["ann"]) == story["prompt_tokens"] + 60
    assert [speed > 0 for speed in history["speeds"]["a"] if speed is not None] == [True]
    assert ("quarantined", "a") in [(event["kind"], event["backend"]) for event in history["events"]]


async def test_the_cached_tokens_that_an_engine_reports_are_in_the_story_and_in_usage(start):
    rig = await start("vllm")
    usage = {"prompt_tokens": 90, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 64}}
    chunk = {"choices": [{"index": 0, "delta": {"content": "The moon."}, "finish_reason": "stop"}], "usage": usage}
    stream = f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode()
    rig.a.fail(HttpError(200, body=stream, content_type="text/event-stream"), when=lambda body: QUESTION in str(body))
    assert (await rig.ask(stream=True, headers=named("warm"))).text == "The moon."
    (used,) = (await rig.get("/admin/usage"))["usage"]
    assert used["cached_tokens"] == (await rig.get("/admin/requests/warm"))["cached_tokens"] == 64
