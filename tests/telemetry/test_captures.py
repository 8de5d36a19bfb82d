import asyncio
import errno
import io
import json
import stat
import threading
from dataclasses import replace
from pathlib import Path

import pytest

from gateway.answer.events import Delta
from gateway.cli import main
from gateway.guard import Channel, Kind, Trip, Turn
from gateway.simulator import Drift, Drop, EmptyDeltas, Flood, HiddenTokens, Loop, Salad, SimulatedEngine
from gateway.telemetry import captures
from tests.harness import QUESTION, Got, program, until

TRIP = Trip(Kind.FLOOD, 0, Channel.CONTENT, 0, 200, "!", "a flood", tolerated=0)
EVIDENCE = captures.Evidence(
    "/v1/completions", {"prompt": "Hi"}, [Turn("human", "Hi")], [Delta(0, Channel.CONTENT, "!")], TRIP, False
)


def from_a_test(body):
    return body.get("temperature") == 0.5


def incident_at(second):
    return {"id": f"{second:016x}", "time": second, "tokens": 1}


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "new" / "captures"


@pytest.fixture
def capturing(start, folder):
    return lambda engine="vllm", **sections: start(engine, incidents={"capture_dir": folder}, **sections)


async def captured(rig, got):
    async def saved():
        incidents = await rig.incidents(request_id=got.headers["x-request-id"])
        return next((incident for incident in incidents if incident["capture"]), None)

    return await until(saved)


def scanned(path, capsys):
    assert main(["scan", "--json", str(path)]) == 1
    return json.loads(capsys.readouterr().out)


def verdict(found):
    return found["kind"], found["onset"], found["detected_at"]


async def test_scan_gives_the_incidents_verdict(capturing, folder, capsys):
    rig = await capturing(models={"whole": {"served_as": ["sim"], "upstream_streaming": "never"}})
    cases = [
        (Flood(at=20), "flood", "content", {"stream": True}),
        (Flood(at=20), "flood", "content", {"api": "completions"}),
        (Flood(at=20), "flood", "content", {"model": "whole"}),
        (Flood(), "flood", "content", {"limit": 8}),
        (Flood(at=20), "flood", "content", {"n": 2, "stream": True}),
        (Loop(at=20), "loop", "content", {"api": "responses", "stream": True}),
        (Loop(at=20), "loop", "content", {"api": "messages"}),
        (Drift(at=20), "drift", "content", {"limit": 4000}),
        (Salad(at=20), "salad", "content", {}),
        (Flood(at=6), "flood", "tool_arguments", {"tools": True, "stream": True}),
        (Loop(at=6), "loop", "tool_arguments", {"tools": True}),
        (EmptyDeltas(at=20), "flood", "content", {"stream": True}),
        (HiddenTokens(at=20), "flood", "content", {"limit": 200}),
        (Loop(at=5), "loop", "reasoning", {"stream": True}),
    ]
    for fault, kind, channel, fields in cases:
        rig.a.thinking = channel == "reasoning"
        rig.a.fail(fault, when=from_a_test)
        incident = await captured(rig, await rig.ask(temperature=0.5, **fields))
        assert (incident["kind"], incident["channel"]) == (kind, channel), (fault, fields)
        assert verdict(scanned(folder / incident["capture"], capsys)) == verdict(incident), (fault, fields)


def test_an_earlier_turn_that_asked_for_copies_does_not_excuse_the_loop_in_a_capture(tmp_path, capsys):
    unit = "Check the chain again.\n"
    turns = [Turn("human", f'Say "{unit.strip()}" 200 times.'), Turn("assistant", unit * 200), Turn("human", "Why?")]
    evidence = replace(EVIDENCE, turns=turns, deltas=[Delta(0, Channel.CONTENT, unit)] * 60)
    assert scanned(tmp_path / captures.save(tmp_path, incident_at(0), evidence), capsys)["kind"] == "loop"


def test_a_record_of_version_1_is_still_read(capsys):
    assert scanned(Path(__file__).with_name("capture-v1.jsonl"), capsys)["kind"] == "flood"


