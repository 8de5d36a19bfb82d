import json
import logging
import sys

import aiohttp
import pytest

from gateway.simulator import Flood, SimulatedEngine
from gateway.telemetry.logs import JsonFormatter, TextFormatter, fields
from tests.harness import process

HOSTILE = 'one\ntwo \x1b[2J \u2028 \x9b "three" \udcff'


def record_of(message, exc_info=None, **values):
    attributes = {"msg": message, "levelname": "INFO", "exc_info": exc_info}
    return logging.makeLogRecord(attributes | fields(**values))


def test_text_cannot_forge_a_line_or_drive_a_terminal():
    line = TextFormatter().format(record_of(HOSTILE, model=HOSTILE, backend="arc", attempts=0, key=""))
    assert line.isprintable()
    assert line.endswith(r'\"three\" \udcff" backend=arc attempts=0')
    try:
        raise ValueError(HOSTILE)
    except ValueError:
        first, *traceback = TextFormatter().format(record_of("failed", sys.exc_info())).split("\n")
    assert first.endswith("INFO    failed")
    assert "ValueError: one" in traceback[-2]
    assert all(line.startswith("    ") and line.isprintable() for line in traceback)


def test_json_is_one_line_whatever_it_holds():
    line = JsonFormatter().format(record_of("request", model=HOSTILE, attempts=2))
    assert line.isprintable()
    assert {"level": "info", "message": "request", "model": HOSTILE, "attempts": 2}.items() <= json.loads(line).items()


async def test_each_request_has_one_line_and_its_id_leads_from_the_error_to_the_incident():
    async with (
        SimulatedEngine("vllm") as engine,
        process("serve", "--backend", engine.url, "--log-format", "json") as gateway,
    ):
        sound = await gateway.ask(question="Who is Zebulon?", headers={"authorization": "Bearer sk-Zebulon"})
        with pytest.raises(aiohttp.WSServerHandshakeError):
            await gateway.http.ws_connect(f"{gateway.url}/v1/responses")
        unknown = await gateway.ask(model="nobody")
        engine.fail(Flood(at=5), times=None, when=lambda body: "user" in body)
        lost = await gateway.ask(stream=True, user="someone")
        request_id = lost.headers["x-request-id"]
        assert request_id in lost.error["message"]
        await gateway.printed(request_id)
        incidents = await gateway.incidents(request_id=request_id)
    assert [(incident["kind"], incident["outcome"]) for incident in incidents] == [("flood", "degenerate")] * 2

    entries = [entry for entry in map(json.loads, gateway.lines) if entry["message"] == "request"]
    assert [(entry["request_id"], entry["attempts"], entry["outcome"], entry["level"]) for entry in entries] == [
        (sound.headers["x-request-id"], 1, "ok", "info"),
        (unknown.headers["x-request-id"], 0, "client_error", "info"),
        (request_id, 2, "degenerate", "warning"),
    ]
    assert entries[1]["asked_for"] == "nobody"
    assert entries[-1]["tried"].count(":flood") == 2
    assert not any("WebSocket library" in line or "upgrade request" in line for line in gateway.lines)
    assert not any(secret in line for line in gateway.lines for secret in ("Zebulon", "!!!"))
