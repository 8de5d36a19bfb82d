"""Whether a value fits a JSON schema. The schema is the client's, so the work is bounded."""

import math
import time
from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar
from functools import cache
from typing import Any, cast

from pydantic_core import SchemaValidator, core_schema

from gateway.json import Json, dumps, loads

MAX_STEPS = 20_000
MAX_SECONDS = 1


class TooMuchWork(Exception):
    pass


class Schemas:
    """Checks the values of one turn, within one bound for them all."""

    def __init__(self) -> None:
        self._steps = 0
        self._deadline = math.inf
        self._enums: dict[int, tuple[list[Any], frozenset[Hashable]]] = {}

    def fits(self, value: Any, schema: Json) -> bool | None:
        """None if that cannot be told: the schema is broken, refers to another document, or is too much work."""
        # It takes a tenth of a second to import, and many gateways never need it.
        from jsonschema import Draft202012Validator, validators
        from referencing import Registry

        running = _running.set(self)
        try:
            self.step()
            written = dumps(schema)
            if b'"patternProperties"' in written:  # Several keywords match these with Python's expressions.
                return None
            bounded = _bounded(validators.validator_for(schema, Draft202012Validator))
            # A subschema that named its draft would get the library's own checks back.
            anonymous = loads(written.replace(b'"$schema":"http', b'"$comment":"http'))
            return bool(bounded(anonymous, registry=Registry()).is_valid(value))  # An empty registry fetches nothing.
        except Exception:  # A schema that is not one can raise anything.
            return None
        finally:
            _running.reset(running)

    def step(self) -> None:
        self._steps += 1
        if self._steps == 1:  # Reading this clock is a system call, and most turns have no schema.
            self._deadline = time.thread_time() + MAX_SECONDS
        if self._steps > MAX_STEPS or time.thread_time() > self._deadline:
            raise TooMuchWork

    def members_of(self, enum: list[Any]) -> frozenset[Hashable]:
        if id(enum) not in self._enums:  # The list is kept, so that no other can take its id.
            self._enums[id(enum)] = enum, frozenset(map(_identity, enum))
        return self._enums[id(enum)][1]


_running: ContextVar[Schemas] = ContextVar("schemas")


def _identity(value: Any) -> Hashable:
    """Equal for values that JSON Schema calls equal: 1 is 1.0, but not true."""
    if isinstance(value, dict):
        return frozenset([(key, _identity(item)) for key, item in value.items()])
    if isinstance(value, list):
        return tuple(map(_identity, value))
    return (bool, value) if isinstance(value, bool) else cast(Hashable, value)


@cache
def _bounded(draft: Any) -> Any:
    """The draft's validator, which counts its steps and has no keyword that takes more than linear time."""
    from jsonschema import ValidationError, validators

    def counted(check: Callable[..., Any]) -> Callable[..., Any]:
        def run(*arguments: Any) -> Any:
            _running.get().step()
            return check(*arguments)

        return run

    def pattern(_: Any, wanted: str, value: Any, __: Json) -> Iterator[ValidationError]:
        """Python's own expressions can take for ever; pydantic's take linear time."""
        matches = SchemaValidator(core_schema.str_schema(pattern=wanted)).isinstance_python
        if isinstance(value, str) and not matches(value):
            yield ValidationError("pattern")

    def unique(_: Any, wanted: bool, value: Any, __: Json) -> Iterator[ValidationError]:
        if wanted and isinstance(value, list) and len(set(map(_identity, value))) < len(value):
            yield ValidationError("uniqueItems")

    def enum(_: Any, wanted: list[Any], value: Any, __: Json) -> Iterator[ValidationError]:
        if _identity(value) not in _running.get().members_of(wanted):
            yield ValidationError("enum")

    checks: Json = dict(draft.VALIDATORS) | {"pattern": pattern, "uniqueItems": unique, "enum": enum}
    return validators.extend(draft, {name: counted(check) for name, check in checks.items()})  # type: ignore[no-untyped-call]
