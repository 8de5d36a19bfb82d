"""The client's end of a request: leaving, not reading, and a fault in the gateway itself."""

import json

import pytest

from gateway.relay import Relay
from gateway.simulator import Stall
from tests.harness import PATHS, clients_requests, request_body, until
from tests.server.kit import connected, refusal, served, strike, struck


def post(socket, api, **fields):
    body = json.dumps(request_body(api, **fields)).encode()
    socket.begin(PATHS[api], f"content-length: {len(body)}")
    socket.write(body)


@pytest.mark.parametrize("api", ["responses", "messages"])
async def test_a_client_that_leaves_stops_the_engine(start, api):
    rig = await start("vllm")
    for count, (stream, at) in enumerate([(True, 0), (True, 5), (False, 5)], 1):
        strike(rig.a, Stall(at))
        async with connected(rig) as socket:
            post(socket, api, stream=stream)
            await until(lambda count=count: len(struck(rig.a)) == count)
        await rig.at_rest()
    assert [record.disconnected for record in clients_requests(rig.a)] == [True] * 3
    assert not [incident for incident in await rig.incidents() if incident.get("request_id")]


async def test_a_client_that_reads_nothing_is_dropped(start):
    rig = await start("vllm", timeouts={"stall": 1}, guard={"mode": "disabled"})
    chunk = {"choices": [{"delta": {"content": "x" * 2**16}}]}
    strike(rig.a, served(f"data: {json.dumps(chunk)}\n\n".encode() * 400))
    async with connected(rig) as socket:
        post(socket, "chat", stream=True)
        await until(lambda: struck(rig.a))
        await rig.at_rest()
    assert await rig.metric("attempts_total", outcome="cancelled") == 1


async def test_a_bug_in_the_gateway_is_a_500_that_quotes_nothing(rig, monkeypatch, caplog):
    async def broken(*arguments):
        raise RuntimeError("inner detail")

    monkeypatch.setattr(Relay, "run", broken)
    got = await rig.ask("messages", stream=True)
    assert refusal(got, PATHS["messages"]) == (500, "internal_error")
    assert got.headers["x-request-id"] in got.error["message"]
    assert (b"inner detail" in got.raw, "inner detail" in caplog.text) == (False, True)
    await rig.at_rest()
