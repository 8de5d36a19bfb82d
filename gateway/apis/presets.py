"""What a model's entry in the config puts into a request: its `defaults`, and its token limits."""

from gateway.config.schema import Model
from gateway.json import Json
from gateway.request import LIMIT_KEYS, token_limit


def with_presets(body: Json, model: Model, limited: bool) -> Json:
    """`limited` is whether the route has a token limit."""
    body = _with_defaults(body, model.default_fields)
    if not limited:
        return body
    cap = model.token_cap
    # Chat and completions both read this name, and completions read no other.
    if body.get("max_tokens") is None and (body.get(LIMIT_KEYS[0]) is None or "messages" not in body):
        body |= {"max_tokens": default} if (default := model.default_limit or cap) else {}
    for key in LIMIT_KEYS:
        if cap and body.get(key) is not None:
            asked = token_limit(body, [key])
            body[key] = cap if asked is None else min(asked, cap)
    return body


def _with_defaults(fields: Json, defaults: Json) -> Json:
    merged = dict(fields)
    for key, default in defaults.items():
        if fields.get(key) is None:
            merged[key] = default
        elif isinstance(default, dict) and isinstance(fields[key], dict):
            merged[key] = _with_defaults(fields[key], default)
    return merged
