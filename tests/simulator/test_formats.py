"""The simulator's answers have the same keys as those of the real engines, and the real SDKs read them."""

import json
from pathlib import Path

import aiohttp
import openai
import pytest

from gateway.simulator import SimulatedEngine, count_tokens, right_answer

CAPTURES = Path(__file__).parent.parent / "captures"
FOLDERS = {"vllm": "vllm-0.32.0", "sglang": "sglang-0.5.23"}
QUESTION = "Why are there tides?"
MESSAGES = [{"role": "user", "content": QUESTION}]
PAIRS = """
    chat chat_length chat_logprobs chat_n2 completion completion_batch completion_echo tool_strict_required
    err_bad_schema err_context_chat err_context_completion err_max_tokens_too_big err_unknown_model
"""
SINGLES = """
    chat_include_usage_stream chat_continuous_usage_stream reasoning_stream err_continue_and_genprompt
    err_stream_options_without_stream
"""
CASES = [name + suffix for name in PAIRS.split() for suffix in ("", "_stream")] + SINGLES.split()


@pytest.fixture(params=FOLDERS)
async def engine(request):
    async with SimulatedEngine(request.param, ["smol"], max_model_len=2048) as engine:
        yield engine


def keys(value, path=""):
    if isinstance(value, list):
        return {key for item in value for key in keys(item, path)}
    if isinstance(value, dict):
        return {key for name, item in value.items() for key in keys(item, f"{path}.{name}")} | {path}
    return {path}


def structure(body):
    """Every key that appears, and the kinds of event in the order of their first appearance."""
    if body.startswith("{"):
        return keys(json.loads(body)), []
    lines = body.split("\n")
    events = [json.loads(line[6:]) for line in lines if line.startswith("data: {")]
    return keys(events), list(dict.fromkeys(line for line in lines if line.startswith(("event:", "data: [DONE]"))))


def path_of(case):
    return "/v1/completions" if "completion" in case else "/v1/chat/completions"


@pytest.mark.parametrize("case", CASES)
async def test_answers_have_the_captured_structure(engine, case):
    folder = CAPTURES / FOLDERS[engine.flavor]
    head, _, captured = (folder / f"{case}.http").read_text(encoding="utf-8").partition("\n\n")
    body = json.loads((folder / f"{case}.request.json").read_bytes())
    engine.thinking = case.startswith("reasoning")
    if "err_" not in case and "length" not in captured and "max_tokens" in body:
        body["max_tokens"] = 200

    async with aiohttp.ClientSession() as session, session.post(engine.url + path_of(case), json=body) as response:
        assert response.status == int(head.split()[1])
        assert structure(await response.text()) == structure(captured)


async def test_the_openai_sdk_reads_chat_and_completions(engine):
    engine.thinking = True
    right = right_answer(QUESTION, thinking=True)
    async with openai.AsyncOpenAI(base_url=f"{engine.url}/v1", api_key="none") as client:
        chat = await client.chat.completions.create(model="smol", messages=MESSAGES)
        completion = await client.completions.create(model="smol", prompt=QUESTION, max_tokens=100)
        embedding = await client.embeddings.create(model="smol", input=QUESTION)

    assert chat.choices[0].message.content == completion.choices[0].text == right.text
    assert (chat.usage.prompt_tokens, chat.usage.completion_tokens) == (count_tokens(QUESTION), right.tokens)
    assert len(embedding.data[0].embedding) == 8


async def test_the_openai_sdk_reads_tool_calls(engine):
    function = {"name": "search", "parameters": {"type": "object"}}
    async with openai.AsyncOpenAI(base_url=f"{engine.url}/v1", api_key="none") as client:
        tools = [{"type": "function", "function": function}]
        async with client.chat.completions.stream(model="smol", messages=MESSAGES, tools=tools) as stream:
            call = (await stream.get_final_completion()).choices[0].message.tool_calls[0].function

    assert call.name == "search"
    assert call.arguments == right_answer(QUESTION, tools=True).tool_arguments
