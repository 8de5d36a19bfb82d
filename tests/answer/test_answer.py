"""A real vLLM's answers with thinking and tools, through the middle with no socket."""

import json

import pytest

from gateway.apis import APIS
from tests.answer.kit import answer_for, attempt_at, finish
from tests.harness import PATHS, Got
from tests.server.kit import captured

EACH_CASE = pytest.mark.parametrize("case", ["turn", "thought", "thought_cut"])
STREAM = {"content-type": "text/event-stream"}


def through(api, request, stream):
    return finish(attempt_at(answer_for(APIS[PATHS[api]], json.loads(request) | {"model": "sim"})), stream)


def essence(value):
    """Without what differs from run to run, and fields that say nothing. A null `content` says something."""
    if isinstance(value, list):
        return [essence(item) for item in value]
    if not isinstance(value, dict):
        return value
    varying = ("id", "call_id", "created", "created_at", "completed_at", "signature", "model", "reasoning_content")
    kept = {key: item for key, item in value.items() if key == "content" or item not in (None, [])}
    return {key: essence(item) for key, item in kept.items() if key not in varying}


@EACH_CASE
def test_a_reassembled_stream_equals_the_engines_own_unstreamed_answer(case):
    request, _, own = captured("vllm", f"scripted_{case}_chat")
    ours = through("chat", request, captured("vllm", f"scripted_{case}_chat_stream")[2])
    assert essence(json.loads(ours)) == essence(json.loads(own))


@EACH_CASE
def test_a_sound_stream_keeps_its_output_and_its_ending(case):
    request, _, own = captured("vllm", f"scripted_{case}_chat_stream")
    ours, theirs = (Got.read(200, STREAM, raw) for raw in (through("chat", request, own), own))
    for part in ("reasoning", "text", "arguments", "finishes", "usage"):
        assert getattr(ours, part) == getattr(theirs, part)


@pytest.mark.parametrize("api", ["messages", "responses"])
@pytest.mark.parametrize("suffix", ["", "_stream"])
@EACH_CASE
def test_a_translated_answer_says_what_the_engines_own_route_does(api, case, suffix):
    request, _, own = captured("vllm", f"scripted_{case}_{api}{suffix}")
    ours = through(api, request, captured("vllm", f"scripted_{case}_chat_stream")[2])

    def said(raw):
        got = Got.read(200, STREAM if suffix else {}, raw)
        return got.reasoning, got.text.strip(), got.arguments, got.usage["input_tokens"], got.usage["output_tokens"]

    assert said(ours) == said(own)
