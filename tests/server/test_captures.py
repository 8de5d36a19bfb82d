"""What real engines sent on Responses and Messages, replayed through the gateway."""

import json

import pytest

from gateway.simulator import SimulatedEngine
from tests.harness import PATHS, clients_requests
from tests.server.kit import captured, events_in, refusal, served

pytestmark = pytest.mark.parametrize("flavor", ["vllm", "sglang"])

PAIRS = ["messages", "extra_messages_prefill", "responses", "responses_length"]
STREAMS = [f"{case}_stream" for case in [*PAIRS, "reasoning_messages", "reasoning_responses"]]
# Each pair was recorded as two requests. `text` is a default that SGLang fills in only when it does not stream.
VARYING = {"id", "created_at", "cached_tokens", "text"}


@pytest.fixture
async def rig(start, flavor):
    return await start(SimulatedEngine(flavor, ["smol"]), models={"public": {"served_as": ["smol"]}})


def path_of(case):
    return PATHS["messages" if "messages" in case else "responses"]


async def replay(rig, case, **changes):
    request, status, body = captured(rig.a.flavor, case)
    rig.a.fail(served(body, status))
    return await rig.send("POST", path_of(case), json=json.loads(request) | changes), body


def comparable(value):
    if isinstance(value, list):
        return [comparable(item) for item in value]
    if not isinstance(value, dict):
        return value
    varying = VARYING if "type" not in value else VARYING - {"text"}
    return {key: comparable(item) for key, item in value.items() if key not in varying and item is not None}


async def test_a_stream_arrives_byte_for_byte(rig):
    for case in STREAMS:
        got, sent = await replay(rig, case)
        assert got.raw == sent, case


async def test_a_public_name_changes_nothing_but_the_model(rig):
    for case in STREAMS:
        got, sent = await replay(rig, case, model="public")
        assert got.events == events_in(sent.replace(b'"model":"smol"', b'"model":"public"')), case
        assert clients_requests(rig.a)[-1].body["model"] == "smol"


async def test_a_reassembled_stream_equals_the_engines_own_unstreamed_answer(rig, flavor):
    for case in PAIRS:
        got, _ = await replay(rig, f"{case}_stream", stream=False)
        assert clients_requests(rig.a)[-1].body["stream"] is True
        assert comparable(got.body) == comparable(json.loads(captured(flavor, case)[2])), case


async def test_reassembly_keeps_reasoning_and_its_signature(rig, flavor):
    for case in ("reasoning_responses_stream", "reasoning_messages_stream"):
        got, sent = await replay(rig, case, stream=False)
        assert got.reasoning == "Here are three fruits as a numbered list"
        assert got.text == "\n\n1. Banana\n2. Apple\n3. Orange"
    signatures = [event["delta"].get("signature") for event in events_in(sent) if "delta" in event]
    assert got.body["content"][0].get("signature") == next(filter(None, signatures), None)


async def test_an_answer_that_went_up_unstreamed_arrives_byte_for_byte(rig):
    await rig.reload(models={"smol": {"upstream_streaming": "never"}})
    for case in PAIRS:
        got, sent = await replay(rig, case)
        assert got.raw == sent, case


async def test_the_sdks_stream_helpers_read_the_real_streams(rig, flavor):
    for case in ("reasoning_messages_stream", "responses_stream"):
        request, _, body = captured(flavor, case)
        rig.a.fail(served(body))
        fields = {key: value for key, value in json.loads(request).items() if key not in ("stream", "temperature")}
        if "messages" in case:
            async with rig.anthropic.messages.stream(**fields) as stream:
                assert (await stream.get_final_text()).endswith("3. Orange")
        else:
            async with rig.openai.responses.stream(**fields) as stream:
                assert (await stream.get_final_response()).output_text == "The capital of France is Paris."


async def test_an_overflow_is_a_400_even_when_the_engine_reports_it_inside_a_200(rig):
    for case in ("err_context_messages", "err_context_responses"):
        for recorded, streamed in [(case, False), (f"{case}_stream", False), (f"{case}_stream", True)]:
            got, _ = await replay(rig, recorded, stream=streamed)
            assert refusal(got, path_of(case)) == (400, "invalid_request")
            assert "context length" in got.error["message"]
            assert got.headers["x-gateway-attempts"] == "1"
