"""What a model's entry in the config puts into a request: its `defaults`, and its token limits."""

from gateway.config.schema import Model
from gateway.failure import Cause, Refusal
from gateway.json import Json
from gateway.request import LIMIT_KEYS, token_limit


def with_presets(body: Json, model: Model, limited: bool) -> Json:
    """`limited` is whether the route has a token limit."""
    body = _with_defaults(body, model.default_fields)
    if not limited:
        return body
    is_chat, cap = "messages" in body, model.token_cap
    # Completions read only `max_tokens`, where chat reads either name.
    keys = [key for key in LIMIT_KEYS if body.get(key) is not None]
    if not (keys if is_chat else "max_tokens" in keys) and (default := model.default_limit or cap):
        body["max_tokens"] = default
        keys.append("max_tokens")
    if not cap:
        return body
    for key in keys:
        asked = token_limit(body, [key])
        if asked == 0 and is_chat:  # SGLang reads zero as no limit. A completion may ask for none, to score its prompt.
            raise Refusal(Cause.INVALID_REQUEST, f"`{key}` must be at least 1.", key)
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
