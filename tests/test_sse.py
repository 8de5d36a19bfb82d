import json
from random import Random

import pytest

from gateway import sse
from gateway.failure import Cause, Refusal
from gateway.sse import Framer, payload_of
from tests.server.kit import captured

TEXTS = ["plain", "a\u2028b\u2029c", "\x85\x0b\x0c", "é🌊", "data: x", "two\n\nlines\r\n", ": no comment"]


def payloads(pieces):
    framer = Framer()
    return [payload for piece in pieces for frame in framer.feed(piece) if (payload := payload_of(frame))]


def arbitrary_stream(random, line_end):
    """A stream in every style that the format allows, and the payloads in it."""
    lines, wanted = [], []
    for _ in range(6):
        payload = json.dumps({"text": random.choice(TEXTS)}, ensure_ascii=False, indent=random.choice([None, 0]))
        wanted.append(payload.encode())
        lines += random.choice([[], [": ping", ""], [":"], ["event: delta"], ["id: 7", "retry: 5"], [""], ["", ""]])
        lines += [random.choice(["data: ", "data:"]) + line for line in payload.split("\n")]
        lines += random.choice([[""], [": data: not this", ""]])
    return "".join(line + line_end for line in lines).encode(), wanted


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"], ids=repr)
def test_a_stream_cut_at_any_byte_gives_the_same_payloads(line_end):
    for seed in range(20):
        random = Random(seed)
        stream, wanted = arbitrary_stream(random, line_end)
        for cut in range(len(stream) + 1):
            assert payloads([stream[:cut], b"", stream[cut:]]) == wanted, (seed, cut)
        assert payloads(bytes([byte]) for byte in stream) == wanted, seed
        cuts = sorted(random.sample(range(len(stream)), 30))
        assert payloads(stream[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)) == wanted, seed


@pytest.mark.parametrize("case", ["chat_unicode_stream", "scripted_turn_messages_stream"])
def test_frames_keep_a_real_engines_bytes(case):
    stream, framer = captured("vllm", case)[2], Framer()
    assert b"".join(frame + b"\n\n" for byte in stream for frame in framer.feed(bytes([byte]))) == stream


def test_a_frame_that_never_ended_is_not_given():
    assert payloads([b'data: {"a": 1}\n\ndata: {"b": 2}\n']) == [b'{"a": 1}']


def test_only_a_single_frame_is_limited(monkeypatch):
    monkeypatch.setattr(sse, "MAX_FRAME_BYTES", 100)
    assert len(payloads([b"data: ", b"x" * 80, b"\n\n"] * 50)) == 50
    with pytest.raises(Refusal) as raised:
        payloads([b"data: ", *[b"x" * 10] * 10])
    assert raised.value.failure.cause is Cause.BAD_RESPONSE
