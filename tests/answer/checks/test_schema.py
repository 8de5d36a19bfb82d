import json

import pytest

from gateway.answer.checks.schema import MAX_STEPS, Schemas

FILE = {"type": "object", "properties": {"path": {"$ref": "#/$defs/name"}}, "required": ["path"]}
FILE["$defs"] = {"name": {"type": "string", "pattern": r"^\w+\.py$"}}


def fits(text, schema):
    return Schemas().fits(json.loads(text), schema)


@pytest.mark.parametrize(
    ("text", "sound"),
    [('{"path": "a.py"}', True), ('{"path": "a.c"}', False), ("{}", False)],
)
def test_the_whole_must_fit(text, sound):
    assert fits(text, FILE) is sound


def test_unique_items():
    assert fits('[{"a": 1}, {"a": 2}]', {"uniqueItems": True})
    assert not fits('[{"a": 1, "b": 2}, {"b": 2, "a": 1}]', {"uniqueItems": True})


def test_another_document_is_never_fetched(tmp_path):
    (tmp_path / "any.json").write_text("{}")
    assert fits("{}", {"$ref": (tmp_path / "any.json").as_uri()}) is None


@pytest.mark.parametrize(
    ("text", "schema"),
    [
        ("{}", {"$ref": "#"}),
        ("{}", {"type": "nonsense"}),
        (str([0] * MAX_STEPS * 2), {"items": {"type": "integer"}}),
    ],
    ids=["endless", "broken", "too much work"],
)
def test_what_cannot_be_told(text, schema):
    assert fits(text, schema) is None


def test_a_pattern_does_not_backtrack():
    assert fits(f'"{"a" * 100}!"', {"pattern": "^(a+)+$"}) is False


def test_a_long_enum_is_one_step_for_each_value():
    names = [f"name-{number}" for number in range(40_000)]
    assert fits(json.dumps(names[-5000:]), {"items": {"enum": names}}) is True
    assert fits('["other"]', {"items": {"enum": names}}) is False
