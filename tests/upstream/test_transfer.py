"""An attempt's clocks."""

import asyncio

import httpx

from gateway.simulator import right_answer
from tests.answer.kit import chunk, frames
from tests.harness import QUESTION

TEXT = right_answer(QUESTION).text


async def test_comments_after_a_finished_answer_do_not_keep_it_open(start):
    async def stream():
        yield frames(chunk(TEXT), chunk(finish="stop"))
        while True:
            yield b": ping\n\n"
            await asyncio.sleep(0.01)

    def engine(request):
        if request.method == "GET":
            return httpx.Response(200, json={"data": [{"id": "sim", "owned_by": "vllm"}]})
        return httpx.Response(200, headers={"content-type": "text/event-stream"}, content=stream())

    rig = await start("vllm", transport=httpx.MockTransport(engine), timeouts={"stall": 0.3})
    async with asyncio.timeout(20):
        got = await rig.ask(stream=True)
    assert (got.text, got.finishes, got.error) == (TEXT, ["stop"], None)
