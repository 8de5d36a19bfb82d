"""Messages and Responses requests in chat's terms."""

import json
from contextlib import suppress
from pathlib import Path
from random import Random

import pytest
from anthropic.types import message_count_tokens_params, message_create_params
from anthropic.types.beta import message_create_params as beta_params
from openai.types.responses import input_token_count_params, response_compact_params, response_create_params

from gateway.apis import MESSAGES, RESPONSES
from gateway.apis.messages.to_chat import FIELDS as MESSAGES_FIELDS
from gateway.apis.responses.to_chat import FIELDS as RESPONSES_FIELDS
from gateway.apis.translation import Fate, Refused
from gateway.failure import Refusal
from tests import schemas
from tests.answer.kit import answer_for, attempt_at, chunk, finish, read
from tests.harness import PATHS, QUESTION, clients_requests, request_body
from tests.server.kit import CAPTURES, mutated

MANUAL = (Path(__file__).parents[2] / "docs" / "clients.md").read_text()
TABLES = {"messages": MESSAGES_FIELDS, "responses": RESPONSES_FIELDS}

PICTURE = "data:image/png;base64,AAAA"
SCHEMA = {"type": "object", "required": ["a"]}
CALLS = [{"id": name, "type": "function", "function": {"name": "look", "arguments": '{"at":1}'}} for name in "xy"]
CONVERSATION = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Look twice."},
    {"role": "assistant", "content": "Yes.", "reasoning": "Hm.", "reasoning_content": "Hm.", "tool_calls": CALLS},
    {"role": "tool", "tool_call_id": "x", "content": "One."},
    {"role": "tool", "tool_call_id": "y", "content": "Two."},
    {"role": "user", "content": [{"type": "image_url", "image_url": {"url": PICTURE}}]},
    {"role": "system", "content": "Hurry."},
]
CHAT = {
    "model": "m",
    "messages": CONVERSATION,
    "max_tokens": 9,
    "top_k": 5,
    "tools": [{"type": "function", "function": {"name": "look", "description": "Looks.", "parameters": SCHEMA}}],
    "tool_choice": {"type": "function", "function": {"name": "look"}},
    "parallel_tool_calls": False,
    "reasoning_effort": "low",
    "response_format": {"type": "json_schema", "json_schema": {"name": "answer", "schema": SCHEMA}},
}


def test_messages():
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
    uses = [{"type": "tool_use", "id": name, "name": "look", "input": {"at": 1}} for name in "xy"]
    said = [{"type": "thinking", "thinking": "Hm.", "signature": "s"}, {"type": "text", "text": "Yes."}, *uses]
    results = [
        {"type": "tool_result", "tool_use_id": "x", "content": [{"type": "text", "text": "One."}, image]},
        {"type": "tool_result", "tool_use_id": "y", "content": "Two."},
    ]
    turns = [("user", "Look twice."), ("assistant", said), ("user", results), ("system", "Hurry.")]
    body = {
        "model": "m",
        "system": [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}],
        "messages": [{"role": role, "content": content} for role, content in turns],
        "max_tokens": 9,
        "top_k": 5,
        "stop_sequences": ["END"],
        "tools": [{"name": "look", "description": "Looks.", "input_schema": SCHEMA}],
        "tool_choice": {"type": "tool", "name": "look", "disable_parallel_tool_use": True},
        "output_config": {"effort": "low", "format": {"type": "json_schema", "schema": SCHEMA}},
        "thinking": {"type": "disabled"},
    }
    switches = {"enable_thinking": False, "thinking": False}
    assert MESSAGES.to_chat(body) == CHAT | {"stop": ["END"], "chat_template_kwargs": switches}


def test_responses():
    first = [{"type": "input_text", "text": "One."}, {"type": "input_image", "image_url": PICTURE}]
    body = {
        "model": "m",
        "instructions": "Be brief.",
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": "Look twice."}]},
            {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "Hm."}]},
            {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Yes."}]},
            *[{"type": "function_call", "call_id": name, "name": "look", "arguments": '{"at":1}'} for name in "xy"],
            {"type": "function_call_output", "call_id": "x", "output": first},
            {"type": "function_call_output", "call_id": "y", "output": "Two."},
            {"role": "developer", "content": "Hurry."},
        ],
        "max_output_tokens": 9,
        "top_k": 5,
        "tools": [
            {"type": "function", "name": "look", "description": "Looks.", "parameters": SCHEMA},
            {"type": "web_search"},
        ],
        "tool_choice": {"type": "function", "name": "look"},
        "parallel_tool_calls": False,
        "reasoning": {"effort": "low"},
        "text": {"format": {"type": "json_schema", "schema": SCHEMA}},
    }
    assert RESPONSES.to_chat(body) == CHAT


