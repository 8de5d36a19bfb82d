"""Checks a JSON answer that was finished without its grammar. The schema is the client's, so the work is bounded."""

from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

import orjson
from pydantic_core import SchemaValidator, core_schema

from gateway.json import Json

MAX_STEPS = 20_000


def fits(text: str, schema: Json) -> bool:
    """False too if that cannot be told: the schema is broken, refers to another document, or is too much work."""
    # It takes a tenth of a second to import, and few requests need it.
    from jsonschema import Draft202012Validator, ValidationError, validators
    from referencing import Registry

    steps = count()

    def counted(check: Callable[..., Any]) -> Callable[..., Any]:
        def run(*arguments: Any) -> Any:
            if next(steps) > MAX_STEPS:
                raise OverflowError
            return check(*arguments)

        return run

    def pattern(_: Any, wanted: str, value: Any, __: Json) -> Iterator[ValidationError]:
        """Python's own expressions can take for ever; pydantic's take linear time."""
        if isinstance(value, str) and not SchemaValidator(core_schema.str_schema(pattern=wanted)).isinstance_python(
            value
        ):
            yield ValidationError("pattern")

    def unique(_: Any, wanted: bool, value: Any, __: Json) -> Iterator[ValidationError]:
        if wanted and isinstance(value, list):
            distinct = {orjson.dumps(item, option=orjson.OPT_SORT_KEYS) for item in value}
            yield from [ValidationError("uniqueItems")] * (len(distinct) < len(value))

    try:
        written = orjson.dumps(schema)
        if b'"patternProperties"' in written:  # several keywords match these with Python's expressions
            return False
        draft = validators.validator_for(schema, Draft202012Validator)
        checks: Json = dict(draft.VALIDATORS) | {"pattern": pattern, "uniqueItems": unique}
        bounded = validators.extend(draft, {name: counted(check) for name, check in checks.items()})  # type: ignore[no-untyped-call]
        # A subschema that named its draft would get the library's own checks back. An empty registry fetches nothing.
        anonymous = orjson.loads(written.replace(b'"$schema":"http', b'"$comment":"http'))
        return bool(bounded(anonymous, registry=Registry()).is_valid(orjson.loads(text)))
    except Exception:  # a schema that is not one can raise anything
        return False
