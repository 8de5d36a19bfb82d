"""Pydantic's findings, reworded as the key and its likely fix. No value is ever quoted: it may be a secret."""

from difflib import get_close_matches
from typing import Any, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from gateway.config.schema import Config, Section

_BACKENDS_EXAMPLE = 'name each server, as in `backends: {spark: {url: "http://spark:30000"}}`, or pass --backend URL'
_ADVICE = {
    "missing": "is required; add it",
    "string_type": "must be text; put it in quotes",
    "list_type": "must be a list; write it as [first, second]",
    "dict_type": "must hold `name: value` lines",
    "float_parsing": "must be a plain number, with no unit; times are in seconds",
    "int_parsing": "must be a plain whole number",
    "bool_parsing": "must be true or false",
}


def explain(error: ValidationError) -> list[str]:
    return [f"{'.'.join(map(str, found['loc']))}: {_advice(found)}" for found in error.errors()]


def _advice(found: ErrorDetails) -> str:
    where, kind = found["loc"], found["type"]
    if where == ("backends",):
        return _BACKENDS_EXAMPLE
    if kind == "extra_forbidden":
        return f"unknown key; {_suggest(str(where[-1]), _keys_at(where[:-1]))}"
    if kind == "model_type":
        return f"must hold `key: value` lines; the keys are {', '.join(_keys_at(where))}"
    return _ADVICE.get(kind) or found["msg"].removeprefix("Value error, ").replace("Input should", "must")


def _suggest(key: str, known: list[str]) -> str:
    home = next((heading for heading in Config.model_fields if key in _keys_at((heading,))), None)
    # A real key in the wrong place, such as `stall`, may look a little like one that belongs here, such as `state`.
    if close := get_close_matches(key.lower(), known, n=1, cutoff=0.8 if home else 0.6):
        return f"did you mean {close[0]}?"
    if home:
        return f"it belongs under {home}; check the indentation"
    return f"the keys here are {', '.join(known)}"


def _keys_at(where: tuple[int | str, ...]) -> list[str]:
    section: type[Section] | None = Config
    steps = iter(where)
    for step in steps:
        if section is None:
            break
        annotation = section.model_fields[str(step)].annotation
        section = _section_in(annotation)
        if section is not annotation:
            next(steps, None)  # the user's own name for one entry of a mapping
    return list(section.model_fields) if section else []


def _section_in(annotation: Any) -> type[Section] | None:
    if isinstance(annotation, type) and issubclass(annotation, Section):
        return annotation
    return next(filter(None, map(_section_in, get_args(annotation))), None)
