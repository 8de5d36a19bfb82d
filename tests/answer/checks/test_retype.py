import json

import pytest

from gateway.answer.checks.retype import retyped
from gateway.answer.checks.schema import Schemas

INTEGER = {"type": "integer"}
RANGE = {"type": "object", "properties": {"from": INTEGER}}


def mended(value, schema):
    whole = {"properties": {"a": schema}, "$defs": {"range": RANGE, "endless": {"$ref": "#/$defs/endless"}}}
    text = retyped(json.dumps({"a": value}), whole, Schemas())
    return value if text is None else json.loads(text)["a"]


@pytest.mark.parametrize(
    ("value", "schema", "right"),
    [
        ("80", INTEGER, 80),
        ("true", {"type": "boolean"}, True),
        ("1.5", {"type": ["number", "null"]}, 1.5),
        ("null", {"anyOf": [INTEGER, {"type": "null"}]}, None),
        ("2", {"enum": [1, 2]}, 2),
        ('["4", 12]', {"type": "array", "items": INTEGER}, [4, 12]),
        ('{"from": "3", "to": "9"}', {"$ref": "#/$defs/range"}, {"from": 3, "to": "9"}),
    ],
)
def test_a_value_gets_the_type_that_its_schema_wants(value, schema, right):
    assert json.dumps(mended(value, schema)) == json.dumps(right)


@pytest.mark.parametrize(
    ("value", "schema"),
    [
        ("2024", {"type": "string"}),
        ("2024", {"anyOf": [INTEGER, {"type": "string"}]}),
        ("2024", {"anyOf": [INTEGER, {}]}),
        ("2024", {}),
        ("1.5", INTEGER),
        ("007", INTEGER),
        ("NaN", {"type": "number"}),
        ("True", {"type": "boolean"}),
        (2024, {"type": "string"}),
        ({"from": "3"}, {"oneOf": [RANGE, {"type": "object"}]}),
        ("3", {"$ref": "#/$defs/endless"}),
    ],
)
def test_nothing_is_guessed(value, schema):
    assert mended(value, schema) == value


def test_other_numbers_keep_their_digits():
    arguments = '{"a":"1","id":123456789012345678901234567891,"x":0.12345678901234567890}'
    assert retyped(arguments, {"properties": {"a": INTEGER}}, Schemas()) == arguments.replace('"1"', "1")


def test_the_whole_may_have_come_in_a_string():
    assert retyped('"{\\"a\\": 1}"', {}, Schemas()) == '{"a":1}'
