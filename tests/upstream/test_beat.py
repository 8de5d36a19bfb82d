"""Reading on a beat."""

import pytest

from gateway.simulator import SimulatedEngine, right_answer
from gateway.upstream import beat
from gateway.upstream.beat import Beat

LONG = "Why are there tides, in 150 tokens?"


@pytest.fixture
def rested(monkeypatch):
    """The sockets that were made to rest."""
    sockets, rest = [], Beat.rest
    monkeypatch.setattr(Beat, "rest", lambda self, socket: (sockets.append(socket), rest(self, socket)))
    return sockets


async def test_a_trailing_stream_rests_between_reads_and_its_connection_is_used_again(start, rested):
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
