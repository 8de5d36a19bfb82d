"""Reading on a beat."""

import asyncio
import ssl
import subprocess

import pytest
import uvloop

from gateway.simulator import SimulatedEngine, right_answer
from gateway.upstream import beat
from gateway.upstream.beat import Beat
from tests.harness import program

LONG = "Why are there tides, in 150 tokens?"


@pytest.fixture
def rested(monkeypatch):
    """The sockets that were made to rest."""
    sockets, rest = [], Beat.rest
    monkeypatch.setattr(Beat, "rest", lambda self, socket: (sockets.append(socket), rest(self, socket)))
    return sockets


async def test_a_trailing_stream_rests_between_reads_and_its_connection_is_used_again(start, rested, monkeypatch):
    monkeypatch.setattr(beat, "BEAT_SECONDS", 0.06)
    rig = await start(SimulatedEngine(tokens_per_second=500))
    assert (await rig.ask(question=LONG, stream=True)).text == right_answer(LONG).text
    assert 0 < len(rested) < 100
    assert all(socket.is_closing() or socket.is_reading() for socket in rested)
    assert (await rig.ask(question=LONG)).text == right_answer(LONG).text


@pytest.mark.parametrize(
    ("guard", "fields"), [({"trail_chars": 0}, {}), ({}, {"logprobs": True}), ({}, {"limit": 15})], ids=str
)
async def test_without_a_trail_or_before_it_has_built_up_nothing_waits_for_a_beat(start, monkeypatch, guard, fields):
    monkeypatch.setattr(beat, "BEAT_SECONDS", 600)
    rig = await start(SimulatedEngine(tokens_per_second=500), guard=guard)
    assert (await rig.ask(question=LONG, stream=True, **fields)).finishes


def test_nothing_is_lost_when_a_peer_closes_its_tls_connection_between_beats(tmp_path):
    making = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost -keyout key -out cert"
    subprocess.run([program("openssl"), *making.split()], cwd=tmp_path, check=True, capture_output=True)
    serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    serving.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    trusting = ssl.create_default_context(cafile=tmp_path / "cert")

    async def answer_and_leave(reader, writer):
        await reader.readline()
        writer.write(b"the end")
        await writer.drain()
        writer.transport.abort()

    async def ask():
        async with await asyncio.start_server(answer_and_leave, "127.0.0.1", 0, ssl=serving) as engine:
            address = engine.sockets[0].getsockname()
            reader, writer = await asyncio.open_connection(*address, ssl=trusting, server_hostname="localhost")
            Beat().rest(writer.transport)
            writer.write(b"go on\n")
            return await reader.read()

    assert uvloop.run(ask()) == b"the end"
