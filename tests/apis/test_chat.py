"""Chat and completions through a gateway, when nothing goes wrong."""

import asyncio

import pytest

from gateway.simulator import Pause, SimulatedEngine, count_tokens, right_answer
from tests.harness import PATHS, QUESTION, clients_requests, request_body

RIGHT = right_answer(QUESTION)
MESSAGES = [{"role": "user", "content": QUESTION}]


@pytest.fixture(params=["vllm", "sglang"])
async def renamed(request, start):
    engine = SimulatedEngine(request.param, ["/llm/models/sim"])
    return await start(engine, models={"sim": {"served_as": ["/llm/models/sim"]}})


async def test_the_sdk_gets_the_answer_under_the_name_it_asked_for(renamed):
    client = renamed.openai
    whole = await client.chat.completions.create(model="sim", messages=MESSAGES)
    async with client.chat.completions.stream(model="sim", messages=MESSAGES) as stream:
        streamed = await stream.get_final_completion()
    completion = await client.completions.create(model="sim", prompt=QUESTION, max_tokens=100)

    assert whole.choices[0].message.content == streamed.choices[0].message.content == RIGHT.text
    assert completion.choices[0].text == RIGHT.text
    assert {whole.model, streamed.model, completion.model} == {"sim"}
    assert (whole.usage.prompt_tokens, whole.usage.completion_tokens) == (count_tokens(QUESTION), RIGHT.tokens)
    assert {record.body["model"] for record in renamed.a.requests} == {"/llm/models/sim"}


async def test_what_the_gateway_does_not_understand_goes_up_untouched(renamed):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    fields = {
        "messages": [{"role": "user", "content": [image, {"type": "text", "text": QUESTION}]}],
        "chat_template_kwargs": {"enable_thinking": False},
        "no_such_field": [{"ключ": None}, 1.5],
    }
    got = await renamed.ask(rid="a", **fields)
    sent = renamed.a.requests[0].body
    assert got.text == RIGHT.text
    assert fields.items() <= sent.items()
    assert (sent["rid"] == "a") == (renamed.a.flavor == "vllm")


@pytest.mark.parametrize("api", ["chat", "completions"])
async def test_a_stream_has_usage_only_as_the_client_asked(renamed, api):
    def counted(got):
        return sum(bool(event.get("usage")) for event in got.events)

    final = {"include_usage": True}
    assert counted(await renamed.ask(api, stream=True)) == 0
    assert counted(await renamed.ask(api, stream=True, stream_options=final)) == 1
    running = await renamed.ask(api, stream=True, stream_options=final | {"continuous_usage_stats": True})
    assert counted(running) >= len(running.events) - 2 > 5
    assert await renamed.metric("completion_tokens_total", model="sim") == 3 * RIGHT.tokens


async def test_several_choices_and_prompts_are_kept_apart(renamed):
    prompts = [QUESTION, "What is rain?"]
    got = await renamed.ask("completions", prompt=prompts, n=2)
    assert [choice["index"] for choice in got.body["choices"]] == [0, 1, 2, 3]
    assert [choice["text"] for choice in got.body["choices"]][::2] == [right_answer(each).text for each in prompts]
    assert got.usage["completion_tokens"] == await renamed.metric("completion_tokens_total", model="sim") == 240


@pytest.mark.parametrize("stream", [True, False])
async def test_an_echoed_prompt_is_not_judged(renamed, stream):
    prompt = f"{QUESTION}\n{'!' * 3000}\n"
    got = await renamed.ask("completions", prompt, echo=True, stream=stream)
    assert (got.error, got.text[: len(prompt)]) == (None, prompt)


async def test_each_sound_token_goes_out_as_it_arrives(rig):
    go_on = asyncio.Event()
    rig.a.fail(Pause(at=1, until=go_on))
    async with rig.http.post(rig.url + PATHS["chat"], json=request_body(stream=True)) as response:
        await response.content.readuntil(f'"content":"{RIGHT.text_tokens[0]}"'.encode())
        assert rig.a.requests[0].generated == 1
        go_on.set()
        assert (await response.read()).endswith(b"data: [DONE]\n\n")


@pytest.mark.parametrize(("policy", "streamed"), [("auto", [1, 0]), ("always", [1, 1]), ("never", [0, 0])])
async def test_upstream_streaming_follows_the_models_setting(start, policy, streamed):
    rig = await start("vllm", models={"sim": {"upstream_streaming": policy}})
    assert (await rig.ask()).text == RIGHT.text
    assert (await rig.ask(tools=True)).arguments == right_answer(QUESTION, tools=True).tool_arguments
    assert [bool(record.body.get("stream")) for record in clients_requests(rig.a)] == streamed


async def test_a_request_id_is_kept_or_made_and_goes_both_ways(renamed):
    kept, made = await renamed.ask(headers={"x-request-id": "mine-1"}), await renamed.ask()
    ids = [record.headers["x-request-id"] for record in renamed.a.requests]
    assert ids == ["mine-1", made.headers["x-request-id"]]
    assert (kept.headers["x-request-id"], kept.headers["x-gateway-attempts"]) == ("mine-1", "1")
