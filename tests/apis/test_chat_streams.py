"""Chat streams from servers that do not write as the simulator does."""

import json

import pytest

from gateway.apis import CHAT
from gateway.simulator import HttpError
from tests.answer.kit import answer_to, attempt_at, chunk, feed
from tests.harness import clients_requests

USAGE = {"prompt_tokens": 5, "completion_tokens": 10, "total_tokens": 15}
WITH_USAGE = {"stream": True, "stream_options": {"include_usage": True}}


def streamed(*chunks, done=True):
    body = "".join(f"data: {json.dumps(each)}\n\n" for each in chunks) + "data: [DONE]\n\n" * done
    return HttpError(200, body=body.encode(), content_type="text/event-stream")


async def test_a_stream_with_no_role_chunk_is_reassembled_whole(rig):
    rig.a.fail(streamed(chunk("The capital"), chunk(" is Paris."), chunk(finish="stop")))
    assert (await rig.ask()).body["choices"][0]["message"] == {
        "role": "assistant",
        "content": "The capital is Paris.",
        "refusal": None,
    }


@pytest.mark.parametrize(
    "ending",
    [[chunk(finish="stop", usage=USAGE)], [chunk(finish="stop"), chunk(usage=USAGE)]],
    ids=["on the finish", "on an empty delta"],
)
async def test_usage_is_the_engines_own_wherever_it_comes(start, ending):
    rig = await start("vllm")
    rig.a.fail(streamed(chunk("The capital"), chunk(" is Paris."), *ending), times=2)
    assert (await rig.ask(**WITH_USAGE)).usage == (await rig.ask()).usage == USAGE


@pytest.mark.parametrize(("limit", "whole"), [(-1, False), (2, False), (1, True)])
def test_only_a_real_limit_makes_a_cut_answer_whole(limit, whole):
    answer = answer_to(CHAT, stream=True, limit=limit)
    feed(attempt_at(answer), chunk("The"))
    assert answer.transcript.exhausted == whole


async def test_a_word_that_vllm_may_have_cut_is_taken_back_however_many_attempts_follow(start):
    rig = await start("vllm", "sglang", "sglang", guard={"trail_chars": 0})
    rig.a.fail(streamed(chunk("The"), chunk(" capital"), chunk(" is"), chunk(" Pa"), done=False))
    rig.b.fail(HttpError(500))
    rig.c.fail(streamed(chunk(" Paris"), chunk("."), chunk(finish="stop")))
    got = await rig.ask(stop=["###"], **WITH_USAGE)
    assert (got.text, got.usage["completion_tokens"]) == ("The capital is Paris.", 5)
    assert clients_requests(rig.c)[0].body["messages"][-1]["content"] == "The capital is"
