"""Values that came as JSON inside a string, where the schema wants another type and no string.

Parsers of XML-like calls send every value so when they cannot work out its type.
"""

import json
from collections.abc import Iterator
from decimal import Decimal
from functools import reduce
from typing import Any

import orjson

from gateway.answer.checks.schema import Schemas, TooMuchWork
from gateway.json import MALFORMED, Json, loads

_NAMES = {dict: "object", list: "array", str: "string", bool: "boolean", type(None): "null"}
_ANYTHING: Json = {}


def retyped(arguments: str, schema: Json, work: Schemas) -> str | None:
    """The arguments with such values unwrapped, or None if there are none."""
    try:
        given = _parsed(arguments)
        mended = _Walk(schema, work).mended(given, [{"type": "object"} | schema])
        return None if mended == given else orjson.dumps(mended, default=_digits).decode()
    except (*MALFORMED, ArithmeticError, TooMuchWork):
        return None


class _Walk:
    def __init__(self, root: Json, work: Schemas) -> None:
        self._root = root
        self._work = work

    def mended(self, value: Any, schemas: list[Any]) -> Any:
        """`schemas` are those of which the value must fit one."""
        options = [option for schema in schemas for option in self._options(schema)]
        if not (options and all(map(_types, options))):
            return value
        if isinstance(value, str):
            value = _unwrapped(value, set().union(*map(_types, options)))
        options = [option for option in options if _types(option) & _types_of(value)]
        if isinstance(value, dict):
            return {key: self.mended(item, [_field(each, key) for each in options]) for key, item in value.items()}
        if isinstance(value, list):
            items = [_ANYTHING if "prefixItems" in each else each.get("items", _ANYTHING) for each in options]
            return [self.mended(item, items) for item in value]
        return value

    def _options(self, schema: Any) -> Iterator[Json]:
        """The schema, with its references followed and its unions laid out."""
        self._work.step()
        if not isinstance(schema, dict):
            yield from [] if schema is False else [_ANYTHING]
        elif "type" in schema:
            yield schema
        elif (pointer := schema.get("$ref", "")).startswith("#"):
            yield from self._options(reduce(lambda found, key: found.get(key, {}), pointer.split("/")[1:], self._root))
        else:
            # A value that must fit all of some schemas must fit the first.
            members = schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf", [])[:1]
            yield from (option for member in members for option in self._options(member)) if members else [schema]


def _field(schema: Json, key: str) -> Any:
    """A field that the schema does not name may be anything, unless it may not be there at all."""
    closed = schema.get("additionalProperties") is False and "patternProperties" not in schema
    return schema.get("properties", {}).get(key, not closed)


def _types(schema: Json) -> set[str]:
    """Empty if the schema does not say."""
    if named := schema.get("type"):
        return {named} if isinstance(named, str) else set(named)
    values = [schema["const"]] if "const" in schema else schema.get("enum", ())
    return {_NAMES.get(kind, "number") for kind in set(map(type, values))}


def _types_of(value: Any) -> set[str]:
    if isinstance(value, Decimal):
        return {"number", "integer"} if value == value.to_integral_value() else {"number"}
    return {_NAMES[type(value)]}


def _unwrapped(text: str, wanted: set[str]) -> Any:
    if "string" in wanted:
        return text
    try:
        value = _parsed(text)
    except ValueError:
        return text
    return value if _types_of(value) & wanted else text


def _parsed(text: str) -> Any:
    """Numbers keep their digits. The standard library would also take NaN, and nesting without end."""
    loads(text)
    return json.loads(text, parse_int=Decimal, parse_float=Decimal)


def _digits(number: Decimal) -> orjson.Fragment:
    return orjson.Fragment(str(number))
