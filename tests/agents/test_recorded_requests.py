"""The requests that Claude Code and Codex really send."""

import json

import pytest

from gateway.simulator import Flood, HttpError, SimulatedEngine, right_answer
from tests.harness import PATHS, clients_requests, fail_in_turn
from tests.server.kit import CAPTURES

TASK = "Write the two marker files."
CLAUDE_CODE, CODEX = (json.loads(path.read_text()) for path in sorted((CAPTURES / "agents").iterdir()))
EACH_AGENT = pytest.mark.parametrize("recorded", [CLAUDE_CODE, CODEX], ids=["claude code", "codex"])


def engines():
    return [SimulatedEngine(flavor, ["qwen"], thinking=True, max_model_len=131072) for flavor in ("vllm", "sglang")]


def right_text(recorded):
    """The simulator answers the whole of the last human turn, which Claude Code opens with notes of its own."""
    return right_answer("Notes on the project." * (recorded is CLAUDE_CODE) + TASK).text


async def send(rig, recorded, **headers):
    return await rig.send("POST", recorded["path"], json=recorded["body"], headers=recorded["headers"] | headers)


@EACH_AGENT
async def test_it_goes_up_as_chat(start, recorded):
    rig = await start(*engines())
    assert (await send(rig, recorded)).text == right_text(recorded)
    (asked,) = clients_requests(rig.a)
    assert (asked.path, asked.body["messages"][0]["role"]) == ("/v1/chat/completions", "system")


@EACH_AGENT
async def test_its_answer_is_carried_on_through_chat(start, recorded):
    rig = await start(*engines())
    attempts = fail_in_turn(rig, Flood(50))
    got = await send(rig, recorded)

    assert (attempts[0].fault, got.error, got.text) == (Flood(50), None, right_text(recorded))
    assert (attempts[1].path, attempts[1].body["continue_final_message"]) == (PATHS["chat"], True)
    *_, called, first, second, _ = attempts[1].body["messages"]
    assert [call["id"] for call in called["tool_calls"]] == [first["tool_call_id"], second["tool_call_id"]]
    assert called["reasoning"].startswith("Two small files")
    assert "billing" not in json.dumps(attempts[1].body)


LLAMA_OVERFLOW = {
    "code": 500,
    "type": "exceed_context_size_error",
    "message": "request (9000 tokens) exceeds the available context size (8192 tokens), try increasing it",
}


async def test_an_overflow_takes_the_form_that_makes_each_agent_compact(start):
    rig = await start(*engines())
    attempts = fail_in_turn(rig, *[HttpError(500, body=json.dumps({"error": LLAMA_OVERFLOW}).encode())] * 3)

    claude = await send(rig, CLAUDE_CODE)
    assert (claude.status, claude.error["code"]) == (400, "invalid_request")
    assert claude.error["message"].startswith("prompt is too long: 9000 tokens > 8192 maximum")

    codex = await send(rig, CODEX)
    (failed,) = [event["response"] for event in codex.events if event["type"] == "response.failed"]
    assert (codex.status, failed["error"]["code"]) == (200, "context_length_exceeded")

    other = await send(rig, CODEX, **{"user-agent": "OpenAI/Python"})
    assert (other.status, other.error["code"]) == (400, "invalid_request")
    assert len(attempts) == 3
