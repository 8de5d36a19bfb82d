"""Messages and Responses requests in chat's terms."""

import pytest

from gateway.apis import MESSAGES, RESPONSES
from gateway.failure import Refusal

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
    assert MESSAGES.to_chat(body) == CHAT | {"stop": ["END"], "chat_template_kwargs": {"enable_thinking": False}}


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


@pytest.mark.parametrize(
    ("api", "field", "value"),
    [
        (MESSAGES, "tools", [{"type": "web_search_20250305", "name": "web_search"}]),
        (MESSAGES, "messages", [{"role": "user", "content": [{"type": "document", "source": {"type": "base64"}}]}]),
        (MESSAGES, "messages", [7]),
        (MESSAGES, "mcp_servers", [{"name": "a"}]),
        (RESPONSES, "input", [{"role": "user", "content": [{"type": "input_file", "file_id": "f"}]}]),
        (RESPONSES, "input", [{"type": "item_reference", "id": "msg_1"}]),
        (RESPONSES, "tool_choice", {"type": "web_search"}),
        (MESSAGES, "n", 2),
        (RESPONSES, "n", 2),
        (RESPONSES, "max_output_tokens", 0),
        (RESPONSES, "prompt", {"id": "p"}),
    ],
)
def test_what_chat_cannot_express_is_named(api, field, value):
    with pytest.raises(Refusal) as refused:
        api.to_chat({field: value})
    assert refused.value.failure.param == field
