"""Keys that earlier releases took, and what each has become. A file that has them still loads."""

import logging
from collections.abc import Callable
from typing import Any, NamedTuple

from gateway.config.schema import TOKEN_LIMIT_KEYS

log = logging.getLogger("gateway")


class Migration(NamedTuple):
    heading: str
    key: str
    replacement: Callable[[dict[str, Any], Any], dict[str, Any]]
    """Takes the entry that has the key, and its value. Gives the keys to set in its place."""
    advice: str


def _as_default(model: dict[str, Any], limit: Any) -> dict[str, Any]:
    defaults = model.get("defaults") or {}
    if limit in (None, "") or not isinstance(defaults, dict) or defaults.keys() & TOKEN_LIMIT_KEYS:
        return {}
    # A value from the environment is text, which the old key took and `defaults` do not.
    return {"defaults": defaults | {"max_tokens": int(limit) if str(limit).isdecimal() else limit}}


MIGRATIONS = (
    Migration("backends", "upstream_api", lambda *_: {}, "is ignored, since all goes up as chat; delete it"),
    Migration("models", "default_max_tokens", _as_default, "is now `defaults: {max_tokens: N}`; write that"),
)


def migrate(data: dict[str, Any]) -> None:
    for heading, key, replacement, advice in MIGRATIONS:
        entries = data.get(heading)
        for name, entry in entries.items() if isinstance(entries, dict) else ():
            if isinstance(entry, dict) and key in entry:
                entry |= replacement(entry, entry.pop(key))
                log.warning("%s.%s.%s %s", heading, name, key, advice)
