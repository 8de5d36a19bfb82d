"""What a model's entry in the config puts into a request: its `defaults`, and its token limits."""

from collections.abc import Sequence
from copy import deepcopy

from gateway.config.schema import TOKEN_LIMIT_KEYS, Model
from gateway.json import Json, dig, whole_number
from gateway.request import token_limit


def add_defaults(body: Json, defaults: Json) -> set[str]:
    """Gives the fields that it changed."""
    changed = set()
    for key, default in defaults.items():
        if body.get(key) is None:
            body[key] = deepcopy(default)
            changed.add(key)
        elif isinstance(default, dict) and isinstance(body[key], dict) and add_defaults(body[key], default):
            changed.add(key)
    return changed


def limit_tokens(body: Json, keys: Sequence[str], model: Model) -> None:
    """`keys` are this API's names for the limit."""
    cap = model.token_cap
    if (default := model.default_limit or cap) and all(body.get(key) is None for key in keys):
        body[keys[-1]] = default
    # Another API's name counts too, since it would reach the engine in a translation.
    for key in TOKEN_LIMIT_KEYS:
        if cap and body.get(key) is not None:
            asked = token_limit(body, [key])
            body[key] = cap if asked is None else min(asked, cap)


def thinks_past_cap(body: Json, model: Model) -> bool:
    """Messages refuses a thinking budget that is not below the token limit. Chat is sent no budget."""
    return (
        model.token_cap is not None and (whole_number(dig(body, "thinking", "budget_tokens")) or 0) >= model.token_cap
    )
