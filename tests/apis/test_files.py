"""Files, which no engine's chat route takes."""

from base64 import b64encode

import pytest

from gateway.apis import CHAT
from tests.answer.kit import read
from tests.harness import QUESTION, clients_requests
from tests.sdks import EACH_API

PDF = "data:application/pdf;base64,JVBERi0x"
FILE = {
    "chat": {"type": "file", "file": {"filename": "tides.pdf", "file_data": PDF}},
    "responses": {"type": "input_file", "filename": "tides.pdf", "file_data": PDF},
    "messages": {
        "type": "document",
        "title": "tides.pdf",
        "source": {"type": "base64", "media_type": "application/pdf", "data": "JVBERi0x"},
    },
}
LEFT_OUT = "[Left out: a file (tides.pdf, application/pdf)"


def turn(role, content):
    return {"role": role, "content": content}


def read_by_a_tool(api):
    call = {"name": "read", "arguments": "{}"}
    return {
        "chat": [
            {"role": "assistant", "tool_calls": [{"id": "x", "type": "function", "function": call}]},
            turn("tool", [FILE[api]]) | {"tool_call_id": "x"},
        ],
        "responses": [
            {"type": "function_call", "call_id": "x", **call},
            {"type": "function_call_output", "call_id": "x", "output": [FILE[api]]},
        ],
        "messages": [
            turn("assistant", [{"type": "tool_use", "id": "x", "name": "read", "input": {}}]),
            turn("user", [{"type": "tool_result", "tool_use_id": "x", "content": [FILE[api]]}]),
        ],
    }[api]


async def send(rig, api, *turns):
    return await rig.ask(api, **{"input" if api == "responses" else "messages": turns})


@EACH_API
async def test_a_pdf_that_a_tool_read_becomes_a_line_which_stays_the_same(start, api):
    rig = await start("vllm")
    history = [turn("user", QUESTION), *read_by_a_tool(api), turn("user", [FILE[api]])]
    assert (await send(rig, api, *history)).status == 200
    assert (await send(rig, api, *history, turn("assistant", "I cannot."), turn("user", "Try."))).status == 200

    first, second = (record.body["messages"] for record in clients_requests(rig.a))
    assert [(each["role"], LEFT_OUT in each["content"]) for each in first[2:]] == [("tool", True), ("user", True)]
    assert second[:4] == first
    assert "JVBERi0x" not in str(second)
    assert await rig.metric("mends_total", kind="file") == 2


@EACH_API
@pytest.mark.parametrize("after", [[], [turn("user", QUESTION)], [turn("system", "Hurry.")], [turn("assistant", "It")]])
async def test_a_pdf_that_the_user_has_just_attached_is_refused(start, api, after):
    rig = await start("vllm")
    earlier = [turn("user", QUESTION), *read_by_a_tool(api), turn("assistant", "I cannot.")]
    got = await send(rig, api, *earlier, turn("user", [FILE[api]]), *after)
    assert (got.status, "tides.pdf" in got.error["message"], clients_requests(rig.a)) == (400, True, [])


def test_text_and_images_go_up_as_what_they_are():
    notes, image = (
        f"data:text/markdown;base64,{b64encode('Marées'.encode('utf-8-sig')).decode()}",
        "data:image/png;base64,AA",
    )
    parts = [{"type": "file", "file": {"filename": "notes.md", "file_data": url}} for url in (notes, image)]
    assert read(CHAT, messages=[turn("user", parts)]).body["messages"][0]["content"] == [
        {"type": "text", "text": "File: notes.md\n\nMarées"},
        {"type": "image_url", "image_url": {"url": image}},
    ]
