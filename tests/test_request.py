import pytest

from gateway.apis import CHAT, MESSAGES, RESPONSES
from gateway.json import whole_number
from tests.answer.kit import read

SCHEMA = {"type": "array"}


def test_whole_numbers_as_engines_read_them():
    values = [5, 5.0, "5", "five", "-5", "²", "9" * 5000, None, [5], float("inf")]
    assert [whole_number(value) for value in values] == [5, 5, 5, *[None] * 7]


@pytest.mark.parametrize(
    ("api", "fields", "has_tools", "bound", "schema"),
    [
        (CHAT, {}, False, False, None),
        (CHAT, {"tools": True}, True, False, None),
        (CHAT, {"tools": True, "tool_choice": "none"}, False, False, None),
        (MESSAGES, {"tools": True, "tool_choice": {"type": "none"}}, False, False, None),
        (
            MESSAGES,
            {"tools": True, "tool_choice": {"type": "auto", "disable_parallel_tool_use": True}},
            True,
            False,
            None,
        ),
        (RESPONSES, {"tools": True, "tool_choice": "required"}, True, True, None),
        (MESSAGES, {"tools": True, "tool_choice": {"type": "any"}}, True, True, None),
        (CHAT, {"tools": True, "tool_choice": {"function": {"name": "search"}}}, True, True, None),
        (CHAT, {"response_format": {"type": "text"}, "regex": None, "text": "x"}, False, False, None),
        (CHAT, {"response_format": {"type": "json_object"}}, False, True, {"type": "object"}),
        (RESPONSES, {"text": {"format": {"type": "json_schema", "schema": SCHEMA}}}, False, True, SCHEMA),
        (MESSAGES, {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}}, False, True, SCHEMA),
        (MESSAGES, {"output_config": {"effort": "high"}}, False, False, None),
        (CHAT, {"structured_outputs": {"json": SCHEMA}}, False, True, SCHEMA),
        (CHAT, {"guided_json": '{"type": "array"}'}, False, True, SCHEMA),
        (CHAT, {"structured_outputs": {"choice": ["a"]}}, False, True, None),
    ],
)
def test_tools_and_grammars_on_every_api(api, fields, has_tools, bound, schema):
    request = read(api, **fields)
    assert (request.has_tools, request.grammar_bound, request.json_schema) == (has_tools, bound, schema)
