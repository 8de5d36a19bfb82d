"""The limits on a body's structure."""

import json

import pytest

from gateway.failure import Refusal
from gateway.server import parse
from gateway.server.parse import NOT_NUMBERS, VALUES, parse_body
from tests.harness import PATHS
from tests.server.kit import refusal


def body_with(value):
    return json.dumps({"model": "sim", "messages": value}).encode()


async def test_a_byte_order_mark_is_ignored():
    assert await parse_body(b'\xef\xbb\xbf{"model": "sim"}', PATHS["chat"]) == {"model": "sim"}


@pytest.mark.parametrize("path", [*PATHS.values(), "/v1/embeddings"])
async def test_a_body_of_countless_parts_is_refused_before_it_is_parsed(rig, path, monkeypatch):
    monkeypatch.delattr(parse, "_decoded")
    got = await rig.send("POST", path, data=body_with([{}] * VALUES.most))
    assert refusal(got, path) == (413, "request_too_large")
    assert f"{VALUES.most:,} values" in got.error["message"] or f"{NOT_NUMBERS.most:,} strings" in got.error["message"]


@pytest.mark.parametrize("slice_bytes", [1001, parse.SLICE_BYTES])
async def test_what_stands_inside_strings_is_not_counted(monkeypatch, slice_bytes):
    monkeypatch.setattr(parse, "SLICE_BYTES", slice_bytes)
    pasted = ['{"a": [1, "\\"], "b": {}}, \\' * VALUES.most, "\\"]
    assert (await parse_body(body_with(pasted), PATHS["chat"]))["messages"] == pasted
    with pytest.raises(Refusal, match="values"):
        await parse_body(body_with([*pasted, *[0] * VALUES.most]), PATHS["chat"])


async def test_a_million_token_ids_are_an_ordinary_prompt():
    assert len((await parse_body(body_with([7] * 10**6), PATHS["completions"]))["messages"]) == 10**6


async def test_depth_is_limited_to_what_can_be_written_again(rig):
    def nested(depth):
        return b'{"model": "sim", "prompt": "Hi", "x": %b1%b}' % (b"[" * depth, b"]" * depth)

    assert (await rig.send("POST", PATHS["completions"], data=nested(198))).status == 200
    assert refusal(await rig.send("POST", PATHS["completions"], data=nested(201))) == (400, "invalid_request")


async def test_countless_digits_are_refused_in_numbers_and_pass_in_text():
    digits = [10**3999] * (parse.DIGITS.most // 4000 + 1)
    with pytest.raises(Refusal, match="4,000,000 digits"):
        await parse_body(body_with(digits), PATHS["chat"])
    assert await parse_body(body_with(str(digits)), PATHS["chat"])