def test_codexs_tool_types_and_their_past_calls_become_functions():
    patch = {"type": "custom", "name": "apply_patch", "format": {"type": "grammar", "definition": "start: X"}}
    past = [
        {"type": "custom_tool_call", "call_id": "a", "name": "apply_patch", "input": "X"},
        {"type": "local_shell_call", "call_id": "b", "action": {"command": ["ls"]}},
        {"type": "function_call", "call_id": "c", "namespace": "files", "name": "read", "arguments": "{}"},
    ]
    files = {"type": "namespace", "name": "files", "tools": [{"type": "function", "name": "read"}]}
    chat = RESPONSES.to_chat({"input": past, "tools": [patch, {"type": "local_shell"}, files]})

    offered = [tool["function"] for tool in chat["tools"]]
    called = [call["function"] for call in chat["messages"][0]["tool_calls"]]
    assert [each["name"] for each in offered] == [each["name"] for each in called]
    assert [each["arguments"] for each in called] == ['{"input":"X"}', '{"command":["ls"]}', "{}"]
    assert "start: X" in offered[0]["description"]


def user(*content):
    return [{"role": "user", "content": list(content)}]


def text(words, kind="text"):
    return {"type": kind, "text": words}


def fields_of(*kinds):
    return {name for kind in kinds for name in kind.__annotations__}


def test_the_tables_hold_every_field_of_the_sdks_and_of_open_responses():
    sent_as_headers = {"betas", "user_profile_id", "workspace_id"}
    assert fields_of(
        message_create_params.MessageCreateParamsBase,
        beta_params.MessageCreateParamsBase,
        message_count_tokens_params.MessageCountTokensParams,
    ) - sent_as_headers <= set(MESSAGES_FIELDS)
    assert fields_of(
        response_create_params.ResponseCreateParamsBase,
        response_compact_params.ResponseCompactParams,
        input_token_count_params.InputTokenCountParams,
    ) | set(schemas.open_responses()["CreateResponseBody"]["properties"]) <= set(RESPONSES_FIELDS)


@pytest.mark.parametrize("api", TABLES)
async def test_a_field_is_ignored_as_the_manual_says_or_refused_by_name(start, api):
    rig = await start("vllm")
    ignored = [name for name, fate in TABLES[api].items() if fate is Fate.IGNORED]
    assert [name for name in ignored if f"`{name}`" not in MANUAL] == []
    assert (await rig.ask(api, **{name: {"set": name} for name in ignored}, min_p=0.5)).status == 200
    (sent,) = clients_requests(rig.a)
    assert ('"set"' in json.dumps(sent.body), sent.body["min_p"]) == (False, 0.5)

    for name in (name for name, fate in TABLES[api].items() if isinstance(fate, Refused)):
        got = await rig.ask(api, **{name: True})
        assert (got.status, f"`{name}`" in MANUAL) == (400, True)
        assert got.error["message"].startswith(f"`{name}` is not supported")
    assert len(clients_requests(rig.a)) == 1


WRONG = {
    "messages": [
        ({"n": 2}, "n"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"messages": []}, "messages"),
        ({"messages": None, "system": "Be brief."}, "messages"),
        ({"messages": [7]}, "messages[0]"),
        ({"messages": [{"role": "user"}]}, "messages[0].content"),
        ({"messages": [{"role": "robot", "content": "Hm."}]}, "messages[0]"),
        ({"messages": user(text("Hm."), {"type": "container_upload"})}, "messages[0].content[1]"),
        ({"messages": user({"type": "tool_result"})}, "messages[0].content[0].tool_use_id"),
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "tools[0]"),
        ({"tool_choice": {"type": "any"}}, "tool_choice"),
        ({"thinking": {"type": "enabled", "budget_tokens": "many"}}, "thinking.budget_tokens"),
    ],
    "responses": [
        ({"n": 2}, "n"),
        ({"max_output_tokens": 0}, "max_output_tokens"),
        ({"input": [{"type": "web_search_call"}]}, "input[0]"),
        ({"input": [{"type": "compaction", "encrypted_content": "gAAAAB"}]}, "input[0]"),
        ({"input": [{"type": "function_call", "call_id": "a", "arguments": ""}]}, "input[0].name"),
        ({"tools": [{"type": "function"}]}, "tools[0].name"),
        ({"tools": [{"type": "web_search"}], "tool_choice": {"type": "web_search"}}, "tool_choice"),
        ({"tools": [{"type": "web_search"}], "tool_choice": "required"}, "tool_choice"),
        ({"text": {"format": {"type": "grammar"}}}, "text"),
    ],
}