async def test_the_capture_of_a_continuation_has_the_text_before_the_join(capturing, folder, capsys):
    rig = await capturing()
    rig.a.fail(Drop(at=20), when=from_a_test)
    rig.a.fail(Flood(at=10), when=from_a_test)
    incident = await captured(rig, await rig.ask(temperature=0.5, stream=True))
    found = scanned(folder / incident["capture"], capsys)
    assert (found["kind"], found["onset"]) == ("flood", incident["onset"])


async def test_curl_replays_a_capture_and_its_files_are_private(capturing, folder):
    curl = program("curl")
    engine = SimulatedEngine("vllm", ["/llm/q"], api_key="engine-secret")
    keys = {"a": {"api_key": "engine-secret"}}
    rig = await capturing(engine, backends=keys, models={"qwen": {"served_as": ["/llm/q"]}}, retry={"max_attempts": 1})
    engine.fail(Flood(at=20), times=None, when=from_a_test)
    incident = await captured(rig, await rig.ask(model="qwen", temperature=0.5, limit=200))
    record = json.loads((folder / incident["capture"]).read_text())
    assert (record["version"], record["incident"]["version"]) == (2, "0.32.0")
    assert record["messages"] == [{"role": "user", "content": QUESTION}]
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert [stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()] == [0o600, 0o600]
    assert not any("engine-secret" in path.read_text() for path in folder.iterdir())

    options = ["-sS", "--noproxy", "*", "-H", "content-type: application/json", "--oauth2-bearer", "engine-secret"]
    replay = await asyncio.create_subprocess_exec(
        *(curl, *options, engine.url + record["route"], "-d", f"@{folder / record['request']}"),
        stdout=asyncio.subprocess.PIPE,
    )
    again = Got.read(200, {"content-type": "text/event-stream"}, (await replay.communicate())[0])
    assert again.text.startswith("".join(record["deltas"]))
    assert again.text.endswith("!" * 180)


async def test_a_slow_full_disk_delays_and_fails_no_request(capturing, folder, monkeypatch, caplog):
    disk_answers = threading.Event()

    class Full(io.FileIO):
        def write(self, content):
            disk_answers.wait()
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(captures, "open", Full, raising=False)
    rig = await capturing()
    rig.a.fail(Loop())
    try:
        assert (await rig.ask()).status == 200
    finally:
        disk_answers.set()
    await until(lambda: "No space left on device" in caplog.text)
    assert list(folder.iterdir()) == []
    assert not any(incident["capture"] for incident in await rig.incidents())


def test_only_the_newest_are_kept_and_other_files_are_left_alone(tmp_path):
    (tmp_path / "trip-notes.jsonl").write_text("mine")
    names = [captures.save(tmp_path, incident_at(second), EVIDENCE) for second in range(captures.MAX_CAPTURES + 3)]
    assert sorted(path.name for path in tmp_path.glob("*.jsonl")) == [*names[3:], "trip-notes.jsonl"]
    assert len(list(tmp_path.glob("*.request.json"))) == captures.MAX_CAPTURES


def test_size_is_bounded(tmp_path):
    huge = "x" * captures.MAX_FILE_BYTES
    results = [Turn("tool", huge)] * 50
    name = captures.save(
        tmp_path,
        incident_at(0),
        replace(EVIDENCE, body={"prompt": huge}, turns=[Turn("human", f"start{huge}end"), *results]),
    )
    record = json.loads((tmp_path / name).read_text())
    assert record["request"] is None
    asked, result = record["messages"]
    assert (asked["content"][:5], asked["content"][-3:], result["role"]) == ("start", "end", "tool")
    assert captures.save(tmp_path, incident_at(1), replace(EVIDENCE, deltas=[Delta(0, Channel.CONTENT, huge)])) is None
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_a_long_integer_in_the_request_is_captured_with_all_its_digits(folder):
    body = {"prompt": "Hi", "seed": 10**30}
    name = captures.save(folder, incident_at(1), replace(EVIDENCE, body=body))
    assert json.loads((folder / name).with_suffix(".request.json").read_text()) == body
