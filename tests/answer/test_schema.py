import pytest

from gateway.answer.schema import MAX_STEPS, fits

FILE = {"type": "object", "properties": {"path": {"$ref": "#/$defs/name"}}, "required": ["path"]}
FILE["$defs"] = {"name": {"type": "string", "pattern": r"^\w+\.py$"}}


@pytest.mark.parametrize(
    ("text", "sound"),
    [('{"path": "a.py"}', True), ('{"path": "a.c"}', False), ("{}", False), ('{"path": "a.py"} Done!', False)],
)
def test_the_whole_must_parse_and_fit(text, sound):
    assert fits(text, FILE) is sound


def test_unique_items():
    assert fits('[{"a": 1}, {"a": 2}]', {"uniqueItems": True})
    assert not fits('[{"a": 1, "b": 2}, {"b": 2, "a": 1}]', {"uniqueItems": True})


def test_another_document_is_never_fetched(tmp_path):
    (tmp_path / "any.json").write_text("{}")
    assert not fits("{}", {"$ref": (tmp_path / "any.json").as_uri()})


@pytest.mark.parametrize(
    ("text", "schema"),
    [
        ("{}", {"$ref": "#"}),
        ("{}", {"type": "nonsense"}),
        (f'"{"a" * 100}!"', {"pattern": "^(a+)+$"}),
        (str([0] * MAX_STEPS * 2), {"items": {"type": "integer"}}),
    ],
    ids=["endless", "broken", "backtracking", "too much work"],
)
def test_what_cannot_be_told_does_not_fit(text, schema):
    assert not fits(text, schema)