@pytest.mark.parametrize("api", WRONG)
async def test_a_refusal_names_the_place(start, api):
    rig = await start("vllm", models={"sim": {"token_cap": 5}})
    for fields, place in WRONG[api]:
        got = await rig.send("POST", PATHS[api], json=request_body(api) | fields)
        assert (got.status, got.error["message"].split()[0], got.error.get("param", place)) == (
            400,
            f"`{place}`",
            place,
        )
    assert not clients_requests(rig.a)


@pytest.mark.parametrize(("api", "agent"), [(MESSAGES, "claude-code"), (RESPONSES, "codex")])
def test_any_damage_to_an_agents_request_gives_an_answer_or_a_refusal(api, agent):
    body, random = json.loads(next(CAPTURES.glob(f"agents/{agent}-*")).read_text())["body"], Random(7)
    words = ["type", "role", "content", "text", "tools", "format", "function", "custom", "namespace", "reasoning"]
    answered = 0
    for _ in range(500):
        if isinstance(damaged := mutated(random, body, words), dict):
            with suppress(Refusal):
                attempt = attempt_at(answer_for(api, damaged | {"model": "sim"}))
                answered += bool(
                    finish(attempt, chunk(delta={"reasoning": "Hm."}), chunk("Done."), chunk(finish="stop"))
                )
    assert 100 < answered < 450


def test_a_failed_call_and_what_describes_a_document_reach_the_model():
    failed = {"type": "tool_result", "tool_use_id": "x", "content": "No such file.", "is_error": True}
    source = {"type": "text", "media_type": "text/plain", "data": "Two a day."}
    document = {"type": "document", "source": source, "title": "Tides", "context": "From 1890."}
    chunked = {"type": "document", "source": {"type": "content", "content": [text("High."), text("Low.")]}}
    found = {"type": "search_result", "title": "Moon", "source": "notes/moon", "content": [text("It pulls.")]}
    result, turn = read(MESSAGES, messages=user(failed, document, chunked, found)).body["messages"]
    assert result["content"] == "The tool failed.\nNo such file."
    assert [part["text"] for part in turn["content"]] == [
        *("Title: Tides\nContext: From 1890.", "Two a day.", "High.", "Low."),
        *("Title: Moon\nSource: notes/moon", "It pulls."),
    ]


def test_a_system_turn_changes_the_tools_and_may_expire():
    tools = [{"name": name, "input_schema": {}} for name in ("kept", "gone", "back", "new")]
    changes = [{"type": "tool_removal", "tool": {"type": "tool_reference", "name": name}} for name in ("gone", "back")]
    changes += [{"type": "tool_addition", "tool": {"type": "tool_reference", "name": "back"}}]
    changes += [{"type": "tool_addition", "tool": {"type": "tool_definition", "definition": tools.pop()}}]
    brief = {"role": "system", "clear_at": "next_user_message"}
    messages = [*user(text("One.")), brief | {"content": [text("Old."), *changes]}]
    messages += [*user(text("Two.")), brief | {"content": "New.", "output_config": {"effort": "low"}}]
    chat = read(MESSAGES, messages=messages, tools=tools).body
    assert [tool["function"]["name"] for tool in chat["tools"]] == ["kept", "back", "new"]
    assert ([turn["content"] for turn in chat["messages"]], chat["reasoning_effort"]) == (
        ["One.", "Two.", "New."],
        "low",
    )


@pytest.mark.parametrize(("api", "field"), [(MESSAGES, "messages"), (RESPONSES, "input")])
@pytest.mark.parametrize("role", ["system", "assistant"])
def test_a_run_of_24000_turns_is_one_message(api, field, role):
    turns = [{"role": role, "content": f"Rule {number}."} for number in range(24_000)]
    run, asked = api.to_chat({field: [*turns, {"role": "user", "content": QUESTION}]})["messages"]
    assert (run["role"], run["content"].count("Rule"), asked["content"]) == (role, 24_000, QUESTION)


def test_codexs_items_under_a_built_in_name():
    functions = {"type": "namespace", "name": "functions", "tools": [{"type": "custom", "name": "exec"}]}
    task = [text("Task:", "input_text"), {"type": "encrypted_content", "encrypted_content": "Count the files."}]
    items = [
        {"type": "additional_tools", "role": "developer", "tools": [functions]},
        {"type": "agent_message", "author": "/root", "recipient": "/root/counter", "content": task},
        {"type": "configuration_update", "reasoning": {"effort": "high"}},
    ]
    chat = read(RESPONSES, input=items, reasoning={"effort": "low"}).body
    assert ([tool["function"]["name"] for tool in chat["tools"]], chat["reasoning_effort"]) == (
        ["exec"],
        "high",
    )
    said = "A message from the agent /root to /root/counter:\nTask:\nCount the files."
    assert chat["messages"] == [{"role": "user", "content": said}]
